"""What a client's exception means: an errno, a sentence of our own, and whether asking again may help."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import os
from collections.abc import Iterator, Mapping
from http import HTTPStatus

from qfs.errors import Error, MissingFileError, StorageError
from qfs.remote._urls import without_secrets


@dataclasses.dataclass(eq=False)
class Failure(Exception):
    """Its text is our own, so it holds no URL. _storage.c reads `number` and `text`."""

    number: int  # an errno
    text: str
    is_transient: bool = False
    status: int | None = None  # of the HTTP reply, if there was one
    retry_after: float = 0  # the seconds that the server asked us to wait

    @classmethod
    def of_errno(cls, number: int) -> Failure:
        return cls(number, os.strerror(number))

    def copy(self) -> Failure:
        """A copy has no traceback, which would keep the frames' data alive in a cycle."""
        return dataclasses.replace(self)


BAD_HUB_NAME = Failure(errno.EINVAL, "expected an owner and a name, as in hf://OWNER/NAME or hf://buckets/OWNER/NAME")
_NOT_ON_HUB = "was not found; if it is private, log in with `hf auth login`"

# The clients are optional, so these tables know their exceptions by name. In each, the first row that fits is taken.
_DEFINITE = {
    "GatedRepoError": Failure(errno.EACCES, "the repository is gated; ask for access, and log in with `hf auth login`"),
    "DisabledRepoError": Failure(errno.EACCES, "the repository is disabled"),
    "RepositoryNotFoundError": Failure(errno.ENOENT, f"the repository {_NOT_ON_HUB}"),
    "BucketNotFoundError": Failure(errno.ENOENT, f"the bucket {_NOT_ON_HUB}"),
    "RevisionNotFoundError": Failure(errno.ENOENT, "the repository has no such revision"),
    "HFValidationError HfUriError": BAD_HUB_NAME,
    "OfflineModeIsEnabled": Failure(errno.ENETDOWN, "HF_HUB_OFFLINE is set"),
    "SSLCertVerificationError": Failure(errno.EIO, "the server's certificate is not trusted"),
}
_TRANSIENT = {
    "TimeoutError TimeoutException Timeout ReadTimeoutError ConnectTimeoutError": Failure(
        errno.ETIMEDOUT, "the request timed out"
    ),
    "ClientPayloadError IncompleteRead IncompleteReadError": Failure(errno.EIO, "the reply was cut short"),
    "gaierror": Failure(errno.EHOSTUNREACH, "the host was not found"),
    "ConnectionRefusedError": Failure.of_errno(errno.ECONNREFUSED),
    "ConnectionError ClientConnectionError HTTPClientError NetworkError RemoteProtocolError EOFError error_temp": (
        Failure(errno.ECONNRESET, "the connection failed")
    ),
    "CancelledError": Failure.of_errno(errno.ECANCELED),
}
_BUILT_IN = {
    "FileNotFoundError": Failure.of_errno(errno.ENOENT),
    "PermissionError": Failure.of_errno(errno.EACCES),
    "NotADirectoryError": Failure.of_errno(errno.ENOTDIR),
    "MemoryError": Failure.of_errno(errno.ENOMEM),
}
_ERRNOS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 408: errno.ETIMEDOUT, 429: errno.EAGAIN}


def failure_of_status(status: int, headers: Mapping[str, str]) -> Failure:
    phrase = {code.value: code.phrase for code in HTTPStatus}.get(status, "")
    is_servers_fault = status >= HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.NOT_IMPLEMENTED
    seconds = headers.get("Retry-After", "")
    return Failure(
        number=_ERRNOS.get(status, errno.EIO),
        text=f"HTTP {status} {phrase}".strip(),
        is_transient=is_servers_fault or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS),
        status=status,
        retry_after=float(seconds) if seconds.isdecimal() else 0,
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _by_type(error: Exception, table: Mapping[str, Failure]) -> Failure | None:
    types = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    for names, failure in table.items():
        if types.intersection(names.split()):
            return failure.copy()
    return None


def _by_status(error: Exception) -> Failure | None:
    for cause in _causes(error):
        reply = getattr(cause, "response", None)
        metadata = reply.get("ResponseMetadata", {}) if isinstance(reply, Mapping) else {}
        status = getattr(cause, "status", None) or getattr(reply, "status_code", None) or metadata.get("HTTPStatusCode")
        if isinstance(status, int) and status >= HTTPStatus.BAD_REQUEST:
            return failure_of_status(status, getattr(reply, "headers", {}))
    return None


def failure_of(error: Exception) -> Failure:
    """A client's messages quote URLs and headers, so only its types and numbers are taken."""
    if isinstance(error, Failure):
        return error.copy()
    failure = _by_type(error, _DEFINITE) or _by_status(error)
    if failure:
        return failure
    failure = _by_type(error, _TRANSIENT)
    if failure:
        failure.is_transient = True
        return failure
    for cause in _causes(error):
        if isinstance(cause, OSError) and cause.errno and cause.errno in errno.errorcode:
            return Failure.of_errno(cause.errno)
    return _by_type(error, _BUILT_IN) or Failure(errno.EIO, f"the client raised {type(error).__name__}")


@contextlib.contextmanager
def naming(url: str) -> Iterator[None]:
    """Turns a client's exception into one of qfs's, which names the URL."""
    try:
        yield
        return
    except Error:
        raise
    except Exception as error:
        failure = failure_of(error)
    kind = MissingFileError if failure.number == errno.ENOENT else StorageError
    raise kind(failure.number, f"{without_secrets(url)}: {failure.text}") from None
