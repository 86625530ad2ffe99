"""Checkpoints as people save them. Nothing in a file runs unless it is trusted."""

from __future__ import annotations

import argparse
import json
import pickle
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load_file

from exporter.errors import UsageError
from exporter.sources.arrays import load_arrays

StateDict = Mapping[str, object]

_USUAL_ENTRIES = ("state_dict", "model", "model_state_dict")
_MAX_NESTING = 3
_MAX_LISTED = 20


def _rebuilder(value: np.generic | np.ndarray) -> Callable[..., object]:
    """The function that a pickle of this value calls."""
    return cast("Callable[..., object]", value.__reduce__()[0])


# Plain data that training scripts save beside the weights: options, paths and NumPy metrics.
_HARMLESS: list[Callable[..., object] | tuple[Callable[..., object], str]] = [
    argparse.Namespace,
    np.dtype,
    np.ndarray,
    *(type(np.dtype(code)) for code in "?bBhHiIlLqQefd"),
    # These go by the names that any system, Python and NumPy save them under. A pure path loads on every system.
    *(
        (kind, f"{module}.{name}")
        for kind in (PurePosixPath, PureWindowsPath)
        for name in (kind.__name__, kind.__name__.removeprefix("Pure"))
        for module in ("pathlib", "pathlib._local")
    ),
    *(
        (rebuild, f"{module}.multiarray.{rebuild.__name__}")
        for rebuild in (_rebuilder(np.float64(0)), _rebuilder(np.empty(0)))
        for module in ("numpy.core", "numpy._core")
    ),
]


def load_weights(model: torch.nn.Module, path: Path, entry: str | None = None, *, trust: bool = False) -> str:
    """Fills every weight of `model` or raises. Returns what was loaded, in words."""
    found = dict(_state_dicts(read_checkpoint(path, trust=trust)))
    if not found:
        raise UsageError(f"{path} holds no state dict; save one with torch.save(model.state_dict(), path)")
    if entry is not None and entry not in found:
        raise UsageError(f"{path} has no state dict under {entry!r}; it has {_listed([repr(key) for key in found])}")
    expected = model.state_dict(keep_vars=True)
    renamed = {name: _renamed(state, expected) for name, state in found.items() if entry in (None, name)}
    entry = _best_entry({name: state for name, (_, state) in renamed.items()}, expected, path)
    prefix, state = renamed[entry]

    try:
        missing, extra = model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        problems = [line.strip() for line in str(error).splitlines()[1:]]
        raise UsageError(f"{path} does not fit the model:\n  " + _listed(problems, "\n  ")) from error
    # safetensors files hold tied weights once.
    loaded = {id(tensor) for key, tensor in expected.items() if key not in missing}
    missing = [key for key in missing if id(expected.get(key)) not in loaded]
    if missing or extra:
        lists = (("missing from the file", missing), ("not in the model", extra))
        problems = [f"{len(keys)} {label}: {_listed(keys)}" for label, keys in lists if keys]
        raise UsageError(
            f"{path} does not fit the model; check the model's class and arguments.\n  " + "\n  ".join(problems)
        )
    details = [f"{len(state)} tensors", entry and f"under {entry!r}", prefix and f"without the prefix {prefix!r}"]
    return f"{path.name} ({', '.join(filter(None, details))})"


def read_checkpoint(path: Path, *, trust: bool) -> Any:
    if path.is_dir():
        return read_checkpoint(_checkpoint_in(path), trust=trust)
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not the weights; run `git lfs pull`")
    if path.suffix.lower() == ".npz":
        return load_arrays(path)
    if path.suffix.lower() == ".json":
        return {key: value for shard in _shards(path) for key, value in read_checkpoint(shard, trust=trust).items()}
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, map_location="cpu", weights_only=not trust)
    except Exception as error:  # a damaged pickle can raise anything
        raise UsageError(_why_unreadable(path, error)) from error


