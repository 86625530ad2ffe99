import runpy

import pytest
from torch import ones

from exporter.ir import Control
from tests.support.eager import assert_right
from tests.support.ops import count

SOURCE = """import math
def f(x):
    y = x.clamp(min=0)
    if len(x) > 5:
        y = y - math.sqrt(4)
        y = y * 3
    return y + len("ab") + sum([v * 2 for v in (1, 5)])
"""


@pytest.mark.parametrize(
    "old, new",
    [
        ("y - math", "y + math"),
        (">", "<"),
        ("min=", "max="),
        ('"ab"', '"abc"'),
        ("        y = y * 3", "    y = y * 3"),
        ("v * 2", "v + 2"),
        ("y = y * 3", "y = x * 3"),
    ],
)
def test_a_file_edited_since_its_import_is_not_traced(tmp_path, old, new):
    path = tmp_path / "model.py"
    path.write_text(SOURCE)
    function = runpy.run_path(str(path))["f"]
    path.write_text(SOURCE.replace(old, new))
    assert_right(function, ones(4), ones(9))


def test_a_function_whose_asserts_pytest_rewrote_is_still_recompiled():
    def function(x):
        assert x.dim() == 1 and x.is_floating_point()
        total = x.sum()
        for value in x:
            if value > 0:
                total = total * 0.5 + value
                assert total.dim() == 0
        return total

    assert count(assert_right(function, ones(4), ones(9)), Control.LOOP) == 1
