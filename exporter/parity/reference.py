"""The conditions under which the eager model is run."""

from __future__ import annotations

import contextlib
import ctypes
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode


class NanWatch(TorchFunctionMode):
    """Notices a NaN anywhere in a run, also one that later steps hide."""

    seen = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_dense = isinstance(result, torch.Tensor) and result.layout == torch.strided and not result.is_nested
        if is_dense and "empty" not in getattr(func, "__name__", ""):
            self.seen = self.seen or bool(result.isnan().any())
        return result


@contextlib.contextmanager
def other_draws(count: int, tensors: Sequence[torch.Tensor]) -> Iterator[None]:
    for device in {torch.device("cpu"), *(tensor.device for tensor in tensors)}:
        for _ in range(count):
            torch.rand(17, device=device)
    yield


@contextlib.contextmanager
def python_draws(seed: int) -> Iterator[None]:
    """A file freezes Python's and NumPy's random numbers, which only shows if the model gets other ones."""
    random.seed(f"{seed} {random.random()}")
    np.random.seed(random.getrandbits(32))
    yield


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
    backends: Any = torch.backends
    switches = [backends.mkldnn.matmul, backends.mkldnn.conv]
    if torch.cuda.is_initialized():
        switches += [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    with contextlib.ExitStack() as stack:
        for switch in switches:
            if switch.fp32_precision in ("tf32", "bf16"):
                stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
                switch.fp32_precision = "ieee"
        yield


class Overdue(BaseException):
    """Not an Exception, so that the model's own handlers let it through."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """A `while` in the model need not end for values that it was never meant for."""
    thread = ctypes.c_ulong(threading.get_ident())
    timer = threading.Timer(seconds, ctypes.pythonapi.PyThreadState_SetAsyncExc, (thread, ctypes.py_object(Overdue)))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
