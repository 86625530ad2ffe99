"""`Function.symbolic` and registered symbolics give the file's nodes."""

import contextlib
import importlib
import random

import numpy as np
import onnx
import pytest
import torch
from torch import nn, randn
from torch.onnx import symbolic_helper
from torch.onnx import symbolic_opset9 as opset9

import exporter
from exporter import ExportWarning, UnsupportedError
from exporter.testing import assert_parity
from tests.support.opsets import NEWEST_OPSET

pytestmark = pytest.mark.filterwarnings("error::exporter.ExportWarning")
ROWS = {"x": {0: "n"}}


def function(forward, symbolic):
    members = {"forward": staticmethod(lambda ctx, *args: forward(*args)), "symbolic": staticmethod(symbolic)}
    return type("Hooked", (torch.autograd.Function,), members).apply


def operators(program):
    return [node.op_type for node in program.proto.graph.node]


def differing(*args, **options):
    with pytest.warns(ExportWarning, match=r"differs from the plain PyTorch model.* at test_symbolics.py:\d+"):
        program = exporter.export(*args, **options)
    assert "Matches the model as written for export" in str(program) and "Matches PyTorch" not in str(program)
    return program


@contextlib.contextmanager
def registered(name, symbolic, opset=17):
    torch.onnx.register_custom_op_symbolic(name, symbolic, opset)
    try:
        yield
    finally:
        torch.onnx.unregister_custom_op_symbolic(name, opset)


@pytest.mark.parametrize("verify", [True, False])
def test_a_placeholder_is_not_what_is_exported(verify):
    softsign = function(torch.zeros_like, lambda g, x: g.op("Softsign", x))
    export = differing if verify else exporter.export
    program, x = export(lambda x: softsign(x) + 1, randn(2, 3), dynamic_axes=ROWS, verify=verify), randn(5, 3)
    torch.testing.assert_close(program(x), nn.functional.softsign(x) + 1)
    assert str(program.outputs[0]) == "output: float32[n, 3]"


def test_a_symbolic_that_agrees_with_forward_matches_pytorch():
    elu = function(lambda x, a: nn.functional.elu(x, a), lambda g, x, a: g.op("Elu", x, alpha_f=a))
    program = assert_parity(lambda x: elu(x, 0.5), randn(2, 3), dynamic_axes=ROWS)
    assert operators(program) == ["Elu"] and "Matches PyTorch" in str(program)


def test_a_difference_that_the_example_hides_is_reported():
    first_rows = function(lambda x: x[:2].clone(), lambda g, x: g.op("Identity", x))
    differing(lambda x: first_rows(x), randn(2, 3), dynamic_axes=ROWS)


def test_sizes_are_the_nodes_and_not_the_placeholders():
    places = function(lambda x: torch.zeros(1, random.randint(1, 9)), lambda g, x: g.op("NonZero", x))

    def model(x):
        found = places(x > 0)[0]
        return x[found], len(found)

    values, count = differing(model, torch.tensor([1.0, -1, 2]))(torch.tensor([3.0, 4, 5]))
    assert values.tolist() == [3, 4, 5] and count == 3


def test_nodes_on_weights_are_not_folded():
    def quantise(g, x, scale):
        zero = g.op("Constant", value_t=torch.tensor(0, dtype=torch.int8))
        return g.op("DequantizeLinear", g.op("QuantizeLinear", x, scale, zero), scale, zero)

    rounded, weight = function(lambda x, scale: (x / scale).round() * scale, quantise), randn(3, 3)
    program = exporter.export(lambda x: x @ rounded(weight, torch.tensor(0.125)).T, randn(2, 3))
    assert operators(program)[:2] == ["QuantizeLinear", "DequantizeLinear"]


def test_several_outputs_and_parse_args():
    @symbolic_helper.parse_args("v", "i")
    def top(g, x, k):
        return g.op("TopK", x, g.op("Constant", value_t=torch.tensor([k])), axis_i=1, outputs=2)

    largest = function(lambda x, k: tuple(x.topk(int(k), 1)), top)
    program = assert_parity(lambda x: largest(x, torch.tensor(2)), randn(3, 5), dynamic_axes=ROWS)
    assert [str(port) for port in program.outputs] == ["output_0: float32[n, 2]", "output_1: int64[n, 2]"]
    assert any("may end the process at size 0" in str(trial) for trial in program.parity.trials)


