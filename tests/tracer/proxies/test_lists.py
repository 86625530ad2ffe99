"""Plain lists that meet one whose length varies."""

import array
import functools
import heapq
import operator

import pytest
import torch

from exporter import ExportWarning
from tests.support.eager import assert_right, assert_stops


def table(rows):
    return torch.randn(rows, 3, generator=torch.Generator().manual_seed(rows))


def add_rows(rows, x):
    rows += x.unbind()


def add_rows_in_a_branch(rows, x):
    if x.sum() > 0:
        rows += list(x)


def add_rows_in_a_loop(rows, x):
    for row in x:
        rows += [row] * len(x)


@pytest.mark.parametrize(
    "extend", [add_rows, add_rows_in_a_branch, add_rows_in_a_loop, lambda rows, x: operator.iadd(rows, list(x))]
)
def test_adding_in_place_reaches_every_name_of_a_list(extend):
    def model(x):
        rows = [x[0]]
        extend(rows, x)
        return torch.stack(rows)

    assert_right(model, table(4), table(1), table(6), -table(6))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.stack(sum([list(x), list(-x)], [])),  # noqa: RUF017
        lambda x: torch.stack(functools.reduce(operator.add, [[x[0]], list(x), list(-x)])),
        lambda x: x * len(operator.concat([0], [1] * len(x))),
        lambda x: x * len(list.copy([1] * len(x))),
    ],
)
def test_compiled_functions_see_the_whole_list(function):
    assert_right(function, table(4), table(1), table(6))


def smallest_first(x):
    numbers = x[:, 0].neg().tolist()
    heapq.heapify(numbers)
    return x * numbers[0]


def with_a_marker(x):
    rows = [row * 2 for row in x]
    rows.append(None)
    return x * len(rows)


@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
@pytest.mark.parametrize(
    "function",
    [smallest_first, with_a_marker, lambda x: x * len(array.array("b", [1] * len(x))), lambda x: x * len((*x, 1))],
)
def test_what_needs_a_plain_list_fixes_its_length(function):
    assert_stops(assert_right(function, table(4), -table(4)), table(5), match="fixed at 4")


def repeated_in_place(x):
    ones = other_name = [1.0]
    ones *= len(x)
    return torch.tensor(other_name)


@pytest.mark.parametrize(
    "function",
    [repeated_in_place, lambda x: x * list.__len__([1] * len(x)), lambda x: x * len([0].__add__([1] * len(x)))],
)
def test_what_needs_a_plain_length_fixes_it(function):
    with pytest.warns(ExportWarning, match="fixed"):
        program = assert_right(function, table(4), -table(4))
    assert_stops(program, table(5), match="fixed at 4")
