import functools
import logging

import pytest
import torch
from torch import nn, ones, rand, randn, tensor

import exporter
from exporter.ir import Control
from tests.support.eager import assert_right
from tests.support.ops import check, count

SIGNS = [(rand(3, 4),), (-rand(3, 4),), (rand(1, 4),), (-rand(0, 4),)]


def outcomes(program):
    return [condition.outcome for condition in program.ir.conditions]


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.quick, self.deep = nn.Linear(4, 2), nn.Linear(4, 3)

    def forward(self, x):
        if x.sum() > 0:
            return self.quick(x)
        return self.deep(x.tanh()).sum(0)


def test_sides_have_their_own_weights_shapes_and_ranks():
    assert count(check(Heads(), "n, 4", others=SIGNS), Control.IF) == 1


def test_equal_sides_leave_no_if():
    def same(x):
        scale = 2 if x.shape[0] > 1 and x.dim() == 3 else 3
        return x * scale

    program = check(same, "n, 4")
    assert count(program, Control.IF) == 0
    assert outcomes(program) == ["merged"]


def test_bounds_prove_a_condition():
    program = check(lambda x: x + 1 if x.shape[0] < 9 else x - 1, "n<=8, 4")
    assert outcomes(program) == []


def test_a_side_that_raises_is_a_precondition():
    def strict(x, y):
        assert x.shape[0] % 2 == 0, f"{x.shape[0]} is odd"
        if x.shape[0] != y.shape[0] and x.shape[0] > 1:
            raise ValueError(f"{x.shape} and {y.shape} differ")
        return x.reshape(-1, 2)

    program = check(strict, "n=4", "m=4")
    assert set(outcomes(program)) <= {"precondition", "merged"}
    assert count(program, Control.IF) == 0


def test_a_raise_that_is_caught_is_a_branch():
    def inner(x):
        if x.shape[0] > 2:
            raise ValueError
        return x + 1

    def outer(x):
        try:
            return inner(x)
        except ValueError:
            return x - 1

    for example in ("n=2", "n=3"):
        assert count(check(outer, example, others=[(ones(1),), (ones(5),)], optimize=False), Control.IF) == 1


def test_a_caught_operator_error_is_a_condition():
    def flat(x):
        try:
            return x.t().view(-1) + 1
        except RuntimeError:
            return x.reshape(-1)

    for example in ("n=1, 4", "n=3, 4"):
        check(flat, example, others=[(randn(1, 4),), (randn(2, 4),)])


def test_an_error_that_only_other_sizes_cause_is_caught_too():
    def careful(x):
        try:
            return x.max() + x[2] + x.view(-1, 2).sum()
        except (RuntimeError, IndexError):
            return x.new_zeros(())

    check(careful, "n=4", others=[(randn(n),) for n in (0, 2, 6)], plain=False)


def test_an_assertion_on_one_size_fixes_the_axis():
    def fixed(x):
        assert x.shape[1] == 4
        return x * 2

    program = check(fixed, "n, m=4", plain=False)
    assert program.inputs[0].shape[1] == 4
    (pinned,) = program.ir.conditions
    assert (pinned.outcome, pinned.origin.line) == ("pinned", fixed.__code__.co_firstlineno + 1)


def test_a_side_that_cannot_be_exported_is_a_check_that_names_its_line():
    def half(x):
        if x.sum() > 0:
            return x + 1
        return torch.from_numpy(x.numpy().byteswap())

    program = exporter.export(half, (rand(3),))
    assert torch.equal(program(ones(3)), ones(3) + 1)
    with pytest.raises(exporter.ExportError, match=rf"test_branches.py:{half.__code__.co_firstlineno + 1} assumes"):
        program(-ones(3))


def test_a_check_inside_a_branch_fails_only_there():
    def keyed(x):
        if x.sum() > 0:
            return x * len(str(x.shape[0]))
        return x

    program = exporter.export(keyed, (rand(3),), dynamic_axes={"x": [0]})
    assert torch.equal(program(-ones(12)), -ones(12))
    with pytest.raises(exporter.ExportError, match="assumes"):
        program(ones(12))


def test_a_flag_is_explored_where_it_is_read():
    def flagged(x):
        odd = False
        for size in x.shape:
            if size % 2:
                odd = True
                break
        y = x.sin()
        return y + 1 if odd is True else y[:1]

    check(flagged, "n=2, m=4", others=[(randn(3, 4),), (randn(2, 5),)])


def test_an_empty_example_still_gives_the_other_side():
    def largest(x):
        kept = x[x > 0]
        return kept.max() if kept.numel() else x.new_zeros(())

    check(largest, (-ones(3), "n"), others=[(tensor([1.0, 5.0, -2.0]),)])


def test_writes_on_one_side_reach_every_view():
    def writes(x):
        y = x.clone()
        row = y.t()[0]
        if x.sum() > 0:
            y[:, :2] *= 2
        return row, y

    check(writes, "n, 4", others=SIGNS)


def test_a_write_after_a_branch_reaches_what_one_side_aliases():
    def aliasing(x):
        y = x.clone()
        z = y if x.sum() > 0 else y * 2
        z += 1
        return y, z

    check(aliasing, "n, 4", others=SIGNS)


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        logging.getLogger("gate").info("called")
        x = self.linear(x)
        return x.tanh() if x.sum() > 0 else x.sin()


