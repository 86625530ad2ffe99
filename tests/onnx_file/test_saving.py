import errno
import gc
import io
import itertools
import os
import pathlib
import tracemalloc

import onnx
import pytest
import torch

from exporter import ExportError, UsageError, export
from exporter.onnx_file import protobuf_stream, saving
from exporter.runtime import Session
from tests.support.handmade import handmade

SIZE = 20_000
PROTO = handmade(f"(float[1] x) => (float[{SIZE}] y)", "t = Add(x, a) y = Add(t, b)")


def weights(value):
    return {"a": torch.full((SIZE,), value), "b": torch.full((SIZE,), 10 * value)}


def value_in(model):
    return Session(model).run({"x": torch.zeros(1)})[0].unique().item() / 11


@pytest.mark.parametrize(
    "tensor",
    [
        torch.arange(600.0).view(20, 30).t(),
        torch.arange(600).view(2, 3, 100).permute(2, 0, 1)[1:],
        torch.arange(3.0).expand(1, 500, 3),
        torch.arange(600) % 3 == 0,
        torch.arange(200).bfloat16(),
        torch.complex(torch.arange(300.0), torch.ones(300)).conj(),
        torch.nn.Parameter(torch.arange(400.0)),
        torch.tensor(2.5),
        torch.zeros(0, 3),
    ],
)
def test_weights_are_stored_in_row_major_order(tensor, monkeypatch):
    monkeypatch.setattr(protobuf_stream, "COPY_LIMIT", 256)
    [stored] = onnx.load_model_from_string(saving.serialize(PROTO, {"w": tensor})).graph.initializer
    expected = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    assert list(stored.dims) == list(expected.shape)
    assert onnx.numpy_helper.to_array(stored).astype("f8").tolist() == expected.double().tolist()


def test_weights_are_neither_copied_nor_pinned(tmp_path):
    large = torch.zeros(2_000_000)
    tracemalloc.start()
    saving.save(PROTO, {"w": large}, tmp_path / "m.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes / 10
    assert large.untyped_storage().resizable()


def test_external_data_is_aligned_and_passes_the_checker(tmp_path):
    files = saving.save(PROTO, weights(1.0), tmp_path / "é m.onnx", external_data=True, data_suffix="_data")
    assert sorted(os.listdir(tmp_path)) == [file.name for file in files] == ["é m.onnx", "é m.onnx_data"]
    stored = onnx.load(files[0], load_external_data=False).graph.initializer
    assert [int(onnx.external_data_helper.ExternalDataInfo(each).offset) for each in stored] == [0, 2 * 2**16]
    onnx.checker.check_model(files[0], full_check=True)
    assert value_in(files[0]) == 1


def test_weights_past_the_protobuf_limit_go_external(tmp_path, monkeypatch):
    monkeypatch.setattr(protobuf_stream, "PROTOBUF_LIMIT", 100_000)
    assert len(saving.save(PROTO, weights(1.0), tmp_path / "m.onnx", external_data=False)) == 2
    with pytest.raises(UsageError, match="Save it to a path"):
        saving.save(PROTO, weights(1.0), io.BytesIO())


def test_a_whole_model_can_be_split_again():
    proto, found = saving.split(onnx.load_model_from_string(saving.serialize(PROTO, weights(2.0))))
    assert not proto.graph.initializer
    assert value_in(saving.serialize(proto, found)) == 2


@pytest.mark.parametrize("has_links", [True, False])
def test_the_pair_matches_at_every_step_of_an_overwrite(tmp_path, monkeypatch, has_links):
    """The two models keep their weights in different orders, so a mixed pair would give a third value."""
    path, seen, replace = tmp_path / "m.onnx", [], pathlib.Path.replace
    saving.save(PROTO, {"pad": torch.zeros(SIZE), **weights(1.0)}, path, external_data=True)

    def watched(source, target):
        moved = replace(source, target)
        seen.append(value_in(path))
        return moved

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(pathlib.Path, "replace", watched)
    monkeypatch.setattr(os, "link", os.link if has_links else refuse)
    saving.save(PROTO, {**weights(2.0), "pad": torch.zeros(SIZE)}, path, external_data=True)
    assert seen == [2, 2, 2, 2]
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.data"]
    onnx.checker.check_model(path)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize(("was_external", "step"), [(True, 0), (True, 1), (True, 2), (True, 3), (False, 0), (False, 1)])
def test_a_failed_overwrite_leaves_the_earlier_files(tmp_path, monkeypatch, failure, was_external, step):
    path, steps, replace = tmp_path / "m.onnx", itertools.count(), pathlib.Path.replace
    saving.save(PROTO, weights(1.0), path, external_data=was_external)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}

    def failing(source, target):
        if next(steps) == step:
            raise failure
        return replace(source, target)

    monkeypatch.setattr(pathlib.Path, "replace", failing)
    with pytest.raises((KeyboardInterrupt, ExportError)):
        saving.save(PROTO, weights(2.0), path, external_data=True)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_folder_in_the_place_of_the_data_is_left_alone(tmp_path):
    (tmp_path / "m.onnx.data").mkdir()
    with pytest.raises(UsageError, match="which is a folder"):
        saving.save(PROTO, weights(1.0), tmp_path / "m.onnx", external_data=True)
    assert os.listdir(tmp_path) == ["m.onnx.data"]


