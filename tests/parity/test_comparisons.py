"""Inputs are tried on both sides of each comparison, so a file that lacks one side is found."""

import pytest
import torch

import exporter
from exporter import ParityError
from tests.support.faults import planted
from tests.support.handmade import handmade


def band(x):
    if x.max() > 900:
        return x
    return -x if x.max() > 700 else x


@pytest.mark.parametrize(
    "function",
    [
        band,
        lambda x: -x if x.abs().max() > 5000 else x,
        lambda x: -x if x.abs().mean() < 1e-4 else x,
        lambda x: -x if (x * x).sum() > 1e6 else x,
        lambda x: -x if x.abs().sum().sqrt() > 100 else x,
        lambda x: x + 1 if x.norm() == 0 else x,
        lambda x: torch.where(x < -300, 0, x),
    ],
)
def test_a_file_without_the_other_side_of_a_threshold_fails(function):
    file = handmade("(float[9] x) => (float[9] y)", "y = Identity(x)")
    report = exporter.check(function, file, torch.linspace(-1, 2, 9))
    assert (report.trials[0].verdict, report.trials[-1].verdict) == ("match", "mismatch")


@pytest.mark.parametrize("function", [lambda x: x.masked_fill(x == 77, 0), lambda x: x * 0 if x[-1] > 50 else x])
def test_ids_are_tried_at_the_values_that_they_are_compared_with(function):
    file = handmade("(int64[4] x) => (int64[4] y)", "y = Identity(x)")
    assert not exporter.check(function, file, torch.tensor([3, 1, 4, 2])).ok


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.neg() if x.abs().max().item() > 5000 else x * 2,
        lambda x: x.neg() if len(x) > 300 else x * 2,
        lambda x: x * 2 + x.new_ones(max(len(x), 30) - 30).neg().sum(),
    ],
)
def test_a_fault_beyond_a_comparison_of_python_numbers_is_found(function):
    with planted("neg.default", lambda g, x: g.Abs(x)), pytest.raises(ParityError):
        exporter.export(function, torch.linspace(-1, 2, 4), dynamic_axes={"x": [0]})


def test_every_one_of_many_branches_on_sizes_is_tried():
    def stairs(x):
        for size in range(10, 130, 10):
            if len(x) == size:
                x = x + size
        return x

    trials = exporter.export(stairs, torch.ones(3), dynamic_axes={"x": [0]}).parity.trials
    assert {trial.shapes["x"][0] for trial in trials} >= set(range(10, 130, 10))


def test_a_side_that_cannot_be_reached_is_listed():
    report = exporter.export(lambda x: torch.where(x.tanh() > 2, 0, x), torch.randn(4)).parity
    assert report.ok
    assert [line.partition(":")[0] for line in report.one_sided] == ["test_comparisons.py"]


def test_a_side_that_exits_is_skipped():
    def guarded(x):
        if x.max() > 50:
            raise SystemExit
        return x

    report = exporter.check(guarded, handmade("(float[2] x) => (float[2] y)", "y = Identity(x)"), torch.ones(2))
    assert report.ok
    assert "PyTorch refuses it: SystemExit: " in [trial.detail for trial in report.trials]
