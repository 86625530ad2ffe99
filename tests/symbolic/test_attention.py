"""Scaled dot-product attention and the modules built on it."""

import math

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend

from tests.support.ops import check

HEADS = ("b, 2, q, 4", "b, 2, k, 4", "b, 2, k, 3")


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 0.3}])
def test_plain(options):
    check(lambda *qkv: attend(*qkv, **options), *HEADS, infers="b, 2, q, 3")


@pytest.mark.parametrize("mask", ["q, k", "b, 1, 1, k:bool", "b, 2, q, k:bool", "q, 1:bool"])
def test_masks(mask):
    check(attend, *HEADS, mask)


@pytest.mark.parametrize("hidden", [False, -math.inf, torch.finfo(torch.float32).min])
def test_a_fully_masked_row(hidden):
    mask = torch.tensor([[hidden, hidden], [hidden, True if hidden is False else 0.0]])
    check(lambda x: attend(x, x, x, mask), "b, 2, 2, 4")


def test_grouped_queries():
    check(lambda *inputs: attend(*inputs, enable_gqa=True), "b, 6, q, 4", *HEADS[1:], "6, q, k", infers="b, 6, q, 3")


def test_scale_from_sizes():
    check(lambda x: (attend(x, x, x), attend(x, x, x, scale=1 / (1 + x.shape[0]))), "b, s, d")


def test_keys_shared_by_the_batch():
    check(attend, "b, 2, q, 4", "1, 1, k, 4", "1, 1, k, 4", infers="b, 2, q, 4")


@pytest.mark.parametrize("need_weights", [False, True])
def test_multihead_attention(need_weights):
    module = nn.MultiheadAttention(8, 2, kdim=3, vdim=3, add_bias_kv=True, batch_first=True).eval()

    def function(x, memory, padding):
        return module(x, memory, memory, key_padding_mask=padding, need_weights=need_weights)

    check(function, "b, q, 8", "b, k, 3", "b, k:bool")


def test_dropout_survives_the_runtime_optimiser():
    flat, values = torch.zeros(1, 1, 40, 4), torch.eye(40)[None, None]
    program = check(lambda x, values: attend(x, x, values, dropout_p=0.5), flat, values, verdicts=["random"])
    weights = program(flat, values)
    assert weights.unique().tolist() == pytest.approx([0, 2 / 40])
