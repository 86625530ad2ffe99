"""Checks stay clear of the cache, since any node between it and its attention would copy it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symbolic import Builder, Value, checks
from symbolic.dialect import workaround


def _is_cache(x: Value) -> bool:
    """Of the inputs of a step and of the results of its attention, only these have four axes."""
    return len(x.shape or ()) == 4 and (x.wire.node is None or x.wire.node.op == "GroupQueryAttention")


@workaround(checks.after)
def unchecked_past(plain: Callable[..., Value], g: Builder, token: checks.Token, x: Value) -> Value:
    """Attention waits for the checks through its query."""
    return x if _is_cache(x) else plain(g, token, x)


@workaround(checks.results_after)
def unchecked_present(
    plain: Callable[..., list[Value]], g: Builder, token: checks.Token, results: Sequence[Value], name: str
) -> list[Value]:
    """Only the logits show a failed check."""
    logits, *present = results
    return [*plain(g, token, [logits], name), *present]


WORKAROUNDS = (unchecked_past, unchecked_present)
