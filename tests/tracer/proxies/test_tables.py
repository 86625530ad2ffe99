"""Sizes, and text that holds a number, as the keys of dicts."""

import collections
import contextlib
import copy

import pytest
import torch
from torch import nn

import exporter
from tests.support.eager import assert_right, assert_stops, unverified

SIZES = (4, 0, 1, 2, 3, 9)
SHARED = {}


def by_membership(cache, key, make):
    if key not in cache:
        cache[key] = make()
    return cache[key]


def by_get(cache, key, make):
    found = cache.get(key)
    if found is None:
        found = cache[key] = make()
    return found


def by_error(cache, key, make):
    try:
        return cache[key]
    except KeyError:
        return cache.setdefault(key, make())


def emptied_when_full(cache, key, make):
    if len(cache) > 1:
        cache.clear()
    return by_membership(cache, key, make)


class Ramps(nn.Module):
    """Each use stores something else, so a hit can be told from a miss."""

    def __init__(self, look_up):
        super().__init__()
        self.look_up, self.cache = look_up, {}

    def forward(self, x):
        sizes = (len(x), len(x[::2]), 2, x.shape[0])
        return [self.look_up(self.cache, (n, x.dtype), lambda: torch.arange(n) + i) for i, n in enumerate(sizes)]  # noqa: B023


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("look_up", [by_membership, by_get, by_error])
def test_a_cache_hits_and_misses_as_in_python_and_stays_as_it_was(look_up, is_warm):
    model = Ramps(look_up)
    if is_warm:
        model.cache[3, torch.float32] = torch.full((3,), -1)
    cache, before = model.cache, dict(model.cache)
    program = unverified(model, torch.ones(4))
    assert model.cache is cache and cache == before
    for x in map(torch.ones, SIZES):
        torch.testing.assert_close(program(x), copy.deepcopy(model)(x))


def test_a_global_cache():
    program = unverified(lambda x: x * by_get(SHARED, len(x), lambda: torch.arange(len(x))), torch.ones(4))
    assert not SHARED
    assert program(torch.ones(6)).tolist() == list(range(6))


@pytest.mark.parametrize("has_other_name", [False, True])
def test_a_dict_that_is_more_than_a_cache_is_right_or_stops(has_other_name):
    def make():
        if not has_other_name:
            return Ramps(emptied_when_full)
        model = Ramps(lambda *args: by_membership(*args) + len(names[0]))
        names = (model.cache,)
        return model

    program = unverified(make(), torch.ones(4))
    torch.testing.assert_close(program(torch.ones(4)), make()(torch.ones(4)))
    for x in map(torch.ones, SIZES):
        with contextlib.suppress(exporter.ExportError):
            torch.testing.assert_close(program(x), make()(x))


def test_a_cache_that_recalls_an_earlier_input_is_state():
    model = Ramps(None)
    model.forward = lambda x: x - by_membership(model.cache, len(x), lambda: x * 2)
    with pytest.raises(exporter.ExportError, match="keeps cache"):
        unverified(model, torch.ones(4))


def test_a_table_is_searched():
    def scaled(x):
        scales = {1: 0.5, 3: 2.0, "other": 0.0}
        return x * scales.get(len(x), -1.0) + (scales[len(x) - 1] * 2 if len(x) - 1 in scales else 7.0)

    assert_right(scaled, *map(torch.ones, SIZES))


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleDict({f"expert_{i:02}": nn.Linear(1, 1) for i in range(10)})

    def forward(self, x):
        result = torch.zeros(1)
        for chosen in x:
            result = self.experts[f"expert_{chosen:02}"](result)
        return result


def test_text_chooses_among_modules():
    program = assert_right(Experts(), torch.tensor([3, 4]), torch.arange(10), torch.arange(0))
    assert_stops(program, torch.tensor([10]))


def stored_under_a_flag(x):
    table = {int(x[0] > 0): x}
    table[int(x[1] > 0)] = -x
    return table.get(0, x * 5)


def counted_under_a_pair(x):
    counts = collections.defaultdict(int)
    counts[int(x[0] > 0), 1] += 1
    return x * counts[0, 1]


@pytest.mark.parametrize("function", [stored_under_a_flag, counted_under_a_pair])
def test_a_key_that_has_few_values_is_explored(function):
    assert_right(function, *torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]))
