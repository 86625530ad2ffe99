"""Random programs that also use exceptions, generators, closures, stateful objects, builtins and big numbers."""

from tests.sweeps import tensor_grammar
from tests.sweeps.tensor_grammar import GRAMMAR

PRELUDE = """
import collections, contextlib, itertools, random
import numpy as np

class Box:
    __slots__ = ("count", "row")
    made = 0

    def __init__(self):
        self.count = 0

    @property
    def small(self):
        if self.count > 2:
            raise AttributeError("small")
        return self.count

class Forgive:
    def __init__(self, kind):
        self.kind = kind

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        return kind is not None and issubclass(kind, self.kind)

@contextlib.contextmanager
def counting(box):
    box.count += 1
    try:
        yield
    except ValueError:
        box.count += 2

def at_most(number, limit):
    if number > limit:
        raise ValueError(f"{number} is over {limit}")
    return number

def doubled(rows):
    for row in rows:
        yield row * 2

def kind(thing):
    return 1 if type(thing) is torch.Tensor else 2 if type(thing) is int else 3 if thing is True else 4

def fresh():
    return Box(), np.zeros(2, np.int64), itertools.count(1), random.Random(1), collections.deque([1, 2, 3])

KEPT = fresh()
TABLE = torch.arange(4.0)

def kept_state():
    box, array, counter, draws, queue = KEPT
    return Box.made, box.count, array.tolist(), repr(counter), draws.getstate(), list(queue)
"""
INTEGERS = [
    "box.count", "getattr(box, 'small', 7)", "int(array[0])", "next(counter)", "draws.randrange(4)", "queue[0]",
    "Box.made", "next(cycle)", "bump({I})", "(2 ** (60 + n) % 7)", "((m << 62) >> 61)", "min(3 ** (n * 20), 5)",
    "((n + 2**62) * 4 % 11)", "2 ** math.ceil(math.log2(n + 1))", "n.bit_length()", "divmod({I}, -3)[1]",
    "kind({M})", "kind(n)", "kind(n > 2)", "kind(n / 2)", "int(min(n / 2, 1) * 2)", "kind(max(m / 2, 1))",
    "sorted([n, m, 2])[1]", "max([n, -m], key=abs)", "len({M}.split(2))", "sum(1 for _ in {M})", "(n > 1) + (m > 2)",
    "int(max(v.tolist(), default=3))", "len(str(n * 4))", "round(n / 2)", "next(iter(range(n)), 9)", "(n ^ m)",
    "[1, 5, 2][m % 3]", "len(set((n, m)))", "int(any(r.sum() > 0 for r in {M}))", "int(float(n) ** 2)",
]  # fmt: skip
CONDITIONS = [
    "(n > 2) is True", "(m == 2) is not False", "type({M}) is torch.Tensor", "isinstance({M}.split(2), tuple)",
    "isinstance(range(n), list)", "isinstance(n / 1, int)", "n in (1, 3)", "2 in range(m)", "type(m) == int",
    "hasattr(box, 'small')", "{M}.shape[:1] == (2,)", "v.tolist() == [0]", "all(t > -3 for t in v.tolist())",
]  # fmt: skip
SIMPLE = [
    "box.count += 1", "box.count = {I} % 5", "box.row = v + 1; v = box.row", "array[0] += 1", "array *= 2",
    "array[:] = array[::-1] + 1", "queue.rotate(1)", "queue.append(queue.popleft() + 1)", "Box.made += 1",
    "v = v + torch.from_numpy(array).sum()", "k = bump({I})", "j = next(counter) % 4", "v = v + next(cycle)",
    "v = sum(doubled({M}), v) % 5", "k = len([r for r in {M} if r.sum() > 0])", "k = at_most({I} % 5, 3)",
    "v = v + big.new_ones(1) * 2 + big.new_ones(1)", "v = v + (big + 1)[0, 0] % 3 + (big + 2)[1, 1] % 3",
    "k = int((big * 2)[0, 0] + (big * 2)[2, 0]) % 4",
    "v = v + torch.ones_like(big * 3)[0, 0] + (big * 3).new_full((), 2)",
    "it = enumerate({M} + 0); next(it, None); k = sum(i for i, _ in it) % 5",
    "it = zip({M} + 0, itertools.count()); j = next(it, (0, 3))[1] + next(it, (0, 2))[1]",
]  # fmt: skip
FAILING = [
    "k = 7 // ({I}) % 5", "k = at_most({I}, 2) % 5", "v = v + {M}[{I}]", "v = v + e.max()", "j = [1, 2, 3][{I}]",
    "e = TABLE[v.long()]", "k = int(math.sqrt(n - 2))", "j = int(6 / v.sum().item()) % 4", "assert {C}",
    "e = {M}.view(-1, 2)[:, 0] + 0", "v = v + {M}[:, 1].sum()", "p, q = {M}; v = p - q", "k = int(min(e.tolist())) % 5",
    "v = v + e", "e = TABLE.index_select(0, e.long())", "j = next(iter({M})).numel() % 4",
]  # fmt: skip
ERRORS = "(ZeroDivisionError, ValueError, IndexError, RuntimeError, AssertionError, StopIteration)"
SWALLOWING = [f"with contextlib.suppress(*{ERRORS}):", f"with Forgive({ERRORS}):", "with counting(box):"]
LOOPS = [
    ("for r{d} in doubled({M}):", "v = (v + r{d}) % 5"),
    ("for i{d}, r{d} in zip(itertools.count(), {M} + 0):", "v = (v + r{d} * i{d}) % 5"),
    ("for r{d} in reversed({M}.clone().unbind()):", "v = (v * 2 + r{d}) % 5"),
    ("for i{d} in range(n):", "k = (k + min(2 ** (i{d} * 30), 3)) % 5"),
    ("for t{d} in map(abs, v.tolist()):", "k = (k + int(t{d})) % 5"),
]