def test_helpers_and_other_symbolics_can_be_called():
    def symbolic(g, x, mask):
        assert symbolic_helper._get_tensor_dim_size(x, 1) == 3
        filled = opset9.masked_fill(g, x, mask, g.op("Constant", value_t=torch.tensor(2)))
        return symbolic_helper._unsqueeze_helper(g, filled, [1])

    fill = function(lambda x, mask: x.masked_fill(mask, 2)[:, None], symbolic)
    assert_parity(lambda x: fill(x, x > 0), randn(2, 3).double(), dynamic_axes=ROWS)


def test_a_size_among_the_arguments_stays_dynamic():
    scale = function(lambda x, n: x * n, lambda g, x, n: g.op("Mul", x, g.op("Cast", n, to_i=1)))
    assert not assert_parity(lambda x: scale(x, x.shape[0]), randn(2, 3), dynamic_axes=ROWS).ir.conditions


def test_a_size_that_becomes_an_attribute_is_pinned():
    leaky = function(
        lambda x, n: nn.functional.leaky_relu(x, n), lambda g, x, n: g.op("LeakyRelu", x, alpha_f=float(n))
    )
    with pytest.warns(ExportWarning, match="is fixed in the file|refuses some inputs"):
        program = exporter.export(lambda x: leaky(x, x.shape[0]), randn(2, 3), dynamic_axes=ROWS)
    assert program(-torch.ones(2, 3)).tolist() == [[-2] * 3] * 2


def test_in_branches_and_loops():
    halve = function(lambda x: x / 2, lambda g, x: g.op("Div", x, torch.tensor(2.0)))

    def model(x):
        total = torch.zeros(3)
        for row in x:
            total = halve(total) + row
        return halve(total) if total.sum() > 0 else total

    assert {"Loop", "If"} <= set(operators(assert_parity(model, randn(4, 3), dynamic_axes=ROWS)))


def test_a_function_that_writes_to_its_argument():
    clip = function(lambda x: x.relu_(), lambda g, x: g.op("Relu", x))

    def model(x):
        y = x + 1
        clip(y)
        return y

    assert "Relu" in operators(assert_parity(model, randn(4, 3) - 1))


def test_a_function_with_setup_context_that_is_made_in_forward():
    def model(x):
        class Negated(torch.autograd.Function):
            forward = staticmethod(lambda x: x.clone())
            setup_context = staticmethod(lambda ctx, inputs, output: None)
            symbolic = staticmethod(lambda g, x: g.op("Neg", x))

        return Negated.apply(x)

    assert differing(model, randn(3))(torch.ones(3)).tolist() == [-1] * 3


def test_two_random_hooks_draw_separately():
    noise = function(torch.zeros_like, lambda g, x: g.op("RandomNormalLike", x))
    assert exporter.export(lambda x: noise(x) - noise(x), randn(50), verify=False)(randn(50)).std() > 0.5


@pytest.mark.parametrize(
    "symbolic, message",
    [
        (lambda g, x: 1 / 0, "ZeroDivisionError"),
        (lambda g, x: g.op("NoSuchOperator", x), "NoSuchOperator"),
        (lambda g, x: g.op("Squeeze", x, axes_i=[0]), "axes"),
        (lambda g, x: g.op("aten::ATen", x, operator_s="relu"), "PyTorch's own"),
        (lambda g, x: g.op("Elu", x, alpha=1.0), "must end in its type"),
        (lambda g, x: g.original_node, "belongs to the legacy exporter"),
        (lambda g, x: torch.Graph().registerOutput(x), "TypeError"),
        (lambda g, x: None, "gives 0 values where PyTorch gives 1"),
    ],
)
def test_a_hook_that_cannot_be_honoured_is_an_error_that_the_model_cannot_catch(symbolic, message):
    broken = function(torch.relu, symbolic)

    def model(x):
        try:
            return broken(x)
        except Exception:
            return x

    with pytest.raises(UnsupportedError, match=rf"Hooked.symbolic, used at test_symbolics.py:\d+.*{message}"):
        exporter.export(model, randn(1, 3), verify=False)
    assert "__getattribute__" not in vars(type(torch.autograd.Function)) and not torch.onnx.is_in_onnx_export()


@torch.library.custom_op("hooks_test::shrink", mutates_args=())
def shrink(x: torch.Tensor, limit: float, axes: list[int], mode: str, bias: torch.Tensor | None) -> torch.Tensor:
    return torch.from_numpy(np.where(abs(x.numpy()) > limit, x.numpy(), 0).sum(tuple(axes), keepdims=True))


