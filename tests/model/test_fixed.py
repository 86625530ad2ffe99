"""A program is called only with the fixed arguments that its file was made for."""

import functools

import pytest
import torch

import exporter
from exporter import UsageError


def times(factor):
    return lambda x: x * factor


def apply(x, how):
    if isinstance(how, slice | range):
        return x[how]
    return how(x) if callable(how) else x * (max(how) if isinstance(how, set) else how)


@pytest.mark.parametrize(
    ("make", "other"),
    [
        (lambda: slice(1, 3), slice(0, 2)),
        (lambda: range(2), range(1, 3)),
        (lambda: {1, 2}, {1, 3}),
        (lambda: 2, 2.0),
        (lambda: torch.neg, torch.abs),
        (lambda: times(2), times(3)),
        (lambda: times(2), lambda x: x + 2),
        (lambda: functools.partial(torch.roll, shifts=1), functools.partial(torch.roll, shifts=2)),
    ],
)
def test_an_equal_argument_is_taken_and_another_refused(make, other):
    x = torch.arange(4)
    program = exporter.export(apply, (x, make()))
    assert torch.equal(program(x, make()), apply(x, make()))
    with pytest.raises(UsageError, match="made for `how` like"):
        program(x, other)


def test_an_argument_that_has_been_changed_since_is_refused():
    x, factors = torch.arange(4), {1, 2}
    program = exporter.export(apply, (x, factors))
    factors.add(3)
    with pytest.raises(UsageError, match="made for `how`"):
        program(x, factors)
