"""The eager model as the standard that a file is held against, and the conditions under which it is run."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeGuard

import torch
from torch.overrides import TorchFunctionMode

from exporter.errors import UnsupportedError
from exporter.model.flat_model import Context, FlatModel, ModelError
from exporter.model.signature import output_name
from exporter.parity import functions
from exporter.parity.comparisons import Sighting, Sightings
from exporter.parity.side_effects import NewEffect, SideEffects
from exporter.python.eager_mode import Args, Kwargs

Tensors = list[torch.Tensor]
Setting = Callable[[], Context]
"""Makes a context for one run of the model."""

_SPARE_SECONDS = 2
_SLOWDOWN = 100
"""How many times longer than the example a run may take whose every function is intercepted."""


class Overdue(BaseException):
    """The model did not finish in time. It is no Exception, so that the model's own handlers let it through."""


NO_ANSWER = (ModelError, UnsupportedError, Overdue, NewEffect)
"""The ways in which the model may fail on an input that the user did not give."""


class Answer(NamedTuple):
    """What PyTorch returned for one input, and what it did on the way."""

    outputs: dict[str, torch.Tensor]
    seconds: float
    drew: bool
    """Whether it drew from PyTorch's generators."""
    comparisons: list[Sighting]


class Reference:
    """Runs the untouched model. `seconds` is the longest that it took for an input that the user gave."""

    def __init__(self, model: FlatModel) -> None:
        self.model = model
        self.seconds = 0.0
        self._effects = SideEffects()

    def run(
        self, tensors: Tensors, *contexts: Context, thresholds: Sequence[float] | None = None, is_given: bool = False
    ) -> Answer:
        """With `thresholds`, against which numbers read from tensors are held, it also notes the comparisons.

        Only for an input that the user has given may the model have side effects that it has not had before.
        """
        started, copies = time.perf_counter(), self.model.copies(tensors)
        sightings = None if thresholds is None else Sightings(copies, thresholds)
        watched = self._effects.watched(allow_new=is_given)
        try:
            outputs, drew = self.model.eager_on(copies, [*contexts, watched], sightings)
        except ModelError as error:
            if contexts or not is_given or not self.model.turns_to_grad_mode(error):
                raise
            return self.run(tensors, thresholds=thresholds, is_given=True)
        named = {output_name(path): tensor for path, tensor in outputs.items()}
        return Answer(named, time.perf_counter() - started, drew, sightings.found if sightings else [])

    def rerun(self, tensors: Tensors, *contexts: Context) -> Answer | None:
        """None if the model fails under these contexts. A loop that waits for convergence may not end once shaken."""
        try:
            return self.run(tensors, time_limit(_SPARE_SECONDS + _SLOWDOWN * self.seconds), *contexts)
        except NO_ANSWER:
            return None

    def meets_nan(self, tensors: Tensors) -> bool:
        """Whether a NaN arises anywhere in the run, even one that later steps hide."""
        watch = _NanWatch()
        self.rerun(tensors, watch)
        return watch.seen

    def has_fast_path(self) -> bool:
        return any(isinstance(module, torch.nn.TransformerEncoder) for module in self.model.root.modules())


class FunctionMode(TorchFunctionMode):
    """A mode that is handed each of PyTorch's functions that the model calls."""

    def call(self, function: Callable[..., object], args: Args, kwargs: Kwargs) -> object:
        raise NotImplementedError

    def __torch_function__(
        self, func: Callable[..., object], types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        return self.call(func, args, kwargs or {})


class _NanWatch(FunctionMode):
    seen = False

    def call(self, function: Callable[..., object], args: Args, kwargs: Kwargs) -> object:
        result = function(*args, **kwargs)
        if not self.seen and is_dense(result) and functions.name_of(function) not in functions.UNINITIALISED:
            self.seen = (result.is_floating_point() or result.is_complex()) and bool(result.isnan().any())
        return result


def is_dense(value: object) -> TypeGuard[torch.Tensor]:
    """Whether this is a tensor that ordinary arithmetic works on."""
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return False
    is_8_bit_float = value.is_floating_point() and value.element_size() == 1
    return not (value.is_nested or value.is_quantized or value.is_meta or is_8_bit_float)


@contextlib.contextmanager
def without_fast_path() -> Iterator[None]:
    enabled = torch.backends.mha.get_fastpath_enabled()
    try:
        torch.backends.mha.set_fastpath_enabled(False)
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """By default PyTorch convolves in TF32 on CUDA, which is further from the truth than the file may be."""
    backends = torch.backends
    switches = [backends.mkldnn.matmul, backends.mkldnn.conv]  # type: ignore[attr-defined]
    cudnn = []
    if torch.cuda.is_initialized():
        cudnn = [backends.cudnn.conv, backends.cudnn.rnn]  # type: ignore[attr-defined]
        switches += [backends.cuda.matmul, *cudnn]
    with contextlib.ExitStack() as stack:
        if cudnn and all(switch.fp32_precision == "tf32" for switch in cudnn):
            stack.callback(setattr, backends.cudnn, "allow_tf32", True)
            backends.cudnn.allow_tf32 = False  # `cudnn.flags` raises if this older switch disagrees with the newer two
        for switch in switches:
            if switch.fp32_precision in ("tf32", "bf16"):
                stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
                switch.fp32_precision = "ieee"
        yield


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises `Overdue` in this thread: a `while` in the model need not end for values that it was never meant for."""
    thread, finished = ctypes.c_ulong(threading.get_ident()), threading.Event()

    def watch() -> None:
        wait = seconds
        while not finished.wait(wait):  # again and again, since a bare `except` swallows it
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Overdue))
            wait = 1

    watchdog = threading.Thread(target=watch, daemon=True)
    try:
        watchdog.start()
        yield
    finally:
        finished.set()
        watchdog.join()
