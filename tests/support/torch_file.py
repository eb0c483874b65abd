"""Writes what torch.save does, valid or not, with Python's own pickle and zip writers and no torch."""

import io
import pickle
import zipfile
from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from support.containers import Typed

STORAGES = {"f8": "Double", "f4": "Float", "f2": "Half", "i8": "Long", "i4": "Int", "i2": "Short", "i1": "Char",
            "u1": "Byte", "b1": "Bool", "BF16": "BFloat16"}  # fmt: skip
DTYPES = {"F8_E4M3": "float8_e4m3fn"}  # that have no storage class
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class Global:
    def __init__(self, module, name):
        self.module, self.name = module, name

    def __call__(self):
        raise AssertionError("only a name")


class Call(NamedTuple):
    callee: Global
    arguments: tuple
    state: object = None


class Numpy(NamedTuple):
    """An array that is pickled as numpy's, and not as a tensor."""

    array: np.ndarray


class Storage:
    """`count` replaces the true one in the pickle."""

    def __init__(self, array, count=None):
        self.dtype, self.array = array if isinstance(array, Typed) else (array.dtype.str[1:], array)
        self.count = self.array.size if count is None else count


def view(storage, offset, shape, strides, *flags):
    arguments = (storage, offset, tuple(shape), tuple(strides), False, OrderedDict(), *flags)
    return Call(Global("torch._utils", "_rebuild_tensor_v2"), arguments)


def contiguous(array):
    storage = Storage(array)
    shape = storage.array.shape
    tensor = view(storage, 0, shape, [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))])
    if storage.dtype not in DTYPES:
        return tensor
    arguments = (*tensor.arguments, Global("torch", DTYPES[storage.dtype]))
    return Call(Global("torch._utils", "_rebuild_tensor_v3"), arguments)


class Pickler(pickle._Pickler):
    """Writes arrays as tensors, and names that need not exist. `id_ending` has more items for each storage's id."""

    def __init__(self, file, protocol, id_ending=()):
        super().__init__(file, protocol)
        self.id_ending = id_ending
        self.storages = {}

    def persistent_id(self, value):
        if not isinstance(value, Storage):
            return None
        key = self.storages.setdefault(value, str(len(self.storages)))
        kind = "storage.Untyped" if value.dtype in DTYPES else STORAGES[value.dtype]
        return "storage", Global(*f"torch.{kind}Storage".rsplit(".", 1)), key, "cpu", value.count, *self.id_ending

    def save(self, value, save_persistent_id=True):
        value = contiguous(value) if isinstance(value, np.ndarray | Typed) else value
        if isinstance(value, Call):
            self.save_reduce(*value)
        elif isinstance(value, Numpy):
            super().save(value.array)
        elif isinstance(value, Global):
            self.write(f"c{value.module}\n{value.name}\n".encode())
        else:
            super().save(value, save_persistent_id)


def write_torch(path, value, protocol=2, entries=None, compression=zipfile.ZIP_STORED):
    """`entries` adds to those of the archive or replaces them; None removes one."""
    pickled = io.BytesIO()
    pickler = Pickler(pickled, protocol)
    pickler.dump(value)
    written = {"data.pkl": pickled.getvalue(), "byteorder": b"little"}
    written |= {f"data/{key}": storage.array.tobytes() for storage, key in pickler.storages.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in (written | (entries or {})).items():
            if data is not None:
                archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data, compression)
    return path


def write_legacy_torch(path, value, protocol=2, version=1001, little_endian=True, window=None, list_keys=list):
    """The format before PyTorch 1.6. The storages lie in reverse order, and `list_keys` can change their list."""
    with path.open("wb") as file:
        for header in LEGACY_MAGIC, version, {"little_endian": little_endian, "type_sizes": {"long": 4}}:
            pickle.dump(header, file, protocol)
        pickler = Pickler(file, protocol, (window,))
        pickler.dump(value)
        pickle.dump(list_keys(reversed(pickler.storages.values())), file, protocol)
        for storage in reversed(pickler.storages):
            file.write(storage.array.size.to_bytes(8, "little") + storage.array.tobytes())
    return path
