import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import ones, randn, tensor

from tests.support.eager import assert_right, assert_stops


def resumed(x):
    rows, total = enumerate(x), x[0] * 0
    for index, row in rows:
        if index >= 3:
            break
        total = total + row
    for index, row in rows:
        total = total - row * index
    return total


def exhausted(x):
    pairs, total = zip(x, reversed(x.unbind())), x[0] * 0
    for _ in range(2):
        for a, b in pairs:
            total = total * 0.5 + a * b
    return total


def first_apart(x):
    rows = iter(x)
    total = next(rows)
    for row in rows:
        total = total * 0.5 + row
    return total + next(rows, 3)


def two_at_a_time(x):
    rows, total = iter(x), x[0] * 0
    for row in rows:
        total = total * 0.5 + row - next(rows, x[0])
    return total


def lazy_map(x):
    scale, total = [1.0], x[0] * 0
    for row in map(lambda row: row * scale[0], x):  # noqa: C417
        scale[0] = scale[0] * 0.5
        total = total + row
    return total


def counting_map(x):
    calls = [0]

    def counted(row):
        calls[0] += 1
        return row

    for row in map(counted, x):
        if row.sum() > 0.5:
            break
    return x * calls[0]


def later_writes(x):
    y = x.clone()
    for index, row in enumerate(y):
        y[(index + 1) % len(y)] += row
    return y


def worklist(x):
    items, total = [row for row in x], x[0] * 0  # noqa: C416
    for index, row in enumerate(items):
        total = total * 0.5 + row
        if index < 2:
            items.append(row * 2)
    return total


def stops_early(x):
    seen = [0]

    def is_large(row):
        seen[0] += 1
        return row.sum() > 0.5

    return x * any(is_large(row) for row in x) + seen[0]


def writes_to_the_larger(x):
    a, b = x[0].sum(), x[-1].sum() * 2
    max(a, b).add_(100)
    return a - b


def tuples_are_not_changed(x):
    parts = others = x.split(2)
    parts += (x,)
    return torch.cat(parts).sum() + len(others) + isinstance(parts[1:], tuple) + (others[:0] == ()) + (others[:0] == [])


@pytest.mark.parametrize(
    "function",
    [
        *(resumed, exhausted, first_apart, two_at_a_time, lazy_map, counting_map, later_writes, worklist, stops_early),
        *(writes_to_the_larger, tuples_are_not_changed),
        lambda x: max(x, key=lambda row: row.sum()),
        lambda x: x + max(range(len(x)), key=lambda i: x[i, 0].item()),
        lambda x: x + min(x[3:, 0].tolist(), default=7.0),
        lambda x: max(x.sum(), x[0, 0]) / max(x.abs().max(), 2.0),
        lambda x: x[max(x[0, 0].long(), 0) : min(x[0, 1].long() + 3, len(x))],
        lambda x: torch.einsum("bi,bi,bj->b", x, x, x),
        lambda x: torch.stack(list(map(torch.relu, x))),
        lambda x: x + all(x[:, 0] > -1) + 2 * any((x[:, 0] > 1).tolist()),
        lambda x: x + (4 in range(1, len(x), 3)) + range(2, len(x)).stop,
        lambda x: x + sum(i * j for i, (j, _) in enumerate(zip(range(len(x)), x), 2)),
        lambda x: x + torch.Tensor([1, 2, 3]),
        lambda x: x + torch.Tensor([1, len(x), 3]) + torch.LongTensor([[1], [2]]).sum() + torch.Tensor().sum(),
    ],
)
def test_behaves_as_in_python(function):
    assert_right(function, randn(4, 3), randn(1, 3), randn(5, 3), randn(12, 3))


def test_min_and_max_of_floats_keep_their_digits_and_treat_nan_as_python_does():
    def function(x):
        values = x.tolist()
        return tensor([min(values), max(values), sum(values, 0.0), any(values), all(values)], dtype=torch.float64)

    program = assert_right(function, ones(3).double())

    @settings(max_examples=60)
    @given(st.lists(st.sampled_from([0.0, 1e-60, -3.0, 1.7e9 + 57, math.inf, math.nan]), min_size=1, max_size=5))
    def compare(values):
        x = tensor(values, dtype=torch.float64)
        torch.testing.assert_close(program(x), function(x), rtol=1e-15, atol=0, equal_nan=True)

    compare()


@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
def test_a_write_to_a_row_of_tolist_is_kept():
    def function(x):
        rows = x.tolist()
        rows[0][1] = 5.0
        return tensor(rows)

    assert_right(function, randn(4, 3))


@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
def test_an_iterator_that_is_zipped_with_itself_is_checked():
    def function(x):
        rows = iter(x[x > 0])
        return sum(a * 2 + b for a, b in zip(rows, rows))

    assert_stops(assert_right(function, torch.arange(1.0, 5)), ones(6))


def test_any_and_all_of_numbers_are_one_condition():
    def forward(x):
        margins = [max(limit - x.shape[0], 0) for limit in (2, 4, 3)]
        if any(margins):
            return x.cumsum(0) * all(margins)
        return x.flip(0) * any([]) + all((x.shape[0] - 5, 0.5, True))

    program = assert_right(forward, randn(3), randn(1), randn(4), randn(5))
    assert sum(each.outcome == "branch" for each in program.ir.conditions) == 1
