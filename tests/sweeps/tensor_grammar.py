"""Random programs of views, writes, size arithmetic, branches and loops."""

import random

# Every program keeps a and b at (n, m), v at (m,), e at some length, and the integers k and j. All values are small
# whole numbers, so that nothing rounds and no comparison is a near tie.
VIEWS = [
    "{M}[1:]", "{M}[:, ::2]", "{M}.t()", "{M}.t()[:2]", "{M}[:k]", "{M}[:, -j:]", "{M}[k:j]", "{M}.reshape(-1)",
    "{M}.t().reshape(-1)", "{M}.t().contiguous()", "{M}[:, 1:].flatten()", "{M}[None, :, 1:3]", "{M}.diagonal()",
    "{M}[..., :1].squeeze(1)", "{M}.unsqueeze(0).permute(2, 0, 1)", "{M}[n // 2 :]", "{M}[-1]", "{M}[:, 0]", "v[::2]",
    "{M}.flatten()[1::3]", "{M}.split([1, m - 1], 1)[1]", "{M}.detach()", "{M}.chunk(2)[0]", "e[1:]", "{M}.squeeze()",
]  # fmt: skip
MATRICES = [
    "{M} + {M}", "{M} - v", "{M} * 2 % 7", "{M}.flip(0)", "{M}.t().clone().t()", "{M}.cumsum(1) % 5", "{M} + {I}",
    "torch.where({M} > 0, {M}, -{M})", "{M}.roll(k, 0)", "{M}.clone()", "{M}", "{M}.clamp(min=-k)", "{M}[:]",
    "{M}.masked_fill({M} < 0, 3)", "torch.cat([{M}[1:], {M}[:1]])", "{M} + torch.arange(n)[:, None]",
    "torch.zeros(n, m) + v", "{M}.t().reshape(n, m)", "{M}.tril()", "{M}[torch.arange(n).flip(0)]", "{M}.contiguous()",
]  # fmt: skip
VECTORS = [
    "{M}.sum(0) % 5",
    "v + 1",
    "-v",
    "v.flip(0)",
    "{M}[:k].sum(0)",
    "v * ({I} % 3)",
    "torch.full((m,), 1.0 * {I})",
]
RAGGED = [
    "{M}[{M} > 0]", "{W}.flatten()", "torch.cat([e, v])[:12]", "e[e != 1]", "e[: {I}]", "torch.arange({I} % 6).float()",
    "{M}.nonzero()[:, 1].float()", "e.unique()", "torch.tensor([n, {I}]).float()", "e.repeat(2)[:9]",
]  # fmt: skip
INTEGERS = [
    "n", "m", "k", "j", "1", "2", "3", "len(e)", "len({M})", "({I} + {I})", "({I} - {I})", "({I} * {I} % 7)",
    "({I} // 2)", "min({I}, {I})", "max({I}, {I})",
    "int({M}.sum().item() % 4)", "int({I} / 2)", "math.ceil({I} / 3)", "(-{I} % 4)",
    "{W}.numel()", "round({I} * 0.5)", "int(math.sqrt(n * m))", "abs({I})", "int(({M} > 0).sum())", "{W}.dim()",
    "({I} if {C} else {I})", "{M}.shape.numel()", "{M}.stride(0)",
]  # fmt: skip
CONDITIONS = [
    "{I} > {I}", "{I} == {I}", "{I} % 2", "{M}.sum() > 0", "({M} > 2).any()", "e.numel() == 0", "n == 1", "m > 2",
    "({C} and {C})", "({C} or {C})", "not {C}", "v.sum() < {I}", "{M}.shape == (2, 3)", "{M}.is_contiguous()",
]  # fmt: skip
SIMPLE = [
    "a = {X}", "b = {X}", "a, b = b, {X}", "v = {V}", "e = {E}", "k = {I} % 5", "j = {I} % 4", "{W}.add_({I})",
    "{W}.mul_(-1)", "{W}.fill_(2)", "{W}.zero_()", "{W}.clamp_(max=1)", "{M}[{M} > 1] = 0", "{M}[:k] = v + 0",
    "{M}[:, 1:] += 1", "a += v", "v -= 1", "{M}[:, v > 0] *= 2", "w = {W}", "w.sub_(1)", "e = w.reshape(-1) + 0",
    "e = torch.cat([e[:0], *[r[:1] for r in (v, e)]])", "k = sum(int(r.sum()) % 2 for r in {M})",
    "a = torch.stack([r * 2 % 5 for r in {M}]) if n else a",
]  # fmt: skip
LOOPS = [
    ("for i{d} in range({I} % 4):", "k = (k + i{d}) % 5"), ("for i{d} in range(n):", "{M}[i{d}] += v + i{d}"),
    ("for r{d} in {M}.clone():", "v = (v + r{d}) % 6"),
    ("for i{d}, r{d} in enumerate({M}.t() + 0):", "a[:, i{d}] = r{d}"),
    ("for p{d}, q{d} in zip(a + 0, b + 0):", "v = (p{d} - q{d} + v) % 4"), ("for _ in range(2):", "v = v + 1"),
    ("for r{d} in {M}.clone().split(2):", "v = r{d}.sum(0) % 3"), ("for t{d} in e[:3].tolist():", "v = (v + t{d}) % 5"),
]  # fmt: skip
GRAMMAR = {"M": ["a", "b"], "W": VIEWS, "X": MATRICES, "V": VECTORS, "E": RAGGED, "I": INTEGERS, "C": CONDITIONS}
RESULT = "a, b, v, e, torch.tensor(k + j)"


