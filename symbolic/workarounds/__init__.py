"""Spellings that avoid the known faults of consumers, by the kind of fault. Each target picks those that it needs."""

from symbolic.dialect import Workaround
from symbolic.workarounds import empty, importers, nan, optimisers, precision, quantized

ALL = tuple(
    each
    for module in (empty, nan, precision, optimisers, importers, quantized)
    for each in vars(module).values()
    if isinstance(each, Workaround)
)
