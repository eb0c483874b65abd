"""The Python package, held against a mount."""

import os
import re
from collections import Counter

import numpy as np

import qfs
from support.containers import read_header


def keywords(options):
    """Mount options as the arguments of qfs.open()."""
    arguments = {}
    for name, has_value, value in (option.partition("=") for option in options):
        value = re.sub(r"\\([,\\])", r"\1", value) if has_value else True
        arguments[name] = [*arguments.get(name, []), value] if name in ("layout", "adapter") else value
    return arguments


def open_files():
    """By what they are, since the connections of earlier tests close at any time and free their numbers."""
    return Counter(os.path.realpath(entry) for entry in os.scandir("/proc/self/fd"))


def bytes_of(tensor, view):
    if tensor.dtype == np.float32 and view == "bf16":
        return tensor.numpy(view, out=np.empty(tensor.shape, np.uint16)).tobytes()
    return tensor.numpy(view).tobytes()


def assert_same_checkpoint(checkpoint, mount):
    usual = {"float16": "fp16", "float32": "fp32", "bfloat16": "bf16"}[checkpoint.dtype]
    for view in "fp16", "fp32", "bf16":
        folder, tensors, files = mount / "checkpoint" / view, {}, {}
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            name, data = str(path.relative_to(folder)), path.read_bytes()
            if path.suffix == ".safetensors" and name not in checkpoint.files:
                header, start = read_header(path)
                header.pop("__metadata__", None)
                for key, entry in header.items():
                    stored = data[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
                    tensors[name.removesuffix(path.name) + key] = tuple(entry["shape"]), stored
            elif not name.endswith(".safetensors.index.json"):
                files[name] = data
        assert {name: (tensor.shape, bytes_of(tensor, view)) for name, tensor in checkpoint.items()} == tensors
        assert view != usual or dict(checkpoint.files) == files


def assert_same_as_mount(model, mount):
    manifest = mount.manifest
    assert model.manifest == manifest and list(model) == list(manifest["tensors"])
    for name, entry in manifest["tensors"].items():
        tensor = model[name]
        assert [list(tensor.shape), tensor.encoding] == [entry["shape"], entry["encoding"]]
        assert (tensor.stored_bytes, tensor.dtype) == (entry["stored_bytes"], entry.get("dtype", "float32"))
        parts = {path.stem: np.load(path) for path in (mount / "stored" / entry["path"]).iterdir()}
        assert parts and {key: (part.dtype, part.shape, part.tobytes()) for key, part in parts.items()} == {
            key: (part.dtype, part.shape, part.tobytes()) for key, part in tensor.stored.items()
        }
        for view in "fp16", "fp32", "bf16":
            path = mount / ("int" if "dtype" in entry else view) / entry["path"]
            assert bytes_of(tensor, view) == path.read_bytes(), (name, view)
    try:
        checkpoint = model.checkpoint
    except qfs.UnsupportedError as error:
        assert manifest["checkpoint"]["error"] in str(error)
    else:
        assert_same_checkpoint(checkpoint, mount)
