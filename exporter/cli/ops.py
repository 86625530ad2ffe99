"""`onnx-exporter ops`."""

import difflib
import fnmatch
import re
from argparse import Namespace

from exporter.cli.terminal import Result, Row, Terminal
from symbolic.registry import supported


def run(arguments: Namespace, terminal: Terminal) -> Result:
    # Operators are pasted as errors and manuals spell them: aten::add, torch.fft.rfft, F.relu.
    pattern = re.sub(r"^(torch\.)?(ops\.|nn\.functional\.|f\.|tensor\.)?", "", _plain(arguments.pattern))
    glob = (pattern if "*" in pattern else f"*{pattern}*").replace(".", "[._]")
    every = dict(sorted(supported().items()))
    found = {
        name: how
        for name, how in every.items()
        if any(fnmatch.fnmatchcase(form, glob) for form in (_plain(name), _plain(name).partition(".")[2]))
    }
    rows = [Row(name, how) for name, how in found.items()]
    if not found:
        close = difflib.get_close_matches(f"aten::{pattern.removeprefix('aten.')}", every, cutoff=0.8)
        hint = f"; close: {', '.join(close)}" if close else ""
        rows = [Row("none", f"no operator matches {arguments.pattern!r}{hint}")]
    return Result({"ops": found}, rows, ok=bool(found))


def _plain(name: str) -> str:
    return name.lower().replace("::", ".")
