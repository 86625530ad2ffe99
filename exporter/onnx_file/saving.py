"""Writing a model so that, at every moment, its path holds the whole earlier model or the whole new one."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import onnx
import torch

from exporter.errors import ExportError, UsageError
from exporter.onnx_file import protobuf_stream
from exporter.onnx_file.tensors import TORCH_TYPES

Destination = str | os.PathLike[str] | IO[bytes]


def check_destination(f: Any, external_data: bool | None, data_suffix: str) -> None:
    """Refuses a place that cannot be written, before any time is spent on the model."""
    if not data_suffix or os.path.basename(data_suffix) != data_suffix:
        raise UsageError(f"data_suffix must be the end of a file name, such as '.data', not {data_suffix!r}.")
    if f is None:
        return
    if not isinstance(f, str | os.PathLike):
        if isinstance(f, io.TextIOBase) or not hasattr(f, "write"):
            raise UsageError(f"f must be a path or a file opened for binary writing, not {type(f).__name__}.")
        if isinstance(f, io.IOBase) and (f.closed or not f.writable()):
            raise UsageError("f is closed, or was not opened for writing.")
        if external_data:
            raise UsageError("External data needs a path to be written beside, but f is a file object.")
        return
    path = resolved(f)
    if os.path.isdir(path) or os.fspath(f).endswith(("/", os.sep)):
        raise UsageError(f"{os.fspath(f)!r} is a folder. Give a file name, such as {str(Path(f, 'model.onnx'))!r}.")
    if not os.path.isdir(path.parent):
        raise UsageError(f"The folder {str(path.parent)!r} does not exist. Create it first.")
    if not is_stream(f) and not os.access(path.parent, os.W_OK):
        raise UsageError(f"The folder {str(path.parent)!r} is not writable.")


def resolved(f: str | os.PathLike[str]) -> Path:
    """A link is written through, as `open` would."""
    return Path(os.path.realpath(os.path.expanduser(f)))


def is_stream(f: Any) -> bool:
    """A file object, a pipe or a device: these cannot be replaced, only written to."""
    return not isinstance(f, str | os.PathLike) or (os.path.exists(f) and not os.path.isfile(f))


def needs_external_data(proto: onnx.ModelProto, weights: protobuf_stream.Weights) -> bool:
    headers = sum(len(name.encode()) + 128 for name in weights)
    return proto.ByteSize() + headers + protobuf_stream.size_of(list(weights.values())) > protobuf_stream.PROTOBUF_LIMIT


def serialize(proto: onnx.ModelProto, weights: protobuf_stream.Weights) -> bytes:
    if needs_external_data(proto, weights):
        raise UsageError("A model above 2 GB does not fit one protobuf message. Save it to a path.")
    buffer = io.BytesIO()
    protobuf_stream.write(protobuf_stream.layout(proto, weights)[0], buffer)
    return buffer.getvalue()


def split(whole: onnx.ModelProto) -> tuple[onnx.ModelProto, protobuf_stream.Weights]:
    """A model that holds its weights, as the two parts that `save` takes."""
    graph = onnx.GraphProto(**protobuf_stream.fields_but("initializer", whole.graph))
    weights = {}
    for tensor in whole.graph.initializer:
        if tensor.data_type in TORCH_TYPES and len(raw := tensor.raw_data) >= protobuf_stream.SMALLEST_EXTERNAL:
            weights[tensor.name] = torch.frombuffer(bytearray(raw), dtype=TORCH_TYPES[tensor.data_type]).view(
                tuple(tensor.dims)
            )
        else:
            graph.initializer.append(tensor)
    return onnx.ModelProto(graph=graph, **protobuf_stream.fields_but("graph", whole)), weights


def save(
    proto: onnx.ModelProto,
    weights: protobuf_stream.Weights,
    f: Destination,
    *,
    external_data: bool | None = None,
    data_suffix: str = ".data",
) -> list[Path]:
    """Writes `proto` with `weights` as further initializers, and returns the files that make up the model."""
    check_destination(f, external_data, data_suffix)
    with staged(proto, weights, f, external_data=external_data, data_suffix=data_suffix) as draft:
        return draft.commit()


@contextlib.contextmanager
def staged(
    proto: onnx.ModelProto,
    weights: protobuf_stream.Weights,
    f: Destination | None,
    *,
    external_data: bool | None = None,
    data_suffix: str = ".data",
) -> Iterator[Draft]:
    """The model, written where it can be tried out. It reaches `f` only by `commit`."""
    target = None if f is None or is_stream(f) else resolved(f)  # type: ignore[arg-type]
    large = needs_external_data(proto, weights)
    if target is None and (f is not None or not large):
        yield Draft(proto, weights, f, serialize(proto, weights))
        return
    with reporting(target or tempfile.gettempdir()):
        folder = Path(tempfile.mkdtemp(prefix=".onnx-exporter-", dir=target and target.parent))
    try:
        path = folder / (target.name if target else "model.onnx")
        draft = Draft(proto, weights, target, path)
        with reporting(target or path):
            model, data = protobuf_stream.layout(
                proto, weights, path.name + data_suffix if large or external_data else None
            )
            write_file(model, path)
            if data:
                draft.data = write_file(data, folder / (path.name + data_suffix))
        yield draft
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class Draft:
    def __init__(
        self, proto: onnx.ModelProto, weights: protobuf_stream.Weights, target: Any, model: Path | bytes
    ) -> None:
        self.proto = proto
        self.weights = weights
        self.target = target
        self.model = model
        self.data: Path | None = None

    def commit(self) -> list[Path]:
        if self.target is None:
            return []
        with reporting(self.target):
            if isinstance(self.model, bytes):
                is_open = hasattr(self.target, "write")
                with contextlib.nullcontext(self.target) if is_open else open(self.target, "wb") as file:
                    file.write(self.model)
                return []
            if self.target.exists():
                shutil.copymode(self.target, self.model)
            if self.data is None:
                return [self.model.replace(self.target)]
            return self.commit_pair(self.model, self.data)

    def commit_pair(self, model: Path, data: Path) -> list[Path]:
        """Two files cannot be replaced at once, so the model reads its data under a passing name in between."""
        data_target = self.target.with_name(data.name)
        if not (self.target.exists() and data_target.exists()):
            data.replace(data_target)
            return [model.replace(self.target), data_target]
        passing = self.target.with_name(f"{model.parent.name[1:]}.data")
        interim = write_file(
            protobuf_stream.layout(self.proto, self.weights, passing.name)[0], model.parent / passing.name
        )
        try:
            link_or_copy(data, passing)
            interim.replace(self.target)
            data.replace(data_target)
            model.replace(self.target)
        finally:
            if interim.exists() or not model.exists():  # otherwise the target still reads it
                passing.unlink(missing_ok=True)
        return [self.target, data_target]


def link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:  # FAT and many network mounts have no links
        shutil.copyfile(source, destination)


def write_file(pieces: list[protobuf_stream.Piece], path: Path) -> Path:
    with path.open("wb") as file:
        protobuf_stream.write(pieces, file)
    return path


@contextlib.contextmanager
def reporting(target: Any) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ExportError(f"Cannot write {target}: {error.strerror or error}.") from error
