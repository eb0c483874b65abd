"""The Python package as a new user installs it, outside the checkout. Needs PyPI, and root."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support.mounting import BUILD, REPOSITORY

WAYS = ["git", "wheel"]
# In a mount namespace of its own, the command finds each file that is named before "--" unreadable.
AS_NOBODY_WITHOUT = """
blocker=$(mktemp) && chmod 0 "$blocker"
while [ "$1" != -- ]; do mount --bind "$blocker" "$1" && shift || exit; done
rm "$blocker" && shift && exec setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"
"""


def linked_libraries():
    lines = subprocess.check_output(["ldd", BUILD / "qfs"], text=True).splitlines()
    return [line.split()[2] for line in lines if any(name in line for name in ("jansson", "xxhash"))]


@contextlib.contextmanager
def installed(way, *venv_flags):
    """Gives a folder, and a function that runs a command in it as a user who cannot open /dev/fuse.

    "git" installs what is committed. "wheel" installs the working tree, and hides libraries that the wheel carries."""
    with tempfile.TemporaryDirectory() as name:
        home, hidden = Path(name), ["/dev/fuse"]
        home.chmod(0o777)
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        subprocess.run([sys.executable, "-m", "venv", *venv_flags, home / "venv"], check=True)
        package = f"git+{REPOSITORY.as_uri()}"
        if way == "wheel":
            subprocess.run([REPOSITORY / "scripts/build-wheel", home], check=True, env=environment)
            (package,), hidden = home.glob("libqfs-*-cp311-abi3-manylinux*.whl"), hidden + linked_libraries()
        subprocess.run([home / "venv/bin/pip", "install", "-q", package], check=True, cwd=home, env=environment)

        def run(*command):
            wrapper = ["unshare", "--mount", "sh", "-c", AS_NOBODY_WITHOUT, "sh", *hidden, "--"]
            variables = {"HOME": name, "PATH": f"{home}/venv/bin:/usr/bin:/bin"}
            return subprocess.check_output([*wrapper, *command], cwd=home, env=variables, text=True)

        assert run("sh", "-c", "test -r /dev/fuse || id -un") == "nobody\n"
        yield home, run
