"""A writer of ONNX files, valid or not. A message is a list of pairs: a field's number and its value."""

from typing import NamedTuple

DATA_TYPES = {"f4": 1, "u1": 2, "i1": 3, "u2": 4, "i2": 5, "i4": 6, "i8": 7, "b1": 9, "f2": 10, "f8": 11}
FLOAT, BOOL, E4M3, UINT4, INT4 = 1, 9, 17, 21, 22
STRING, TENSOR, FLOATS, SPARSE_TENSOR = 4, 5, 7, 22  # fields of an attribute


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(message):
    parts = []
    for number, value in message:
        if isinstance(value, int):
            parts += [varint(number << 3), varint(value)]
            continue
        data = encode(value) if isinstance(value, list) else value.encode() if isinstance(value, str) else value
        parts += [varint(number << 3 | 2), varint(len(data)), data]
    return b"".join(parts)


def tensor(name, array, data_type=None, shape=None, data=None):
    """`data` is the fields to have in place of the raw bytes."""
    dims = [(1, size) for size in (array.shape if shape is None else shape)]
    head = [*dims, (2, data_type or DATA_TYPES[array.dtype.str[1:]]), (8, name)]
    return head + ([(9, array.tobytes())] if data is None else data)


def external(location, **keys):
    return [(14, 1), *((13, [(1, key), (2, str(value))]) for key, value in {"location": location, **keys}.items())]


class Attribute(NamedTuple):
    """A value for that field of an attribute."""

    number: int
    value: bytes | list


def attribute(name, value):
    """An integer, a graph or an Attribute."""
    return [(1, name), value if isinstance(value, Attribute) else (3 if isinstance(value, int) else 6, value)]


def node(op_type, inputs, output="y", name="", domain="", **attributes):
    fields = [*((1, value) for value in inputs), (2, output), (3, name), (4, op_type), (7, domain)]
    return fields + [(5, attribute(*item)) for item in attributes.items()]


def constant(output, array, data_type=None):
    return node("Constant", [], output, value=Attribute(TENSOR, tensor("", array, data_type)))


def graph(nodes, tensors):
    return [(1, item) for item in nodes] + [(5, item) for item in tensors]


def write_onnx(path, nodes, tensors, function_nodes=(), producer="tests"):
    functions = [(25, [(7, item) for item in function_nodes])] if function_nodes else []
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode([(1, 9), (2, producer), (7, graph(nodes, tensors)), *functions]))
    return path
