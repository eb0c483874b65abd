"""What loading into transformers and loading into diffusers have in common."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qfs._model import Model
from qfs._options import Source
from qfs._tensor import Tensor
from qfs.errors import DamagedError, MisuseError, UnsupportedError
from qfs.remote import without_secrets


@dataclasses.dataclass(frozen=True)
class Request:
    """The part of an open model's checkpoint that is to be loaded: all of it, or one component of a pipeline."""

    model: Model
    source: Source
    prefix: str = ""  # of the component's tensors and files, such as "unet/"

    @property
    def shown(self) -> str:
        return without_secrets(os.fsdecode(self.source))

    @property
    def has_checkpoint(self) -> bool:
        try:
            return self.model.checkpoint is not None
        except UnsupportedError:
            return False

    def check_exists(self) -> None:
        checkpoint = self.model.checkpoint
        if self.prefix and not any(name.startswith(self.prefix) for name in [*checkpoint, *checkpoint.files]):
            raise MisuseError(
                f"subfolder={self.prefix[:-1]} is no component of {self.shown}; name that folder as the source"
            )

    def tensors(self) -> dict[str, Tensor]:
        checkpoint = self.model.checkpoint
        return {name.removeprefix(self.prefix): checkpoint[name] for name in checkpoint if name.startswith(self.prefix)}

    def settings(self, name: str) -> dict[str, Any]:
        """Reads a side file that holds a JSON object. The result is empty without that file or a checkpoint."""
        files = self.model.checkpoint.files if self.has_checkpoint else {}
        try:
            settings = json.loads(files.get(self.prefix + name, b"{}"))
        except ValueError:
            settings = None
        if not isinstance(settings, dict):
            raise DamagedError(f"{self.shown}: {self.prefix}{name} is not a JSON object")
        return settings

    @contextlib.contextmanager
    def side_files(self) -> Iterator[Path]:
        """Gives a temporary folder with the config, the tokenizer and the like."""
        with tempfile.TemporaryDirectory(prefix="qfs-") as scratch:
            # transformers keeps a model's own code under the name of its folder.
            folder = Path(scratch, "qfs_" + hashlib.sha256(os.fsencode(self.source)).hexdigest()[:16])
            folder.mkdir()
            files = self.model.checkpoint.files
            for name in files:
                if name.startswith(self.prefix):
                    path = folder / name.removeprefix(self.prefix)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(files[name])
            yield folder

    def put_name_on(self, loaded: Any) -> None:
        """Names the result after the source, since transformers would otherwise remember the temporary folder."""
        for part in loaded, getattr(loaded, "config", None), getattr(loaded, "tokenizer", None):
            if part is not None and hasattr(part, "name_or_path"):
                part.name_or_path = self.shown


def descends_from(cls: Any, *modules: str) -> bool:
    """Tells whether the class has a base from one of those modules or packages, which need not be imported."""
    prefixes = tuple(f"{module}." for module in modules)
    return any(f"{base.__module__}.".startswith(prefixes) for base in getattr(cls, "__mro__", ()))


def take_dtype(arguments: dict[str, Any]) -> Any:
    """Removes `dtype` and its older name. As in both libraries, the newer one counts if both are given."""
    dtype = arguments.pop("dtype", None)
    old_dtype = arguments.pop("torch_dtype", None)
    return dtype or old_dtype