def test_a_registered_symbolic_gets_each_kind_of_argument():
    @symbolic_helper.parse_args("v", "f", "is", "s", "v")
    def symbolic(g, x, limit, axes, mode, bias):
        assert mode == "hard" and symbolic_helper._is_none(bias)
        return g.op("ReduceSum", g.op("Shrink", x, lambd_f=limit), g.op("Constant", value_t=torch.tensor(axes)))

    with registered("hooks_test::shrink", symbolic):
        program = assert_parity(lambda x: shrink(x, 0.5, [1], "hard", None), randn(4, 3), dynamic_axes=ROWS)
    assert operators(program) == ["Shrink", "ReduceSum"]


def test_a_registered_symbolic_replaces_a_built_in_operator():
    model = nn.Sequential(nn.Linear(3, 3), nn.GELU())
    with registered("::gelu", lambda g, x, how: g.op("com.microsoft::Gelu", x).setType(x.type()), 20):
        program = assert_parity(model, randn(4, 3), dynamic_axes={"input": {0: "n"}})
    assert program.proto.graph.node[-1].domain == "com.microsoft" and "Matches PyTorch" in str(program)
    assert str(program.outputs[0]) == "output: float32[n, 3]"
    onnx.checker.check_model(program.model_proto)


def test_a_registered_symbolic_serves_lists_and_the_in_place_form():
    def first(g, tensors, axis):
        return symbolic_helper._unpack_list(tensors)[0]

    with registered("aten::cat", first, 20), registered("aten::relu", lambda g, x: g.op("Abs", x), 20):
        program = differing(lambda x: torch.cat([(x * 2).relu_(), x]), randn(3))
    assert program(-torch.ones(3)).tolist() == [2] * 3


def test_a_symbolic_for_every_function():
    class Plain(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())

    with registered("prim::PythonOp", lambda g, x, name: g.op({"Plain": "Neg"}[name], x), 1):
        assert operators(differing(lambda x: Plain.apply(x), randn(3))) == ["Neg"]


def test_a_symbolic_with_a_branch_of_its_own():
    from torch.onnx._internal.torchscript_exporter import jit_utils

    def symbolic(g, x, flag):
        result, (then, otherwise), _ = jit_utils.add_op_with_blocks(g, "If", flag, n_blocks=2)
        then.block.registerOutput(then.op("Neg", x))
        otherwise.block.registerOutput(otherwise.op("Mul", x, torch.tensor(2.0)))
        return result

    choose = function(lambda x, flag: -x if flag else 2 * x, symbolic)
    program = assert_parity(lambda x: choose(x, x.sum() > 0), randn(2, 3), dynamic_axes=ROWS)
    assert "If" in operators(program) and "Matches PyTorch" in str(program)


def test_a_symbolic_with_a_loop_of_its_own():
    from torch.onnx._internal.torchscript_exporter import jit_utils

    def symbolic(g, x):
        result, (body,), _ = jit_utils.add_op_with_blocks(g, "Loop", torch.tensor(3), torch.tensor(True), x)
        _, going, total = (body.block.addInputToBlock() for _ in range(3))
        body.block.registerOutput(going)
        body.block.registerOutput(body.op("Add", total, x))
        return result

    fourfold = function(lambda x: 4 * x, symbolic)
    program = assert_parity(lambda x: fourfold(x), randn(2, 3), dynamic_axes=ROWS)
    assert "Loop" in operators(program) and "Matches PyTorch" in str(program)


def test_a_weight_that_a_symbolic_transposes_without_an_order():
    turned, weight = function(lambda w: w.T.clone(), lambda g, w: g.op("Transpose", w)), randn(3, 4)
    assert_parity(lambda x: x @ turned(weight), randn(2, 4))


@pytest.mark.parametrize(
    "options", [{"target": "onnxruntime-cpu"}, {"opset_version": NEWEST_OPSET}, {"export_params": False}]
)
def test_with_other_options(options):
    halve, layer = function(lambda x: x / 2, lambda g, x: g.op("Div", x, torch.tensor(2.0))), nn.Linear(3, 3).half()
    program = exporter.export(lambda x: halve(layer(x)), randn(2, 3).half(), dynamic_axes=ROWS, **options)
    assert "Div" in operators(program) and "Matches PyTorch" in str(program)


def test_a_symbolic_knows_nothing_of_the_one_before():
    halve = function(lambda x: x / 2, lambda g, x: g.op("Div", x, torch.tensor(2.0)))
    for x in (torch.tensor(1.0), randn(2, 3).half()):
        assert "Matches PyTorch" in str(exporter.export(lambda x: halve(x), x))


