"""Generated subscripts, read and assigned, in PyTorch and in ONNX Runtime."""

import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.ops import check

BOUNDS = st.none() | st.integers(-5, 5)
BASIC = st.none() | st.integers(-2, 1) | st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, 2]))
TENSORS = st.sampled_from(["scalar", "vector", "column", "mask", "wide mask"])
SUBSCRIPTS = st.tuples(st.lists(BASIC | TENSORS | TENSORS, min_size=1, max_size=4), st.none() | st.integers(0, 4))
SHAPES = st.lists(st.integers(2, 4), min_size=2, max_size=4)


def written(subscripts):
    parts, ellipsis = subscripts
    return parts if ellipsis is None else [*parts[:ellipsis], ..., *parts[ellipsis:]]


def resolved(parts, x, i):
    """The subscripts with tensors for their names. Masks come from `x`, so they follow its sizes and values."""
    widths = [0 if part is None or part is ... else 2 if part == "wide mask" else 1 for part in parts]
    axis, index = 0, []
    for part, width in zip(parts, widths):
        if part in ("mask", "wide mask"):
            index.append(x.movedim(tuple(range(axis, axis + width)), tuple(range(width)))[..., None])
            index[-1] = index[-1].flatten(width).sum(-1) > 0
        else:
            tensors = {"scalar": lambda: i.sum() % 2, "vector": lambda: i, "column": lambda: i[:, None]}
            index.append(tensors[part]() if isinstance(part, str) else part)
        axis += x.dim() - sum(widths) if part is ... else width
    return tuple(index)


def compare(function, shape):
    """PyTorch rejects some of the inputs; the rest must match. No position is named twice."""
    torch.manual_seed(0)
    x, i = torch.randn(shape), torch.tensor([-1, 0])
    try:
        function(x, i)
    except (IndexError, RuntimeError):
        assume(False)
    others = []
    for other in [(torch.randn([size + 1 for size in shape]), i[:count]) for count in range(3)] + [(-x, i)]:
        try:
            function(*other)
        except (IndexError, RuntimeError):
            continue
        others.append(other)
    check(function, (x, ", ".join("abcd"[: len(shape)])), (i, "k"), others=others, derive=False)


@settings(max_examples=60)
@given(SHAPES, SUBSCRIPTS)
def test_reading(shape, subscripts):
    compare(lambda x, i: x[resolved(written(subscripts), x, i)], shape)


@settings(max_examples=60)
@given(SHAPES, SUBSCRIPTS, st.sampled_from(["number", "same shape", "broadcast", "leading one", "add"]))
def test_assigning(shape, subscripts, kind):
    def function(x, i):
        y, index = x.clone(), resolved(written(subscripts), x, i)
        if kind == "add":
            y[index] += 1
        elif kind == "number":
            y[index] = 7
        else:
            new = -x[index]
            y[index] = new.sum(0) if kind == "broadcast" else new[None] if kind == "leading one" else new
        return y

    compare(function, shape)