class Writer(tensor_grammar.Writer):
    grammar = GRAMMAR | {"I": GRAMMAR["I"] + INTEGERS, "C": GRAMMAR["C"] + CONDITIONS}
    prelude = PRELUDE

    def __init__(self, seed):
        super().__init__(seed)
        self.start = (
            *self.start,
            f"box, array, counter, draws, queue = {self.random.choice(['fresh()', 'KEPT'])}",
            "cycle, big, total = itertools.cycle((1, 2)), y.sum() + torch.zeros(230, 230), 0",
            "def bump(step):",
            "    nonlocal total",
            "    total = (total + step) % 5",
            "    return total",
        )

    def choose(self, templates):
        return self.expand(self.random.choice(templates))

    def statement(self, depth, in_loop):
        roll = self.random.random()
        if roll < 0.3:
            return [self.choose(SIMPLE)]
        if roll > 0.55 or depth >= 2:
            return super().statement(depth, in_loop)
        if roll < 0.38:
            lines = ["try:", *self.inner(depth, in_loop, self.choose(FAILING))]
            lines += [f"except {self.random.choice([ERRORS, 'Exception'])}:", *self.inner(depth, in_loop)]
            return lines + self.random.choice([[], [], ["else:", "    j += 1"], ["finally:", "    box.count += 1"]])
        if roll < 0.45:
            return [self.random.choice(SWALLOWING), *self.inner(depth, in_loop, self.choose(FAILING))]
        if roll < 0.48:
            subject, pattern = self.random.choice([("{I}", "1 | 2"), ("n > 1", "True"), ("{M}.shape", "(_, 3)")])
            cases = [f"case {pattern}:", *self.inner(depth, in_loop), "case _:", "    j += 1"]
            return [self.expand(f"match {subject}:"), *(f"    {line}" for line in cases)]
        head, first = (self.expand(part.replace("{d}", str(depth))) for part in self.random.choice(LOOPS))
        return [head, *self.inner(depth, True, first)]
