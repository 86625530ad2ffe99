"""ONNX Runtime, on the CPU or on CUDA.

Its CPU and GPU wheels overwrite each other's files, so neither is a requirement of ours. It is imported on first use,
and its version is checked here.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError

from exporter.errors import UsageError
from exporter.onnx_file import metadata
from exporter.onnx_file.bfloat16 import compute_bfloat16_in_float32
from exporter.onnx_file.checks import is_check_name
from exporter.onnx_file.mapping import with_mapped_weights
from exporter.runtime.interface import Feed, Feeds, RunError, ValueInfo
from symbolic import ONNX_TYPES, TORCH_TYPES

if TYPE_CHECKING:
    import onnxruntime as ort

OLDEST_VERSION = (1, 23, 2)  # 1.23.0 pairs the wrong heads in grouped-query Attention
_OPSET_OF_EVERY_VERSION = 17
_FATAL_ONLY = 4  # whatever it would log, it also raises
_INTEGERS_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_INSTALL_GPU = "pip install 'onnxruntime-gpu[cuda,cudnn]'"
_UPGRADE = "pip install --upgrade onnxruntime (or onnxruntime-gpu, if that is the one installed)"

_Provider = tuple[str, dict[str, str]]
"""An execution provider with its options."""


class CpuRuntime:
    """The CPU provider, which every build has."""

    name = "ONNX Runtime"
    device = "cpu"
    alias = "CPUExecutionProvider"
    providers: list[_Provider] = [(alias, {})]

    def why_unavailable(self) -> str | None:
        try:
            import onnxruntime as ort

            version = ort.__version__
        except (ImportError, AttributeError) as error:  # uninstalling one of two wheels leaves an empty package
            return (
                f"ONNX Runtime is needed to verify, run or shrink a file, but cannot be imported ({error}). "
                f"Install it with pip install onnxruntime, or for an NVIDIA GPU with {_INSTALL_GPU}."
            )
        if tuple(map(int, re.findall(r"\d+", version))) < OLDEST_VERSION:
            oldest = ".".join(map(str, OLDEST_VERSION))
            return f"ONNX Runtime {version} is installed, but {oldest} or later is needed: {_UPGRADE}."
        return None

    def load(self, model: Path | bytes, *, optimize: bool, brief: bool) -> OrtModel:
        try:
            return OrtModel(model, self.providers, self.device, optimize=optimize, brief=brief)
        except RunError:
            self._require_opset(model)
            if self.device != "cpu" or (widened := _widened(model)) is None:
                raise
        folder = model.resolve().parent if isinstance(model, Path) else None
        return OrtModel(widened, self.providers, self.device, optimize=optimize, brief=brief, folder=folder)

    def _require_opset(self, model: Path | bytes) -> None:
        """Tells a runtime that is too old from a fault of the file, by trying a trivial model of the same opset."""
        import onnxruntime as ort

        opset = _opset_of(model)
        if opset is None or opset <= _OPSET_OF_EVERY_VERSION or _loads_opset(opset):
            return
        known = range(min(opset, onnx.defs.onnx_opset_version()), _OPSET_OF_EVERY_VERSION - 1, -1)
        newest = next(filter(_loads_opset, known))
        raise UsageError(
            f"ONNX Runtime {ort.__version__} loads opsets up to {newest}, and the file has opset {opset}. "
            f"Export at opset {newest} or lower, or upgrade: {_UPGRADE}."
        ) from None


class CudaRuntime(CpuRuntime):
    """The CUDA provider, with the CPU for the operators that it lacks. Products keep float32's precision."""

    device = "cuda"
    alias = "CUDAExecutionProvider"
    providers = [(alias, {"use_tf32": "0"}), *CpuRuntime.providers]

    def why_unavailable(self) -> str | None:
        return super().why_unavailable() or self._why_cuda_fails

    @functools.cached_property
    def _why_cuda_fails(self) -> str | None:
        """The GPU wheel lists CUDA even where there is no driver, so only loading a model can tell."""
        import onnxruntime as ort

        if self.alias not in ort.get_available_providers():
            return (
                "ONNX Runtime cannot use CUDA here. It needs an NVIDIA GPU and its own build: "
                f"pip uninstall onnxruntime onnxruntime-gpu, then {_INSTALL_GPU}"
            )
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            ort.preload_dlls()  # NVIDIA's wheels keep their libraries off the system's search path
        try:
            OrtModel(_trivial_model(_OPSET_OF_EVERY_VERSION), self.providers, self.device)
        except RunError as error:
            return (
                "ONNX Runtime cannot use CUDA here. It needs an NVIDIA GPU with its driver, and the libraries from "
                f"{_INSTALL_GPU}.\n{printed.getvalue()}{error}"
            )
        return None


