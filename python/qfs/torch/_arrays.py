"""Decoded arrays as tensors of torch."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray

from qfs import _dtypes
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


def fill(out: Any, shape: tuple[int, ...], dtype: str, decode: Callable[[NDArray[Any]], object]) -> None:
    """Has `decode` write a tensor's values into `out`, directly if that is contiguous and on the CPU."""
    if not isinstance(out, torch.Tensor):
        raise MisuseError(f"out is a {type(out).__name__}; expected a tensor of torch")
    if out.shape != shape or _dtypes.name_of(out.dtype) != dtype:
        raise MisuseError(f"out is {out.dtype} of shape {tuple(out.shape)}; expected {dtype} of shape {shape}")
    is_direct = type(out) in (torch.Tensor, torch.nn.Parameter) and out.is_cpu and out.is_contiguous()
    values = out.detach() if is_direct else torch.empty(shape, dtype=out.dtype, device="cpu")
    holder = values.view(torch.uint16) if dtype == "bfloat16" else values
    decode(holder.numpy())
    if is_direct:
        # autograd must know of the write, or a backward pass would use the new values for the old ones.
        torch.autograd.graph.increment_version(out)
    else:
        out.detach().copy_(values)
