"""A derived input takes the model down paths that the user never asked for, where it must not act."""

import contextlib
import os
import pathlib

import pytest
import torch

import exporter
from tests.support.handmade import handmade

IDENTITY = handmade("(float[n] x) => (float[n] y)", "y = Identity(x)")


@pytest.mark.parametrize("act", [torch.save, lambda x, path: path.write_text("!"), lambda x, path: os.mkdir(path)])
def test_a_side_that_acts_is_not_run(tmp_path, act):
    def dumps_overflows(x):
        if x.max() > 50:
            with contextlib.suppress(Exception):
                act(x, tmp_path / "dump")
        return x

    report = exporter.check(dumps_overflows, IDENTITY, torch.ones(2))
    assert (report.ok, os.listdir(tmp_path)) == (True, [])
    assert any("not run to its end, since test_side_effects.py" in trial.detail for trial in report.trials)


def test_what_the_model_does_for_the_example_it_may_do_again(tmp_path):
    def logs(x):
        pathlib.Path(tmp_path, "log").write_text("called")
        return x

    assert {trial.verdict for trial in exporter.check(logs, IDENTITY, torch.ones(2)).trials} == {"match"}
