"""PyTorch functions that are settled before the dispatcher, and so are caught on their way in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy
import torch

from exporter.errors import UnsupportedError
from exporter.tracer import control, metadata, numbers, sequences, views, writes
from exporter.tracer.lists import GrowingList, has_columns
from exporter.tracer.memory import Content, Slot
from exporter.tracer.sequences import Sequence
from exporter.tracer.tensor import METHODS
from shape_inference import kind_of, torch_private

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer

aten = torch.ops.aten
_ALWAYS_HANDLED = ("__getitem__", "__setitem__", "split", "chunk", "numpy")
_NEVER_HANDLED = ("data_ptr", "const_data_ptr", "untyped_storage", "storage", "__dlpack__", "set_data", "__iter__")


def _scalars(data: Any) -> Iterator[Any]:
    if isinstance(data, Sequence):
        yield data
    elif isinstance(data, list | tuple):
        for item in data:
            yield from _scalars(item)
    else:
        yield data


def has_traced_parts(data: Any) -> bool:
    return any(isinstance(x, torch.Tensor | Sequence) or numbers.is_symbolic(x) for x in _scalars(data))


def _natural_dtype(x: Any) -> torch.dtype:
    if isinstance(x, torch.Tensor):
        return x.dtype
    if isinstance(x, numbers.NumpyFloat):
        return torch.float64
    return torch.tensor(kind_of(numbers.expression(x))(0) if numbers.is_symbolic(x) else x).dtype


def from_data(tracer: Tracer, data: Any, dtype: torch.dtype | None, device: Any) -> Slot:
    """`torch.tensor(data)`, where the data may hold sizes, tensors and lists of varying length."""
    if not has_traced_parts(data):
        real = torch.tensor(data, dtype=dtype, device=device)
        return Slot(Content(tracer.recorder.constant(real), real))
    if isinstance(data, Sequence):
        rows = tracer.resume(lambda: control.mapped(functools.partial(_as_row, dtype), data))
        return tracer.slot(tracer.resume(lambda: _stacked_or_empty(rows, dtype).to(device)))
    if dtype is None and not any(isinstance(x, Sequence) for x in _scalars(data)):
        dtype = functools.reduce(torch.promote_types, map(_natural_dtype, _scalars(data)))
    if isinstance(data, torch.Tensor):
        return tracer.call(aten._to_copy.default, tracer.slot(data), dtype, None, device and torch.device(device))
    if numbers.is_symbolic(data):
        return tracer.call(
            aten.scalar_tensor.default, numbers.expression(data), dtype, None, device and torch.device(device)
        )
    parts = [from_data(tracer, item, dtype, device or "cpu") for item in data]
    scalars = [
        views.reshape(tracer, part, ()) if isinstance(item, torch.Tensor) else part for part, item in zip(parts, data)
    ]
    return tracer.call(aten.stack.default, tuple(scalars))


def _as_row(dtype: torch.dtype | None, item: Any) -> torch.Tensor:
    return item.reshape(()) if isinstance(item, torch.Tensor) else torch.tensor(item, dtype=dtype)


def _stacked_or_empty(rows: Any, dtype: torch.dtype | None) -> torch.Tensor:
    if not isinstance(rows, GrowingList):
        return torch.stack(rows).to(dtype) if rows else torch.tensor([], dtype=dtype)
    # ONNX cannot join an empty sequence, so one more row goes in and is cut off again.
    longer = rows.copy()
    row = rows.columns[0].held.held.value
    longer.append(torch.zeros([numbers.wrap(0 if size is None else size) for size in row.shape or ()], dtype=row.dtype))
    return torch.stack(longer).narrow(0, 0, rows.length).to(dtype)


def _tensor(tracer: Tracer, data: Any, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    return tracer.tensor(from_data(tracer, data, dtype, device)) if has_traced_parts(data) else NotImplemented


def _as_tensor(tracer: Tracer, data: Any, dtype: Any = None, device: Any = None, copy: Any = None, **_: Any) -> Any:
    if isinstance(data, torch.Tensor) and not copy:
        return tracer.resume(lambda: data.to(device=device, dtype=dtype))
    return _tensor(tracer, data, dtype, device)


def _new_tensor(tracer: Tracer, like: torch.Tensor, data: Any, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    return _tensor(tracer, data, dtype or like.dtype, device or like.device)


def _join(stack: bool) -> Callable[..., Any]:
    def handler(tracer: Tracer, tensors: Any, dim: int = 0, axis: int | None = None, out: Any = None) -> Any:
        if not isinstance(tensors, Sequence) or out is not None:
            return NotImplemented
        dim = dim if axis is None else axis
        rows = tensors if has_columns(tensors) else tracer.resume(lambda: control.collected(tensors))
        if isinstance(rows, GrowingList):
            return tracer.tensor(rows.joined(tracer, dim, stack))
        return tracer.resume(lambda: (torch.stack if stack else torch.cat)(rows, dim))

    return handler


def _on_sequences(function: Callable[..., Any]) -> Callable[..., Any]:
    def handler(tracer: Tracer, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(tensors, Sequence):
            return NotImplemented
        return tracer.resume(lambda: function(tensors, *args, **kwargs))

    return handler


def _vstack(tensors: Sequence) -> torch.Tensor:
    return torch.cat(control.mapped(torch.atleast_2d, tensors))


def _hstack(tensors: Sequence) -> torch.Tensor:
    return torch.cat(control.mapped(torch.atleast_1d, tensors), int(tensors[0].dim() > 1))


def _pad_sequence(
    tensors: Sequence, batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> torch.Tensor:
    longest: Any = torch.sym_max(torch.tensor(control.mapped(lambda x: x.size(0), tensors)).max().item(), 0)

    def padded(x: torch.Tensor) -> torch.Tensor:
        missing: Any = torch.sym_max(longest - x.size(0), 0)
        filler = x.new_full((missing, *x.shape[1:]), padding_value)
        return torch.cat([x, filler] if padding_side == "right" else [filler, x])

    return torch.stack(control.mapped(padded, tensors), 0 if batch_first else 1)


def _no_gradients(tracer: Tracer, *_: Any, **__: Any) -> NoReturn:
    raise UnsupportedError(
        f"{tracer.recorder.origin()} computes gradients, which are not exported. Write the derivative out in forward."
    )


def _if_changed(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of the model's own tensors answers for itself until the model has written to something."""

    def handler(tracer: Tracer, *args: Any, **kwargs: Any) -> Any:
        changed = tracer.memory.written and args and id(args[0]) in tracer.lifted
        return function(tracer, *args, **kwargs) if changed else NotImplemented

    return handler


