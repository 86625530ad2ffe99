"""Recurrent layers, their cells, and packed sequences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch

from shape_inference import Number, Size, algebra
from symbolic.builder import INT64_MIN, Builder
from symbolic.dialect import replaceable
from symbolic.kernels import is_narrowed
from symbolic.ops.layers import dropped
from symbolic.ops.movement import slice_, transpose
from symbolic.registry import symbolic
from symbolic.values import Operand, Value

State = Sequence[Value]
"""The hidden state, and for an LSTM its cell state."""


class Weights(NamedTuple):
    """Those of one layer in one direction."""

    input: Value
    hidden: Value
    input_bias: Value | None = None
    hidden_bias: Value | None = None
    projection: Value | None = None


def _affine(g: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    product = g.MatMul(x, g.Transpose(weight, perm=[1, 0]))
    return product if bias is None else g.Add(product, bias)


def _gates(g: Builder, x: Value, count: int) -> tuple[Value, ...]:
    return g.Split(x, axis=-1, outputs=count, num_outputs=count if g.opset >= 18 else None)


def _lstm_step(g: Builder, new: Value, old: Value, state: State) -> State:
    admit, keep, candidate, reveal = _gates(g, g.Add(new, old), 4)
    cell = g.Add(g.Mul(g.Sigmoid(keep), state[1]), g.Mul(g.Sigmoid(admit), g.Tanh(candidate)))
    return g.Mul(g.Sigmoid(reveal), g.Tanh(cell)), cell


def _gru_step(g: Builder, new: Value, old: Value, state: State) -> State:
    news, olds = _gates(g, new, 3), _gates(g, old, 3)
    reset, keep = (g.Sigmoid(g.Add(news[i], olds[i])) for i in (0, 1))
    candidate = g.Tanh(g.Add(news[2], g.Mul(reset, olds[2])))
    return [g.Add(g.Mul(g.Sub(state[0], candidate), keep), candidate)]


def _plain_step(activation: str, g: Builder, new: Value, old: Value, state: State) -> State:
    return [g.op(activation, g.Add(new, old))]


class Cell(NamedTuple):
    """A kind of recurrent layer."""

    step: Callable[[Builder, Value, Value, State], State]
    """From the shares that the input and the hidden state have in the gates, to the next state."""
    op: str
    gate_order: tuple[int, ...]
    """PyTorch's gates in ONNX's order."""
    activation: str | None = None


_CELLS = {
    "lstm": Cell(_lstm_step, "LSTM", (0, 3, 1, 2)),
    "gru": Cell(_gru_step, "GRU", (1, 0, 2)),
    "rnn_tanh": Cell(functools.partial(_plain_step, "Tanh"), "RNN", (0,), "Tanh"),
    "rnn_relu": Cell(functools.partial(_plain_step, "Relu"), "RNN", (0,), "Relu"),
}


class Stack(NamedTuple):
    """Recurrent layers, one on top of the other."""

    cell: Cell
    weights: Sequence[Weights]
    """For each layer and direction."""
    ways: int
    """How many directions each layer has."""
    dropout: float
    is_native: bool
    """Whether ONNX's operator can be used, rather than a Loop."""


def _advance(g: Builder, cell: Cell, new: Value, state: State, weights: Weights) -> State:
    hidden, *rest = cell.step(g, new, _affine(g, state[0], weights.hidden, weights.hidden_bias), state)
    return [hidden if weights.projection is None else _affine(g, hidden, weights.projection, None), *rest]


def native_weights(g: Builder, cell: Cell, ways: Sequence[Weights], width: int) -> tuple[Value, Value, Value | None]:
    """The inputs W, R and B of ONNX's operator. A second call gives the same wires."""
    rows = g.const([[gate * width + row for gate in cell.gate_order for row in range(width)]])

    def stacked(name: str) -> Value:
        return g.Concat(*(g.Gather(getattr(weights, name), rows) for weights in ways), axis=0)

    bias = None if ways[0].input_bias is None else g.Concat(stacked("input_bias"), stacked("hidden_bias"), axis=1)
    return stacked("input"), stacked("hidden"), bias


