import pytest
import torch

import exporter
from exporter.tracer.core import context
from tests.support.eager import assert_right

HEARD = []


@pytest.fixture(autouse=True)
def short_traces_are_long(monkeypatch):
    monkeypatch.setattr(context, "OPERATORS_PER_REPORT", 4)


def long(x):
    for _ in range(10):
        x = x.sin()
    return x


def long_off_the_example(x):
    return long(x) if x.shape[0] > 5 else x.cos()


def swallowing(x):
    try:
        return long(x)
    except BaseException:
        return -x


def test_a_long_trace_says_how_far_it_has_got():
    heard, line = [], long.__code__.co_firstlineno + 2
    exporter.export(long, torch.ones(2), progress=heard.append)
    reports = [f"tracing: {count} operators, at test_progress.py:{line}" for count in (4, 8)]
    assert heard[:4] == ["tracing", *reports, "optimising"]


def test_the_listener_is_not_taken_for_the_model(tmp_path, capsys):
    def listen(text):
        HEARD.append(text)
        print(text, (torch.ones(2) + 1).tolist())
        with (tmp_path / "log").open("a") as log:
            print(text, file=log)

    axes = {"x": {0: "n"}}
    program = exporter.export(long_off_the_example, torch.ones(2), dynamic_axes=axes, progress=listen, strict=True)
    assert any("operators" in text for text in HEARD)
    assert (tmp_path / "log").read_text().splitlines() == HEARD
    assert capsys.readouterr().out.splitlines() == [f"{text} [2.0, 2.0]" for text in HEARD]
    assert str(program.ir) == str(assert_right(long_off_the_example, torch.ones(2), torch.ones(6)).ir)


@pytest.mark.parametrize("model", [long, swallowing])
def test_an_error_of_the_listener_ends_the_export(model):
    def cancel(text):
        if "operators" in text:
            raise TimeoutError("enough")

    with pytest.raises(TimeoutError, match="enough"):
        exporter.export(model, torch.ones(2), progress=cancel)
