"""Loading into diffusers. qfs fills each model itself, and diffusers makes a pipeline of them and of the side files."""

from __future__ import annotations

import dataclasses
import inspect
from pathlib import Path
from typing import Any

import qfs.transformers
from qfs._loading import Request, descends_from
from qfs.diffusers._settings import Settings, refuse_unknown, take_settings
from qfs.errors import MisuseError, UnsupportedError

_INDEX = "model_index.json"
# What a pipeline's from_pretrained() takes, besides the arguments of its constructor.
_PIPELINE_ARGUMENTS = ("custom_pipeline", "custom_revision", "trust_remote_code", "enable_pag")


def owns(cls: Any) -> bool:
    """Some classes in the package of diffusers, such as its safety checker, are models of transformers."""
    return descends_from(cls, "diffusers.configuration_utils")


def wrote(request: Request) -> bool:
    return bool(request.settings(_INDEX)) or "_class_name" in request.settings("config.json")


def load(request: Request, cls: Any, arguments: dict[str, Any]) -> tuple[Any, bool]:
    """Gives the result of qfs.from_pretrained(), and whether any of its weights stay packed."""
    settings = take_settings(arguments)

    import diffusers

    from qfs.diffusers._models import load_model
    from qfs.torch import check_device

    if settings.device is not None:
        check_device(settings.device)
    if cls is None and request.settings(_INDEX):
        cls = diffusers.DiffusionPipeline
    if cls is not None and issubclass(cls, diffusers.SchedulerMixin):
        request.check_exists()
        with request.side_files() as folder:
            return cls.from_pretrained(folder, **arguments), False
    if descends_from(cls, "diffusers.pipelines.pipeline_utils", "diffusers.pipelines.auto_pipeline"):
        return _load_pipeline(request, cls, settings, arguments), settings.is_lazy

    if request.settings(_INDEX):
        raise MisuseError(
            f"{request.shown} is a pipeline; pass subfolder= with one of {', '.join(_components(request))}"
        )
    if cls is None or cls is diffusers.AutoModel:
        cls = _named_class(request)
    if not issubclass(cls, diffusers.ModelMixin):
        raise MisuseError(f"{cls.__name__} is no model, pipeline or scheduler; give it a mount's checkpoint/")
    settings.check_dtypes([])
    return load_model(request, cls, settings, arguments), settings.is_lazy


def _named_class(request: Request) -> Any:
    import diffusers

    name = request.settings("config.json").get("_class_name")
    named = getattr(diffusers, str(name), None)
    if not isinstance(named, type):
        raise MisuseError(
            f"{request.shown}: {request.prefix}config.json names no class of diffusers; pass a model class"
        )
    return named


def _components(request: Request) -> list[str]:
    """Lists the components of a pipeline that have weights."""
    return sorted({name.partition("/")[0] for name in request.tensors()})


def _load_pipeline(request: Request, cls: Any, settings: Settings, arguments: dict[str, Any]) -> Any:
    if "components" in request.model.manifest:
        # If the pipeline has no checkpoint, this tells why.
        request.check_exists()
    index = request.settings(_INDEX)
    if not index:
        raise MisuseError(
            f"{request.shown} has no {request.prefix}{_INDEX}, so it is no pipeline; load it with a model class, and "
            "pass that model to the pipeline's own from_pretrained()"
        )
    settings.check_dtypes(_components(request))
    with request.side_files() as folder:
        components = {}
        for name in _components(request):
            if name not in arguments:
                part = dataclasses.replace(request, prefix=f"{request.prefix}{name}/")
                part_class = _component_class(folder, name, index[name], arguments)
                components[name] = _load_component(part, part_class, settings)
        pipeline = cls.from_pretrained(folder, **components, **arguments)

    # Only now is the class known, since the index or a custom pipeline may choose it.
    refuse_unknown(arguments, [*inspect.signature(pipeline.__init__).parameters, *_PIPELINE_ARGUMENTS], type(pipeline))
    pipeline.register_to_config(_name_or_path=request.shown)
    for name in index.keys() - arguments.keys():
        if qfs.transformers.owns(type(vars(pipeline).get(name))):
            request.put_name_on(getattr(pipeline, name))
    return pipeline if settings.device is None else pipeline.to(settings.device)


def _component_class(folder: Path, name: str, entry: list[str], arguments: dict[str, Any]) -> Any:
    from diffusers import pipelines
    from diffusers.pipelines.pipeline_loading_utils import get_class_obj_and_candidates

    library, class_name = entry
    found, _ = get_class_obj_and_candidates(
        library_name=library,
        class_name=class_name,
        importable_classes={},
        pipelines=pipelines,
        is_pipeline_module=hasattr(pipelines, library),
        component_name=name,
        cache_dir=str(folder),
        trust_remote_code=arguments.get("trust_remote_code", False),
    )
    return found


def _load_component(request: Request, cls: Any, settings: Settings) -> Any:
    import diffusers

    from qfs.diffusers._models import load_model

    if owns(cls) and issubclass(cls, diffusers.ModelMixin):
        return load_model(request, cls, settings, {})
    if not qfs.transformers.owns(cls):
        name = request.prefix[:-1]
        raise UnsupportedError(
            f"{request.shown}: component {name} is a {cls.__name__}; expected a model of diffusers or transformers. "
            f"Load it yourself, and pass it as {name}="
        )
    arguments = {"dtype": settings.dtype_of(request.prefix), "lazy": settings.is_lazy, "device": settings.device}
    return qfs.transformers.load(request, cls, arguments, may_add_head=False)[0]
