"""`enumerate`, `zip`, `map`, `reversed` and `iter` over something whose length varies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

from exporter.tracer.core.context import current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.sequences import Getter, SymbolicList, Varying, why_length_is_fixed
from shape_inference import Size, algebra


class SymbolicIterator(Varying):
    """Gives `get(i)` for each `i` below `count()`, once.

    Nearly always one loop takes all the rest, and nothing looks at the iterator or changes its lists again. It is
    traced that way until the model shows otherwise. Then it `is_stepwise`: a loop carries its position.
    """

    def __init__(self, eager_type: type, count: Callable[[], Size], get: Getter, sources: Sequence[object]) -> None:
        self.eager_type, self._count, self._get, self._sources = eager_type, count, get, list(sources)
        self._position = 0
        self._place = (current().line, eager_type)
        self._is_spent = False

    __class__ = property(lambda self: numbers.class_for_caller(self.eager_type, type(self)))

    @property
    def is_stepwise(self) -> bool:
        return self._place in current().plan.plain_lines

    def go_stepwise(self) -> NoReturn:
        current().plan.plain_lines.add(self._place)
        current().retracer.now("an iterator is used again after a loop, or its list changes")

    def _remaining(self) -> Size:
        if self._is_spent:
            self.go_stepwise()
        return algebra.maximum(algebra.sub(self._count(), numbers.expression(self._position)), 0)

    def has_next(self) -> int:
        return numbers.wrap(algebra.lt(0, self._remaining()))

    def advance(self) -> object:
        """The next item, given that there is one."""
        position = self._position
        self._position = position + 1
        if numbers.is_symbolic(position):  # a loop's body is traced even if the example has no item left
            last = algebra.sub(self._count(), 1)
            position = numbers.wrap(algebra.maximum(algebra.minimum(numbers.expression(position), last), 0))
        return self._get(position)

    def rest(self) -> SymbolicList:
        """All items that are left, for one that is not stepwise."""
        count, start = self._remaining(), self._position
        self._is_spent = True
        return SymbolicList(count, lambda i: self._get(start + i))

    def state_of_lists(self) -> list[object]:
        """Objects that stay the very same until one of the lists that it reads is changed."""
        state: list[object] = []
        for source in self._sources:
            if isinstance(source, SymbolicIterator):
                state += source.state_of_lists()
            elif isinstance(source, SymbolicList):
                state += [source.length, source.get]
            elif isinstance(source, list):
                state += source
        return state

    def __iter__(self) -> Self:
        current().conditions.pin(self._remaining(), why_length_is_fixed(current()), try_rewriting=True)
        return self

    @acts_for_model
    def __next__(self) -> Any:
        if not self.has_next():
            raise StopIteration
        return self.advance()
