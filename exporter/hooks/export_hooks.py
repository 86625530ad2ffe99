"""The hooks of one export, as the stages of that export meet them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import onnx

from exporter.errors import UsageError
from exporter.hooks import verification
from exporter.hooks.interception import Function, Interceptor
from exporter.model.flat_model import FlatModel
from exporter.parity import Build, Effort, ParityReport, verify
from exporter.tracer.core.context import active
from shape_inference import Shape, torch_private
from shape_inference.torch_private import OpOverload

Result = TypeVar("Result")


class ExportHooks:
    """Takes the keywords of `torch.onnx.export` that concern hooks. The IR's hook nodes need this to be kept."""

    def __init__(self, opset: int, custom_opsets: object = None, custom_translation_table: object = None) -> None:
        self._domains = _checked_domains(custom_opsets)
        self._interceptor = Interceptor(opset, self._domains, _checked_table(custom_translation_table))

    def honoured(self, call: Callable[..., Result]) -> Callable[..., Result]:
        """`call` as it was written for export."""

        def with_hooks(*args: object) -> Result:
            was_loaded = "torch.onnx" in sys.modules
            try:
                with self._interceptor():
                    return call(*args)
            finally:
                if active.context and not was_loaded and "torch.onnx" in sys.modules:
                    active.context.retracer.now("the model has loaded torch.onnx, whose flag is set only from now on")

        return with_hooks

    def state_versions(self, proto: onnx.ModelProto) -> None:
        """Gives the file's other domains the versions that the user or the hooks asked for."""
        versions = self._interceptor.calls.versions() if self._interceptor.has_called else {}
        for entry in proto.opset_import:
            if entry.domain:
                entry.version = self._domains.get(entry.domain, versions.get(entry.domain, entry.version))

    def verify(
        self,
        model: FlatModel,
        file: Path | bytes,
        shapes: Sequence[Shape | None],
        *,
        build: Build,
        providers: Sequence[str],
        effort: Effort = Effort.QUICK,
        tolerance: float | None = None,
    ) -> ParityReport:
        """Compares the file with the plain model or, if hooks make that differ, with the one written for export."""
        is_fragile = self._interceptor.has_called and self._interceptor.calls.is_fragile()
        compare = functools.partial(
            verify, shapes=shapes, providers=providers, effort=effort, tolerance=tolerance, tries_empty=not is_fragile
        )
        return verification.verify(self._interceptor, compare, model, file, build, providers)


def _checked_domains(given: object) -> dict[str, int]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(k, str) and type(v) is int for k, v in given.items()):
        raise UsageError(f"custom_opsets must be a dict of versions such as {{'com.example': 1}}, not {given!r}.")
    return dict(given)


def _checked_table(given: object) -> dict[OpOverload, Function]:
    if given is not None and not isinstance(given, Mapping):
        raise UsageError("custom_translation_table must be a dict of functions by operator.")
    table: dict[OpOverload, Function] = {}
    for key, function in (given or {}).items():
        op = torch_private.overload_of(key)
        overloads = [getattr(op, name) for name in op.overloads()] if hasattr(op, "overloads") else [op]
        if not all(isinstance(each, OpOverload) for each in overloads) or not callable(function):
            raise UsageError(
                f"custom_translation_table maps {key!r} to {function!r}. Each key must be an operator such as "
                "torch.ops.aten.relu.default, and each value one function."
            )
        table |= dict.fromkeys(overloads, function)
    return table
