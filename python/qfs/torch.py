"""Decoded arrays as tensors of torch."""

from typing import Any

import torch
from numpy.typing import NDArray

from qfs.errors import MisuseError


def check_device(device: Any) -> None:
    """A number is an accelerator's, which torch would look for at once."""
    if isinstance(device, int):
        return
    try:
        torch.device(device)
    except (RuntimeError, TypeError):
        raise MisuseError(f"the device is {device!r}; expected one of torch's, such as 'cpu' or 'cuda:0'") from None


def from_numpy(values: NDArray[Any], dtype: str) -> torch.Tensor:
    """Shares the memory of a C-contiguous array."""
    # torch takes no negative strides, which numpy may leave on an axis of length 1.
    flat = values.reshape(-1) if values.size > 1 else values.flatten()
    return torch.from_numpy(flat.reshape(values.shape)).view(getattr(torch, dtype))
