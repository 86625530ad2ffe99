"""Normalisation, embedding and dropout."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from exporter.errors import UnsupportedError
from tests.support.ops import check


def trained(module):
    torch.manual_seed(0)
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 2)
    return module.eval()


def check_module(module, spec, **options):
    return check(lambda x: module(x), spec, **options)


@pytest.mark.parametrize(
    ("module", "spec"),
    [
        (nn.InstanceNorm1d(3), "b, 3, t"),
        (nn.BatchNorm1d(4), "b, 4"),
        (nn.BatchNorm2d(4, affine=False), "b, 4, h, w"),
        (nn.BatchNorm1d(4, track_running_stats=False), "b=9, 4"),
        (nn.LayerNorm(4), "b, s, 4"),
        (nn.LayerNorm((2, 4), elementwise_affine=False), "b, 2, 4"),
        (nn.RMSNorm((2, 4)), "b, 2, 4"),
        (nn.GroupNorm(2, 6), "b, 6, h, w"),
        (nn.GroupNorm(1, 4, affine=False), "b, 4"),
        (nn.InstanceNorm2d(3, affine=True), "b, 3, h, w"),
        (nn.InstanceNorm1d(3, track_running_stats=True), "b, 3, t"),
        (nn.LocalResponseNorm(2, alpha=0.5), "b, 5, h, w"),
        (nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2), dim=2), "b, 2, t"),
        (nn.utils.parametrizations.weight_norm(nn.Linear(2, 3), dim=None), "b, 2"),
        (nn.utils.parametrizations.spectral_norm(nn.Linear(2, 3)), "b, 2"),
        (nn.Sequential(nn.Dropout(), nn.Dropout2d(), nn.AlphaDropout()), "b, 2, h, w"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_layer(module, spec):
    check_module(trained(module), spec)


@pytest.mark.parametrize("opset", [17, 23])
@pytest.mark.parametrize("norm", [F.layer_norm, F.rms_norm])
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_normalised_size_may_vary(norm, opset, dtype):
    verdicts = ["rounding"] if dtype == "float16" else []  # at d=1 the exact result is 0, which PyTorch misses
    check(lambda x: norm(x, x.shape[-1:]), f"b, d=8:{dtype}", opset_version=opset, verdicts=verdicts)


def test_training_updates_the_running_statistics():
    def function(x):
        mean, variance = torch.zeros(3), torch.ones(3)
        return F.batch_norm(x, mean, variance, training=True), mean, variance

    check(function, "b, 3, 5")


@pytest.mark.parametrize("max_norm", [None, 1.5])
def test_embedding(max_norm):
    def function(table, ids):
        return F.embedding(ids % 5, table.clone(), max_norm=max_norm)

    check(function, "5, 4", "b, s:int64", infers="b, s, 4")


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(mode):
    offsets = torch.tensor([0, 2, 2, 3, 6])

    def function(table, ids, rows):
        return (
            F.embedding_bag(ids % 5, table, offsets, mode=mode, padding_idx=1),
            F.embedding_bag(ids % 5, table, offsets, mode=mode, include_last_offset=True),
            F.embedding_bag(rows % 5, table, mode=mode, per_sample_weights=rows / 2 if mode == "sum" else None),
        )

    check(function, "5, 4", "6:int64", "b, s:int64")


def test_a_result_that_serves_only_gradients_is_refused():
    with pytest.raises(UnsupportedError, match="embedding_bag"):
        check(
            lambda table, ids: torch.embedding_bag(table, ids % 5, torch.tensor([0, 2]), mode=2)[3], "5, 4", "6:int64"
        )


def test_a_table_that_limits_its_own_rows_is_no_state():
    ids = torch.tensor([[1, 2, 1], [0, 4, 2]])
    check(trained(nn.Embedding(5, 4, max_norm=2.0)), (ids, "b, s"))
