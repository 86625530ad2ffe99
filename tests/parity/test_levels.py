"""Rounding to the other level is no mismatch, and a wrong scale, zero point or axis is one, however small."""

from unittest import mock

import pytest
import torch
from torch import nn

import exporter
from exporter.quantized import dynamic
from exporter.quantized.tensor import Grid
from exporter.quantized.weights import Weight
from symbolic.ops import quantization as operators
from tests.support.faults import planted
from tests.support.quantized import quantization, static, stubbed

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
SHAPE = (4, 8, 12, 12)


def layers():
    return [nn.Conv2d(8, 8, 3, padding=1) for _ in range(4)]


def trained():
    model = stubbed(*layers())
    model.qconfig = quantization.get_default_qat_qconfig()
    model = quantization.prepare_qat(model)
    model(torch.randn(SHAPE))
    return model.apply(quantization.disable_observer)


def dynamically(*parts):
    spec = dict.fromkeys((nn.Linear, nn.LSTM), quantization.per_channel_dynamic_qconfig)
    return quantization.quantize_dynamic(nn.Sequential(*parts).eval(), spec)


MODELS = {
    "static": lambda: (static(layers(), *SHAPE), SHAPE),
    "trained": lambda: (trained(), SHAPE),
    "dynamic": lambda: (dynamically(*(nn.Linear(64, 64) for _ in range(4))), (2000, 64)),
    "recurrent": lambda: (dynamically(nn.LSTM(32, 32)), (3, 2, 32)),
}


def export(kind):
    torch.manual_seed(0)
    model, shape = MODELS[kind]()
    return exporter.export(model, torch.randn(shape))


def stage_of_fault(kind):
    with pytest.raises(exporter.ParityError) as caught:
        export(kind)
    return caught.value.report.fault.stage


@pytest.mark.parametrize("kind", ["static", "trained", "dynamic"])
def test_other_levels_are_rounding(kind):
    trials = export(kind).parity.trials
    assert {trial.verdict for trial in trials} <= {"match", "rounding"}
    assert any("quantisation levels" in trial.detail for trial in trials)


def test_ties_inside_a_recurrent_kernel_are_rounding():
    model = dynamically(nn.LSTM(32, 32))
    program = exporter.export(model, torch.randn(40, 100, 32), dynamic_axes={"input": {0: "length"}})
    assert program.parity.trials[0].verdict == "rounding"


FAULTS = {
    "scale": lambda weight: weight._replace(scale=weight.scale * 1.005),
    "zero point": lambda weight: weight._replace(zero=weight.zero + (torch.arange(len(weight.zero)) == 3)),
    "axis": lambda weight: weight._replace(axis=1),
}


@pytest.mark.parametrize(
    "kind, fault",
    [
        *((kind, fault) for kind in ("static", "dynamic") for fault in FAULTS),
        *(("recurrent", fault) for fault in ("scale", "zero point")),
    ],
)
def test_weight_that_is_read_wrongly(kind, fault):
    right = Weight.of
    with mock.patch.object(Weight, "of", lambda real: FAULTS[fault](right(real))):
        assert stage_of_fault(kind) == "capture"


@pytest.mark.parametrize("kind", ["static", "trained"])
@pytest.mark.parametrize("factor, shift", [(1.005, 0), (1, 1)])
def test_grid_that_is_read_wrongly(kind, factor, shift):
    right = Grid.of

    def wrong(scale, zero, dtype, axis=None):
        return right(scale * factor, zero + shift, dtype) if axis is None else right(scale, zero, dtype, axis)

    with mock.patch.object(Grid, "of", wrong):
        assert stage_of_fault(kind) == "capture"


@pytest.mark.parametrize("kind", ["dynamic", "recurrent"])
def test_dynamic_grid_that_is_too_fine(kind):
    right = dynamic._int8_layer
    with mock.patch.object(dynamic, "_int8_layer", lambda packed, _, *name: right(packed, False, *name)):
        assert stage_of_fault(kind) == "capture"


def coarser(g, x, scale, zero, axis, low, high):
    return operators.quantize_linear(g, x, g.Mul(scale, 1.002), zero, axis, low, high)


def truncating(g, x, scale, zero, axis, low, high):
    shifted = x if axis is not None else g.Sub(x, g.Mul(scale, 0.5))
    return operators.quantize_linear(g, shifted, scale, zero, axis, low, high)


def larger(g, levels, scale, zero, axis, block, bits):
    return operators.dequantize_linear(g, levels, g.Mul(scale, 1.002), zero, axis, block, bits)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    "op, wrong", [(operators.quantize, coarser), (operators.quantize, truncating), (operators.dequantize, larger)]
)
def test_operator_that_is_written_wrongly(kind, op, wrong):
    with planted(op, wrong):
        assert stage_of_fault(kind) == "operator"


def test_overflow_in_pytorch_is_not_held_against_the_file():
    torch.manual_seed(0)
    engine = torch.backends.quantized.engine
    program = exporter.export(static(layers(), *SHAPE, backend="qnnpack"), torch.randn(SHAPE))
    assert program.parity.ok
    assert torch.backends.quantized.engine == engine
