"""Tensors of torch, dense or packed. Importing this imports torch, so the rest of qfs does so only where it must."""

from qfs.torch._arrays import check_device, fill, from_numpy
from qfs.torch._packed import PackedTensor, packed

__all__ = ["PackedTensor", "check_device", "fill", "from_numpy", "packed"]
