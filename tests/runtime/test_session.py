import sys

import onnx
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from exporter import UsageError, check
from exporter.runtime import RunError, Session, available_providers, check_providers
from exporter.runtime import session as sessions
from exporter.runtime.interface import ValueInfo
from exporter.runtime.onnx_runtime import CudaRuntime
from symbolic import ONNX_TYPES
from tests.support.handmade import handmade


def session(signature, body, *args):
    return Session(handmade(signature, body).SerializeToString(), *args)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_tensors_pass_through_unchanged(dtype, shape):
    name = onnx.TensorProto.DataType.Name(ONNX_TYPES[dtype]).lower()
    x = (torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 9).to(dtype).t()
    [y] = session(f"({name}[] x) => ({name}[] y)", "y = Identity(x)").run({"x": x, "unused": x})
    torch.testing.assert_close(y, x, rtol=0, atol=0)


def test_a_sequence_counts_as_its_tensors():
    outputs = session("(float[2] x) => (seq(float) y)", "y = SplitToSequence(x)").run({"x": torch.tensor([1.0, 2.0])})
    assert [each.item() for each in outputs] == [1, 2]


def test_a_failed_check_is_told_from_other_errors():
    model = handmade("(float[n] x) => (float[2] y)", "two = Constant<value_ints=[2]>() y = Reshape(x, two)")
    for name, is_check in [("check failed: n == 2 at net.py:7", True), ("reshape", False)]:
        model.graph.node[1].name = name
        with pytest.raises(RunError, match=name) as caught:
            Session(model.SerializeToString()).run({"x": torch.ones(3)})
        assert caught.value.failed_check == is_check
        assert ".h:" not in str(caught.value)


def test_bytes_that_are_no_model_do_not_load():
    with pytest.raises(RunError, match="cannot load"):
        Session(b"not a model")


def test_providers_go_by_either_name():
    assert check_providers(["CPUExecutionProvider", "CPU"]) == check_providers("cpu") == ["cpu"]
    with pytest.raises(UsageError, match="Did you mean 'cuda'"):
        check_providers(["cdua"])


@pytest.mark.skipif("cuda" in available_providers(), reason="CUDA is there")
def test_missing_cuda_is_never_a_quiet_cpu_run():
    with pytest.raises(UsageError, match="pip install 'onnxruntime-gpu"):
        session("(float x) => (float y)", "y = Neg(x)", "cuda")


@pytest.mark.cuda
@pytest.mark.skipif("cuda" not in available_providers(), reason="needs onnxruntime-gpu")
def test_cuda_multiplies_in_full_precision():
    x = torch.randn(768, 768, generator=torch.Generator().manual_seed(0))
    [y] = session("(float[n,n] x) => (float[n,n] y)", "y = MatMul(x, x)", "cuda").run({"x": x})
    torch.testing.assert_close(y, x @ x, rtol=0, atol=1e-3)


def test_an_opset_that_is_too_new_is_blamed_on_the_runtime():
    model = handmade("(float x) => (float y)", "y = Neg(x)", opset=99)
    with pytest.raises(UsageError, match=r"loads opsets up to 2\d, and the file has opset 99"):
        Session(model.SerializeToString())


def test_a_missing_runtime_comes_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert not {"cpu", "cuda"} & set(available_providers())
    with pytest.raises(UsageError, match="pip install onnxruntime,"):
        check_providers("cpu")


def test_a_runtime_below_the_minimum_is_refused(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.23.0")
    with pytest.raises(UsageError, match=r"1\.23\.0 is installed, but 1\.23\.2 or later"):
        check_providers("cpu")


def test_the_gpu_wheel_without_a_driver_is_a_cpu_runtime(monkeypatch):
    events, real = [], onnxruntime.InferenceSession

    def without_driver(model, options, providers, **more):
        if providers[0][0] == "CUDAExecutionProvider":
            events.append("cuda")
            raise RuntimeError("CUDA driver version is insufficient")
        return real(model, options, providers, **more)

    monkeypatch.setitem(sessions.RUNTIMES, "cuda", CudaRuntime())
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: events.append("libraries"))
    monkeypatch.setattr(onnxruntime, "InferenceSession", without_driver)
    assert session("(float x) => (float y)", "y = Neg(x)").run({"x": torch.tensor(2.0)}) == [-2]
    assert events == []
    assert set(available_providers()) - {"openvino"} == {"cpu"}
    with pytest.raises(UsageError, match="driver version is insufficient"):
        check_providers("cuda")
    assert events == ["libraries", "cuda"]


class ReferenceRuntime:
    """ONNX's own evaluator, as a runtime that the project does not know."""

    name, device, alias = "The reference evaluator", "cpu", "reference"

    def why_unavailable(self):
        return None

    def load(self, model, **_):
        return ReferenceModel(onnx.load_model_from_string(model))


class ReferenceModel:
    def __init__(self, proto):
        self.evaluator = ReferenceEvaluator(proto)
        self.inputs = [ValueInfo(name, ["n"]) for name in self.evaluator.input_names]
        self.outputs = [ValueInfo(name, ["n"]) for name in self.evaluator.output_names]

    def run(self, feeds):
        return list(map(torch.tensor, self.evaluator.run(None, {name: x.numpy() for name, x in feeds.items()})))


@pytest.mark.parametrize("function, matches", [(torch.neg, True), (torch.abs, False)])
def test_parity_runs_on_any_runtime(monkeypatch, function, matches):
    monkeypatch.setitem(sessions.RUNTIMES, "reference", ReferenceRuntime())
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    file = handmade("(float[n] x) => (float[n] y)", "y = Neg(x)")
    report = check(lambda x: function(x), file, (torch.randn(9),), providers=["reference"])
    assert (report.ok, {trial.provider for trial in report.trials}) == (matches, {"reference"})
