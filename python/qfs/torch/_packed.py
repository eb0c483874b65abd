"""A tensor of torch that has a shape and no memory, and decodes its values each time that they are used.

Views, copies, casts and joins give another such tensor. Products decode a piece at a time, and an embedding decodes its
rows. Any other operator gets the dense values, which are then dropped. A write makes the tensor dense for good."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from qfs import _dtypes
from qfs.errors import MisuseError, _warn
from qfs.torch._products import bmm, grouped_mm, mm
from qfs.torch._recipes import Box, Joined, Recipe, Source, Stored, cast, view_of, whole

aten = torch.ops.aten
# `dense.data = packed` gives `dense` our null pointer without our class, and nothing tells us of it. It also gets this
# key, for which torch has no kernels, so that its first use raises an error instead of crashing.
_NO_KERNELS = torch._C.DispatchKeySet(torch._C._parse_dispatch_key("CustomRNGKeyId"))


@dataclasses.dataclass
class _Memory:
    """What a tensor and its views share."""

    recipe: Recipe
    dense: torch.Tensor | None = None  # It takes the recipe's place after a write.


class PackedTensor(torch.Tensor):  # type: ignore[misc]
    _memory: _Memory
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, memory: _Memory, layout: torch.Tensor, device: torch.device) -> Any:
        """`layout` has this one's dtype, shape, strides and offset. Its values do not matter."""
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            layout.shape,
            layout.stride(),
            layout.storage_offset(),
            dtype=layout.dtype,
            device=device,
            _extra_dispatch_keys=_NO_KERNELS,
        )
        torch._C._set_throw_on_mutable_data_ptr(tensor)
        tensor._memory = memory
        return tensor

    @property
    def is_packed(self) -> bool:
        """False once it has been written to."""
        return self._memory.dense is None

    @property
    def stored_bytes(self) -> int:
        """The stored size of the model's tensors that it is made from."""
        return sum(source.stored_bytes for source in self._memory.recipe.sources())

    @property
    def source_names(self) -> set[str]:
        """The names of the model's tensors that it is made from."""
        return {source.name for source in self._memory.recipe.sources()}

    def _recipe(self) -> Recipe:
        return view_of(self._memory.recipe, tuple(self.shape), self.stride(), self.storage_offset())

    def axis_to_cut(self) -> int | None:
        """Tells which of its last two axes pieces should divide, or None if a piece costs as much as the whole."""
        if not self.is_packed or not self.numel():
            return None
        recipe = self._recipe()
        axis = min(range(self.ndim)[-2:], key=recipe.depth)
        return None if math.isinf(recipe.depth(axis)) else axis

    def decode(self, box: Box | None = None) -> torch.Tensor:
        """Gives an ordinary tensor with its values, or with a box of them. Nothing may be written to that."""
        box = whole(self.shape) if box is None else box
        if self._memory.dense is not None:
            return self._memory.dense.as_strided(self.shape, self.stride(), self.storage_offset())[tuple(box)]
        if not self.numel():
            return torch.empty(self.shape, dtype=self.dtype, device=self.device)
        return self._recipe().read(box).to(self.device)

    def _writable(self, reason: str) -> torch.Tensor:
        memory = self._memory
        if memory.dense is None:
            name = next(memory.recipe.sources()).name
            _warn("made_dense", f"tensor {name!r} was packed, and now stays dense in memory, since {reason}")
            with torch.inference_mode(self.is_inference()):
                values = memory.recipe.read(whole(memory.recipe.shape))
                memory.dense = torch.empty(values.shape, dtype=values.dtype, device=self.device).copy_(values)
        return self.decode()

    # What follows never reaches __torch_dispatch__, and would otherwise find no memory.

    def data_ptr(self) -> int:
        return int(self._writable("its address was taken").data_ptr())

    def untyped_storage(self) -> Any:
        return self._writable("its storage was taken").untyped_storage()

    def __dlpack__(self, **options: Any) -> Any:
        return self._writable("another library took its memory").__dlpack__(**options)

    def numpy(self, *, force: bool = False) -> Any:
        values = self.decode().numpy(force=force)
        values.flags.writeable = False
        return values

    def __format__(self, specification: str) -> str:
        return format(self.decode(), specification) if specification else repr(self)

    def tolist(self) -> Any:
        return self.decode().tolist()

    @property
    def data(self) -> Any:
        return torch.Tensor.data.__get__(self)

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        """Module.to() comes here with a packed value. A dense one is shared, as torch does."""
        if not isinstance(value, PackedTensor):
            value = PackedTensor(_Memory(self._memory.recipe, dense=value.detach()), value, value.device)
        torch.Tensor.data.__set__(self, value)
        self._memory = value._memory

    def _as_own_kind(self, values: torch.Tensor) -> Any:
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(values, self.requires_grad)
        return values.requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return memo.setdefault(id(self), self._as_own_kind(self.detach().clone()))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle has the values, since a saved checkpoint must outlive the model's files."""
        return self._as_own_kind(self.decode().clone()).__reduce_ex__(protocol)

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"PackedTensor(shape={tuple(self.shape)}, dtype={self.dtype}, device='{self.device}')"

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        # In inference mode, torch leaves it to us to break up operators such as linear().
        result = operator.decompose(*arguments, **keywords)
        if result is NotImplemented and operator._schema.is_mutable:
            result = _write(operator, arguments, keywords)
        if result is NotImplemented and operator.is_view:
            result = _view(operator, *arguments, **keywords)
        if result is NotImplemented and operator.name() in _SHORTCUTS:
            result = _SHORTCUTS[operator.name()](*arguments, **keywords)
        if result is NotImplemented:
            arguments, keywords = tree_map_only(PackedTensor, _dense_operand, (arguments, keywords))
            result = operator(*arguments, **keywords)
        return result


