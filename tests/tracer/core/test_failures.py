"""Bugs are planted by putting something that fails in the place of one of the tracer's own functions."""

import contextlib
import operator

import pytest
import torch
from torch import ones

import exporter
from exporter.ir import operators
from exporter.tracer.control_flow import loops, merge
from exporter.tracer.core import recorder

BUGS = {
    "AttributeError": operator.attrgetter("missing"),
    "KeyError": {}.__getitem__,
    "TypeError": None,
}


def export(function):
    return exporter.export(function, (ones(3, 2),), input_names=["x"], dynamic_axes={"x": [0]}, verify=False)


def looping(x):
    total = x.sum(0)
    for row in x:
        total = total * row
    return total


def branching(x):
    return x.sin() if x.sum() > 0 else x.cos()


def forgiving(x):
    with contextlib.suppress(Exception):
        x = x.sin()
    return x


@pytest.mark.parametrize("kind", BUGS)
@pytest.mark.parametrize(
    ("owner", "name", "function"),
    [
        (loops.Loop, "_emit", looping),
        (loops.Loop, "_real_results", looping),
        (merge._Merge, "_emit_if", branching),
        (operators, "find_rule", branching),
        (operators, "find_rule", forgiving),
        (recorder, "_stem", branching),
    ],
)
def test_a_bug_in_the_tracer_is_an_internal_error(monkeypatch, owner, name, function, kind):
    monkeypatch.setattr(owner, name, BUGS[kind])
    with pytest.raises(exporter.InternalError, match="bug in onnx-exporter"):
        export(function)


def test_a_bug_on_the_side_not_taken_does_not_become_a_check(monkeypatch):
    only_for_the_taken_side = {torch.ops.aten.sum.default: None, torch.ops.aten.gt.Scalar: None}
    only_for_the_taken_side[torch.ops.aten.sin.default] = None
    monkeypatch.setattr(operators, "find_rule", only_for_the_taken_side.__getitem__)
    with pytest.raises(exporter.InternalError, match=r"KeyError.*aten.cos"):
        export(branching)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * {}["missing"],
        lambda x: x.missing,
        lambda x: x.size(7),
        lambda x: x @ x,
        lambda x: x[0, 0, 0],
        lambda x: x * len(x.sum()),
        lambda x: x * (1 // (x.shape[0] - 3)),
        lambda x: x * [1, 2][len(x)],
    ],
)
def test_the_models_own_error_is_reported_as_that(function):
    with pytest.raises(exporter.ExportError, match=r"The model raised \w+ at .*test_failures.py"):
        export(function)


def test_an_error_that_only_tracing_causes_is_not_called_the_models():
    def picky(x):
        assert not hasattr(x, "slot")
        return x

    with pytest.raises(exporter.UnsupportedError, match="runs in PyTorch, but while it was traced"):
        export(picky)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_nested_tensor_is_refused_with_a_remedy():
    with pytest.raises(exporter.UnsupportedError, match=r"test_failures.py:\d+ makes a nested tensor.*pad_sequence"):
        exporter.export(lambda x: torch.nested.nested_tensor([x, x[:1]]).to_padded_tensor(0.0), torch.ones(2, 3))
