import pytest
import torch
from torch import nn

import exporter
from exporter.ir import Control
from tests.support.ops import count
from tests.support.quantized import check_levels, fused, quantization

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def dynamic(*layers, **options):
    return quantization.quantize_dynamic(nn.Sequential(*layers).eval(), **options)


@pytest.mark.parametrize("shape", ["b, 16", "b, n, 16"])
@pytest.mark.parametrize("config", ["default_dynamic_qconfig", "per_channel_dynamic_qconfig"])
def test_linear(shape, config):
    spec = {nn.Linear: getattr(quantization, config)}
    model = dynamic(nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 4, bias=False), qconfig_spec=spec)
    assert fused(check_levels(model, shape))["MatMulIntegerToFloat"] == 2


def test_inputs_with_hardly_any_range():
    others = [(torch.zeros(2, 4),), (torch.randn(2, 4) * 1e-4,), (torch.rand(2, 4) + 1,), (-torch.rand(2, 4),)]
    check_levels(dynamic(nn.Linear(4, 4, bias=False)), "b, 4", others=others)


def test_float16_weights():
    program = check_levels(dynamic(nn.Linear(128, 128), dtype=torch.float16), "b, 128")
    assert program.weights["0.weight"].dtype == torch.float16


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("options", [{}, {"num_layers": 2, "bidirectional": True, "batch_first": True}])
def test_recurrent_layers(kind, options):
    program = check_levels(dynamic(kind(6, 8, **options)), "n, b, 6")
    runs = 4 if options else 1
    assert count(program, Control.LOOP) == runs
    assert fused(program)["MatMulIntegerToFloat"] == 2 * runs


def test_recurrent_layer_with_a_state_and_float16_weights():
    (lstm,) = dynamic(nn.LSTM(6, 8), dtype=torch.float16)
    check_levels(lambda x, hidden, cell: lstm(x, (hidden, cell)), "n, b, 6", "1, b, 8", "1, b, 8")


def test_embedding():
    model = dynamic(nn.Embedding(100, 16), qconfig_spec={nn.Embedding: quantization.float_qparams_weight_only_qconfig})
    program = check_levels(model, (torch.randint(100, (2, 5)), "b, n"))
    assert program.weights["0.weight"].dtype == torch.uint8


def test_packed_sequences_and_cells_are_refused():
    lstm, cell = dynamic(nn.LSTM(4, 4), nn.GRUCell(4, 4))
    with pytest.raises(exporter.UnsupportedError, match=r"PackedSequence .* test_dynamic.py:\d+"):
        exporter.export(lambda x: lstm(nn.utils.rnn.pack_padded_sequence(x, [3, 2]))[1], torch.randn(3, 2, 4))
    with pytest.raises(exporter.UnsupportedError, match=r"quantized_gru_cell_dynamic at test_dynamic.py:\d+"):
        exporter.export(lambda x: cell(x), torch.randn(2, 4))
