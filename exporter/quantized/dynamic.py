"""`torch.ao`'s dynamic quantisation, where each product chooses a grid for its input, and its embeddings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from exporter.quantized import tracing
from exporter.quantized.calls import substitute
from exporter.quantized.tensor import Grid
from exporter.quantized.weights import Packed, Weight, affine, unpacked
from symbolic.ops.quantization import dynamic_grid

Linear = Callable[[Tensor], Tensor]
State = tuple[Tensor, ...]
"""The hidden state, and for an LSTM its cell state."""
Step = Callable[[Tensor, Tensor, State], State]
"""From the shares that the input and the hidden state have in the gates, to the next state."""


class _PackedTable(Protocol):
    def unpack(self) -> Tensor: ...


class _PackedCell(Protocol):
    def __getstate__(self) -> tuple[tuple[str, list[Tensor], list[float], list[int], list[Packed]], ...]: ...


def _int8_layer(packed: Packed, reduce_range: bool, name: str = "") -> Linear:
    matrix, bias = unpacked(packed, Weight.transposed, name)
    high = 127 if reduce_range and torch.backends.quantized.engine != "qnnpack" else 255  # which ignores it

    def layer(x: Tensor) -> Tensor:
        grid = Grid(*dynamic_grid(x, high))
        return affine(grid.values(grid.levels(x, 0, high)), matrix, bias)

    return layer


def _float16_layer(packed: Packed, name: str = "") -> Linear:
    def unpack() -> tuple[Tensor, Tensor | None]:
        weight, bias = packed.unpack()
        return weight.half().t(), bias

    matrix, bias = tracing.once(packed, "unpacked", unpack)
    return lambda x: affine(x, tracing.constant(matrix, name or tracing.name_of()).float(), bias)


@substitute("linear_dynamic", "quantized")
def linear(x: Tensor, packed: Packed, reduce_range: bool = False) -> Tensor:
    return _int8_layer(packed, reduce_range)(x)


@substitute("linear_relu_dynamic", "quantized")
def linear_relu(x: Tensor, packed: Packed, reduce_range: bool = False) -> Tensor:
    return linear(x, packed, reduce_range).relu()


substitute("linear_dynamic_fp16", "quantized")(lambda x, packed: _float16_layer(packed)(x))
substitute("linear_relu_dynamic_fp16", "quantized")(lambda x, packed: _float16_layer(packed)(x).relu())


@substitute("embedding_byte", "quantized")
def embedding(packed: _PackedTable, indices: Tensor, pruned_weights: bool = False) -> Tensor:
    """The zero points are floats, which DequantizeLinear does not take. Only the rows that are read are widened."""
    if pruned_weights:
        tracing.refuse("A pruned embedding")
    table = tracing.once(packed, "unpacked", lambda: Weight.of(packed.unpack())).traced(tracing.name_of())
    levels, scale, zero = (torch.embedding(part.reshape(len(part), -1), indices) for part in table[:3])
    return (levels.float() - zero) * scale


def _lstm_step(new: Tensor, old: Tensor, state: State) -> State:
    admit, keep, candidate, reveal = (new + old).chunk(4, -1)
    cell = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return reveal.sigmoid() * cell.tanh(), cell


def _gru_step(new: Tensor, old: Tensor, state: State) -> State:
    news, olds = new.chunk(3, -1), old.chunk(3, -1)
    reset, keep = (news[0] + olds[0]).sigmoid(), (news[1] + olds[1]).sigmoid()
    candidate = (news[2] + reset * olds[2]).tanh()
    return ((state[0] - candidate) * keep + candidate,)


def _cell_layers(params: _PackedCell, suffix: str) -> tuple[Linear, Linear]:
    """The products with the input and with the hidden state, for one direction of one layer."""
    kind, _, _, flags, packed = tracing.once(params, "state", lambda: params.__getstate__()[0])
    names = [f"{tracing.name_of()}_{part}{suffix}" for part in ("ih", "hh")]
    if kind == "quantized_fp16":
        return _float16_layer(packed[0], names[0]), _float16_layer(packed[1], names[1])
    if kind != "quantized_dynamic":
        tracing.refuse(f"A recurrent layer with parameters of the kind {kind!r}")
    return _int8_layer(packed[0], bool(flags[0]), names[0]), _int8_layer(packed[1], bool(flags[0]), names[1])


def _run(step: Step, shares: Tensor, state: State, from_hidden: Linear) -> tuple[Tensor, State]:
    outputs = []
    for share in shares:
        state = step(share, from_hidden(state[0]), state)
        outputs.append(state[0])
    return torch.stack(outputs), state


def _layers(step: Step, x: Tensor, state: State, params: Sequence[_PackedCell], *settings: object) -> State:
    """The hidden state gets a new grid at each step, so this is a loop and not ONNX's LSTM or GRU."""
    _, _, dropout, train, both_ways, batch_first = settings
    if dropout and train:
        tracing.refuse("Dropout in a quantised recurrent layer", "Call eval() on it.")
    x, ways, finals = x.transpose(0, 1) if batch_first else x, 2 if both_ways else 1, []
    for layer in range(len(params) // ways):
        outputs = []
        for way in range(ways):
            index = layer * ways + way
            from_input, from_hidden = _cell_layers(params[index], f"_l{layer}_reverse" if way else f"_l{layer}")
            shares, first = from_input(x), tuple(part[index] for part in state)
            output, final = _run(step, shares.flip(0) if way else shares, first, from_hidden)
            outputs.append(output.flip(0) if way else output)
            finals.append(final)
        x = torch.cat(outputs, -1)
    return x.transpose(0, 1) if batch_first else x, *(torch.stack(parts) for parts in zip(*finals))


def _refuse_packed(is_packed: bool) -> None:
    if is_packed:
        tracing.refuse(
            "A PackedSequence in a quantised recurrent layer", "Pass a padded tensor, or leave it in floats."
        )


@substitute("quantized_lstm")
def lstm(x: Tensor, state: Sequence[Tensor], params: Sequence[_PackedCell], *settings: object, **_: object) -> State:
    _refuse_packed(isinstance(state, Tensor))
    return _layers(_lstm_step, x, tuple(state), params, *settings)


@substitute("quantized_gru")
def gru(x: Tensor, state: Tensor, params: Sequence[_PackedCell], *settings: object) -> State:
    _refuse_packed(isinstance(params, Tensor))
    return _layers(_gru_step, x, (state,), params, *settings)
