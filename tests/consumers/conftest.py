import os
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Where consumers are installed."""
    return Path(os.environ.get("CONSUMERS_DIR") or tmp_path_factory.mktemp("consumers")).resolve()
