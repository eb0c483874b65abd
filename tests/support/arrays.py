import math

import numpy as np

from support.containers import NUMPY_DTYPES, read_header
from support.numbers import from_bf16


def read_array(path, name):
    """Reads only that tensor's bytes. BF16 is widened."""
    header, start = read_header(path)
    entry = header[name]
    dtype = NUMPY_DTYPES.get(entry["dtype"], "<u2")
    array = np.fromfile(path, dtype, math.prod(entry["shape"]), offset=start + entry["data_offsets"][0])
    return (from_bf16(array) if entry["dtype"] == "BF16" else array).reshape(entry["shape"])
