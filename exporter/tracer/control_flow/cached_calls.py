"""Calls of an `lru_cache` with a size that varies. No key can hold one, so the function behind the cache is traced."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from exporter.python.caches import LRU_CACHE
from exporter.python.objects import ATOMS
from exporter.python.snapshot import Snapshot
from exporter.tracer.core import twins
from exporter.tracer.core.context import Context, active, handle
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.slots import OnConflict, Slot, Twin, add_may_alias
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.convert import to_slot


def is_cached(function: object) -> bool:
    return type(function.__func__ if type(function) is types.MethodType else function) is LRU_CACHE


def _leaves(item: object) -> list[object]:
    return [leaf for part in item for leaf in _leaves(part)] if isinstance(item, tuple) else [item]


@acts_for_model
def call(function: Any, /, *args: object, **kwargs: object) -> object:
    """Goes past the cache unless the model could tell: by effects, by random numbers, or by changing the result."""
    if type(function) is types.MethodType:
        function, args = function.__func__, (function.__self__, *args)
    ctx, site = active.context, ("cache", function.__wrapped__)
    varies = any(map(numbers.is_symbolic, _leaves((*args, *kwargs.values()))))
    if ctx is None or not varies or site in ctx.plan.plain_lines:
        return function(*args, **kwargs)

    def use_the_cache() -> NoReturn:
        ctx.plan.plain_lines.add(site)
        ctx.retracer.now("a cached function does more than compute its result")

    before, draws = Snapshot(function, args, kwargs, within=ctx.session.snapshot), ctx.recorder.draws
    result = function.__wrapped__(*args, **kwargs)
    tensors = [leaf for leaf in _leaves(result) if type(leaf) not in ATOMS and not numbers.is_symbolic(leaf)]
    if before.changes() or ctx.recorder.draws != draws or not all(isinstance(x, torch.Tensor) for x in tensors):
        use_the_cache()
    for tensor in tensors:
        handle(_share_with_earlier_results, function, tensor, use_the_cache)
    return result


def _share_with_earlier_results(
    ctx: Context, function: Callable[..., object], tensor: torch.Tensor, on_conflict: OnConflict
) -> None:
    """Two calls may have equal keys. A slot that stands for the cache's entries goes stale if a result is written."""
    slot = to_slot(ctx, tensor)
    entries = ctx.recorder.once(("cache", function), lambda: Slot(slot.content._replace(base_value=None)))
    if entries.content.stale:
        on_conflict()
    twins.mark_twins([slot], Twin(on_conflict))
    for owner in slot.owners():
        add_may_alias(owner, [entries], on_conflict)
