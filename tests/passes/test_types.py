"""No rule changes a dtype or a shape: each pattern, with operands that promote or broadcast its result."""

import functools
import importlib
import math
import pkgutil
import random

import pytest
import torch
from torch.nn import functional

import exporter
from exporter import passes, targets
from exporter.errors import InternalError
from exporter.ir.interpret import run
from exporter.passes.rewriter import ANY, Rule, aten, name_of, rewrite, rule
from tests.support import graphs

noise = functools.cache(graphs.noise)
"""Drawn by the eager call, so that the export finds constants."""

SHAPE = (1, 2, 1, 4)
"""Its axes of size 1 are dynamic in half of the runs, and leave room to broadcast."""
VARIANTS = [
    lambda t: t.double(),
    lambda t: t.half(),
    lambda t: t.long(),
    lambda t: t.reshape(*[1] * (5 - t.dim()), *t.shape),
    lambda t: t + torch.zeros(3, 1, 1, 1, dtype=t.dtype),
    lambda t: t + torch.zeros(3, 1, dtype=t.dtype),
    lambda t: t.reshape(1) if t.dim() == 0 else t[..., :1],
    lambda t: t.double().reshape(1) if t.dim() == 0 else t[:1],
]


class Varied:
    """Marks the operands of a pattern. Those whose turn is among `changes` get another dtype or shape."""

    def __init__(self, changes):
        self.changes, self.turn = changes, 0

    def __call__(self, operand):
        change = self.changes.get(self.turn)
        self.turn += 1
        return change(torch.as_tensor(operand)) if change else operand


def centred(x):
    return x - x.mean(-1, keepdim=True)


def linear(v, x, seed=0):
    return functional.linear(x, v(noise(4, 4, seed=seed)), v(noise(4, seed=seed)))


def convolved(v, x):
    return functional.conv2d(v(x), v(noise(2, 2, 1, 1)))


def table(v, x):
    return v(torch.cat([x[:, :1, :, :2].sin()] * 2, -1))


def rotated(v, a, b):
    cos, sin = v(noise(1, 2)), v(noise(1, 2, seed=1))
    return [a * cos - b * sin, b * cos + a * sin]


def count(x, axis):
    return torch.arange(x.shape[axis])


def padding(v, x):
    return torch.where(v(x.mT[:, :1, :1]) > 0, v(0.0), v(-9.0))


def spread(x):
    return x.expand(3, *x.shape)


def repeated(x):
    return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)


def cached(v, x):
    past = v(x.sin())
    key, value = torch.cat([past, x], 2), torch.cat([past * 2, x], 2)
    return functional.scaled_dot_product_attention(v(x), key, value), key, value


def widened(v, x):
    wide = v(x.half()).float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + v(0.1))).half()


