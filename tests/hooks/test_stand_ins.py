"""What surrounds a node that ONNX Runtime cannot run is still verified."""

import onnx
import pytest
import torch
from torch import nn, randn

import exporter
from exporter import ExportWarning, ParityError
from symbolic import registry


class Plugin(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        return torch.randint(9, (x.shape[0], 1), dtype=torch.int32), torch.randn(x.shape[0], 5)

    @staticmethod
    def symbolic(g, x, weight):
        return g.op("com.example::Plugin", x, weight, mode_s="fast", scales_f=[1.0, 2.0], outputs=2)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.weight = nn.Linear(3, 400), nn.Parameter(randn(400))

    def forward(self, x):
        count, boxes = Plugin.apply(self.before(x).sin(), self.weight)
        _, again = Plugin.apply(x + 1, self.weight)
        return count, boxes.tanh() * x.sum(), again


def export(model=None, **options):
    return exporter.export(model or Net(), randn(2, 3), dynamic_axes={"x": {0: "n"}}, **options)


@pytest.mark.parametrize("opset", [11, 20])
def test_the_node_is_written_and_the_report_says_what_was_not_compared(opset):
    with pytest.warns(ExportWarning, match=r"cannot run the nodes from Plugin.symbolic at test_stand_ins.py:\d+"):
        program = export(custom_opsets={"com.example": 3}, opset_version=opset)
    node = next(node for node in program.proto.graph.node if node.domain)
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    assert (node.domain, node.op_type, attributes) == ("com.example", "Plugin", {"mode": b"fast", "scales": [1, 2]})
    assert {each.domain: each.version for each in program.proto.opset_import}["com.example"] == 3
    assert not any(isinstance(size, int) for size in program.outputs[0].shape)
    assert "Matches PyTorch" not in str(program) and "not compared" in str(program)
    assert len({trial.shapes["x"] for trial in program.parity.trials if trial.verdict == "match"}) > 1
    onnx.checker.check_model(program.model_proto)


@pytest.mark.parametrize("op, blamed", [("sin", "operand 0 of Plugin.symbolic"), ("tanh", "output_1")])
def test_a_fault_before_or_after_the_node_is_found(monkeypatch, op, blamed):
    wrong = registry.rule_table({f"{op}.default": lambda g, x: g.Cos(x)})
    monkeypatch.setattr(registry, "_SYMBOLIC", registry._SYMBOLIC | wrong)
    with pytest.raises(ParityError, match=blamed):
        export()


def test_set_type_gives_the_sizes():
    class Typed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: torch.zeros_like(x))
        symbolic = staticmethod(lambda g, x: g.op("com.example::Same", x).setType(x.type()))

    with pytest.warns(ExportWarning, match="not compared"):
        assert str(export(lambda x: Typed.apply(x)).outputs[0]) == "output: float32[n, 3]"


def test_inside_a_branch_nothing_is_claimed():
    def model(x):
        return Plugin.apply(x, x)[1] if x.sum() > 0 else x

    with pytest.warns(ExportWarning, match="Nothing was compared.*inside a branch"):
        assert str(export(model).parity).startswith("Not verified.")
