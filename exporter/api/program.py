"""The result of an export."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx

from exporter.api.fingerprints import Fingerprints
from exporter.errors import UsageError
from exporter.hooks import ExportHooks
from exporter.ir.operators import tensors_of
from exporter.lowering import Lowered
from exporter.model import trees
from exporter.model.dynamic_axes import sizes_of
from exporter.model.eval_mode import Mode, in_mode
from exporter.model.flat_model import FlatModel
from exporter.model.loose_ports import file_ports
from exporter.model.signature import Port
from exporter.onnx_file import protobuf_stream, saving
from exporter.parity import Build, Effort, NodeError, ParityReport, measure_nodes
from exporter.runtime import Session, check_providers
from exporter.runtime.interface import Feed
from exporter.shrink import Shrinkage
from symbolic.complex_pairs import from_stored


class Program:
    """An exported model. Call it as you would the model, and it runs in ONNX Runtime.

    It shares the model's weights rather than copying them.
    """

    def __init__(
        self, model: FlatModel, build: Build, lowered: Lowered, output_names: list[str], hooks: ExportHooks, mode: Mode
    ) -> None:
        self.hooks, self.mode = hooks, mode
        self.build = build
        self.ir = build.graph
        self.opset = build.opset
        self.target = build.target.name
        self.proto = lowered.proto
        """The model without its large initializers, which are `weights`."""
        self.weights = lowered.weights
        block = self.ir.block
        self._flat_inputs = [Port(name, each.dtype, each.shape) for name, each in zip(model.input_names, block.params)]
        self.inputs = file_ports(self._flat_inputs, model)
        self.outputs = [Port(name, each.dtype, each.shape) for name, each in zip(output_names, block.results)]
        self.notes: list[str] = []
        self.seconds: dict[str, float] = {}
        self.parity: ParityReport | None = None
        self.shrinkage: Shrinkage | None = None
        """What `quantize` and `dtype` did. `parity` is then that of the float32 graph."""
        self.provider = "cpu"
        """Where calls run."""
        self.files: list[Path] = []
        self.write_config: Callable[[Path], None] | None = None
        """Writes what the target needs beside a file."""
        self.model = model
        self.fingerprints = Fingerprints(self.weights, model.root)
        self._sessions: dict[str, Session] = {}
        self._stamps: list[tuple[int, ...]] = []
        self.reset()

    def reset(self) -> None:
        """Puts `state`, which each call advances, back to what the model had at the export."""
        self.state = dict(zip(self.model.state.names, self.model.state.initial))

    def __call__(self, *args: object, **kwargs: object) -> Any:
        feeds = self.feeds(*args, **kwargs)
        device = next((tensor.device for tensor in tensors_of(list(feeds.values()))), None)
        stored = zip(self.session().run(feeds), self.outputs)
        tensors = [from_stored(tensor, port.dtype).to(device) for tensor, port in stored]
        count = len(tensors) - len(self.state)
        self.state = dict(zip(self.state, tensors[count:]))
        leaves = [each.item() if is_number else each for each, is_number in zip(tensors[:count], self.model.numbers)]
        assert self.model.result is not None
        return trees.unflatten(self.model.result, leaves)

    def feeds(self, *args: object, **kwargs: object) -> dict[str, Feed]:
        """The file's inputs, by name, for a call with these arguments."""
        tensors = self.model.tensors(args, kwargs, list(self.state.values()))
        names = [port.name for port in self._flat_inputs]
        for port, tensor in zip(self._flat_inputs, tensors):
            if tensor.dtype != port.dtype:
                raise UsageError(f"`{port.name}` must be {port.dtype}, as in the example, not {tensor.dtype}.")
        sizes_of(names, [port.shape for port in self._flat_inputs], tensors)
        return self.model.feeds(tensors)

    def session(self, provider: str | None = None) -> Session:
        """The model, loaded on this provider or else on `self.provider`."""
        [provider] = check_providers(provider or self.provider)
        if provider not in self._sessions:
            if self._is_on_disk():
                self._sessions[provider] = Session(self.files[0], provider)
            else:
                with self.staged() as draft:
                    self._sessions[provider] = Session(draft.model, provider)
        return self._sessions[provider]

    @functools.cached_property
    def model_proto(self) -> onnx.ModelProto:
        """The whole model, with a copy of the weights. Once it has been read, `save` writes it, changes included."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        with self._weights_as_exported():
            for name, tensor in self.weights.items():
                proto.graph.initializer.append(protobuf_stream.header(name, tensor))
                proto.graph.initializer[-1].raw_data = b"".join(protobuf_stream.memory(tensor))
        return proto

    def save(self, f: saving.Destination, *, external_data: bool | None = None, data_suffix: str = ".data") -> None:
        """Writes the file. Refuses if the weights that the program shares with the model have changed."""
        self._sessions.clear()  # Windows cannot replace a file that a session has mapped
        with contextlib.ExitStack() as stack:
            if "model_proto" in vars(self):
                proto, weights = saving.split(self.model_proto)
            else:
                stack.enter_context(self._weights_as_exported())
                proto, weights = self.proto, self.weights
            self.record(saving.save(proto, weights, f, external_data=external_data, data_suffix=data_suffix))

    @contextlib.contextmanager
    def staged(self) -> Iterator[saving.Draft]:
        """The file as it was exported, in memory or in a temporary folder."""
        with self._weights_as_exported(), saving.staged(self.proto, self.weights, None) as draft:
            yield draft

    def compare(
        self,
        file: Path | bytes,
        providers: Sequence[str],
        effort: Effort = Effort.QUICK,
        tolerance: float | None = None,
    ) -> ParityReport:
        """Verifies a draft of the file against the model, which must be in the mode of the export."""
        shapes = [port.shape for port in self._flat_inputs]
        return self.hooks.verify(
            self.model, file, shapes, build=self.build, providers=providers, effort=effort, tolerance=tolerance
        )

    def optimize(self) -> None:
        """Does nothing, as the export has already optimised the graph; scripts for torch.onnx call it."""

    def node_errors(self) -> list[NodeError]:
        """For each operator, how far its ONNX is from PyTorch on the example, given PyTorch's own inputs to it."""
        with self._weights_as_exported():
            return measure_nodes(self.build, self.model.examples[0], self.provider)

    def record(self, files: list[Path]) -> None:
        """Remembers where it was written, so as to notice when those files change."""
        self.files = files
        self._stamps = [stamp(file) for file in files]
        if files and self.write_config:
            self.write_config(files[0])

    def _is_on_disk(self) -> bool:
        return bool(self.files) and all(map(os.path.exists, self.files)) and self._stamps == [*map(stamp, self.files)]

    @contextlib.contextmanager
    def _weights_as_exported(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.fingerprints.first_changed() is not None:
                stack.enter_context(in_mode(self.model.root, self.mode))  # it may hold other weights in another mode
                if (name := self.fingerprints.first_changed()) is not None:
                    raise UsageError(f"`{name}` has changed since the export, and the program shares it. Export again.")
            yield

    def __str__(self) -> str:
        size = self.proto.ByteSize() + protobuf_stream.size_of(list(self.weights.values()))
        name = self.files[0].name if self.files else "ONNX model"
        lines = [f"{name}: {len(self.proto.graph.node)} nodes, {size:,} bytes, opset {self.opset}, {self.target}"]
        lines += [f"  in   {port}" for port in self.inputs] + [f"  out  {port}" for port in self.outputs]
        conditions = dict.fromkeys(each for each in self.ir.conditions if each.outcome != "merged")
        for each in conditions:
            detail = f" ({each.detail})" if each.detail else ""
            lines.append(f"  {each.outcome} at {each.origin}: {each.text}{detail}")
        lines += [f"  note: {note}" for note in self.notes]
        verdict = "Not verified." if self.parity is None else str(self.parity)
        lines += [f"In float32: {verdict}", self.shrinkage.describe(size)] if self.shrinkage else [verdict]
        return "\n".join(lines)

    __repr__ = __str__


def stamp(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
