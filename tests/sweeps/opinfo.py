"""Export the samples of PyTorch's operator database, and compare each file with PyTorch.

    python -m tests.sweeps.opinfo -k 'fft|stft' --modes static,dynamic --dtype float64 --opset 17

Modes: `static` fixes every size; `dynamic` gives every axis a name of its own; `tied` gives axes of equal size one
name, so that they change together; `unranked` hides every rank. An operator gets the worst verdict of its samples:
`right`, `limited` (right, but the file fixes or checks a size), `refused`, `broken` or `WRONG`.
"""

import argparse
import collections
import contextlib
import functools
import multiprocessing
import random
import re
import sys
import warnings

import torch
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree

import exporter
from exporter.errors import ParityError, UnsupportedError
from exporter.testing import assert_parity
from exporter.tracer.dispatch.result_types import ShapeRuleWarning
from tests.support.ops import has_cuda
from tests.sweeps.shapes import ShapeError, hold_to_inferred_shapes, resized

MODES = ("static", "dynamic", "tied", "unranked")
VERDICTS = ("right", "limited", "refused", "broken", "WRONG")
_WITHOUT_ONE_ANSWER = re.compile(
    r"(new_)?empty.*|resize_.*|as_strided.partial_views"  # uninitialised memory
    r"|(linalg\.)?svd|linalg\.eig(h|vals)?|.*_lowrank|mode"  # signs, order or ties
    r"|.*sparse.*|jiterator.*|.*triton.*"  # not dense tensors on any device
)
_NEED_SORTED_INPUTS = ("bucketize", "searchsorted", "histogram", "histogramdd")


@functools.cache
def database():
    # Random ops are wrapped in a call that reseeds the generator, which is no part of the op.
    common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    ops = {op.full_name: op for op in common_methods_invocations.op_db}
    return {name: op for name, op in sorted(ops.items()) if not _WITHOUT_ONE_ANSWER.fullmatch(name)}


def as_function(op, sample):
    """A function of the sample's tensors alone, and those tensors."""
    leaves, structure = _pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    given = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        copies = iter([tensor.clone() for tensor in tensors])
        filled = [next(copies) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        first, args, kwargs = _pytree.tree_unflatten(filled, structure)
        return [result for result in _pytree.tree_leaves(op.op(first, *args, **kwargs)) if result is not None]

    return function, tuple(tensor.detach().resolve_conj().contiguous() for tensor in given)


def samples(op, dtype, count, seed):
    """Some samples that PyTorch accepts, the largest of them first."""
    torch.manual_seed(seed)
    candidates = list(op.sample_inputs("cpu", dtype, set_seed=False))
    random.Random(seed).shuffle(candidates)
    usable = []
    for sample in candidates:
        with contextlib.suppress(Exception):
            function, tensors = as_function(op, sample)
            if function(*tensors):
                usable.append((function, tensors))
        if len(usable) == count:
            break
    return sorted(usable, key=lambda each: -sum(tensor.numel() for tensor in each[1]))


def _declared(tensor, name, mode):
    if mode == "unranked":
        return exporter.ANY_RANK
    axes = enumerate(tensor.shape) if mode != "static" else ()
    return {axis: f"n{size}" if mode == "tied" else f"{name}_{axis}" for axis, size in axes}


def judge(function, tensors, mode, **options):
    """A verdict and its reason."""
    shapes = {f"x{i}": _declared(tensor, f"x{i}", mode) for i, tensor in enumerate(tensors)}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", ShapeRuleWarning)
            program = assert_parity(function, tensors, input_names=list(shapes), dynamic_shapes=shapes, **options)
            limits = [each for each in program.ir.conditions if each.outcome in ("check", "pinned")]
            vary = mode in ("dynamic", "tied") and not limits and options.get("derive", True)
            for inputs in (tensors, *(resized(function, tensors) if vary else ())):
                hold_to_inferred_shapes(program.ir, inputs)
    except UnsupportedError as error:
        return "refused", str(error)
    except (ParityError, ShapeError) as error:
        return "WRONG", str(error)
    except Exception as error:
        return "broken", f"{type(error).__name__}: {error}"
    return ("limited", f"{limits[0].text} ({limits[0].detail})") if limits else ("right", "")


def judge_op(name, mode, dtype=torch.float32, count=3, seed=0, **options):
    """The worst verdict of an operator's samples, or None if it has none in this dtype."""
    op = database()[name]
    if dtype not in op.supported_dtypes("cpu"):
        return None
    results = []
    for function, tensors in samples(op, dtype, count, seed):
        verdict, reason = judge(function, tensors, mode, derive=op.name not in _NEED_SORTED_INPUTS, **options)
        results.append((verdict, reason and f"{[list(tensor.shape) for tensor in tensors]} {reason}"))
    return max(results, key=lambda result: VERDICTS.index(result[0]), default=None)


def in_child(work, seconds):
    """A crash or an endless loop then ends only that operator."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(work()))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(seconds) else ("broken", f"no result after {seconds} s")
    except EOFError:
        return "broken", "the process died"
    finally:
        child.kill()
        child.join()


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", default="", help="a regular expression that the operator's name must hold")
    parser.add_argument("--modes", default=",".join(MODES))
    parser.add_argument("--dtype", default="float32", help="one or several, with commas")
    parser.add_argument("--opset", type=int, default=20)
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=int, default=120, help="the limit for one operator in one mode")
    parser.add_argument("--width", type=int, default=240, help="how much of a reason is printed")
    options = parser.parse_args()
    if not set(options.modes.split(",")) <= set(MODES):
        parser.error(f"--modes takes some of {', '.join(MODES)}")
    return options


def main():
    options = parse_arguments()
    torch.set_num_threads(1)  # thread pools do not survive a fork
    warnings.simplefilter("ignore")
    providers = ["cpu", "cuda"] if in_child(has_cuda, options.seconds) is True else ["cpu"]
    judge(lambda x: x[1:], (torch.ones(2),), "dynamic")  # imports everything once, for all children
    settings = {"count": options.samples, "seed": options.seed, "opset_version": options.opset, "providers": providers}
    runs = [(mode, dtype) for dtype in options.dtype.split(",") for mode in options.modes.split(",")]
    totals = {run: collections.Counter() for run in runs}
    for name in filter(re.compile(options.k).search, database()):
        for mode, dtype in runs:
            work = functools.partial(judge_op, name, mode, getattr(torch, dtype), **settings)
            if (result := in_child(work, options.seconds)) is not None:
                verdict, reason = result
                totals[mode, dtype][verdict] += 1
                if verdict != "right":
                    print(name, mode, dtype, verdict, " ".join(reason.split())[: options.width], flush=True)
    for (mode, dtype), counts in totals.items():
        print(f"{mode} {dtype} on {' and '.join(providers)}:", ", ".join(f"{counts[v]} {v}" for v in VERDICTS))
    return int(any(counts["WRONG"] or counts["broken"] for counts in totals.values()))


if __name__ == "__main__":
    sys.exit(main())
