"""Input shapes as people type them (`x:batch,3,224,224:float32`), and example tensors of those shapes."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import torch

from exporter.errors import UsageError

MAX_RANK = 16
MAX_ELEMENTS = 2**30

_FORM = "write NAME:SHAPE or NAME:SHAPE:DTYPE, as in x:batch,3,height=224,224"
_DTYPES = {
    name: getattr(torch, name)
    for name in ("float32", "float16", "bfloat16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")
}
_DTYPE_ALIASES = {"float": "float32", "half": "float16", "double": "float64", "long": "int64", "int": "int64"}
_DTYPE_ALIASES |= {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp64": "float64"}
_UNNAMED_AXIS = ("-1", "?", "None", "none")

_NAME = r"[^\W\d][\w./-]*"
_SPEC = re.compile(rf"(?:(?P<name>{_NAME})\s*(?::|=?\s*(?=[\[(])))?(?P<shape>[^:]*)(?::(?P<dtype>[^:]*))?")
# Where a later input starts in one argument. In `x:2, n:int64` the `n:` is an axis and its dtype instead.
_NEXT_SPEC = re.compile(rf"(?<![,:\s])\s+(?={_NAME}[:\[])|[,;]\s*(?={_NAME}(?:\[|:[-\d\[(]))")
_TIMES = re.compile(r"(?<=[\d?])[xX]|[xX](?=[-\d?])|(?<=[A-Z])x(?=[A-Z])|\s[xX]\s|[*\u00d7]")


class InputSpec(NamedTuple):
    """One `--input`. An axis is a size, a name, or both; a size of None is left to the example."""

    name: str
    sizes: tuple[int | None, ...]
    axes: dict[int, str]
    dtype: torch.dtype | None


def parse_inputs(arguments: Sequence[str]) -> list[InputSpec]:
    """Each argument holds one input or several. An input without a name has the name ""."""
    texts = [text for argument in arguments for text in _NEXT_SPEC.split(argument.strip())]
    specs = [_parse_input(text, position) for position, text in enumerate(texts)]
    names = [spec.name for spec in specs if spec.name]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"--input gives {repeated[0]!r} twice")
    if names and len(names) < len(specs):
        raise UsageError(f"--input names some inputs and not others; {_FORM}")
    return specs


def _parse_input(text: str, position: int) -> InputSpec:
    parts = _SPEC.fullmatch(text)
    if not parts or not text:
        raise UsageError(f"Cannot read --input {text!r}; {_FORM}")
    name = parts["name"] or ""
    if not name and re.fullmatch(r"[^\W\d]+", text):
        raise UsageError(f"--input {text!r} has no shape; {_FORM}")
    fields = _split_shape(parts["shape"], text)
    if len(fields) > MAX_RANK:
        raise UsageError(f"--input {text!r} has {len(fields)} axes; the limit is {MAX_RANK}")
    sizes, axes = [], {}
    for axis, field in enumerate(fields):
        label, size = _parse_axis(field, text)
        sizes.append(size)
        if label in _UNNAMED_AXIS:
            stem = re.sub(r"\W", "_", name) or f"input{position}"
            axes[axis] = f"{stem}_dim{axis}"
        elif label:
            axes[axis] = label
    dtype = None if parts["dtype"] is None else _parse_dtype(parts["dtype"], text)
    return InputSpec(name, tuple(sizes), axes, dtype)


def _split_shape(shape: str, text: str) -> list[str]:
    shape = re.sub(r"\s*=\s*", "=", shape.strip())
    if shape[:1] + shape[-1:] in ("[]", "()"):
        shape = shape[1:-1].strip()
    if "," in shape:
        fields = shape.removesuffix(",").split(",")
    elif _TIMES.search(shape):
        fields = _TIMES.split(shape)
        if any("x" in field for field in fields):
            raise UsageError(f"--input {text!r} is ambiguous: an x may part two axes or be in a name; use commas")
    else:
        fields = shape.split()
    return [field.strip().strip("'\"") for field in fields]


def _parse_axis(field: str, text: str) -> tuple[str, int | None]:
    label, equals, size = field.partition("=")
    if not equals and field.isdecimal():
        label, size = "", field
    if label in _DTYPES:
        raise UsageError(f"--input {text!r}: the dtype follows the shape after a colon, as in x:2,3:{label}")
    named = label.isidentifier() or label in _UNNAMED_AXIS
    if named and not equals:
        return label, None
    if not size.isdecimal() or (equals and not named):
        raise UsageError(f"--input {text!r}: {field!r} is not a size, an axis name, name=size or -1")
    if len(size) > len(str(MAX_ELEMENTS)):
        raise UsageError(f"--input {text!r} is too large: an example may hold {MAX_ELEMENTS:,} elements")
    return label, int(size)


def _parse_dtype(field: str, text: str) -> torch.dtype:
    name = field.strip().lower().removeprefix("torch.").removeprefix("np.")
    if dtype := _DTYPES.get(_DTYPE_ALIASES.get(name, name)):
        return dtype
    raise UsageError(f"--input {text!r}: {field.strip()!r} is not a dtype; choose from {', '.join(_DTYPES)}")


def example_tensors(specs: Sequence[InputSpec]) -> list[torch.Tensor]:
    """Seeded random tensors, in which axes of one name have one size."""
    sizes = _axis_sizes(specs)
    shapes = [
        tuple(sizes[spec.axes[axis]] if size is None else size for axis, size in enumerate(spec.sizes))
        for spec in specs
    ]
    # An empty tensor takes no memory, but its strides can still overflow.
    if sum(math.prod(max(size, 1) for size in shape) for shape in shapes) > MAX_ELEMENTS:
        listed = ", ".join(str(list(shape)) for shape in shapes)
        raise UsageError(
            f"An example of {listed} is too large: the limit is {MAX_ELEMENTS:,} elements. "
            "Name the long axes and give them small example sizes, as in length=128"
        )
    generator = torch.Generator().manual_seed(0)
    return [_random_tensor(spec, shape, generator) for spec, shape in zip(specs, shapes)]


def _axis_sizes(specs: Sequence[InputSpec]) -> dict[str, int]:
    given: dict[str, int] = {}
    usual: dict[str, int] = {}
    for spec in specs:
        for axis, name in spec.axes.items():
            size = spec.sizes[axis]
            if size is not None and given.setdefault(name, size) != size:
                raise UsageError(f"--input gives the axis {name!r} two sizes, {given[name]} and {size}")
            usual.setdefault(name, _usual_size(axis, len(spec.sizes)))
    return usual | given


def _usual_size(axis: int, rank: int) -> int:
    """That of a batch, of an image's side or of a sequence."""
    if axis == 0 and rank > 1:
        return 2
    return 224 if rank == 4 and axis >= 2 else 16


def _random_tensor(spec: InputSpec, shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    is_mask = spec.name.endswith("attention_mask")
    dtype = spec.dtype or (torch.int64 if is_mask or spec.name.endswith("_ids") else torch.float32)
    if is_mask:
        return torch.ones(shape, dtype=dtype)
    if dtype.is_floating_point:
        return torch.randn(shape, generator=generator).to(dtype)
    # 0 and 1 are valid rows of any embedding table.
    return torch.randint(256 if dtype == torch.uint8 else 2, shape, generator=generator, dtype=dtype)
