"""What `meson install` puts where."""

import os
import re
import subprocess

import numpy as np
import pytest

from models import all_builders
from support.containers import write_json, write_model
from support.mounting import BUILD, IS_SANITIZED, QFS, REPOSITORY, mounted, run_qfs


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    subprocess.run(["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", root], check=True)
    return root


def manual(root, page):
    command = ["man", "--warnings", "-l", root / f"usr/local/share/man/man{page[-1]}/{page}"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | {"MANWIDTH": "500"})
    assert result.stderr == ""
    return result.stdout


def test_the_shell_and_mount_find_the_programs(root, tmp_path):
    assert os.readlink(root / "sbin/mount.qfs") == "/usr/local/sbin/mount.qfs"
    model = write_model(tmp_path, {"w": np.ones(1, np.float32)})
    assert subprocess.check_output([root / "usr/local/bin/qfs", "ls", model]).startswith(b"w ")
    with mounted(model, program=root / "usr/local/bin/mount.qfs") as mount:
        assert mount.tensor("w") == 1


@pytest.mark.skipif(IS_SANITIZED, reason="a plain program cannot load a sanitized library")
def test_the_manuals_example_builds_with_pkg_config(root, tmp_path):
    example = re.search("```c\n(.*?)```", (REPOSITORY / "docs/c.md").read_text(), re.DOTALL)[1]
    (tmp_path / "first.c").write_text(example)
    write_model(tmp_path / "model", {"w": np.arange(5, dtype=np.float16) / 2})
    folder = next(root.rglob("libqfs.so.1")).parent
    places = {"PKG_CONFIG_SYSROOT_DIR": root, "PKG_CONFIG_LIBDIR": folder / "pkgconfig", "LD_LIBRARY_PATH": folder}
    script = "cc -std=c99 -Wall -Wpedantic -Werror first.c $(pkg-config --cflags --libs qfs) && ./a.out model w"
    output = subprocess.check_output(script, shell=True, cwd=tmp_path, env=os.environ | places, text=True)
    assert output == "f16: 0 0.5 1 1.5\n"


def test_one_version_is_shown_everywhere(root):
    version = re.search(r"version: '(.*?)'", (REPOSITORY / "meson.build").read_text())[1]
    assert run_qfs("--version").stdout == f"qfs {version}\n"
    helper = subprocess.check_output([root / "usr/local/bin/mount.qfs", "--version"], text=True)
    assert helper == f"mount.qfs {version}\n"
    assert f"\nVersion: {version}\n" in next(root.rglob("qfs.pc")).read_text()
    assert f"\n## {version}\n" in (REPOSITORY / "CHANGELOG.md").read_text()


def test_the_manual_has_every_command_and_option(root):
    usage, options = run_qfs("--help").stdout.split("options, as")
    commands = {line.split()[1] for line in usage.splitlines() if line.startswith("  qfs ")}
    names = {line.split()[0].split("=")[0].rstrip(",") for line in options.splitlines() if line.startswith("  ")}
    assert len(commands) == 8 and all(f"{command} " in manual(root, "qfs.1") for command in commands)
    assert "cache_size" in names and all(name in manual(root, "mount.qfs.8") for name in names)


def test_the_manual_and_the_completion_have_every_flag(root):
    flags = set(re.findall(r"--[a-z-]+", run_qfs("--help").stdout))
    completion, page = (REPOSITORY / "packaging/qfs.bash").read_text(), manual(root, "qfs.1")
    assert len(flags) > 10 and [flag for flag in flags if flag not in page or flag not in completion] == []


def test_the_manual_lists_every_encoding(root, tmp_path, rng):
    words = set(manual(root, "qfs.5").replace(",", " ").split())
    for label, build in all_builders().items():
        (tmp_path / label).mkdir()
        assert build(tmp_path / label, 1, 256, rng).encoding in words


@pytest.mark.parametrize(
    "typed, offered",
    [
        (["ex"], ["export"]),
        (["cat", "model", "w", "--dtype", "fp"], ["fp16", "fp32"]),
        (["ls", "model", "-o", "verify,ca"], ["verify,cache_dir=", "verify,cache_size="]),
        (["cat", "model", ""], [r"\$\(id\)", "w"]),
        (["export", "model", "out", "--dtype", "k"], ["keep"]),
        (["diff", "a", "b", "--by", ""], ["layer", "role"]),
        (["info", "ollama:t"], ["tiny:1b"]),
        (["info", "ollama:tiny:"], ["1b"]),
    ],
)
def test_completion(tmp_path, typed, offered):
    write_model(tmp_path / "model", dict.fromkeys(("w", "$(id)"), np.ones(1, np.float32)))
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMP_LINE="$*"; COMP_POINT=${#COMP_LINE}; '
    script += 'OLLAMA_MODELS=.; _qfs; printf "%s\\n" "${COMPREPLY[@]}"'
    write_json(tmp_path / "manifests/registry.ollama.ai/library/tiny/1b", {})
    command = ["bash", "-c", script, REPOSITORY / "packaging/qfs.bash", QFS, *typed]
    assert subprocess.check_output(command, text=True, cwd=tmp_path).splitlines() == offered


def test_the_quick_start_has_a_usage_and_a_demo_without_warnings(demo):
    assert subprocess.check_output([REPOSITORY / "scripts/quickstart", "--help"], text=True).startswith("usage: ")
    with mounted(demo) as mount:
        assert mount.stderr == "" and (mount / "checkpoint/bf16/tokenizer.json").read_text()