def _why_unreadable(path: Path, error: Exception) -> str:
    needs_code = re.search(r"GLOBAL ([\w.]+)|(TorchScript)|but got <class '([\w.]+)'", str(error))
    if needs_code and isinstance(error, pickle.UnpicklingError | RuntimeError):
        return (
            f"{path} holds more than weights ({needs_code[needs_code.lastindex or 0]}), and loading that can run any "
            "code; pass --trust if you trust the file"
        )
    if isinstance(error, pickle.UnpicklingError) and "not in the zipfile format" in str(error) and _is_pickle(path):
        return (
            f"{path} is in the format from before PyTorch 1.6, which this PyTorch loads only by running any code in "
            "it; pass --trust if you trust the file"
        )
    if isinstance(error, ImportError | AttributeError):
        return (
            f"{path} needs code that cannot be imported ({error}); run from its project's folder, or save a state dict"
        )
    kind = "safetensors file" if path.suffix.lower() == ".safetensors" else "PyTorch checkpoint"
    return f"{path} is truncated or is not a {kind}; copy or save it again"


def _is_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == pickle.PROTO


def _checkpoint_in(folder: Path) -> Path:
    for pattern in ("*.safetensors.index.json", "*.safetensors", "*.index.json", "*.bin", "*.pt", "*.pth", "*.ckpt"):
        match sorted(folder.glob(pattern)):
            case [only]:
                return only
            case [_, *_] as several:
                raise UsageError(f"{folder} holds several checkpoints; name one: {_listed([p.name for p in several])}")
    raise UsageError(f"{folder} holds no checkpoint")


def _shards(index: Path) -> list[Path]:
    try:
        shards = [index.with_name(name) for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]
        if any(shard.suffix.lower() == ".json" or shard.is_dir() for shard in shards):
            raise ValueError("a shard must be a file of weights")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"{index} is not an index of shards: its weight_map must name files beside it") from error
    return shards


def _state_dicts(saved: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, StateDict]]:
    """Every mapping that holds tensors, by its dotted place in the checkpoint."""
    if isinstance(saved, torch.nn.Module):
        saved = saved.state_dict()
    if not isinstance(saved, Mapping) or len(path) > _MAX_NESTING:
        return
    if any(isinstance(value, torch.Tensor) for value in saved.values()):
        yield ".".join(path), {str(key): value for key, value in saved.items()}
    for key, value in saved.items():
        if isinstance(key, str):
            yield from _state_dicts(value, (*path, key))


def _renamed(state: StateDict, expected: StateDict) -> tuple[str, StateDict]:
    """Drops the prefix that wrappers (DataParallel, torch.compile, Lightning) gave to every key."""
    own = {_uncompiled(key): key for key in expected}
    keys = {_uncompiled(key): value for key, value in state.items()}
    first = next(iter(keys))
    prefixes = ["", *(first[: dot.end()] for dot in re.finditer(r"\.", first))]
    shared = [prefix for prefix in prefixes if all(key.startswith(prefix) for key in keys)]
    prefix = max(shared, key=lambda prefix: sum(key.removeprefix(prefix) in own for key in keys))
    return prefix, {own.get(key.removeprefix(prefix), key.removeprefix(prefix)): value for key, value in keys.items()}


def _uncompiled(key: str) -> str:
    return key.replace("_orig_mod.", "")


def _best_entry(states: Mapping[str, StateDict], expected: StateDict, path: Path) -> str:
    overlap = {name: len(state.keys() & expected.keys()) for name, state in states.items()}
    most = max(overlap.values())
    best = [name for name, count in overlap.items() if count == most]
    usual = [name for name in best if name in _USUAL_ENTRIES]
    if len(best) > 1 and most and not usual:
        raise UsageError(f"{path} holds several state dicts that fit; choose with --weights-key: {_listed(best)}")
    return (usual or best)[0]


def _listed(items: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - _MAX_LISTED} more"] if len(items) > _MAX_LISTED else []
    return separator.join([*items[:_MAX_LISTED], *more])
