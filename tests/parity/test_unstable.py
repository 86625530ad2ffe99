"""Another answer for the user's own example is an error, even where rounding is the cause."""

import pytest
import torch

import exporter
from exporter import ExportWarning, ParityError
from exporter.parity.compare import compare
from exporter.parity.unstable import is_other_answer

ROWS = torch.randn(2, 30, 4, generator=torch.Generator().manual_seed(0))
SWAPPED = torch.stack([ROWS[0].flip(0), ROWS[1].roll(1, 0)])
MASK = torch.zeros(100, 100, dtype=torch.bool)
PLACES = torch.arange(10_000).view(100, 100)


def best(x, count=3):
    return x[x[:, 0].sigmoid().topk(count).indices]


def tied():
    return torch.cat([torch.ones(40, 1), torch.arange(40.0)[:, None]], 1)


def test_another_choice_is_an_error_that_names_the_line_and_the_remedy(tmp_path):
    line = best.__code__.co_firstlineno + 1
    with pytest.raises(ParityError, match=rf"(?s)topk.* at \S*test_unstable.py:{line}.*allow_unstable=True") as caught:
        exporter.export(best, tied(), tmp_path / "model.onnx")
    assert caught.value.report.unstable.origin.line == line
    assert not list(tmp_path.iterdir())


def test_it_can_be_allowed_and_is_then_not_said_to_match():
    with pytest.warns(ExportWarning, match="rounding"):
        report = exporter.export(best, tied(), allow_unstable=True).parity
    assert str(report).startswith("The file gives another answer")
    assert report.to_dict()["unstable"]["op"] == "aten.topk.default"


def test_magnified_rounding_is_an_error_too():
    with pytest.raises(ParityError, match="magnifies"):
        exporter.export(lambda x: (x.tanh() * 1e7).sin(), torch.linspace(-2, 2, 50))


@pytest.mark.parametrize(
    ("function", "example"), [(lambda x: best(x, 40), tied()), (lambda x: x.topk(3).indices, torch.zeros(40))]
)
def test_another_order_and_a_placeholder_are_only_warned_of(function, example):
    with pytest.warns(ExportWarning, match="rounding"):
        assert exporter.export(function, example).parity.unstable is None


@pytest.mark.parametrize(
    ("want", "got", "is_other"),
    [
        (ROWS, SWAPPED + 1e-5, False),
        (ROWS.mT, SWAPPED.mT, False),
        (ROWS, ROWS * 1.005, False),
        (MASK, PLACES < 5, False),
        (MASK, PLACES < 50, True),
        (ROWS, ROWS[:, 1:], True),
        (ROWS, ROWS[:, [0, *range(29)]], True),
        (ROWS, ROWS.sort(1).values, True),
        (ROWS, SWAPPED.where(SWAPPED < 2, torch.nan), True),
        (torch.tensor(3), torch.tensor(4), True),
    ],
)
def test_what_counts_as_another_answer(want, got, is_other):
    assert is_other_answer(compare("y", want, got), want, got) == is_other
