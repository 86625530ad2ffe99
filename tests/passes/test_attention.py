import math

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

from tests.support.graphs import noise, ops
from tests.support.ops import check

LOWEST = torch.finfo(torch.float32).min
HEADS = ["b, 2, s, 4", "b, 2, t, 4", "b, 2, t, 4"]
KEEP = torch.tensor([[True, True, False, True, False], [False] * 5, [True] * 5])
"""For the example's b=3 and t=5; the second of the batch is masked throughout."""
FREQUENCIES, PROJECTION = noise(2), noise(8, 3)


def fused(function, *specs, **options):
    return ops(check(function, *specs, opset_version=23, **options))


def by_head(x):
    return x.view(*x.shape[:2], -1, 4).transpose(1, 2)


def repeated(x, times):
    batch, heads, length, depth = x.shape
    return x[:, :, None].expand(batch, heads, times, length, depth).reshape(batch, heads * times, length, depth)


def added(keep, fill):
    return torch.where(keep, 0.0, fill)


@pytest.mark.parametrize("opset", [20, 23])
@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v, keep: sdpa(q, k, v),
        lambda q, k, v, keep: sdpa(q, q, q, is_causal=True, scale=2.0),
        lambda q, k, v, keep: sdpa(q, k, v, keep),
        lambda q, k, v, keep: sdpa(q, k, v, keep[0, 0]),
        lambda q, k, v, keep: sdpa(q, k, v, added(keep, -math.inf)),
        lambda q, k, v, keep: sdpa(q, k, v, added(keep, LOWEST)),
        lambda q, k, v, keep: sdpa(q[:, 0], k[:, 0], v[:, 0, :, :3], keep[:, 0]),
        lambda q, k, v, keep: sdpa(repeated(q, 3), k, v, keep, enable_gqa=True),
        lambda q, k, v, keep: (q @ k.transpose(-1, -2) / 2).softmax(-1) @ v,
        lambda q, k, v, keep: ((q * 0.5) @ k.mT + added(keep, LOWEST)).softmax(3) @ v,
        lambda q, k, v, keep: (q @ k.mT * 0.5).masked_fill(~keep, -math.inf).softmax(-1) @ v,
        lambda q, k, v, keep: (q @ k.mT + q[..., :1]).masked_fill(~keep, LOWEST).softmax(-1) @ v,
        lambda q, k, v, keep: (q @ k.mT * 99).masked_fill(~keep, -1e9).softmax(-1) @ v,
        lambda q, k, v, keep: torch.where(keep, q @ k.mT, LOWEST).softmax(-1) @ v,
        lambda q, k, v, keep: torch.bmm(torch.bmm(q[:, 0], k[:, 0].mT).softmax(-1), v[:, 0]),
        lambda q, k, v, keep: torch.einsum("bhij,bhjd->bhid", torch.einsum("bhid,bhjd->bhij", q, k).softmax(-1), v),
    ],
)
def test_attention_is_exact_for_masked_rows_and_empty_sizes(function, opset):
    program = check(
        lambda q, k, v, keep: function(q, k, v, keep[:, None, None]), *HEADS, (KEEP, "b, t"), opset_version=opset
    )
    assert ops(program)["Attention"] == (opset == 23)
    assert "If" not in ops(program)


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: sdpa(q, k, v, is_causal=True),
        lambda q, k, v: sdpa(q, k[:1], v[:1]),
        lambda q, k, v: sdpa(q, k, v, scale=-1.0),
        lambda q, k, v: sdpa(q.double(), k.double(), v.double()),
        lambda q, k, v: (q @ k.mT).softmax(-2) @ v,
        lambda q, k, v: (q @ k.mT).tanh().softmax(-1) @ v,
        lambda q, k, v: (q @ k.mT).masked_fill(q[..., :1] > 0, -5.0).softmax(-1) @ v,
        lambda q, k, v: (q @ k.mT + LOWEST).masked_fill(k[..., None, :, 0] > 0, -1e9).softmax(-1) @ v,
        lambda q, k, v: (weights := (q @ k.mT).softmax(-1), weights @ v),
    ],
)
def test_what_the_operator_cannot_do_is_left_alone(function):
    assert "Attention" not in fused(function, *HEADS)


def test_heads_are_neither_split_nor_padded_where_pytorch_refuses_empty_input():
    def function(q, k, v):
        return sdpa(*map(by_head, (q, k, v))).transpose(1, 2).flatten(2)

    assert fused(function, "b, s, 8", "b, t, 8", "b, t, 8") == {"Attention": 1}


