"""Operators in terms of those that autograd differentiates without asking about sizes.

PyTorch's own composites choose a kernel by the sizes, and each such question would put the whole model in an `If`.
A form may return NotImplemented to leave a call to PyTorch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from exporter.ir.operators import invoke
from exporter.tracer.core.context import Context, current, handle
from exporter.tracer.core.slots import Slot, add_may_alias, layout_of
from exporter.tracer.proxies import metadata, numbers
from exporter.tracer.proxies.convert import slot_of
from shape_inference import Shape, Truth, algebra, layouts, torch_private
from shape_inference.axes import wrap_axis
from shape_inference.broadcasting import broadcast_shapes
from shape_inference.einsum import einsum_labels
from shape_inference.registry import Function, Rule, look_up, operator_names
from shape_inference.strides import Layout
from shape_inference.torch_private import OpOverload

TRACED_AS = "helper"

aten = torch.ops.aten
Sizes = Sequence[int]
_FORMS: dict[str, Rule] = {}


def form(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _FORMS.update(dict.fromkeys(operator_names((names,)), Rule.of(function)))
        return function

    return register


def find(op: OpOverload) -> Rule | None:
    return look_up(_FORMS, op)


def _is_surely(size: int, other: int) -> bool:
    return numbers.expression(size) == numbers.expression(other)


def common_sizes(*shapes: Sizes) -> list[int]:
    return [numbers.wrap(size) for size in broadcast_shapes(*map(_expressions, shapes))]


def _repeated(x: Tensor, sizes: Sizes) -> Tensor:
    """`x` with each axis whose size varies, and so may be 1, broadcast to `sizes`. Autograd sums over the others."""
    for axis in range(-x.dim(), 0):
        own, shape = x.shape[axis], list(x.shape)
        if numbers.is_symbolic(own) and not _is_surely(own, sizes[axis]):
            copies = numbers.wrap(algebra.floordiv(*map(numbers.expression, (sizes[axis], torch.sym_max(own, 1)))))
            x = x.unsqueeze(axis - 1).expand(*shape[:axis], copies, *shape[axis:])
            shape[axis] = sizes[axis]
            x = x.reshape(shape)
    return x


def broadcast_operands(args: Sequence[object]) -> list[object]:
    """The arguments of a pointwise operator, such that no gradient is summed over an axis for some sizes only."""
    sizes = common_sizes(*(x.shape for x in args if isinstance(x, Tensor)))
    return [_repeated(x, sizes) if isinstance(x, Tensor) and x.requires_grad else x for x in args]


def _unwrapped_slot(ctx: Context, x: Tensor) -> Slot:
    return slot_of(ctx, torch.func.debug_unwrap(x))


def _layout(x: Tensor) -> Layout | None:
    if torch_private.is_transformed(x):
        return Layout(tuple(map(numbers.expression, x.stride())))
    return layout_of(handle(slot_of, x))


def _as_copy(x: Tensor, copy: Tensor, is_view: Truth | None) -> Tensor:
    """Where PyTorch gives a view for some sizes, a copy will do until one is written and the other then read."""
    ctx = current()
    place = (ctx.origin, "view")

    def leave_to_pytorch() -> NoReturn:
        ctx.plan.plain_lines.add(place)
        ctx.retracer.now("a write goes through a tensor that is a view for some sizes only")

    if place in ctx.plan.plain_lines:
        return NotImplemented
    if is_view is not False:
        add_may_alias(handle(_unwrapped_slot, copy), [handle(_unwrapped_slot, x)], leave_to_pytorch)
    return copy


def _expressions(sizes: Sizes) -> Shape:
    return tuple(map(numbers.expression, sizes))


@form("reshape")
def reshape(x: Tensor, sizes: Sizes) -> Tensor:
    copy, layout = x.clone(memory_format=torch.contiguous_format).view(sizes), _layout(x)
    viewed = layout and layouts.reshaped(_expressions(x.shape), layout, _expressions(copy.shape))
    is_view = viewed[0] if viewed else None
    return x.view(copy.shape) if is_view is True else _as_copy(x, copy, is_view)


@form("flatten.using_ints")
def flatten(x: Tensor, start: int, end: int) -> Tensor:
    if x.dim() == 0 or (first := wrap_axis(start, x.dim())) >= (last := wrap_axis(end, x.dim())):
        return NotImplemented
    return x.reshape(*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :])


@form("contiguous")
def contiguous(x: Tensor, memory_format: torch.memory_format) -> Tensor:
    layout = _layout(x)
    is_view = metadata.contiguity(_expressions(x.shape), layout, memory_format) if layout else None
    return x if is_view is True else _as_copy(x, x.clone(memory_format=memory_format), is_view)


@form("cat.default")
def cat(parts: Sequence[Tensor], dim: int) -> Tensor:
    """A sum of padded parts, since forward mode needs plain sizes for a part that has no tangent."""
    if not torch_private.is_in_dual_level() or len({x.dim() for x in parts}) > 1:
        return NotImplemented
    axis, padded = wrap_axis(dim, parts[0].dim()), []
    sizes = [x.shape[axis] for x in parts]
    for position, x in enumerate(parts):
        margins = [0, 0] * (x.dim() - 1 - axis) + [sum(sizes[:position]), sum(sizes[position + 1 :])]
        padded.append(torch.constant_pad_nd(x, margins))
    return functools.reduce(torch.add, padded)


@form("stack.default")
def stack(parts: Sequence[Tensor], dim: int) -> Tensor:
    return torch.cat([x.unsqueeze(dim) for x in parts], dim) if torch_private.is_in_dual_level() else NotImplemented


def _stored_by_columns(name: str, matrix: Tensor, *rest: object) -> object:
    """Of a contiguous matrix, PyTorch's derivative expects the factors of the transpose, which ours are not."""
    layout = _layout(matrix)
    if matrix.dim() < 2 or (layout and layout.strides[-2] == 1):
        return NotImplemented
    by_columns = matrix.mT.clone(memory_format=torch.contiguous_format).mT
    op = getattr(aten, name).default
    return invoke(op, op, (by_columns, *rest))


