"""The committed project, installed as a stranger would, with nothing but its required dependencies."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from exporter.runtime.onnx_runtime import OLDEST_VERSION

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
GIT_URL = f"git+{ROOT.as_uri()}"
USERS_MODELS = """
import torch
from layers import block

def build():
    return torch.nn.Sequential(block(64), block(64))
"""
WITHOUT_RUNTIME = """
import os, sys
sys.modules["onnxruntime"] = None
import exporter, pytest, torch

arguments = torch.nn.Linear(2, 2), (torch.ones(2),), sys.argv[1]
with pytest.raises(exporter.UsageError, match="pip install onnxruntime"):
    exporter.export(*arguments)
assert not os.path.exists(sys.argv[1])
exporter.export(*arguments, verify=False)
"""


def run(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def link_requirements(requirements, site, extras=("",)):
    """Borrows these distributions and all that they need from this environment, to spare gigabytes of downloads."""
    for requirement in map(Requirement, requirements):
        if requirement.marker and not any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
            continue
        distribution = metadata.distribution(requirement.name)
        new = {file.parts[0] for file in distribution.files} - {"..", *os.listdir(site)}
        for name in new:
            (site / name).symlink_to(distribution.locate_file(name))
        if new or requirement.extras:
            link_requirements(distribution.requires or (), site, ("", *requirement.extras))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, GIT_URL)
    return next(folder.glob("*.whl"))


def test_onnx_runtime_is_installed_only_on_request_and_at_the_version_that_is_checked():
    oldest = ">={}.{}.{}".format(*OLDEST_VERSION)
    groups = {"": PROJECT["dependencies"], **PROJECT["optional-dependencies"]}
    found = [(extra, Requirement(line)) for extra, lines in groups.items() for line in lines]
    runtimes = {extra: (each.name, str(each.specifier)) for extra, each in found if "onnxruntime" in each.name}
    assert runtimes == {"cpu": ("onnxruntime", oldest), "gpu": ("onnxruntime-gpu", oldest)}


def test_a_file_is_written_without_onnx_runtime_only_if_it_need_not_be_verified(tmp_path):
    run(sys.executable, "-c", WITHOUT_RUNTIME, tmp_path / "m.onnx", cwd=ROOT)
    assert os.listdir(tmp_path) == ["m.onnx"]


@pytest.mark.slow
def test_the_wheel_holds_the_three_typed_packages_only(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    packages = {name.partition("/")[0] for name in names if ".dist-info/" not in name}
    assert packages == {"exporter", "symbolic", "shape_inference"}
    assert {f"{package}/py.typed" for package in packages} <= set(names)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_commands_run_outside_the_checkout(wheel, tmp_path, source):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    site, scripts = (Path(sysconfig.get_path(kind, "venv", {"base": environment})) for kind in ("purelib", "scripts"))
    link_requirements([*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["cpu"]], site)
    package = wheel if source == "wheel" else GIT_URL
    run(sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-deps", package)

    project = tmp_path / "mes modèles"
    project.mkdir()
    (project / "models.py").write_text(USERS_MODELS)
    (project / "layers.py").write_text("import torch\nblock = lambda width: torch.nn.Linear(width, width)")
    command, model = scripts / "onnx-exporter", ("models:build", "--input", "x:batch,64")
    assert "Matches PyTorch" in run(command, "convert", *model, "-o", "é.onnx", "--report", "r.html", cwd=project)
    assert "Matches PyTorch" in run(command, "check", *model, "--onnx", "é.onnx", cwd=project)
    run(command, "convert", *model, "-o", "small.onnx", "--quantize", "int4", cwd=project)
    assert "MatMulNBits 2" in run(command, "inspect", "small.onnx", cwd=project)
    assert run(command, "--version").startswith("onnx-exporter ")
