import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from exporter.ir import verify
from tests.support.ops import has_cuda

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ[verify.SWITCH] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not has_cuda():
        pytest.skip("needs a GPU and onnxruntime-gpu")
    torch.manual_seed(0)
