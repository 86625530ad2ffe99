import array
import collections
import contextvars
import functools
import hashlib
import importlib
import io
import itertools
import logging
import queue
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import torch

from exporter.errors import UnsupportedError
from exporter.python import holders
from exporter.python.snapshot import Snapshot


class Base:
    __slots__ = ("__hidden", "unset")

    def __init__(self):
        self.__hidden = 0

    def step(self):
        self.__hidden += 1
        self.unset = self.__hidden + hasattr(self, "unset")
        return self.unset


class Slotted(Base):
    __slots__ = ("other",)


class Shared:
    calls = 0
    history = []

    def step(self):
        type(self).calls += 1
        self.history.append(1)
        return Shared.calls, len(self.history)


def with_attribute():
    with_attribute.calls = getattr(with_attribute, "calls", 0) + 1
    return with_attribute.calls


def with_default(*, seen=[]):  # noqa: B006
    seen.append(1)
    return len(seen)


def bump(items):
    items[0] += 1
    return int(items[0])


def tag(owner):
    owner.calls = getattr(owner, "calls", 0) + 1
    return owner.calls


def rotate(table):
    table.move_to_end(next(iter(table)))
    return list(table)


# Each object, and a use of it that gives something else each time.
STATEFUL = {
    "array": (lambda: np.zeros(3), bump),
    "view": (lambda: np.zeros(6)[1::2], bump),
    "objects": (lambda: np.array([0, None]), bump),
    "bytearray": (lambda: bytearray(2), bump),
    "memoryview": (lambda: memoryview(bytearray(2)), bump),
    "array.array": (lambda: array.array("i", [0]), bump),
    "deque": (lambda: collections.deque([0]), bump),
    "Counter": (collections.Counter, bump),
    "long list": (lambda: ["a"] * 2000, lambda words: words.insert(0, words.pop(0) + "a") or words[0]),
    "OrderedDict": (lambda: collections.OrderedDict(a=1, b=1, c=1), rotate),
    "set": (lambda: {-1}, lambda items: items.add(len(items)) or len(items)),
    "queue": (queue.Queue, lambda items: items.put(1) or items.qsize()),
    "StringIO": (io.StringIO, lambda text: text.write("a") and text.getvalue()),
    "local": (threading.local, tag),
    "context": (lambda: contextvars.ContextVar("v", default=0), lambda v: v.set(v.get() + 1) and v.get()),
    "Random": (lambda: random.Random(0), random.Random.random),
    "Generator": (lambda: np.random.default_rng(0), lambda rng: rng.random()),
    "RandomState": (lambda: np.random.RandomState(0), lambda rng: rng.randn()),
    "torch.Generator": (torch.Generator, lambda rng: torch.rand((), generator=rng).item()),
    "slots": (Slotted, Slotted.step),
    "weak proxy": (lambda: weakref.proxy(with_default), tag),
    "class": (Shared, lambda shared: shared.step()),
    "function": (lambda: with_attribute, lambda function: function()),
    "kwdefaults": (lambda: with_default, lambda function: function()),
    "tensor attribute": (lambda: torch.ones(1), tag),
    "requires_grad": (lambda: torch.ones(1), lambda x: x.requires_grad_(not x.requires_grad).requires_grad),
    "count": (itertools.count, next),
    "count by steps": (lambda: itertools.count(0.5, 2), next),
    "list iterator": (lambda: iter([1, 2]), lambda items: next(items, None)),
    "dict iterator": (lambda: iter({1: 0, 2: 0}), next),
    "enumerate": (lambda: enumerate("aaa"), next),
    "zip": (lambda: zip(*[iter(range(9))] * 2), next),
    "map": (lambda: map(str, itertools.count()), next),
}
if sys.version_info < (3, 14):
    STATEFUL["cycle"] = (lambda: itertools.cycle("abc"), next)


