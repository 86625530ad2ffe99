import pytest
import timm
import torch
import torchvision
from torch import nn

import exporter
from exporter.errors import UsageError
from exporter.sources import infer_example
from tests.support.hub import TINY_TEXT, build


class Calls(nn.Module):
    def __init__(self, layer, before):
        super().__init__()
        self.layer, self.before = layer, before

    def forward(self, x):
        return self.layer(self.before(x))


@pytest.mark.parametrize(
    "layer, shape, axes",
    [
        (nn.Linear(5, 3), (2, 5), [0]),
        (nn.Embedding(7, 3), (2, 9), [0, 1]),
        (nn.Conv1d(4, 3, 3), (2, 4, 1024), [0, 2]),
        (nn.Conv2d(1, 3, 3), (2, 1, 224, 224), [0, 2, 3]),
        (nn.Conv3d(1, 1, 1), (2, 1, 32, 32, 32), [0, 2, 3, 4]),
        (nn.GRU(4, 3), (9, 2, 4), [0, 1]),
        (nn.LSTM(4, 3, batch_first=True), (2, 9, 4), [0, 1]),
    ],
)
def test_the_first_layer_gives_shape_and_axes(layer, shape, axes):
    component = infer_example(Calls(layer, lambda x: x))
    assert component.args[0].shape == shape
    assert list(component.dynamic_axes["x"]) == axes


@pytest.mark.parametrize(
    "model, reason",
    [
        (nn.Sequential(nn.Flatten(), nn.Linear(784, 10)), "changes its input"),
        (Calls(nn.Linear(784, 10), lambda x: x.view(-1, 784)), "changes its input"),
        (nn.Sequential(nn.Conv2d(1, 1, 3), nn.Flatten(), nn.Linear(676, 2)), "cannot be multiplied"),
        (nn.Bilinear(2, 3, 4), "takes 2 named inputs"),
        (nn.ReLU(), "does not say"),
    ],
)
def test_an_ambiguous_model_is_told_what_to_pass(model, reason):
    with pytest.raises(UsageError, match=f"{reason}.*--input"):
        infer_example(model)


def test_the_example_has_the_models_precision_and_leaves_the_rng_alone():
    model = nn.Linear(3, 2).double()
    before = torch.get_rng_state()
    assert infer_example(model).args[0].dtype == torch.float64
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("form", [lambda a, b: (a, b), lambda a, b: {"input1": a, "input2": b}])
def test_example_input_array(form):
    model = nn.Bilinear(2, 3, 4)
    model.example_input_array = form(torch.ones(5, 2), torch.ones(5, 3))
    assert infer_example(model).dynamic_axes == {"input1": {0: "batch_size"}, "input2": {0: "batch_size"}}


def test_timm_constructor_arguments_win_over_the_published_size():
    model = timm.create_model("test_vit", img_size=32, in_chans=1)
    component = infer_example(model)
    assert component.args[0].shape == (2, 1, 32, 32)
    assert component.dynamic_axes == {"pixel_values": {0: "batch_size"}}


def test_a_torchvision_model_with_a_new_first_convolution():
    model = torchvision.models.squeezenet1_1()
    model.features[0] = nn.Conv2d(1, 64, 3, stride=2)
    assert infer_example(model.eval()).args[0].shape[1] == 1


def test_export_with_no_inputs():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 3), nn.Tanh())
    x = torch.randn(7, 5)
    torch.testing.assert_close(exporter.export(model)(x), model(x))


def test_inferring_inputs_does_not_train_the_model():
    model = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3))
    exporter.export(model)
    assert model[1].training
    assert model[1].num_batches_tracked == 0


def test_export_of_a_transformers_model_with_no_inputs():
    model = build("BertForSequenceClassification", **TINY_TEXT)
    ids = torch.randint(5, 50, (3, 4))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": ids % 2}
    torch.testing.assert_close(exporter.export(model)(**inputs)["logits"], model(**inputs).logits)


def test_an_encoder_decoder_in_memory_stays_whole():
    model = build("T5ForConditionalGeneration", vocab_size=20, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    assert list(infer_example(model).kwargs) == ["input_ids", "attention_mask", "decoder_input_ids"]
