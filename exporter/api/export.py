"""`export`: trace, optimise, lower, write, verify."""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from exporter import gradients, numpy_bridge, targets, torchscript
from exporter.api import options, shrinking
from exporter.api.caveats import caveats, require_no_checks
from exporter.api.example import with_example
from exporter.api.program import Program
from exporter.api.stages import Progress, Stages
from exporter.errors import ExportWarning, UnsupportedError
from exporter.hooks import ExportHooks
from exporter.ir.graph import Graph
from exporter.ir.verify import verify_if_enabled
from exporter.lowering import Lowered, holds_non_finite, lower, needs_rank
from exporter.model.dynamic_axes import flat_model, input_shapes
from exporter.model.eval_mode import in_mode
from exporter.model.flat_model import Request
from exporter.model.loose_ports import declare_loose_inputs
from exporter.model.output_axes import name_output_axes
from exporter.model.signature import name_list
from exporter.model.unwrap import Model, unwrap
from exporter.onnx_file import saving
from exporter.parity import Build
from exporter.runtime import check_providers, is_available
from exporter.shrink import Calibration
from exporter.targets.target import Target
from exporter.tracer import Input, trace


def export(
    model: Model,
    args: object = None,
    f: saving.Destination | None = None,
    *,
    kwargs: Mapping[str, object] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, object] | None = None,
    dynamic_shapes: object = None,
    examples: Sequence[object] | None = None,
    state: Sequence[str] | None = None,
    opset_version: int | None = None,
    target: str = targets.DEFAULT,
    optimize: bool = True,
    export_params: bool = True,
    keep_initializers_as_inputs: bool | None = False,
    external_data: bool | None = None,
    data_suffix: str = ".data",
    quantize: str | None = None,
    dtype: str | torch.dtype = "float32",
    calibrate: bool = True,
    tolerance: float | None = None,
    strict: bool = False,
    verify: bool = True,
    allow_unstable: bool = False,
    providers: Sequence[str] | None = None,
    verbose: bool | None = None,
    progress: Progress | None = None,
    **torch_options: object,
) -> Program:
    """Exports a model to ONNX and checks the result against it. Takes the arguments of `torch.onnx.export`.

    Args:
        model: A module, a bound method or a function. It is run in eval mode unless `training` says otherwise, and
            left as it was.
        args: Example arguments. If there are none, they are worked out from the model where that is possible.
        f: A path or a binary file object. It is written only once the export has succeeded.
        kwargs: Example keyword arguments.
        input_names: Names for the input tensors, in order. The default is the names of the parameters.
        output_names: Names for the outputs, in order. The default is the keys of the result.
        dynamic_axes: The axes that may vary, by input name: `{"x": {0: "batch"}}`.
        dynamic_shapes: The same, mirroring the arguments, with names, `torch.export.Dim` or `ANY_RANK`.
        examples: More inputs, each like `args`. All are checked, and axes that differ become dynamic.
        state: Attributes that carry data from call to call. Each becomes an input and an output.
        opset_version: From 11 to 24. The default is 20, and 23 for the targets of ONNX Runtime.
        target: The consumer: "portable", "onnxruntime-cpu", "onnxruntime-cuda", "onnxruntime-genai", "openvino" or
            "tensorrt".
        optimize: Whether to fold, share and fuse operators.
        export_params: If false, the weights are inputs of the file and are not stored in it.
        keep_initializers_as_inputs: Lists the weights among the inputs, so that they can be overridden.
        external_data: Whether the weights get a file of their own, as they always do above 2 GB.
        data_suffix: What that file's name adds to the model's.
        quantize: "int8" or "int4", to store the weights as integers. `examples` calibrate them, and should be real.
        dtype: "float16" or "bfloat16", to halve the weights of a float32 model.
        calibrate: If false, `quantize` only rounds the weights, which is quicker.
        tolerance: The loss to accept in such a smaller file. The default is 0.5.
        strict: Whether a check in the file or a pinned axis is an error rather than a warning.
        verify: Whether to compare the file with the model, also at other sizes and values.
        allow_unstable: Whether it is only a warning if rounding decides the result for one of your examples, as at a
            near tie in a top-k, and the file so gives another answer.
        providers: Where to verify: any of "cpu", "cuda" and "openvino". The default is the target's own.
        verbose: Prints the graph, the reasons for which the model was traced again, and the summary.
        progress: Called with the name of each stage as it starts, and now and then during a long trace.

    Raises:
        UsageError: An argument is malformed.
        UnsupportedError: The model does something that ONNX cannot express.
        ParityError: The file differs from the model.
        InternalError: The exporter has a bug.
    """
    root = unwrap(model)[1]
    notes = options.check_torch_options(torch_options, inspect.signature(export).parameters)
    mode = options.choose_mode(torch_options.get("training"))
    consumer = targets.find(target)
    opsets = options.choose_opsets(opset_version, consumer)
    providers = choose_providers(providers, consumer, verify, notes)
    feeds_weights = not export_params or bool(keep_initializers_as_inputs)
    method = shrinking.choose_method(quantize, dtype, tolerance, stores=not feeds_weights)
    saving.check_destination(f, external_data, data_suffix)
    hooks = ExportHooks(opsets[0], torch_options.get("custom_opsets"), torch_options.get("custom_translation_table"))
    stages = Stages(progress)
    with in_mode(root, mode):
        given = Request(model, args, kwargs, input_names, output_names, dynamic_axes, examples)
        request, write_config = with_example(given, target)
        allow_unstable |= args is None and not kwargs and not examples  # nobody asked for the result of one of ours
        flat = flat_model(request, dynamic_shapes, state, feed_weights=feeds_weights)
        shapes, output_axes = input_shapes(flat, request.dynamic_axes, dynamic_shapes, notes)
        given_names = name_list(request.output_names, "output_names")
        with stages("tracing"), torchscript.as_python(flat.root):
            inputs = [Input(*each) for each in zip(flat.input_names, flat.copies(flat.examples[0]), shapes)]
            call = numpy_bridge.followed(gradients.followed(hooks.honoured(flat.traced)))
            traced = trace(
                call,
                inputs,
                flat.function,
                flat.snapshot,
                needs_rank=lambda node: needs_rank(node, opsets[-1]),
                report=stages.report,
            )
        verify_if_enabled(traced.block, "tracing")
        traced.has_non_finite_example = any(map(holds_non_finite, flat.examples))
        names = flat.output_names(given_names)
        build, lowered = translate(traced, names, opsets, consumer, optimize, stages)
        notes += options.opset_notes(opset_version, build.opset)
        if strict:
            require_no_checks(build.graph)
        name_output_axes(lowered.proto, output_axes, [result.shape for result in build.graph.block.results])
        declare_loose_inputs(lowered.proto, flat)
        hooks.state_versions(lowered.proto)
        if export_params:
            lowered.weights |= flat.fed_weights()
        program = Program(flat, build, lowered, names, hooks, mode)
        program.write_config = write_config
        program.notes, program.seconds, program.provider = notes + lowered.notes, stages.seconds, providers[0]
        stage = functools.partial(saving.staged, f=f, external_data=external_data, data_suffix=data_suffix)
        if f is None and not verify and not method.steps:
            program.fingerprints.take()
        elif not method.steps:
            place = shrinking.trial_draft(program) if f is None else stage(program.proto, program.weights)
            program.record(deliver(program, place, providers if verify else [], stages, allow_unstable))
        else:
            if verify:
                deliver(program, shrinking.trial_draft(program), providers, stages, allow_unstable)
            with stages("shrinking"):
                original = shrinking.original_of(program, Calibration.of(calibrate, bool(examples)), tolerance)
                program.record(shrinking.deliver(program, original, method, stage))
        if external_data is False and saving.needs_external_data(program.proto, program.weights):
            program.notes.append("The weights are in a file of their own, since one ONNX file holds at most 2 GB.")
    for message in (*program.notes, *caveats(program)):
        warnings.warn(message, ExportWarning, stacklevel=2)
    if verbose:
        print(program.ir, *(f"traced again for {reason}" for reason in program.ir.retraces), program, sep="\n")
    return program


