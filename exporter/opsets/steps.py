"""The older form of each operator that changed between opsets 11 and 17.

A step gets the builder, the number of outputs, and a node's inputs and attributes. It gives the outputs, or
NotImplemented if the node can stay as it is. What it emits through `g.Add` and the like takes steps in turn, whereas
`g.write` is final.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from shape_inference import Facts, Number, algebra, bounds
from symbolic.builder import INT64_MAX
from symbolic.kernels import working_dtype
from symbolic.scatter_rounds import scatter_in_rounds
from symbolic.schemas import needs_opset
from symbolic.values import TORCH_TYPES, Value, Wire

if TYPE_CHECKING:
    from exporter.opsets.builder import OlderBuilder

Outputs = Sequence[Value | Wire]
Step = Callable[..., Outputs]
Decorated = TypeVar("Decorated", bound=Step)

STEPS: dict[str, tuple[int, Step]] = {}
"""By operator, the opset that brought today's form, and the step for those before."""


def before(opset: int, op: str) -> Callable[[Decorated], Decorated]:
    def register(step: Decorated) -> Decorated:
        STEPS[op] = opset, step
        return step

    return register


def for_each(opset: int, ops: str) -> Callable[[Decorated], Decorated]:
    """As `before`, for a step that takes the operator's name first."""

    def register(step: Decorated) -> Decorated:
        STEPS.update({op: (opset, functools.partial(step, op)) for op in ops.split()})
        return step

    return register