def test_torchvision_keeps_our_export_of_its_operators_unless_the_user_registers_one():
    nms = pytest.importorskip("torchvision.ops").nms
    args = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]), torch.tensor([0.9, 0.8, 0.3])
    assert "verbatim" not in str(exporter.export(lambda boxes, scores: nms(boxes, scores, 0.5), args).ir)
    with registered("torchvision::nms", lambda g, boxes, scores, overlap: g.op("ArgMax", scores), 20):
        program = exporter.export(lambda boxes, scores: nms(boxes, scores, 0.5), args, verify=False)
    assert operators(program) == ["ArgMax"]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_a_registered_symbolic_inside_torchscript():
    scripted = torch.jit.script(nn.Sequential(nn.ReLU()))
    with registered("aten::relu", lambda g, x: g.op("Abs", x), 20), pytest.warns(ExportWarning, match="aten::relu"):
        assert operators(exporter.export(scripted, randn(9))) == ["Abs"]


@pytest.mark.parametrize("opset", [11, 12])
def test_a_symbolic_written_for_an_old_opset_is_kept_as_it_is(opset):
    def symbolic(g, x):
        assert g.opset == opset
        return g.op("Softmax", g.op("Unsqueeze", x, axes_i=[1]), axis_i=1)

    flat_softmax = function(lambda x: x.flatten(1).softmax(1).view_as(x)[:, None], symbolic)
    program = assert_parity(lambda x: flat_softmax(x), randn(2, 3, 4), dynamic_axes=ROWS, opset_version=opset)
    assert operators(program) == ["Unsqueeze", "Softmax"] and program.proto.opset_import[0].version == opset


def constant(g, value, dtype=None):
    return g.op("Constant", value_t=torch.tensor(value, dtype=dtype))


LIBRARY = {
    "linear": (9, lambda x: nn.functional.linear(x, x), lambda f, g, x: f(g, x, x, opset9.unused(g))),
    "add": (11, lambda x: x + 2 * x, lambda f, g, x: f(g, x, x, constant(g, 2))),
    "softmax": (13, lambda x: x.softmax(0), lambda f, g, x: f(g, x, constant(g, 0), None)),
    "flatten": (11, lambda x: x.flatten().clone(), lambda f, g, x: f(g, x, 0, 1)),
    "gelu": (9, nn.functional.gelu, lambda f, g, x: f(g, x, "none")),
    "cat": (11, lambda x: torch.cat([x, x]), lambda f, g, x: f(g, g.op("prim::ListConstruct", x, x), 0)),
    "cumsum": (11, lambda x: x.cumsum(1), lambda f, g, x: f(g, x, 1, None)),
    "floor_divide": (9, lambda x: (x / 0.3).trunc(), lambda f, g, x: f(g, x, constant(g, 0.3, torch.float64))),
    "select": (11, lambda x: x[:, 1].clone(), lambda f, g, x: f(g, x, 1, constant(g, 1))),
    "diagonal": (13, lambda x: x.diagonal().clone(), lambda f, g, x: f(g, x, constant(g, 0), 0, 1)),
}


@pytest.mark.parametrize("name", LIBRARY)
def test_a_symbolic_can_call_those_of_pytorch(name):
    """`diagonal` builds an If."""
    version, forward, call = LIBRARY[name]
    theirs = getattr(importlib.import_module(f"torch.onnx.symbolic_opset{version}"), name)
    hooked = function(forward, lambda g, x: call(theirs, g, x))
    program = exporter.export(lambda x: hooked(x), randn(4, 3), opset_version=17)
    assert "Matches PyTorch" in str(program)


def test_inner_values_have_types_whose_sizes_stay_dynamic():
    def symbolic(g, x):
        turned = g.op("Transpose", g.op("Cast", x, to_i=torch.onnx.TensorProtoDataType.FLOAT16), perm_i=(1, 0))
        assert (turned.type().scalarType(), turned.type().varyingSizes()) == ("Half", [3, None])
        return g.op("com.example::Plugin", turned, gains_f=[1, 2], none_i=None, mode_s="a").setType(turned.type())

    plugin = function(lambda x: x.T.half(), symbolic)
    program = exporter.export(lambda x: plugin(x), randn(2, 3), dynamic_axes=ROWS, verify=False)
    assert str(program.outputs[0]) == "output: float16[3, n]"
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in program.proto.graph.node[-1].attribute}
    assert repr(attributes) == "{'gains': [1.0, 2.0], 'mode': b'a'}"


@pytest.mark.parametrize("dtype", [torch.int32, torch.bool, torch.float16, torch.float64])
@pytest.mark.parametrize("number", [2, 0.5])
def test_arithmetic_is_promoted_as_in_pytorch(dtype, number):
    scale = function(lambda x: x * number, lambda g, x: g.op("Mul", x, constant(g, number)))
    assert "Matches PyTorch" in str(exporter.export(lambda x: scale(x), torch.arange(3).to(dtype)))
