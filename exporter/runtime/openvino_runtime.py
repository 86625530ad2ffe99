"""OpenVINO on the CPU, at the full precision of float32. It is an optional extra, imported on first use."""

from __future__ import annotations

import functools
import importlib.util
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError

from exporter.onnx_file.checks import ALL_PASSED, check_name, is_check_name
from exporter.onnx_file.mapping import with_mapped_weights
from exporter.runtime.interface import Feeds, RunError, ValueInfo
from exporter.runtime.onnx_runtime import CpuRuntime

if TYPE_CHECKING:
    import openvino as ov

_TELEMETRY = "openvino_telemetry"
_EXACT = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
"""By default it computes in bfloat16 or float16 on a CPU that has them."""


class OpenVinoRuntime:
    """OpenVINO's CPU plugin. It has no way to run a file as it is written, so `optimize` changes nothing."""

    name = "OpenVINO"
    device = "cpu"
    alias = "openvino"

    def why_unavailable(self) -> str | None:
        if importlib.util.find_spec("openvino") is not None:
            return None
        return (
            "OpenVINO is needed to verify or run a file there, but is not installed: "
            "pip install 'onnx-exporter[openvino]'. To verify in ONNX Runtime instead, give the provider 'cpu'."
        )

    def load(self, model: Path | bytes, *, optimize: bool, brief: bool) -> OpenVinoModel:
        try:
            return OpenVinoModel(model)
        except (RuntimeError, DecodeError, OSError) as error:
            raise RunError(f"OpenVINO cannot load the model: {_tidy(error)}") from None


@functools.cache
def _openvino() -> ModuleType:
    """Importing OpenVINO reports to its makers, unless its telemetry package cannot be imported."""
    is_hidden = sys.modules.setdefault(_TELEMETRY, None) is None  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino")
    finally:
        if is_hidden:
            del sys.modules[_TELEMETRY]


@functools.cache
def _core() -> ov.Core:
    return _openvino().Core()