@before(17, "LayerNormalization")
def layer_norm(
    g: OlderBuilder,
    count: int,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Outputs:
    """The nodes that runtimes fuse back into one."""
    axes = list(range(axis, 0) if axis < 0 else range(axis, x.rank))
    wide = g.cast(x, working_dtype(x.dtype))
    mean = g.reduce("ReduceMean", wide, axes, keepdims=True)
    centred = g.Sub(wide, mean)
    deviation = g.Sqrt(g.Add(g.reduce("ReduceMean", g.Pow(centred, 2.0), axes, keepdims=True), epsilon))
    result = g.Mul(g.Div(centred, deviation), weight)
    result = g.cast(result if bias is None else g.Add(result, bias), x.dtype)
    return [result] if count == 1 else [result, mean, g.Reciprocal(deviation)][:count]


@before(16, "ScatterElements")
def scatter(
    g: OlderBuilder, _: int, x: Value, index: Value, source: Value, axis: int = 0, reduction: str = "none"
) -> Outputs:
    return NotImplemented if reduction == "none" else [scatter_in_rounds(g, x, axis, index, source, reduction)]


@before(16, "RoiAlign")
def roi_align(
    g: OlderBuilder, _: int, *inputs: Value, coordinate_transformation_mode: str = "half_pixel", **attributes: object
) -> Outputs:
    if coordinate_transformation_mode == "half_pixel":
        raise needs_opset("RoiAlign with aligned=True", 16)
    return g.write("RoiAlign", inputs, attributes)


@before(15, "Shape")
def shape(g: OlderBuilder, _: int, x: Value, start: int = 0, end: int | None = None) -> Outputs:
    sizes = Value(g.write("Shape", [x], {})[0], torch.int64)
    return [sizes if (start, end) == (0, None) else g.Slice(sizes, [start], [INT64_MAX if end is None else end])]


@before(15, "CastLike")
def cast_like(g: OlderBuilder, _: int, x: Value, like: Value) -> Outputs:
    return [g.cast(x, like.dtype)]


@before(15, "BatchNormalization")
def batch_norm(g: OlderBuilder, count: int, x: Value, *parameters: Value, **attributes: object) -> Outputs:
    """All five inputs had one dtype."""
    dtype = functools.reduce(torch.promote_types, (each.dtype for each in parameters), x.dtype)
    first, *rest = g.write("BatchNormalization", [g.cast(each, dtype) for each in (x, *parameters)], attributes, count)
    return [g.cast(Value(first, dtype), x.dtype), *rest]


@before(14, "Reshape")
def reshape(g: OlderBuilder, _: int, x: Value, target: Value, allowzero: int = 0) -> Outputs:
    """A 0 in the target always copied the input's size. So an empty input is first cut to 0 on each such axis."""
    sizes = target.constant.tolist() if target.constant is not None else g.elements.get(target.wire)
    if not allowzero or (sizes is not None and _copies_only_zeros(x, sizes)):
        return g.write("Reshape", [x, target], {})
    if sizes is None:
        ones = g.ConstantOfShape(g.Shape(target), value=torch.ones(1, dtype=torch.int64), dtype=torch.int64)
        x, starts = g.Reshape(x, g.Concat([-1], ones, axis=0)), g.Mul(target, 0)
    else:
        has_axes = x.shape is not None and x.rank >= len(sizes)
        x, starts = x if has_axes else g.Reshape(x, [-1, *[1] * (len(sizes) - 1)]), g.const([0] * len(sizes))
    ends = g.Mul(g.cast(g.cast(target, torch.bool), torch.int64), INT64_MAX)
    return g.write("Reshape", [g.Slice(x, starts, ends), target], {})


def _copies_only_zeros(x: Value, sizes: Sequence[Number]) -> bool:
    """Whether each size can be 0 only where the input's on that axis is."""

    def is_safe(axis: int, size: Number) -> bool:
        if size == -1 or bounds(size)[0] > 0:
            return True
        own = x.shape[axis] if x.shape is not None and axis < x.rank else None
        return own is not None and (
            own == size or Facts().given(algebra.le(1, own)).settle(algebra.le(1, size)) is True
        )

    return all(is_safe(axis, size) for axis, size in enumerate(sizes))


@before(14, "Trilu")
def triangle(g: OlderBuilder, _: int, x: Value, diagonal: Value | None = None, upper: int = 1) -> Outputs:
    rows, columns = (g.Range(0, g.Gather(g.Shape(x), axis), 1) for axis in (-2, -1))
    edge = g.Unsqueeze(rows if diagonal is None else g.Add(rows, diagonal), [1])
    is_outside = g.Less(columns, edge) if upper else g.Greater(columns, edge)
    return [g.Where(is_outside, g.const(0, x.dtype), x)]


@before(14, "HardSwish")
def hard_swish(g: OlderBuilder, _: int, x: Value) -> Outputs:
    return [g.Mul(x, g.HardSigmoid(x, alpha=1 / 6))]


@before(14, "Relu")
def relu(g: OlderBuilder, _: int, x: Value) -> Outputs:
    return NotImplemented if x.dtype.is_floating_point else [g.Max(x, 0)]


@before(13, "Cast")
def cast(g: OlderBuilder, _: int, x: Value, to: int) -> Outputs:
    if TORCH_TYPES.get(to) == torch.bfloat16:
        raise needs_opset("bfloat16", 13)
    return NotImplemented


@for_each(13, "Softmax LogSoftmax Hardmax")
def softmax(op: str, g: OlderBuilder, _: int, x: Value, axis: int = -1) -> Outputs:
    """These worked on all axes from `axis` on, as if they were one."""
    if axis == -1 or axis == x.rank - 1:
        return g.write(op, [x], {"axis": axis})
    order = list(range(x.rank))
    order[axis], order[-1] = order[-1], order[axis]
    (result,) = g.write(op, [g.Transpose(x, perm=order)], {"axis": x.rank - 1})
    return [g.Transpose(Value(result, x.dtype), perm=order)]


@for_each(13, "Squeeze Unsqueeze ReduceSum")
def with_axes(
    op: str,
    g: OlderBuilder,
    _: int,
    x: Value,
    axes: Value | None = None,
    noop_with_empty_axes: int = 0,
    **attributes: object,
) -> Outputs:
    """The axes were an attribute."""
    if axes is not None and axes.constant is None:
        raise needs_opset(f"{op} on axes that vary", 13)
    listed = [] if axes is None or axes.constant is None else axes.constant.reshape(-1).tolist()
    if not listed and (noop_with_empty_axes or op == "Unsqueeze"):
        return [x]
    if op == "ReduceSum" and x.shape is not None:  # ONNX Runtime ignores a negative axis of an empty tensor
        listed = [axis % x.rank for axis in listed]
    return g.write(op, [x], {**attributes, "axes": listed} if listed else attributes)


@before(13, "Split")
def split(g: OlderBuilder, count: int, x: Value, sizes: Value | None = None, axis: int = 0) -> Outputs:
    """The sizes were an attribute."""
    if sizes is None:
        return NotImplemented
    if sizes.constant is not None:
        return g.write("Split", [x], {"axis": axis, "split": sizes.constant.tolist()}, count)
    ends = g.CumSum(sizes, g.const(0))
    edges = [g.const([0]), *(g.Slice(ends, [part], [part + 1]) for part in range(count))]
    return [g.Slice(x, edges[part], edges[part + 1], [axis]) for part in range(count)]


@before(13, "Resize")
def resize(
    g: OlderBuilder,
    _: int,
    x: Value,
    region: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    **attributes: object,
) -> Outputs:
    """An input that is not used had to be an empty tensor."""
    unused = g.const([], torch.float32)
    return g.write("Resize", [x, region or unused, scales or unused, sizes], attributes)


@for_each(13, "QuantizeLinear DequantizeLinear")
def quantisation(
    op: str, g: OlderBuilder, _: int, x: Value, scale: Value, *rest: Value | None, axis: int = 1
) -> Outputs:
    if scale.shape not in ((), (1,)):
        raise needs_opset(f"{op} with a scale for each channel", 13)
    return g.write(op, [x, scale, *rest], {})


@for_each(12, "GreaterOrEqual LessOrEqual")
def or_equal(op: str, g: OlderBuilder, _: int, a: Value, b: Value) -> Outputs:
    larger, smaller = (a, b) if op == "GreaterOrEqual" else (b, a)
    if a.dtype.is_floating_point:  # a NaN is neither
        return [g.Or(g.Greater(larger, smaller), g.Equal(a, b))]
    return [g.Not(g.Less(larger, smaller))]


@for_each(12, "Max Min")
def extreme(op: str, g: OlderBuilder, _: int, *operands: Value) -> Outputs:
    """These took only floats."""
    if operands[0].dtype.is_floating_point:
        return NotImplemented
    beats = g.Greater if op == "Max" else g.Less
    return [functools.reduce(lambda a, b: g.Where(beats(a, b), a, b), operands)]


@before(12, "Clip")
def clip(g: OlderBuilder, _: int, x: Value, low: Value | None = None, high: Value | None = None) -> Outputs:
    """It took only floats, and ONNX Runtime has no float64 kernel for it."""
    if x.dtype in (torch.float32, torch.float16):
        return NotImplemented
    raised = x if low is None else g.Max(x, low)
    return [raised if high is None else g.Min(raised, high)]


@before(12, "Pow")
def power(g: OlderBuilder, _: int, base: Value, exponent: Value) -> Outputs:
    """Both were floats of one dtype."""
    if not base.dtype.is_floating_point:
        raise needs_opset("a power of integers", 12)
    return g.write("Pow", [base, g.cast(exponent, base.dtype)], {})


@for_each(12, "ArgMax ArgMin")
def last_extreme(
    op: str, g: OlderBuilder, _: int, x: Value, axis: int = 0, select_last_index: int = 0, **attributes: Any
) -> Outputs:
    if not select_last_index:
        return NotImplemented
    backwards = g.Slice(x, [-1], [-INT64_MAX], [axis], [-1])
    (from_end,) = g.write(op, [backwards], {"axis": axis, **attributes})
    return [g.Sub(g.Sub(g.Gather(g.Shape(x), axis), 1), Value(from_end, torch.int64))]


@before(12, "Dropout")
def dropout(
    g: OlderBuilder, count: int, x: Value, ratio: Value | None = None, training: Value | None = None, **_: object
) -> Outputs:
    if count > 1 or (training is not None and (training.constant is None or training.constant.item())):
        raise needs_opset("Dropout in training mode", 12)
    return [x]
