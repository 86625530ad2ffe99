import numpy as np
import pytest
import torch

import exporter
from shape_inference import AtMost
from symbolic import Operand, registry
from tests.support.elements import operators
from tests.support.ops import check


def opaque(name):
    """An operator whose kernel cannot be traced: the sorted distinct values of `x * scale`."""

    @torch.library.custom_op(f"test_custom::{name}", mutates_args=())
    def op(x: torch.Tensor, scale: int) -> torch.Tensor:
        return torch.from_numpy(np.union1d(x.numpy() * scale, x.numpy()[:0]))

    return op


def distinct(g, x, scale: Operand):
    return g.Unique(g.Mul(x, scale))


def test_a_plain_kernel_is_traced_through():
    @torch.library.custom_op("test_custom::centred", mutates_args=())
    def centred(x: torch.Tensor, *, gain: float = 2.0) -> tuple[torch.Tensor, torch.Tensor]:
        return (x - x.mean(1, keepdim=True)) * gain, x.sum(1) * x.shape[0]

    check(lambda x: centred(x, gain=3.0), "b, 4", infers="b, 4")


def test_a_kernel_given_to_a_library_is_traced_through():
    torch.library.define("test_custom::doubled", "(Tensor x) -> Tensor")
    torch.library.impl("test_custom::doubled", "cpu", lambda x: x * 2)
    check(lambda x: torch.ops.test_custom.doubled(x), "b, 4", infers="b, 4")


def test_a_kernel_that_writes_is_traced_through():
    @torch.library.custom_op("test_custom::shift_", mutates_args=("x",))
    def shift_(x: torch.Tensor) -> None:
        x.add_(1)

    def shifted(x):
        shift_(y := x * 2)
        return y

    check(shifted, "b, 4")
    with pytest.raises(exporter.UsageError, match="writes to its arguments"):
        exporter.symbolic_function(shift_)


def test_an_opaque_kernel_is_refused_by_name():
    op = opaque("unregistered")
    with pytest.raises(exporter.UnsupportedError, match=r"test_custom\.unregistered"):
        exporter.export(lambda x: op(x, 2), torch.randn(3))


def test_a_symbolic_function_needs_no_shape_rule():
    op = opaque("without_rule")
    exporter.symbolic_function("test_custom::without_rule")(distinct)
    check(lambda x: op(x, x.size(0)).flip(0), "n:int64", others=[(torch.tensor([1, 1, 1]),)])


def test_a_shape_rule_gives_bounds():
    op = opaque("with_rule")
    exporter.symbolic_function(op)(distinct)
    exporter.shape_rule(torch.ops.test_custom.with_rule)(lambda x: (AtMost(x[0]),))
    assert check(lambda x: op(x, 2), "n<=8:int64").ir.block.results[0].type.upper_bounds == [8]


def test_a_decomposition():
    op = opaque("decomposed")
    exporter.decomposition(op)(lambda x, scale: (x * scale).unique())
    check(lambda x: op(x, 2), "n:int64")


def test_a_built_in_export_can_be_replaced_by_a_node_of_another_domain(monkeypatch):
    for table in (registry._SYMBOLIC, registry._DECOMPOSITIONS):  # put back after the test
        monkeypatch.setitem(table, "aten::erfc.default", table.get("aten::erfc.default"))

    @exporter.symbolic_function(torch.ops.aten.erfc.default)
    def erfc(g, x):
        return g.foreign("com.example", "Erfc", x, digits=7)

    program = exporter.export(torch.erfc, torch.randn(3), verify=False)
    assert operators(program) == ["Erfc"]
    assert [each.domain for each in program.proto.opset_import] == ["", "com.example"]


@pytest.mark.parametrize("op", ["test_custom::absent", "relu", "aten::relu.absent", torch.relu])
def test_what_is_no_operator_is_refused(op):
    with pytest.raises(exporter.UsageError, match="not a PyTorch operator"):
        exporter.symbolic_function(op)


def test_a_decomposition_may_write_as_its_operator_does():
    @torch.library.custom_op("test_custom::halve_into", mutates_args=("out",))
    def halve_into(x: torch.Tensor, out: torch.Tensor) -> None:
        out.numpy()[...] = x.numpy().byteswap().byteswap() / 2

    @exporter.decomposition(halve_into)
    def in_pytorch(x, out):
        out.copy_(x / 2)

    def halved(x):
        out = torch.zeros_like(x)
        halve_into(x[:, 1:], out[:, 1:])
        return out

    check(halved, "b, 4")