def test_cost_is_linear_in_depth(caplog):
    caplog.set_level(logging.INFO, "gate")
    program = exporter.export(nn.Sequential(*(Gate() for _ in range(48))), (randn(2, 4),), verify=False, optimize=False)
    assert count(program, Control.IF) == 48
    assert 48 <= sum(record.name == "gate" for record in caplog.records) < 2.2 * 48


def test_early_exits_from_a_stack_of_layers():
    class EarlyExit(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(20))

        def forward(self, x):
            for depth, layer in enumerate(self.layers):
                x = layer(x) + 0.1
                if x.mean() < 0:
                    continue
                if x.sum() > 1:
                    return x, depth
            return -x, -1

    check(EarlyExit(), "n, 4", others=SIGNS)


def test_a_module_list_is_indexed_by_a_tensor():
    experts = nn.ModuleList(nn.Linear(4, 2) for _ in range(5))
    others = [(randn(2, 4), tensor(i)) for i in range(-5, 5)]
    check(lambda x, i: experts[i](x), "n, 4", tensor(1), others=others)


def test_cond():
    def either(x):
        return torch.cond(x.sum() > 0, lambda t: (t[:, :2] * 2,), lambda t: (t.exp(),), (x,))

    check(either, "n, 4", others=SIGNS)


def test_branches_on_rank():
    def batched(x):
        x = x[None] if x.dim() == 1 else x
        return x * x.shape[-1]

    check(batched, (ones(3), "..."), others=[(ones(2, 3),), (ones(2, 2, 5),)])


def test_branches_without_source():
    namespace = {}
    exec("def f(x):\n return x[: len(x) // 2] if x.sum() > 0 else x * int(x.shape[0] / 2)", namespace)
    check(namespace["f"], "n, 4", others=SIGNS)


def test_closures_decorators_and_private_names_survive_rewriting():
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args) * 2

        return wrapper

    class Base(nn.Module):
        def forward(self, x):
            return x + 1

    class Child(Base):
        __shift = 3

        @doubled
        def forward(self, x):
            total: int = 0

            def add(amount):
                nonlocal total
                if x.shape[0] > amount:
                    total += amount

            add(1)
            add(2)
            return super().forward(x) + total + self.__shift if x.sum() > 0 else x

    before = Child.forward.__wrapped__.__code__
    check(Child(), "n, 4", others=SIGNS)
    assert Child.forward.__wrapped__.__code__ is before


def test_a_question_after_repeated_large_layers_sees_real_values():
    layers = nn.Sequential(*(nn.Linear(256, 256) for _ in range(3)))

    def late(x):
        positive = int((layers(x) > 0).sum())
        return x * len(str(positive))

    x = randn(2, 256)
    program = exporter.export(late, (x,), verify=False)
    assert torch.equal(program(x), x * 3)


def test_a_side_may_move_a_module_to_the_dtype_that_it_has():
    linear = torch.nn.Linear(3, 3)

    def model(x):
        for row in x:
            x = linear.to(x.dtype)(x) if row.sum() > 0 else x + 1
        return x

    assert_right(model, torch.ones(2, 3), -torch.ones(1, 3), torch.randn(5, 3))


def two_ranks(x):
    summary = (x.T @ x if x.shape[0] > 4 else x[:, :2].sum(0).view(1, 2, 1)).tanh()
    if x.shape[0] > 4:
        return x @ summary
    return (x.view(-1, 2, 2) * summary).flatten(1)


def two_heights(x):
    weights = x.new_ones(4, 4) if x.shape[0] > 4 else x.new_ones(x[0, :2].isfinite().sum(), 4)
    if x.shape[0] <= 4:
        return x[:, :2] @ weights
    return x @ weights


@pytest.mark.parametrize("function", [two_ranks, two_heights])
@pytest.mark.parametrize("rows", [3, 6])
def test_a_later_branch_on_the_same_condition_gets_the_shapes_of_that_side(function, rows):
    assert_right(function, rand(rows, 4), rand(2, 4), rand(7, 4))


def test_a_write_on_one_side_does_not_spoil_what_the_other_side_merged():
    def stored(table, x):
        if x.shape[0] > 4:
            table = torch.cat([table, table])
        table[0] = x[0]
        return table

    def model(x):
        table = x.new_zeros(2, 4)
        table = stored(table, x) if x.sum() > 0 else stored(table, -x * 2)
        return table.cumsum(0)

    program = assert_right(model, rand(3, 4), rand(6, 4), -rand(3, 4), -rand(6, 4))
    assert count(program, "cumsum") == 1


def promoted_by_a_column(x):
    small = torch.tensor([200], dtype=torch.uint8)
    column = x[:, 0].long().squeeze()
    return (small + column).long().sum() + torch.rsub(small, column).long().sum()


def written_through_an_index(x):
    y = x.clone()
    picked = y[torch.zeros_like(x[:, 0]).long().squeeze()]
    picked += 1
    return y


@pytest.mark.parametrize("function", [promoted_by_a_column, written_through_an_index])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_tensor_that_may_have_no_axes_acts_as_a_number_then(function, rows):
    assert_right(function, *(torch.full((each, 2), 100.0) for each in (rows, 1, 2, 3)))
