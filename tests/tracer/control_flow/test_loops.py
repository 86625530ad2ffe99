import itertools

import pytest
import torch
from torch import nn, ones, randn, tensor

import exporter
from exporter.ir import Control
from shape_inference.torch_private import scan
from tests.support.eager import assert_right
from tests.support.ops import check, count

LOOPS = []


def loop(function):
    LOOPS.append(function)
    return function


@loop
def over_range(x):
    state = x.new_zeros(4)
    for t in range(x.shape[0]):
        state = torch.tanh(state + x[t] * t)
    return state


@loop
def backwards(x):
    state = x.new_zeros(4)
    for t in reversed(range(1, len(x), 2)):
        state = state / 2 + x[t]
    return state


@loop
def appending(x):
    states = [x.new_ones(4)]
    for row in x:
        states.append(states[-1] * row)
    return torch.stack(states, 1), len(states)


@loop
def ragged_and_conditional(x):
    parts = [x.new_zeros(1)]
    for i, row in enumerate(x):
        if row[0] > 0:
            parts.append(row[:i])
    return torch.cat(parts)


@loop
def pairs(x):
    found = [(a + b, i) for i, (a, b) in enumerate(zip(x, x[1:] * 2))]
    return torch.stack([x.sum(0)] + [row * i for row, i in found])


@loop
def writing_in_place(x):
    out = torch.zeros_like(x)
    for t in range(len(x)):
        out[t] = x[t] + (out[t - 1] if t > 0 else 0)
    return out


@loop
def starting_from_none(x):
    state = None
    for row in x:
        state = row if state is None else state * row
    return x.sum(0) if state is None else state


@loop
def starting_from_zero(x):
    return x.sum(0) + sum(row * row for row in x)


@loop
def breaking(x):
    seen = 0
    for row in x:
        if row.sum() > 1:
            break
        seen += 1
    else:
        seen = -1
    return seen


@loop
def returning(x):
    for i, row in enumerate(x):
        if row.sum() > 1:
            return row * i
    return x.new_zeros(4)


@loop
def halving(x):
    rounds = 0
    while x.abs().sum() > 1 and rounds < 20:
        x = x / 2
        rounds += 1
    return x, rounds


@loop
def growing(x):
    while True:
        x = torch.cat([x, x.sum(0, keepdim=True)])
        if len(x) > 6:
            return x


@loop
def converging(x):
    for _ in range(100):
        x = x / 2
        if x.abs().sum() < 0.1:
            break
    return x


@loop
def counting(x):
    for i in itertools.count(1):
        if i * i > x.numel():
            break
    return i


@loop
def nested(x):
    total = x.new_zeros(4)
    for i in range(len(x)):
        for j in range(i):
            total += x[i] * x[j]
    return total


@loop
def splitting(x):
    return torch.cat([part.cumsum(0) for part in x.split(2)]), torch.cat([part * 2 for part in x.chunk(3)])


@loop
def listing(x):
    return torch.tensor([int(value > 0) for value in x[:, 0].tolist()], dtype=torch.int64)


@loop
def growing_by_concatenation(x):
    as_list, as_tuple, backwards = [x.sum(0)], (x.sum(0),), [x.sum(0)]
    for row in x:
        as_list = as_list + [row]
        as_tuple += (row * 2,)
        backwards.insert(0, row)
    as_list.reverse()
    return torch.vstack(as_list), torch.hstack(as_tuple), torch.stack(backwards)


@loop
def starring(x):
    sums, rows = zip(*[(row.sum(), row) for row in [x.sum(0), *x]])
    return torch.stack(sums), torch.stack(rows)


@loop
def padding(x):
    return nn.utils.rnn.pad_sequence([x.sum(0)] + [row[row > 0] for row in x], batch_first=True)


@loop
def looking_up(x):
    schedule = [0.5 + step / 100 for step in range(100)]
    for step in range(len(x)):
        x = x * schedule[step]
    return x


@loop
def suppressing(x):
    order, kept = x[:, 0].argsort(), []
    while order.numel() > 0:
        kept.append(order[0].item())
        order = order[1:][(x[order[1:]] - x[order[0]]).abs().sum(1) > 3]
    return torch.tensor(kept, dtype=torch.int64)


@loop
def while_operator(x):
    return torch.while_loop(lambda i, t: t.abs().sum() > 1, lambda i, t: (i + 1, t / 2), (tensor(0), x))


@loop
def scan_operator(x):
    return scan(lambda carry, row: (carry + row, carry * row), ones(4), torch.cat([x, ones(1, 4)]), reverse=True)


