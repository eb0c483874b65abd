"""Keyword arguments as the library's options."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from qfs.errors import MisuseError

Source: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Adapter: TypeAlias = Source | tuple[Source, float]  # with its strength


class Options(TypedDict, total=False):
    """The mount's options that apply in a process. None leaves one at its default."""

    variant: str | None
    revision: str | None
    cache_dir: Source | None
    base: Source | None
    adapter: Adapter | Sequence[Adapter] | None
    mmproj: Source | None
    cache_size: int | str | None
    shard_size: int | str | None
    threads: int | None
    verify: bool | None
    layout: str | Sequence[str] | None
    simd: str | None
    follow_links: bool | None
    f8q8_divisor: int | None
    storage_options: Mapping[str, Any] | None  # for fsspec


OPTION_NAMES = tuple(Options.__annotations__)
PATH_OPTIONS = ("base", "mmproj", "cache_dir")  # that take one path
SIDE = "is a side of a diff"  # set among the options of such a model, so that it is reopened alike
_OF_CONTEXT = ("cache_size", "threads")
_FLAGS = ("verify", "follow_links", "single_file")


def _encoded(value: object) -> bytes:
    encoded = os.fsencode(value if isinstance(value, bytes | os.PathLike) else str(value))
    if b"\0" in encoded:
        raise MisuseError(f"{value!r} has a NUL in it")
    return encoded


def _spelled(name: str, value: object) -> list[bytes]:
    if value is None or name == "storage_options" or (value is False and name in _FLAGS):
        return []
    if value is True:
        return [name.encode()]
    values = value if isinstance(value, list | tuple) else [value]
    escaped = [re.sub(rb'[\\,]|^"', rb"\\\g<0>", _encoded(each)) for each in values]
    return [name.encode() + b"=" + each for each in escaped]


def with_single_paths(options: Mapping[str, Any]) -> dict[str, Any]:
    """An option for a path may be a list, but only of one."""
    single = dict(options)
    for name in PATH_OPTIONS:
        paths = options.get(name)
        if not isinstance(paths, list | tuple):
            continue
        if len(paths) > 1 or not all(isinstance(path, str | bytes | os.PathLike) for path in paths):
            raise MisuseError(f"option {name} is a list of {len(paths)}; expected one path")
        single[name] = paths[0] if paths else None
    return single


def as_list(values: Mapping[str, object]) -> bytes:
    """Spells options or a job's settings as the library takes them."""
    return b",".join(item for name, value in values.items() for item in _spelled(name, value))


# An item is name="a value in quotes", or else runs to the next comma that no backslash escapes.
_OPTION_ITEM = re.compile(r'(?P<name>[^,=]+)="(?P<quoted>[^"]*)"(?=,|$)|(?:\\.|[^,])+')


def _unescaped(item: re.Match[str]) -> str:
    if item["name"]:
        return f"{item['name']}={item['quoted']}"
    return re.sub(r'\\([\\,"])', r"\1", item[0])


def from_text(lists: Sequence[str]) -> dict[str, Any]:
    """Parses a command's -o lists. An option that is repeated becomes a list, for the library to judge."""
    values: dict[str, list[Any]] = {}
    for text in lists:
        for item in _OPTION_ITEM.finditer(text):
            name, has_value, value = _unescaped(item).partition("=")
            values.setdefault(name, []).append(value if has_value else True)
    refuse_unknown(values)
    return {name: each[0] if len(each) == 1 or set(each) == {True} else each for name, each in values.items()}


def refuse_unknown(options: Mapping[str, object]) -> None:
    for name in options:
        if name not in OPTION_NAMES:
            raise MisuseError(f"unknown option {name!r}; the options are {', '.join(OPTION_NAMES)}")


def library_arguments(source: Source, given: Mapping[str, object]) -> tuple[bytes, bytes, bytes, bool]:
    """Gives the source, the context's options, the model's, and whether it is a side of a diff."""
    options = dict(given)
    is_side = options.pop(SIDE, None) is not None
    refuse_unknown(options)
    of_context = {name: options.pop(name, None) for name in _OF_CONTEXT}
    return _encoded(os.fspath(source)), as_list(of_context), as_list(options), is_side


def is_path(name: str) -> bool:
    """Tells whether the library would find a local file or folder under that name."""
    spellings = name, os.path.expanduser(name)
    return any(os.path.lexists(each) or os.path.lexists(each + ".zst") for each in spellings)


def anchored(source: Source) -> str:
    """Gives a name for the source that holds in any working directory.

    What is no path stays as it is, since it is a URL, or a name in a cache or a store."""
    name = os.fsdecode(source)
    if not os.path.lexists(name):
        name = os.path.expanduser(name)
    if not is_path(name) or os.path.isabs(name):
        return name
    # abspath() would fold "link/..", which leads elsewhere.
    return os.path.join(os.getcwd(), name)