@pytest.mark.parametrize("name", STATEFUL)
def test_state_is_seen_and_restored(name):
    make, use = STATEFUL[name]
    model = types.SimpleNamespace(state=make())
    original, snapshot = model.state, Snapshot(model, use)
    with snapshot.restoring():
        assert not snapshot.changes()
        first = use(model.state)
        for _ in range(2):
            region = Snapshot(within=snapshot)
            second = use(model.state)
            assert second != first
            assert region.restore()
            assert not region.stuck
            assert use(model.state) == second
            snapshot.restore()
            assert use(model.state) == first
    assert model.state is original
    with snapshot.restoring():
        assert use(model.state) == first


def counting():
    yield from range(9)


@pytest.mark.parametrize("make", [counting, itertools.count, lambda: enumerate("ab"), lambda: iter({1, 2})])
def test_what_cannot_be_put_back_is_reported(make):
    items = make()
    snapshot = Snapshot(items)
    assert not snapshot.restore()
    next(items)
    assert snapshot.restore()
    assert snapshot.stuck


def test_a_compiled_queue_is_seen_to_change_and_not_tampered_with():
    items = queue.SimpleQueue()
    snapshot = Snapshot(items)
    items.put(1)
    assert snapshot.restore()
    assert snapshot.stuck
    assert items.get_nowait() == 1


def test_a_file_is_wound_back(tmp_path):
    (tmp_path / "lines").write_text("a\nb\n")
    with open(tmp_path / "lines") as file:
        with Snapshot(file).restoring():
            next(file)
        assert file.readline() == "a\n"


def test_a_generator_that_the_model_holds_is_not_advanced():
    model = types.SimpleNamespace(steps=counting())
    with pytest.raises(UnsupportedError, match="advances a generator"), Snapshot(model).restoring():
        next(model.steps)
    assert next(model.steps) == 0


def test_objects_of_the_process_are_left_alone():
    logger = logging.getLogger("snapshot")
    snapshot = Snapshot(logger, threading.Lock(), sys.stdout, hashlib.md5())
    logger.info("fills the logger's cache of levels")
    assert not snapshot.changes()


def test_globals_of_an_installed_package_are_restored_and_its_imports_stay(tmp_path, monkeypatch):
    package = tmp_path / "site-packages" / "installed"
    package.mkdir(parents=True)
    (package / "config.py").write_text("SCALE = 1\nSEEN = []\nPLUGINS = {'first': None}\n")
    (package / "plugin.py").write_text("from . import config\ndef plugin(): pass\nconfig.PLUGINS['late'] = plugin\n")
    (package / "__init__.py").write_text(
        "from . import config\n"
        "def run():\n"
        "    from . import plugin\n"
        "    config.SCALE *= 2\n"
        "    config.NEW = config.SEEN.append(config.PLUGINS['late'])\n"
    )
    monkeypatch.syspath_prepend(package.parent)
    installed = importlib.import_module("installed")
    with Snapshot(installed.run).follow_all().restoring():
        installed.run()
    assert (installed.config.SCALE, installed.config.SEEN, hasattr(installed.config, "NEW")) == (1, [], False)
    assert installed.config.PLUGINS["late"] is installed.plugin.plugin


@pytest.mark.parametrize("size", [None, 2])
def test_a_cache_keeps_its_old_entries_and_loses_new_objects(size):
    table = functools.lru_cache(size)(torch.zeros)
    old = table(1)
    with Snapshot(table).restoring():
        new = table(2)
    assert table(1) is old
    assert table(2) is not new


def test_a_region_does_not_read_what_has_not_changed(monkeypatch):
    words = [str(number) for number in range(5000)]
    model = types.SimpleNamespace(words=words, ids=dict.fromkeys(words), layers=[{"k": k} for k in range(99)])
    snapshot, read, contents = Snapshot(model), [], holders.contents
    monkeypatch.setattr(holders, "contents", lambda holder: read.append(holder) or contents(holder))
    region = Snapshot([model], within=snapshot)
    model.layers[5]["k"] = None
    assert [holder for holder, _ in region.restore().values()] == [{"k": 5}]
    assert len(read) < 5
