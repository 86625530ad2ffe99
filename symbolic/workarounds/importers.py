"""For the importers of other runtimes, which misread some valid nodes. These spellings cost next to nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import cast

import torch

from shape_inference import Size, Symbol
from symbolic.builder import Builder, Input, initial_state, side_result
from symbolic.dialect import workaround
from symbolic.ops import arithmetic, layers, recurrent
from symbolic.ops.movement import slice_
from symbolic.values import Value, Wire


@workaround(layers.normalise)
def norms_without_bias(
    plain: Callable[..., Value],
    g: Builder,
    centred: bool,
    x: Value,
    sizes: Sequence[Size],
    weight: Value,
    bias: Value | None,
    eps: float,
) -> Value:
    """ONNX Runtime 1.17 can abort as it loads a LayerNormalization that has no bias."""
    return plain(g, centred, x, sizes, weight, layers.or_filled(g, bias, 0, sizes, x.dtype) if centred else None, eps)


@workaround("ReduceL1")
def sums_of_sizes(plain: Callable[..., Value], g: Builder, x: Value, *axes: Input, **keywords: object) -> Value:
    """MNN takes the norm over every axis where the axes are an input."""
    return g.ReduceSum(g.Abs(x), *axes, **keywords) if axes else plain(g, x, **keywords)


@workaround("ReduceL2")
def sums_of_squares(plain: Callable[..., Value], g: Builder, x: Value, *axes: Input, **keywords: object) -> Value:
    """As `sums_of_sizes`."""
    return g.Sqrt(g.ReduceSum(g.Mul(x, x), *axes, **keywords)) if axes else plain(g, x, **keywords)


@workaround("Slice")
def position_ids(plain: Callable[..., Value], g: Builder, x: Value, *bounds: Input, **keywords: object) -> Value:
    """ONNX Runtime's transformer optimiser knows a row of positions only if its end is gathered from a whole shape."""
    match x.shape, bounds:
        case (1, _), ([0], [Symbol() as end], [1], None) if x.constant is not None and x.dtype == torch.int64:
            reading = g.vector(end).wire.node
            if reading and reading.op == "Shape" and reading.inputs[0] and reading.attributes.get("start") == 1:
                shape = Value(g.emit("Shape", [Value(reading.inputs[0], x.dtype)], {})[0], torch.int64)
                return plain(g, x, [0], g.Unsqueeze(g.Gather(shape, 1, shape=()), [0], shape=(1,)), [1], **keywords)
    return plain(g, x, *bounds, **keywords)


@workaround("IsNaN")
def nan_tests(plain: Callable[..., Value], g: Builder, x: Value, **keywords: object) -> Value:
    """MNN has no IsNaN."""
    return g.Not(g.Equal(x, x))


@workaround("IsInf")
def infinity_tests(plain: Callable[..., Value], g: Builder, x: Value, **keywords: object) -> Value:
    """OpenVINO finds no infinity in a tensor that is made from constants and sizes."""
    return plain(g, x, **keywords) if keywords else g.Equal(g.Abs(x), math.inf)


@workaround(recurrent.native_layer)
def sequence_lengths(
    plain: Callable[..., Sequence[Value]],
    g: Builder,
    cell: recurrent.Cell,
    x: Value,
    lengths: Value | None,
    state: recurrent.State,
    ways: Sequence[recurrent.Weights],
) -> Sequence[Value]:
    """MNN, OpenCV and OpenVINO run on into the padding. So each way runs forwards, and is read where it ends."""
    if lengths is None:
        return plain(g, cell, x, lengths, state, ways)
    (steps, batch, features), width = x.sizes, state[0].sizes[-1]
    last, times, samples = g.Sub(lengths, 1), g.Unsqueeze(g.Range(0, steps, 1), [1]), g.Range(0, batch, 1)

    def at(sequence: Value, when: Value, size: Size) -> Value:
        return g.Gather(g.reshape(sequence, [steps * batch, size]), g.Add(g.Mul(when, batch), samples))

    def run(way: int, weights: recurrent.Weights) -> list[Value]:
        mirrored = g.Abs(g.Sub(last, times))
        own = [slice_(g, part, 0, way, way + 1, 1).shaped((1, *part.sizes[1:])) for part in state]
        given = at(x, mirrored, features).shaped(x.shape) if way else x
        output, *_ = plain(g, cell, given, lengths, own, [weights])
        is_inside = g.Less(times, lengths)
        rest = [_final_cell_state(g, cell, weights, given, own, output, is_inside)] if cell.op == "LSTM" else []
        return [at(output, mirrored, width) if way else output, at(output, g.Unsqueeze(last, [0]), width), *rest]

    results = [run(*way) for way in enumerate(ways)]
    if len(results) == 1:
        return results[0]
    outputs, *finals = zip(*results)
    return g.Concat(*outputs, axis=2), *(g.Concat(*parts, axis=0) for parts in finals)


