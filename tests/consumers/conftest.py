import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Where consumers are installed."""
    return Path(os.environ.get("CONSUMERS_DIR") or tmp_path_factory.mktemp("consumers")).resolve()


@pytest.fixture(scope="module")
def node_folder(home):
    """Where a script finds transformers.js."""
    folder = home / "js"
    folder.mkdir(parents=True, exist_ok=True)
    # The install scripts only fetch GPU libraries.
    flags = ["--prefix", folder, "--no-package-lock", "--ignore-scripts", "--no-audit"]
    subprocess.run(["npm", "install", *flags, "@huggingface/transformers"], check=True)
    return folder
