"""What PyTorch's functions do with a sparse tensor, and which calls are given to those."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from exporter.sparse.tensor import COMPRESSED, LAYOUTS, Sparse, expanded, is_sparse, lifted, refuse, summed
from exporter.tracer.core.context import current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.dispatch.substitutes import FINDERS, Function
from exporter.tracer.proxies.convert import HOLDS_SPARSE
from shape_inference import torch_private
from shape_inference.axes import wrap_axis

Implementation = TypeVar("Implementation", bound=Function)

_BY_NAME: dict[str, Function] = {}
"""By the name of a function, method or property. Each gives NotImplemented for arguments that it does not cover."""
_AS_FOR_ANY_TENSOR = ("dtype", "device", "is_cpu", "is_cuda", "is_meta", "is_nested", "is_quantized")


def _implements(names: str) -> Callable[[Implementation], Implementation]:
    def register(function: Implementation) -> Implementation:
        _BY_NAME.update(dict.fromkeys(names.split(), function))
        return function

    return register


_implements("shape size")(lambda x, dim=None: torch.Size(x.sizes) if dim is None else x.sizes[dim])
_implements("dim ndim")(lambda x: len(x.sizes))
_implements("sparse_dim")(lambda x: len(x.sparse_sizes))
_implements("dense_dim")(lambda x: x.entries.dim() - 1)
_implements("is_sparse")(lambda x: x.form == torch.sparse_coo)
_implements("is_sparse_csr")(lambda x: x.form == torch.sparse_csr)
_implements("is_coalesced")(lambda x: x.is_sorted)
_implements("is_floating_point")(lambda x: x.entries.is_floating_point())
_implements("requires_grad")(lambda x: x.entries.requires_grad)
_implements("_nnz")(lambda x: x.entries.shape[0])
_implements("indices _indices")(lambda x: x.places)
_implements("values _values")(lambda x: x.entries)
_implements("row_indices")(lambda x: x.places[0])
_implements("col_indices")(lambda x: x.places[1])
_implements("to_dense")(lambda x: x.dense())
_implements("coalesce")(lambda x: x.sorted(torch.sparse_coo))
_implements("_coalesced_")(lambda x, coalesced: Sparse(x.places, x.entries, x.sizes, x.form, coalesced))


@_implements("crow_indices ccol_indices")
def _starts(x: Sparse) -> Tensor:
    axis = COMPRESSED[x.form]
    return torch.ops.aten._convert_indices_from_coo_to_csr(x.places[axis].contiguous(), x.sizes[axis])


def _of_entries(name: str, x: Sparse, *args: object, **kwargs: object) -> Sparse:
    """These are linear, so entries at one place need not be added up first."""
    return x.with_entries(getattr(x.entries, name)(*args, **kwargs))


for _name in ("to", "float", "double", "half", "cpu", "detach", "clone", "neg"):
    _implements(_name)(functools.partial(_of_entries, _name))


def _is_number(x: object) -> bool:
    return not isinstance(x, Sparse) and (not isinstance(x, Tensor) or x.dim() == 0)


@_implements("mul __rmul__")
def _scaled(a: Any, b: Any) -> Sparse:
    x, factor = (a, b) if isinstance(a, Sparse) else (b, a)
    return x.with_entries(x.entries * factor) if _is_number(factor) else NotImplemented


@_implements("div")
def _divided(x: object, divisor: Any) -> Sparse:
    return x.with_entries(x.entries / divisor) if isinstance(x, Sparse) and _is_number(divisor) else NotImplemented


@_implements("add")
def _added(a: Tensor, b: Tensor) -> Tensor:
    if not isinstance(a, Sparse) or not isinstance(b, Sparse):
        return a.to_dense() + b.to_dense()
    total = Sparse(torch.cat([a.places, b.places], 1), torch.cat([a.entries, b.entries]), a.sizes)
    return total.sorted(a.form) if a.is_sorted and b.is_sorted else total


@_implements("transpose")
def _transposed(x: Sparse, dim0: int, dim1: int) -> Sparse:
    first, second = (wrap_axis(dim, len(x.sizes)) for dim in (dim0, dim1))
    order = [{first: second, second: first}.get(axis, axis) for axis in range(len(x.sizes))]
    places, sizes = x.places[order[: len(x.sparse_sizes)]], [x.sizes[axis] for axis in order]
    if max(first, second) >= len(x.sparse_sizes) or first == second:
        return NotImplemented
    if x.form == torch.sparse_coo:
        return Sparse(places, x.entries, sizes)
    return Sparse(places, x.entries, sizes, torch.sparse_csc if x.form == torch.sparse_csr else torch.sparse_csr, True)


_implements("t T mT")(lambda x: _transposed(x, -2, -1))


@_implements("sum _sparse_sum")
def _sum(x: Sparse, dim: int | Sequence[int] | None = None) -> Tensor:
    axes = range(len(x.sizes)) if dim is None else [dim] if isinstance(dim, int) else dim
    kept = [axis for axis in range(len(x.sizes)) if axis not in [wrap_axis(each, len(x.sizes)) for each in axes]]
    if not kept:
        return x.entries.sum()
    if x.entries.dim() > 1:
        return NotImplemented
    return Sparse(x.places[kept], x.entries, [x.sizes[axis] for axis in kept]).sorted(torch.sparse_coo)


@_implements("mm spmm dsmm _sparse_mm mv bmm matmul __matmul__")
def _product(a: Tensor, b: Tensor, reduce: str = "sum") -> Tensor:
    if not isinstance(a, Sparse):
        rows = a.reshape(-1, a.shape[-1]) if a.dim() != 2 else a
        return _product(_transposed(b, 0, 1), rows.T).T.reshape(*a.shape[:-1], b.shape[1])  # type: ignore[arg-type]
    if isinstance(b, Sparse) or a.entries.dim() > 1 or reduce not in ("sum", "mean") or b.dim() > len(a.sizes):
        return NotImplemented
    *batch, rows, columns = a.places
    terms = a.entries[(..., *[None] * (b.dim() - len(batch) - 1))] * b[(*batch, columns)]
    if batch:
        return Sparse(a.places[:-1], terms, (*a.sizes[:-1], b.shape[-1])).dense()
    total = summed(terms, rows, a.sizes[0])
    return total if reduce == "sum" else total / summed(torch.ones_like(terms), rows, a.sizes[0]).clamp(min=1)


_implements("__rmatmul__")(lambda b, a: _product(a, b))


@_implements("linear")
def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return input @ weight.t() if bias is None else input @ weight.t() + bias


@_implements("addmm _sparse_addmm")
def _added_product(start: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    if isinstance(start, Sparse):
        return NotImplemented
    return (a @ b) * alpha + start * beta if beta else (a @ b) * alpha


def _in_layout(form: torch.layout, x: Tensor, *, layout: torch.layout | None = None) -> Sparse:
    form = layout or form
    if form not in LAYOUTS or (form in COMPRESSED and x.dim() != 2):
        return NotImplemented
    if not isinstance(x, Sparse):
        places = x.nonzero().T
        x = Sparse(places, x[tuple(places)], x.shape, is_sorted=True)
    if x.form == form == torch.sparse_coo:
        return x
    if x.form == torch.sparse_csc and form == torch.sparse_coo:
        return Sparse(x.places, x.entries, x.sizes)
    return x.sorted(form)


def _from_places(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Sparse:
    entries = torch.as_tensor(values, dtype=dtype, device=device)
    places = torch.as_tensor(indices, device=entries.device).long()
    if size is None:
        ends = torch.constant_pad_nd(places + 1, (1, 0)).amax(1)
        size = [*(torch.sym_max(end.item(), 0) for end in ends), *entries.shape[1:]]
    return Sparse(places, entries, size, is_sorted=bool(is_coalesced))


def _from_compressed(
    form: torch.layout, starts: Any, others: Any, values: Any, size: Sequence[int], **options: Any
) -> Sparse:
    starts, others = torch.as_tensor(starts), torch.as_tensor(others)
    if starts.dim() != 1:
        return NotImplemented
    x = _from_places(expanded(starts, others, COMPRESSED[form]), values, size, **options)
    return Sparse(x.places, x.entries, size, form, True)


def _from_rows(crow_indices: Any, col_indices: Any, values: Any, size: Sequence[int], **options: Any) -> Sparse:
    return _from_compressed(torch.sparse_csr, crow_indices, col_indices, values, size, **options)


def _from_columns(ccol_indices: Any, row_indices: Any, values: Any, size: Sequence[int], **options: Any) -> Sparse:
    return _from_compressed(torch.sparse_csc, ccol_indices, row_indices, values, size, **options)


_MAKERS: dict[Function, Function] = {
    torch.sparse_coo_tensor: _from_places,
    torch.sparse_csr_tensor: _from_rows,
    torch.sparse_csc_tensor: _from_columns,
    Tensor.to_sparse: functools.partial(_in_layout, torch.sparse_coo),
    Tensor.to_sparse_coo: functools.partial(_in_layout, torch.sparse_coo),
    Tensor.to_sparse_csr: functools.partial(_in_layout, torch.sparse_csr),
    Tensor.to_sparse_csc: functools.partial(_in_layout, torch.sparse_csc),
}


@acts_for_model
def _call(function: Any, /, *args: object, **kwargs: object) -> object:
    name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
    if function not in _MAKERS and not any(map(is_sparse, torch_private.tree_flatten((args, kwargs))[0])):
        return NotImplemented
    if name in _AS_FOR_ANY_TENSOR or (name == "layout" and not isinstance(args[0], Sparse)):
        return NotImplemented
    args, kwargs = tuple(map(lifted, args)), {key: lifted(arg) for key, arg in kwargs.items()}
    implementation = _MAKERS.get(function) or _BY_NAME.get(name)
    if implementation is None:
        refuse(f"{name} of a sparse tensor")
    result = implementation(*args, **kwargs) if _takes(implementation, args, kwargs) else NotImplemented
    return refuse(f"{name} of a sparse tensor with these arguments") if result is NotImplemented else result


def _takes(function: Function, args: Sequence[object], kwargs: dict[str, object]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _find(function: Function, types: Sequence[type]) -> Function | None:
    """Every call is looked into only once the model has shown a sparse tensor of its own."""
    return _call if function in _MAKERS or Sparse in types or HOLDS_SPARSE in current().plan.plain_lines else None


FINDERS.append(_find)
