import logging

import pytest
from torch import ones, tensor

import exporter
from exporter.tracer.control_flow import regions
from exporter.tracer.core import conditions, context, retrace
from tests.support.eager import assert_right, assert_stops


def branching(x):
    return x.sin() if x.sum() > 0 else x.cos()


def test_a_plain_model_is_traced_once():
    assert exporter.export(lambda x: x + 1, (ones(2),), verify=False).ir.retraces == []


def test_each_retrace_is_logged_and_listed_with_its_line(caplog, capsys):
    with caplog.at_level(logging.INFO, "exporter"):
        exporter.export(branching, (ones(2),), verify=False, verbose=True)
    reason = f"test_retrace.py:{branching.__code__.co_firstlineno + 1}: a condition needs a region around it"
    assert reason in caplog.text
    assert reason in capsys.readouterr().out


def test_paths_that_keep_multiplying_end_with_their_lines(monkeypatch):
    monkeypatch.setattr(retrace, "MOST_REPLAYS", 20)

    def flags(x):
        found = [bool(x[k] > 0) for k in range(8)]
        return x * len(str(found))

    with pytest.raises(exporter.UnsupportedError, match=r"keep multiplying.*\n  test_retrace.py:\d+, 21 times"):
        exporter.export(flags, (ones(8),), verify=False)


def test_a_condition_that_is_turned_too_often_off_the_example_becomes_a_check(monkeypatch):
    monkeypatch.setattr(regions, "MOST_DETOURS", 2)

    def nested(x):
        if x[0] < 0:
            for k in (1, 2, 3):
                x = x * 2 if x[k] > 0 else x - 1
        return x

    program = assert_right(nested, (ones(4),), (tensor([-1.0, 2, 5, 5]),))
    for x in ([-1.0, -1, 5, 5], [-1.0, 1, 1, -1]):
        assert_stops(program, tensor(x), match="over 2 times")


def grows_unless_zero(x):
    if x.sum() > 100:
        seen = {}
        while x.sum() < 1000:
            x, seen[len(seen)] = x * 2, True
    return x


def never_ends(x):
    if x.sum() > 100:
        while True:
            x = x + 1
    return x


@pytest.mark.parametrize("function", [grows_unless_zero, never_ends])
def test_a_loop_that_does_not_end_off_the_example_is_checked(function, monkeypatch):
    monkeypatch.setattr(conditions, "MOST_GUESSES", 20)
    monkeypatch.setattr(context, "OPERATORS_PER_REPORT", 100)
    monkeypatch.setattr(context, "MOST_NODES_OFF_THE_EXAMPLE", 500)
    with pytest.warns(exporter.ExportWarning, match=r"a loop around test_retrace.py:\d+ does not seem to end"):
        program = assert_right(function, 0 * ones(2), ones(3))
    assert_stops(program, 200 * ones(2))
