"""Writing a model so that, at every moment, its path holds the whole earlier model or the whole new one."""

from __future__ import annotations

import contextlib
import io
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import onnx
import torch

from exporter.errors import ExportError, UsageError
from exporter.onnx_file import protobuf_stream
from symbolic import TORCH_TYPES

Destination = str | os.PathLike[str] | IO[bytes]

_IN_USE = (
    " On Windows, a file cannot be replaced while a session or a called Program holds it: "
    "delete that object, or choose another name."
)


def check_destination(f: Destination | None, external_data: bool | None, data_suffix: str) -> None:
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


def is_stream(f: Destination) -> bool:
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
    target = resolved(f) if isinstance(f, str | os.PathLike) and not is_stream(f) else None
    large = needs_external_data(proto, weights)
    if target is None and (f is not None or not large):
        yield Draft(proto, weights, f, serialize(proto, weights))
        return
    parent = target.parent if target else Path(tempfile.gettempdir())
    folder = parent / f".onnx-exporter-{secrets.token_hex(8)}"
    with reporting(target or parent):
        # On Windows, a file that is made in a private folder stays private after it is moved out.
        folder.mkdir(0o777 if os.name == "nt" else 0o700)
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


@dataclass
class Draft:
    """A model that is written, in memory or in a folder of its own, but has not yet reached its destination."""

    proto: onnx.ModelProto
    weights: protobuf_stream.Weights
    target: Destination | None
    model: Path | bytes
    data: Path | None = None

    def commit(self) -> list[Path]:
        """Puts the model in its place, and returns the files that it is made of. No session may still hold it."""
        if self.target is None:
            return []
        with reporting(self.target):
            if isinstance(self.model, bytes):
                write_stream(self.model, self.target)
                return []
            assert isinstance(self.target, Path)
            if self.target.exists():
                shutil.copymode(self.target, self.model)
            if self.data is None:
                return [self.model.replace(self.target)]
            return self._commit_pair(self.model, self.data, self.target)

    def _commit_pair(self, model: Path, data: Path, target: Path) -> list[Path]:
        """Two files cannot be replaced at once, so in between the model reads its data under a temporary name."""
        data_target = target.with_name(data.name)
        if not (target.exists() and data_target.exists()):
            data.replace(data_target)
            return [model.replace(target), data_target]
        folder = model.parent
        temporary = target.with_name(f"{folder.name[1:]}.data")
        interim = write_file(
            protobuf_stream.layout(self.proto, self.weights, temporary.name)[0], folder / temporary.name
        )
        earlier = folder / f"{folder.name}.earlier"
        link_or_copy(target, earlier)
        try:
            link_or_copy(data, temporary)
            interim.replace(target)
            try:
                data.replace(data_target)
            except OSError:  # as on Windows, where a session has the earlier data mapped
                earlier.replace(target)
                raise
            model.replace(target)
        finally:
            target_reads_it = not interim.exists() and earlier.exists() and model.exists()
            if not target_reads_it:
                temporary.unlink(missing_ok=True)
        return [target, data_target]


def write_stream(content: bytes, f: Destination) -> None:
    if isinstance(f, str | os.PathLike):
        Path(f).write_bytes(content)
    else:
        f.write(content)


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
def reporting(target: Destination) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = _IN_USE if isinstance(error, PermissionError) else ""
        raise ExportError(f"Cannot write {target}: {error.strerror or error}.{remedy}") from error
