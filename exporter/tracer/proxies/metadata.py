"""Sizes, strides and elements, as Python and PyTorch's C++ ask for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, cast

import numpy
import torch

from exporter.errors import UnsupportedError
from exporter.tracer.core import shared_arrays, values
from exporter.tracer.core.context import Context
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.retrace import Site
from exporter.tracer.core.slots import DENSE, Slot, layout_of
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.convert import read, slot_of
from exporter.tracer.proxies.tensor import method
from shape_inference import Expr, Shape, Size, Truth, algebra, layouts, strides, torch_private
from shape_inference.strides import Layout
from shape_inference.torch_private import OpOverload

aten = torch.ops.aten


@acts_for_model
def axis_size(ctx: Context, x: torch.Tensor, dim: int) -> Size:
    dim = ctx.conditions.pin(numbers.expression(dim), "an axis must be a plain number")
    value, real, *_ = read(ctx, x)
    real.size(dim)  # raises PyTorch's own error for an axis that is not there
    return ctx.recorder.read_symbol(value, real, dim) if value.shape is None else value.shape[dim]


@method("size")
def size(ctx: Context, x: torch.Tensor, dim: int | None = None) -> torch.Size | int:
    if dim is None:
        return torch.Size([numbers.wrap(each) for each in values.sizes(ctx, slot_of(ctx, x))])
    return numbers.wrap(axis_size(ctx, x, dim))


@method("dim", "ndimension")
def dim(ctx: Context, x: torch.Tensor) -> int:
    return numbers.wrap(read(ctx, x).value.rank)


@method("numel", "nelement")
def numel(ctx: Context, x: torch.Tensor) -> int:
    slot = slot_of(ctx, x)
    if ctx.memory.read(slot).value.shape is None:
        slot = ctx.ops.call(aten.reshape.default, slot, (-1,))
    return numbers.wrap(algebra.prod(values.sizes(ctx, slot)))


@method("__len__")
def length(ctx: Context, x: torch.Tensor) -> int:
    return int(ctx.conditions.pin(symbolic_length(ctx, x), "len() gives a plain number", try_rewriting=True))


@acts_for_model
def symbolic_length(ctx: Context, x: torch.Tensor) -> Size:
    len(read(ctx, x).real)  # raises for a scalar
    return axis_size(ctx, x, 0)


def known_layout(ctx: Context, slot: Slot) -> Layout:
    """The slot's strides. Where only the example's are known, its sizes are pinned."""
    shape = values.sizes(ctx, slot)
    if slot.layout is DENSE:
        return layouts.dense(shape)
    return _example_layout(ctx, slot) if slot.layout is None else slot.layout


def _example_layout(ctx: Context, slot: Slot) -> Layout:
    for each in values.sizes(ctx, slot):
        ctx.conditions.pin(each, "the strides of this tensor are known only for the example")
    real = ctx.memory.read(slot).real
    return Layout(real.stride(), real.storage_offset())


@method("stride")
@acts_for_model
def _stride_for_model(ctx: Context, x: torch.Tensor, dim: int | None = None) -> tuple[int, ...] | int:
    steps, slot = stride(ctx, x, dim), slot_of(ctx, x)
    is_ambiguous = _has_ambiguous_strides(ctx, slot, dim)
    if not isinstance(is_ambiguous, Expr):
        return steps
    if ctx.conditions.example(is_ambiguous):
        known = _example_layout(ctx, slot).strides
        return cast("tuple[int, ...] | int", known if dim is None else known[dim])
    ctx.conditions.check(algebra.negate(is_ambiguous), "the strides of this tensor are not known otherwise")
    return steps


def _has_ambiguous_strides(ctx: Context, slot: Slot, dim: int | None) -> Truth:
    """Where a permuted tensor is contiguous too, PyTorch's kernels may give either stride to an axis without steps."""
    shape, owner = values.sizes(ctx, slot), slot
    while owner.link is not None and owner.link.condition is True:
        owner = owner.link.base
    if owner.layout is DENSE or owner.layout is None or owner.value.shape is None:
        return False
    asked = shape if dim is None else [shape[dim]]
    has_no_steps = algebra.any_of(algebra.eq(algebra.prod(shape), 0), *(algebra.eq(size, 1) for size in asked))
    return algebra.all_of(has_no_steps, contiguity(owner.value.shape, owner.layout, torch.contiguous_format))


@acts_for_model
def stride(ctx: Context, x: torch.Tensor, dim: int | None = None) -> tuple[int, ...] | int:
    steps = tuple(numbers.wrap(step) for step in known_layout(ctx, slot_of(ctx, x)).strides)
    return steps if dim is None else steps[dim]


@method("storage_offset")
def storage_offset(ctx: Context, x: torch.Tensor) -> int:
    return numbers.wrap(known_layout(ctx, slot_of(ctx, x)).offset)


def contiguity(shape: Shape, layout: Layout, memory_format: torch.memory_format) -> Truth:
    """The condition under which a tensor is contiguous in this format."""
    if memory_format in (torch.contiguous_format, torch.preserve_format):
        return layout.strides == layouts.dense(shape).strides or strides.is_contiguous(shape, layout.strides)
    rank = 4 if memory_format == torch.channels_last else 5
    return len(shape) == rank and strides.is_contiguous(shape, layout.strides, strides.channels_last_order(rank))


