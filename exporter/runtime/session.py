"""A loaded model on one execution provider."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnxruntime as ort
import torch

from exporter.errors import ExportError, UsageError, suggest
from exporter.runtime.tensors import from_ort, to_ort

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
NO_CUDA = (
    "ONNX Runtime cannot use CUDA here. It needs an NVIDIA GPU and its own build: "
    "pip uninstall onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'"
)
FATAL_ONLY = 4  # whatever it would log, it also raises


class RunError(ExportError):
    """ONNX Runtime could not load or run a model."""

    failed_check = False
    """Whether the input broke an assumption that the file checks."""


def available_providers() -> list[str]:
    return [short for short, name in PROVIDERS.items() if name in ort.get_available_providers()]


def check_providers(providers: str | Sequence[str]) -> list[str]:
    """Our short names for these providers, which must all be usable."""
    short_names = {name.lower(): short for short, name in PROVIDERS.items()}
    names = [str(name).lower() for name in ([providers] if isinstance(providers, str) else providers)]
    names = list(dict.fromkeys(short_names.get(name, name) for name in names))
    if not names:
        raise UsageError(f"providers is empty. {suggest('', PROVIDERS)}")
    for name in names:
        if name not in PROVIDERS:
            raise UsageError(f"There is no provider {name!r}. {suggest(name, PROVIDERS)}")
        if name not in available_providers():
            raise UsageError(NO_CUDA)
    return names


class Session:
    """`brief` is for a few runs only: it skips the repacking of weights, which pays off over many."""

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        provider: str = "cpu",
        *,
        optimize: bool = True,
        tf32: bool = False,
        brief: bool = False,
    ) -> None:
        [self.provider] = check_providers(provider)
        options = ort.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        options.intra_op_num_threads = torch.get_num_threads()
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if brief:
            options.add_session_config_entry("session.disable_prepacking", "1")
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers: list[Any] = [PROVIDERS["cpu"]]
        if self.provider == "cuda":
            providers.insert(0, (PROVIDERS["cuda"], {"use_tf32": str(int(tf32))}))
        source = model if isinstance(model, bytes) else os.fspath(model)
        try:
            self.ort = ort.InferenceSession(source, options, providers, enable_fallback=0)
        except Exception as error:  # its errors share no base class
            raise RunError(f"ONNX Runtime cannot load the model: {tidy(error)}") from None
        if PROVIDERS[self.provider] not in self.ort.get_providers():
            raise UsageError(NO_CUDA)
        self.inputs = self.ort.get_inputs()
        self.outputs = self.ort.get_outputs()

    def run(self, feeds: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        """The outputs, on the CPU; a sequence counts as its tensors. Feeds that the model does not take are ignored."""
        values = {each.name: to_ort(feeds[each.name]) for each in self.inputs if each.name in feeds}
        options = ort.RunOptions()
        options.log_severity_level = FATAL_ONLY
        try:
            if any(each.type.startswith("seq") for each in self.outputs):
                results = self.ort.run(None, values, options)
                arrays = [array for each in results for array in (each if isinstance(each, list) else [each])]
                return [torch.from_numpy(array) for array in arrays]
            return [from_ort(value) for value in self.ort.run_with_ort_values(None, values, options)]
        except Exception as error:
            raise run_error(error) from None


def run_error(error: Exception) -> RunError:
    check = re.search(r"Name:'(check failed.*?)' Status Message", str(error), re.DOTALL)
    failure = RunError(check[1] if check else f"ONNX Runtime failed: {tidy(error)}")
    failure.failed_check = check is not None
    return failure


def tidy(error: Exception) -> str:
    """Without the status code and the place in ONNX Runtime's own source."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    return re.sub(r"/\S+\.(?:cc|h|cu):\d+ .*?\) (?:const )?(?:\[with .*?\] )?", "", text).strip()