PATTERNS = {
    "drop_unchanged": lambda v, x: (x.expand_as(v(x)), x.repeat(v(x).dim() * [1]), v(x)[:, :2], v(x).flatten(1, 1)),
    "drop_neutral": lambda v, x: (v(x) * v(1), v(1) * v(x), v(x) / v(1), v(x.long()) + v(0)),
    "drop_neutral of and": lambda v, x: torch.logical_and(v(x > 0), v(torch.tensor(True))),
    "drop_empty_parts": lambda v, x: torch.cat([v(torch.zeros(0)), v(x)], 1),
    "fold_constants": lambda v, x: x + v(noise(4)) * v(2),
    "combine_permutes": lambda v, x: v(v(x).transpose(0, 2)).transpose(-2, 0),
    "combine_reshapes": lambda v, x: v(v(x).flatten(1)).unsqueeze(0),
    "unflatten_product": lambda v, x: torch.addmm(v(noise(4)), x.reshape(-1, 4), v(noise(4, 4))).view(*x.shape[:3], -1),
    "sum_before_widening": lambda v, x: (v((x > 0).long()).sum(1), v(x.int()).long().sum(dtype=torch.int64)),
    "drop_identity_index": lambda v, x: v(x[:, :, 0, 0])[v(count(x, 0)[:, None, None]), v(count(x, 1))],
    "settle_positions": lambda v, x: v(count(x, 2)) >= v(0),
    "drop_true_operand": lambda v, x: torch.logical_and(v(torch.ones(3, 1, dtype=torch.bool)), v(x > 0)),
    "choose_before_expanding": lambda v, x: torch.where(spread(x > 0), v(0.0), v(-9.0)),
    "add_by_broadcasting": lambda v, x: v(spread(x).sin()) + spread(v(x)),
    "drop_zero_mask": lambda v, x: (v(x) + v(torch.zeros(4))).softmax(-1),
    "drop_true_mask": lambda v, x: functional.scaled_dot_product_attention(v(x), v(x), x, v(torch.ones(1, 1)) > 0),
    "spell_padded_scores": lambda v, x: (v(x) @ x.mT * v(0.5) + padding(v, x)).softmax(-1),
    "fold_batch_norm": lambda v, x: functional.batch_norm(convolved(v, x), v(noise(2)), v(noise(2).exp())),
    "fold_channel_constant": lambda v, x: convolved(v, x) * v(noise(2, 1, 1)) + v(noise(2, 1, 1)),
    "fuse_gelu": lambda v, x: v(0.5) * (y := v(x)) * (v(1) + torch.erf(y * v(math.sqrt(0.5)))),
    "fuse_norm": lambda v, x: (y := v(x)) * torch.rsqrt(y.square().mean(-1, keepdim=True) + v(0.1)),
    "fuse_norm centred": lambda v, x: (y := centred(v(x))) / (y.square().mean(-1, keepdim=True) + v(0.1)).sqrt(),
    "fuse_norm by var": lambda v, x: centred(y := v(x)) / (y.var(-1, False, True) + v(0.1)).sqrt(),
    "fuse_norm widened": lambda v, x: (y := x.half()) * (y.float().square().mean(-1, True) + v(0.1)).rsqrt(),
    "absorb_affine": lambda v, x: functional.layer_norm(v(x), [4]) * v(noise(4)) + v(noise(4)),
    "drop_widening": lambda v, x: (widened(v, x), functional.rms_norm(x.half().float(), [4], None, 0.1).double()),
    "share_heads": lambda v, x: functional.scaled_dot_product_attention(v(repeated(x)), *[repeated(v(x))] * 2),
    "fuse_attention": cached,
    "recognise_attention": lambda v, x: (v(x) @ v(x).mT * v(0.5) + v(x[..., :1])).softmax(-1) @ v(x),
    "fuse_rotated_halves": lambda v, x: x * table(v, x) + torch.cat([-x[..., 2:], x[..., :2]], -1) * table(v, x),
    "fuse_rotated_halves by one": lambda v, x: x * (t := table(v, x)) + torch.cat([-x[..., 2:], x[..., :2]], -1) * t,
    "fuse_rotated_pairs": lambda v, x: torch.cat(rotated(v, (y := v(x))[..., :2], y[..., 2:]), -1),
    "fuse_rotated_pairs interleaved": lambda v, x: torch.stack(rotated(v, x[..., ::2], x[..., 1::2]), -1).flatten(2),
    "merge_slices": lambda v, x: v(x).split([1, 3], -1),
    "pack_projections": lambda v, x: (linear(v, y := v(x)), linear(v, y, 1)),
    "fuse_skip_norm": lambda v, x: functional.layer_norm(linear(v, x.sum(1)) + v(x.mean(1)), [4], v(noise(4))),
    "keep_approximation": lambda v, x: functional.gelu(linear(v, v(x)), approximate="tanh"),
    "keep_bias_apart": lambda v, x: functional.gelu(linear(v, v(x))),
}
MODULES = [importlib.import_module(f"{passes.__name__}.{each.name}") for each in pkgutil.iter_modules(passes.__path__)]
RULES = {name: found for module in MODULES for name, found in vars(module).items() if isinstance(found, Rule)}


def traced(function, dynamic):
    axes = {"x": {0: "b", 2: "s"}} if dynamic else None
    return exporter.export(
        function, noise(*SHAPE), input_names=["x"], dynamic_axes=axes, optimize=False, verify=False
    ).ir


def has_declared_types(node, _, reals):
    for value, real in zip(node.outputs, reals):
        assert (value.dtype, value.rank) == (real.dtype, real.dim()), node
        assert all(size == got for size, got in zip(value.shape, real.shape) if isinstance(size, int)), node


def variations(pattern):
    """Each change of one operand, and some of two."""
    counter = Varied({})
    pattern(counter, noise(*SHAPE))
    singles = [{turn: change} for turn in range(counter.turn) for change in VARIANTS]
    chance = random.Random(0)
    return [{}, {}, *singles, *(chance.choice(singles) | chance.choice(singles) for _ in range(4))]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_keeps_its_type_whatever_promotes_or_broadcasts(name):
    x, accepted = noise(*SHAPE), 0
    for count, changes in enumerate(variations(PATTERNS[name])):

        def function(x, changes=changes):
            result = PATTERNS[name](Varied(changes), x)
            return list(result) if isinstance(result, tuple) else [result]

        try:
            expected = function(x)
        except (RuntimeError, IndexError, ValueError):
            continue  # PyTorch itself refuses these operands
        accepted += 1
        graph = traced(function, dynamic=count % 2 == 1)
        for target in map(targets.find, targets.names()):
            found = run(target.optimize(graph, 23), [x], has_declared_types)
            torch.testing.assert_close(found, expected, rtol=5e-3, atol=5e-3, equal_nan=True)
    assert accepted > 2


def test_every_rule_has_a_pattern_here():
    assert set(RULES) <= {name.split()[0] for name in PATTERNS}


@pytest.mark.parametrize("name", RULES)
def test_a_rule_names_operators_that_exist(name):
    for root in set(RULES[name].roots) - {ANY}:
        packet = getattr(aten, root.partition(".")[0])
        assert root in {name_of(getattr(packet, overload)) for overload in packet.overloads()}


@pytest.mark.parametrize("function", [lambda x: x.double(), lambda x: x[None]])
def test_a_rewrite_to_another_type_is_an_internal_error(function):
    @rule("_to_copy unsqueeze")
    def careless(r, out):
        return r.producer(out)[1]

    with pytest.raises(InternalError, match=r"the rule careless turns the float\d+\[.*\] of .* into a float32\["):
        rewrite(traced(function, dynamic=False).block, [careless])
