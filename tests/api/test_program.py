import collections

import onnx
import pytest
import torch
from torch import nn

import exporter
from exporter import ExportWarning, UsageError
from exporter.runtime import Session

Summary = collections.namedtuple("Summary", "rows doubled nothing")


class Cache:
    def __init__(self, keys):
        self.keys = keys
        self.kind = "growing"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_it_takes_and_returns_what_the_model_does():
    def step(batch, cache, scale=2):
        cache.keys = torch.cat([cache.keys, batch["x"]])
        return {"summary": Summary(len(cache.keys), batch["x"] * scale, None), "cache": cache}

    cache = Cache(torch.ones(3, 2))
    axes = {"batch.x": {0: "new"}, "cache.keys": {0: "past"}}
    program = exporter.export(step, ({"x": torch.ones(2, 2)}, cache, 3), dynamic_axes=axes)
    assert len(cache.keys) == 3
    result = program({"x": torch.ones(1, 2)}, cache=Cache(torch.ones(5, 2)))
    assert (result["summary"].rows, result["summary"].doubled.tolist()) == (6, [[3, 3]])
    assert (type(result["cache"]), result["cache"].keys.shape, result["cache"].kind) == (Cache, (6, 2), "growing")


def test_a_transformers_model_with_its_cache_and_output_classes():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=1)
    model = transformers.GPT2LMHeadModel(config).eval()
    ids = torch.randint(20, (2, 5))
    with torch.no_grad():
        past, expected = model(ids[:, :3]).past_key_values, model(ids)
    dims = {"input_ids": {1: "new"}, "past_key_values": {2: "past"}}
    program = exporter.export(model, kwargs={"input_ids": ids[:, 3:], "past_key_values": past}, dynamic_shapes=dims)
    first = program(input_ids=ids[:, 3:4], past_key_values=past)
    second = program(input_ids=ids[:, 4:], past_key_values=first.past_key_values)
    assert type(second) is type(expected)
    torch.testing.assert_close(second.logits, expected.logits[:, 4:])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((torch.ones(2, 4), 2), "Axis 1 of `x` has size 4, but is fixed at 3"),
        ((torch.ones(9, 3), 2), "is n, from 0 to 8"),
        ((torch.ones(3), 2), "must have 2 axes"),
        ((torch.ones(2, 3).double(), 2), "must be torch.float32"),
        ((torch.ones(2, 3), 5), "made for `k` like 2, not 5"),
    ],
)
def test_a_call_that_the_file_was_not_made_for_is_refused(args, message):
    dims = {"x": {0: torch.export.Dim("n", max=8)}}
    program = exporter.export(lambda x, k: x * k, (torch.ones(2, 3), 2), dynamic_shapes=dims)
    with pytest.raises(UsageError, match=message):
        program(*args)


def test_complex_tensors_go_in_and_come_out():
    z = torch.randn(3, dtype=torch.complex64)
    torch.testing.assert_close(exporter.export(lambda z: z * z, z)(z), z * z)


def test_the_summary_shows_bounds():
    dims = {"x": {0: torch.export.Dim("n", max=11)}}
    summary = str(exporter.export(lambda x: x.nonzero(), torch.randn(4, 7), dynamic_shapes=dims))
    assert "x: float32[n<=11, 7]" in summary
    assert "<=77, 2]" in summary
    assert "Matches PyTorch" in summary


def test_a_pinned_axis_is_announced():
    with pytest.warns(ExportWarning, match=r"fixed in the file, since test_program\.py:\d+"):
        program = exporter.export(lambda x: x * {"2": 5}[f"{len(x)}"], torch.ones(2), dynamic_axes={"x": [0]})
    assert program.inputs[0].shape == (2,)


def test_changes_to_the_proto_are_saved(tmp_path):
    model, x = nn.Linear(30, 30), torch.ones(1, 30)
    program = exporter.export(model, x)
    onnx.checker.check_model(program.model_proto, full_check=True)
    program.model_proto.doc_string = "mine"
    program.save(tmp_path / "m.onnx", external_data=True)
    assert [file.name for file in program.files] == ["m.onnx", "m.onnx.data"]
    assert onnx.load(program.files[0]).doc_string == "mine"
    torch.testing.assert_close(Session(program.files[0]).run({"input": x})[0], model(x))


def test_weights_that_changed_since_the_export_are_not_saved_unverified(tmp_path):
    model, x = nn.Linear(30, 30), torch.ones(1, 30)
    program, before = exporter.export(model, x, tmp_path / "m.onnx"), model(x)
    nn.init.zeros_(model.weight)
    torch.testing.assert_close(program(x), before)
    with pytest.raises(UsageError, match="`weight` has changed"):
        program.save(tmp_path / "other.onnx")


def test_node_errors_follow_the_graph():
    errors = exporter.export(nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.ones(2, 3)).node_errors()
    assert [(each.origin.module, each.status) for each in errors] == [("0", "match"), ("1", "match")]


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight.data.mul_(1.001),
        lambda weight: weight.data[:, 1::2].neg_(),
        lambda weight: weight.data.copy_(weight.data.flip(0)),
        lambda weight: weight.detach().numpy()[70].fill(0),
    ],
)
@pytest.mark.parametrize("verify", [True, False])
def test_a_change_that_pytorch_does_not_count_is_noticed(tmp_path, change, verify):
    model = nn.Linear(128, 128)
    program = exporter.export(model, torch.ones(1, 128), verify=verify)
    change(model.weight)
    with pytest.raises(UsageError, match="`weight` has changed"):
        program.save(tmp_path / "m.onnx")
