"""Export random small programs without verification, and compare each file with eager PyTorch.

python -m tests.sweeps.programs --count 5000 [--first SEED] [--grammar python|tensors]
python -m tests.sweeps.programs --show SEED
"""

import argparse
import collections
import faulthandler
import linecache
import math
import random
import sys
import warnings

import onnxruntime
import torch

import exporter
from tests.sweeps import python_grammar, tensor_grammar

WRITERS = {"python": python_grammar.Writer, "tensors": tensor_grammar.Writer}


def source(seed, grammar):
    return WRITERS[grammar](seed).source()


def compiled(seed, grammar):
    """A function that loads the program anew, and gives its globals."""
    text, name = WRITERS[grammar].prelude + source(seed, grammar), f"<{grammar} program {seed}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    code = compile(text, name, "exec")

    def load():
        namespace = {"__name__": "generated", "torch": torch, "math": math, "kept_state": tuple}
        exec(code, namespace)
        return namespace

    return load


def samples(seed, load):
    """The inputs that PyTorch accepts, each with its outputs. The first is the example."""
    generator = torch.Generator().manual_seed(seed)
    sizes = [(0, 3), (1, 1), (1, 4), (2, 3), (3, 1), (3, 0), (4, 4), (5, 2), (3, 5), (2, 2)]
    random.Random(seed).shuffle(sizes)
    for n, m in sizes:
        inputs = [torch.randint(-3, 4, shape, generator=generator).float() for shape in ((n, m), (m,))]
        try:
            yield inputs, load()["program"](*(x.clone() for x in inputs))
        except (RuntimeError, IndexError, ValueError, ArithmeticError, AssertionError, StopIteration):
            continue


def verdict(seed, grammar):
    """ "right"; "checked" if a listed check stopped some input; else "refused", "broken" or "WRONG", and why."""
    load = compiled(seed, grammar)
    cases = list(samples(seed, load))
    if not cases:
        return "right", ""
    axes = {"x": {0: "n", 1: "m"}, "y": {0: "m"}}
    namespace = load()
    try:
        exported = exporter.export(namespace["program"], tuple(cases[0][0]), dynamic_axes=axes, verify=False)
    except exporter.ExportError as error:
        return "broken" if isinstance(error, exporter.InternalError) else "refused", str(error)
    except Exception as error:
        return "broken", repr(error)
    if namespace["kept_state"]() != load()["kept_state"]():
        return "WRONG", "the export has changed the program's objects"
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    pinned = [f"{each.text} {each.detail}" for each in exported.ir.conditions if each.outcome == "pinned"]
    found = "right", ""
    try:
        session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString(), options)
    except Exception as error:
        return "broken", str(error)
    for (x, y), wanted in cases:
        try:
            outputs = session.run(None, {"x": x.numpy(), "y": y.numpy()})
        except Exception as error:
            if "check failed" not in str(error) and not (pinned and "invalid dimensions" in str(error)):
                return "broken", f"at {list(x.shape)}: {error}"
            found = "checked", "; ".join(pinned) or str(error).partition("check failed")[2].partition("' Status")[0]
            continue
        for position, (want, got) in enumerate(zip(wanted, map(torch.from_numpy, outputs), strict=True)):
            if want.dtype != got.dtype or not torch.equal(want, got):
                return "WRONG", f"at {list(x.shape)}, output {position} is {got.tolist()}, not {want.tolist()}"
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--grammar", choices=WRITERS, default="python")
    parser.add_argument("--show", type=int, nargs="+", help="print these programs and their verdicts")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for seed in options.show or range(options.first, options.first + options.count):
        faulthandler.dump_traceback_later(300, exit=True)  # an export that does not end
        outcome, why = verdict(seed, options.grammar)
        counts[outcome] += 1
        if outcome != "right" or options.show:
            print(f"{source(seed, options.grammar) if options.show else ''}{seed} {outcome}: {why[:300]}", flush=True)
    print(dict(counts))
    return int(bool(counts["WRONG"] or counts["broken"]))


if __name__ == "__main__":
    sys.exit(main())
