"""The keywords of torch.onnx.export that ask for nothing new, or for something that we do not do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from exporter.errors import UnsupportedError, UsageError, suggest
from exporter.model.eval_mode import Mode
from exporter.opsets import rules_opset
from exporter.targets.target import Target

OLDEST_OPSET = 7
"""The first that torch.onnx.export has ever taken."""

WITHOUT_EFFECT = {
    "artifacts_dir",
    "autograd_inlining",
    "do_constant_folding",
    "dynamo",
    "enable_onnx_checker",
    "example_outputs",
    "fallback",
    "strip_doc_string",
}
REPLACED = {
    "dump_exported_program": "print(program.ir) shows the graph",
    "profile": "program.seconds has the time of each stage",
    "report": "print(program) gives a summary, and the command line's --report a page",
}
REFUSED = {
    "export_modules_as_functions": "Nodes are named by their module instead.",
    "use_external_data_format": "Use external_data=True.",
}
HOOKS = {"custom_opsets", "custom_translation_table"}
MODES = {"operator_export_type", "training"}


def check_torch_options(options: Mapping[str, object], ours: Iterable[str]) -> list[str]:
    """Notes on the options that are accepted although they asked for more."""
    notes = []
    known = {*WITHOUT_EFFECT, *REPLACED, *REFUSED, *HOOKS, *MODES}
    for name, value in options.items():
        mode = getattr(value, "name", value)
        if name in REPLACED and value:
            notes.append(f"{name}=True writes nothing here: {REPLACED[name]}.")
        elif name in REFUSED and value:
            raise UnsupportedError(f"{name} is not supported. {REFUSED[name]}")
        elif name == "operator_export_type" and mode == "ONNX_ATEN":
            raise UnsupportedError("operator_export_type=ONNX_ATEN is not supported. Leave it out.")
        elif name not in known:
            raise UsageError(f"export() has no option {name!r}. {suggest(name, [*ours, *sorted(known)])}")
    return notes


def choose_mode(training: object) -> Mode:
    """From a `torch.onnx.TrainingMode`, or from the bool that older scripts pass."""
    if isinstance(training, bool | None):
        return Mode.TRAINING if training else Mode.EVAL
    if (name := getattr(training, "name", None)) not in Mode.__members__:
        raise UsageError(f"training must be a member of torch.onnx.TrainingMode, not {training!r}.")
    return Mode(name)


def choose_opsets(version: int | None, target: Target) -> list[int]:
    """Those to try, in order."""
    first, last = target.opsets[0], target.opsets[-1]
    if version is None:
        return list(target.default_opsets)
    if version in range(OLDEST_OPSET, first):  # as torch.onnx.export does with one that it cannot write
        return list(range(first, rules_opset(first) + 1))
    if version not in target.opsets:
        raise UsageError(f"opset_version must be a number from {first} to {last}, not {version!r}.")
    return [int(version)]


def opset_notes(version: int | None, written: int) -> list[str]:
    if version in (None, written):
        return []
    return [f"opset_version={version} is older than any that can be written; the file has opset {written}."]


def check_tolerance(tolerance: object) -> None:
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise UsageError(f"tolerance must be a number of at least 0, not {tolerance!r}.")
