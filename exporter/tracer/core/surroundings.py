"""The clock, random numbers and text that a trace sees, and whether the model has read what no snapshot holds."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from exporter.ir.graph import Origin
from exporter.python.compiled_state import GLOBAL_GENERATORS
from exporter.python.preserve import is_only_thread

_WORDS = 624
_PATIENCE = 20_000
"""After about this many readings the clock speeds up, so that a model which waits for it goes on."""


class Setting(NamedTuple):
    """How a trace's surroundings differ from the real ones."""

    ahead: float = 0.0
    tick: float = 1e-6
    """The seconds between two readings of the clock. A trace is slow, and must not run into the model's time limits."""
    word: int | None = None
    """What the state of the global Mersenne Twisters is filled with."""
    tensor_text: str | None = None
    """What a tensor that depends on the inputs is written as, with a count in place of `{}`."""
    miscount: int = 0


OTHER_SETTINGS = (
    Setting(45_296.789, 1.7e-6, 0x0C099132, "tensor(0)", 1),
    Setting(17_301_234.567, 2.9e-6, 0x02FFDF7A, "tensor([[-{}.5, nan, inf, True, False]])", 1000),
)
"""Another time of day with draws near 0 and all tensors alike, and another time of year with the opposite."""


class Surroundings:
    """They belong to all the traces of one export."""

    def __init__(self) -> None:
        self.setting = Setting()
        self.use: str | None = None
        """The first use, in words, of something that may differ from call to call."""
        self._own: tuple[Any, ...] = ()
        self._starts: dict[object, float] = {}
        self._readings, self._slept = 0, 0.0

    def note(self, what: str, origin: Origin | None = None) -> None:
        self.use = self.use or (f"{what} at {origin}" if origin else what)

    def enter(self) -> None:
        """Called before each run of the model, after which the global generators are rewound."""
        self._readings, self._slept = 0, 0.0
        if (word := self.setting.word) is None:
            return
        self._own = random.Random(), numpy.random.RandomState()
        of_python, of_numpy = self._own if self.diverts_draws else GLOBAL_GENERATORS
        of_python.setstate((3, (*[word] * _WORDS, 0), None))
        if of_numpy.get_state(legacy=False)["bit_generator"] == "MT19937":
            of_numpy.set_state(("MT19937", numpy.full(_WORDS, word, numpy.uint32), 0, 0, 0.0))

    @property
    def diverts_draws(self) -> bool:
        """Other threads must not get those numbers. Beside them, rewritten code draws from generators of its own."""
        return self.setting.word is not None and not is_only_thread()

    def diverted(self, function: Callable[..., object]) -> Callable[..., object]:
        """The function itself, unless it is a method of a global generator and draws are diverted."""
        owner = GLOBAL_GENERATORS[1] if function is numpy.random.seed else getattr(function, "__self__", None)
        for shared, own in zip(GLOBAL_GENERATORS, self._own):
            if owner is shared and self.diverts_draws:
                return getattr(own, function.__name__)
        return function

    def seconds(self, clock: object, real: float) -> float:
        """What a clock shows. It starts at its first real reading."""
        self._readings += 1
        elapsed = self.setting.tick * self._readings + (self._readings / _PATIENCE) ** 4 + self._slept
        return self._starts.setdefault(clock, real) + self.setting.ahead + elapsed

    def text_of_tensor(self, origin: Origin) -> str | None:
        """What stands in for the text of a tensor, if anything. A file cannot compute that."""
        self.note("writes a tensor as text", origin)
        self._readings += 1
        return self.setting.tensor_text and self.setting.tensor_text.format(self._readings)

    def number_in_error(self, number: float, origin: Origin) -> float:
        """What is written for a number that varies, in an error that the model catches. Few read it back."""
        self.note("writes a number that varies into an error that it catches", origin)
        return number + self.setting.miscount

    def sleep(self, seconds: float) -> None:
        self._slept += seconds
