"""Grad mode and autocast, which a model may also switch without a context manager."""

from __future__ import annotations

from typing import NamedTuple

import torch

_DEVICES = ("cpu", "cuda")


class Switches(NamedTuple):
    """They are not part of a snapshot, since leaving `untraced` puts autocast back as it was."""

    grad: bool
    autocast: list[tuple[bool, torch.dtype]]

    @staticmethod
    def now() -> Switches:
        autocast = [(torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in _DEVICES]
        return Switches(torch.is_grad_enabled(), autocast)

    def set(self) -> None:
        if self != self.now():
            torch.set_grad_enabled(self.grad)
            for device, (is_enabled, dtype) in zip(_DEVICES, self.autocast):
                torch.set_autocast_enabled(device, is_enabled)
                torch.set_autocast_dtype(device, dtype)
