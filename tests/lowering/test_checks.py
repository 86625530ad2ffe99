import onnx
import pytest
import torch
from onnx import helper

import exporter
from exporter.runtime import Session

TABLE = torch.arange(6.0)


def guarded(then):
    """`then(x)` where the length is below 5. The other side leaves PyTorch, so the condition is a check."""

    def model(x):
        if x.shape[0] < 5:
            return then(x)
        return torch.from_numpy(x.numpy().byteswap())

    return model


def export(then, **options):
    return exporter.export(guarded(then), torch.ones(3), dynamic_axes={"x": {0: "n"}}, **options)


@pytest.mark.parametrize(
    "then",
    [
        lambda x: x.view(-1) + TABLE[: x.shape[0]],
        lambda x: torch.zeros(5 - x.shape[0]),
        lambda x: TABLE[x.shape[0]],
        lambda x: TABLE[:, None].expand(6, 5 - x.shape[0]),
        lambda x: TABLE[torch.arange(x.shape[0])],
        lambda x: x.sum() > 0,
        lambda x: TABLE,
    ],
    ids=["tensor", "sizes", "constant", "expand", "range", "bool", "fixed"],
)
def test_the_check_fails_before_what_it_guards(then):
    program = export(then)
    with pytest.raises(exporter.ExportError, match=r"^check failed: test_checks.py:\d+ assumes n [<]"):
        program(torch.ones(9))


def test_a_node_on_sizes_cannot_run_before_the_check():
    graph = export(lambda x: torch.zeros(5 - x.shape[0])).proto.graph
    later = set()
    for node in graph.node:
        if node.name.startswith("check failed") or later.intersection(node.input):
            later.update(node.output)
    makers = [node for node in graph.node if node.op_type in ("Expand", "ConstantOfShape")]
    assert makers[-1].output[0] in later


def test_the_first_of_two_failed_checks_is_reported():
    def then(x):
        return x if x.shape[0] < 7 - x.shape[0] else torch.from_numpy(x.numpy().byteswap())

    with pytest.raises(exporter.ExportError, match=rf"py:{guarded(then).__code__.co_firstlineno + 1} "):
        export(then)(torch.ones(9))


def test_outputs_are_spoilt_where_a_runtime_goes_on_after_a_failed_check():
    model = onnx.ModelProto()
    model.CopyFrom(export(lambda x: (torch.ones(2), torch.ones(2, dtype=torch.int64), x > 0)).model_proto)
    [check] = [node for node in model.graph.node if node.name.startswith("check failed")]
    check.CopyFrom(helper.make_node("Identity", check.input[:1], check.output))
    floats, integers, bools = Session(model.SerializeToString()).run({"x": torch.ones(9)})
    assert floats.isnan().all()
    assert (integers == torch.iinfo(torch.int64).min).all()
    assert bools.numel() == 0
