"""Faults are planted at each stage and must be named; what is no fault must pass."""

import contextlib
import os
import random
import re

import numpy as np
import pytest
import torch
from torch import nn

import exporter
from exporter import ExportWarning, ParityError, passes
from exporter.testing import assert_parity
from tests.support.faults import planted

ROWS = {"x": {0: "rows"}}


@pytest.fixture
def plant():
    with contextlib.ExitStack() as stack:
        yield lambda op, function: stack.enter_context(planted(op, function))


def network(x):
    x = x.exp()
    x = x.tanh()
    return x.cos() * 2


def fault_of(*args, **options):
    with pytest.raises(ParityError) as caught:
        exporter.export(*args, **options)
    return caught.value.report.fault


def test_a_wrong_symbolic_function_is_named_with_its_line(plant, tmp_path):
    plant("tanh.default", lambda g, x: g.Sigmoid(x))
    (path := tmp_path / "m.onnx").write_bytes(b"earlier")
    line = network.__code__.co_firstlineno + 2
    with pytest.raises(ParityError, match=rf"diverges is aten\.tanh\.default at test_diagnose\.py:{line}") as caught:
        exporter.export(network, torch.randn(4), path)
    assert [each.status for each in caught.value.program.node_errors()] == ["match", "fault", "match", "match"]
    assert (os.listdir(tmp_path), path.read_bytes()) == (["m.onnx"], b"earlier")


def test_a_fault_that_the_example_hides_is_found(plant):
    plant("abs.default", lambda g, x: g.Relu(x))
    assert fault_of(lambda x: x.abs(), torch.rand(4)).op == "aten.abs.default"


def test_a_fault_in_a_branch_that_the_example_does_not_take_is_found(plant):
    plant("tanh.default", lambda g, x: g.Sigmoid(x))
    fault = fault_of(lambda x: x.tanh() if len(x) > 40 else -x, torch.randn(3), dynamic_axes=ROWS)
    assert fault.op == "aten.tanh.default"


def test_a_fault_that_only_dynamic_sizes_have_is_named(plant):
    plant("tanh.default", lambda g, x: g.Tanh(x) if isinstance(x.shape[0], int) else g.Sigmoid(x))
    assert fault_of(network, torch.randn(4), dynamic_axes=ROWS).op == "aten.tanh.default"


def test_a_file_that_does_not_run_names_the_operator(plant):
    plant("tanh.default", lambda g, x: g.MatMul(x, x))
    assert fault_of(network, torch.randn(2, 3)).op == "aten.tanh.default"


def test_a_wrong_rounding_rule_is_not_excused_as_rounding(plant):
    plant("round.default", lambda g, x: g.Floor(g.Add(x, 0.5)))
    assert fault_of(lambda x: x.round(), torch.tensor([0.5, 2.5])).op == "aten.round.default"


def test_a_fault_behind_random_numbers_is_found(plant):
    plant("tanh.default", lambda g, x: g.Sigmoid(x))
    assert fault_of(lambda x: (x + torch.randn_like(x)).tanh(), torch.randn(9)).op == "aten.tanh.default"


def test_a_wrong_pass_is_named(monkeypatch):
    other = exporter.export(lambda x: x.sin(), torch.randn(4)).ir
    monkeypatch.setattr(passes, "optimize", lambda graph, **_: other)
    assert fault_of(network, torch.randn(4)).stage == "passes"


def test_what_tracing_cannot_see_is_a_fault_of_the_capture():
    def sly(x):
        return x + (2 if "Traced" in object.__repr__(x) else 1)

    fault = fault_of(sly, torch.randn(4))
    assert (fault.stage, fault.origin.line) == ("capture", sly.__code__.co_firstlineno + 1)


@pytest.mark.parametrize("source", [random, np.random])
def test_frozen_python_randomness_is_not_excused(source):
    with pytest.raises(exporter.ExportError, match="random"):
        exporter.export(lambda x: x + source.random(), torch.randn(4))


def test_assert_parity_fails_as_an_assertion_and_tries_empty_inputs(plant):
    plant("sum.default", lambda g, x: g.ReduceMax(x, keepdims=0))
    with pytest.raises(AssertionError, match=r"aten\.sum"):
        assert_parity(lambda x: x.sum(), torch.randn(3))
    trials = assert_parity(network, torch.randn(3), dynamic_axes=ROWS).parity.trials
    assert {trial.shapes["x"] for trial in trials} == {(0,), (1,), (2,), (3,), (4,)}


@pytest.mark.parametrize(
    ("function", "example", "verdict"),
    [
        (lambda x: (x.tanh() * 1e5).sin(), torch.linspace(-2, 2, 50), "rounding"),
        (lambda x: (x.tanh() * 1e7).long(), torch.linspace(-2, 2, 50), "rounding"),
        (lambda x: x.topk(3).indices, torch.ones(9), "rounding"),
        (lambda x: x.topk(3).indices, torch.ones(9).long(), "rounding"),
        (lambda x: x + torch.randn_like(x), torch.ones(9), "random"),
        (lambda x: (torch.rand_like(x) < 0.5).nonzero(), torch.ones(40), "random"),
    ],
)
def test_what_is_no_fault_is_reported_and_exported(function, example, verdict):
    with pytest.warns(ExportWarning, match=verdict):
        assert exporter.export(function, example, allow_unstable=True).parity.trials[0].verdict == verdict


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (nn.InstanceNorm1d(4, eps=1e-12), torch.full((2, 4, 7), 0.1)),
        (lambda x: torch.cdist(x, x), torch.arange(320.0).view(40, 8).sin() * 5),
        (lambda x: torch.fft.rfft(x * torch.hann_window(16)).abs().clamp(min=1e-10).log(), torch.ones(3, 16)),
        (lambda x: torch.max_pool1d(x.log(), 2).nan_to_num(), torch.linspace(2, 1, 8).view(1, 2, 4)),
    ],
)
@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
def test_cancellation_and_values_outside_the_domain_raise_no_alarm(function, example):
    assert exporter.export(function, example).parity.ok


def test_an_input_that_trips_a_check_is_reported_unless_the_user_gave_it():
    def look_up(x):
        return x * {"00": 2, "03": 5}[f"{(x > 0).sum().item()}".zfill(2)]

    assert re.search(r"check for .*test_diagnose\.py:\d+", str(exporter.export(look_up, torch.rand(3)).parity))
    with pytest.raises(ParityError, match=r"examples\[0\].*check failed"):
        exporter.export(look_up, torch.rand(3), examples=[-torch.rand(3)])


def test_a_padded_transformer_encoder_passes():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)
    padding = torch.tensor([[False, False, True], [False, False, False]])
    assert exporter.export(encoder, (torch.randn(2, 3, 8),), kwargs={"src_key_padding_mask": padding}).parity.ok
