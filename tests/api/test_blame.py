"""A bug of ours is called that, and a mistake in the user's own code is not."""

import pytest
import torch

import exporter
from exporter import InternalError, UsageError
from tests.support.faults import planted
from tests.support.handmade import handmade


def bug(*_, **__):
    raise IndexError("planted")


@pytest.mark.parametrize(
    ("place", "stage"),
    [
        ("exporter.targets.target.Target.optimize", "optimising"),
        ("exporter.lowering.protos.Serializer.model", "lowering"),
        ("exporter.onnx_file.protobuf_stream.layout", "writing"),
        ("exporter.parity.sizes.Planner.growth", "verifying"),
        ("exporter.parity.comparisons._nearest", "verifying"),
    ],
)
def test_a_bug_in_a_stage_is_ours(monkeypatch, tmp_path, place, stage):
    monkeypatch.setattr(place, bug)
    with pytest.raises(InternalError, match=f"IndexError while {stage}: planted"):
        exporter.export(lambda x: x > 9, torch.ones(2), tmp_path / "m.onnx", dynamic_axes={"x": [0]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("place", ["exporter.parity.rounding.Shake._shaken", "exporter.parity.locate.assess"])
def test_a_bug_in_the_diagnosis_is_no_excuse(monkeypatch, place):
    monkeypatch.setattr(place, bug)
    with planted("tanh.default", lambda g, x: g.Sigmoid(x)), pytest.raises(InternalError, match="planted"):
        exporter.export(lambda x: x.tanh(), torch.ones(2))


def test_a_bug_around_a_derived_run_is_not_taken_for_a_refusal(monkeypatch):
    names = iter(["y"])  # enough for the example only
    monkeypatch.setattr("exporter.parity.reference.output_name", lambda _: next(names, None) or bug())
    file = handmade("(float[2] x) => (float[2] y)", "y = Neg(x)")
    with pytest.raises(InternalError, match="planted"):
        exporter.check(lambda x: -x, file, torch.ones(2))


def test_a_bug_in_one_of_our_symbolic_functions_is_ours():
    with planted("tanh.default", bug), pytest.raises(InternalError, match="while lowering"):
        exporter.export(lambda x: x.tanh(), torch.ones(2))


@pytest.mark.parametrize(
    ("function", "message"), [(bug, "`bug` raised IndexError: planted"), (lambda g, x: None, "must return a value")]
)
def test_a_mistake_in_the_users_symbolic_function_is_theirs(function, message):
    @torch.library.custom_op("test_blame::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    exporter.symbolic_function(twice)(function)
    with pytest.raises(UsageError, match=message):
        exporter.export(lambda x: twice(x), torch.ones(2))


@pytest.mark.parametrize("stage", ["tracing", "optimising", "lowering", "writing", "verifying"])
def test_an_error_in_the_progress_callback_comes_through(stage):
    with pytest.raises(IndexError):
        exporter.export(lambda x: -x, torch.ones(2), progress=lambda now: now == stage and bug())


def test_an_error_in_the_model_is_the_models():
    file = handmade("(float[2] x) => (float[2] y)", "y = Neg(x)")
    with pytest.raises(UsageError, match="The model itself fails on the example: IndexError: planted"):
        exporter.check(lambda x: bug(), file, torch.ones(2))
