import onnxruntime
import pytest
from packaging.version import Version

from exporter.python.snapshot import Snapshot
from tests.sweeps.programs import source, verdict


@pytest.mark.parametrize("seed", [*range(120), 302, 839, 2116, 2351, 30408, 31161, 32209, 40278, 143742])
def test_tensor_programs_agree_with_eager(seed):
    outcome, why = verdict(seed, "tensors")
    assert outcome in ("right", "checked"), f"{source(seed, 'tensors')}{outcome}: {why}"


DEEPLY_NESTED = pytest.mark.skipif(
    Version(onnxruntime.__version__) < Version("1.32"), reason="this runtime is slow to load its ten levels of If"
)
SEEDS_THAT_FOUND_FAULTS = [105, 130, 141, 298, 350, 403, 442, 1125, pytest.param(1534, marks=DEEPLY_NESTED), 4211]
SEEDS_THAT_FOUND_FAULTS += [20622, 173894]


@pytest.mark.parametrize("seed", [*range(40), *SEEDS_THAT_FOUND_FAULTS])
def test_python_programs_agree_with_eager(seed):
    outcome, why = verdict(seed, "python")
    assert outcome in ("right", "checked"), f"{source(seed, 'python')}{outcome}: {why}"


@pytest.mark.parametrize("seed", [100328, 200054])
def test_a_program_that_is_traced_again_repeats_itself(seed, monkeypatch):
    monkeypatch.setattr(Snapshot, "hidden", ["something"])
    assert verdict(seed, "python")[0] in ("right", "checked")
