"""The function mode that stands above the tracer's, and keeps from it what autograd and `torch.func` have to see."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from exporter.gradients import transforms
from exporter.gradients.history import History, can_have_history
from exporter.python.eager_mode import Args, Kwargs
from exporter.tracer.core import twins
from exporter.tracer.core.context import Context
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.dispatch.substitutes import FINDERS
from exporter.tracer.proxies.sequences import SymbolicList
from exporter.tracer.proxies.tensor import TracedTensor
from shape_inference import torch_private

_SUBSCRIPTS = (Tensor.__getitem__, Tensor.__setitem__)
_HOOKS = (Tensor.register_hook, Tensor.retain_grad, Tensor.detach_)
BACKWARD_PASSES = (torch.autograd.grad, torch.autograd.backward, Tensor.backward)
MAKING_LEAVES = (Tensor.requires_grad_, Tensor.requires_grad.__set__)  # type: ignore[attr-defined]
QUESTIONS = frozenset(getattr(Tensor, name).__get__ for name in ("requires_grad", "grad_fn", "is_leaf"))
"""Their answers are wrong below autograd, but only in a model that has turned grad mode on."""
_ABOUT_THE_OBJECT = (*_HOOKS, *MAKING_LEAVES, *QUESTIONS)
_FROM_DATA = (torch.tensor, torch.asarray, Tensor.new_tensor)


class Functions(TorchFunctionMode):
    def __init__(self, ctx: Context, history: History, undo: contextlib.ExitStack) -> None:
        """`undo` is closed at the end of the run, and takes the model's hooks off its own tensors."""
        super().__init__()
        self._ctx, self._history, self._undo = ctx, history, undo

    @acts_for_model
    def __torch_function__(
        self, func: Callable[..., Any], types: Sequence[type], args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        kwargs, history = kwargs or {}, self._history
        leaves = torch_private.tree_flatten((args, kwargs), is_leaf=lambda x: isinstance(x, SymbolicList))[0]
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        if func in BACKWARD_PASSES:
            return func(*args, **kwargs)
        if isinstance(func, torch_private.HigherOrderOperator):  # such as a `Function` under a transform
            with history.running(is_native=True):
                return func(*args, **kwargs)
        for substitute in filter(None, (find(func, types) for find in FINDERS)):
            with self:  # the tracer's mode would trace it without this one
                if (result := substitute(func, *args, **kwargs)) is not NotImplemented:
                    return result
        if func in _SUBSCRIPTS and (found := _last_varying_index(tensors[0], args[1])):
            axis, index, rest = found
            row = self.__torch_function__(Tensor.select, types, (args[0], axis, index))
            return self.__torch_function__(func, types, (row, rest, *args[2:]))
        if func in _HOOKS:
            history.note_change(tensors[0])
        if func in MAKING_LEAVES:
            history.settle_rank(tensors[0])
        if func in _ABOUT_THE_OBJECT and isinstance(tensors[0], TracedTensor) and tensors[0].slot.twin:
            self._ctx.memory.read(tensors[0].slot)
            if func not in QUESTIONS:
                twins.leave_twins_behind(self._ctx.memory, tensors[0].slot)
        with torch_private.torch_function_off(), history.running(is_native=True):
            if any(map(torch_private.is_transformed, tensors)):
                return transforms.call(history, func, args, kwargs)
            if func in _SUBSCRIPTS and can_have_history(tensors[0]):
                return func(*args, **kwargs)
        with history.running(is_native=self._ctx.interception.is_native or torch_private.is_in_transform()):
            result = func(*args, **kwargs)
        if func is Tensor.register_hook and not isinstance(tensors[0], TracedTensor):
            self._undo.callback(result.remove)
        return result.requires_grad_() if func in _FROM_DATA and kwargs.get("requires_grad") else result


def _last_varying_index(x: Tensor, subscript: object) -> tuple[int, int, tuple[object, ...]] | None:
    """PyTorch's own subscripts need plain integers. Gives the axis of one that varies, it, and the other parts."""
    parts = subscript if type(subscript) is tuple else (subscript,)
    found = [at for at, part in enumerate(parts) if isinstance(part, torch.SymInt)]
    if not found or not can_have_history(x) or any(isinstance(part, list | numpy.ndarray) for part in parts):
        return None
    before, after = parts[: found[-1]], parts[found[-1] + 1 :]
    is_from_end = any(part is Ellipsis for part in before)
    axis = -1 - sum(map(_width, after)) if is_from_end else sum(map(_width, before))
    return axis, parts[found[-1]], (*before, *after)


def _width(part: object) -> int:
    """How many axes it subscripts."""
    if isinstance(part, Tensor) and part.dtype in (torch.bool, torch.uint8):
        return part.dim()
    return 0 if part is None or isinstance(part, bool) else 1
