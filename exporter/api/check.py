"""`check`: any exporter's file against a model."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

import onnx
from google.protobuf.message import DecodeError

from exporter import targets
from exporter.api import options
from exporter.api.example import with_example
from exporter.api.program import Program
from exporter.errors import UsageError, suggest
from exporter.model.dynamic_axes import flat_model, input_shapes
from exporter.model.eval_mode import Mode, in_mode
from exporter.model.flat_model import FlatModel, Request
from exporter.model.unwrap import Model, unwrap
from exporter.onnx_file.fragile import is_fragile
from exporter.parity import Effort, ParityReport, verify
from exporter.runtime import RunError, Session, check_providers

Source = str | os.PathLike[str] | bytes | IO[bytes] | onnx.ModelProto


def check(
    model: Model,
    f: Source | Program,
    args: object = None,
    *,
    kwargs: Mapping[str, object] | None = None,
    input_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, object] | None = None,
    dynamic_shapes: object = None,
    examples: Sequence[object] | None = None,
    state: Sequence[str] | None = None,
    providers: Sequence[str] = ("cpu",),
    tolerance: float | None = None,
    derive: bool = True,
    progress: Callable[[str], None] | None = None,
) -> ParityReport:
    """Compares an ONNX file with a model. A mismatch is reported, not raised.

    Args:
        model: A module, a bound method or a function.
        f: A path, a binary file object, bytes, an `onnx.ModelProto` or a `Program`.
        args: Example arguments. These and the next six mean what they mean to `export`.
        kwargs: Example keyword arguments.
        input_names: The file's names for the input tensors. By default they are matched by name, or else by order.
        dynamic_axes: The axes to vary. The default is those that the file declares dynamic.
        dynamic_shapes: The same, mirroring the arguments.
        examples: More inputs.
        state: Attributes that are inputs and outputs of the file.
        providers: Any of "cpu", "cuda" and "openvino".
        tolerance: The error to allow in floats, if not that of their dtype.
        derive: Whether to try other sizes and values than those given.
        progress: Called with the name of each stage as it starts.
    """
    providers = check_providers(providers)
    options.check_tolerance(tolerance)
    if progress:
        progress("verifying")
    mode = f.mode if isinstance(f, Program) else Mode.EVAL
    with in_mode(unwrap(model)[1], mode), contextlib.ExitStack() as stack:
        if isinstance(f, Program):
            file, build = stack.enter_context(f.staged()).model, f.build
        else:
            file, build = source_of(f), None
        try:
            session = Session(file, providers[0], brief=True)
        except RunError as error:
            raise UsageError(f"{file if isinstance(file, Path) else 'The file'} cannot be checked. {error}") from None
        target = f.target if isinstance(f, Program) else targets.DEFAULT
        request, _ = with_example(Request(model, args, kwargs, input_names, None, None, examples), target)
        flat = flat_model(request, dynamic_shapes, state)
        flat.input_names = match_inputs(flat.input_names, [each.name for each in session.inputs])
        if dynamic_axes is None and dynamic_shapes is None:
            dynamic_axes = declared_axes(session, flat)
        shapes, others = input_shapes(flat, dynamic_axes, dynamic_shapes, [])
        known = [*flat.input_names, *(each.name for each in session.outputs)]
        if unknown := [name for name in others if name not in known]:
            raise UsageError(f"dynamic_axes has {unknown[0]!r}, which is no input. {suggest(unknown[0], known)}")
        return verify(
            flat,
            file,
            shapes,
            build=build,
            providers=providers,
            effort=Effort.THOROUGH if derive else Effort.GIVEN,
            tolerance=tolerance,
            sessions=[session],
            tries_empty=derive and (isinstance(f, Program) or _survives_empty_inputs(file)),
        )


def _survives_empty_inputs(file: Path | bytes) -> bool:
    """Nothing in a file shows that its fragile nodes are guarded."""
    try:
        return not is_fragile(onnx.load_model_from_string(file if isinstance(file, bytes) else file.read_bytes()))
    except DecodeError:  # ONNX Runtime's own format
        return False


def source_of(f: Source) -> Path | bytes:
    if isinstance(f, str | os.PathLike):
        path = Path(f).expanduser()
        if not path.is_file():
            raise UsageError(f"There is no file {str(path)!r}.")
        return path
    if isinstance(f, onnx.ModelProto):
        return f.SerializeToString()
    content: object = f
    if hasattr(f, "getvalue"):  # all of it, wherever writing has left the position
        content = f.getvalue()
    elif hasattr(f, "read"):
        content = f.read()
    if not isinstance(content, bytes):
        raise UsageError(f"f must be a path, a binary file, bytes, a ModelProto or a Program, not {type(f).__name__}.")
    return content


def match_inputs(ours: list[str], theirs: list[str]) -> list[str]:
    """The file's name for each of our tensors. Exporters drop the inputs that a model does not use."""
    unmatched = [name for name in theirs if name not in ours]
    spare = [name for name in ours if name not in theirs]
    if unmatched and len(unmatched) != len(spare):
        raise UsageError(
            f"The file takes {theirs}, but the arguments give {ours}. "
            "Pass a tensor for each input, and input_names to say which is which."
        )
    renamed = dict(zip(spare, unmatched))
    return [renamed.get(name, name) for name in ours]


def declared_axes(session: Session, model: FlatModel) -> dict[str, dict[int, str]]:
    """The axes that the file declares dynamic, as `dynamic_axes` would give them."""
    ranks = {name: tensor.dim() for name, tensor in zip(model.input_names, model.examples[0])}
    return {
        each.name: {
            axis: size or "" for axis, size in enumerate(each.shape[: ranks[each.name]]) if not isinstance(size, int)
        }
        for each in session.inputs
    }
