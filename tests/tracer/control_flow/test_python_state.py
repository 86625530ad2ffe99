import enum
import functools
import itertools
import random
import types

import numpy as np
import pytest
import torch
from torch import nn, ones, randn

import exporter
from exporter.ir import Control
from tests.support.eager import assert_right, unverified
from tests.support.ops import count

pytestmark = pytest.mark.filterwarnings("ignore::exporter.ExportWarning")

config = types.ModuleType("config")
config.scale = 1


class Slotted:
    __slots__ = ("scale",)

    def __init__(self, scale):
        self.scale = scale


class Settings:
    scale = 1


def on_tensor():
    tagged = torch.ones(1)
    tagged.scale = 1
    return tagged


@pytest.mark.parametrize("make", [lambda: Slotted(1), lambda: Settings, lambda: config, on_tensor])
def test_an_attribute_that_one_side_sets_is_merged_and_restored(make):
    owner = make()

    def scaled(x):
        if x.sum() > 0:
            owner.scale = 3
        return x * owner.scale

    program = unverified(scaled, ones(2))
    assert owner.scale == 1
    assert (program(ones(1)).item(), program(-ones(1)).item()) == (3, -1)


def array_in_branch(x):
    gains = np.ones(1, np.float32)
    if x.sum() > 0:
        gains *= 0.5
    return x * torch.tensor(gains)


def generator_in_branch(x):
    steps = (2**k for k in range(9))
    if x.sum() > 0:
        next(steps)
    return x * next(steps)


def seeded_in_branch(x):
    draws = random.Random(1) if x.sum() > 0 else random.Random(2)
    return x * draws.random()


def slots_in_branch(x):
    box = Slotted(x * 2) if x.sum() > 0 else Slotted(x + 5)
    return box.scale


def tag_in_branch(x):
    y = x + 1
    if x.sum() > 0:
        y = x * 2
        y.scale = 3
    return y * getattr(y, "scale", 1)


def iterator_after_a_break(x):
    scales = iter([1, 2, 3, 4])
    for scale in scales:
        if x.sum() * scale > 0:
            break
    return x * next(scales, 9)


def effects_after_a_break(x):
    y = x * 1

    def steps():
        for step in range(3):
            y.add_(1)
            yield step

    for step in steps():
        if x.sum() > step:
            break
    return y


def counter_after_a_break(x):
    steps = itertools.count(1)
    for step in steps:
        if step > x.shape[0]:
            break
    return x * next(steps)


@pytest.mark.parametrize(
    "function",
    [array_in_branch, generator_in_branch, seeded_in_branch, slots_in_branch, tag_in_branch, iterator_after_a_break,
     effects_after_a_break, counter_after_a_break],
)  # fmt: skip
def test_state_does_not_leak_between_sides(function):
    assert_right(function, ones(2), -ones(3))


def test_an_iterator_that_is_not_advanced_does_not_stop_a_merge():
    def gated(x):
        scales = (k + 1 for k in range(9))
        for _ in range(9):
            scale = next(scales)
            if x.sum() > 0 and scales is not None:
                x = x - scale
        return x

    conditions = assert_right(gated, ones(2), ones(2) * 30).ir.conditions
    assert [each.outcome for each in conditions] == ["branch"] * 9


def test_a_counter_and_a_cycle_are_carried_by_a_loop():
    cells = nn.ModuleList(nn.Linear(2, 2) for _ in range(3))

    def recurrent(x):
        steps, layers, state = itertools.count(1), itertools.cycle(cells), x.new_zeros(2)
        for row in x:
            state = next(layers)(state + row / next(steps)).tanh()
        return state * next(steps)

    assert count(assert_right(recurrent, randn(4, 2), randn(0, 2), randn(11, 2)), Control.LOOP) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: random.Random(0).random,
        lambda: np.random.default_rng(0).random,
        lambda: random.seed(0) or random.random,
        lambda: np.random.seed(0) or np.random.rand,
        lambda: iter(range(99)).__next__,
        lambda: (k for k in range(99)).__next__,
    ],
)
def test_a_loop_that_changes_what_it_cannot_carry_has_its_count_checked(make):
    def noisy(x):
        draw, total = make(), x.new_zeros(())
        for row in x:
            total = total + row * draw()
        return total

    assert unverified(noisy, ones(4)).inputs[0].shape == (4,)


def test_each_trace_starts_from_the_state_of_a_fresh_model():
    steps, draws, gain = itertools.count(1), random.Random(0), np.ones(1)

    def stateful(x):
        gain[0] *= 2
        scale = next(steps) + draws.random() + gain[0]
        return x * scale if x.sum() > 0 else x * next(steps)

    program = exporter.export(stateful, (ones(1),))
    torch.testing.assert_close(program(-ones(1)), -2 * ones(1))
    torch.testing.assert_close(program(ones(1)), stateful(ones(1)))


def test_a_generator_that_outlives_the_call_is_refused_unharmed():
    steps = (k for k in range(9))

    def careful(x):
        try:
            return x * next(steps)
        except Exception:
            return x

    with pytest.raises(exporter.ExportError, match="advances a generator"):
        unverified(careful, ones(2))
    assert next(steps) == 0


def test_a_write_to_a_tensor_through_numpy_is_refused():
    array = np.ones(1, np.float32)
    shared = torch.from_numpy(array)

    def doubling(x):
        array[0] *= 2
        return x * shared

    with pytest.raises(exporter.ExportError, match="through a NumPy array"):
        unverified(doubling, ones(2))
    assert array[0] == 1


def test_a_cache_by_size_is_traced_through_and_left_clean():
    class Masked(nn.Module):
        @functools.lru_cache  # noqa: B019
        def mask(self, n):
            return torch.ones(n, n).tril()

        def forward(self, x):
            return self.mask(x.shape[0]) @ x + self.mask(2).sum()

    model = Masked()
    assert_right(model, randn(4, 3), randn(7, 3))
    assert type(model.mask(2)) is torch.Tensor


def test_a_cached_tensor_that_is_written_is_not_computed_again():
    scratch = functools.cache(lambda n: torch.zeros(n))

    def twice(x):
        scratch(x.shape[0]).add_(x)
        return scratch(x.shape[0]) * 1

    assert torch.equal(unverified(twice, ones(3))(ones(3)), ones(3))


def test_an_iterator_that_is_held_in_a_tuple_is_wound_back():
    model = torch.nn.Identity()
    model.parts = parts = (1, (itertools.count(5),))
    model.register_forward_hook(lambda module, _, x: x * next(module.parts[1][0]) if x.sum() > 0 else x)
    assert unverified(model, torch.ones(3))(torch.ones(2)).tolist() == [5, 5]
    assert model.parts is parts
    assert next(parts[1][0]) == 5


def test_an_object_that_cannot_be_put_back_is_reported():
    shared = itertools.count(5)

    def forward(x, counter=shared):
        return x * next(counter)

    with pytest.warns(exporter.ExportWarning, match="itertools.count that cannot be put back"):
        unverified(forward, torch.ones(3))


def test_a_member_of_an_enum_on_one_side_is_not_written():
    Level = enum.Enum("Level", {"HIGH": 3})

    def scaled(x):
        if x.sum() > 0:
            level = Level(3)
        return x * level.value if x.sum() > 0 else x

    assert_right(scaled, ones(2), -ones(2))
    assert type(Level.HIGH.value) is int and Level.HIGH.value == 3
