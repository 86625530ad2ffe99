"""For the faults of OpenVINO that only a longer spelling avoids."""

from __future__ import annotations

from collections.abc import Callable

from symbolic import checks
from symbolic.builder import Builder
from symbolic.dialect import workaround
from symbolic.ops import resize
from symbolic.values import Value


@workaround(resize.has_operator)
def no_antialiasing(plain: Callable[..., bool], g: Builder, kernel: str, smooth: bool, align: bool) -> bool:
    """An antialiased Resize gives other values."""
    return not smooth


@workaround(checks.after)
def no_waits(plain: Callable[..., Value], g: Builder, token: checks.Token, x: Value) -> Value:
    """It does not stop at a check anyway, and a wait that it fuses with arithmetic after an `If` can read garbage."""
    return x


WORKAROUNDS = (no_antialiasing, no_waits)
