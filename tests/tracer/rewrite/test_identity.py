import builtins
import operator
import sys
import types

import pytest
import torch
from torch import nn, ones

from tests.support.eager import assert_right, assert_stops, unverified


def is_plain(value):
    return type(value) in (torch.Tensor, int, float, bool, tuple, range)


def is_off(flag):
    return flag is False


def describe(value):
    match value:
        case True:
            return 1
        case (False, _):
            return 2
        case bool():
            return 3
        case torch.Tensor():
            return 6
        case 4:
            return 4
        case int() | float():
            return 5
    return 7


@pytest.mark.parametrize(
    "question",
    [
        lambda x: type(x) is torch.Tensor,
        lambda x: x.__class__ is torch.Tensor,
        lambda x: type(x[0]).__name__ == "Tensor",
        lambda x: set(map(type, [x, x.shape[0]])) == {torch.Tensor, int},
        lambda x: is_plain(x) + is_plain(x.shape[0]) + is_plain(x.shape[0] / 2) + is_plain(x.shape[0] > 3),
        lambda x: is_plain(x.split(2)) + is_plain(range(len(x))) + is_plain(x.tolist()),
        lambda x: is_off(x.shape[0] <= 5),
        lambda x: (x.sum().item() > 5) is not True,
        lambda x: (x.shape[0] > 3) is (x.shape[0] > 5),
        lambda x: operator.is_(x.shape[0] > 5, True) + 2 * (builtins.type(x) is torch.Tensor),
        lambda x: (x.shape[0] is x[:4].shape[0]) + 2 * (x.shape[0] is not Ellipsis),
        lambda x: hasattr(x.split(2), "append") + 2 * hasattr(x.tolist(), "append"),
        lambda x: describe(x.shape[0] > 5),
        lambda x: describe((x.shape[0] > 5, 0)),
        lambda x: describe(x.shape[0]) * 10 + describe(x),
        lambda x: isinstance(x.split(2), tuple) + 2 * isinstance(x.unbind(), list),
        lambda x: isinstance(range(len(x)), range) + 2 * isinstance(range(len(x)), list | tuple),
        lambda x: isinstance(enumerate(x), enumerate) + 2 * isinstance(zip(x, x), list),
    ],
)
def test_gets_the_eager_answer(question):
    assert_right(lambda x: x * 2 + question(x), ones(4), ones(2), ones(9))


def test_a_flag_that_a_loop_sets():
    def search(x):
        found = False
        for value in x:
            if value > 1:
                found = True
        return x + 1 if found is True else x

    assert_right(search, ones(4), torch.arange(5.0))


def test_a_sequence_pattern_is_checked():
    def function(x):
        match x.split(3):
            case list():
                return x
            case (first, _):
                return first
        return -x

    assert_stops(assert_right(function, ones(4), ones(6)), ones(9))


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="`is` cannot be replaced in the bytecode")
def test_code_without_source():
    namespace = {"torch": torch}
    exec("def f(x): return x * 2 if type(x) is torch.Tensor and (x.shape[0] > 5) is False else x", namespace)
    assert_right(namespace["f"], ones(4), ones(9))


def test_tests_of_plain_objects_cost_no_trace():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.config, self.layer = types.SimpleNamespace(cache=False), nn.Linear(1, 1)

        def forward(self, x, flag=True):
            is_long = x.shape[0] > 3
            if self.config.cache is False and flag is True and type(self.layer) is nn.Linear:
                x = x + isinstance(type(self), type)
            if any(getattr(self.config, name) is True for name in vars(self.config)):
                return x
            method = Model.forward
            if method is not type(self).forward:
                return x
            return x * is_long + is_plain(x)

    assert assert_right(Model(), ones(4), ones(2)).ir.retraces == []


def test_a_debugger_goes_on_seeing_the_model():
    lines = []

    def function(x):
        flag = True
        return x + (flag is True)

    def debugger(frame, event, _):
        if frame.f_code is function.__code__ and event == "line":
            lines.append(frame.f_lineno - function.__code__.co_firstlineno)
        return debugger if frame.f_code is function.__code__ else None

    before = sys.gettrace()
    sys.settrace(debugger)
    try:
        unverified(function, ones(4))
        after = sys.gettrace()
    finally:
        sys.settrace(before)
    assert after is debugger and lines[:2] == [1, 2]


def test_a_flag_under_a_computed_name():
    def flagged(x):
        state, name = types.SimpleNamespace(is_long=x.shape[0] > 3), "is_long"
        return x * 2 if getattr(state, name) is True else x

    assert_right(flagged, ones(4), ones(2))