@functools.cache
def handlers() -> dict[Any, Callable[..., Any]]:
    methods = {
        name: f if name in _ALWAYS_HANDLED else _if_changed(f)
        for name, f in METHODS.items()
        if name not in _NEVER_HANDLED
    }
    tensor: Any = torch.Tensor
    return {
        **{getattr(tensor, name): function for name, function in methods.items()},
        tensor.shape.__get__: _if_changed(metadata.size),
        tensor.data.__get__: lambda tracer, x: tracer.tensor(views.alias(tracer, tracer.slot(x))),
        tensor.data.__set__: writes.set_data,
        tensor.__array__: lambda tracer, x, dtype=None: numpy.asarray(metadata.to_numpy(tracer, x), dtype),
        tensor.__deepcopy__: lambda tracer, x, memo: tracer.tensor(views.clone(tracer, tracer.slot(x))),
        tensor.new_tensor: _new_tensor,
        tensor.backward: _no_gradients,
        torch.autograd.grad: _no_gradients,
        torch.autograd.backward: _no_gradients,
        torch.tensor: _tensor,
        torch.as_tensor: _as_tensor,
        torch.asarray: _as_tensor,
        torch.numel: lambda tracer, input: metadata.numel(tracer, input),
        torch.unbind: sequences.unbind,
        torch.split: sequences.split,
        torch.chunk: sequences.chunk,
        torch.vstack: _on_sequences(_vstack),
        torch.hstack: _on_sequences(_hstack),
        torch_private.pad_sequence: _on_sequences(_pad_sequence),
        torch.stack: _join(stack=True),
        **dict.fromkeys((torch.cat, torch.concat, torch.concatenate), _join(stack=False)),
    }
