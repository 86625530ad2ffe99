import collections
import dataclasses
import logging
import types

import numpy as np
import pytest
import torch

import exporter
from exporter import UnsupportedError
from exporter.model import trees

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    value: torch.Tensor
    label: str = "kept"


class Cache:
    def __init__(self, *keys):
        self.keys = list(keys)
        self.window = 8
        self.log = logging.getLogger("cache")


@pytest.mark.parametrize(
    ("wrap", "path"),
    [
        (lambda x: x, ""),
        (lambda x: [None, (x, "text")], "1.0"),
        (lambda x: {"a": {"b": x}}, "a.b"),
        (lambda x: Pair(None, x), "right"),
        (lambda x: collections.OrderedDict(z=x), "z"),
        (lambda x: collections.defaultdict(list, z=x), "z"),
        (lambda x: collections.deque([x], 3), "0"),
        (lambda x: types.SimpleNamespace(x=x), "x"),
        (Slotted, "value"),
        (Cache, "keys.0"),
    ],
)
def test_a_container_is_rebuilt_around_other_leaves(wrap, path):
    old, new = torch.zeros(1), torch.ones(1)
    leaves, tree = trees.flatten(wrap(old))
    assert [trees.dotted(each) for each in leaves] == [path]
    rebuilt = trees.unflatten(tree, [new])
    assert type(rebuilt) is type(wrap(old))
    assert trees.flatten(rebuilt) == (dict.fromkeys(leaves, new), tree)


def test_torch_return_types_keep_their_fields():
    leaves, tree = trees.flatten(torch.tensor([1, 3]).max(0))
    assert trees.unflatten(tree, leaves.values()).indices == 1


def test_an_object_without_tensors_is_rebuilt_too_since_the_model_may_fill_it():
    cache = Cache()
    rebuilt = trees.unflatten(trees.flatten(cache)[1], [])
    rebuilt.keys.append(1)
    assert cache.keys == []
    assert rebuilt.log is cache.log


def test_numbers_are_results_except_as_settings_of_an_object():
    leaves, _ = trees.flatten((3, True, {"mean": 0.5}, Cache(), "text"), numbers=True)
    assert list(leaves.values()) == [3, True, 0.5]


def test_a_cycle_ends():
    cache = Cache(torch.ones(1))
    cache.keys.append(cache)
    assert len(trees.flatten(cache)[0]) == 1


def test_an_array_is_not_mistaken_for_a_constant():
    with pytest.raises(UnsupportedError, match=r"`a\.0` is a NumPy array"):
        trees.flatten({"a": [np.ones(2)]})


def test_a_returned_list_that_a_loop_fills_fixes_its_length():
    def doubled_rows(x):
        return [row * 2 for row in x]

    with pytest.warns(exporter.ExportWarning, match="n == 3"):
        program = exporter.export(doubled_rows, torch.ones(3, 2), dynamic_axes={"x": {0: "n"}})
    assert [row.tolist() for row in program(torch.ones(3, 2))] == [[2, 2]] * 3
