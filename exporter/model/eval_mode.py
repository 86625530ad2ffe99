"""Holding a model in eval mode, or in another that was asked for, for the length of an export."""

from __future__ import annotations

import contextlib
import enum
import gc
import threading
from collections.abc import Iterator

from torch import nn

from exporter.model.unwrap import UsedModules
from exporter.python.preserve import Backup, uninterrupted

_turns = threading.RLock()


class Mode(enum.Enum):
    """The members of `torch.onnx.TrainingMode`. With PRESERVE each module stays as it is."""

    EVAL = "EVAL"
    PRESERVE = "PRESERVE"
    TRAINING = "TRAINING"


def evaluating(root: nn.Module) -> contextlib.AbstractContextManager[None]:
    return in_mode(root, Mode.EVAL)


@contextlib.contextmanager
def in_mode(root: nn.Module, mode: Mode) -> Iterator[None]:
    """This mode for a while. Threads take turns, as they may share modules."""
    with _turns, _without_full_collections(), contextlib.ExitStack() as undo:
        training = mode is Mode.TRAINING
        was_training = {module: module.training for module in root.modules() if _has_mode(module)}
        if mode is not Mode.PRESERVE and (not training) in was_training.values():
            watch: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
            if any(map(_overrides_modes, was_training)):
                # LoRA layers add an update to their weights and subtract it again, which leaves rounding errors.
                backup = Backup(root)
                undo.callback(backup.restore)
                watch = backup.watch
            undo.callback(_restore_modes, was_training, watch)
            with watch:
                for top in root.children() if isinstance(root, UsedModules) else [root]:
                    if any(was_training.get(module, training) != training for module in top.modules()):
                        (top.train if training else top.eval)()
        yield


def _has_mode(module: nn.Module) -> bool:
    """A frozen TorchScript module has none."""
    return hasattr(module, "training")


def _overrides_modes(module: nn.Module) -> bool:
    return type(module).train is not nn.Module.train or type(module).eval is not nn.Module.eval


def _restore_modes(was_training: dict[nn.Module, bool], watch: contextlib.AbstractContextManager[object]) -> None:
    """Goes through `train`, parents first, since an override of it may do more than set a flag."""
    with uninterrupted(), watch:
        for module, training in was_training.items():
            if module.training != training:
                module.train(training)
        for module, training in was_training.items():
            if module.training != training:
                module.training = training


@contextlib.contextmanager
def _without_full_collections() -> Iterator[None]:
    """With a model library imported, one pass of the garbage collector can take longer than a whole export."""
    thresholds = gc.get_threshold()
    try:
        gc.set_threshold(*thresholds[:2], 2**30)
        yield
    finally:
        gc.set_threshold(*thresholds)
