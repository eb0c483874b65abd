"""Tensors for torch."""

from typing import Any

import numpy as np
import torch

from qfs._tensor import Tensor


def to_torch(tensor: Tensor, key: Any, dtype: Any, device: torch.types.Device) -> torch.Tensor:
    name = tensor._dtype_name(dtype)
    # torch takes no negative strides, which numpy may leave on an axis of length 1.
    values = np.asarray(tensor._slicer(name)[key])
    flat = values.reshape(-1) if values.size > 1 else values.flatten()
    return torch.from_numpy(flat.reshape(values.shape)).view(getattr(torch, name)).to(device)
