"""What a file is compared with when its model has hooks, and what the report may then claim."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch

from exporter.errors import ExportError, UsageError, internal_errors
from exporter.hooks.interception import Interceptor
from exporter.ir.graph import Origin
from exporter.model.flat_model import Context, EagerRun, FlatModel, ModelError
from exporter.parity import Build, ParityReport
from exporter.parity.compare import compare_all
from exporter.python.preserve import Observer, python_random_kept

Compare = Callable[..., ParityReport]
"""`parity.verify`, still to be given the model, the file and the build."""

_MOST_LISTED = 5


class AsExported(FlatModel):
    """The same model, whose eager runs honour its hooks and see the flags that say that it is being exported."""

    def __init__(self, model: FlatModel, interceptor: Interceptor) -> None:
        vars(self).update(vars(model))
        self.interceptor = interceptor

    def eager_on(
        self, copies: Sequence[torch.Tensor], contexts: Sequence[Context], observe: Observer | None = None
    ) -> EagerRun:
        return super().eager_on(copies, [*contexts, self.interceptor()], observe)


def verify(
    interceptor: Interceptor,
    compare: Compare,
    model: FlatModel,
    file: Path | bytes,
    build: Build,
    providers: Sequence[str],
) -> ParityReport:
    """A model without hooks is compared once, with the plain model, and is not run in any other way."""
    exported = AsExported(model, interceptor)
    if interceptor.has_called:
        from exporter.hooks import stand_ins

        if missing := stand_ins.missing_nodes(build.graph):
            return stand_ins.verify_around(missing, exported, compare, build, providers)
    if not interceptor.has_called or _agree_on_example(model, exported):
        try:
            report = compare(model, file, build=build)
        except UsageError:  # the model may run only while it is exported
            if not _has_hooks(exported):
                raise
        else:
            if report.ok or not _has_hooks(exported):
                return report
    report = compare(exported, file, build=build)
    report.reference = "the model as written for export"
    report.caveat = (
        f"The file differs from the plain PyTorch model, as it follows what was written for export: "
        f"{listed(interceptor.uses)}."
    )
    return report


def _agree_on_example(model: FlatModel, exported: AsExported) -> bool:
    """Spares the search for the cause of a difference that is known to come from the hooks."""
    results = []
    for each in (model, exported):
        with internal_errors("verifying"), python_random_kept():
            try:
                results.append(list(each.eager(model.examples[0]).values()))
            except ModelError:
                return False
    plain, hooked = results
    return all(difference.ok for difference in compare_all([""] * len(plain), plain, hooked))


def _has_hooks(exported: AsExported) -> bool:
    """Whether the model runs as written for export, and then calls a hook or reads a flag."""
    with contextlib.suppress(ExportError), internal_errors("verifying"), python_random_kept():
        for example in exported.examples:
            exported.eager(example)
        return bool(exported.interceptor.uses)
    return False


def listed(uses: Iterable[tuple[str, Origin]]) -> str:
    places = list(dict.fromkeys(f"{name} at {origin}" for name, origin in uses))
    rest = f" and {len(places) - _MOST_LISTED} more" if len(places) > _MOST_LISTED else ""
    return ", ".join(places[:_MOST_LISTED]) + rest
