"""For the faults of OpenVINO that only a longer spelling avoids."""

from __future__ import annotations

from collections.abc import Callable

from symbolic.builder import Builder
from symbolic.dialect import workaround
from symbolic.ops import resize


@workaround(resize.has_operator)
def no_antialiasing(plain: Callable[..., bool], g: Builder, kernel: str, smooth: bool, align: bool) -> bool:
    """An antialiased Resize gives other values."""
    return not smooth


WORKAROUNDS = (no_antialiasing,)