class OrtModel:
    """An `InferenceSession` that takes and returns tensors, also of the dtypes that NumPy lacks."""

    def __init__(
        self,
        model: Path | bytes,
        providers: list[_Provider],
        device: str,
        *,
        optimize: bool = True,
        brief: bool = False,
        folder: Path | None = None,
    ) -> None:
        """`folder` holds the external data of a model that is given as bytes."""
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = torch.get_num_threads()
        if folder is not None:
            options.add_session_config_entry(_DATA_FOLDER, str(folder))
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if brief:
            options.enable_cpu_mem_arena = False  # it would hold its peak while PyTorch makes the next reference
            options.add_session_config_entry("session.disable_prepacking", "1")
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if brief and isinstance(model, Path):
            with contextlib.suppress(DecodeError, OSError):  # ONNX Runtime says better what is wrong with such a file
                model = _mapped(model, options)
        try:
            self.ort = ort.InferenceSession(model, options, providers, enable_fallback=0)
        except Exception as error:  # its errors share no base class
            raise RunError(f"ONNX Runtime cannot load the model: {_tidy(error)}") from None
        wanted, _ = providers[0]
        if wanted not in self.ort.get_providers():
            raise RunError(f"ONNX Runtime could not start {wanted}.")
        self.device = device
        self.inputs = [ValueInfo(each.name, each.shape) for each in self.ort.get_inputs()]
        self.outputs = [ValueInfo(each.name, each.shape) for each in self.ort.get_outputs()]
        self._halved = set(json.loads(self.ort.get_modelmeta().custom_metadata_map.get(metadata.HALVED_CACHE, "[]")))
        self._has_sequences = any(
            each.type.startswith("seq") for each in (*self.ort.get_inputs(), *self.ort.get_outputs())
        )
        self._run_options = _quiet_run_options()

    def run(self, feeds: Feeds) -> list[torch.Tensor]:
        values = self.as_values(feeds)
        try:
            if self._has_sequences:
                results = self.ort.run(None, values, self._run_options)
                arrays = [array for each in results for array in (each if isinstance(each, list) else [each])]
                return [torch.from_numpy(array) for array in arrays]
            tensors = [_from_ort(value) for value in self.ort.run_with_ort_values(None, values, self._run_options)]
        except Exception as error:
            raise _run_error(error) from None
        return [x.float() if output.name in self._halved else x for output, x in zip(self.outputs, tensors)]

    def as_values(self, feeds: Feeds) -> dict[str, ort.OrtValue]:
        """A cache that only the file holds in float16 is taken and given in float32, as the model does."""
        halved = {name: x.half() for name, x in feeds.items() if name in self._halved and isinstance(x, torch.Tensor)}
        return {name: _to_ort(feed) for name, feed in {**feeds, **halved}.items()}

    def stop(self) -> None:
        in_use, self._run_options = self._run_options, _quiet_run_options()
        in_use.terminate = True

    def bind(self, feeds: Feeds) -> Callable[[], None]:
        return _BoundRun(self, feeds)


