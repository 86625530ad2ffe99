import pytest

from tests.sweeps.programs import source, verdict


@pytest.mark.parametrize("seed", [*range(120), 302, 839, 2116, 2351])
def test_file_agrees_with_eager(seed):
    outcome, why = verdict(seed)
    assert outcome in ("right", "checked"), f"{source(seed)}{outcome}: {why}"