def choose_providers(providers: Sequence[str] | None, target: Target, verify: bool, notes: list[str]) -> list[str]:
    """Where to verify: those asked for, or else the target's own, for which the target may let the CPU stand in."""
    if providers is not None:
        return check_providers(providers)
    if not target.without_provider:
        return check_providers(target.provider) if verify else [target.provider]
    if is_available(target.provider):
        return [target.provider]
    if verify:
        notes.append(target.without_provider)
    return ["cpu"]


def translate(
    traced: Graph, names: list[str], opsets: list[int], target: Target, optimize: bool, stages: Stages
) -> tuple[Build, Lowered]:
    """Optimises and lowers the graph, at the first of the opsets that has all the operators."""
    opset, *later = opsets
    with stages("optimising"):
        graph = target.prepare(traced, opset, optimize)
    if later and target.prefers_next_opset(graph):
        return translate(traced, names, later, target, optimize, stages)
    try:
        with stages("lowering"):
            return Build(traced, graph, opset, target), lower(graph, names, opset=opset, dialect=target.dialect)
    except UnsupportedError:
        if not later:
            raise
    return translate(traced, names, later, target, optimize, stages)


def deliver(
    program: Program,
    place: contextlib.AbstractContextManager[saving.Draft],
    providers: list[str],
    stages: Stages,
    allow_unstable: bool,
) -> list[Path]:
    """Writes a draft, verifies it on these providers, and only then puts it in its place."""
    with contextlib.ExitStack() as stack:
        with stages("writing"), program.fingerprints.taken_meanwhile():
            draft = stack.enter_context(place)
        if providers:
            with stages("verifying"):
                program.parity = program.compare(draft.model, providers)
            program.parity.raise_if_failed(program, allow_unstable=allow_unstable)
        return draft.commit()
