"""Without verification, too, a model is refused whose graph depends on what differs from call to call."""

import concurrent.futures
import contextvars
import datetime
import gc
import hashlib
import os
import random
import signal
import sys
import time
import types
import uuid
from time import perf_counter as stopwatch

import numpy as np
import pytest
import torch
from torch import nn

import exporter
from exporter.python.preserve import python_random_kept
from exporter.tracer.core.surroundings import OTHER_SETTINGS, Surroundings
from tests.support.eager import assert_right, unverified


class Holding(nn.Module):
    def __init__(self, function, held=None):
        super().__init__()
        self.function, self.held = function, held

    def forward(self, x):
        return self.function(x, self.held)


def elapsed(x, _):
    began = stopwatch()
    return x * (stopwatch() - began)


def digested(x, digest):
    digest.update(b"x")
    return x * digest.digest()[0] * digest.digest()[1]


def by_module_name(x, name):
    sys.modules[name].calls += [1]
    return x * len(sys.modules[name].calls)


def size_from_an_error(x, _):
    try:
        raise ValueError(str(x.shape[0]))
    except ValueError as error:
        return x * int(error.args[0])


UNREPEATABLE = {
    "clock": lambda: Holding(lambda x, _: x * (time.time() % 1)),
    "time of day": lambda: Holding(lambda x, _: x if datetime.datetime.now().hour < 12 else -x),
    "month": lambda: Holding(lambda x, _: x * time.localtime().tm_mon),
    "elapsed": lambda: Holding(elapsed),
    "held clock": lambda: Holding(lambda x, now: x * now(), time.perf_counter),
    "rare draw": lambda: Holding(lambda x, _: -x if random.random() < 0.001 else x),
    "rare draw by NumPy": lambda: Holding(lambda x, _: -x if np.random.rand() > 0.999 else x),
    "noise": lambda: Holding(lambda x, _: x + torch.from_numpy(np.random.randn(100, 1, 1))),
    "unseeded": lambda: Holding(lambda x, _: x * np.random.default_rng().random()),
    "uuid": lambda: Holding(lambda x, _: x * (uuid.uuid4().int % 10**6)),
    "digest": lambda: Holding(digested, hashlib.sha1()),
    "text of a tensor": lambda: Holding(lambda x, _: x * len(str(x))),
    "equal texts": lambda: Holding(lambda x, _: -x if f"{x}" == f"{x.abs()}" else x),
    "unequal texts": lambda: Holding(lambda x, _: x * len({repr(x), repr(x + 1)})),
    "text of an error": lambda: Holding(size_from_an_error),
    "module by name": lambda: Holding(by_module_name, "elsewhere"),
}


@pytest.fixture(params=[False, True], ids=["", "beside a thread"])
def threads(request):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        if request.param:
            pool.submit(int)
        yield


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("name", UNREPEATABLE)
def test_it_is_refused(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "elsewhere", types.SimpleNamespace(calls=[]))
    with pytest.raises(exporter.UnsupportedError, match="does not repeat itself"):
        unverified(UNREPEATABLE[name](), torch.ones(3))


def test_a_tensor_may_be_kept_as_text_for_a_log():
    def logging_later(x):
        line = f"got {x}"
        print(line)
        return x + 1

    assert_right(logging_later, torch.ones(3), torch.zeros(2))


def with_time_limit(x):
    began = time.monotonic()
    y = x.tanh()
    if time.monotonic() - began > 0.002 + x.shape[0]:
        return y
    return (torch.sin if x.sum() > 0 else torch.cos)(y)


def past_its_deadline(x):
    deadline = time.time() + 0.001
    time.sleep(0.002)
    return -x if time.time() > deadline else x


def waiting(x):
    began = time.time()
    while time.time() - began < 0.001:
        pass
    return -x


def layer_drop(x):
    return x * 2 if random.uniform(0, 1) < 2 and np.random.rand() < 2 else x


def seeded(x):
    return x * random.Random(1).random() * np.random.default_rng(seed=2).random()


