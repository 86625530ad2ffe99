import importlib
import sys

import pytest
import torch

from tests.support.eager import unverified
from tests.support.workspace import working_in

PACKAGE = """
import importlib

__all__ = ["Scale", "Broken"]


def __getattr__(name):
    if name not in __all__:
        raise AttributeError(name)
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{name.lower()}"), name)
    return globals()[name]
"""
MODEL = """
import torch
import lazy_package


class Model(torch.nn.Module):
    def forward(self, x, is_broken=False):
        print("called")
        lazy_package.Scale.factor += 1
        return lazy_package.Broken(x) if is_broken else x * lazy_package.Scale.factor


class Outer(Model):
    def forward(self, x):
        return super().forward(x) if lazy_package.__all__ else x
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "lazy_package").mkdir()
    (tmp_path / "lazy_package" / "__init__.py").write_text(PACKAGE)
    (tmp_path / "lazy_package" / "scale.py").write_text("class Scale:\n    factor = 2")
    (tmp_path / "lazy_model.py").write_text(MODEL)
    with working_in(tmp_path):
        sys.path.insert(0, str(tmp_path))
        yield importlib.import_module("lazy_model").Model()


def test_a_lazy_attribute_is_watched_and_costs_no_further_trace(model, capsys):
    program = unverified(model, torch.ones(2))
    assert capsys.readouterr().out == "called\n"
    assert program(torch.ones(3)).tolist() == [3, 3, 3]
    assert sys.modules["lazy_package"].Scale.factor == 2


def test_one_is_watched_though_its_module_was_reached_before_it_was_loaded(model):
    assert unverified(sys.modules["lazy_model"].Outer(), torch.ones(2))(torch.ones(3)).tolist() == [3, 3, 3]
    assert sys.modules["lazy_package"].Scale.factor == 2
