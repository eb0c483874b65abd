"""Models at URLs, read through fsspec."""

from qfs.remote._storage import Storage, is_url, naming, without_secrets

__all__ = ["Storage", "is_url", "naming", "without_secrets"]
