"""State that is in no `__dict__`, changed on one side of a branch."""

import collections
import concurrent.futures
import contextlib
import ctypes
import io
import threading
import types

import pytest
import torch

from tests.support.eager import assert_right, assert_stops

INPUTS = [torch.full((rows, 2), value) for rows in (3, 1) for value in (1.0, -2.0)]


class Single:
    factor = 1


class Double:
    factor = 2


def become_double(item):
    item.__class__ = Double


def another_class(x):
    item = Single()
    if x.sum() > 0:
        become_double(item)
    return x * item.factor


def another_dict(x):
    item = Single()
    if x.sum() > 0:
        item.__dict__ = {"factor": 5}
    return x * item.factor


def other_defaults(x):
    def factor(k=1):
        return k

    if x.sum() > 0:
        factor.__defaults__ = (4,)
    return x * factor()


def another_factory(x):
    table = collections.defaultdict(lambda: 1)
    if x.sum() > 0:
        table.default_factory = lambda: 4
    return x * table[0]


def c_number(x):
    number = ctypes.c_int(1)
    if x.sum() > 0:
        number.value = 4
    return x * number.value


def held_lock(x):
    lock = threading.Lock()
    if x.sum() > 0:
        lock.acquire()
    return x * (2 if lock.locked() else 3)


def finished_future(x):
    future = concurrent.futures.Future()
    if x.sum() > 0:
        future.set_result(3)
    return x * (2 if future.done() else 3)


def grad_mode(x):
    with torch.no_grad():
        if x.sum() > 0:
            torch.set_grad_enabled(True)
        return x * (2 if torch.is_grad_enabled() else 3)


def autocast(x):
    if x.sum() > 0:
        torch.set_autocast_enabled("cpu", True)
    try:
        return (x @ torch.full((2, 2), 1.003)).float()
    finally:
        torch.set_autocast_enabled("cpu", False)


def bound_on_one_side(x):
    if x.sum() > 0:
        y = x * 2
    try:
        return y
    except UnboundLocalError:
        return -x


def bound_in_a_round(x):
    for row in x[1:]:
        last = row
    try:
        return last * 2
    except Exception:
        return -x[0]


def unbound_and_suppressed(x):
    if x.sum() > 0:
        shift = x.mean()
    with contextlib.suppress(NameError):
        x = x + shift
    return x


def deleted_on_one_side(x):
    y = x * 2
    if x.sum() > 0:
        del y
    try:
        return y
    except NameError:
        return -x


def unbound_in_a_callee(x):
    def doubled():
        if x.sum() > 0:
            y = x * 2
        return y

    try:
        return doubled()
    except NameError:
        return -x


@pytest.mark.parametrize("example", INPUTS[:2])
@pytest.mark.parametrize(
    "function",
    [
        *(another_class, another_dict, other_defaults, another_factory, c_number, held_lock, finished_future),
        *(grad_mode, autocast, bound_on_one_side, bound_in_a_round, unbound_and_suppressed),
        *(deleted_on_one_side, unbound_in_a_callee),
    ],
)
def test_each_side_has_its_own(function, example):
    assert_right(function, example, *INPUTS)


def test_the_side_not_taken_leaves_the_models_objects_as_they_were():
    held = types.SimpleNamespace(stop=threading.Event(), item=Single())

    def model(x):
        if x.sum() < 0:
            held.stop.set()
            become_double(held.item)
        return x * held.item.factor + held.stop.is_set()

    program = assert_right(model, INPUTS[0])
    assert not held.stop.is_set() and type(held.item) is Single
    assert program(INPUTS[1]).unique().tolist() == [-3]


@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
def test_a_size_that_is_printed_to_a_callers_buffer_is_fixed():
    def model(x):
        def show():
            print(x.shape[0])

        buffer = io.StringIO()
        with contextlib.redirect_stdout(buffer):
            show()
        return x * int(buffer.getvalue())

    assert_stops(assert_right(model, INPUTS[0]), INPUTS[2], match="fixed at 3")
