"""One-line comparisons of a function with its export."""

import math
import re

import pytest
import torch

import exporter
from exporter.ir import Control
from exporter.ir.interpret import run
from exporter.runtime import available_providers
from exporter.testing import assert_parity
from shape_inference import Symbol, bounds

PROVIDERS = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
_AXIS = re.compile(r"(?P<name>[a-z]\w*)(?:=(?P<size>\d+))?(?:<=(?P<upper>\d+))?")


def has_cuda():
    return torch.cuda.is_available() and "cuda" in available_providers()


def _described(spec, symbols, sizes):
    """The example and the dynamic axes of one input."""
    if isinstance(spec, torch.Tensor):
        return spec, {}
    example, text = spec if isinstance(spec, tuple) else (None, spec)
    text, _, dtype = text.partition(":")
    if text.strip() == "...":
        return example, exporter.ANY_RANK
    shape, axes = [], {}
    for axis, part in enumerate(filter(None, map(str.strip, text.split(",")))):
        if match := _AXIS.fullmatch(part):
            name, upper = match["name"], int(match["upper"]) if match["upper"] else math.inf
            axes[axis] = symbols.setdefault(name, Symbol(name, upper=upper))
            part = sizes.setdefault(name, int(match["size"] or min(3 + len(sizes), upper)))
        shape.append(None if part == "_" else int(part))
    if example is None:
        dtype = getattr(torch, dtype.strip() or "float32")
        noise = torch.randn(shape)
        example = noise > 0 if dtype == torch.bool else (noise if dtype.is_floating_point else noise * 4).to(dtype)
    return example, axes


def check(function, *specs, infers=None, others=(), plain=True, hide_ranks=False, verdicts=(), **options):
    """Export `function`, and compare it with PyTorch at several sizes, 0 and 1 among them. Returns the Program.

    Each input is a tensor with fixed sizes; a text such as "b<=8, 3, h=5:int64", where names are dynamic axes; or a
    tensor with such a text, `(tensor, "n, _")` or `(tensor, "...")` for an unknown rank.
    `others` are further tuples of inputs. `infers` is the first output's shape as the dump prints it. Unless `plain`
    is False, the graph may hold no check. With `hide_ranks`, it is all done again with every rank unknown.
    Each run must match or be refused by PyTorch itself, unless its verdict is among `verdicts`, or is a check that
    `plain=False` allows.
    """
    torch.manual_seed(0)
    symbols, sizes = {}, {}
    examples, axes = zip(*(_described(spec, symbols, sizes) for spec in specs)) if specs else ((), ())
    names = [f"x{i}" for i in range(len(specs))]
    if hide_ranks:
        unranked = [(example, "...") for example in examples]
        check(function, *unranked, plain=False, others=others, verdicts=verdicts, **options)
    program = assert_parity(
        function, examples, input_names=names, dynamic_shapes=dict(zip(names, axes)), examples=others, **options
    )
    excused = [trial for trial in program.parity.trials if trial.verdict != "match" and not _is_refused(trial)]
    allowed = verdicts if plain else [*verdicts, "check"]
    unexpected = [str(trial) for trial in excused if trial.verdict not in allowed]
    assert not unexpected, unexpected
    checks = [each for each in program.ir.conditions if each.outcome in ("check", "pinned")]
    assert not plain or not checks, checks
    if infers is not None:
        assert str(program.ir.block.results[0].type).partition("[")[2][:-1] == infers
    for inputs in (examples, *others):
        run(program.ir, inputs, _within_bounds)
    return program


def _is_refused(trial):
    """Whether PyTorch gave nothing to compare with. A run that is skipped for its NaN has been compared, and failed."""
    return trial.verdict == "skipped" and not trial.outputs


def _within_bounds(node, _, reals):
    for value, real in zip(node.outputs, reals):
        for size, got in zip(value.shape or (), real.shape):
            assert bounds(size)[0] <= got <= bounds(size)[1], f"{node} gives {real.shape}, not {value.type}"


def count(program, op):
    """How many nodes of this operator, or `Control` op, the IR has."""
    return sum(node.op is op if isinstance(op, Control) else op in str(node.op) for node in program.ir.block.walk())