def seeds_the_global_generators(x):
    random.seed(1)
    np.random.seed(2)
    return x * random.random() * np.random.rand()


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(
    "function", [with_time_limit, past_its_deadline, waiting, layer_drop, seeded, seeds_the_global_generators]
)
def test_a_use_that_changes_nothing_is_fine(function):
    assert_right(function, torch.ones(3), -torch.ones(5))


@pytest.mark.usefixtures("threads")
def test_the_other_settings_draw_extremes():
    surroundings, drawn = Surroundings(), []
    for surroundings.setting in OTHER_SETTINGS:
        with python_random_kept():
            surroundings.enter()
            drawn.append([surroundings.diverted(draw)() for draw in (random.random, random.triangular, np.random.rand)])
    np.testing.assert_allclose(drawn, [[0] * 3, [1] * 3], atol=1e-3)


SEEN_0 = []


def local_digest(x):
    digest = hashlib.sha1()
    if x.sum() > 0:
        digest.update(b"x")
    return x * digest.digest()[0]


def computed_global(x):
    if x.sum() > 0:
        globals()[f"SEEN_{x.dim() - 1}"].append(1)
    count = len(globals()[f"SEEN_{x.dim() - 1}"])
    globals()[f"SEEN_{x.dim() - 1}"].clear()
    return x * count


def default_dtype(x):
    if x.sum() > 0:
        torch.set_default_dtype(torch.float64)
    third = torch.ones(1) / 3
    torch.set_default_dtype(torch.float32)
    return (third.double() - 1 / 3) * 1e9 + x


def environment(x):
    if x.sum() > 0:
        os.environ["EXPORTER_TEST_FLAG"] = "1"
    return x * int(os.environ.pop("EXPORTER_TEST_FLAG", "2"))


def attribute_of_torch(x):
    torch.test_factor = 2
    if x.sum() > 0:
        torch.test_factor = 3
    factor = torch.test_factor
    del torch.test_factor
    return x * factor


@pytest.mark.parametrize("function", [local_digest, computed_global, default_dtype, environment, attribute_of_torch])
def test_state_out_of_the_way_does_not_leak_between_sides(function):
    assert_right(function, torch.ones(3), -torch.ones(3))


def test_a_module_that_is_first_imported_in_the_trace(tmp_path, monkeypatch):
    (tmp_path / "late_counter.py").write_text(
        "import itertools, torch\nCALLS, IDS, ONE = [], itertools.count(1), torch.ones(1)\n"
        "def count():\n    CALLS.append(1)\n    return len(CALLS) + next(IDS)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def model(x, _):
        import late_counter

        if x.sum() > 0:
            late_counter.count()
        return x * late_counter.count()

    program = unverified(Holding(model), torch.ones(3))
    late = sys.modules.pop("late_counter")
    assert (program(torch.ones(1)).item(), program(-torch.ones(1)).item()) == (4, -2)
    assert (late.CALLS, next(late.IDS), type(late.ONE)) == ([], 1, torch.Tensor)


INTERRUPTED = []


def interrupt(*_):
    INTERRUPTED.append(time.time())


@pytest.mark.parametrize("cause", [lambda: gc.collect(0), lambda: signal.raise_signal(signal.SIGTERM)])
def test_what_interrupts_the_model_keeps_its_changes(cause):
    before, handler = len(INTERRUPTED), signal.signal(signal.SIGTERM, interrupt)
    gc.callbacks.append(interrupt)
    try:
        unverified(Holding(lambda x, _: (cause(), x + 1)[1]), torch.ones(3))
    finally:
        gc.callbacks.remove(interrupt)
        signal.signal(signal.SIGTERM, handler)
    assert len(INTERRUPTED) > before
    assert type(INTERRUPTED[-1]) is float


def test_a_compiled_setting_in_a_context_variable_does_not_hinder_loops():
    def summed(x):
        total = 0 * x.sum()
        for row in x:
            total = total + row
        return total

    def export():
        contextvars.ContextVar("settings").set(hashlib.sha1())
        assert_right(summed, torch.ones(3), torch.ones(5))

    contextvars.copy_context().run(export)
