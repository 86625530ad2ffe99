import os
import time

import pytest

pytest.importorskip("matplotlib")

from benchmarks import measure, parts, plot, report
from benchmarks.quantization.harness import Row

RESULTS = {
    "setting": {"machine": "a machine", "versions": ["torch 2"], "cpu_time": False, "quick": False},
    "export": {
        "a": {"ours": {"seconds": 1, "megabytes": 10}, "dynamo": {"seconds": 2, "megabytes": 5}},
        "b": {"ours": {"seconds": 1, "megabytes": 10}, "dynamo": {"seconds": 8, "megabytes": 20}},
        "c": {"ours": {"seconds": 1, "megabytes": 10}, "dynamo": {"failed": "crashed"}},
    },
    "files": {
        "a": {"ours": {"run": 2, "error": 0}, "dynamo": {"run": 3, "error": 0}, "legacy": {"run": 1, "error": 1}}
    },
}


def test_the_report_has_means_losses_and_failures(tmp_path):
    text = report.markdown(RESULTS)
    assert "| Export time, against dynamo | 2 | 4.00 | 2.00 | 8.00 |" in text
    assert "- Extra peak memory, against dynamo: a (0.50)." in text
    assert "| c | 1.00 (10) | failed (crashed) |" in text
    assert "| `portable`: run time, against the better peer | 1 | 1.50 |" in text
    assert "| a | 2,000 | wrong | 3,000 |" in text
    plot.draw(RESULTS, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_quantisation_table():
    rows = [Row("time", "a peer", 2, 3), Row("cosine", "float32", 0.994, 1, has_ratio=False)]
    assert report.quantization(RESULTS["setting"], rows).splitlines()[-2:] == [
        "| time | a peer | 2.00 | 3.00 | 1.50 |",
        "| cosine | float32 | 0.994 | 1.00 |  |",
    ]


@pytest.mark.parametrize(
    "function, failure",
    [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os._exit(1), "crashed")],
)
def test_a_failing_measurement_is_a_result(function, failure):
    assert measure.isolated(function) == {"failed": failure}


@pytest.mark.slow
def test_the_cuda_part_works_on_the_cpu(tmp_path):
    bench = parts.Bench(tmp_path, tmp_path / "log.txt", time.process_time, "ours", quick=True)
    rows = [figures[report.CUDA] for _, _, figures in bench.half("llama-135m", "cpu")]
    assert len(rows) == len(parts.CUDA_SIZES)
    assert all(row["run"] > 0 and row["error"] < report.WRONG for row in rows)
