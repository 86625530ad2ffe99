"""Generators, itertools, comprehensions and lists under several names, at lengths other than the example's."""

import contextlib
import functools
import itertools
import operator
import warnings

import pytest
import torch

import exporter
from tests.support.eager import assert_right, unverified


def table(n):
    return (torch.arange(n * 2.0).reshape(n, 2) * 7) % 5 - 2


def total(items):
    """It depends on the order."""
    result = torch.zeros(2)
    for item in items:
        result = result * 0.5 + item
    return result


def windows(x, width):
    for start in range(len(x) - width + 1):
        yield x[start : start + width].sum(0)


def framed(x):
    yield torch.ones(2)
    yield from windows(x, 2)
    if len(x) > 3:
        return
    yield -torch.ones(2)


def halved(value):
    while value.abs().max() > 0.1:
        value = value / 2
        yield value


def interleaved(x):
    scale = [torch.ones(2)]

    def scaled():
        for row in x:
            yield row * scale[0]

    for item in scaled():
        scale[0] = item + 1
    return scale[0]


def stops_early(x):
    found = torch.zeros(2)
    for i, window in enumerate(windows(x, 2)):
        found = found + window * i
        if window.sum() > 1:
            break
    else:
        found = -found
    return found


def returns_from_the_loop(x):
    for window in windows(x, 1):
        if window.sum() > 1:
            return window
    return torch.zeros(2)


def named_generator_expression(x):
    large = (row * 2 for row in x if row.sum() > 0)
    return total(large)


def by_sign(x):
    parts = {name: x * sign if (x * sign).sum() > 0 else x for name, sign in zip("abcdefgh", itertools.cycle((1, -1)))}
    return sum(parts.values())


def fill(rows, x):
    for row in x:
        rows.append(row + 1)


def list_of_the_caller(x):
    rows = [torch.zeros(2)]
    fill(rows, x)
    return torch.stack(rows)


def lists_in_a_dict(x):
    low, high = [torch.zeros(2)], [torch.zeros(2)]
    both = {"low": low, "high": high}
    for row in x:
        low.append(row - 1)
        high.append(row + 1)
    return torch.cat([torch.stack(part) for part in both.values()])


def slots(x):
    found = [torch.zeros(1)] * (len(x) + 1)
    for i, row in enumerate(x):
        if row.sum() > 0:
            found[-1 - i] = row[row > 0]
    return torch.cat(found)


def empty_slots(x):
    found = [None] * len(x)
    for i, row in enumerate(x):
        if row.sum() > 0:
            found[i] = row
    return total(item for item in found if item is not None)


def kept_or_replaced(x):
    kept = [torch.zeros(2), torch.ones(2)]
    for row in x:
        if row.sum() > 0:
            kept = [kept[1], row]
    return torch.cat(kept)


def text_for_later(x):
    hint = f"there are {x.shape[0]} rows"
    if x.shape[0] > 1000:
        warnings.warn("slow: " + hint, stacklevel=1)
    return x * 2


def first_round_apart(x):
    result, is_later, budget = {"sum": x.sum(0), "note": "first"}, False, len(x)
    while budget > 0:
        if is_later:
            result = {"sum": x[budget - 1], "note": "later"}
        is_later, budget, x = True, budget - 1, x + result["sum"]
        del result
    return x


def zipped_with_generator(x):
    seen = [torch.zeros(2)]

    def noted():
        for row in x:
            seen[0] = seen[0] + row
            yield row

    return total(a * b + c for a, b, c in zip(x[1:], noted(), x.flip(0)[:3])) + seen[0]


def first(items, default=None):
    for item in items:
        return item
    return default


def first_large(x):
    found = first(i for i in range(len(x)) if x[i].sum() > 1)
    return x * (-1 if found is None else found)


def list_of_slices(x):
    windows = [(slice(i, i + 2), slice(None)) for i in range(len(x))]
    return total(x[window].sum(0) for window in windows[::2])


def made_in_the_first_round(x):
    sums = []
    for row in x:
        if not sums:
            sums.append(torch.zeros(2))
        sums[0] += row
    return sums[0] if sums else torch.ones(2)


