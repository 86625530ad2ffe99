"""What the passes leave of whole transformers."""

import pytest

import exporter
from models.benchmark import MODELS
from tests.support.graphs import ops
from tests.support.ops import PROVIDERS

ON_THE_DEVICE = {"MatMul", "Add", "Mul", "Sigmoid", "Gelu", "Split", "RotaryEmbedding", "If"}
ON_THE_DEVICE |= {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}


def export(name, dynamic=True, **options):
    workload = MODELS[name](small=True)
    names, axes = list(workload.example), workload.axes if dynamic else None
    return exporter.export(
        workload.model, tuple(workload.example.values()), input_names=names, dynamic_axes=axes, **options
    )


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("name", ["bert-base", "llama-135m-cache"])
def test_for_cuda_a_layer_has_only_fused_kernels_and_no_arithmetic_on_sizes(name, provider):
    """The If chooses between attention with the mask and without."""
    program = export(name, target="onnxruntime-cuda", providers=[provider])
    second = [node.op_type for node in program.proto.graph.node if "/1/" in node.name]
    assert set(second) <= ON_THE_DEVICE
    assert (second.count("If"), second.count("MatMul")) == (1, 4)


def test_with_fixed_sizes_nothing_reads_a_shape_or_branches():
    """A CUDA graph can be captured only from such a file."""
    program = export("llama-135m-cache", dynamic=False, target="onnxruntime-cuda", providers=["cpu"])
    assert not ops(program).keys() & {"Shape", "Size", "If", "Loop", "NonZero"}


def test_a_portable_file_has_only_standard_operators_and_one_mask():
    program = export("llama-135m", opset_version=23)
    assert [each.domain for each in program.proto.opset_import] == [""]
    assert [ops(program)[op] for op in ("Attention", "RotaryEmbedding", "RMSNormalization", "Where")] == [2, 4, 5, 2]
