"""float32 weights that live in a temporary file, so that only those in use take memory."""

from __future__ import annotations

import mmap
import tempfile
import threading
import time
import weakref
from collections.abc import Sequence

import torch

_SLICE = 2**22
"""In elements."""
_RESIDENCE_SECONDS = 0.02


def widen_into_file(parameters: Sequence[torch.Tensor]) -> None:
    """Makes them float32 in place. They stay ordinary tensors, which can be viewed and written."""
    try:
        wide = _mapped(parameters) if parameters else []
    except OSError:  # there is no room on the disk
        wide = [each.detach().float() for each in parameters]
    for parameter, values in zip(parameters, wide):
        parameter.data = values


def _mapped(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    starts = []
    with tempfile.TemporaryFile() as file:
        for tensor in tensors:
            starts.append(file.seek(-file.tell() % mmap.PAGESIZE, 1))
            for part in tensor.detach().flatten().split(_SLICE):
                file.write(part.float().numpy().data)
        file.flush()
        pages = mmap.mmap(file.fileno(), 0)
    if hasattr(mmap, "MADV_DONTNEED"):
        threading.Thread(target=_hand_back, args=[weakref.ref(pages)], daemon=True).start()
    return [
        torch.frombuffer(pages, dtype=torch.float32, count=tensor.numel(), offset=start).view(tensor.shape)
        for start, tensor in zip(starts, tensors)
    ]


def _hand_back(reference: weakref.ref[mmap.mmap]) -> None:
    """Returns the pages to the system's file cache for as long as they are in use. That loses no write."""
    while (pages := reference()) is not None:
        pages.madvise(mmap.MADV_DONTNEED)
        del pages
        time.sleep(_RESIDENCE_SECONDS)
