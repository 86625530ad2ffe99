"""Running a model eagerly without leaving a mark on it or on the process."""

from __future__ import annotations

import contextlib
import functools
import pickle
import random
import signal
import threading
from collections.abc import Callable, Iterator
from typing import TypeGuard

import numpy
import torch

from exporter.ir.operators import in_schema_order, is_draw, signature
from exporter.python.eager_mode import Args, EagerMode, Kwargs
from exporter.python.mutation import declared_writes, undeclared_writes
from exporter.python.snapshot import Snapshot
from shape_inference import torch_private
from shape_inference.torch_private import OpOverload

Observer = Callable[[OpOverload, Args, object], None]
"""Is told of each operator, with its positional arguments and its result."""


@contextlib.contextmanager
def preserved(model: object = None, observe: Observer | None = None) -> Iterator[Watch]:
    """Runs a model eagerly, then restores its objects, the tensors that it wrote and PyTorch's generators."""
    backup = Backup(model, observe)
    try:
        with torch_random_kept(lambda: backup.watch.drew), torch_private.uncompiled(), backup.watch:
            yield backup.watch
    finally:
        backup.restore()


class Backup:
    """What a model can reach. Of a tensor's elements it covers only the writes made under `watch`.

    An earlier `Snapshot` in the model's place saves walking its objects again.
    """

    def __init__(self, model: object, observe: Observer | None = None) -> None:
        snapshot = (model if isinstance(model, Snapshot) else Snapshot(model)).follow_all()
        self._undo = contextlib.ExitStack()
        self._undo.enter_context(snapshot.restoring())
        self._tensors = [(tensor, tensor.data) for tensor in snapshot.tensors if _has_storage(tensor)]
        self.watch = Watch([tensor for tensor, _ in self._tensors], observe)

    def restore(self) -> None:
        with uninterrupted():
            self._undo.close()
            for storage, copy in self.watch.copies:
                if storage.nbytes() != copy.nbytes():
                    storage.resize_(copy.nbytes())
                storage.copy_(copy)
            for tensor, data in self._tensors:
                if tensor.is_quantized or tensor.dtype != data.dtype or not tensor.is_set_to(data):
                    tensor.data = data


class Watch(EagerMode):
    """Copies a tensor's storage just before the first write to it, and notes whether random numbers are drawn."""

    def __init__(self, tensors: list[torch.Tensor], observe: Observer | None) -> None:
        super().__init__()
        self._watched = {torch_private.storage_identity(tensor) for tensor in tensors}
        self._observe = observe
        self.copies: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []
        self.drew = False

    def call(self, op: OpOverload, args: Args, kwargs: Kwargs) -> object:
        written, may_draw = _effects(op)
        for position, name in written:
            target = args[position] if position < len(args) else kwargs.get(name)
            for tensor in target if isinstance(target, list | tuple) else [target]:
                self._copy_if_watched(tensor)
        if may_draw and is_draw(op, in_schema_order(op, args, kwargs)):
            self.drew = True
        result = super().call(op, args, kwargs)
        if self._observe:
            self._observe(op, args, result)
        return result

    def _copy_if_watched(self, tensor: object) -> None:
        if _has_storage(tensor) and (identity := torch_private.storage_identity(tensor)) in self._watched:
            self._watched.remove(identity)
            self.copies.append((tensor.untyped_storage(), tensor.untyped_storage().clone()))


@functools.cache
def _effects(op: OpOverload) -> tuple[list[tuple[int, str]], bool]:
    """The position and name of each argument that an operator writes, and whether it may draw random numbers."""
    names = signature(op).names
    written = [(position, names[position]) for position in (*declared_writes(op), *undeclared_writes(op))]
    return written, torch.Tag.nondeterministic_seeded in op.tags


def _has_storage(tensor: object) -> TypeGuard[torch.Tensor]:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C until the end, for work that must not be left half done."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    pressed: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)


@contextlib.contextmanager
def random_state_kept(drew: Callable[[], bool]) -> Iterator[None]:
    """Both of `python_random_kept` and `torch_random_kept`."""
    with python_random_kept(), torch_random_kept(drew):
        yield


@contextlib.contextmanager
def python_random_kept(on_change: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Rewinds Python's and NumPy's global generators, unless there is another thread, whose numbers would repeat."""
    was_alone, before = is_only_thread(), python_generators()
    try:
        yield
    finally:
        if python_generators() != before:
            on_change()
            if was_alone and is_only_thread():
                python_state, numpy_state = pickle.loads(before)
                random.setstate(python_state)
                numpy.random.set_state(numpy_state)


def python_generators() -> bytes:
    """The state of Python's and NumPy's global generators."""
    return pickle.dumps((random.getstate(), numpy.random.get_state(legacy=False)))


@contextlib.contextmanager
def torch_random_kept(drew: Callable[[], bool]) -> Iterator[None]:
    """Rewinds PyTorch's generators. Beside another thread, it does so only if this one `drew` or set the seed."""
    with torch_private.dispatch_off(), torch_private.torch_function_off():
        gpu_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        seed, state = torch.initial_seed(), torch.get_rng_state()
    try:
        yield
    finally:
        if is_only_thread() or drew() or torch.initial_seed() != seed:
            with torch_private.dispatch_off(), torch_private.torch_function_off():
                torch.set_rng_state(state)
                torch.cuda.set_rng_state_all(gpu_states)


def is_only_thread() -> bool:
    return threading.active_count() == 1
