"""Between a float32 program and its smaller copies."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx
import torch

from exporter.api import options
from exporter.api.fingerprints import Fingerprints
from exporter.api.program import Program
from exporter.errors import UsageError
from exporter.onnx_file import protobuf_stream, saving
from exporter.shrink import Calibration, Method, Model, Original
from exporter.shrink.bfloat16 import widened_on_use

Stage = Callable[[onnx.ModelProto, protobuf_stream.Weights], contextlib.AbstractContextManager[saving.Draft]]


def choose_method(quantize: str | None, dtype: str | torch.dtype, tolerance: float | None, stores: bool) -> Method:
    """`stores` is whether the weights are constants of the file."""
    method = Method(quantize, str(dtype).removeprefix("torch."))
    options.check_tolerance(tolerance)
    if tolerance is not None and not method.steps:
        raise UsageError("tolerance is the loss to accept in a smaller file; it needs quantize or dtype.")
    if method.steps and not stores:
        raise UsageError(
            f"Weights that are inputs cannot become {method}. Leave out export_params and keep_initializers_as_inputs."
        )
    return method


def original_of(program: Program, calibration: Calibration, tolerance: float | None) -> Original:
    """The model must be in the mode of the export for as long as this is used."""
    flat = program.model
    return Original(
        Model(program.proto, program.weights),
        [flat.feeds(example) for example in flat.examples],
        lambda: [list(flat.eager(example).values()) for example in flat.examples],
        calibration,
        program.provider,
        tolerance,
    )


def deliver(program: Program, original: Original, method: Method, stage: Stage) -> list[Path]:
    """Makes the program the smaller one, and puts that in its place once its loss has been measured."""
    smaller = original.shrink(method)
    if not original.is_changed_in(smaller):
        program.notes.append(f"The model has no float32 weights that {method} would make smaller.")
    with stage(smaller.proto, smaller.weights) as draft:
        program.shrinkage = original.measure(smaller, draft.model)
        program.proto, program.weights = smaller.proto, smaller.weights
        program.fingerprints = Fingerprints(smaller.weights, program.model.root)
        program.fingerprints.take()
        return draft.commit()


def on_trial(program: Program) -> Model:
    """What to verify where the float32 file is not itself delivered."""
    model = Model(program.proto, program.weights)
    return widened_on_use(model) if saving.needs_external_data(model.proto, model.weights) else model


@contextlib.contextmanager
def trial_draft(program: Program) -> Iterator[saving.Draft]:
    model = on_trial(program)
    with saving.staged(model.proto, model.weights, None) as draft:
        yield draft