_FACTORISING = "det logdet slogdet linalg_det linalg_slogdet linalg_solve linalg_solve_ex _linalg_solve_ex"
for _name in _FACTORISING.split():
    form(f"{_name}.default")(functools.partial(_stored_by_columns, _name))


class _Product(torch.autograd.Function):
    """`matmul` of matrices or batches of them. PyTorch's formulas ask whether an operand is stored by columns."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.save_for_forward(a, b)
        ctx.set_materialize_grads(False)
        return a @ b

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        (a, b), of_a, of_b = ctx.saved_tensors, None, None
        if grad is not None and ctx.needs_input_grad[0]:
            of_a = grad @ b.mT
        if grad is not None and ctx.needs_input_grad[1]:
            of_b = a.flatten(0, -2).mT @ grad.flatten(0, -2) if b.dim() == 2 else a.mT @ grad
        return of_a, of_b

    @staticmethod
    def jvp(ctx: Any, of_a: Tensor | None, of_b: Tensor | None) -> Tensor:
        a, b = ctx.saved_tensors
        terms = [x @ y for x, y in ((of_a, b), (a, of_b)) if x is not None and y is not None]
        return functools.reduce(torch.add, terms)


@form("matmul.default")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.is_complex() or 0 in (a.dim(), b.dim()) or torch.is_autocast_enabled(a.device.type):
        return NotImplemented
    if b.dim() == 1:
        return (a @ b.unsqueeze(1)).squeeze(-1)
    if a.dim() == 1:
        return (a.unsqueeze(0) @ b).squeeze(-2)
    batch = common_sizes(a.shape[:-2], b.shape[:-2])
    a, b = (_repeated(x, [*batch, *x.shape[-2:]]) for x in (a, b))
    if not torch_private.is_transformed(a) and not torch_private.is_transformed(b):
        return _Product.apply(a, b)
    sizes = (*batch, a.shape[-2], b.shape[-1])
    if b.dim() == 2:
        return a.flatten(0, -2).mm(b).view(sizes)
    return torch.bmm(*(x.expand(*batch, -1, -1).flatten(0, -3) for x in (a, b))).view(sizes)


@form("mm.default")
def mm(a: Tensor, b: Tensor) -> Tensor:
    return NotImplemented if any(map(torch_private.is_transformed, (a, b))) else matmul(a, b)


@form("linear.default")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = x @ weight.t()
    return product if bias is None else product + bias


@form("einsum")
def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    terms, output = einsum_labels(equation, [x.dim() for x in operands])
    if any(len(set(term)) < len(term) for term in terms):
        return NotImplemented
    result, labels = operands[0], terms[0]
    for position in range(1, len(terms)):
        needed = output + "".join(terms[position + 1 :])
        result, labels = _contracted(result, labels, operands[position], terms[position], needed)
    result, labels = _summed(result, labels, output)
    return result.permute([labels.index(label) for label in output])


def _summed(x: Tensor, labels: str, needed: str) -> tuple[Tensor, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return x.sum(axes) if axes else x, "".join(label for label in labels if label in needed)


def _contracted(a: Tensor, of_a: str, b: Tensor, of_b: str, needed: str) -> tuple[Tensor, str]:
    (a, of_a), (b, of_b) = _summed(a, of_a, needed + of_b), _summed(b, of_b, needed + of_a)
    sizes = dict(zip(of_a + of_b, (*a.shape, *b.shape)))
    shared = [label for label in of_a if label in of_b]
    for label in shared:
        (sizes[label],) = common_sizes([a.shape[of_a.index(label)]], [b.shape[of_b.index(label)]])
    batch, inner = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = ([label for label in own if label not in shared] for own in (of_a, of_b))

    def grouped(x: Tensor, labels: str, *groups: list[str]) -> Tensor:
        full = [sizes[label] for label in labels]
        x = _repeated(x, full).expand(full).permute([labels.index(label) for group in groups for label in group])
        return x.reshape([math.prod(sizes[label] for label in group) for group in groups])

    product = grouped(a, of_a, batch, rows, inner) @ grouped(b, of_b, batch, inner, columns)
    return product.reshape([sizes[label] for label in batch + rows + columns]), "".join(batch + rows + columns)
