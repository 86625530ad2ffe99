"""Dealing with model libraries, none of which has to be installed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from exporter.errors import ExportError, UsageError

MODEL_ERRORS = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
"""What a model raises when it is called in a way that it was not written for."""
PASS_INPUTS = "Pass an example: `args` or `kwargs` in Python, --input or --inputs on the command line."


def is_instance(model: object, library: str, class_name: str) -> bool:
    """`isinstance` that imports nothing: no model comes from a library that was never imported."""
    return library in sys.modules and isinstance(model, getattr(sys.modules[library], class_name))


def needs_trust(name: str) -> UsageError:
    return UsageError(f"{name} brings Python code of its own. Read it, then pass --trust to let it run.")


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn whatever a library raises while it loads `name` into an error for the user."""
    try:
        yield
    except ExportError:
        raise
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Loading {name} needs a package that is not installed ({error}). "
            "`pip install 'onnx-exporter[models]'` installs the usual ones."
        ) from error
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise needs_trust(name) from error
        raise UsageError(f"Could not load {name}: {str(error).strip()}") from error


@contextmanager
def guessing_inputs(model: object) -> Iterator[None]:
    """A failure on inputs that we made up is no fault of the model: ask for real ones."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        raise UsageError(
            f"Could not work out the inputs of {type(model).__name__} ({type(error).__name__}: {error}). {PASS_INPUTS}"
        ) from error
