"""The entries of a `functools.lru_cache`, which must not keep what was computed while the model was traced."""

from __future__ import annotations

import functools
import gc
import itertools
from typing import Any

from exporter.python.objects import ATOMS

LRU_CACHE: type = type(functools.cache(len))


def _is_plain(result: object) -> bool:
    return type(result) in ATOMS or (type(result) is tuple and all(map(_is_plain, result)))


class Cache:
    """A cached function, and the keys that it had at first. Only the garbage collector can see its table."""

    def __init__(self, function: Any) -> None:
        self._function = function
        tables = (each for each in reversed(gc.get_referents(function)) if type(each) is dict)
        self._table = next(table for table in tables if table is not vars(function))
        self.start_again()

    def start_again(self) -> None:
        self._first = list(self._table)

    def results(self) -> list[tuple[object, object]]:
        """Each key with its result."""
        if self._function.cache_info().maxsize is None:
            return list(self._table.items())
        keys = set(map(id, self._table))
        return [pair for pair in itertools.pairwise(gc.get_referents(self._function)) if id(pair[0]) in keys]

    def forget_new_objects(self) -> None:
        """Takes out the new entries, other than plain numbers and text."""
        first = set(map(id, self._first))
        if first.issuperset(map(id, self._table)):
            return
        new = [key for key, result in self.results() if id(key) not in first and not _is_plain(result)]
        if len(new) == len(self._table):
            self._function.cache_clear()
        for key in new:
            self._table.pop(key, None)
