"""The error along a file that we did not trace: each layer's output against the file's closest value."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import onnx
import torch

from exporter.model.flat_model import FlatModel
from exporter.onnx_file import saving
from exporter.parity.compare import compare
from exporter.parity.report import NodeError
from exporter.python import frames
from exporter.runtime import RunError, Session

_SAMPLE_SIZE = 256


def layer_errors(flat: FlatModel, file: Path, input_names: Sequence[str], tolerance: float | None) -> list[NodeError]:
    """A layer that the exporter fused away has no close value either, so only those after the last match are faults."""
    try:
        values = _values_in_file(file, dict(zip(input_names, flat.examples[0])))
    except RunError:
        return []
    by_size = collections.defaultdict(list)
    for value in values:
        if value.is_floating_point() and value.numel():
            by_size[value.numel()].append(value.flatten())
    found = []
    here = inspect.currentframe()

    def record(path: str, module: torch.nn.Module, _: object, output: object) -> None:
        if isinstance(output, torch.Tensor) and output.is_floating_point() and output.numel() in by_size:
            want = output.flatten().cpu()
            sample = slice(None, None, len(want) // _SAMPLE_SIZE + 1)
            closest = min(by_size[len(want)], key=lambda got: _distance(got[sample], want[sample]))
            caller = frames.origin(here, {id(module): path})
            found.append((type(module).__name__, caller, compare(path, want, closest.to(want), tolerance)))

    flat.eager(flat.examples[0], _hooked(flat.root, record))
    last_match = max((index for index, (_, _, difference) in enumerate(found) if difference.ok), default=-1)
    return [
        NodeError(name, origin, difference.error, "the closest value in the file differs", "fault")
        if index > last_match
        else NodeError(name, origin, difference.error if difference.ok else None)
        for index, (name, origin, difference) in enumerate(found)
    ]


@contextlib.contextmanager
def _hooked(root: torch.nn.Module, hook: Callable[..., None]) -> Iterator[None]:
    with contextlib.ExitStack() as hooks:
        for path, module in root.named_modules():
            hooks.enter_context(module.register_forward_hook(functools.partial(hook, path)))
        yield


def _values_in_file(file: Path, feeds: dict[str, torch.Tensor]) -> list[torch.Tensor]:
    model = onnx.load(file, format="protobuf")
    listed = {"", *(output.name for output in model.graph.output)}
    names = [name for node in model.graph.node for name in node.output if name not in listed]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    with saving.staged(*saving.split(model), None) as draft:
        return Session(draft.model, optimize=False, brief=True).run(feeds)


def _distance(got: torch.Tensor, want: torch.Tensor) -> float:
    return float((got - want).nan_to_num().abs().sum())
