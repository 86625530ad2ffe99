"""Checksums of the weights that a program shares with its model.

PyTorch's version counters will not do: they miss writes through `.data` and through NumPy.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from exporter.onnx_file import protobuf_stream
from exporter.passes.deferred import originals
from shape_inference.layouts import real_order
from shape_inference.torch_private import storage_identity

_BLOCK = 1021
"""In 64-bit words. It is prime because two changes to the top bit cancel within a block, as a column's would."""
_FACTORS = np.random.default_rng(0).integers(2**64, size=_BLOCK, dtype=np.uint64) | np.uint64(1)
_WORTH_A_THREAD = 2**22
"""In elements."""


class Fingerprints:
    """Tells whether the tensors that some weights are made from still hold what they did when it was taken."""

    def __init__(self, weights: Mapping[str, torch.Tensor], root: torch.nn.Module) -> None:
        self._weights, self._root = weights, root
        self._taken: list[tuple[str, torch.Tensor, bytes]] = []

    def take(self) -> None:
        sources = {id(tensor): (name, tensor) for name in self._weights for tensor in originals([self._weights[name]])}
        self._taken = [(name, tensor, checksum(tensor)) for name, tensor in sources.values()]

    @contextlib.contextmanager
    def taken_meanwhile(self) -> Iterator[None]:
        """Takes them beside other work that leaves the weights alone, such as writing them."""
        if sum(weight.numel() for weight in self._weights.values()) < _WORTH_A_THREAD:
            self.take()
            yield
            return
        with ThreadPoolExecutor(1) as thread:
            taking = thread.submit(self.take)
            yield
            taking.result()

    def first_changed(self) -> str | None:
        """The name of a weight that has changed: the model's own name for it, if it has one."""
        for name, tensor, before in self._taken:
            if checksum(tensor) != before:
                own = (*self._root.named_parameters(), *self._root.named_buffers())
                names = {storage_identity(each): path for path, each in own if each.layout == torch.strided}
                return names.get(storage_identity(tensor), name)
        return None


def checksum(tensor: torch.Tensor) -> bytes:
    """A hash of the sizes and elements. Each block is first reduced to a weighted sum, which goes at memory speed."""
    digest = hashlib.sha1(repr((tensor.dtype, tensor.shape, tensor.stride())).encode(), usedforsecurity=False)
    in_memory_order = tensor.detach().permute(real_order(tensor.stride()))
    for chunk in protobuf_stream.memory(in_memory_order):
        whole = len(chunk) - len(chunk) % (8 * _BLOCK)
        digest.update(np.einsum("ij,j->i", np.frombuffer(chunk[:whole], np.uint64).reshape(-1, _BLOCK), _FACTORS))
        digest.update(chunk[whole:])
    return digest.digest()
