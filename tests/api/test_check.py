"""`check` on files that another exporter might have written."""

import io
import json

import onnx.parser
import pytest
import torch

import exporter
from tests.support.handmade import handmade

ROWS = "(float[n, 3] x) => (float[] y)"


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.rand(4, 3)


def verdicts(report):
    return {trial.verdict for trial in report.trials}


def test_a_right_file_passes_in_any_form(x, tmp_path):
    proto = handmade(ROWS, "y = Relu(x)")
    (path := tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    for file in (proto, path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes())):
        report = exporter.check(torch.nn.ReLU(), file, x)
        assert verdicts(report) == {"match"}
        assert {trial.shapes["x"][0] for trial in report.trials} == {1, 2, 4, 5}


@pytest.mark.parametrize(
    ("function", "body"),
    [
        (lambda x: x / len(x), "n = Constant<value_float=4.0>() y = Div(x, n)"),
        (lambda x: x if x.sum() > 0 else -x, "y = Identity(x)"),
        (lambda x: x if x.abs().max() < 2 else x * 0, "y = Identity(x)"),
        (lambda x: x.squeeze(), "y = Identity(x)"),
        (lambda x: x.flatten(), "n = Constant<value_ints=[12]>() y = Reshape(x, n)"),
    ],
)
def test_a_file_that_is_right_only_for_the_example_fails(x, function, body):
    report = exporter.check(function, handmade(ROWS, body), x)
    assert (report.trials[0].verdict, report.trials[-1].verdict) == ("match", "mismatch")
    assert exporter.check(function, handmade(ROWS, body), x, derive=False).ok
    with pytest.raises(exporter.ParityError, match="does not match") as caught:
        report.raise_if_failed()
    assert caught.value.report is report
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["ok"] is False


def test_a_small_real_error_is_not_taken_for_rounding(x):
    file = handmade(ROWS, 'y = Gelu<approximate="tanh">(x)')
    assert not exporter.check(torch.nn.GELU(), file, -3 * x).ok
    assert exporter.check(torch.nn.GELU(), file, -3 * x, tolerance=1e-1).ok


def test_magnified_rounding_is_no_fault(x):
    body = "k = Constant<value_float=1e5>() s = Tanh(x) t = Mul(s, k) y = Sin(t)"
    report = exporter.check(lambda x: (x.tanh() * 1e5).sin(), handmade(ROWS, body), x)
    assert report.ok
    assert "rounding" in verdicts(report)


def test_the_order_of_equal_values_is_no_fault():
    body = "k = Constant<value_ints=[3]>() v, y = TopK(x, k)"
    report = exporter.check(lambda x: x.topk(3).indices, handmade("(float[9] x) => (int64[3] y)", body), torch.ones(9))
    assert report.trials[0].verdict == "rounding"


def test_random_outputs_are_set_aside_and_the_others_compared(x):
    def noisy(x):
        return x + torch.rand_like(x), -x

    signature, state = "(float[n, 3] x) => (float[] y, float[] z)", torch.get_rng_state()
    body = "r = RandomUniformLike(x) y = Add(x, r) z = {}(x)"
    assert verdicts(exporter.check(noisy, handmade(signature, body.format("Neg")), x)) == {"random"}
    assert not exporter.check(noisy, handmade(signature, body.format("Abs")), x).ok
    assert torch.equal(state, torch.get_rng_state())


def test_axes_that_pytorch_needs_tied_are_varied_together():
    def attend(past, new, mask):
        return torch.cat([past, new], 1) * mask

    signature = "(float[a, b] past, float[c, d] new, float[e, f] mask) => (float[] y)"
    file = handmade(signature, "t = Concat<axis=1>(past, new) y = Mul(t, mask)")
    report = exporter.check(attend, file, (torch.rand(2, 7), torch.rand(2, 4), torch.rand(2, 11)))
    assert report.ok
    assert report.unvaried == []


def test_an_axis_that_pytorch_lets_not_vary_is_named(x):
    file = handmade(ROWS, "n = Constant<value_ints=[12]>() y = Reshape(x, n)")
    report = exporter.check(lambda x: x.view(12), file, x)
    assert report.ok
    assert "example's size only: n" in str(report)


def test_values_for_which_the_model_never_ends_are_skipped(x):
    def wait_for_sign(x):
        while x.sum() < 0:
            pass
        return x

    report = exporter.check(wait_for_sign, handmade("(float[4, 3] x) => (float[] y)", "y = Identity(x)"), x)
    assert report.ok
    assert "PyTorch did not finish" in [trial.detail for trial in report.trials]


def test_the_runtime_optimiser_is_named_when_it_is_at_fault():
    """It turns the integer (1 / x) * y into y / x."""
    file = handmade(
        "(int64[2] x, int64[2] y) => (int64[2] z)", "one = Constant<value_int=1>() r = Div(one, x) z = Mul(r, y)"
    )
    report = exporter.check(lambda x, y: 1 // x * y, file, (torch.tensor([2, 3]), torch.tensor([8, 9])))
    assert report.ok or report.fault.stage == "runtime"


def test_inputs_and_outputs_are_matched_by_name_where_names_agree(x):
    file = handmade("(float[4, 3] b, float[4, 3] a) => (float[] gap)", "gap = Sub(a, b)")
    assert exporter.check(lambda unused, a, b: {"sum": a + b, "gap": a - b}, file, (x, x * 2, x * 5)).ok


@pytest.mark.parametrize(
    ("file", "args", "message"),
    [
        ("missing.onnx", (torch.ones(3),), "There is no file"),
        (b"\x08\x0a\x3a\xff", (torch.ones(3),), "cannot be checked"),
        (handmade(ROWS, "y = Relu(x)"), (torch.ones(1, 3), torch.ones(1, 3)), r"file takes \['x'\]"),
    ],
)
def test_bad_input_is_named(file, args, message):
    with pytest.raises(exporter.UsageError, match=message):
        exporter.check(torch.add, file, args)


GRU = torch.nn.GRU(3, 1, bias=False)
BARE = {
    "TopK": ("y, i = TopK(rest, one)", lambda rest: rest.topk(1).values),
    "GRU": (
        "steps = Unsqueeze(rest, zero) all, y = GRU<hidden_size = 1>(steps, w, r)",
        lambda rest: GRU(rest[None])[1] * 0,
    ),
}


@pytest.mark.parametrize("op", BARE)
def test_a_bare_node_that_may_end_the_process_meets_no_empty_batch(op, x):
    """With one row in, none is left."""
    nodes, function = BARE[op]
    file = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]> bare {ROWS}
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] end = {{99}},
         float[1, 3, 3] w = {{0, 0, 0, 0, 0, 0, 0, 0, 0}}, float[1, 3, 1] r = {{0, 0, 0}}>
        {{ rest = Slice(x, one, end) {nodes} }}
    """)
    report = exporter.check(lambda x: function(x[1:]), file, x)
    assert report.ok
    assert {(trial.shapes["x"][0] > 1, trial.verdict) for trial in report.trials} == {
        (True, "match"),
        (False, "skipped"),
    }
