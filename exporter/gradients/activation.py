"""Notices that a model differentiates, and has it traced again with autograd on."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from exporter.gradients import batching, flex_attention, layers, replacements, running_product  # noqa: F401  (forms)
from exporter.gradients.functions import BACKWARD_PASSES, MAKING_LEAVES, QUESTIONS, Functions
from exporter.gradients.history import History
from exporter.gradients.recording import Recording
from exporter.gradients.results import Results
from exporter.python.grad_mode import lacks_grad_mode
from exporter.tracer.core.context import Context, active, current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.dispatch.substitutes import FINDERS, Function
from exporter.tracer.driver import FlatCall
from exporter.tracer.patches import Patches
from exporter.tracer.proxies.tensor import TracedTensor
from shape_inference import torch_private

_DIFFERENTIATING = frozenset(
    {*BACKWARD_PASSES, Tensor.register_hook, Tensor.retain_grad, torch_private.start_legacy_vmap}
)


def _find(function: Function, _: Sequence[type]) -> Function | None:
    ctx = current()
    if ctx.autograd:
        return None
    ctx.has_enabled_grad |= torch.is_grad_enabled()
    if function in _DIFFERENTIATING or torch_private.is_in_transform() or torch_private.is_in_dual_level():
        return _start_again
    if function in MAKING_LEAVES:
        return _make_leaf
    return _answer if ctx.has_enabled_grad and function in QUESTIONS else None


def _make_leaf(function: Function, x: Tensor, *_: object, **__: object) -> object:
    """A change to one of two proxies that may be one tensor is only followed together with gradients."""
    return _start_again() if isinstance(x, TracedTensor) and x.slot.twin else NotImplemented


def _answer(question: Function, x: Tensor) -> object:
    return _start_again() if isinstance(x, TracedTensor) else NotImplemented


def _start_again(*_: object, **__: object) -> NoReturn:
    ctx = current()
    ctx.plan.differentiates = True
    ctx.retracer.now("the model differentiates or maps a function")


FINDERS.insert(0, _find)


def followed(call: FlatCall) -> FlatCall:
    """`call`, with its gradients traced. It runs without grad mode unless it fails for want of that."""

    @acts_for_model
    def with_gradients(*inputs: Tensor) -> Sequence[Tensor | float]:
        ctx = active.context
        if ctx is None:
            return _eagerly(call, inputs)
        with _early_replacements(ctx):
            if not ctx.plan.differentiates:
                return call(*inputs)
            with _differentiating(ctx):
                return call(*inputs)

    return with_gradients


@acts_for_model
def _eagerly(call: FlatCall, inputs: Sequence[Tensor]) -> Sequence[Tensor | float]:
    try:
        return call(*(x.clone() for x in inputs))
    except RuntimeError as error:
        if not lacks_grad_mode(error):
            raise
    with torch.enable_grad():
        return call(*inputs)


@contextlib.contextmanager
def _differentiating(ctx: Context) -> Iterator[None]:
    history, patches = History(ctx), Patches()
    with contextlib.ExitStack() as stack:
        stack.callback(patches.undo)
        replacements.install(patches)
        stack.enter_context(torch.set_grad_enabled(ctx.plan.needs_grad_mode))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(batching.rules())
        stack.enter_context(Results(history))
        stack.enter_context(Recording(ctx, history))
        stack.enter_context(Functions(ctx, history, stack))
        patches.replace(
            torch_private.run_backward, functools.partial(_backward, history, torch_private.function_modes())
        )
        stack.callback(setattr, ctx, "autograd", None)
        ctx.autograd = history
        try:
            yield
        except RuntimeError as error:
            if not ctx.plan.needs_grad_mode and lacks_grad_mode(error):
                ctx.plan.needs_grad_mode = True
                ctx.retracer.now("the model needs grad mode")
            raise


@acts_for_model
def _backward(
    history: History,
    modes: Sequence[TorchFunctionMode],
    outputs: object,
    grads: object,
    keeps_graph: bool,
    *args: object,
    **options: object,
) -> object:
    """Keeps the graph whatever the model asks, since a replay goes through it again. Hooks run under `modes`."""
    if options["accumulate_grad"]:
        history.forbid_replay("the `grad` of tensors")
    with torch_private.under_function_modes(modes), history.running(is_native=True, is_general=True):
        return torch_private.autograd_engine.run_backward(outputs, grads, True, *args, **options)


@contextlib.contextmanager
def _early_replacements(ctx: Context) -> Iterator[None]:
    """These would stop a trace, or pin an axis, before it shows that the model differentiates."""
    module, patches = sys.modules.get(flex_attention.MODULE), Patches()
    try:
        patches.wrap(torch.autograd.grad, replacements.of_all_rows)
        if module is not None:
            patches.replace(module.flex_attention, flex_attention.flex_attention)
        yield
    finally:
        patches.undo()
        if module is None and flex_attention.MODULE in sys.modules:
            ctx.retracer.now("the model has loaded flex_attention")
