import logging

import pytest
from torch import ones

import exporter
from exporter.tracer.core import retrace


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