@replaceable
def native_layer(
    g: Builder, cell: Cell, x: Value, lengths: Value | None, state: State, ways: Sequence[Weights]
) -> Sequence[Value]:
    """One layer as ONNX's operator: its output, and its final state."""
    width = cast(int, state[0].sizes[-1])
    output, *final = g.op(
        cell.op,
        *(x, *native_weights(g, cell, ways, width), lengths and g.cast(lengths, torch.int32), *state),
        hidden_size=width,
        direction="bidirectional" if len(ways) == 2 else None,
        activations=cell.activation and [cell.activation] * len(ways),
        linear_before_reset=1 if cell.op == "GRU" else None,
        outputs=1 + len(state),
    )
    if len(ways) == 1:
        return g.Squeeze(output, [1]), *final
    return g.Reshape(g.Transpose(output, perm=[0, 2, 1, 3]), [0, 0, 2 * width]), *final


def _looped_layer(
    g: Builder, cell: Cell, x: Value, lengths: Value | None, state: State, ways: Sequence[Weights]
) -> Sequence[Value]:
    """For projections, a width that varies, and dtypes for which the consumer has no such layer."""
    steps = x.sizes[0]

    def run(backwards: int, weights: Weights) -> list[Value]:
        inputs = _affine(g, x, weights.input, weights.input_bias)

        def body(index: Value, *old: Value) -> list[Operand]:
            time = g.Sub(steps - 1, index) if backwards else index
            new = _advance(g, cell, g.Gather(inputs, time), old, weights)
            if lengths is not None:
                new = [g.Where(g.Less(time, g.Unsqueeze(lengths, [1])), *pair) for pair in zip(new, old)]
            return [True, *new, new[0]]

        *final, output = g.loop(steps, True, [g.Gather(part, backwards) for part in state], body, scanned=1)
        output = g.Slice(output, [-1], [INT64_MIN], [0], [-1]) if backwards else output
        return [output, *(g.Unsqueeze(part, [0]) for part in final)]

    outputs, *finals = zip(*(run(*way) for way in enumerate(ways)))
    return g.Concat(*outputs, axis=-1), *(g.Concat(*parts, axis=0) for parts in finals)


def _layers(
    g: Builder,
    cell: Cell,
    x: Value,
    lengths: Value | None,
    state: Value | State,
    params: Sequence[Value],
    biased: bool,
    count: int,
    dropout: float,
    train: bool,
    both_ways: bool,
) -> list[Value]:
    """`x` is time by batch by features."""
    state, ways = _parts(state), 2 if both_ways else 1
    each = len(params) // (count * ways)
    fields = Weights._fields if biased else ("input", "hidden", "projection")
    weights = [Weights(**dict(zip(fields, params[i : i + each]))) for i in range(0, len(params), each)]
    has_fixed_width = isinstance(state[0].sizes[-1], int)
    is_native = weights[0].projection is None and has_fixed_width and not is_narrowed(g, cell.op, x.dtype)
    return run_stack(g, Stack(cell, weights, ways, dropout if train else 0, is_native), x, lengths, state)


@replaceable
def run_stack(g: Builder, stack: Stack, x: Value, lengths: Value | None, state: State) -> list[Value]:
    """The last layer's output, and the final state of all the layers."""
    ways, finals = stack.ways, []
    layer = native_layer if stack.is_native else _looped_layer
    for first in range(0, len(stack.weights), ways):
        own = [slice_(g, part, 0, first, first + ways, 1).shaped((ways, *part.sizes[1:])) for part in state]
        given = dropped(g, x, stack.dropout) if first > 0 and stack.dropout else x
        output, *final = layer(g, stack.cell, given, lengths, own, stack.weights[first : first + ways])
        x = output.shaped((*x.sizes[:2], ways * state[0].sizes[-1]))
        finals.append(final)
    stacked = [g.Concat(*parts, axis=0) if len(parts) > 1 else parts[0] for parts in zip(*finals)]
    return [x, *(part.shaped(like.shape) for part, like in zip(stacked, state))]


