"""Keeps a model true to its files, although transformers gives it one dtype and fills any weight that it misses."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from qfs import _dtypes
from qfs._model import Model
from qfs._tensor import Tensor
from qfs.errors import DamagedError

_COMPARED_AT_ONCE = 1 << 20
# Writers drop the vector that masks wav2vec 2.0's training data.
_KNOWN_TO_BE_DROPPED = re.compile(r"(^|\.)masked_spec_embed$")
# They drop BERT's pooler too, which only the heads that judge a whole input use.
_POOLER = re.compile(r"(^|\.)pooler\.")
_TASK_CLASS = re.compile(r"For[A-Z]")
_TASK_WITHOUT_POOLER = re.compile(r"For(MaskedLM|TokenClassification)")


def _holds(dtype: str, tensor: Tensor) -> bool:
    """Tells whether a plain tensor has the same values in a 16-bit dtype, as it does if it was widened from that."""
    if _dtypes.SHORT_NAMES[tensor.encoding] == dtype:
        return True
    for first in range(0, tensor.size, _COMPARED_AT_ONCE):
        values = np.empty(min(_COMPARED_AT_ONCE, tensor.size - first), np.float32)
        tensor._read("float32", first, values)
        with np.errstate(over="ignore"):
            if dtype == "bfloat16":
                cut = (values.view(np.uint32) & 0xFFFF0000).view(np.float32)
            else:
                cut = values.astype(dtype)
        if not np.array_equal(cut, values, equal_nan=True):
            return False
    return True


def lossless_dtype(model: Model, weights: Mapping[str, Tensor], cls: Any) -> str:
    """Finds the narrowest dtype that rounds none of the plain weights, for a model whose config names none."""
    usual = model.checkpoint.dtype
    if usual == "float32":
        return usual
    # These were computed on the way to the checkpoint, so their last bits were never stored.
    recomputed = {
        name
        for entry in model.manifest["tensors"].values()
        if entry.get("recomputed") or entry.get("adapter") == "merged"
        for name in entry["checkpoint_names"]
    }
    kept_wide = getattr(cls, "_keep_in_fp32_modules_strict", None) or ()
    plain = [
        tensor
        for name, tensor in weights.items()
        if tensor.encoding in _dtypes.SHORT_NAMES
        and tensor.name not in recomputed
        and not any(part in name for part in kept_wide)
    ]
    # Small tensors come first, since any one of them can rule a dtype out.
    plain.sort(key=lambda tensor: tensor.size)
    for dtype in dict.fromkeys([usual, "bfloat16", "float16"]):
        if all(_holds(dtype, tensor) for tensor in plain):
            return dtype
    return "float32"


def _has_new_head(loaded: Any, saved_classes: list[str]) -> bool:
    """Tells whether the caller asked for another task than the model was saved for."""
    import transformers

    if type(loaded).__name__ in saved_classes:
        return False
    if not loaded.can_generate():
        return True
    # Any class that generates text has the same head, so one that is missing was lost.
    saved = [getattr(transformers, name, None) for name in saved_classes]
    return bool(saved) and all(each and not each.can_generate() for each in saved)


def _new_head(loaded: Any, missing: set[str]) -> set[str]:
    """Gives the missing weights that belong to the task, for a class that the model was not saved as."""
    import torch
    import transformers

    # Masked image modelling adds this one weight to the body.
    head = {name for name in missing if name.endswith(".mask_token")}
    if loaded.base_model is not loaded:
        return head | {name for name in missing if not name.startswith(f"{loaded.base_model_prefix}.")}
    if not _TASK_CLASS.search(type(loaded).__name__):
        return head
    # Some classes keep the body's parts at the top. Their head is what the source has nothing of, unless that is an
    # embedding or has blocks.
    found = {name.partition(".")[0] for name in loaded.state_dict() if name not in missing}
    body_kinds = transformers.PreTrainedModel, torch.nn.ModuleList, torch.nn.Embedding
    found |= {name.partition(".")[0] for name, part in loaded.named_modules() if name and isinstance(part, body_kinds)}
    return head | {name for name in missing if name.partition(".")[0] not in found}


def _uses_pooler(loaded: Any) -> bool:
    name = type(loaded).__name__
    return bool(_TASK_CLASS.search(name)) and not _TASK_WITHOUT_POOLER.search(name) and not loaded.can_generate()


def refuse_made_up_weights(loaded: Any, missing: Iterable[str], saved_classes: list[str], source: str) -> None:
    lacking = {name for name in missing if not _KNOWN_TO_BE_DROPPED.search(name)}
    pooler = {name for name in lacking if _POOLER.search(name)}
    lacking -= pooler
    head = _new_head(loaded, lacking) if _has_new_head(loaded, saved_classes) else set()
    # A new head is trained together with its pooler, but a saved one needs the pooler that it was trained with.
    if _uses_pooler(loaded) and not head:
        lacking |= pooler
    made_up = sorted(lacking - head)
    if made_up:
        raise DamagedError(
            f"{source} lacks {len(made_up)} of the weights of {type(loaded).__name__}, such as {made_up[0]!r}, which "
            "transformers would fill at random; is it the right class and a whole model? base= supplies missing tensors"
        )
