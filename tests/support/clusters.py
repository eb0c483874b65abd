"""A dask scheduler with workers in processes of their own, on loopback."""

import contextlib

import dask
import distributed


@contextlib.contextmanager
def cluster(workers):
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    # By default a cluster gives up a killed worker that has not started again within 15 s, as on a busy machine.
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=workers, **settings) as local,
        distributed.Client(local) as client,
    ):
        yield client
