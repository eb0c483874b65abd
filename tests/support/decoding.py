"""What the Python package decodes."""

import contextlib
from unittest import mock

import qfs


@contextlib.contextmanager
def recorded_reads():
    """Gives a list that gets the tensor's name and the number of elements of each read."""
    reads, read = [], qfs.Tensor._read

    def recording(tensor, dtype, first, out):
        reads.append((tensor.name, out.size))
        read(tensor, dtype, first, out)

    with mock.patch.object(qfs.Tensor, "_read", recording):
        yield reads