def test_a_packed_projection_is_split_once():
    def function(x):
        return sdpa(*x.reshape(*x.shape[:2], 3, -1, 4).permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)

    assert fused(function, "b, s, 24") == {"Split": 1, "Attention": 1}


def decode(q, k, v, past_key, past_value):
    key, value = torch.cat([past_key, by_head(k)], 2), torch.cat([past_value, by_head(v)], 2)
    return sdpa(by_head(q), repeated(key, 3), repeated(value, 3)).transpose(1, 2).flatten(2), key, value


def test_the_cache_is_neither_repeated_nor_joined_outside():
    specs = "b, s, 24", "b, s, 8", "b, s, 8", "b, 2, past, 4", "b, 2, past, 4"
    assert fused(decode, *specs) == {"Attention": 1}
    assert "Expand" not in ops(check(decode, *specs))


def test_heads_that_are_tiled_are_not_taken_for_groups():
    check(lambda q, k: sdpa(q, *[k[:, None].expand(-1, 2, -1, -1, -1).flatten(1, 2)] * 2), "b, 4, s, 4", HEADS[1])


def angles(x, axis):
    return torch.arange(x.shape[axis])[:, None] * FREQUENCIES


def rotated_halves(x, turns):
    return x * turns.cos() + torch.cat([-x[..., 2:], x[..., :2]], -1) * turns.sin()


def rotated_pairs(a, b, turns):
    return [a * turns.cos() - b * turns.sin(), a * turns.sin() + b * turns.cos()]


@pytest.mark.parametrize(
    "function, count",
    [
        (lambda x: rotated_halves(x, torch.cat([angles(x, 2)] * 2, -1)), 1),
        (lambda x: rotated_halves(x.transpose(1, 2), torch.cat([angles(x, 2)] * 2, -1)[:, None]), 1),
        (lambda x: rotated_halves(x, torch.cat([x[:, :1, :, :2]] * 2, -1)), 1),
        (lambda x: torch.cat(rotated_pairs(*x.chunk(2, -1), angles(x, 2)), -1), 1),
        (lambda x: torch.stack(rotated_pairs(x[..., ::2], x[..., 1::2], angles(x, 2)), -1).flatten(-2), 1),
        (lambda x: rotated_halves(x, torch.cat([angles(x, 2), -angles(x, 2)], -1)), 0),
        (lambda x: rotated_halves(x, torch.cat([x[..., :2]] * 2, -1)), 0),
        (lambda x: torch.cat(rotated_pairs(x[..., ::2], x[..., 1::2], angles(x, 2)), -1), 0),
        (lambda x: torch.cat(rotated_pairs(*x.chunk(2, -1)[::-1], angles(x, 2)), -1), 0),
    ],
)
def test_rotary_embedding(function, count):
    assert fused(function, HEADS[0])["RotaryEmbedding"] == count


@pytest.mark.parametrize("doubled", [True, False])
def test_a_table_of_angles_is_looked_at(doubled):
    table = noise(100, 2).repeat(1, 2) if doubled else noise(100, 4)
    positions = (torch.tensor([5, 0, 99, 7]), "s")
    found = fused(lambda x, at: rotated_halves(x, table[at]), "b, 2, s, 4", positions)
    assert found["RotaryEmbedding"] == doubled


@pytest.mark.parametrize("new", ["s=2", "1"])
def test_rotary_embedding_and_cache_are_fused_when_positions_are_cut_from_a_longer_tensor(new):
    def function(x, positions, past):
        turns = torch.cat([positions[:, None, -x.shape[1] :, None] * FREQUENCIES] * 2, -1)
        key, value = torch.cat([past, rotated_halves(by_head(x), turns)], 2), torch.cat([past, by_head(x)], 2)
        return sdpa(by_head(x), key, value), key, value

    # With no positions, PyTorch broadcasts one token to none; the fused operator refuses that.
    found = fused(function, f"b, {new}, 8", "b, total=5", "b, 2, past=3, 4", verdicts=["limit"])
    assert (found["RotaryEmbedding"], found["Attention"], found["Pad"]) == (1, 1, 0)


def test_only_keys_that_may_be_empty_are_padded():
    def function(q, k):
        keys = k.unflatten(2, (2, 4)).transpose(1, 2)
        return sdpa(by_head(q), keys, keys).transpose(1, 2).flatten(2) @ PROJECTION

    found = fused(function, "b, s, 8", "b, t, 8")
    assert (found["Attention"], found["Pad"], found["Slice"]) == (1, 1, 0)
