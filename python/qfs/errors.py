"""One exception for each kind of error. Where Python has a usual exception for a case, ours is also that."""

import difflib
import errno
import inspect
import warnings
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """Any failure of qfs."""


class NotFoundError(Error):
    """A model, a file of it, a variant or a tensor is not there."""


class DamagedError(Error):
    """The model contradicts its format, or itself."""


class UnsupportedError(Error):
    """The model may be sound, but qfs does not read it."""


class LimitError(Error):
    """The model is past one of the limits on what it may ask."""


class StorageError(Error, OSError):
    """The storage failed, or a file changed; `errno` says which. A retry may succeed."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""


class MisuseError(Error, ValueError):
    """An argument or an option is wrong, or the model is closed."""


class MissingFileError(NotFoundError, FileNotFoundError):
    """A source, or a part of it, is not there."""


class MissingKeyError(NotFoundError, KeyError):
    """No tensor or file has that name, which is `args[0]`, as in any KeyError."""

    def __init__(self, name: object, names: Iterable[str] = ()) -> None:
        super().__init__(name)
        self._names = names

    def __str__(self) -> str:
        """The search is left until here, since `in` and get() raise this too."""
        nearest = difflib.get_close_matches(str(self.args[0]), self._names, cutoff=0.4)
        if not nearest:
            return repr(self.args[0])
        return f"{self.args[0]!r}; the nearest are {', '.join(map(repr, nearest))}"

    def __reduce__(self) -> tuple[Any, ...]:
        return MissingKeyError, self.args


class BadIndexError(MisuseError, IndexError, TypeError):
    """An index does not fit the tensor. It is each of the exceptions that numpy has for that."""


class ModelWarning(UserWarning):
    """Something about a model was inferred or is doubtful.

    `code` is as in the manifest, or "overflow", "made_dense" or "guessed_config"."""

    code: str


def _warn(code: str, message: str) -> None:
    """Issues a ModelWarning at the line that called into this package."""
    frame = inspect.currentframe()
    level = 1
    # contextlib's frames stand between this package's context managers and their callers.
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in (__package__, "contextlib"):
        frame = frame.f_back
        level += 1
    warning = ModelWarning(message)
    warning.code = code
    warnings.warn(warning, stacklevel=level)


# These are the values of qfs_error_kind.
_NOT_FOUND = 1
_STORAGE = 5
_PLAIN_KINDS: dict[int, type[Error]] = {
    2: DamagedError,
    3: UnsupportedError,
    4: LimitError,
    6: OutOfMemoryError,
    7: MisuseError,
    8: Error,  # Only Ctrl-C cancels a job, and that is what the caller sees.
}


def _from_library(kind: int, number: int, message: str) -> Error:
    """Makes the exception for a qfs_error_kind and an errno."""
    if kind == _NOT_FOUND:
        return MissingFileError(number or errno.ENOENT, message)
    if kind == _STORAGE:
        return StorageError(number, message)
    return _PLAIN_KINDS[kind](message)
