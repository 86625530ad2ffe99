import sys

import pytest
import torch

from exporter.errors import UsageError
from exporter.sources.code import build_model
from tests.support.workspace import working_in

pytestmark = pytest.mark.usefixtures("project")

NETWORKS = """
import torch

class Net(torch.nn.Linear):
    def __init__(self, width=3):
        super().__init__(2, width)

def wide(width):
    return Net(width)

def broken():
    return Net(1 / 0)

instance = Net(5)
number = 7
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "nets.py").write_text(NETWORKS)
    with working_in(tmp_path):
        yield tmp_path


@pytest.mark.parametrize(
    "reference, width",
    [
        ("nets.py:Net", 3),
        ("nets:Net", 3),
        ("./nets.py::Net()", 3),
        ("nets.py:instance", 5),
        ("nets.py:wide(4)", 4),
        ("nets.py:Net(width=6)", 6),
        ("torch.nn:Linear(1, 8)", 8),
    ],
)
def test_references(reference, width):
    assert build_model(reference).out_features == width


def test_random_weights_are_the_same_each_time():
    assert torch.equal(build_model("nets.py:Net").weight, build_model("nets.py:Net").weight)


def test_a_file_imports_its_siblings_from_any_folder(project):
    folder = project / "mes modèles (v2)"
    folder.mkdir()
    (folder / "my_layers.py").write_text(NETWORKS)
    (folder / "random.py").write_text(
        "import argparse; argparse.ArgumentParser().parse_args()\nfrom my_layers import *"
    )
    assert build_model(f"{folder}/random.py:Net").out_features == 3
    assert hasattr(sys.modules["random"], "shuffle")


def test_a_file_in_a_package_imports_relatively(project):
    (project / "src/my_package").mkdir(parents=True)
    for name, text in {"__init__": "", "layers": NETWORKS, "model": "from .layers import Net"}.items():
        (project / f"src/my_package/{name}.py").write_text(text)
    assert build_model("src/my_package/model.py:Net").out_features == 3


@pytest.mark.parametrize(
    "reference, message",
    [
        ("nets.py", "as nets.py:NAME. Choose from: Net, wide, broken, instance"),
        ("nets.py:net", "Did you mean 'Net'"),
        ("nets.py:wide", "missing a required argument: 'width'"),
        ("nets.py:wide(1 + x)", "must be Python literals"),
        ("nets.py:broken", "failed at nets.py:12: ZeroDivisionError"),
        ("nets.py:number", "not a torch.nn.Module"),
        ("nets.py:instance(1)", "takes no arguments"),
        ("nest:Net", "no file, folder or module 'nest'"),
        ("", "Cannot read the model"),
        ("org/repo-name", "hf:REPO"),
    ],
)
def test_bad_references(reference, message):
    with pytest.raises(UsageError, match=message):
        build_model(reference)


@pytest.mark.parametrize(
    "code, message",
    [("import not_installed", "script.py:1: ModuleNotFoundError"), ("def (", "SyntaxError"), ("exit(3)", "__main__")],
)
def test_files_that_fail_to_import(project, code, message):
    (project / "script.py").write_text(code)
    with pytest.raises(UsageError, match=message):
        build_model("script.py:Net")


@pytest.mark.parametrize("file", ["NET.PY", r"C:\models\net.py", "C:net.py", "pack/NET.PY"])
def test_files_as_windows_spells_them(project, file):
    """Elsewhere, a drive and backslashes are part of the file's name."""
    (project / "pack").mkdir()
    (project / "pack/__init__.py").write_text(NETWORKS)
    (project / file).write_text("from . import Net" if file.startswith("pack") else NETWORKS)
    assert build_model(f"{file}:Net(width=4)").out_features == 4
