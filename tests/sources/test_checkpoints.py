import argparse
import fractions
import json
import pickle
import re
import zipfile
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors.torch import save_file, save_model

from exporter.errors import UsageError
from exporter.sources.checkpoints import load_weights


def network(seed, width=3):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(2, width), torch.nn.BatchNorm1d(width))


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def assert_loads(path, state, *args, **options):
    model = network(1)
    load_weights(model, path, *args, **options)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


@pytest.fixture
def state():
    return network(0).state_dict()


LAYOUTS = {
    "bare": lambda state: state,
    "state_dict": lambda state: {"state_dict": state, "epoch": 3},
    "beside its average": lambda state: {"ema": network(2).state_dict(), "model": state},
    "any name": lambda state: {"net": state, "step": torch.tensor(7), "critic": {"w": torch.ones(1)}},
    "DataParallel": lambda state: prefixed("module.", state),
    "compiled": lambda state: prefixed("_orig_mod.module.", state),
    "compiled parts": lambda state: {key.replace(".", "._orig_mod."): value for key, value in state.items()},
    "Lightning": lambda state: {"state_dict": prefixed("model.", state), "optimizer_states": [{"state": {}}]},
    "with options": lambda state: {
        "model": state,
        "args": argparse.Namespace(data=Path("images")),
        "best": np.float64(0.5),
        "curve": np.ones(2, np.float32),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, state, layout):
    torch.save(LAYOUTS[layout](state), tmp_path / "last.ckpt")
    assert_loads(tmp_path / "last.ckpt", state)


def test_half_precision_loads_as_float32(tmp_path):
    half = network(0).half()
    save_file(half.state_dict(), tmp_path / "w.safetensors")
    assert_loads(tmp_path / "w.safetensors", half.float().state_dict())


def test_shards_by_their_index_or_folder(tmp_path, state):
    weight_map = {key: f"model-{key[0]}.safetensors" for key in state}
    for shard in set(weight_map.values()):
        save_file({key: state[key] for key in state if weight_map[key] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert_loads(tmp_path / "model.safetensors.index.json", state)
    assert_loads(tmp_path, state)


def test_tied_weights_are_saved_once(tmp_path):
    saved, model = (torch.nn.Sequential(torch.nn.Embedding(4, 2), torch.nn.Linear(2, 4)) for _ in range(2))
    saved[1].weight, model[1].weight = saved[0].weight, model[0].weight
    save_model(saved, tmp_path / "w.safetensors")
    load_weights(model, tmp_path / "w.safetensors")
    assert torch.equal(model[1].weight, saved[0].weight)


def test_several_entries_that_fit_need_a_choice(tmp_path, state):
    torch.save({"teacher": network(2).state_dict(), "student": state}, tmp_path / "w.pt")
    with pytest.raises(UsageError, match="--weights-key: teacher, student"):
        load_weights(network(1), tmp_path / "w.pt")
    assert_loads(tmp_path / "w.pt", state, "student")


def test_missing_and_extra_keys_are_listed(tmp_path, state):
    state["head.bias"] = state.pop("0.bias")
    torch.save(state, tmp_path / "w.pt")
    with pytest.raises(UsageError, match=r"missing from the file: 0\.bias\n.*not in the model: head\.bias"):
        load_weights(network(1), tmp_path / "w.pt")


def test_wrong_shapes_are_listed(tmp_path, state):
    torch.save(state, tmp_path / "w.pt")
    with pytest.raises(UsageError, match=r"size mismatch for 0\.weight"):
        load_weights(network(1, width=5), tmp_path / "w.pt")


@pytest.mark.parametrize("saved", [network(0), {"model": network(0).state_dict(), "lr": fractions.Fraction(1, 2)}])
def test_pickled_objects_need_trust(tmp_path, state, saved):
    torch.save(saved, tmp_path / "w.pt")
    with pytest.raises(UsageError, match="--trust"):
        load_weights(network(1), tmp_path / "w.pt")
    assert_loads(tmp_path / "w.pt", state, trust=True)


@pytest.mark.parametrize("name, save", [("w.pt", torch.save), ("w.safetensors", save_file)])
@pytest.mark.parametrize("kept", [0, 0.01, 0.3, 0.99])
def test_truncated_files(tmp_path, state, name, save, kept):
    path = tmp_path / name
    save(state, path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(UsageError, match="truncated"):
        load_weights(network(1), path)


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("w.pt", "<!DOCTYPE html>", "not a PyTorch checkpoint"),
        ("w.safetensors", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("config.json", '{"hidden_size": 8}', "not an index of shards"),
        ("index.json", '{"weight_map": {"w": "index.json"}}', "not an index of shards"),
        ("index.json", '{"weight_map": {"w": "../w.pt"}}', "files beside it"),
    ],
)
def test_files_of_another_kind(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=message):
        load_weights(network(1), tmp_path / name)


@pytest.mark.parametrize("name", ["W.SAFETENSORS", "W.NPZ", "W.PT"])
def test_extensions_in_capitals(tmp_path, name):
    saved, model, path = torch.nn.Linear(2, 2).state_dict(), torch.nn.Linear(2, 2), tmp_path / name
    with path.open("wb") as file:
        if name == "W.NPZ":
            np.savez(file, **saved)
        elif name == "W.PT":
            torch.save(saved, file)
        else:
            file.write(safetensors.torch.save(saved))
    load_weights(model, path)
    assert torch.equal(model.weight, saved["weight"])


@pytest.mark.parametrize("path_class", [b"pathlib\nWindowsPath", b"pathlib._local\nPosixPath"])
@pytest.mark.parametrize("numpy_module", [b"numpy.core.multiarray", b"numpy._core.multiarray"])
def test_a_checkpoint_from_another_system_python_and_numpy(tmp_path, path_class, numpy_module):
    saved, model, path = torch.nn.Linear(2, 2).state_dict(), torch.nn.Linear(2, 2), tmp_path / "w.pt"
    checkpoint = {"model": saved, "folder": PurePosixPath("runs"), "loss": np.float64(1)}
    torch.save(checkpoint, tmp_path / "own.pt")
    with zipfile.ZipFile(tmp_path / "own.pt") as own, zipfile.ZipFile(path, "w") as foreign:
        for name in own.namelist():
            content = re.sub(rb"pathlib[._a-z]*\nPurePosixPath", path_class, own.read(name))
            foreign.writestr(name, re.sub(rb"numpy\._?core\.multiarray", numpy_module, content))
    load_weights(model, path)
    assert torch.equal(model.weight, saved["weight"])


def test_the_format_from_before_zip_files(tmp_path, state):
    torch.save(state, tmp_path / "w.pt", _use_new_zipfile_serialization=False)
    assert_loads(tmp_path / "w.pt", state, trust=True)
    try:
        torch.load(tmp_path / "w.pt", weights_only=True)
    except pickle.UnpicklingError:
        with pytest.raises(UsageError, match=r"before PyTorch 1\.6.*--trust"):
            load_weights(network(1), tmp_path / "w.pt")
    else:
        assert_loads(tmp_path / "w.pt", state)
