"""For a consumer that is known to stop at a failed check. Waiting for one then costs no pass over any tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symbolic import checks
from symbolic.builder import Builder
from symbolic.dialect import workaround
from symbolic.values import Value


@workaround(checks.after)
def free_waits(plain: Callable[..., Value], g: Builder, token: checks.Token, x: Value) -> Value:
    """A Reshape that changes nothing copies nothing, and leaves the token on the host."""
    if x.is_list:
        return plain(g, token, x)
    if x.shape == ():  # older ONNX Runtime takes the sum with an empty constant for the other operand
        return g.reshape(x, g.Slice(token, [0], [0])).shaped(())
    return g.reshape(x, g.Add(g.shape(x), token)).shaped(x.shape)


@workaround(checks.results_after)
def unspoilt_results(
    plain: Callable[..., list[Value]], g: Builder, token: checks.Token, results: Sequence[Value], name: str
) -> list[Value]:
    """No output is ever seen after a failed check, so none has to be spoilt."""
    return [plain(g, token, [x], name)[0] if x.is_list else checks.after(g, token, x) for x in results]


WORKAROUNDS = (free_waits, unspoilt_results)
