import functools
import logging
import math
from math import sqrt

import einops
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import ones, randn, tensor

import exporter
from exporter.ir import Control
from tests.support.eager import assert_right
from tests.support.ops import check, count

NUMBERS = [
    lambda x: len(x),
    lambda x: int(x.shape[0] / 2) + float(x.shape[1]),
    lambda x: round(x.shape[0] * 0.5) + round(x.shape[1] / 3),
    lambda x: int(round(x.shape[0] * (7 / (x.shape[1] + 1)), 7)) + round(x.shape[1] / 200, 2),
    lambda x: min(x.shape) + max(3, x.shape[0], x.shape[1]) + sum(x.shape),
    lambda x: math.ceil(x.shape[0] / 4) - math.floor(x.shape[1] * 0.3) + math.prod(x.shape),
    lambda x: int(sqrt(x.numel())) + math.log(x.shape[0] + 1) + int(math.log2(x.shape[1] + 1)),
    lambda x: 2 ** x.shape[0] + x.shape[1] ** -0.5 if x.shape[1] else 0.0,
    lambda x: int(np.ceil(x.shape[0] / 2)) + np.sqrt(x.shape[1]) + np.prod(x.shape),
    lambda x: int(np.round(x.shape[0] / 3)) + np.clip(x.shape[1], 2, 4) + x.shape[0].bit_length(),
    lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=x.shape[0] > 2),
    lambda x: x.shape.numel() + x.shape[1:].numel(),
    lambda x: divmod(-x.shape[0], 3)[0] * (x.shape[1] >> 1) + (x.shape[0] & 3) + abs(2 - x.shape[1]),
    lambda x: x.sum().item() * 2,
    lambda x: x.shape[0] > x.shape[1],
    lambda x: sum(tensor(x.shape).tolist()),
    lambda x: isinstance(x.shape[0], int) + isinstance(x.shape[0] / 2, float) + x.shape[0],
    lambda x: sum(map(int, (size / 2 for size in x.shape))),
    lambda x: tensor([[x.shape[0], 1], [x.shape[1] / 2, x.sum()]]),
    lambda x: torch.LongTensor([x.shape[0], 2]) + x.new_tensor([len(x), 0.5]),
    lambda x: x[: (x > 0).sum() % 3, (x < 0).sum() % 2 :],
    lambda x: torch.ones((x > 0).sum(), 2),
    lambda x: x[None].unfold(2, x.shape[1], 1),
    lambda x: einops.rearrange(einops.repeat(x, "a b -> a b c", c=x.shape[0]), "a b c -> (c a) b"),
]


@pytest.mark.parametrize("function", NUMBERS)
def test_numbers_stay_symbolic(function):
    program = check(function, "n, m", others=[(randn(8, 15),), (randn(1, 1),)])
    assert count(program, Control.LOOP) == 0


@pytest.mark.parametrize("digits", [0, 1, 2, 3, 7, 11])
def test_rounding_to_digits_breaks_ties_as_python_does(digits):
    example = tensor(0.3, dtype=torch.float64)
    program = exporter.export(lambda x: x.new_tensor(round(x.item(), digits)), example, verify=False)
    for value in (each for n in range(-150, 150) for each in ((n + 0.5) / 10**digits, n / 16, n / 7)):
        assert float(program(tensor(value, dtype=torch.float64))) == round(value, digits)
    assert program(tensor(-1e-12, dtype=torch.float64)).signbit()


def test_a_size_is_accepted_where_the_schema_wants_a_plain_number():
    check(lambda x: F.avg_pool2d(x, x.shape[2:]), "n, 2, h, w")


def test_a_size_used_as_text_or_in_a_set_is_pinned():
    assert check(lambda x: x * len(f"{x.shape[0]}"), "n=3", plain=False).inputs[0].shape == (3,)
    assert check(lambda x: x * len({3, x.shape[0]}), "n=3", plain=False).inputs[0].shape == (3,)


def test_a_size_in_a_message_is_not_pinned(capsys):
    def talkative(x):
        print("rows:", x.shape[0], f"{x.shape}")
        logging.getLogger(__name__).debug("%d rows", len(x))
        return x + 1

    check(talkative, "n=3")
    assert "rows: 3 torch.Size([3])" in capsys.readouterr().out


def test_a_call_that_only_sounds_like_logging_is_not_frozen():
    def scaled(x):
        logits = x.clone()
        logits.mul_(len(x))
        return logits

    check(scaled, "n")


def test_a_cache_keeps_working_after_the_export():
    @functools.lru_cache
    def table(size):
        return torch.arange(size) * 2

    exporter.export(lambda x: x + table(x.shape[0]), (ones(300),), dynamic_axes={"x": [0]})
    assert torch.equal(table(300) + 1, torch.arange(300) * 2 + 1)
    assert table(300).tolist()[:2] == [0, 2]


def test_a_tensor_passed_to_numpy_is_refused_with_its_line():
    def detour(x):
        return torch.from_numpy(np.unwrap(x.numpy()))

    with pytest.raises(exporter.ExportError, match=rf"test_numbers.py:{detour.__code__.co_firstlineno + 1} passes"):
        exporter.export(detour, (ones(3),))


def test_a_random_number_is_not_frozen():
    program = exporter.export(lambda x: x * torch.rand(1).tolist()[0], (ones(1),))
    assert count(program, "rand") == 1


def test_a_cache_that_falls_back_on_computing_pins_nothing_though_it_branches():
    patches = assert_right(lambda x: einops.rearrange(x, "(h p) w -> h (w p)", p=2), torch.ones(4, 3), torch.ones(8, 3))
    assert "pinned" not in [condition.outcome for condition in patches.ir.conditions]
