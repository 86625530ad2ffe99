import onnx
import pytest
import torch
from torch import nn, ones, randn

import exporter
from exporter.onnx_file.subgraphs import all_graphs
from symbolic import Builder, Unsupported, Value
from symbolic.values import Wire


def ops(program):
    return [node.op_type for node in program.proto.graph.node]


def test_one_error_lists_every_missing_operator_with_its_line():
    def exotic(x):
        first = torch.linalg.eigvals(x).real
        return first, torch.linalg.ldl_factor(x)[0]

    with pytest.raises(exporter.ExportError) as raised:
        exporter.export(exotic, (torch.eye(3),))
    line = exotic.__code__.co_firstlineno
    for expected in ("eig", f"test_lowering.py:{line + 1}", "ldl_factor", f"test_lowering.py:{line + 2}"):
        assert expected in str(raised.value)


def test_branches_loops_and_checks_pass_the_full_checker():
    def everything(x):
        rows = [x.sum(0)]
        for row in x:
            rows.append(row * 2 if row.sum() > 0 else row * len(str(x.shape[0])))
        return torch.stack(rows), x

    program = exporter.export(everything, (ones(3, 4),), dynamic_axes={"x": [0]})
    assert {each.outcome for each in program.ir.conditions} >= {"branch", "loop", "check"}
    onnx.checker.check_model(program.model_proto, full_check=True)


def test_a_reshape_needs_no_size_arithmetic_where_a_constant_will_do():
    program = exporter.export(lambda x: x.view(*x.shape[:2], 2, -1), (ones(2, 3, 4),), dynamic_axes={"x": [0, 1]})
    assert ops(program) == ["Reshape"]


def test_nodes_are_named_by_module_path_and_the_dump_shows_it():
    program = exporter.export(nn.Sequential(nn.Sequential(nn.Tanh())), (ones(2),))
    assert [node.name for node in program.proto.graph.node] == ["/0/0/Tanh"]
    assert "t0: float32[2] = tanh(input)  # 0.0 " in str(program.ir)


def test_a_long_chain_meets_no_recursion_limit():
    def chain(x):
        for _ in range(1500):
            x = x.sin()[1:]
        return x

    program = exporter.export(chain, (randn(1600),), dynamic_axes={"x": [0]}, verify=False)
    assert program(randn(1503)).shape == (3,)


def test_the_builder_shares_equal_nodes_and_names_the_opset_that_an_operator_needs():
    g, x = Builder(17), Value(Wire(), torch.float32, (2,))
    assert g.Add(x, 1).wire is g.Add(x, 1).wire
    assert len(g.nodes) == 1
    with pytest.raises(Unsupported, match="opset_version=20"):
        g.Gelu(x)


@pytest.mark.skipif(not hasattr(nn.functional, "grouped_mm"), reason="torch 2.9 lacks it")
def test_each_expert_has_a_weight_of_its_own():
    stack, ends = randn(3, 64, 32), torch.tensor([4, 4, 8], dtype=torch.int32)
    program = exporter.export(lambda x, ends: nn.functional.grouped_mm(x, stack.mT, offs=ends), (randn(8, 32), ends))
    assert [weight.shape for weight in program.weights.values()] == [(32, 64)] * 3


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_loop_gets_a_copy_of_its_state_only_if_something_else_reads_that(is_shared):
    def scan(x):
        state = first = x.sum(0)
        for row in x:
            state = state.sin() + row
        return state + first if is_shared else state

    assert ("Mul" in ops(exporter.export(scan, randn(3, 4), dynamic_axes={"x": {0: "n"}}))) == is_shared


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_side_gives_back_a_copy_only_if_something_else_reads_the_value(is_shared):
    def shorten(x):
        shorter = x[::2] if len(x) > 4 else x
        return shorter.relu() + x.sum() if is_shared else shorter.relu()

    graph = exporter.export(shorten, randn(3), dynamic_axes={"x": {0: "n"}}).proto.graph
    assert any(node.op_type == "Mul" for each in all_graphs(graph) for node in each.node) == is_shared
