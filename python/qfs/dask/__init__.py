"""Whole-model jobs on the current `dask.distributed` client. No weights pass through the scheduler: each worker reopens
the model from a shared folder or a URL."""

from qfs.dask._cluster_diff import diff
from qfs.dask._cluster_export import export

__all__ = ["diff", "export"]
