"""libqfs.so through ctypes, and a storage in memory for it."""

import contextlib
import ctypes as c
import errno
import posixpath

from support.mounting import BUILD

NOT_FOUND, DAMAGED, UNSUPPORTED, LIMIT, IO, MEMORY, MISUSE = range(1, 8)
STORED, CHECKPOINT = range(2)
FLOAT32, FLOAT16, BFLOAT16, BOOL = range(1, 5)


class ErrorStruct(c.Structure):
    _fields_ = [("kind", c.c_int), ("error_number", c.c_int), ("message", c.c_char * 4088)]


class Failure(Exception):
    def __init__(self, error):
        super().__init__(error.message.decode())
        self.kind, self.number = error.kind, error.error_number


Pointer, Text, Size, U64, Error = c.c_void_p, c.c_char_p, c.c_size_t, c.c_uint64, c.POINTER(ErrorStruct)
SIGNATURES = {
    "context_new": (Pointer, Text, Error),
    "context_free": (None, Pointer),
    "open_in": (Pointer, Pointer, Pointer, Text, Text, Error),
    "close": (None, Pointer),
    "manifest": (Text, Pointer, Error),
    "find_tensor": (Pointer, Pointer, c.c_int, Text, Error),
    "tensor_elements": (U64, Pointer),
    "read": (c.c_bool, Pointer, c.c_int, U64, U64, Pointer, Error),
    "checkpoint_files": (c.POINTER(Pointer), Pointer, c.c_int, c.POINTER(Size), Error),
    "file_name": (Text, Pointer),
    "file_size": (c.c_bool, Pointer, c.POINTER(U64), Error),
    "file_read": (c.c_bool, Pointer, U64, Size, Pointer, Error),
}
library = c.CDLL(BUILD / "libqfs.so")


def call(name, *arguments):
    """Adds the error if the function takes one, and raises it."""
    result_type, *types = SIGNATURES[name]
    function, error = c.CFUNCTYPE(result_type, *types)((f"qfs_{name}", library)), ErrorStruct()
    if types[-1] is not Error:
        return function(*arguments)
    if not (result := function(*arguments, error)):
        raise Failure(error)
    return result


@contextlib.contextmanager
def opened(source, options="", storage=None):
    context = call("context_new", b"threads=1")
    try:
        model = call("open_in", context, storage and c.byref(storage.struct), bytes(source), options.encode())
    finally:
        call("context_free", context)
    try:
        yield model
    finally:
        call("close", model)


def read_tensor(model, name):
    tensor = call("find_tensor", model, STORED, name.encode())
    out = (c.c_float * call("tensor_elements", tensor))()
    call("read", tensor, FLOAT32, 0, len(out), out)
    return bytes(out)


def read_files(model, dtype):
    count, size, contents = Size(), U64(), {}
    for file in call("checkpoint_files", model, dtype, count)[: count.value]:
        call("file_size", file, size)
        out = c.create_string_buffer(size.value)
        call("file_read", file, 0, len(out), out)
        contents[call("file_name", file).decode()] = out.raw
    return contents


class StorageStruct(c.Structure):
    _fields_ = [
        ("struct_size", Size),
        ("user", Pointer),
        ("list", c.CFUNCTYPE(c.c_bool, Pointer, Text, c.CFUNCTYPE(c.c_bool, Pointer, Text, c.c_bool), Pointer, Error)),
        ("open", c.CFUNCTYPE(c.c_bool, Pointer, Text, c.POINTER(Pointer), c.POINTER(U64), Error)),
        ("read", c.CFUNCTYPE(c.c_bool, Pointer, Pointer, U64, Size, Pointer, Error)),
        ("close", c.CFUNCTYPE(None, Pointer, Pointer)),
    ]


class MemoryStorage:
    """A folder's files, under "bucket/". Call number `failing_call`, from 1, fails with `failure`, an errno."""

    def __init__(self, folder):
        paths = [path for path in folder.rglob("*") if path.is_file()]
        self.files = {b"bucket/" + bytes(path.relative_to(folder)): path.read_bytes() for path in paths}
        self.names, self.open_files = list(self.files), 0
        self.calls, self.failing_call, self.failure = 0, 0, 0
        functions = [kind(getattr(self, name)) for name, kind in StorageStruct._fields_[2:]]
        self.struct = StorageStruct(c.sizeof(StorageStruct), None, *functions)

    def goes_ahead(self, exists, error):
        self.calls += 1
        if self.calls == self.failing_call:
            error[0].error_number, error[0].message = self.failure, b"the bucket\nis away"
        elif not exists:
            error[0].error_number = errno.ENOENT
        return exists and self.calls != self.failing_call

    def list(self, user, path, add, listing, error):
        prefix = posixpath.normpath(path) + b"/"
        entries = {name.removeprefix(prefix).partition(b"/")[:2] for name in self.files if name.startswith(prefix)}
        return self.goes_ahead(bool(entries), error) and all(add(listing, name, bool(slash)) for name, slash in entries)

    def open(self, user, path, file, size, error):
        if not self.goes_ahead(path in self.files, error):
            return False
        file[0], size[0] = 1 + self.names.index(path), len(self.files[path])
        self.open_files += 1
        return True

    def read(self, user, file, offset, size, out, error):
        data = self.files[self.names[file - 1]][offset : offset + size]
        c.memmove(out, data, len(data))
        return self.goes_ahead(len(data) == size, error)

    def close(self, user, file):
        self.open_files -= 1