class _BoundRun:
    def __init__(self, model: OrtModel, feeds: Feeds) -> None:
        self.model = model
        self.binding = model.ort.io_binding()
        self.values = model.as_values(feeds)  # the binding only borrows them
        for name, value in self.values.items():
            self.binding.bind_ortvalue_input(name, value)  # copies it to the device, once

    def __call__(self) -> None:
        for output in self.model.outputs:  # afresh, as its shape may depend on values
            self.binding.bind_output(output.name, self.model.device)
        self.model.ort.run_with_iobinding(self.binding)


def _mapped(path: Path, options: ort.SessionOptions) -> Path | bytes:
    """The model with its weights left in the file. One with external data is mapped as it is."""
    real = path.resolve()  # external data may not be reached through a link
    proto = with_mapped_weights(real)
    stored = [entry for tensor in proto.graph.initializer for entry in tensor.external_data]
    if {entry.value for entry in stored if entry.key == "location"} != {real.name}:
        return path
    options.add_session_config_entry(_DATA_FOLDER, str(real.parent))
    return proto.SerializeToString()


def _widened(model: Path | bytes) -> bytes | None:
    """A bfloat16 file for CUDA as the CPU can run it, or None for any other file."""
    try:
        proto = onnx.load_model_from_string(model) if isinstance(model, bytes) else with_mapped_weights(model.resolve())
    except (DecodeError, OSError):
        return None
    if not metadata.is_for_cuda(proto):
        return None
    compute_bfloat16_in_float32(proto.graph)
    return proto.SerializeToString()


def _quiet_run_options() -> ort.RunOptions:
    import onnxruntime as ort

    options = ort.RunOptions()
    options.log_severity_level = _FATAL_ONLY
    return options


def _to_ort(tensor: Feed) -> ort.OrtValue | list[np.ndarray]:
    import onnxruntime as ort

    if not isinstance(tensor, torch.Tensor):
        return [each.numpy() for each in tensor]
    bits = np.from_dlpack(tensor.view(_INTEGERS_BY_SIZE[tensor.element_size()]))
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, ONNX_TYPES[tensor.dtype])


def _from_ort(value: ort.OrtValue) -> torch.Tensor:
    tensor = torch.empty(value.shape(), dtype=TORCH_TYPES[value.element_type()], device="cpu")
    if tensor.numel():
        ctypes.memmove(tensor.data_ptr(), value.data_ptr(), tensor.numel() * tensor.element_size())
    return tensor


def _trivial_model(opset: int) -> bytes:
    header = f'<ir_version: 8, opset_import: ["": {opset}]>'
    return onnx.parser.parse_model(header + "trivial (float x) => (float y) { y = Neg(x) }").SerializeToString()


def _loads_opset(opset: int) -> bool:
    try:
        OrtModel(_trivial_model(opset), CpuRuntime.providers, CpuRuntime.device)
    except RunError:
        return False
    return True


def _opset_of(model: Path | bytes) -> int | None:
    """The version of the standard operators, or None for what is no model."""
    try:
        proto = onnx.load_model_from_string(model if isinstance(model, bytes) else model.read_bytes())
    except (DecodeError, OSError):
        return None
    return next((opset.version for opset in proto.opset_import if opset.domain in ("", "ai.onnx")), None)


def _run_error(error: Exception) -> RunError:
    """The text is all that ONNX Runtime tells of the node that failed. It names the nodes around it too."""
    nodes = re.findall(r"Name:'(.*?)' Status Message", str(error), re.DOTALL)
    if check := next(filter(is_check_name, nodes), None):
        return RunError(check, failed_check=True)
    return RunError(f"ONNX Runtime failed: {_tidy(error)}")


def _tidy(error: Exception) -> str:
    """The message without the status code and the place in ONNX Runtime's own source."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    text = re.sub(r"[A-Z]:\\\S+\.(?:cc|h|cu):\d+ \S+ ", "", text)  # on Windows, the function has no signature
    return re.sub(r"/\S+\.(?:cc|h|cu):\d+ .*?\) (?:const )?(?:\[with .*?\] )?", "", text).strip()
