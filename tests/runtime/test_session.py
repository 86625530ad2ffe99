import onnx
import pytest
import torch

from exporter import UsageError
from exporter.runtime import RunError, Session, available_providers, check_providers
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
