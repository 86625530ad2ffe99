import collections
import dataclasses
import gc
import io
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
import torch
from torch import nn

import exporter
from exporter import ExportError, ExportWarning, UnsupportedError, UsageError
from exporter.runtime import Session


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(20, 20)
        self.drop = nn.Dropout()

    def forward(self, x, shift=None, *, gain=None, factor=2):
        y = self.drop(self.linear(x)) * factor
        y = y if shift is None else y + shift
        return y if gain is None else y * gain


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def x():
    return torch.randn(2, 20)


def names(ports):
    return [port.name for port in ports]


def test_the_package_imports_without_torch():
    subprocess.run([sys.executable, "-c", "import exporter, sys; assert 'torch' not in sys.modules"], check=True)


def test_a_file_is_written_verified_and_valid(x, tmp_path):
    model, path, stages = Net(), tmp_path / "my modèl.onnx", []
    program = exporter.export(model, x, path, dynamic_axes={"x": {0: "batch"}}, progress=stages.append)
    onnx.checker.check_model(path, full_check=True)
    assert os.listdir(tmp_path) == [path.name]
    assert {trial.shapes["x"][0] for trial in program.parity.trials} == {1, 2, 3}
    assert stages == list(program.seconds) == ["tracing", "optimising", "lowering", "writing", "verifying"]
    other = torch.randn(7, 20)
    torch.testing.assert_close(Session(path).run({"x": other})[0], model.eval()(other))


@pytest.mark.parametrize(
    ("call", "inputs"),
    [
        (lambda x: {"args": x}, ["x"]),
        (lambda x: {"args": (x, x)}, ["x", "shift"]),
        (lambda x: {"args": (x, None), "kwargs": {"gain": x, "factor": 3}}, ["x", "gain"]),
        (lambda x: {"args": (x, {"gain": x})}, ["x", "gain"]),
        (lambda x: {"args": (x, {})}, ["x"]),
        (lambda x: {"args": {"gain": x, "x": x}}, ["x", "gain"]),
        (lambda x: {"args": collections.UserDict(x=x)}, ["x"]),
        (lambda x: {"kwargs": {"gain": x, "x": x}}, ["x", "gain"]),
        (lambda x: {"examples": [(x,), (x[:1],)]}, ["x"]),
        (lambda x: {"args": (x, x), "input_names": ["shift"]}, ["shift", "shift_1"]),
        (lambda x: {"args": (x, 1.5), "input_names": ["a", "b"]}, ["a", "b"]),
    ],
)
def test_arguments_as_people_pass_them(x, call, inputs):
    assert names(exporter.export(Net(), **call(x)).inputs) == inputs


def test_input_names_that_are_the_keywords_go_to_those_keywords(x):
    program = exporter.export(lambda a, b: a - b, kwargs={"a": x, "b": x}, input_names=["b", "a"])
    assert program.session().run({"a": x + 1, "b": x})[0].mean().item() == pytest.approx(1)


def test_a_dict_that_fits_no_keywords_is_an_argument(x):
    assert names(exporter.export(lambda batch: batch["image"] + 1, ({"image": x},)).inputs) == ["batch.image"]


def test_a_path_in_the_place_of_the_arguments_is_noticed():
    with pytest.raises(UsageError, match=r"f='m\.onnx'"):
        exporter.export(Net(), "m.onnx")


def test_with_no_arguments_they_come_from_the_model():
    program = exporter.export(nn.Sequential(nn.Linear(3, 2), nn.ReLU()), input_names=["rows"])
    assert program(torch.ones(5, 3)).shape == (5, 2)


@dataclasses.dataclass
class Result:
    logits: torch.Tensor
    loss: None = None


@pytest.mark.parametrize(
    ("function", "outputs"),
    [
        (lambda x: x + 1, ["output"]),
        (lambda x: (x, None, [x, len(x)]), ["output_0", "output_2.0", "output_2.1"]),
        (lambda x: {"x": -x, "more": {"a": x}}, ["x_1", "more.a"]),
        (lambda x: Result(-x), ["logits"]),
    ],
)
def test_outputs_are_named_by_their_keys(x, function, outputs):
    assert names(exporter.export(function, x).proto.graph.output) == outputs


def test_a_usual_call_of_the_legacy_exporter(x):
    buffer = io.BytesIO()
    exporter.export(
        Net(), x, buffer, export_params=True, opset_version=17, do_constant_folding=True, dynamo=False,
        training=torch.onnx.TrainingMode.EVAL, operator_export_type=torch.onnx.OperatorExportTypes.ONNX,
        input_names=["input"], output_names=["out"], dynamic_axes={"input": [0], "out": {0: "batch"}},
    )  # fmt: skip
    proto = onnx.load_model_from_string(buffer.getvalue())
    assert proto.opset_import[0].version == 17
    assert [dim.dim_param for dim in proto.graph.output[0].type.tensor_type.shape.dim] == ["batch", ""]


def test_an_opset_too_old_to_write_is_raised_with_a_warning(x):
    with pytest.warns(ExportWarning, match="the file has opset 11"):
        assert exporter.export(Net(), x, opset_version=9).proto.opset_import[0].version == 11


