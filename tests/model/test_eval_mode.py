import copy

import torch
from torch import nn

import exporter
from exporter.runtime import Session


class Merging(nn.Linear):
    """Adds an update to its weight in eval mode, and takes it out again in train mode."""

    def __init__(self):
        super().__init__(40, 40)
        self.update, self.is_merged = torch.randn(40, 40), False

    def train(self, mode=True):
        if mode and self.is_merged:
            self.weight.data -= self.update
        if not mode and not self.is_merged:
            self.weight.data += self.update
        self.is_merged = not mode
        return super().train(mode)


def test_a_subclass_of_module_list_is_in_eval_mode_too():
    class Stack(nn.ModuleList):
        def forward(self, x):
            return x * 2 if self.training else x + 1

    model, x = Stack([nn.Dropout()]), torch.zeros(2)
    assert exporter.export(model, x)(x).tolist() == [1, 1]
    assert model.training


def test_merged_weights_are_saved_later_and_the_model_keeps_every_bit(tmp_path):
    model, x = Merging(), torch.randn(2, 40)
    before = copy.deepcopy(model)
    exporter.export(model, x).save(tmp_path / "m.onnx")
    assert torch.equal(model.weight, before.weight)
    assert (model.training, model.is_merged) == (True, False)
    torch.testing.assert_close(Session(tmp_path / "m.onnx").run({"input": x})[0], before.eval()(x))


def test_a_layer_in_train_mode_under_a_parent_in_eval_mode_is_put_back():
    model = nn.Sequential(Merging()).eval()
    weight = model[0].train().weight.clone()
    exporter.export(model, torch.randn(2, 40))
    assert (model.training, model[0].training, model[0].is_merged) == (False, True, False)
    assert torch.equal(model[0].weight, weight)
