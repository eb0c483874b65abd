"""qfs.from_pretrained(), which opens the source and hands it to the library that the class belongs to."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import qfs.diffusers
import qfs.transformers
from qfs._loading import Request
from qfs._model import open
from qfs._options import OPTION_NAMES, Source
from qfs.errors import MisuseError

# Arguments with which a library would take other weights than those that qfs hands it, and what to do instead.
_REFUSED = {
    "state_dict": "the source gives the weights",
    "adapter_kwargs": "pass adapter=",
    "adapter_name": "pass adapter=",
    "force_download": "qfs never downloads; run `hf download` first",
    "from_tf": "qfs does not read TensorFlow's files",
    "from_flax": "qfs does not read Flax's files",
}


def from_pretrained(source: Source, cls: Any = None, /, **arguments: Any) -> Any:
    """Gives what `cls.from_pretrained()` would for the mount's checkpoint/, with no mount and no dense copy on disk.

    `cls` is a model, config, tokenizer or processor class of transformers, or a model, pipeline or scheduler class of
    diffusers. By default it is the class that the config names. A model of diffusers may also be one file under its
    original names, with `config=`. The options of `qfs.open()` go to qfs, and all other arguments to `cls`.

    With `lazy=True` a model's weights stay packed, and are decoded as they are used; `device=` says where it runs."""
    if cls is not None and not qfs.diffusers.owns(cls) and not qfs.transformers.owns(cls):
        raise MisuseError(
            f"{cls!r} is no class of transformers or diffusers; give it the folder of a mount, or of `qfs export`"
        )
    options, prefix = _take_choices(arguments)
    with contextlib.ExitStack() as closing:
        model = closing.enter_context(open(source, **options))
        request = Request(model=model, source=source, prefix=prefix)
        is_for_diffusers = qfs.diffusers.wrote(request) if cls is None else qfs.diffusers.owns(cls)
        load = qfs.diffusers.load if is_for_diffusers else qfs.transformers.load
        result, has_packed_weights = load(request, cls, arguments)
        if has_packed_weights:
            # The files close when the last packed weight is dropped.
            closing.pop_all()
    return result


def _take_choices(arguments: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Removes the arguments that choose weights. Gives qfs's options, and the prefix of the names to load."""
    for name, advice in _REFUSED.items():
        if arguments.pop(name, None):
            raise MisuseError(f"qfs.from_pretrained cannot apply {name}=; {advice}")
    options = {name: arguments.pop(name) for name in OPTION_NAMES if name in arguments}
    subfolder = os.path.normpath(arguments.pop("subfolder", None) or ".")
    prefix = "" if subfolder == "." else f"{subfolder}/"
    gguf_file = arguments.pop("gguf_file", None)
    if not gguf_file:
        return options, prefix
    if options.get("variant"):
        raise MisuseError("gguf_file= and variant= both choose a file; pass one of them")
    return options | {"variant": prefix + os.fsdecode(gguf_file)}, ""
