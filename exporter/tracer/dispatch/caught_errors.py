"""Where the model catches an operator's errors, the inputs for which it fails are a branch."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NoReturn

import torch

from exporter.errors import UnsupportedError
from exporter.ir.operators import signature
from exporter.tracer.core import values
from exporter.tracer.core.context import Context
from exporter.tracer.core.slots import Slot
from exporter.tracer.dispatch import unforeseen_errors
from exporter.tracer.dispatch.calls import Args, Call
from exporter.tracer.proxies.convert import from_model
from shape_inference import Expr, Size, Truth, algebra, torch_private
from shape_inference.algebra import all_of, any_of, eq, le
from shape_inference.axes import listed, wrap_axis, wrap_index
from shape_inference.subscripts import in_range
from shape_inference.torch_private import OpOverload

aten = torch.ops.aten
_ERRORS = (RuntimeError, IndexError)
_OUT_OF_RANGE = 2**31 - 1


class Operands:
    """An operator's arguments by name, and the conditions that can be put on them."""

    def __init__(self, ctx: Context, op: OpOverload, args: Args) -> None:
        self.ctx, self.op, self.args = ctx, op, args
        self.named = dict(zip(signature(op).names, args))

    def shape(self, tensor: Slot) -> tuple[Size, ...]:
        return values.sizes(self.ctx, tensor)

    def length(self, axis: int = -1) -> Size:
        """The size of the first operand along its `dim`, or along `axis` if it has none."""
        return (self.shape(self.args[0]) or (1,))[self.named.get("dim", axis)]

    def never(self, op: OpOverload, tensor: Slot, number: Size) -> Truth:
        """That the comparison holds for no element."""
        call = self.ctx.ops.call
        return algebra.negate(algebra.to_bool(values.item(self.ctx, call(aten.any.default, call(op, tensor, number)))))

    def within(self, indices: Slot, lowest: Size, end: Size) -> Truth:
        return all_of(self.never(aten.lt.Scalar, indices, lowest), self.never(aten.ge.Scalar, indices, end))


Requirement = Callable[[Operands], Iterator[Truth]]
_REQUIREMENTS: dict[object, Requirement] = {}


def _requires(*packets: object) -> Callable[[Requirement], Requirement]:
    def register(requirement: Requirement) -> Requirement:
        _REQUIREMENTS.update(dict.fromkeys(packets, requirement))
        return requirement

    return register


def explore(ctx: Context, op: OpOverload, args: Args) -> None:
    """Decides each requirement that some input may break, and raises PyTorch's error on the side that does."""
    requirement, catching = _requirement_of(op), ctx.catching
    if requirement is _broadcastable and len({arg.value.shape or id(arg) for arg in args if type(arg) is Slot}) < 2:
        return
    if ctx.conditions.regions[-1].is_operator or not catching.has_handler(_ERRORS):
        return
    if _lacks_a_rank(args) and not any(map(catching.is_caught, _ERRORS)):
        return
    if requirement is None:
        _try_out(ctx, op, args)
        return
    for condition in requirement(Operands(ctx, op, args)):
        is_open = ctx.recorder.facts.settle(condition) is not True and isinstance(condition, Expr)
        if is_open and any(map(catching.is_caught, _ERRORS)) and not ctx.conditions.decide(condition):
            _fail(Call(ctx, op, args))


def _try_out(ctx: Context, op: OpOverload, args: Args) -> None:
    is_an_assertion = not torch_private.schema(op).returns
    if is_an_assertion or op.namespace != "aten" or ctx.retracer.is_dry_run or Call(ctx, op, args).is_constant:
        return
    if any(map(ctx.catching.is_caught, _ERRORS)):
        for slot in Call(ctx, op, args).inputs:
            values.sizes(ctx, slot)
        unforeseen_errors.rule_out(ctx, Call(ctx, op, args), _ERRORS)


def must_fail(ctx: Context, op: OpOverload, given: Args) -> bool:
    """Whether the conditions on this path break a requirement on sizes. The call has failed for made-up ones."""
    requirement, args = _requirement_of(op), from_model(ctx, given)
    if requirement is None or requirement not in _ON_SIZES or _lacks_a_rank(args) or ctx.catching.is_probing:
        return False
    return any(ctx.recorder.facts.settle(condition) is False for condition in requirement(Operands(ctx, op, args)))


def _lacks_a_rank(args: Args) -> bool:
    return any(type(arg) is Slot and arg.value.shape is None for arg in torch_private.tree_flatten(args)[0])


@functools.cache
def _requirement_of(op: OpOverload) -> Requirement | None:
    name = op.overloadpacket.__name__.removesuffix("_")  # an in-place operator fails as its functional form does
    packet = getattr(aten, name, None) if op.namespace == "aten" else None
    return _REQUIREMENTS.get(packet, _broadcastable if torch.Tag.pointwise in op.tags else None)


def _fail(call: Call) -> NoReturn:
    """Off the example's path the real values are made up, and have to be made wrong as well."""

    def out_of_range(x: torch.Tensor) -> torch.Tensor:
        return torch.full_like(x, _OUT_OF_RANGE) if x.dtype in (torch.int64, torch.int32) else x

    for change in (lambda x: x, out_of_range, torch.zeros_like):
        if error := call.error_with(change):
            raise error
    raise UnsupportedError(f"no arguments could be made for which {call.op} fails")


