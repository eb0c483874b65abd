"""What becomes of the source's tensors that a model of diffusers has no place for."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Collection, Sequence

from qfs.errors import DamagedError, _warn


def check_unused(unused: Collection[str], used: Collection[str], ignored: Sequence[str], where: str) -> None:
    """A tensor that is left over usually means that the config is another model's, with fewer layers or inputs.

    But one file may hold a whole pipeline, with each model under a prefix such as `first_stage_model.`. So a tensor
    outside the prefix that all used ones share only gets a warning."""
    left = sorted(name for name in unused if not any(fnmatch.fnmatchcase(name, glob) for glob in ignored))
    shared = os.path.commonprefix(list(used))
    prefix = shared[: shared.rfind(".") + 1]
    own = [name for name in left if name.startswith(prefix)]
    if own:
        raise DamagedError(
            f"{where} has no place for {len(own)} of the tensors, such as {own[0]!r}; is it the right class and "
            "config? ignore_tensors=GLOB leaves out tensors that the model does not need"
        )
    if left:
        _warn("unused_weights", f"{where} takes only {prefix}*, and not {len(left)} other tensors, such as {left[0]!r}")
