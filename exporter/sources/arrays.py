"""NumPy files, read without pickle."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from exporter.errors import UsageError


def load_arrays(path: Path) -> dict[str, torch.Tensor]:
    """The arrays of an `.npz` by name. Unnamed ones, as in an `.npy`, are `arr_0`, `arr_1` and so on."""
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as error:  # zipfile, zlib and NumPy's header parser each raise their own kinds
            raise UsageError(
                f"{path} is truncated, holds pickled objects or is not a NumPy file; "
                "save plain arrays with numpy.savez(path, name=array)"
            ) from error
    if not arrays:
        raise UsageError(f"{path} holds no arrays")
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biufc":
            raise UsageError(f"{name!r} in {path} is not an array of numbers")
    return {
        name: torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C", copy=False))
        for name, array in arrays.items()
    }
