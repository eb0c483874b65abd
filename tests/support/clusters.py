"""A dask scheduler with workers in processes of their own, on loopback."""

import contextlib

import distributed


@contextlib.contextmanager
def cluster(workers):
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with distributed.LocalCluster(n_workers=workers, **settings) as local, distributed.Client(local) as client:
        yield client
