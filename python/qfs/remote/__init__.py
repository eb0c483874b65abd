"""Models at URLs, read through fsspec."""

from qfs.remote._storage import Storage, is_url, naming, without_secrets
from qfs.remote._target import Target

__all__ = ["Storage", "Target", "is_url", "naming", "without_secrets"]
