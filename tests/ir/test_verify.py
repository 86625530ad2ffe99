"""The verifier accepts a sound graph, and names each fault that is planted in it."""

import sys
import types

import pytest
import torch

import exporter
from exporter.errors import InternalError
from exporter.ir import Block, Control, Node, Origin, Value
from exporter.ir.verify import SWITCH, verify
from exporter.passes.rewriter import rewrite, rule
from shape_inference import Symbol

aten = torch.ops.aten


def node(op, args, *outputs, **more):
    return Node(op, args, outputs, Origin("", "model.py", 7), **more)


def floats(*sizes, **more):
    return Value(torch.float32, sizes, **more)


@pytest.fixture
def g():
    """A graph with every kind of node, and its parts by name."""
    n, z, i = Symbol("n"), Symbol("z"), Symbol("i")
    x, sine, cosine, chosen, carried, following, final = (floats(n, 4) for _ in range(7))
    empty, longer = floats(n, 4, is_list=True), floats(n, 4, is_list=True)
    index, yes = Value(torch.int64, ()), Value.of(torch.tensor(True))
    sin = node(aten.sin.default, (x,), sine)
    nonzero = node(aten.nonzero.default, (x,), Value(torch.int64, (z, 2)), binds=((z, 0, 0),))
    check = node(Control.CHECK, (z > 0, "some element is not 0"))
    then, otherwise = Block([], [node(aten.cos.default, (x,), cosine)], [cosine]), Block([], [], [sine])
    branch = node(Control.IF, (n > 2,), chosen, blocks=(then, otherwise))
    add = node(aten.add.Tensor, (carried, i, 1), following)
    body = Block([index, carried], [add], [yes, following], ((i, 0, "item"),))
    loop = node(Control.LOOP, (n, True, (chosen,)), final, blocks=(body,))
    insert = node(Control.INSERT, (empty, final, False), longer)
    join = node(Control.JOIN, (longer, 0, False), floats(n, 4))
    at = node(Control.AT, (longer, 0), floats(n, 4))
    nodes = [sin, nonzero, check, branch, loop, node(Control.LIST, (), empty), insert, join, at]
    block = Block([x], nodes, [*join.outputs, *at.outputs], ((n, 0, 0),))
    return types.SimpleNamespace(**locals())


def test_a_sound_graph_passes(g):
    assert verify(g.block, "tracing") is None


def test_one_node_may_stand_in_both_branches(g):
    g.otherwise.nodes, g.otherwise.results = g.then.nodes, g.then.results
    assert verify(g.block, "tracing") is None


