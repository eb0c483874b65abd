"""Tensor names are any bytes, and stay distinct, readable and inert."""

import os
from urllib.parse import unquote_to_bytes

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from support.containers import read_checkpoint, write_model
from support.mounting import mounted, refusal, run_qfs

HOSTILE = [
    b"", b".", b"..", b"../../etc/passwd", b"/", b"a/b", b"a%2Fb", b"a\0b", b"a\0c", b"a", b"a.npy", b"\xff", b"%FF",
    b"%25FF", b"\xc0\x80", b"\xed\xa0\x80", b"x" * 251, b"x" * 252, b"x" * 5000, "é".encode() * 200, b"\x1b[2J\x07",
    "\x9b31m".encode(), b'"\\\n', b"__metadata__ ", "\ufdd0u0000".encode(), "\ufdd0#1".encode(), b"%s%n",
]  # fmt: skip


def model_named(folder, names):
    """Python's JSON writes a stray byte as a lone surrogate."""
    tensors = {name.decode(errors="surrogateescape"): np.float32([i]) for i, name in enumerate(names)}
    return write_model(folder, tensors)


def is_text(name):
    return name.decode(errors="ignore").encode() == name


@given(st.lists(st.binary(max_size=6) | st.text("%/.a2F\0é", max_size=5).map(str.encode), min_size=1, unique=True))
@example(HOSTILE)
def test_every_name_has_its_own_file(tmp_path_factory, names):
    with mounted(model_named(tmp_path_factory.mktemp("names"), names)) as mount:
        listed = mount.manifest["tensors"]
        assert sorted(os.listdir(mount / "fp32")) == sorted(entry["path"] for entry in listed.values())
        assert len(listed) == len(names)
        for key, entry in listed.items():
            path = entry["path"]
            name = names[int(np.load(mount / "npy/fp32" / f"{path}.npy")[0])]
            assert key == (name.decode() if is_text(name) else path)
            assert "%~" in path or unquote_to_bytes(path) == name
            assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for c in path)
        shard = read_checkpoint(mount / "checkpoint/fp32")
        assert sorted(int(value[0]) for value in shard.values()) == list(range(len(names)))
        assert all(is_text(key.encode(errors="surrogateescape")) for key in shard)


def test_the_documented_escapes(tmp_path):
    paths = {".": "%2E", "..": "%2E.", "a/b%": "a%2Fb%25", "a\tb": "a%09b", "café .x": "café .x", "x" * 251: "x" * 251}
    with mounted(model_named(tmp_path, [name.encode() for name in paths])) as mount:
        assert {name: entry["path"] for name, entry in mount.manifest["tensors"].items()} == paths


@pytest.mark.parametrize(
    "command", [["ls"], ["ls", "--json"], ["cat", "x"], ["diff", "other"], ["diff", "other", "--json"]]
)
def test_no_control_character_reaches_a_terminal(tmp_path, command):
    model = model_named(tmp_path / "model", [name for name in HOSTILE if b"x" not in name])
    model_named(tmp_path / "other", [b"y"])
    result = run_qfs(command[0], model, *command[1:], status=int(command[0] != "ls"), cwd=tmp_path)
    assert not any((ord(c) < 32 and c != "\n") or 127 <= ord(c) < 160 for c in result.stdout + result.stderr)


def test_a_refusal_escapes_the_name(tmp_path):
    path = model_named(tmp_path, [b"\x1b[2J\n"]) / "model.safetensors"
    os.truncate(path, path.stat().st_size - 1)
    assert r"\x1b[2J\x0a" in refusal(path)
