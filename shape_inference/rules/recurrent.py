"""Recurrent layers and packed sequences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shape_inference.algebra import maximum
from shape_inference.axes import swapped
from shape_inference.expr import Number, Size
from shape_inference.registry import AtMost, InferredShape, shape_rule
from shape_inference.types import Shape, TensorShape

_State = TensorShape | Sequence[TensorShape]
"""The hidden state, or for an LSTM that and the cell state."""


def _states(state: _State) -> list[Shape]:
    return [state] if isinstance(state, TensorShape) else list(state)


@shape_rule("lstm.input gru.input rnn_tanh.input rnn_relu.input")
def recurrent(
    x: Shape,
    state: _State,
    params: Sequence[Shape],
    biased: bool,
    layers: int,
    dropout: float,
    train: bool,
    both_ways: bool,
) -> list[Shape]:
    directions = 2 if both_ways else 1
    return [(*x[:-1], _states(state)[0][-1] * directions), *_states(state)]


@shape_rule("lstm.data gru.data rnn_tanh.data rnn_relu.data")
def packed_recurrent(data: Shape, batch_sizes: Shape, *rest: Any) -> list[Shape]:
    return recurrent(data, *rest)


@shape_rule("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def cell(x: Shape, state: _State) -> list[Shape]:
    return _states(state)


@shape_rule("_pack_padded_sequence")
def pack(x: Shape, lengths: Shape, batch_first: bool) -> list[InferredShape]:
    return [(AtMost(x[0] * x[1], 1), *x[2:]), (AtMost(x[1 if batch_first else 0], 1),)]


@shape_rule("_pad_packed_sequence")
def unpack(data: Shape, batch_sizes: Shape, batch_first: bool, padding: Number, total: Size) -> list[InferredShape]:
    batch = AtMost(data[0], 1)
    sizes = (maximum(batch_sizes[0], total), batch, *data[1:])
    return [swapped(sizes, 0, 1) if batch_first else sizes, (batch,)]
