"""Ways to read a mount, and processes that put it under load."""

import contextlib
import errno
import mmap
import multiprocessing
import os
import random
import signal

from support.mounting import wait_until

FORK = multiprocessing.get_context("fork")
LOST_THE_MOUNT = 3


def read_only_these(path, spans):
    """The kernel does not read ahead, so it has no request left in flight on return."""
    with open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        return [os.pread(file.fileno(), size, offset) for offset, size in spans]


def read_somewhere(path, want, shuffler):
    """A pread, a mapping, or a stream long enough to be read ahead of. Returns the bytes compared."""
    offset, kind = shuffler.randrange(len(want)), shuffler.random()
    size = shuffler.randrange(1, 2**22 if kind < 0.05 else 2**17)
    with open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if kind < 0.6:
            got = os.pread(file.fileno(), size, offset)
        else:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
                got = mapping[offset : offset + size]
    assert got == want[offset : offset + size], (path, offset, size)
    return len(got)


def read_through(path, want, _):
    with open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for offset in range(0, len(want), 2**18):
            got = file.read(2**18)
            assert got == want[offset : offset + len(got)], (path, offset)
            if len(got) < 2**18:
                return offset + len(got)
    return len(want)


class Readers:
    """Each process reads seeded random parts of `files`, a map from path to content, until it is stopped."""

    def __init__(self, files, count, read=read_somewhere):
        self.is_stopping = FORK.RawValue("b")
        self.compared = FORK.RawArray("q", count)
        self.processes = [
            FORK.Process(target=self.run, args=(seed, list(files.items()), read)) for seed in range(count)
        ]

    def run(self, seed, files, read):
        signal.signal(signal.SIGBUS, signal.SIG_DFL)
        shuffler = random.Random(seed)
        try:
            while not self.is_stopping.value:
                self.compared[seed] += read(*shuffler.choice(files), shuffler)
        except OSError as error:
            assert error.errno in (errno.ENOTCONN, errno.ECONNABORTED, errno.ENOENT, errno.EIO)
            os._exit(LOST_THE_MOUNT)

    def wait_until_busy(self):
        wait_until(lambda: all(self.compared), "every reader has read")

    def stop(self):
        """Their exit codes."""
        self.is_stopping.value = True
        wait_until(lambda: not any(process.is_alive() for process in self.processes), "no reader is stuck")
        return {process.exitcode for process in self.processes}


@contextlib.contextmanager
def reading(files, count, read=read_somewhere):
    readers = Readers(files, count, read)
    for process in readers.processes:
        process.start()
    try:
        readers.wait_until_busy()
        yield readers
    finally:
        for process in readers.processes:
            process.kill()


def read_in_random_order(path, seed):
    """The whole file, in odd-sized pieces that bypass the kernel's cache."""
    size, shuffler = path.stat().st_size, random.Random(seed)
    cuts = sorted({0, size, *(shuffler.randrange(size) for _ in range(40))})
    spans = [(begin, end - begin) for begin, end in zip(cuts, cuts[1:], strict=False)]
    shuffler.shuffle(spans)
    data = bytearray(size)
    for (begin, length), piece in zip(spans, read_only_these(path, spans), strict=True):
        data[begin : begin + length] = piece
    return data
