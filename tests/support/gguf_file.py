"""A writer of GGUF files, valid or not, and a reader of their metadata."""

import math
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support import ggml_blocks

VALUE_TYPES = {"u1": 0, "i1": 1, "u2": 2, "i2": 3, "u4": 4, "i4": 5, "f4": 6, "b1": 7, "u8": 10, "i8": 11, "f8": 12}
STRING, ARRAY = 8, 9
PLAIN_TYPES = {"f4": 0, "f2": 1, "i1": 24, "i2": 25, "i4": 26, "i8": 27, "f8": 28}
PYTHON_NUMBERS = {bool: np.bool_, int: np.uint32, float: np.float32}


class Raw(NamedTuple):
    """A metadata value as its type id and its bytes."""

    type: int
    data: bytes


class Stored(NamedTuple):
    """A tensor as its ggml type id, its numpy shape and its bytes. `offset` replaces the true one in the header."""

    type: int
    shape: tuple[int, ...]
    data: bytes | np.ndarray
    offset: int | None = None


def random_tensor(type_name, shape, rng):
    """Random blocks of a ggml type, and a function that gives their values."""
    type_id, weights, _ = ggml_blocks.TYPES[type_name]
    blocks = ggml_blocks.random_blocks(type_name, math.prod(shape) // weights, rng)
    return Stored(type_id, shape, blocks), lambda: ggml_blocks.dequantize(type_name, blocks).reshape(shape)


def pack_string(text):
    data = text if isinstance(text, bytes) else text.encode()
    return struct.pack("<Q", len(data)) + data


def pack_value(value):
    """A Python int is a u32 and a float an f32; numpy's scalars and arrays keep their type."""
    if isinstance(value, Raw):
        return value
    if isinstance(value, str | bytes):
        return Raw(STRING, pack_string(value))
    if isinstance(value, list):
        items = [pack_value(item) for item in value]
        head = struct.pack("<IQ", items[0].type if items else STRING, len(items))
        return Raw(ARRAY, head + b"".join(item.data for item in items))
    value = PYTHON_NUMBERS[type(value)](value) if type(value) in PYTHON_NUMBERS else value
    number_type = VALUE_TYPES[value.dtype.str[1:]]
    if value.ndim:
        return Raw(ARRAY, struct.pack("<IQ", number_type, value.size) + value.tobytes())
    return Raw(number_type, value.tobytes())


def skip_value(data, at, value_type):
    """Where the value that starts at `at` ends."""
    if value_type == STRING:
        return at + 8 + struct.unpack_from("<Q", data, at)[0]
    if value_type != ARRAY:
        return at + next(int(name[1]) for name, number in VALUE_TYPES.items() if number == value_type)
    item_type, count = struct.unpack_from("<IQ", data, at)
    at += 12
    for _ in range(count):
        at = skip_value(data, at, item_type)
    return at


def read_metadata(path):
    """Of a small file, with Raw values."""
    data, at, metadata = Path(path).read_bytes(), 24, {}
    for _ in range(struct.unpack_from("<Q", data, 16)[0]):
        key_end = skip_value(data, at, STRING)
        key, value_type = data[at + 8 : key_end].decode(), struct.unpack_from("<I", data, key_end)[0]
        at = skip_value(data, key_end + 4, value_type)
        metadata[key] = Raw(value_type, data[key_end + 4 : at])
    return metadata


def pairs(items):
    return list(items.items() if isinstance(items, dict) else items)


def write_gguf(path, tensors, metadata=(), version=3, alignment=32):
    """Both collections are dicts or lists of pairs. A tensor is Stored or a numpy array. Nothing pads the end."""
    tensors, metadata = pairs(tensors), pairs(metadata)
    if alignment != 32:
        metadata.append(("general.alignment", alignment))
    header = [b"GGUF", struct.pack("<IQQ", version, len(tensors), len(metadata))]
    for key, value in metadata:
        packed = pack_value(value)
        header += [pack_string(key), struct.pack("<I", packed.type), packed.data]

    payloads, end = [], 0
    for name, tensor in tensors:
        if not isinstance(tensor, Stored):
            tensor = Stored(PLAIN_TYPES[tensor.dtype.str[1:]], tensor.shape, tensor)
        start, rank = end + -end % alignment, len(tensor.shape)
        offset = start if tensor.offset is None else tensor.offset
        header += [pack_string(name), struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], tensor.type, offset)]
        payloads.append(tensor.data if isinstance(tensor.data, bytes) else tensor.data.tobytes())
        end = start + len(payloads[-1])

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.writelines(header)
        for payload in filter(None, payloads):
            file.write(bytes(-file.tell() % alignment))
            file.write(payload)
    return Path(path)


def write_split(stem, parts, metadata=None, changes=None):
    """One file for each dict of tensors. `changes` maps a part's index to metadata that replaces the true values."""
    paths = []
    for index, tensors in enumerate(parts):
        keys = {
            "split.no": np.uint16(index),
            "split.count": np.uint16(len(parts)),
            "split.tensors.count": np.int32(sum(map(len, parts))),
        }
        keys |= (metadata if metadata and not index else {}) | (changes or {}).get(index, {})
        paths.append(write_gguf(f"{stem}-{index + 1:05}-of-{len(parts):05}.gguf", tensors, keys))
    return paths
