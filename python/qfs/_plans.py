"""A job as data, from which this process or a worker of a cluster plans it with the library."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias, cast

from qfs import _dtypes
from qfs._model import Model
from qfs._native import Job, check_sides
from qfs._opened import VARIANT, Opened
from qfs._options import SIDE, Options, Source, as_list, refuse_unknown
from qfs.errors import MisuseError, _warn
from qfs.remote import Target, is_url

Globs: TypeAlias = str | Sequence[str] | None
_HARMLESS_BESIDE_A_MODEL = ("cache_size", "threads", "simd", "follow_links", "storage_options")


@dataclasses.dataclass(frozen=True, repr=False)  # The destination and its options may hold secrets.
class Plan:
    kind: Literal["export", "diff", "verify"]
    settings: Mapping[str, object] = dataclasses.field(default_factory=dict)
    destination: str = ""
    target_options: Mapping[str, Any] | None = None

    def _target(self) -> tuple[str, Target | None]:
        """Gives the destination as the library names it, and a Target unless the library writes there itself."""
        if not is_url(self.destination):
            return self.destination, None
        is_file = bool(self.settings.get("single_file"))
        target = Target(self.destination, self.target_options or {}, is_file)
        if target.local_path:
            return target.local_path, None
        if is_file:
            return posixpath.join(target.shown, target.file_name), target
        return target.shown, target

    def job(self, models: Sequence[Opened]) -> Job:
        handles = tuple(model.handle for model in models)
        destination, target = self._target()
        return Job(self.kind, handles, as_list(self.settings), os.fsencode(destination), target)


@contextlib.contextmanager
def patiently(models: Sequence[Opened]) -> Iterator[None]:
    """Within this context, the models' reads outlast an outage."""
    with contextlib.ExitStack() as stack:
        for model in models:
            if model.storage:
                stack.enter_context(model.storage.patiently())
        yield


def _globs(only: Globs) -> list[str] | None:
    if only is None:
        return None
    globs = [only] if isinstance(only, str) else list(only)
    if not globs:
        raise MisuseError("only= is empty, and would select no tensor")
    return globs


def local_path(path: Source) -> str:
    """Gives a path that also holds on a worker, whose working directory and home may be others."""
    name = os.path.expanduser(os.fsdecode(path))
    if not name:
        raise MisuseError("the path to write is empty")
    return os.path.join(os.getcwd(), name)


def export_plan(
    destination: Source,
    dtype: Any,
    names: str | None,
    only: Globs,
    single_file: bool,
    target_options: Mapping[str, Any] | None,
    options: Options,
) -> Plan:
    """Takes `shard_size` out of the options, since it applies to an open model too."""
    is_named = dtype is None or (isinstance(dtype, str) and dtype == "keep")
    settings = {
        "dtype": dtype if is_named else _dtypes.decoded_as(dtype, "float32"),
        "names": names,
        "only": _globs(only),
        "shard_size": options.pop("shard_size", None),
        "single_file": bool(single_file),
    }
    if not is_url(destination):
        return Plan("export", settings, local_path(destination))
    if target_options is None:
        target_options = options.get("storage_options")
    return Plan("export", settings, os.fsdecode(destination), target_options)


def diff_plan(only: Globs, sort: str | None, by: str | None, html: Source | None) -> Plan:
    settings = {"only": _globs(only), "sort": sort, "by": by, "html": None if html is None else local_path(html)}
    return Plan("diff", settings)


def _refuse_beside_a_model(options: Options) -> None:
    refuse_unknown(options)
    for name, value in options.items():
        if value is not None and name not in _HARMLESS_BESIDE_A_MODEL:
            raise MisuseError(f"{name}= cannot change a model that is open already; pass it to qfs.open()")


def _open_candidate(source: Source, options: Options, original: Opened) -> Iterator[Opened]:
    """Yields one model, or one for each variant if the source leaves a choice of them."""
    try:
        only = Opened.now(source, options)
    except MisuseError:
        only = None  # If the open failed for any other reason, listing the variants raises it again.
    if only:
        yield only
        return
    for variant in original.variants_to_compare(source, options):
        yield Opened.now(source, cast(Options, {**options, VARIANT: variant}))


@contextlib.contextmanager
def opened_sides(sources: Sequence[Source | Model], options: Options) -> Iterator[list[Opened]]:
    """Opens those that are not open yet, and closes them again. The first is the original, and the rest are candidates.

    A candidate with several variants gives one model for each. `Opened.name` is what a result calls each."""
    if any(isinstance(source, Model) for source in sources):
        _refuse_beside_a_model(options)
    shared = cast(Options, {**options, SIDE: True}) if len(sources) > 1 else options
    with contextlib.ExitStack() as stack:
        sides: list[Opened] = []
        for source in sources:
            if isinstance(source, Model):
                sides.append(source._opened)
                continue
            models = _open_candidate(source, shared, sides[0]) if sides else [Opened.now(source, shared)]
            for model in models:
                stack.callback(model.close)
                sides.append(model)
        check_sides(*(side.handle for side in sides))
        yield sides


@contextlib.contextmanager
def planned(plan: Plan, sources: Sequence[Source | Model], options: Options) -> Iterator[tuple[list[Opened], Job]]:
    """Gives the models and their job, for the process that begins and finishes it. Issues the job's warnings."""
    with opened_sides(sources, options) as models, patiently(models), contextlib.closing(plan.job(models)) as job:
        for code, message in job.warnings():
            _warn(code, message)
        yield models, job
