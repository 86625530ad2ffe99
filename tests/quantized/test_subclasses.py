import onnx
import pytest
import torch
from torch import nn

import exporter
from tests.support.quantized import check_levels, fused

torchao = pytest.importorskip("torchao.quantization")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def quantized(config, *layers):
    model = nn.Sequential(*layers or (nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 32))).eval()
    torchao.quantize_(model, config, lambda module, _: hasattr(module, "weight"))
    return model


def int4(**options):
    return torchao.IntxWeightOnlyConfig(**{"weight_dtype": torch.int4, "granularity": torchao.PerGroup(32), **options})


@pytest.mark.parametrize("shape", ["b, 128", "b, n, 128"])
@pytest.mark.parametrize(
    "config, bits",
    [
        (torchao.Int8WeightOnlyConfig, 8),
        (torchao.Int8DynamicActivationInt8WeightConfig, 8),
        (int4, 4),
        (lambda: int4(mapping_type=torchao.MappingType.ASYMMETRIC), 4),
        (lambda: torchao.Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4), 4),
    ],
)
def test_linear_layers(config, bits, shape):
    program = check_levels(quantized(config()), shape)
    assert fused(program)["MatMulNBits"] == 2
    assert program.weights["0.weight"].nbytes == 128 * 128 * bits // 8


@pytest.mark.parametrize("granularity", [lambda: torchao.PerGroup(32), lambda: torchao.PerAxis(0)])
def test_embedding(granularity):
    check_levels(quantized(int4(granularity=granularity()), nn.Embedding(9, 64)), (torch.randint(9, (2, 3)), "b, n"))


def test_four_bits_as_external_data(tmp_path):
    exporter.export(quantized(int4()), torch.randn(2, 128), tmp_path / "m.onnx", external_data=True)
    weights = {each.name: each for each in onnx.load(tmp_path / "m.onnx").graph.initializer}
    assert (weights["0.weight"].data_type, weights["0.weight"].dims) == (onnx.TensorProto.INT4, [128, 128])


def test_what_is_not_covered_is_named():
    with pytest.raises(exporter.UnsupportedError, match="opset_version=21"):
        exporter.export(quantized(int4()), torch.randn(2, 128), opset_version=18)
    with pytest.raises(exporter.UnsupportedError, match=r"Float8Tensor at .* in `0`"):
        exporter.export(quantized(torchao.Float8WeightOnlyConfig()), torch.randn(2, 128))
    model = quantized(torchao.Int8WeightOnlyConfig())
    with pytest.raises(exporter.UnsupportedError, match=r"of one of torchao's tensors at test_subclasses.py:\d+"):
        exporter.export(lambda x: x @ model[0].weight[:5].T, torch.randn(2, 128))