def _dense_operand(tensor: PackedTensor) -> torch.Tensor:
    """Decodes it, contiguously if that is how the caller saw it, since results take after their operands' strides."""
    return tensor.decode().contiguous() if tensor.is_contiguous() else tensor.decode()


def _of_recipe(recipe: Recipe, dtype: torch.dtype, device: torch.device) -> Any:
    return PackedTensor(_Memory(recipe), torch.empty(recipe.shape, dtype=dtype, device="meta"), device)


def packed(source: Source, dtype: str, device: Any = None) -> Any:
    """`dtype` is one that the source can be decoded as."""
    # An empty tensor gives the device its index, and fails at once if there is no such device.
    device = torch.empty(0, device="cpu" if device is None else device).device
    return _of_recipe(Stored(source, dtype), getattr(torch, _dtypes.name_of(dtype)), device)


def _write(operator: Any, arguments: Any, keywords: Any) -> Any:
    schema = operator._schema.arguments
    given = dict(zip((each.name for each in schema), arguments, strict=False)) | keywords
    written = [each.name for each in schema if each.alias_info and each.alias_info.is_write and each.name in given]
    if torch.Tag.inplace_view in operator.tags:
        raise MisuseError(f"{operator.name()} cannot change a packed tensor's shape or memory in place")
    for name in written:
        given[name] = tree_map_only(PackedTensor, lambda tensor: tensor._writable("it was written to"), given[name])
    given = tree_map_only(PackedTensor, _dense_operand, given)
    positional = [given.pop(each.name) for each in schema[: len(arguments)]]
    # torch gives the caller its own argument back, whatever this returns.
    return operator(*positional, **given)


def _view(operator: Any, tensor: Any, *arguments: Any, **keywords: Any) -> Any:
    """torch itself works out the view, on a meta tensor."""
    if operator is aten.view.dtype:
        return operator(tensor._writable("its bits were taken"), *arguments, **keywords)
    last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
    memory = torch.empty(tensor.storage_offset() + max(last, 0) + 1, dtype=tensor.dtype, device="meta")
    own_layout = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    layouts = operator(own_layout, *arguments, **keywords)
    # A view shares its base's version counter, which an inference tensor lacks.
    with torch.inference_mode(tensor.is_inference()):
        return tree_map_only(torch.Tensor, lambda layout: PackedTensor(tensor._memory, layout, tensor.device), layouts)


def _are_packed(tensors: Sequence[Any]) -> bool:
    """Tells whether all are packed, with the same dtype and device, and none is empty."""
    first = tensors[0]
    return all(
        isinstance(each, PackedTensor)
        and each.is_packed
        and each.numel()
        and (each.dtype, each.device) == (first.dtype, first.device)
        for each in tensors
    )


