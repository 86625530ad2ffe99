"""Export each of `models.architectures` with dynamic axes and no verification, then check it at other sizes.

python -m models.sweep [PART_OF_A_NAME ...]
"""

from __future__ import annotations

import argparse
import collections
import sys
import warnings

import torch
from torch import nn

import exporter
from models.architectures import ARCHITECTURES


@torch.no_grad()
def enliven(model: nn.Module) -> None:
    """Stock initialisers leave gates shut and attention flat, which would hide a wrong graph."""
    for parameter in model.parameters():
        if parameter.dim() == 2 and parameter.requires_grad:
            parameter.normal_(0, parameter.shape[1] ** -0.5)
        elif parameter.numel() and parameter.min() == parameter.max():
            parameter.add_(0.1 * torch.randn_like(parameter))


def verdict(name: str) -> tuple[str, str]:
    """ "right"; "refused"; "checked" if a check or a fixed axis stops an input that PyTorch takes; or "WRONG"."""
    torch.manual_seed(0)
    model, (example, *others), axes = ARCHITECTURES[name]()
    enliven(model)
    try:
        program = exporter.export(model, (), kwargs=example, dynamic_axes=axes, verify=False)
    except exporter.ExportError as error:
        return "refused", str(error)
    outcomes = collections.Counter(each.outcome for each in program.ir.conditions)
    report = exporter.check(model, program, (), kwargs=example, examples=others)
    stops = [f"{each.origin}: {each.detail}" for each in program.ir.conditions if each.outcome in ("check", "pinned")]
    if not report.ok:
        stopped = "check failed" in str(report) or (outcomes["pinned"] and "invalid dimensions" in str(report))
        return ("checked", "; ".join(stops)) if stopped else ("WRONG", str(report))
    return "right", "; ".join(
        [
            ", ".join(f"{outcomes[kind]} {kind}" for kind in ("branch", "loop", "check") if outcomes[kind]),
            *dict.fromkeys(stops),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""])
    parts = parser.parse_args().parts
    warnings.simplefilter("ignore")
    counts: collections.Counter[str] = collections.Counter()
    for name in (name for name in ARCHITECTURES if any(part in name for part in parts)):
        outcome, why = verdict(name)
        counts[outcome] += 1
        print(f"{name:45} {outcome:8} {' '.join(why.split())[:400]}", flush=True)
    print(f"{counts['right']}/{counts.total()} right: {dict(counts)}")
    return int(counts["right"] < counts.total())


if __name__ == "__main__":
    sys.exit(main())
