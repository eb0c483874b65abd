"""Dtypes go by numpy's names, and bfloat16, which numpy lacks, is held as uint16."""

from typing import Any

import numpy as np

from qfs.errors import MisuseError

FLOATS = ("float32", "float16", "bfloat16", "float64")
_INTEGERS = ("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
# These are the values of qfs_dtype.
DEFAULT = 0
NAMES = dict(enumerate(("float32", "float16", "bfloat16", *_INTEGERS, "float64"), 1))
CODES = {name: code for code, name in NAMES.items()}
# Encodings and the mount's folders use these names.
SHORT_NAMES = {
    "fp32": "float32",
    "f32": "float32",
    "fp16": "float16",
    "f16": "float16",
    "bf16": "bfloat16",
    "f64": "float64",
}


def name_of(dtype: Any) -> str:
    """Gives numpy's name for a dtype. Takes a name, or a dtype of numpy or torch."""
    spelled = str(dtype).removeprefix("torch.")
    if spelled in CODES or spelled in SHORT_NAMES:
        return SHORT_NAMES.get(spelled, spelled)
    try:
        return str(np.dtype(dtype))
    except TypeError:
        return spelled


def decoded_as(asked: Any, own: str) -> str:
    """Gives the dtype to decode in. Integers keep their dtype in every float view."""
    name = own if asked is None else name_of(asked)
    if name != own and name not in FLOATS:
        expected = ", ".join(FLOATS) if own in FLOATS else own
        raise MisuseError(f"the dtype is {name}; expected {expected}")
    return name if own in FLOATS else own


def holder(name: str) -> np.dtype[Any]:
    """Gives the dtype of the numpy array that holds such values."""
    return np.dtype("uint16" if name == "bfloat16" else name)
