"""Nothing gross passes for rounding, and a test accepts only the verdicts that it names."""

import os
import random
import threading
import time

import pytest
import torch

import exporter
from exporter import ParityError
from tests.support.faults import planted
from tests.support.handmade import handmade
from tests.support.ops import check

FOUR = "(float[4] x) => (float[] y)"


def scaled_by(factor):
    return handmade(FOUR, f"k = Constant<value_float={factor}>() y = Mul(x, k)")


def test_a_clock_is_no_rounding():
    report = exporter.check(lambda x: x * (time.perf_counter() * 1e4 % 1), scaled_by(2.0), torch.randn(4))
    assert (report.ok, report.fault.stage) == (False, "model")
    assert "does not repeat itself" in str(report)


@pytest.mark.parametrize("runs_per_tick", [1, 2, 3])
def test_a_counter_outside_the_process_is_no_rounding(tmp_path, runs_per_tick):
    log = os.open(tmp_path / "log", os.O_WRONLY | os.O_CREAT)

    def counting(x):
        os.write(log, b".")
        return x * (1 + (os.fstat(log).st_size - 1) // runs_per_tick)

    report = exporter.check(counting, scaled_by(0.5), torch.randn(4))
    os.close(log)
    assert (report.ok, report.fault.stage) == (False, "model")


def test_pythons_random_numbers_are_noticed_on_the_example_alone(monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 1)  # a progress bar of another test leaves a thread
    first = random.Random(0).random()
    random.seed(0)
    report = exporter.check(lambda x: x * random.random(), scaled_by(first), torch.randn(4), derive=False)
    assert (report.ok, report.fault.stage) == (False, "model")
    assert random.random() == first


def test_a_random_number_that_changes_nothing_is_no_fault():
    assert exporter.check(lambda x: x * 2 if random.random() < 2 else x, scaled_by(2.0), torch.randn(4)).ok


@pytest.mark.parametrize(("factor", "ok"), [(1e-9, True), (-1e-9, False), (2e-9, False), (0.0, False)])
def test_tiny_outputs_are_compared_in_proportion(factor, ok):
    assert exporter.check(lambda x: x * 1e-9, scaled_by(factor), torch.randn(4)).ok == ok


def test_what_is_left_of_a_cancellation_or_a_tail_is_not():
    x = torch.tensor([0.1, 0.7, 1.3, 0.9])
    assert exporter.check(lambda x: (x + 0.3) - 0.3 - x, scaled_by(0.0), x, derive=False).ok
    assert exporter.check(lambda x: (x - 25).sigmoid(), scaled_by(0.0), x, derive=False).ok


def test_a_loop_that_ends_only_in_pytorch_is_given_up(monkeypatch):
    def halve(x):
        while x.abs().sum() > 1:
            x = x.sin()
        return x

    monkeypatch.setattr("exporter.parity.judge._PATIENCE", (0.2, 0))
    with planted("sin.default", lambda g, x: g.Neg(x)), pytest.raises(ParityError, match="the file does not"):
        exporter.export(halve, torch.ones(2))


def test_an_operator_test_fails_on_a_relu_that_fails_at_size_0():
    def relu(g, x):
        return g.Max(x, g.Mul(g.Gather(x, 0), 0.0))

    with planted("relu.default", relu):
        with pytest.raises(AssertionError, match="limit for n=0"):
            check(torch.relu, "n")
        check(torch.relu, "n", verdicts=["limit"])
