"""PyTorch functions that are settled before the dispatcher, and so are caught on their way in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch
from torch import Tensor

from exporter.tracer.aliasing import inplace, views
from exporter.tracer.control_flow.growing_list import GrowingList, has_columns
from exporter.tracer.control_flow.iteration import concatenate, mapped
from exporter.tracer.core.context import Context
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.slots import Content, Slot
from exporter.tracer.dispatch import caught_errors
from exporter.tracer.proxies import metadata, numbers, splitting
from exporter.tracer.proxies.convert import read, slot_of, to_tensor
from exporter.tracer.proxies.holder import held
from exporter.tracer.proxies.sequences import SymbolicList
from exporter.tracer.proxies.tensor import METHODS
from shape_inference import torch_private

aten = torch.ops.aten

Handler = Callable[..., object]
"""Takes the context and a function's arguments, and gives its result, or NotImplemented to leave it to PyTorch."""
DType = torch.dtype | None
Device = torch.device | str | None

_ALWAYS_HANDLED = ("__getitem__", "__setitem__", "split", "chunk", "numpy")
_GIVING_MEMORY = ("untyped_storage", "storage", "__dlpack__", "__reduce_ex__")
_NEVER_HANDLED = (*metadata.MEMORY_METHODS, "set_data", "__iter__")


def _scalars(data: object) -> Iterator[object]:
    if isinstance(data, list | tuple) and not isinstance(data, SymbolicList):
        for item in data:
            yield from _scalars(item)
    else:
        yield held(data)


def has_traced_parts(data: object) -> bool:
    return any(isinstance(x, Tensor | SymbolicList) or numbers.is_symbolic(x) for x in _scalars(data))


@acts_for_model
def _natural_dtype(x: object) -> torch.dtype:
    if isinstance(x, Tensor):
        return x.dtype
    return torch.tensor(numbers.eager_type(x)(0) if numbers.is_symbolic(x) else x).dtype


@acts_for_model
def from_data(ctx: Context, data: Any, dtype: DType, device: Device) -> Slot:
    """`torch.tensor(data)`, where the data may hold sizes, tensors and lists of varying length."""
    data = held(data)
    if not has_traced_parts(data):
        real = torch.tensor(data, dtype=dtype, device=device)
        return Slot(Content(ctx.recorder.constant(real), real))
    if isinstance(data, SymbolicList):
        rows = ctx.interception.resume(lambda: mapped(functools.partial(_as_row, dtype), data))
        return slot_of(ctx, ctx.interception.resume(lambda: _stacked_or_empty(rows, dtype).to(device)))
    if dtype is None and not any(isinstance(x, SymbolicList) for x in _scalars(data)):
        dtype = functools.reduce(torch.promote_types, map(_natural_dtype, _scalars(data)))
    place = None if device is None else torch.device(device)
    if isinstance(data, Tensor):
        return ctx.ops.call(aten._to_copy.default, slot_of(ctx, data), dtype, None, place)
    if numbers.is_symbolic(data):
        args = numbers.expression(data), dtype, None, place, None
        caught_errors.explore(ctx, aten.scalar_tensor.default, args)
        return ctx.ops.call(aten.scalar_tensor.default, *args)
    parts = [from_data(ctx, item, dtype, device or "cpu") for item in data]
    scalars = [views.reshape(ctx, part, ()) if isinstance(item, Tensor) else part for part, item in zip(parts, data)]
    return ctx.ops.call(aten.stack.default, tuple(scalars))


def _as_row(dtype: DType, item: object) -> Tensor:
    return item.reshape(()) if isinstance(item, Tensor) else torch.tensor(item, dtype=dtype)


def _stacked_or_empty(rows: list[Tensor], dtype: DType) -> Tensor:
    if not isinstance(rows, GrowingList) or None in (rows.columns[0].slot.value.shape or ()):
        return torch.stack(rows).to(dtype) if rows else torch.tensor([], dtype=dtype)
    # ONNX cannot join an empty sequence, so one more row goes in and is cut off again.
    longer, row = rows.copy(), rows.columns[0].slot.value
    longer.append(torch.zeros(list(map(numbers.wrap, row.shape or ())), dtype=row.dtype))
    return torch.stack(longer).narrow(0, 0, rows.length).to(dtype)


def _tensor(ctx: Context, data: object, dtype: DType = None, device: Device = None, **_: object) -> Tensor:
    return to_tensor(ctx, from_data(ctx, data, dtype, device)) if has_traced_parts(data) else NotImplemented


def _as_tensor(
    ctx: Context, data: object, dtype: DType = None, device: Device = None, copy: bool | None = None, **_: object
) -> Tensor:
    if isinstance(tensor := held(data), Tensor) and not copy:
        return ctx.interception.resume(lambda: tensor.to(device=device, dtype=dtype))
    return _tensor(ctx, data, dtype, device)