def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    saving.save(PROTO, weights(1.0), path)

    def full(tensor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(protobuf_stream, "memory", full)
    with pytest.raises(ExportError, match=r"Cannot write .*m\.onnx: No space left"):
        saving.save(PROTO, weights(2.0), path)
    assert os.listdir(tmp_path) == ["m.onnx"]
    assert value_in(path) == 1


def test_links_and_permissions_survive(tmp_path):
    real, link = tmp_path / "real.onnx", tmp_path / "link.onnx"
    real.touch(0o600)
    link.symlink_to(real)
    saving.save(PROTO, weights(1.0), link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert value_in(real) == 1


def test_the_data_keeps_its_permissions_or_takes_the_models(tmp_path):
    path, data = tmp_path / "m.onnx", tmp_path / "m.onnx.data"
    path.touch(0o600)
    saving.save(PROTO, weights(1.0), path, external_data=True)
    assert data.stat().st_mode & 0o777 == 0o600
    data.chmod(0o640)
    saving.save(PROTO, weights(2.0), path, external_data=True)
    assert [file.stat().st_mode & 0o777 for file in (path, data)] == [0o600, 0o640]


@pytest.mark.parametrize("real", ["v1.onnx", "store/v1.onnx"])
def test_external_data_loads_through_a_link_and_beside_it(tmp_path, real):
    (tmp_path / "store").mkdir()
    (link := tmp_path / "m.onnx").symlink_to(real)
    for value in (1.0, 2.0):
        saving.save(PROTO, weights(value), link, external_data=True)
        assert (value_in(link), value_in(tmp_path / real)) == (value, value)


def test_the_link_to_the_data_replaces_no_file(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "m.onnx").symlink_to("store/v1.onnx")
    (tmp_path / "v1.onnx.data").write_text("mine")
    with pytest.raises(UsageError, match="that name is taken"):
        saving.save(PROTO, weights(1.0), tmp_path / "m.onnx", external_data=True)
    assert ((tmp_path / "v1.onnx.data").read_text(), os.listdir(tmp_path / "store")) == ("mine", [])


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        saving.save(PROTO, {}, pipe)
        assert onnx.load_model_from_string(reader.read()) == PROTO
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    ("place", "message"),
    [
        (lambda folder: folder, "is a folder"),
        (lambda folder: folder / "missing" / "m.onnx", "does not exist"),
        (lambda folder: folder / "m.ort", "its own format"),
        (lambda folder: io.StringIO(), "binary writing"),
        (lambda folder: 3, "must be a path"),
    ],
)
def test_a_bad_destination_is_named(tmp_path, place, message):
    with pytest.raises(UsageError, match=message):
        saving.save(PROTO, {}, place(tmp_path))


@pytest.fixture
def windows_locks(monkeypatch):
    """As on Windows, a file that this process has mapped can be neither moved nor replaced."""
    maps, replace = pathlib.Path("/proc/self/maps"), pathlib.Path.replace
    if not maps.exists():
        pytest.skip("needs Linux to list the mapped files")

    def unless_mapped(source, target):
        if any(f" {file}\n" in maps.read_text() for file in (source, target)):
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(pathlib.Path, "replace", unless_mapped)
    gc.disable()  # a session must not wait for the collector
    yield
    gc.enable()


def test_data_that_a_session_holds_leaves_the_earlier_model(tmp_path, windows_locks):
    path = tmp_path / "m.onnx"
    saving.save(PROTO, weights(1.0), path, external_data=True)
    session = Session(path, optimize=False)
    with pytest.raises(ExportError, match="while a session"):
        saving.save(PROTO, weights(2.0), path, external_data=True)
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.data"]
    assert value_in(path) == 1
    del session
    saving.save(PROTO, weights(2.0), path, external_data=True)
    assert value_in(path) == 2


class Pinned(torch.nn.Linear):
    """Its file fails at other sizes, and the errors refer to the session."""

    def forward(self, x):
        return super().forward(x) + str(x.shape[0]).count("3")


class Guarded(torch.nn.Linear):
    def forward(self, x):
        assert len(x) > 1
        return super().forward(x)


@pytest.mark.parametrize("kind", [torch.nn.Linear, Guarded, Pinned])
@pytest.mark.parametrize("files", [["m.onnx"], ["m.onnx", "m.onnx.data"]], ids=len)
@pytest.mark.filterwarnings("ignore:A dynamic axis is fixed")
def test_verification_lets_go_of_the_draft_before_it_is_moved(tmp_path, windows_locks, kind, files):
    for _ in range(2):
        program = export(
            kind(200, 200),
            (torch.randn(3, 200),),
            tmp_path / "m.onnx",
            dynamic_shapes=({0: "batch"},),
            external_data=len(files) > 1,
        )
        assert program.parity.ok
    assert sorted(os.listdir(tmp_path)) == files
