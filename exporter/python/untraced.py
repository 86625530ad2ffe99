"""The way from the model's code, whose PyTorch calls are traced, into ours, whose calls are real."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from exporter.python import stepping
from shape_inference import torch_private

Params = ParamSpec("Params")
Result = TypeVar("Result")


def untraced(function: Callable[Params, Result], /, *args: Params.args, **kwargs: Params.kwargs) -> Result:
    """Calls one of our own functions."""
    was_stepping = stepping.switch(False)
    try:
        with torch_private.dispatch_off(), torch_private.torch_function_off(), torch_private.transforms_off():
            return function(*args, **kwargs)
    finally:
        if was_stepping:
            stepping.switch(True)
