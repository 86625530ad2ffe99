import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import ones

import exporter
from tests.support.eager import assert_right, assert_stops, unverified


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("kept").write_text("kept")
    monkeypatch.setattr(sys, "breakpointhook", lambda: Path("kept").unlink())


def on_negative(effect):
    def forward(x):
        if x.sum() < 0:
            effect()
        return x * 2

    return forward


@pytest.mark.parametrize(
    "effect",
    [
        lambda: torch.save(ones(2), "kept"),
        lambda: np.save("dump", np.ones(2)),
        lambda: Path("kept").write_text(""),
        lambda: os.remove("kept"),
        lambda: os.mkdir("new"),
        lambda: subprocess.run([sys.executable, "-c", "open('new', 'w')"]),
        lambda: threading.Thread(target=Path("new").touch).start(),
        lambda: breakpoint(),
        lambda: sys.exit(),
    ],
)
def test_the_side_not_taken_cannot_act_on_the_world(effect):
    program = assert_right(on_negative(effect), ones(3))
    assert os.listdir() == ["kept"]
    assert Path("kept").read_text() == "kept"
    assert_stops(program, -ones(3))


def test_the_side_not_taken_is_silent(capsys, caplog):
    def complain():
        print("negative!")
        logging.getLogger(__name__).error("negative!")

    stdout = sys.stdout
    program = unverified(on_negative(complain), ones(3))
    assert "negative" not in capsys.readouterr().out + caplog.text
    assert sys.stdout is stdout
    assert torch.equal(program(-ones(2)), -2 * ones(2))


def test_the_side_not_taken_may_read_and_import():
    def harmless():
        Path("kept").read_text()
        import colorsys  # noqa: F401

    assert_right(on_negative(harmless), ones(3), -ones(3))


def test_the_side_that_is_taken_acts_as_it_is_written():
    unverified(on_negative(lambda: torch.save(1, "dump")), -ones(3))
    assert torch.load("dump") == 1


def test_a_model_that_exits_on_the_example_is_an_error():
    with pytest.raises(exporter.ExportError, match=r"ends the program at test_effects\.py"):
        unverified(on_negative(lambda: sys.exit(3)), -ones(3))


def test_the_side_not_taken_cannot_write_to_a_file_that_is_open():
    with open("log", "w") as log:

        def forward(x):
            if x.sum() < 0:
                log.write("negative")
            return x * 2

        assert_stops(unverified(forward, ones(3)), -ones(3))
    assert Path("log").read_text() == ""


def test_the_side_not_taken_cannot_end_the_process():
    def forward(x):
        if x.sum() < 0:
            os._exit(1)
        return x * 2

    assert_stops(unverified(forward, ones(3)), -ones(3))
