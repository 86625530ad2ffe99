import pytest
import torch
from torch import nn
from torch.onnx import TrainingMode

import exporter

pytestmark = pytest.mark.filterwarnings("ignore::exporter.ExportWarning")


def dropped(program):
    return (program(torch.rand(40, 50) + 1) == 0).float().mean().item()


def test_training_turns_dropout_on_and_puts_the_mode_back():
    model = nn.Sequential(nn.Dropout(0.5)).eval()
    assert 0.4 < dropped(exporter.export(model, torch.randn(40, 50), training=TrainingMode.TRAINING)) < 0.6
    assert not model.training and not model[0].training


def test_preserve_keeps_the_mode_of_each_module():
    model = nn.Sequential(nn.BatchNorm1d(50), nn.Dropout(0.5)).eval()
    model[1].train()
    program = exporter.export(model, torch.randn(40, 50), training=TrainingMode.PRESERVE)
    assert 0.4 < dropped(program) < 0.6 and program(torch.rand(40, 50)).min() >= 0
    assert dropped(exporter.export(model, torch.randn(40, 50))) == 0
    assert [each.training for each in model] == [False, True]


@pytest.mark.parametrize("momentum", [0.1, None])
def test_batch_norm_uses_the_batch_and_keeps_its_statistics(momentum):
    model, x = nn.Sequential(nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3, momentum=momentum)).eval(), torch.randn(9, 3, 4)
    options = {"training": TrainingMode.TRAINING, "dynamic_axes": {"input": [0]}}
    program = exporter.testing.assert_parity(model, torch.randn(4, 3, 4), **options)
    assert not model[1].running_mean.any() and model[1].num_batches_tracked == 0
    assert exporter.check(model, program, x).ok
    torch.testing.assert_close(program(x), model.train()(x).detach())
