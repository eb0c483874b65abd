"""The C library in a long-running program, and what it asks of the process."""

import os
import re
import subprocess

import pytest

from models import all_builders
from support.mounting import BUILD, REPOSITORY, run_qfs


def symbols(*flags):
    lines = subprocess.check_output(["nm", "-D", *flags, BUILD / "libqfs.so"], text=True).splitlines()
    return {line.split()[-1].partition("@")[0] for line in lines}


def sample(label, folder, rng):
    folder.mkdir()
    built = all_builders()[label.removesuffix(".zst")](folder, 512, 1280, rng)
    assert not built.options and not built.tolerance
    for path in list(folder.glob("*.safetensors")) if label.endswith(".zst") else ():
        run_qfs("compress", path)
        path.unlink()
    built.expected().tofile(folder.with_suffix(".values"))
    return built.name, built.source, folder.with_suffix(".values")


@pytest.mark.stress
@pytest.mark.parametrize("label", ["gguf-q4_k", "gptq4", "vptq", "mlx-afq4.zst"])
@pytest.mark.parametrize("scenario", ["thousand_opens", "many_threads", "fork_under_load", "fork_during_a_read"])
def test_scenario(scenario, label, tmp_path, rng):
    """All but the first label keep something in the cache: bands, codebooks or frames."""
    first, (_, *second) = (sample(label, tmp_path / name, rng) for name in "ab")
    # What malloc caches for a thread would count as in use.
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    command = [BUILD / "tests/library/library-scenarios", scenario, *first, *second]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr


def test_it_exports_its_header_and_no_more():
    declared = re.findall(r"^QFS_API .*?(\w+)\(", (REPOSITORY / "include/qfs.h").read_text(), re.MULTILINE)
    assert symbols("--defined-only") == set(declared) and all(name.startswith("qfs_") for name in declared)


def test_it_cannot_print_or_change_the_process():
    forbidden = {
        "stdout", "stderr", "printf", "puts", "perror", "syslog", "signal", "sigaction", "setrlimit64", "setenv",
        "putenv", "setlocale", "chdir", "umask", "exit", "atexit", "json_set_alloc_funcs", "mallopt", "socket",
    }  # fmt: skip
    used = symbols("--undefined-only")
    assert "pread64" in used and not used & forbidden
