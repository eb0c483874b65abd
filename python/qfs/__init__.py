"""Reads a quantized model as dense tensors, with no mount. Start with `qfs.open()` or `qfs.from_pretrained()`."""

from qfs import dask
from qfs._jobs import diff, export, verify
from qfs._model import Checkpoint, Model, open
from qfs._native import version as __version__
from qfs._options import Options
from qfs._pretrained import from_pretrained
from qfs._tensor import Tensor
from qfs.errors import (
    DamagedError,
    Error,
    LimitError,
    MisuseError,
    ModelWarning,
    NotFoundError,
    OutOfMemoryError,
    StorageError,
    UnsupportedError,
)
from qfs.safetensors import safe_open
from qfs.scoring import score

__all__ = [
    "Checkpoint",
    "DamagedError",
    "Error",
    "LimitError",
    "MisuseError",
    "Model",
    "ModelWarning",
    "NotFoundError",
    "Options",
    "OutOfMemoryError",
    "StorageError",
    "Tensor",
    "UnsupportedError",
    "__version__",
    "dask",
    "diff",
    "export",
    "from_pretrained",
    "open",
    "safe_open",
    "score",
    "verify",
]
