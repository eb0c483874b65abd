"""What becomes of the source's tensors that a model of diffusers has no place for."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Sequence, Set

from qfs.errors import DamagedError, _warn


def check_unused(*, used: Set[str], unused: Set[str], discarded: Set[str], ignored: Sequence[str], where: str) -> None:
    """A tensor that is left over usually means that the config is another model's, with fewer layers or inputs.

    Two kinds only get a warning: those that diffusers has `discarded` on purpose, and those of another model. One file
    may hold a whole pipeline, with each model under a prefix of its own, such as `first_stage_model.`."""
    left = sorted(name for name in unused | discarded if not any(fnmatch.fnmatchcase(name, glob) for glob in ignored))
    shared = os.path.commonprefix(list(used))
    prefix = shared[: shared.rfind(".") + 1]
    unexplained = [name for name in left if name.startswith(prefix) and name not in discarded]
    if unexplained:
        raise DamagedError(
            f"{where} has no place for {len(unexplained)} of the tensors, such as {unexplained[0]!r}; is it the right "
            "class and config? ignore_tensors=GLOB leaves out tensors that the model does not need"
        )
    if left:
        _warn("unused_weights", f"{where} does not use {len(left)} of the tensors, such as {left[0]!r}")
