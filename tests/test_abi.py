"""The C library's ABI only grows. tests/library/released_abi.c lists what it has promised."""

import re
import subprocess

import pytest

from support.mounting import BUILD, REPOSITORY

HEADER = (REPOSITORY / "include/qfs.h").read_text()
RELEASED = REPOSITORY / "tests/library/released_abi.c"


def without_comments(text):
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def functions_in(text):
    declarations = re.sub(r"^(typedef|FIELD).*?;", "", without_comments(text), flags=re.DOTALL | re.MULTILINE)
    return set(re.findall(r"\b(qfs_\w+)\(", declarations))


def agrees_with_release(header, folder):
    (folder / "include").mkdir()
    (folder / "include/qfs.h").write_text(header)
    return subprocess.run(["cc", "-std=gnu11", "-fsyntax-only", "-I", folder, RELEASED]).returncode == 0


def test_the_header_keeps_its_promises(tmp_path):
    assert agrees_with_release(HEADER, tmp_path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("QFS_FLOAT16 = 2", "QFS_FLOAT16 = 20"),
        ("char message[4088]", "char message[4096]"),
        ("size_t qfs_tensor_rank", "int qfs_tensor_rank"),
        ("double rmse, relative_rmse", "double relative_rmse, rmse"),
        ("const char *name, bool is_folder", "const char *name, int is_folder"),
    ],
)
def test_a_broken_promise_is_noticed(old, new, tmp_path):
    assert old in HEADER
    assert not agrees_with_release(HEADER.replace(old, new), tmp_path)


def test_the_library_exports_just_the_listed_functions():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", BUILD / "libqfs.so.1"], text=True)
    exported = {name for _, kind, name in map(str.split, symbols.splitlines()) if kind == "T"}
    assert exported == functions_in(RELEASED.read_text()) == functions_in(HEADER)


def test_every_constant_and_struct_is_listed():
    header, released = without_comments(HEADER), RELEASED.read_text()
    constants = re.findall(r"^ +(QFS_\w+)", header, re.MULTILINE)
    assert set(constants) == set(re.findall(r"^VALUE\((\w+)", released, re.MULTILINE))
    structs = re.findall(r"typedef struct (\w+) {", header)
    assert set(structs) == set(re.findall(r"^(?:LEAST_)?SIZE\((\w+)", released, re.MULTILINE))