def _compiled(model: ov.Model) -> ov.InferRequest:
    options = _EXACT | {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_CPU_PINNING": False}
    return _core().compile_model(model, "CPU", options).create_infer_request()


def _let_empty_axes_vary(model: ov.Model) -> None:
    """Compiled for an input whose size is fixed at 0, some kernels end the process."""
    shapes = {index: each.partial_shape for index, each in enumerate(model.inputs) if each.partial_shape.is_static}
    sizes = {index: [size or -1 for size in shape.to_shape()] for index, shape in shapes.items()}
    if varying := {index: shape for index, shape in sizes.items() if -1 in shape}:
        model.reshape(varying)


def _infer(request: ov.InferRequest) -> None:
    """`infer` would swallow any error on one thread, and leave the outputs of the run before."""
    request.start_async()
    request.wait()


class OpenVinoModel:
    """A compiled model. OpenVINO goes on after a failed check, so their outcomes are read as further outputs."""

    def __init__(self, source: Path | bytes) -> None:
        proto = onnx.load_model_from_string(source) if isinstance(source, bytes) else with_mapped_weights(source)
        stored = {tensor.name for tensor in proto.graph.initializer}
        self.inputs = [_info(each) for each in proto.graph.input if each.name not in stored]
        self.outputs = [_info(each) for each in proto.graph.output]
        self._model = _core().read_model(source if isinstance(source, bytes) else source.resolve())
        _let_empty_axes_vary(self._model)
        self._source = source
        self._checks = _checks_of(self._model)
        results = [result.input_value(0) for result in self._model.get_results()]
        self._request = self._request_for([*results, *(outcome for _, outcome in self._checks)])

    def _request_for(self, outputs: list[ov.Output]) -> ov.InferRequest:
        openvino = _openvino()
        return _compiled(openvino.Model(list(map(openvino.opset13.result, outputs)), self._model.get_parameters()))

    def run(self, feeds: Feeds) -> list[torch.Tensor]:
        try:
            results = self._results(self._request, feeds)
        except RuntimeError as error:
            self._blame_a_check(feeds)
            self._blame_an_inner_check(feeds)
            raise RunError(f"OpenVINO failed: {_tidy(error)}") from None
        for (message, _), outcome in zip(self._checks, results[len(self.outputs) :]):
            _require(message, outcome)
        return results[: len(self.outputs)]

    def _blame_a_check(self, feeds: Feeds) -> None:
        """A node that fails may be one that a failed check guards, so the checks are run alone."""
        for message, outcome in self._checks:
            try:
                [result] = self._results(self._request_for([outcome]), feeds)
            except RuntimeError:
                return
            _require(message, result)

    def _blame_an_inner_check(self, feeds: Feeds) -> None:
        """One in a branch or a loop cannot be run alone. ONNX Runtime stops there, so it is asked, if installed."""
        other = CpuRuntime()
        if not self._checks or other.why_unavailable():
            return
        try:
            other.load(self._source, optimize=True, brief=True).run(feeds)
        except RunError as error:
            if error.failed_check:
                raise

    def _results(self, request: ov.InferRequest, feeds: Feeds) -> list[torch.Tensor]:
        self._feed(request, feeds)
        _infer(request)
        return [_from_openvino(tensor) for tensor in request.output_tensors]

    def _feed(self, request: ov.InferRequest, feeds: Feeds) -> None:
        for index, port in enumerate(self._model.inputs):  # it drops the inputs that nothing reads
            name = next((name for name in port.get_names() if name in feeds), None)
            if name is None:
                raise RunError(f"OpenVINO failed: the input {port.get_any_name()!r} is missing.")
            if not isinstance(feed := feeds[name], torch.Tensor):
                raise RunError(f"OpenVINO takes no sequence, and {name!r} is one.")
            request.set_input_tensor(index, _to_openvino(feed))

    def stop(self) -> None:
        self._request.cancel()

    def bind(self, feeds: Feeds) -> Callable[[], None]:
        request = self._request.get_compiled_model().create_infer_request()
        self._feed(request, feeds)
        return functools.partial(_infer, request)


def _checks_of(model: ov.Model) -> list[tuple[str, ov.Output]]:
    """The message of each check, in order, with a value that is 1 if it passed. The last stands for all others."""
    nodes = [(node.get_friendly_name(), node) for node in model.get_ordered_ops()]
    checks = [(name, node.input_value(1)) for name, node in nodes if is_check_name(name) and len(node.inputs()) == 2]
    inner = check_name("one inside a branch or a loop, which OpenVINO cannot name")
    return checks + [(inner, node.output(0)) for name, node in nodes if name == ALL_PASSED]


def _require(message: str, outcome: torch.Tensor) -> None:
    if outcome.item() != 1:
        raise RunError(message, failed_check=True)


def _info(port: onnx.ValueInfoProto) -> ValueInfo:
    axes = port.type.tensor_type.shape.dim
    return ValueInfo(port.name, [a.dim_value if a.HasField("dim_value") else a.dim_param or None for a in axes])


def _to_openvino(tensor: torch.Tensor) -> ov.Tensor:
    openvino = _openvino()
    if tensor.dtype != torch.bfloat16:
        return openvino.Tensor(tensor.numpy())
    result = openvino.Tensor(openvino.Type.bf16, list(tensor.shape))
    result.data.view(np.int16)[...] = tensor.view(torch.int16).numpy()
    return result


def _from_openvino(tensor: ov.Tensor) -> torch.Tensor:
    result = torch.from_numpy(np.array(tensor.data))
    return result.view(torch.bfloat16) if tensor.element_type == _openvino().Type.bf16 else result


def _tidy(error: Exception) -> str:
    """The message without the places in OpenVINO's own source."""
    text = re.sub(r"(Exception from|Check '.*?' failed at) \S+:\d+:", "", str(error))
    return " ".join(text.split())
