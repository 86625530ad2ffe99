"""Recurrent layers, their cells, and packed sequences."""

import functools

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

from tests.support.ops import check

LAYERS = {
    "lstm": functools.partial(nn.LSTM, num_layers=2, bidirectional=True),
    "projected": functools.partial(nn.LSTM, num_layers=2, bidirectional=True, proj_size=2, bias=False),
    "gru": functools.partial(nn.GRU, batch_first=True),
    "tanh": functools.partial(nn.RNN, bias=False),
    "relu": functools.partial(nn.RNN, nonlinearity="relu", bidirectional=True),
}
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def layer(name):
    torch.manual_seed(0)
    return LAYERS[name](3, 4).eval()


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_layer_carries_its_state(name, dtype):
    module = layer(name).to(getattr(torch, dtype))
    check(lambda x: module(x, module(x)[1]), f"s, b, 3:{dtype}")


def test_without_a_batch():
    module = layer("lstm")
    check(lambda x: module(x), "s, 3", infers="s, 8", opset_version=17)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("total", [None, 8])
def test_packed_sequences(name, total):
    module = layer(name)

    def function(x, lengths):
        packed, state = module(rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return rnn.pad_packed_sequence(packed, True, -1.0, total), state, packed.batch_sizes

    others = [(torch.randn(len(lengths), 7, 3), torch.tensor(lengths)) for lengths in ([1], [1, 7, 3, 6], [4, 2])]
    check(function, "b=3, s=5, 3", (torch.tensor([2, 5, 4]), "b"), others=others)


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
@pytest.mark.parametrize("opset", [17, 20])
def test_cell(kind, opset):
    torch.manual_seed(0)
    cell = kind(3, 4)
    check(lambda x: cell(x, cell(x)), "b, 3", opset_version=opset)


@pytest.mark.parametrize(("batch_first", "side"), [(False, "right"), (True, "left")])
def test_pad_sequence(batch_first, side):
    check(lambda *rows: rnn.pad_sequence(list(rows), batch_first, 2.0, side), "n, 3", "m, 3", "2, 3")


def test_pack_sequence():
    check(lambda *rows: rnn.pad_packed_sequence(rnn.pack_sequence(list(rows), enforce_sorted=False)), "n, 3", "m, 3")
