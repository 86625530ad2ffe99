"""Faults planted on purpose, to see that they are found."""

import contextlib
from unittest import mock

from symbolic import registry


@contextlib.contextmanager
def planted(op, function):
    """Exports the operator through this symbolic function for a while, as if it were one of ours."""
    with mock.patch.dict(registry._SYMBOLIC):
        registry.symbolic(op)(function)
        yield