@pytest.mark.parametrize(
    "part, attribute, planted, message",
    [
        ("block", "nodes", lambda g: [g.sin, *g.nodes], "defined twice"),
        ("then", "nodes", lambda g: [g.sin, *g.then.nodes], "defined twice"),
        ("sin", "binds", lambda g: ((g.n, 0, 0),), "n is defined twice"),
        ("block", "nodes", lambda g: [*g.nodes[1:], g.sin], "read where it is not defined"),
        ("block", "results", lambda g: [g.cosine], "read where it is not defined"),
        ("otherwise", "results", lambda g: [g.cosine], "read where it is not defined"),
        ("add", "args", lambda g: (g.final, 1, 1), "read where it is not defined"),
        ("block", "nodes", lambda g: [g.check, *g.nodes], "symbol z is read where"),
        ("at", "args", lambda g: (g.longer, g.i), "symbol i is read where"),
        ("nonzero", "binds", lambda g: (), "has the symbol z"),
        ("nonzero", "binds", lambda g: ((g.z, 0, 1),), "cannot be bound to 1"),
        ("nonzero", "binds", lambda g: ((g.z, 1, 0),), "bound to no tensor"),
        ("sine", "shape", lambda g: (None, 4), "None for a size"),
        ("yes", "shape", lambda g: (1,), "the constant"),
        ("add", "args", lambda g: (g.carried, 1), "2 arguments instead of 3"),
        ("add", "args", lambda g: (g.carried, 1, g.x), "`alpha` is"),
        ("add", "args", lambda g: (g.carried, None, 1), "`other` is"),
        ("add", "args", lambda g: (g.carried, torch.ones(4), 1), "Tensor cannot be an argument"),
        ("sin", "outputs", lambda g: (g.sine, floats()), "2 outputs instead of 1"),
        ("sin", "outputs", lambda g: (floats(g.n, 5),), "its shape rule"),
        ("sin", "outputs", lambda g: (floats(g.n + 1, 4),), "its shape rule"),
        ("sin", "outputs", lambda g: (floats(g.n, 4, 1),), "its shape rule"),
        ("sine", "is_list", lambda g: True, "cannot give a list"),
        ("x", "is_list", lambda g: True, "bound to no tensor"),
        ("block", "nodes", lambda g: [*g.nodes, node(aten.sin.default, (g.longer,), floats(g.n, 4))], "`self` is"),
        ("branch", "blocks", lambda g: (g.then,), "1 blocks instead of 2"),
        ("branch", "args", lambda g: (g.n,), "cannot take"),
        ("then", "results", lambda g: [], "0 results of a branch instead of 1"),
        ("then", "params", lambda g: [floats()], "parameters in a branch"),
        ("chosen", "dtype", lambda g: torch.float64, "results of a branch, cannot become"),
        ("chosen", "shape", lambda g: (g.n, 5), "does not have the shape"),
        ("loop", "args", lambda g: (g.n, True, ()), "0 initial values instead of 1"),
        ("loop", "args", lambda g: (g.n / 2, True, (g.chosen,)), "no number of rounds"),
        ("index", "dtype", lambda g: torch.int32, "take the round first"),
        ("body", "results", lambda g: [g.following], "give a condition first"),
        ("following", "dtype", lambda g: torch.float16, "next values, cannot become"),
        ("final", "dtype", lambda g: torch.float16, "carried values, cannot become"),
        ("check", "args", lambda g: (g.z, "no condition"), "cannot take"),
        ("insert", "args", lambda g: (g.final, g.final, False), "cannot take"),
        ("longer", "dtype", lambda g: torch.int64, "differ in dtype"),
        ("join", "args", lambda g: (g.final, 0, False), "cannot take"),
    ],
)
def test_a_planted_fault_is_named(g, part, attribute, planted, message):
    setattr(getattr(g, part), attribute, planted(g))
    with pytest.raises(InternalError, match=f"malformed after tracing: .*{message}"):
        verify(g.block, "tracing")


def test_a_fault_names_the_nodes_around_it(g):
    g.add.args = (g.carried,)
    with pytest.raises(InternalError, match=r"LOOP at model.py:7>: <aten.add.Tensor at model.py:7>"):
        verify(g.block, "tracing")


def test_every_export_in_the_tests_is_verified_after_tracing(monkeypatch):
    module = sys.modules[exporter.export.__module__]
    trace = module.trace

    def repeating(*args, **kwargs):
        graph = trace(*args, **kwargs)
        graph.block.nodes *= 2
        return graph

    monkeypatch.setattr(module, "trace", repeating)
    with pytest.raises(InternalError, match="after tracing"):
        exporter.export(torch.sin, torch.ones(3))


def test_every_pass_in_the_tests_is_verified_and_none_outside_them(g, monkeypatch):
    @rule("sin")
    def misdeclare(r, out):
        return r.emit(aten.unsqueeze.default, r.producer(out)[1], 0, shape=out.shape)

    with pytest.raises(InternalError, match=r"after the pass of misdeclare: .*its shape rule"):
        rewrite(g.block, [misdeclare])
    monkeypatch.delenv(SWITCH)
    assert rewrite(g.block, [misdeclare]).nodes[0].op is aten.unsqueeze.default