def _copy(tensor: Any, dtype: Any = None, device: Any = None, layout: Any = None, **placement: Any) -> Any:
    is_usual_format = placement.get("memory_format") in (None, torch.preserve_format, torch.contiguous_format)
    if not _are_packed([tensor]) or layout not in (None, torch.strided) or not is_usual_format:
        return NotImplemented
    device = torch.empty(0, device=device or tensor.device).device
    dtype = dtype or tensor.dtype
    if device.type == "meta":
        return torch.empty(tensor.shape, dtype=dtype, device=device)
    recipe = tensor._recipe()
    return _of_recipe(recipe if dtype == tensor.dtype else cast(recipe, dtype), dtype, device)


def _cat(tensors: Sequence[Any], dim: int = 0) -> Any:
    if not _are_packed(tensors):
        return NotImplemented
    # torch checks the shapes.
    rank = torch.cat([torch.empty(tensor.shape, device="meta") for tensor in tensors], dim).ndim
    recipe = Joined(tuple(tensor._recipe() for tensor in tensors), dim % rank)
    return _of_recipe(recipe, tensors[0].dtype, tensors[0].device)


def _stack(tensors: Sequence[Any], dim: int = 0) -> Any:
    return _cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


def _embedding(table: Any, ids: torch.Tensor, *options_of_the_gradient: Any, **keywords: Any) -> Any:
    if not _are_packed([table]) or table.ndim != 2 or table.axis_to_cut() is None or not ids.numel():
        return NotImplemented
    unique, places = ids.unique(return_inverse=True)
    if unique[0] < 0 or unique[-1] >= len(table):
        raise IndexError(f"the ids go from {unique[0]} to {unique[-1]}, but the embedding has {len(table)} rows")
    recipe = table._recipe()
    columns = slice(0, table.shape[1])
    rows = torch.cat([recipe.read([slice(row, row + 1), columns]) for row in unique.tolist()])
    return rows.to(table.device)[places]


def _index(tensor: Any, indices: Sequence[Any]) -> Any:
    """Chosen experts stay packed, for the batched product that follows."""
    ids = indices[0]
    is_choice = len(indices) == 1 and ids is not None and ids.dtype in (torch.int32, torch.int64) and ids.numel()
    if not is_choice or not _are_packed([tensor]) or tensor.ndim < 2:
        return NotImplemented
    if tensor.ndim == 2:
        return _embedding(tensor, ids.where(ids >= 0, ids + len(tensor)))
    if ids.ndim != 1:
        return NotImplemented
    return _stack([tensor[index] for index in ids.tolist()])


def _can_cut(left: Any, right: Any) -> bool:
    """Tells whether the product is one for _products.py. For any other, torch has the result or the error."""
    return (
        isinstance(right, PackedTensor)
        and not isinstance(left, PackedTensor)
        and (left.dtype, left.device, left.shape[-1]) == (right.dtype, right.device, right.shape[-2])
        and right.axis_to_cut() is not None
    )


def _product(multiply: Callable[[Any, Any], torch.Tensor], rank: int) -> Callable[[Any, Any], Any]:
    def shortcut(left: Any, right: Any) -> Any:
        if left.ndim != rank or right.ndim != rank or left.shape[:-2] != right.shape[:-2]:
            return NotImplemented
        if _can_cut(left, right):
            return multiply(left, right)
        if _can_cut(right.mT, left.mT):
            return multiply(right.mT, left.mT).mT.contiguous()
        return NotImplemented

    return shortcut


def _addmm(bias: Any, left: Any, right: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if (beta, alpha) != (1, 1) or left.ndim != 2 or right.ndim != 2 or not _can_cut(left, right):
        return NotImplemented
    return mm(left, right, bias.decode() if isinstance(bias, PackedTensor) else bias)


def _grouped_mm(left: Any, right: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    is_plain = offs is not None and bias is None and out_dtype in (None, left.dtype)
    if not is_plain or (left.ndim, right.ndim) != (2, 3) or not _can_cut(left, right):
        return NotImplemented
    return grouped_mm(left, right, offs)


# Each gives NotImplemented for operands that it cannot keep packed.
_SHORTCUTS: dict[str, Callable[..., Any]] = {
    "aten::_unsafe_view": functools.partial(_view, aten.view.default),
    "aten::clone": _copy,
    "aten::_to_copy": _copy,
    "aten::cat": _cat,
    "aten::stack": _stack,
    "aten::embedding": _embedding,
    "aten::index.Tensor": _index,
    "aten::mm": _product(mm, 2),
    "aten::bmm": _product(bmm, 3),
    "aten::addmm": _addmm,
    "aten::_grouped_mm": _grouped_mm,
    "transformers::grouped_mm_fallback": _grouped_mm,
}
