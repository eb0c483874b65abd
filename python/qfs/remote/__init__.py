"""Models at URLs, read through fsspec."""

from qfs.remote._failures import naming
from qfs.remote._storage import Storage
from qfs.remote._target import Target
from qfs.remote._urls import is_url, without_secrets

__all__ = ["Storage", "Target", "is_url", "naming", "without_secrets"]
