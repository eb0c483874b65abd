"""zstd's seekable format, written with the zstd program."""

import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np

FRAME = 50_000


def zstd_frames(pieces, *flags):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(index)) for index in range(len(pieces))]
        for path, piece in zip(paths, pieces, strict=True):
            path.write_bytes(piece)
        subprocess.run(["zstd", "-q", *flags, *paths], check=True)
        return [path.with_suffix(".zst").read_bytes() for path in paths]


class Seekable:
    """A seekable file in parts that a test may damage. An entry is [stored size, inflated size, checksum]."""

    def __init__(self, data, *flags, cuts=None, checksums=True):
        cuts = [0, *(range(FRAME, len(data), FRAME) if cuts is None else cuts), len(data)]
        pieces = [data[begin:end] for begin, end in zip(cuts, cuts[1:], strict=False)]
        # A frame's own checksum, in its last bytes, is the one that the table wants.
        checked = zstd_frames(pieces, "--check")
        self.frames = [bytearray(frame) for frame in (zstd_frames(pieces, *flags) if flags else checked)]
        self.entries = [
            [len(frame), len(piece), int.from_bytes(summed[-4:], "little")][: 3 if checksums else 2]
            for frame, piece, summed in zip(self.frames, pieces, checked, strict=True)
        ]
        self.flags = 0x80 if checksums else 0

    def __bytes__(self):
        table = np.array(self.entries, "<u4").tobytes() + struct.pack("<IBI", len(self.entries), self.flags, 0x8F92EAB1)
        return b"".join(self.frames) + struct.pack("<II", 0x184D2A5E, len(table)) + table
