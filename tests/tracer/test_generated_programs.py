import pytest

from tests.sweeps.programs import source, verdict


@pytest.mark.parametrize("seed", [*range(120), 302, 839, 2116, 2351])
def test_tensor_programs_agree_with_eager(seed):
    outcome, why = verdict(seed, "tensors")
    assert outcome in ("right", "checked"), f"{source(seed, 'tensors')}{outcome}: {why}"


@pytest.mark.parametrize("seed", [*range(40), 105, 130, 141, 298, 350, 403, 442, 1125, 1534, 4211])
def test_python_programs_agree_with_eager(seed):
    outcome, why = verdict(seed, "python")
    assert outcome in ("right", "checked"), f"{source(seed, 'python')}{outcome}: {why}"