def _as_array(ctx: Context, obj: object, **options: Any) -> Tensor:
    """Whether a gradient flows through it depends on PyTorch's version."""
    return NotImplemented if ctx.autograd and isinstance(obj, Tensor) else _as_tensor(ctx, obj, **options)


def _new_tensor(
    ctx: Context, like: Tensor, data: object, dtype: DType = None, device: Device = None, **_: object
) -> Tensor:
    return _tensor(ctx, data, dtype or like.dtype, device or like.device)


def _join(stack: bool) -> Handler:
    def handler(ctx: Context, tensors: object, dim: int = 0, axis: int | None = None, out: object = None) -> Tensor:
        if not isinstance(tensors, SymbolicList) or out is not None:
            return NotImplemented
        dim = dim if axis is None else axis
        rows = tensors if has_columns(tensors) else ctx.interception.resume(lambda: concatenate(tensors))
        if isinstance(rows, GrowingList):
            return to_tensor(ctx, rows.joined(ctx, dim, stack))
        return ctx.interception.resume(lambda: torch.stack(rows, dim) if stack else torch.cat(rows, dim))

    return handler


def _for_symbolic_lists(function: Callable[..., Tensor]) -> Handler:
    def handler(ctx: Context, tensors: object, *args: object, **kwargs: object) -> Tensor:
        if not isinstance(tensors, SymbolicList):
            return NotImplemented
        return ctx.interception.resume(lambda: function(tensors, *args, **kwargs))

    return handler


def _vstack(tensors: SymbolicList) -> Tensor:
    return torch.cat(mapped(torch.atleast_2d, tensors))


def _hstack(tensors: SymbolicList) -> Tensor:
    return torch.cat(mapped(torch.atleast_1d, tensors), 1 if tensors[0].dim() > 1 else 0)


def _pad_sequence(
    tensors: SymbolicList, batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    longest: Any = torch.sym_max(torch.tensor(mapped(lambda x: x.size(0), tensors)).max().item(), 0)

    def padded(x: Tensor) -> Tensor:
        filler = x.new_full((torch.sym_max(longest - x.size(0), 0), *x.shape[1:]), padding_value)
        return torch.cat([x, filler] if padding_side == "right" else [filler, x])

    return torch.stack(mapped(padded, tensors), 0 if batch_first else 1)


def _once_written(handler: Handler) -> Handler:
    """One of the model's own tensors answers for itself until the model has written to something."""

    def guarded(ctx: Context, *args: object, **kwargs: object) -> object:
        may_have_changed = ctx.memory.has_writes and args and id(args[0]) in ctx.captured
        return handler(ctx, *args, **kwargs) if may_have_changed else NotImplemented

    return guarded


def _memory_unless_written(ctx: Context, x: Tensor, *_: object, **__: object) -> object:
    """The memory of one of the model's own tensors keeps the elements that it had before the call."""
    return NotImplemented if torch_private.shares_storage(read(ctx, x).real, x) else metadata.refuse_memory(ctx, x)


@functools.cache
def handlers() -> dict[object, Handler]:
    tensor: Any = Tensor
    methods = {
        getattr(tensor, name): handler if name in _ALWAYS_HANDLED else _once_written(handler)
        for name, handler in METHODS.items()
        if name not in _NEVER_HANDLED
    }
    return {
        **methods,
        **{getattr(tensor, name): _once_written(_memory_unless_written) for name in _GIVING_MEMORY},
        tensor.shape.__get__: _once_written(metadata.size),
        tensor.data.__get__: lambda ctx, x: to_tensor(ctx, views.alias(ctx, slot_of(ctx, x))),
        tensor.data.__set__: inplace.set_data,
        tensor.__array__: lambda ctx, x, dtype=None: numpy.asarray(metadata.to_numpy(ctx, x), dtype),
        tensor.__deepcopy__: lambda ctx, x, memo: to_tensor(ctx, views.clone(ctx, slot_of(ctx, x))),
        tensor.new_tensor: _new_tensor,
        torch.tensor: _tensor,
        torch.as_tensor: _as_tensor,
        torch.asarray: _as_array,
        torch.numel: lambda ctx, input: metadata.numel(ctx, input),
        torch.unbind: splitting.unbind,
        torch.split: splitting.split,
        torch.chunk: splitting.chunk,
        torch.vstack: _for_symbolic_lists(_vstack),
        torch.hstack: _for_symbolic_lists(_hstack),
        torch_private.pad_sequence: _for_symbolic_lists(_pad_sequence),
        torch.stack: _join(stack=True),
        **dict.fromkeys((torch.cat, torch.concat, torch.concatenate), _join(stack=False)),
    }