def lists_of_numbers(x):
    paths = []
    for row in x:
        path = [row[0].item() / 3]
        for other in x:
            if other.sum() > row.sum():
                path.append(path[-1] + other[1].item())
        path.reverse()
        paths.append(path)
    return total(torch.tensor([path[0], len(path)]) for path in paths)


VARYING = {
    "lists of numbers": lists_of_numbers,
    "first of a generator": first_large,
    "list of slices": list_of_slices,
    "list that the first round fills": made_in_the_first_round,
    "zip with a generator": zipped_with_generator,
    "zip of splits": lambda x: total((a * b).sum(0) for a, b in zip(*[each.split(2) for each in (x, x + 1)])),
    "zip of ragged rows": lambda x: total(torch.stack(column).sum(0) for column in zip(*x.split(2))),
    "legacy constructor": lambda x: torch.LongTensor([len(x)] * len(x)),
    "generator": lambda x: total(windows(x, 2)),
    "yield from": lambda x: torch.stack(list(framed(x))),
    "while": lambda x: sum(halved(x.sum(0)), torch.zeros(2)),
    "any": lambda x: x * any(map(torch.all, windows(x, 2))),
    "max": lambda x: max(framed(x), key=torch.sum),
    "product": lambda x: total(x[i] * k for i, k in itertools.product(range(len(x)), (1, 2))),
    "product twice": lambda x: total(a * b + a for a, b in itertools.product(x, repeat=2)),
    "pairwise": lambda x: total(b - a for a, b in itertools.pairwise(x)),
    "chain": lambda x: total(itertools.chain(x, [torch.ones(2)], -x)),
    "from_iterable": lambda x: total(itertools.chain.from_iterable([x, x + 1])),
    "accumulate": lambda x: total(itertools.accumulate(x, operator.mul)),
    "islice": lambda x: total(itertools.islice(x, 1, 6, 2)),
    "filter": lambda x: total(filter(lambda row: row.sum() > 0, x)),
    "takewhile": lambda x: total(itertools.takewhile(lambda row: row.sum() < 2, x)),
    "dropwhile": lambda x: total(itertools.dropwhile(lambda row: row.sum() < 2, x)),
    "starmap": lambda x: total(map(torch.add, x, x.flip(0))),
    "repeat": lambda x: total(itertools.repeat(x.sum(0), len(x))),
    "reduce": lambda x: functools.reduce(torch.maximum, x, torch.zeros(2)),
    **{
        function.__name__: function
        for function in (
            *(interleaved, stops_early, returns_from_the_loop, named_generator_expression, by_sign),
            *(list_of_the_caller, lists_in_a_dict, slots, empty_slots, kept_or_replaced, text_for_later),
            first_round_apart,
        )
    },
}


@pytest.mark.parametrize("name", VARYING)
def test_it_is_right_at_any_length(name):
    assert_right(VARYING[name], *map(table, (4, 0, 1, 2, 7)))


def resumed(x):
    items = windows(x, 1)
    for item in items:
        if item.sum() > 1:
            break
    return total(items)


def guarded(x):
    with contextlib.suppress(IndexError):
        for row in x:  # noqa: UP028
            yield row


def error_of_the_consumer(x):
    try:
        for row in guarded(x):
            row[2]
    except IndexError:
        return -x
    return x


def copy_is_written(x):
    first = [torch.zeros(2)]
    chosen = first if len(x) > 2 else [torch.ones(2)]
    chosen[0] = chosen[0] + 5
    return first[0]


def original_is_written(x):
    first = [torch.zeros(2)]
    chosen = first if len(x) > 2 else [torch.ones(2)]
    first.append(first[0] + 5)
    joined = torch.cat(chosen)
    first.pop()
    return joined


def is_same(a, b):
    return a is b


def copy_is_asked_about(x):
    first = [torch.zeros(2)]
    chosen = first if len(x) > 2 else [torch.ones(2)]
    return chosen[0] + is_same(chosen, first)


def slot_is_written(x):
    found = [torch.zeros(2)] * len(x)
    for i, row in enumerate(x):
        found[i] = row.clone()
    for item in found[:1]:
        item += 1
    return total(found)


def text_is_read(x):
    label = f"{x.shape[0]}"
    return x * ("4" in "".join([label]))


@pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")
@pytest.mark.parametrize(
    "function",
    [
        resumed,
        error_of_the_consumer,
        copy_is_written,
        original_is_written,
        copy_is_asked_about,
        slot_is_written,
        text_is_read,
    ],
)
def test_where_the_model_could_tell_it_is_right_or_stops(function):
    program = unverified(function, table(4))
    torch.testing.assert_close(program(table(4)), function(table(4)))
    for x in map(table, (0, 1, 2, 7)):
        with contextlib.suppress(exporter.ExportError):
            torch.testing.assert_close(program(x), function(x))


def written_after_it_went_in(x):
    pairs = []
    for row in x:
        pair = [row, row * 2]
        pairs.append(pair)
        pair[0] = row + 5
    return total(pair[0] for pair in pairs)


def written_in_the_next_round(x):
    found, last = [], {"value": torch.zeros(2)}
    for row in x:
        last["value"] = last["value"] + 1
        last = {"value": row}
        found.append(last)
    return total(each["value"] for each in found)


def written_after_it_came_out(x):
    found = [{"value": row} for row in x]
    for each in found:
        each["value"] = each["value"] + 1
    return total(each["value"] for each in found)


def one_of_two_is_written(x):
    found = [[row] for row in x]
    chosen = found[0] if x.sum() > 0 else found[-1]
    chosen[0] = chosen[0] + 7
    return total(each[0] for each in found)


@pytest.mark.parametrize(
    "function", [written_after_it_went_in, written_in_the_next_round, written_after_it_came_out, one_of_two_is_written]
)
@pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")
def test_a_write_to_an_item_of_a_growing_list_is_not_lost(function):
    assert_right(function, table(4), -table(4))


def test_zip_with_a_generator_is_a_loop():
    assert_right(zipped_with_generator, table(4), table(40))
    assert_right(lambda x: total(a * b for a, b in zip(windows(x, 2), x)), table(4), table(40))


def test_a_test_of_a_mask_of_ones_is_no_branch():
    def masked(x):
        mask = torch.ones_like(x, dtype=torch.int64)
        return x if (mask == 1).all() and not (mask[:, -1] == 0).any() else -x

    assert not assert_right(masked, table(3), table(0)).ir.conditions
    assert_right(lambda x: x.sum() + bool(torch.ones_like(x).any()), table(3), table(0))


def test_zipped_generators_fix_their_count_and_the_remedy_frees_it():
    def products(x):
        doubles, successors = (row * 2 for row in x), (row + 1 for row in x)
        return torch.stack([a * b for a, b in zip(doubles, successors)])

    def with_lists(x):
        doubles, successors = [row * 2 for row in x], [row + 1 for row in x]
        return torch.stack([a * b for a, b in zip(doubles, successors)])

    with pytest.warns(exporter.ExportWarning, match="n == 3: a generator .* make it a list first"):
        assert_right(products, torch.randn(3, 2))
    assert_right(with_lists, torch.randn(3, 2), torch.randn(5, 2))


@pytest.mark.filterwarnings("ignore:A dynamic axis is fixed")
def test_a_compiled_iterator_that_holds_traced_tensors():
    def sums(x):
        return torch.stack([a + b for a, b in itertools.zip_longest(x, x[1:], fillvalue=torch.zeros(2))])

    assert_right(sums, torch.randn(3, 2), torch.randn(3, 2))


def cut_at_the_end_token(x):
    tokens = x.tolist()
    return x[: tokens.index(2)] * tokens.count(1) if 2 in tokens else -x


def position_or_length(x):
    kept = [token for token in x if token > 0]
    try:
        return x * kept.index(2.0)
    except ValueError:
        return x * len(kept)


@pytest.mark.parametrize("function", [cut_at_the_end_token, position_or_length])
@pytest.mark.parametrize("example", [[1, 3, 2], [1, 3]])
def test_a_list_of_varying_length_is_searched_for_a_number(function, example):
    others = [], [2], [1, 0, 1, 5, 2, 1, 2], [4, 4, 0, 1]
    assert_right(function, *(torch.tensor(each, dtype=torch.int64) for each in (example, *others)))