class Writer:
    """Writes one program. `prelude` stands before its function, and `start` at the top of it."""

    grammar = GRAMMAR
    prelude = ""
    start = ("n, m = x.shape", "a, b, v, e, k, j = x.clone(), x * 2 - y, y.clone(), y[:2] + 0, 1, 2", "w = a[:1]")

    def __init__(self, seed):
        self.random = random.Random(seed)

    def expand(self, template, depth=0):
        while (start := template.find("{")) >= 0:
            options = self.grammar[template[start + 1]]
            options = [option for option in options if depth < 2 or not any(f"{{{c}}}" in option for c in "IC")]
            template = template[:start] + self.expand(self.random.choice(options), depth + 1) + template[start + 3 :]
        return template

    def block(self, count, depth, in_loop=False):
        return [line for _ in range(count) for line in self.statement(depth, in_loop)]

    def inner(self, depth, in_loop, *first):
        return [f"    {line}" for line in (*first, *self.block(self.random.randint(1, 2), depth + 1, in_loop))]

    def statement(self, depth, in_loop):
        roll = self.random.random() if depth < 2 else 1
        if roll < 0.18:
            lines = [self.expand("if {C}:"), *self.inner(depth, in_loop)]
            return lines + (["else:", *self.inner(depth, in_loop)] if roll < 0.08 else [])
        if roll < 0.28:
            head, first = (self.expand(part.replace("{d}", str(depth))) for part in self.random.choice(LOOPS))
            return [head, *self.inner(depth, True, first)]
        if roll < 0.31:
            head = self.expand(f"while c{depth} < 3 and {{C}}:".replace("{C}", self.random.choice(CONDITIONS)))
            return [f"c{depth} = 0", head, *self.inner(depth, True, f"c{depth} += 1")]
        if roll < 0.34:
            loop = [f"rows{depth} = [v + 0]", f"for i{depth} in range(n):"]
            append = self.random.choice(["", "if {C}: "]) + f"rows{depth}.append({{V}})"
            return [*loop, *self.inner(depth, True, self.expand(append)), f"e = torch.cat(rows{depth})"]
        if roll < 0.38 or (in_loop and self.random.random() < 0.15):
            leave = self.random.choice(["break", "continue"] * 2 * in_loop + [f"return {RESULT}"])
            return [self.expand("if {C}:"), f"    {leave}"]
        return [self.expand(self.random.choice(SIMPLE))]

    def source(self):
        lines = [*self.start, *self.block(self.random.randint(2, 6), 0), f"return {RESULT}"]
        return "def program(x, y):\n" + "".join(f"    {line}\n" for line in lines)
