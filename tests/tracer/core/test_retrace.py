import logging

from torch import ones

import exporter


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