@pytest.mark.parametrize("function", LOOPS)
@pytest.mark.parametrize("rows", [3, 0])
def test_becomes_a_loop(function, rows):
    others = [(randn(n, 4) * 2,) for n in (0, 1, 2, 7)]
    assert count(check(function, f"n={rows}, 4", others=others), Control.LOOP) >= 1


def test_a_stacked_list_keeps_its_axis_name():
    cell = nn.GRUCell(2, 3)

    def recurrent(x):
        state, states = x.new_zeros(x.shape[0], 3), []
        for step in x.unbind(1):
            state = cell(step, state)
            states.append(state)
        return torch.stack(states, 1)

    check(recurrent, "batch, time, 2", infers="batch, time, 3")


def test_a_loop_of_fixed_length_is_written_out():
    assert count(check(lambda x: sum(row * 2 for row in x), "3, m"), Control.LOOP) == 0


def test_unpacking_a_split_needs_no_loop():
    def halves(x):
        a, b = x.chunk(2)
        return b, a

    assert count(check(halves, "n=4, 2"), Control.LOOP) == 0


def test_a_side_effect_that_no_loop_can_carry_pins_the_count():
    def keyed(x):
        rows = {}
        for row in x:
            rows[len(rows)] = row
        return sum(rows.values())

    program = check(keyed, "n=3, 4", plain=False)
    assert program.inputs[0].shape == (3, 4)


def test_items_that_alias_a_tensor_written_later_are_not_copied():
    def aliased(x):
        total, history = x.new_zeros(4), []
        for row in x:
            total += row
            history.append(total)
        return torch.stack(history)

    check(aliased, "n=3, 4", plain=False)


def test_a_list_that_the_caller_holds_is_not_replaced_behind_its_back():
    def fill(rows, x):
        for row in x:
            rows.append(row)

    def counted(x):
        rows = []
        fill(rows, x)
        return x * len(rows)

    check(counted, "n=3, 4", plain=False)


def test_a_loop_without_source_is_checked():
    namespace = {}
    exec("def f(x):\n while x.sum() > 1:\n  x = x / 2\n return x", namespace)
    program = exporter.export(namespace["f"], (ones(3),))
    assert torch.equal(program(ones(3) * 2), ones(3) / 4)
    with pytest.raises(exporter.ExportError, match="assumes"):
        program(ones(3) * 1e38)


@pytest.mark.parametrize("dim", [-1, -2, 1])
def test_scan_along_any_axis(dim):
    def running(x):
        return scan(lambda carry, part: (carry + part.sum(), part[:, None] * carry), ones(()), x, dim=dim)

    x = randn(3, 4)
    torch.testing.assert_close(exporter.export(running, (x,), verify=False)(x), running(x))


def window_ends(lengths):
    sizes = [0]
    for length in lengths:
        sizes += [4] * (length // 4)
        if (rest := length % 4) != 0:
            sizes += [rest]
    return torch.tensor(sizes).cumsum(0)


def kinds_of_items(lengths):
    items = []
    for length in lengths:
        items.append(length if length > 3 else 3)
    return sum((item * 2 if isinstance(item, torch.Tensor) else item + 100 for item in items), lengths.sum())


def one_of_two_lists(lengths):
    starts, ends = [0], []
    for length in lengths:
        starts.append(length)
        ends.append(length * 2)
    return torch.tensor(starts)[:-1] + torch.stack(ends)


def written_after_it_is_listed(lengths):
    items, total = [0], lengths[0].clone()
    for length in lengths:
        items.append(total)
        total += length
    return torch.tensor(items)


@pytest.mark.parametrize("function", [window_ends, kinds_of_items, one_of_two_lists])
@pytest.mark.parametrize("example", [[5, 8], [2], [4]])
def test_a_list_may_grow_by_integers_and_by_tensors_of_one(function, example):
    assert_right(function, tensor(example), tensor([13, 2, 4]), tensor([0]), tensor([8, 1, 1, 9]))


def test_a_later_write_reaches_a_tensor_in_a_list_of_integers():
    with pytest.warns(exporter.ExportWarning, match="fixed"):
        assert_right(written_after_it_is_listed, tensor([5, 8]), tensor([1, 3]))


def test_a_joined_list_may_be_empty_on_a_path_that_the_example_does_not_take():
    def offsets(sizes):
        parts = []
        for size in sizes:
            for even, odd in zip(range(0, size, 2), range(1 if size > 1 else 0, size, 2)):
                parts.append(torch.arange(even, odd + 2))
        return torch.cat(parts)

    assert_right(offsets, torch.tensor([1]), torch.tensor([4, 1, 6]), torch.tensor([0, 2]))
