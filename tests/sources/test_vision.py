import pytest
import timm
import torch

from exporter.errors import UsageError
from exporter.sources import find_source, load_source
from tests.support.hub import OnnxFile, convert


def test_what_counts_as_a_library_source(tmp_path):
    assert all(
        find_source(each).is_library for each in ["hf:a/b", "timm:resnet18", "torchvision:resnet18", str(tmp_path)]
    )
    assert not any(find_source(each).is_library for each in ["model.py:Net", "package.module:build", "weights.pt"])


def test_a_saved_timm_model_converts_with_dynamic_batch_and_size(tmp_path):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet").eval()
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    file = OnnxFile(convert(tmp_path, tmp_path / "out") / "model.onnx")
    images = torch.rand(3, 3, 70, 50)
    assert file.inputs == {"pixel_values": ["batch_size", 3, "height", "width"]}
    torch.testing.assert_close(file({"pixel_values": images})["logits"], model(images))


@pytest.mark.parametrize(
    "name, axes",
    [
        ("squeezenet1_1.imagenet1k_v1", {"pixel_values": [0]}),
        ("lraspp_mobilenet_v3_large", {"pixel_values": [0, 2, 3]}),
        ("ssdlite320_mobilenet_v3_large", {"image": [1, 2]}),
    ],
)
def test_torchvision_families_get_inputs_that_they_accept(name, axes):
    (component,) = load_source(f"torchvision:{name}", pretrained=False).components
    assert {name: list(each) for name, each in component.dynamic_axes.items()} == axes
    with torch.no_grad():
        assert len(component.model(*component.args)) > 0


@pytest.mark.parametrize(
    "source, task, message",
    [
        ("timm:", None, "names no model"),
        ("timm:no_such_net", None, "Unknown model"),
        ("torchvision:no_such_net", None, "Unknown model"),
        ("torchvision:resnet18.V9", None, "IMAGENET1K_V1"),
        ("timm:resnet18", "fill-mask", "--task"),
    ],
)
def test_bad_names(source, task, message):
    with pytest.raises(UsageError, match=message):
        load_source(source, task=task)