@method("is_contiguous")
def is_contiguous(ctx: Context, x: torch.Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> int:
    slot = slot_of(ctx, x)
    return numbers.wrap(contiguity(values.sizes(ctx, slot), known_layout(ctx, slot), memory_format))


def _is_surely_contiguous(
    ctx: Context, x: torch.Tensor, memory_format: torch.memory_format = torch.contiguous_format
) -> bool:
    """C++ asks only to skip a copy or take a shortcut, so "no" is safe unless the model tests for that copy."""
    slot = slot_of(ctx, x)
    shape, layout = slot.value.shape, layout_of(slot)
    if shape is None or layout is None:
        return False
    truth = contiguity(shape, layout, memory_format)
    if isinstance(truth, Expr) and ctx.plan.plain_lines and place_of_contiguity(ctx) in ctx.plan.plain_lines:
        return ctx.conditions.decide(truth)
    return truth is True


def place_of_contiguity(ctx: Context) -> Site:
    return ctx.line, "contiguous"


def _has_strides_like(ctx: Context, x: torch.Tensor, memory_format: torch.memory_format) -> bool:
    return _is_surely_contiguous(ctx, x, memory_format) and not _is_surely_contiguous(ctx, x)


@method("item")
def item(ctx: Context, x: torch.Tensor) -> float:
    return numbers.wrap(values.item(ctx, slot_of(ctx, x)))


@method("numpy")
@acts_for_model
def to_numpy(ctx: Context, x: torch.Tensor, force: bool = False) -> numpy.ndarray:
    value, real, *_ = read(ctx, x)
    if not ctx.recorder.is_constant(value):
        raise UnsupportedError(
            f"{ctx.origin} passes a tensor that depends on the inputs to NumPy, where it cannot be "
            "traced. Write that step with PyTorch operators, or move it out of the exported model."
        )
    return shared_arrays.lend(ctx, slot_of(ctx, x), real)


MEMORY_METHODS = ("data_ptr", "const_data_ptr", "untyped_storage", "storage", "__dlpack__")


@method(*MEMORY_METHODS)
def refuse_memory(ctx: Context, x: torch.Tensor, **_: object) -> NoReturn:
    raise UnsupportedError(
        f"{ctx.origin} reads a tensor's memory directly, which cannot be traced. "
        "Write that step with PyTorch operators, or register it as a torch.library op with a symbolic function."
    )


@method("data_ptr")
def _address(ctx: Context, x: torch.Tensor) -> int:
    """A view of one of the model's own tensors may tell where it lies, as that tensor does. Libraries key by it."""
    real = read(ctx, x).real
    own = (tensor for tensor in ctx.session.snapshot.tensors if tensor.layout == torch.strided)
    if not any(torch_private.shares_storage(real, tensor) for tensor in own):
        refuse_memory(ctx, x)
    return real.data_ptr()


def _pinned(ask: Callable[[Context, torch.Tensor], Any]) -> Callable[[Context, torch.Tensor], object]:
    def answer(ctx: Context, x: torch.Tensor) -> object:
        def pin(number: int) -> int:
            why = "PyTorch's kernel for this operator needs a plain size"
            return ctx.conditions.pin(numbers.expression(number), why)

        found = ask(ctx, x)
        return tuple(map(pin, found)) if isinstance(found, tuple) else pin(found)

    return answer


def _sizes(ctx: Context, x: torch.Tensor) -> tuple[int, ...]:
    return tuple(numbers.wrap(each) for each in values.sizes(ctx, slot_of(ctx, x)))


def _is_nonzero(ctx: Context, x: torch.Tensor) -> bool:
    return ctx.conditions.decide(algebra.to_bool(values.item(ctx, slot_of(ctx, x))))


QUERIES: dict[OpOverload, Callable[..., object]] = {
    aten.dim.default: lambda ctx, x: len(values.sizes(ctx, slot_of(ctx, x))),
    aten.sym_size.default: _sizes,
    aten.sym_size.int: size,
    aten.sym_stride.default: stride,
    aten.sym_stride.int: stride,
    aten.sym_numel.default: numel,
    aten.sym_storage_offset.default: storage_offset,
    aten.size.default: _pinned(size),
    aten.stride.default: _pinned(stride),
    aten.numel.default: _pinned(numel),
    aten.storage_offset.default: _pinned(storage_offset),
    aten.is_contiguous.default: _is_surely_contiguous,
    aten.is_contiguous.memory_format: _is_surely_contiguous,
    aten.sym_is_contiguous.default: _is_surely_contiguous,
    aten.is_non_overlapping_and_dense.default: _is_surely_contiguous,
    aten.is_strides_like_format.default: _has_strides_like,
    aten.item.default: item,
    aten._local_scalar_dense.default: item,
    aten.is_nonzero.default: _is_nonzero,
}
"""The operators by which C++ asks a traced tensor about itself."""