@pytest.mark.parametrize(
    ("option", "stored"), [({"export_params": False}, 0), ({"keep_initializers_as_inputs": True}, 2)]
)
def test_weights_as_inputs(x, option, stored):
    model, x = Net(), x[None]
    program = exporter.export(model, x, **option)
    onnx.checker.check_model(program.model_proto, full_check=True)
    assert sorted(names(program.proto.graph.input)) == ["linear.bias", "linear.weight", "x"]
    assert len(program.weights) == stored
    feeds = {"x": x.numpy(), "linear.weight": torch.eye(20).roll(1, 0).numpy(), "linear.bias": torch.zeros(20).numpy()}
    assert program.session().loaded.ort.run(None, feeds)[0] == pytest.approx(2 * x.roll(1, -1).numpy())
    assert type(model.linear.weight) is nn.Parameter


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"input_name": ["x"]}, UsageError, "Did you mean 'input_names'"),
        ({"opset_version": 99}, UsageError, "from 11 to 24"),
        ({"opset_version": "17"}, UsageError, "from 11 to 24"),
        ({"target": "onnxruntime_cpu"}, UsageError, "Did you mean 'onnxruntime-cpu'"),
        ({"data_suffix": ""}, UsageError, "data_suffix"),
        ({"input_names": ["a", "b"]}, UsageError, "only 1"),
        ({"output_names": ["a", "b"]}, UsageError, "only 1"),
        ({"output_names": ["x"]}, UsageError, "both an input and an output"),
        ({"input_names": ["a", "a"]}, UsageError, "twice"),
        ({"examples": torch.ones(2, 20)}, UsageError, "must be a list"),
        ({"examples": [(torch.ones(2, 20), 1.0)]}, UsageError, r"examples\[0\] is not built like"),
        ({"kwargs": {"x": torch.ones(2, 20)}}, UsageError, "both by position and by keyword"),
        ({"training": "yes"}, UsageError, "training"),
        ({"export_modules_as_functions": True}, UnsupportedError, "export_modules_as_functions"),
        ({"custom_translation_table": {1: 2}}, UsageError, "custom_translation_table"),
    ],
)
def test_bad_options_are_named(x, options, error, message):
    with pytest.raises(error, match=message):
        exporter.export(Net(), x, **options)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Net, "the class Net"),
        ({}, "Load the state dict"),
        (nn.LazyLinear(2), "Call the model once"),
        (lambda x, y: x, r"do not fit .*\(x, y\)"),
        (lambda x: None, "no tensor"),
        (lambda x: (x, {"a": -x}.values()), "Return a list"),
    ],
)
def test_a_model_that_cannot_be_exported_says_why(x, model, message):
    with pytest.raises(ExportError, match=message):
        exporter.export(model, x)


@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.compile, lambda model: model.forward])
def test_wrappers_leave_no_trace_in_the_names(x, wrap):
    program = exporter.export(wrap(Net()), x)
    assert (names(program.inputs), list(program.weights)) == (["x"], ["linear.weight"])


def test_a_function_has_its_modules_in_eval_mode_for_the_while(x):
    model = Net()
    program = exporter.export(lambda x: model(x).relu(), x)
    assert model.drop.training
    torch.testing.assert_close(program(x), model.eval()(x).relu())


def test_inputs_that_give_a_result_of_another_structure_are_refused(x):
    program = exporter.export(lambda x: (x, x) if len(x) > 1 else (x, None), x, dynamic_axes={"x": [0]})
    with pytest.raises(ExportError, match=r"check failed: .* assumes x_dim0 > 1"):
        program(x[:1])


def test_nothing_is_harmed(x):
    class Rude(Net):
        def forward(self, x):
            self.seen = True
            return super().forward(x.mul_(2))

    model, before = Rude(), x.clone()
    model.linear.eval()
    rng = torch.get_rng_state()
    exporter.export(model, x, dynamic_axes={"x": [0]})
    assert [each.training for each in model.modules()] == [True, False, True]
    assert not hasattr(model, "seen")
    assert torch.equal(x, before)
    assert torch.equal(rng, torch.get_rng_state())
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("failing_call", [0, 1, 2])
def test_ctrl_c_at_any_run_leaves_the_earlier_file(x, tmp_path, failing_call):
    calls, model, path = threading.Semaphore(failing_call), Net(), tmp_path / "m.onnx"
    path.write_bytes(b"earlier")

    def interrupt(*_):
        if not calls.acquire(blocking=False):
            raise KeyboardInterrupt

    model.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        exporter.export(model, x, path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["m.onnx"], b"earlier")
    assert model.training


def test_threads_can_export_one_model(x):
    model = Net()
    with ThreadPoolExecutor(2) as pool:
        programs = list(pool.map(lambda _: exporter.export(model, x, dynamic_axes={"x": [0]}), range(6)))
    assert all(program.parity.ok for program in programs)
    assert model.training


def test_an_export_keeps_nothing_alive(x):
    model = Net()
    watched = [weakref.ref(each) for each in (model, model.linear.weight, exporter.export(model, x))]
    del model
    gc.collect()
    assert [each() for each in watched] == [None] * 3
