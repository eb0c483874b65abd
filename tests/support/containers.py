"""Writers and readers of the files that most formats share."""

import hashlib
import json
import math
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

NUMPY_DTYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "BOOL": "?",
    "I8": "i1", "I16": "<i2", "I32": "<i4", "I64": "<i8",
    "U8": "u1", "U16": "<u2", "U32": "<u4", "U64": "<u8",
}  # fmt: skip
SAFETENSORS_DTYPES = {np.dtype(numpy_dtype): name for name, numpy_dtype in NUMPY_DTYPES.items()}


class Typed(NamedTuple):
    """An array stored under a dtype that numpy lacks, such as Typed("BF16", uint16s)."""

    dtype: str
    array: np.ndarray


def write_header_and_data(path, header, data):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.writelines(data)
    return Path(path)


def write_safetensors(path, tensors, metadata=None):
    """The header is not padded, so the data starts at any alignment."""
    header = {"__metadata__": metadata} if metadata else {}
    data, end = [], 0
    for name, tensor in tensors.items():
        dtype, array = tensor if isinstance(tensor, Typed) else (SAFETENSORS_DTYPES[tensor.dtype], tensor)
        header[name] = {"dtype": dtype, "shape": list(array.shape), "data_offsets": [end, end + array.nbytes]}
        data.append(array.tobytes())
        end += array.nbytes
    return write_header_and_data(path, header, data)


def write_json(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(value, indent=2))
    return Path(path)


def write_model(folder, tensors, config=None, shards=1, metadata=None):
    """A Hugging Face folder. With several shards, neighbouring tensors land in different ones."""
    if config is not None:
        write_json(folder / "config.json", config)
    if shards == 1:
        write_safetensors(folder / "model.safetensors", tensors, metadata)
        return folder
    weight_map = {}
    for shard in range(shards):
        file, names = f"model-{shard + 1:05}-of-{shards:05}.safetensors", list(tensors)[shard::shards]
        write_safetensors(folder / file, {name: tensors[name] for name in names}, metadata)
        weight_map |= dict.fromkeys(names, file)
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": weight_map})
    return folder


def read_header(path):
    """A safetensors file's header, and where its data starts."""
    with open(path, "rb") as file:
        length = struct.unpack("<Q", file.read(8))[0]
        return json.loads(file.read(length)), 8 + length


def read_safetensors(path):
    """BF16 comes as its raw 16 bits."""
    header, start = read_header(path)
    header.pop("__metadata__", None)
    data = Path(path).read_bytes()
    return {
        name: np.frombuffer(
            data, NUMPY_DTYPES.get(entry["dtype"], "<u2"), math.prod(entry["shape"]), start + entry["data_offsets"][0]
        ).reshape(entry["shape"])
        for name, entry in header.items()
    }


def read_checkpoint(folder):
    """Every tensor of a checkpoint folder's own shards."""
    shards = sorted(folder.glob("*.safetensors"))
    assert shards, f"{folder} has no shards"
    return {name: tensor for shard in shards for name, tensor in read_safetensors(shard).items()}


def files_of(folder):
    """Hidden ones too, each as a hash."""
    paths = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