def _final_cell_state(
    g: Builder,
    cell: recurrent.Cell,
    weights: recurrent.Weights,
    x: Value,
    state: recurrent.State,
    output: Value,
    is_inside: Value,
) -> Value:
    """An LSTM's, from its output: what each step admits, times all that later steps keep.

    The operator gives no cell state but the last step's. Where nothing reads this, it costs nothing.
    """
    (steps, batch, features), width = x.sizes, cast(int, state[0].sizes[-1])
    from_input, from_hidden, biases = recurrent.native_weights(g, cell, [weights], width)

    def share(matrix: Value, sequence: Value, size: Size) -> Value:
        return g.MatMul(matrix, g.Transpose(g.reshape(sequence, [steps * batch, size]), perm=[1, 0]))

    before = g.Slice(g.Concat(state[0], output, axis=0), [0], [-1], [0])
    gates = g.Add(share(from_input, x, features), share(from_hidden, before, width))
    if biases is not None:
        gates = g.Add(gates, g.reduce("ReduceSum", g.Reshape(biases, [2, 4 * width, 1]), [0]))
    gates = g.reshape(gates, [4, width, steps, batch])
    admit, keep, candidate = (g.Gather(gates, place) for place in (0, 2, 3))
    admitted = g.Where(is_inside, g.Mul(g.Sigmoid(admit), g.Tanh(candidate)), 0.0)
    kept = g.Where(is_inside, g.Log(g.Max(g.Sigmoid(keep), torch.finfo(x.dtype).tiny)), 0.0)
    terms = g.Concat(g.Transpose(state[1], perm=[2, 0, 1]), admitted, axis=1)
    later = g.CumSum(g.Pad(kept, [0, 0, 0, 0, 1, 0]), 1, reverse=1)
    return g.Transpose(g.reduce("ReduceSum", g.Mul(terms, g.Exp(later)), [1], keepdims=True), perm=[1, 2, 0])


@workaround(side_result)
def borrowed_results(plain: Callable[..., Value], g: Builder, x: Value, condition: Value, taken: bool) -> Value:
    """OpenVINO loses a constant that a side gives back, and OpenCV writes over it. A product with 1 is a copy."""
    is_own = x.wire.node in g.nodes and not _is_made_of_constants(x.wire)
    if is_own or x.is_list or not x.dtype.is_floating_point or 0 in (x.shape or ()):
        return plain(g, x, condition, taken)
    one = g.cast(g.Reshape(condition if taken else g.Not(condition), (), shape=()), x.dtype)
    return _copied(g, x, one)


@workaround(arithmetic.binary)
def branches_first(plain: Callable[..., Value], g: Builder, op: str, a: Value, b: Value) -> Value:
    """OpenVINO computes operands in order, and has lost the first while it ran an If for the second."""
    is_branch = b.wire.node is not None and b.wire.node.op == "If"
    return plain(g, op, b, a) if is_branch and op in ("Add", "Mul") else plain(g, op, a, b)


def _is_made_of_constants(wire: Wire, depth: int = 4) -> bool:
    if wire.node is None or not depth:
        return wire.constant is not None
    return all(each is None or _is_made_of_constants(each, depth - 1) for each in wire.node.inputs)


@workaround(initial_state)
def shared_states(plain: Callable[..., Value], g: Builder, x: Value) -> Value:
    """OpenCV writes over the initial state, so each loop gets a copy, by a product with a 1 that is its own."""
    if x.is_list or x.constant is not None or not x.dtype.is_floating_point:
        return plain(g, x)
    one = g.cast(g.Greater(g.Size(x), -1 - len(g.nodes)), x.dtype)
    return _copied(g, x, one)


def _copied(g: Builder, x: Value, one: Value) -> Value:
    """Lowering drops a copy whose original nothing else reads. A runtime keeps constants from one run to the next."""
    copy = g.Mul(x, one).shaped(x.shape)
    copy.wire.original = None if _is_made_of_constants(x.wire) else x.wire
    return copy