def _broadcastable(x: Operands) -> Iterator[Truth]:
    shapes = [x.shape(arg) for arg in x.args if type(arg) is Slot]
    for first, second in itertools.combinations(shapes, 2):
        for a, b in zip(reversed(first), reversed(second)):
            yield any_of(eq(a, b), eq(a, 1), eq(b, 1))


@_requires(aten.floor_divide, aten.remainder, aten.fmod, aten.div)
def _nonzero_divisor(x: Operands) -> Iterator[Truth]:
    yield from _broadcastable(x)
    operands, divisor = x.args[:2], x.args[1]
    has_float = any(
        isinstance(each, float) or (type(each) is Slot and each.value.dtype.is_floating_point) for each in operands
    )
    is_true_division = x.op.overloadpacket in (aten.div, aten.div_) and x.named.get("rounding_mode") is None
    if not has_float and not is_true_division:
        yield x.never(aten.eq.Scalar, divisor, 0) if type(divisor) is Slot else algebra.ne(divisor, 0)


@_requires(aten.max, aten.min, aten.amax, aten.amin, aten.aminmax, aten.argmax, aten.argmin, aten.mode)
def _not_empty(x: Operands) -> Iterator[Truth]:
    if "other" in x.named:
        yield from _broadcastable(x)
    elif shape := x.shape(x.args[0]):
        axes = listed(x.named.get("dim"))
        yield from (le(1, size) for size in (shape if axes is None else [shape[axis] for axis in axes]))


@_requires(aten.view, aten.reshape)
def _same_count(x: Operands) -> Iterator[Truth]:
    if isinstance(target := x.args[1], tuple):
        count, given = algebra.prod(x.shape(x.args[0])), algebra.prod(size for size in target if size != -1)
        if -1 in target:
            yield all_of(le(1, given), eq(algebra.mod(count, algebra.maximum(given, 1)), 0))
        else:
            yield eq(count, given)


@_requires(aten.topk, aten.kthvalue)
def _enough_elements(x: Operands) -> Iterator[Truth]:
    yield le(x.named["k"], x.length())


@_requires(aten.select)
def _valid_position(x: Operands) -> Iterator[Truth]:
    yield in_range(x.named["index"], x.length())


@_requires(aten.narrow)
def _valid_window(x: Operands) -> Iterator[Truth]:
    start, size = x.named["start"], x.length()
    if isinstance(start, Expr | int):
        yield all_of(le(-size, start), le(algebra.add(wrap_index(start, size), x.named["length"]), size))


@_requires(aten.matmul, aten.mm, aten.bmm, aten.mv, aten.dot, aten.linear)
def _same_inner_size(x: Operands) -> Iterator[Truth]:
    left, right = x.shape(x.args[0]), x.shape(x.args[1])
    if left and right:
        yield eq(left[-1], right[-1 if len(right) == 1 or "weight" in x.named else -2])


@_requires(aten.cat, aten.stack)
def _same_other_sizes(x: Operands) -> Iterator[Truth]:
    if not x.args[0]:
        return
    first, *rest = (x.shape(part) for part in x.args[0])
    joined = wrap_axis(x.named["dim"], len(first)) if x.op.overloadpacket is aten.cat else None
    for shape in rest:
        if len(shape) == len(first):
            yield from (eq(a, b) for axis, (a, b) in enumerate(zip(first, shape)) if axis != joined)


@_requires(aten.pad)
def _enough_to_pad_from(x: Operands) -> Iterator[Truth]:
    amounts, mode = x.named["pad"], x.named["mode"]
    for size, *ends in zip(reversed(x.shape(x.args[0])), amounts[::2], amounts[1::2]):
        if mode == "reflect":
            yield from (algebra.lt(end, size) for end in ends)
        elif mode == "circular":
            yield from (le(end, size) for end in ends)


@_requires(aten.split_with_sizes)
def _sizes_add_up(x: Operands) -> Iterator[Truth]:
    sizes = x.named["split_sizes"]
    yield all_of(*(le(0, size) for size in sizes), eq(sum(sizes), x.length()))


@_requires(aten.copy)
def _expands(x: Operands) -> Iterator[Truth]:
    for wanted, given in zip(reversed(x.shape(x.args[0])), reversed(x.shape(x.args[1]))):
        yield any_of(eq(given, wanted), eq(given, 1))


@_requires(aten.embedding)
def _valid_ids(x: Operands) -> Iterator[Truth]:
    yield x.within(x.named["indices"], 0, x.length(0))


@_requires(
    aten.gather, aten.scatter, aten.scatter_add, aten.scatter_reduce, aten.index_select, aten.index_add, aten.index_copy
)
def _valid_indices(x: Operands) -> Iterator[Truth]:
    yield x.within(x.named["index"], 0, x.length())


@_requires(aten.one_hot)
def _valid_classes(x: Operands) -> Iterator[Truth]:
    count = x.named["num_classes"]
    yield x.never(aten.lt.Scalar, x.args[0], 0) if count == -1 else x.within(x.args[0], 0, count)


@_requires(aten.index)
def _valid_subscripts(x: Operands) -> Iterator[Truth]:
    sizes = iter(x.shape(x.args[0]))
    for index in x.args[1]:
        if index is None:
            next(sizes, None)
        elif index.value.dtype in (torch.bool, torch.uint8):
            yield from (eq(own, size) for own, size in zip(x.shape(index), sizes))
        elif (size := next(sizes, None)) is not None:
            yield x.within(index, -size, size)


_ON_SIZES = (_broadcastable, _not_empty, _same_count, _enough_elements, _valid_position, _enough_to_pad_from)
