"""Between the model's objects (tensors, numbers, lists) and the tracer's (slots, expressions, tuples)."""

from __future__ import annotations

from typing import Any, NoReturn

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Value
from exporter.tracer.core import shared_arrays, values
from exporter.tracer.core.context import Context
from exporter.tracer.core.slots import Content, Slot, add_may_alias, real_layout
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.tensor import TracedTensor
from shape_inference import torch_private

HOLDS_SPARSE = "the model holds a sparse tensor"
"""Among the plain lines once it is known, so that `exporter.sparse` looks into each call."""


def to_tensor(ctx: Context, slot: Slot) -> TracedTensor:
    ctx.has_complex |= slot.content.value.dtype.is_complex
    return TracedTensor(slot, ctx.session)


def to_slot(ctx: Context, x: torch.Tensor | Slot | float) -> Slot:
    """The slot of a tensor; a number gets a new one."""
    if ctx.autograd and isinstance(x, torch.Tensor):
        ctx.autograd.require_no_history(x)
    return slot_of(ctx, x)


def slot_of(ctx: Context, x: torch.Tensor | Slot | float) -> Slot:
    """`to_slot`, for a use through which no gradient flows."""
    if isinstance(x, torch.Tensor):
        return proxy_of(ctx, x).slot
    return x if isinstance(x, Slot) else values.scalar(ctx, numbers.expression(x))


def read(ctx: Context, x: torch.Tensor | Slot | float) -> Content:
    return ctx.memory.read(slot_of(ctx, x))


def placeholder_like(ctx: Context, like: torch.Tensor | float) -> Slot:
    """A slot of the same type as a tensor or number, for a path on which it is never read."""
    if isinstance(like, torch.Tensor):
        return values.placeholder(ctx, to_slot(ctx, like))
    return values.scalar(ctx, like.__class__(0))


def proxy_of(ctx: Context, tensor: torch.Tensor) -> TracedTensor:
    """The tensor itself if this export made it. Any other is captured as a constant, once."""
    if isinstance(tensor, TracedTensor) and tensor.session is ctx.session:
        return tensor
    if id(tensor) not in ctx.captured:
        ctx.captured[id(tensor)] = tensor, to_tensor(ctx, _capture(ctx, tensor))
    return ctx.captured[id(tensor)][1]


def _capture(ctx: Context, tensor: torch.Tensor) -> Slot:
    real = tensor.slot.content.real if isinstance(tensor, TracedTensor) else tensor
    name = ctx.session.tensor_names.get(id(tensor), "")
    if torch_private.is_transformed(real):
        raise UnsupportedError(
            f"{ctx.origin} uses a tensor of vmap or another transform of torch.func where that cannot be traced. "
            "Return it from the transformed function first."
        )
    if real.is_quantized:
        raise UnsupportedError(
            f"{name or 'A tensor'} is quantised, and cannot be a result of the model"
            f"{f' or be used at {ctx.origin}' if ctx.origin.file else ''}. Call dequantize() on it first."
        )
    if real.layout in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        if HOLDS_SPARSE not in ctx.plan.plain_lines:
            ctx.plan.plain_lines.add(HOLDS_SPARSE)
            ctx.retracer.now(HOLDS_SPARSE)
        raise UnsupportedError(
            f"{name or 'A tensor'} is sparse, and cannot be a result of the model"
            f"{f' or be used at {ctx.origin}' if ctx.origin.file else ''}. Call to_dense() on it first."
        )
    if real.is_meta or real.is_nested or real.layout != torch.strided:
        raise UnsupportedError(
            f"{name or 'A tensor'} at {ctx.origin} is sparse by blocks, nested or on the meta device. "
            "Load the weights into ordinary dense tensors before the export."
        )
    real = real.detach().resolve_conj()
    is_shared = shared_arrays.has_foreign_memory(real)
    if is_shared and not name and tensor not in ctx.session.snapshot:  # as from `frombuffer`, which no mode sees
        slot = shared_arrays.fresh_constant(ctx, real)
    else:
        slot = Slot(Content(Value.of(real, name) if name else ctx.recorder.constant(real), real), real_layout(real))
        if is_shared:
            shared_arrays.watch(ctx, slot, real)
    slot.born = -1  # older than any checkpoint
    _share_storage(ctx, slot, ctx.captured_by_storage.setdefault(torch_private.storage_identity(real), []))
    return slot


def _share_storage(ctx: Context, slot: Slot, others: list[Slot]) -> None:
    """Tensors of the model that overlap are separate constants, which is right only until one is written."""

    def refuse() -> NoReturn:
        raise UnsupportedError(
            f"{ctx.origin} reads one of the model's tensors after a write to another that shares its "
            "memory. Give each its own memory with .clone(), or take the view inside forward."
        )

    if others:
        add_may_alias(slot, others, refuse)
        if any(other in ctx.memory.journals[0].contents or other.value.constant is None for other in others):
            slot.content = slot.content._replace(stale=refuse)
    others.append(slot)


def from_model(ctx: Context, x: Any) -> Any:
    """An argument with slots, expressions and tuples in place of its tensors, symbolic numbers and lists."""
    kind = type(x)
    if kind is int or kind is float:
        return ctx.sentinels.redeem(x) if ctx.sentinels.issued else x
    if isinstance(x, torch.Tensor):
        return proxy_of(ctx, x).slot
    if kind is list or kind is tuple or kind is torch.Size:
        return tuple([from_model(ctx, item) for item in x])
    if kind is complex or (kind is torch.dtype and x.is_complex):
        ctx.has_complex = True
    return numbers.expression(x)


def to_model(ctx: Context, x: object) -> Any:
    """The reverse of `from_model`."""
    if type(x) is Slot:
        return to_tensor(ctx, x)
    if isinstance(x, tuple | list):
        return [to_model(ctx, item) for item in x]
    return numbers.wrap(x)
