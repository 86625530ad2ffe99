"""A target is one file, and what it declares applies to it alone."""

import dataclasses
import sys

import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch.nn import functional

import exporter
from exporter import targets
from exporter.cli.arguments import build_parser
from exporter.lowering import lower
from exporter.targets import definitions
from symbolic import Dialect, registry, workarounds
from tests.support.graphs import ops

TOY = """
import torch

from exporter.passes import merging
from exporter.targets.target import Target
from symbolic import Dialect
from symbolic.dialect import workaround
from symbolic.kernels import Kernels
from symbolic.ops import elementary
from symbolic.registry import rule_table


def relu(g, x):
    return g.Max(x, 0)


@workaround(elementary.logistic)
def by_tanh(plain, g, x):
    return g.Mul(g.Add(g.Tanh(g.Mul(x, 0.5)), 1), 0.5)


@workaround("Neg")
def by_product(plain, g, x, **keywords):
    return g.Mul(x, -1)


KERNELS = Kernels(
    "Toy",
    operators=frozenset({"Add", "Cast", "Max", "Mul", "Split", "Tanh"}),
    missing={torch.float64: frozenset({"Tanh"})},
)
TARGET = Target(
    name="toy-chip",
    dialect=Dialect(KERNELS, (by_tanh, by_product), rule_table({"relu": relu})),
    opsets=range(18, 20),
    default_opsets=(19,),
    late_passes=(merging.merge_slices,),
    provider="toy",
    without_provider="There is no toy here.",
)
"""

pytestmark = pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (tmp_path / "toy_chip.py").write_text(TOY)
    monkeypatch.setattr(definitions, "__path__", [*definitions.__path__, str(tmp_path)])
    yield "toy-chip"
    sys.modules.pop(f"{definitions.__name__}.toy_chip", None)


def network(x):
    return -x[:2].relu() + x[2:].sigmoid()


def test_one_file_adds_a_target(toy):
    program = exporter.export(network, torch.randn(4), target=toy)
    assert (program.target, program.opset, program.notes) == (toy, 19, ["There is no toy here."])
    assert ops(program).keys() == {"Split", "Max", "Mul", "Tanh", "Add"}
    assert program.parity.trials
    assert build_parser().parse_args(["convert", "net.py:Net", "-o", "net.onnx", "--target", toy]).target == toy
    assert {"Relu", "Neg"} <= ops(exporter.export(network, torch.randn(4))).keys()


def test_what_a_target_lacks_is_refused_with_its_line(toy):
    with pytest.raises(exporter.UnsupportedError, match=r"Toy has no Sin\n +at .*test_targets.py:"):
        exporter.export(lambda x: x.sin(), torch.randn(4), target=toy)
    with pytest.raises(exporter.UsageError, match="from 18 to 19"):
        exporter.export(network, torch.randn(4), target=toy, opset_version=20)
    with pytest.raises(exporter.UnsupportedError, match="Toy has no float64 Tanh, and float32 would lose digits"):
        exporter.export(torch.tanh, torch.randn(4, dtype=torch.float64), target=toy, verify=False)


def test_a_users_function_comes_before_the_targets(toy, monkeypatch):
    for table in ("_SYMBOLIC", "_DECOMPOSITIONS"):
        monkeypatch.setitem(getattr(registry, table), "aten::relu.default", None)
    exporter.symbolic_function(torch.ops.aten.relu.default)(lambda g, x: g.Tanh(x))
    assert ops(exporter.export(torch.relu, torch.randn(4), target=toy, verify=False)) == {"Tanh": 1}


@pytest.mark.parametrize("name", targets.names())
def test_a_target_is_named_after_its_file_and_cannot_change(name):
    target = targets.find(name)
    assert target.name == name
    assert set(target.default_opsets) <= set(target.opsets)
    rehearsed = {each.spelling.__module__ for each in workarounds.ALL}  # the others may ask for no further rank
    assert {each for each in target.dialect.workarounds if each.spelling.__module__ in rehearsed} <= {*workarounds.ALL}
    with pytest.raises(dataclasses.FrozenInstanceError):
        target.name = "other"


FLOATS = torch.linspace(-3, 4, 12).sin().reshape(3, 4)
INTEGERS = torch.arange(-5, 7).reshape(3, 4)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (torch.sigmoid, FLOATS, ["Sigmoid"]),
        (torch.cos, FLOATS.double(), ["Cos"]),
        (torch.tan, FLOATS.double(), ["Tan"]),
        (lambda x: x.log_softmax(1), FLOATS.double(), ["LogSoftmax"]),
        (lambda x: x.amax(1), FLOATS, ["ReduceMax"]),
        (lambda x: x.argmin(1, keepdim=True), FLOATS, ["ArgMin"]),
        (lambda x: x.topk(2).values, FLOATS, ["TopK"]),
        (lambda x: x.T @ x[:, 0], FLOATS, ["Transpose", "Gather", "MatMul"]),
        (lambda x: functional.layer_norm(x[..., None], [1]), FLOATS, ["Unsqueeze", "LayerNormalization"]),
        (lambda x: x.sum(1), INTEGERS, ["ReduceSum"]),
        (lambda x: x**3, INTEGERS, ["Pow"]),
        (lambda x: x.fmod(-4), INTEGERS, ["Mod"]),
        (torch.relu, INTEGERS, ["Max"]),
    ],
)
def test_without_workarounds_a_rule_gives_the_plain_operator(function, x, expected):
    graph = exporter.export(function, x, verify=False, optimize=False).ir
    proto = lower(graph, ["y"], opset=20, dialect=Dialect()).proto
    onnx.checker.check_model(proto, full_check=True)
    assert [node.op_type for node in proto.graph.node] == expected
    (result,) = ReferenceEvaluator(proto).run(None, {proto.graph.input[0].name: x.numpy()})
    torch.testing.assert_close(torch.from_numpy(result), function(x))