def _parts(state: Value | State) -> State:
    return [state] if isinstance(state, Value) else state


def _occupied(g: Builder, counts: Value, size: Size) -> Value:
    """A row for each count, with that many of its `size` places true."""
    return g.Less(g.Range(0, size, 1), g.Unsqueeze(counts, [1]))


def _tally(g: Builder, occupied: Value) -> Value:
    """Turns lengths into batch sizes, and batch sizes into lengths."""
    return g.reduce("ReduceSum", g.cast(occupied, torch.int64), [0])


def _packed(g: Builder, x: Value, occupied: Value) -> Value:
    """The places of a padded sequence that are occupied, time by time."""
    rows = g.reshape(x, [x.sizes[0] * x.sizes[1], *x.sizes[2:]])
    return g.Compress(rows, g.Reshape(occupied, [-1]), axis=0)


def _padded(g: Builder, data: Value, occupied: Value) -> Value:
    """Places that are not occupied repeat the last one that is."""
    rows = g.Sub(g.CumSum(g.Reshape(g.cast(occupied, torch.int64), [-1]), 0), 1)
    return g.Gather(data, g.Reshape(rows, g.Shape(occupied)))


@symbolic("_pack_padded_sequence")
def pack(g: Builder, x: Value, lengths: Value, batch_first: bool) -> tuple[Value, Value]:
    x = transpose(g, x, 0, 1) if batch_first else x
    occupied = _occupied(g, lengths, x.sizes[0])
    longest = g.item(g.Gather(lengths, 0))
    return _packed(g, x, g.Transpose(occupied, perm=[1, 0])), g.Slice(_tally(g, occupied), [0], [longest])


@symbolic("_pad_packed_sequence")
def unpack(
    g: Builder, data: Value, batch_sizes: Value, batch_first: bool, padding: Number, total: Size
) -> tuple[Value, Value]:
    if (extra := algebra.maximum(total - batch_sizes.sizes[0], 0)) != 0:
        batch_sizes = g.Pad(batch_sizes, [0, extra])
    occupied = _occupied(g, batch_sizes, g.item(g.Gather(batch_sizes, 0)))
    kept = g.Unsqueeze(occupied, list(range(2, data.rank + 1))) if data.rank > 1 else occupied
    padded = g.Where(kept, _padded(g, data, occupied), padding)
    return g.Transpose(padded, perm=[1, 0, *range(2, data.rank + 1)]) if batch_first else padded, _tally(g, occupied)


def _register(name: str, cell: Cell) -> None:
    @symbolic(f"{name}_cell")
    def step(g: Builder, x: Value, state: Value | State, *params: Any) -> State:
        weights = Weights(*params)
        return _advance(g, cell, _affine(g, x, weights.input, weights.input_bias), _parts(state), weights)

    @symbolic(f"{name}.input")
    def layers(g: Builder, x: Value, *arguments: Any) -> list[Value]:
        *rest, batch_first = arguments
        output, *final = _layers(g, cell, transpose(g, x, 0, int(batch_first)), None, *rest)
        return [transpose(g, output, 0, int(batch_first)), *final]

    @symbolic(f"{name}.data")
    def packed_layers(g: Builder, data: Value, batch_sizes: Value, state: Value | State, *rest: Any) -> list[Value]:
        batch = _parts(state)[0].sizes[1]
        occupied = _occupied(g, batch_sizes, batch)
        x = _padded(g, data, occupied).shaped((batch_sizes.sizes[0], batch, data.sizes[1]))
        output, *final = _layers(g, cell, x, _tally(g, occupied), state, *rest)
        return [_packed(g, output, occupied), *final]


for _name, _cell in _CELLS.items():
    _register(_name, _cell)
