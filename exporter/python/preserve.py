"""Running a model eagerly without leaving a mark on it or on the process."""

from __future__ import annotations

import contextlib
import functools
import random
from collections.abc import Iterator
from typing import Any

import numpy
import torch

from exporter.python.snapshot import Snapshot
from shape_inference import torch_private


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    with torch_private.dispatch_off(), torch_private.torch_function_off():
        gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        states = random.getstate(), numpy.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        with torch_private.dispatch_off(), torch_private.torch_function_off():
            random.setstate(states[0])
            numpy.random.set_state(states[1])
            torch.set_rng_state(states[2])
            torch.cuda.set_rng_state_all(gpus)


class _CopyOnWrite(torch_private.DispatchMode):
    """Copies the storage of a watched tensor just before the first write to it."""

    supports_higher_order_operators = True

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        super().__init__()
        self._watched = {torch_private.storage_identity(tensor) for tensor in tensors}
        self.copies: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []

    def __torch_dispatch__(self, op: Any, _: object, args: Any = (), kwargs: Any = None) -> object:
        kwargs = kwargs or {}
        if not isinstance(op, torch_private.OpOverload):
            if torch.compiler.is_dynamo_compiling():  # `cond` has started Dynamo, which cannot follow a mode
                return op(*args, **kwargs)
            # `cond` and its relatives run outside the mode, so the functions that they call must enter it again.
            return op(*map(self._watching, args), **kwargs)
        for position, name in _written_arguments(op):
            target = args[position] if position < len(args) else kwargs.get(name)
            for tensor in target if isinstance(target, list | tuple) else [target]:
                self._copy_if_watched(tensor)
        return torch_private.with_conjugates(op, *args, **kwargs)

    def _copy_if_watched(self, tensor: torch.Tensor) -> None:
        if _has_storage(tensor) and (identity := torch_private.storage_identity(tensor)) in self._watched:
            self._watched.remove(identity)
            self.copies.append((tensor.untyped_storage(), tensor.untyped_storage().clone()))

    def _watching(self, argument: object) -> object:
        if not callable(argument) or isinstance(argument, torch_private.OpOverload):
            return argument

        def watched(*args: object, **kwargs: object) -> object:
            with self:
                return argument(*args, **kwargs)

        return watched


@functools.cache
def _written_arguments(op: Any) -> list[tuple[int, str]]:
    """Batch norm updates its running statistics without saying so in its schema."""
    arguments = enumerate(torch_private.schema(op).arguments)
    return [
        (i, a.name) for i, a in arguments if a.name.startswith("running_") or (a.alias_info and a.alias_info.is_write)
    ]


def _has_storage(tensor: Any) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided


@contextlib.contextmanager
def preserved(*roots: Any) -> Iterator[None]:
    """Run a model eagerly, then restore its attributes, its containers, the tensors that it wrote and the RNG."""
    snapshot = Snapshot(*roots)
    tensors = [(tensor, tensor.data) for tensor in snapshot.tensors if _has_storage(tensor)]
    guard = _CopyOnWrite([tensor for tensor, _ in tensors])
    try:
        with random_state_kept(), torch_private.uncompiled(), guard:
            yield
    finally:
        snapshot.restore()
        for storage, copy in guard.copies:
            if storage.nbytes() != copy.nbytes():
                storage.resize_(copy.nbytes())
            storage.copy_(copy)
        for tensor, data in tensors:
            if tensor.dtype != data.dtype or not tensor.is_set_to(data):
                tensor.data = data
