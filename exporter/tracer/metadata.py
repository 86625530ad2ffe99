"""Sizes, strides and elements, as Python and PyTorch's C++ ask for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from exporter.errors import UnsupportedError
from exporter.tracer import numbers
from exporter.tracer.memory import DENSE
from exporter.tracer.tensor import method
from shape_inference import Truth, algebra, layouts, strides

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer

aten = torch.ops.aten


@method("size")
def size(tracer: Tracer, x: torch.Tensor, dim: Any = None) -> Any:
    slot = tracer.slot(x)
    if dim is None:
        return torch.Size(map(numbers.wrap, tracer.sizes(slot)))
    dim = tracer.pin(numbers.expression(dim), "an axis must be a plain number")
    value, real, *_ = tracer.memory.read(slot)
    real.size(dim)  # raises PyTorch's own error for an axis that is not there
    return numbers.wrap(tracer.recorder.read_symbol(value, real, dim) if value.shape is None else value.shape[dim])


@method("dim", "ndimension")
def dim(tracer: Tracer, x: torch.Tensor) -> Any:
    return numbers.wrap(tracer.memory.read(tracer.slot(x)).value.rank)


@method("numel", "nelement")
def numel(tracer: Tracer, x: torch.Tensor) -> Any:
    slot = tracer.slot(x)
    if tracer.memory.read(slot).value.shape is None:
        slot = tracer.call(aten.reshape.default, slot, (-1,))
    return numbers.wrap(algebra.prod(tracer.sizes(slot)))


@method("__len__")
def length(tracer: Tracer, x: torch.Tensor) -> int:
    return int(tracer.pin(symbolic_length(tracer, x), "len() gives a plain number", liftable=True))


def symbolic_length(tracer: Tracer, x: torch.Tensor) -> Any:
    len(tracer.memory.read(tracer.slot(x)).real)  # raises for a scalar
    return numbers.expression(size(tracer, x, 0))


def layout(tracer: Tracer, x: torch.Tensor) -> strides.Layout:
    slot = tracer.slot(x)
    shape = tracer.sizes(slot)
    if slot.layout is DENSE:
        return layouts.dense(shape)
    if slot.layout is None:
        for each in shape:
            tracer.pin(each, "the strides of this tensor are known only for the example")
        real = tracer.memory.read(slot).real
        return strides.Layout(real.stride(), real.storage_offset())
    return slot.layout


@method("stride")
def stride(tracer: Tracer, x: torch.Tensor, dim: int | None = None) -> Any:
    steps = tuple(map(numbers.wrap, layout(tracer, x).strides))
    return steps if dim is None else steps[dim]


@method("storage_offset")
def storage_offset(tracer: Tracer, x: torch.Tensor) -> Any:
    return numbers.wrap(layout(tracer, x).offset)


def contiguity(shape: Any, own: strides.Layout, memory_format: torch.memory_format) -> Truth:
    if memory_format in (torch.contiguous_format, torch.preserve_format):
        return own.strides == layouts.dense(shape).strides or strides.is_contiguous(shape, own.strides)
    rank = 4 if memory_format == torch.channels_last else 5
    return len(shape) == rank and strides.is_contiguous(shape, own.strides, strides.channels_last_order(rank))


@method("is_contiguous")
def is_contiguous(tracer: Tracer, x: torch.Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> Any:
    return numbers.wrap(contiguity(tracer.sizes(tracer.slot(x)), layout(tracer, x), memory_format))


def _surely_contiguous(tracer: Tracer, x: torch.Tensor, memory_format: Any = torch.contiguous_format) -> bool:
    """C++ asks only to skip a copy or take a shortcut, so "no" is always a safe answer."""
    slot = tracer.slot(x)
    own = tracer.memory.layout(slot)
    return own is not None and contiguity(slot.held.value.shape, own, memory_format) is True


def _is_like(tracer: Tracer, x: torch.Tensor, memory_format: torch.memory_format) -> bool:
    return _surely_contiguous(tracer, x, memory_format) and not _surely_contiguous(tracer, x)


@method("item")
def item(tracer: Tracer, x: torch.Tensor) -> Any:
    return numbers.wrap(tracer.item(tracer.slot(x)))


@method("numpy")
def to_numpy(tracer: Tracer, x: torch.Tensor, force: bool = False) -> Any:
    value, real, *_ = tracer.memory.read(tracer.slot(x))
    if not tracer.recorder.is_fixed(value):
        raise UnsupportedError(
            f"{tracer.recorder.origin()} passes a tensor that depends on the inputs to NumPy, where it cannot be "
            "traced. Write that step with PyTorch operators, or move it out of the exported model."
        )
    array = real.numpy(force=True).view()
    array.flags.writeable = False  # a write would go unseen
    return array


@method("data_ptr", "const_data_ptr", "untyped_storage", "storage", "__dlpack__")
def raw_memory(tracer: Tracer, x: torch.Tensor, **_: Any) -> NoReturn:
    raise UnsupportedError(
        f"{tracer.recorder.origin()} reads a tensor's memory directly, which cannot be traced. "
        "Write that step with PyTorch operators, or register it as a torch.library op with a symbolic function."
    )


def _plain(ask: Callable[..., Any]) -> Callable[..., Any]:
    def answer(tracer: Tracer, x: torch.Tensor) -> Any:
        def pin(number: Any) -> Any:
            return tracer.pin(numbers.expression(number), "PyTorch's kernel for this operator needs a plain size")

        found = ask(tracer, x)
        return tuple(map(pin, found)) if isinstance(found, tuple) else pin(found)

    return answer


def _rank(tracer: Tracer, x: torch.Tensor) -> int:
    return len(tracer.sizes(tracer.slot(x)))


QUERIES: dict[Any, Callable[..., Any]] = {
    aten.dim.default: _rank,
    aten.sym_size.default: lambda tracer, x: tuple(size(tracer, x)),
    aten.sym_size.int: size,
    aten.sym_stride.default: stride,
    aten.sym_stride.int: stride,
    aten.sym_numel.default: numel,
    aten.sym_storage_offset.default: storage_offset,
    aten.size.default: _plain(size),
    aten.stride.default: _plain(stride),
    aten.numel.default: _plain(numel),
    aten.storage_offset.default: _plain(storage_offset),
    aten.is_contiguous.default: _surely_contiguous,
    aten.is_contiguous.memory_format: _surely_contiguous,
    aten.sym_is_contiguous.default: _surely_contiguous,
    aten.is_non_overlapping_and_dense.default: _surely_contiguous,
    aten.is_strides_like_format.default: _is_like,
    aten.item.default: item,
    aten._local_scalar_dense.default: item,
    aten.is_nonzero.default: lambda tracer, x: tracer.decide(algebra.to_bool(tracer.item(tracer.slot(x)))),
}
