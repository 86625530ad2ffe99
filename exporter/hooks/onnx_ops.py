"""`torch.onnx.ops`, whose functions each stand for one node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import onnx
import torch

from exporter.hooks.hook import Args, Dim, Hook, Operand, Written
from symbolic import ONNX_TYPES

Call = Callable[[Hook, Args], object]
Function = Callable[..., object]
Tensors = Sequence[torch.Tensor | None]
Attributes = Mapping[str, object]

_FIRST_OPSET = 23
"""The first with Attention and RotaryEmbedding. Below it, PyTorch's own definition of each is traced."""


def wrappers(call: Call, opset: int) -> dict[Function, Function]:
    """For each function, one that takes the original and then its arguments."""
    ops = torch.onnx.ops
    found: dict[Function, Function] = {
        ops.symbolic: functools.partial(_symbolic, call),
        ops.symbolic_multi_out: functools.partial(_symbolic_multi_out, call),
    }
    if opset >= _FIRST_OPSET:
        found[ops.rotary_embedding] = functools.partial(_rotary_embedding, call)
        found[ops.attention] = functools.partial(_attention, call)
    return found


def _symbolic(
    call: Call, _: Function, /, *args: object, dtype: torch.dtype | int, shape: Sequence[int], **options: object
) -> object:
    several = torch.onnx.ops.symbolic_multi_out(*args, dtypes=[dtype], shapes=[shape], **options)  # type: ignore[arg-type]
    return several[0]


def _symbolic_multi_out(
    call: Call,
    original: Function,
    name: str,
    /,
    inputs: Tensors,
    attrs: Attributes | None = None,
    *,
    dtypes: Sequence[torch.dtype | int],
    shapes: Sequence[Sequence[int]],
    version: int | None = None,
    metadata_props: Mapping[str, str] | None = None,
) -> object:
    codes = [ONNX_TYPES[dtype] if isinstance(dtype, torch.dtype) else dtype for dtype in dtypes]

    def eager(tensors: Tensors, _: object, sizes: Sequence[Sequence[int]]) -> object:
        return original(name, tensors, dtypes=dtypes, shapes=sizes)

    write = functools.partial(_write, name, version, codes, metadata_props or {})
    hook = Hook(f'torch.onnx.ops.symbolic("{name}")', write, eager)
    return call(hook, (list(inputs), list((attrs or {}).items()), list(shapes)))


def _rotary_embedding(call: Call, original: Function, /, *args: torch.Tensor | None, **keywords: object) -> object:
    names = ("X", "cos_cache", "sin_cache", "position_ids")
    return _standard(call, "RotaryEmbedding", 1, original, names, dict(zip(names, args)) | keywords)[0]


def _attention(call: Call, original: Function, /, *args: torch.Tensor | None, **keywords: object) -> object:
    """A runtime gives the cache only if it gets one, and the scores slowly. Those are traced, and mostly unread."""
    names = ("Q", "K", "V", "attn_mask", "past_key", "past_value")
    given = dict(zip(names, args)) | keywords
    node = _standard(call, "Attention", 1 if given.get("past_key") is None else 3, original, names, given)
    return (*node, *cast(Tensors, original(**given))[len(node) :])


def _standard(call: Call, op: str, count: int, original: Function, names: Sequence[str], given: Attributes) -> Tensors:
    """The first `count` results of a standard node. What is `given` under other names than these is an attribute."""
    attributes = [(name, value) for name, value in given.items() if name not in names and value]

    def eager(tensors: Tensors, items: Sequence[tuple[str, object]], _: object) -> object:
        results = original(*tensors, **dict(items))
        return results[:count] if isinstance(results, tuple) else [results]

    hook = Hook(f"torch.onnx.ops' {op}", functools.partial(_write, op, None, [0] * count, {}), eager)
    return cast(Tensors, call(hook, ([given.get(name) for name in names], attributes, [])))


def _write(
    name: str, version: int | None, dtypes: list[int], metadata: Mapping[str, str], args: Args, opset: int
) -> Written:
    inputs, attributes, shapes = cast(
        "tuple[list[Operand | None], list[tuple[str, object]], list[list[int | Operand]]]", args
    )
    domain, _, op = name.rpartition("::")
    results = [f"value_{number}" for number in range(len(dtypes))]
    node = onnx.helper.make_node(op, [x.name if x else "" for x in inputs], results)
    node.attribute.extend(onnx.helper.make_attribute(key, value) for key, value in attributes)
    onnx.helper.set_metadata_props(node, dict(metadata))
    if domain in ("", "ai.onnx"):  # ONNX knows the sizes better than a placeholder does
        return Written([node], results, {}, [], [])
    node.domain = domain
    dims: list[list[Dim]] = [[size.size if isinstance(size, Operand) else size for size in shape] for shape in shapes]
    types = [onnx.helper.make_tensor_value_info(*each) for each in zip(results, dtypes, dims)]
    return Written([node], results, {domain: version} if version else {}, types, [])
