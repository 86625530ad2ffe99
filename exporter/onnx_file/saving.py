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

_MOST_IN_MEMORY = 2**26
"""In bytes. A runtime makes two more copies of a model that it gets as bytes, but can map a file."""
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
    if ".ort" in (path.suffix.lower(), Path(f).suffix.lower()):
        raise UsageError(
            f"ONNX Runtime takes a name that ends in .ort for its own format, and could not load {os.fspath(f)!r}. "
            "Write a .onnx file; python -m onnxruntime.tools.convert_onnx_models_to_ort converts it."
        )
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
    is_heavy = protobuf_stream.size_of(list(weights.values())) > _MOST_IN_MEMORY
    if target is None and (f is not None or not (large or is_heavy)):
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
        data_name = path.name + data_suffix
        with reporting(target or path):
            model, data = protobuf_stream.layout(proto, weights, data_name if large or external_data else None)
            if data and isinstance(f, str | os.PathLike):
                draft.data_link = _data_link(f, data_name)
            write_file(model, path)
            if data:
                draft.data = write_file(data, folder / data_name)
        yield draft
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _data_link(f: str | os.PathLike[str], data_name: str) -> Path | None:
    """Where a link to the data is needed, if `f` is a link into another folder: runtimes look beside the path given.

    Refuses to put the data or that link in the place of something else.
    """
    data = resolved(f).with_name(data_name)
    if data.is_dir():
        raise UsageError(f"The weights belong in {str(data)!r}, which is a folder. Choose another data_suffix.")
    link = resolved(Path(f).parent) / data_name
    if link == data or (link.is_symlink() and resolved(link) == data):
        return None
    if os.path.lexists(link):
        raise UsageError(
            f"{os.fspath(f)!r} is a link, so its weights must be reachable as {str(link)!r}, but that name is taken. "
            "Choose another data_suffix."
        )
    return link


@dataclass
class Draft:
    """A model that is written, in memory or in a folder of its own, but has not yet reached its destination."""

    proto: onnx.ModelProto
    weights: protobuf_stream.Weights
    target: Destination | None
    model: Path | bytes
    data: Path | None = None
    data_link: Path | None = None

    def commit(self) -> list[Path]:
        """Puts the model in its place, and returns the files that it is made of. No session may still hold it."""
        if self.target is None:
            return []
        with reporting(self.target):
            if isinstance(self.model, bytes):
                write_stream(self.model, self.target)
                return []
            assert isinstance(self.target, Path)
            _take_mode(self.model, self.target)
            if self.data is None:
                return [self.model.replace(self.target)]
            return self._commit_pair(self.model, self.data, self.target)

    def _commit_pair(self, model: Path, data: Path, target: Path) -> list[Path]:
        """Each step is undone if a later one fails."""
        data_target, folder = target.with_name(data.name), model.parent
        _take_mode(data, data_target, target)
        temporary = target.with_name(f"{folder.name[1:]}.data")
        with contextlib.ExitStack() as undo:
            if self.data_link:
                self.data_link.symlink_to(os.path.relpath(data_target, self.data_link.parent))
                undo.callback(self.data_link.unlink)
            if target.exists() and data_target.exists():
                self._switch_to_interim(data, temporary, target, undo)
            if os.path.lexists(data_target):
                earlier_data = data_target.replace(folder / f"{folder.name}.earlier.data")
                undo.callback(earlier_data.replace, data_target)
            data.replace(data_target)
            undo.callback(data_target.unlink)
            model.replace(target)
            undo.pop_all()
        temporary.unlink(missing_ok=True)
        return [target, data_target]

    def _switch_to_interim(self, data: Path, temporary: Path, target: Path, undo: contextlib.ExitStack) -> None:
        """Two files cannot be replaced at once, so in between the new model reads its data under a temporary name."""
        pieces = protobuf_stream.layout(self.proto, self.weights, temporary.name)[0]
        interim, earlier = write_file(pieces, data.with_name(temporary.name)), data.with_name(f"{temporary.stem}.onnx")
        _take_mode(interim, target)
        link_or_copy(target, earlier)

        def switch_back() -> None:
            if not target.with_name(data.name).exists():
                return  # the earlier data could not be put back, so the interim model is the only whole one
            if not interim.exists():
                earlier.replace(target)
            temporary.unlink(missing_ok=True)  # only once the target no longer reads it

        undo.callback(switch_back)
        link_or_copy(data, temporary)
        interim.replace(target)


def _take_mode(new: Path, *earlier: Path) -> None:
    """Gives a file the permissions of the first of these that exists, so that private weights stay private."""
    if source := next((path for path in earlier if path.exists()), None):
        shutil.copymode(source, new)


def write_stream(content: bytes, f: Destination) -> None:
    if isinstance(f, str | os.PathLike):
        Path(f).write_bytes(content)
    else:
        f.write(content)


def link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:  # FAT and many network mounts have no links
        shutil.copy(source, destination)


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
