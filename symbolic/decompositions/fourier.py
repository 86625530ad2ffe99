"""`torch.fft`, one axis at a time, and the short-time transforms."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from symbolic.decompositions.complex import joined
from symbolic.registry import decomposition

aten = torch.ops.aten
LONGEST_PRODUCT = 512
"""Fixed lengths up to this are a matrix product, which every runtime has. In ONNX Runtime that is nine times as fast
as DFT at 400, and as fast at 512."""


def _is_short(length: int) -> bool:
    return type(length) is int and length <= LONGEST_PRODUCT


def _fitted(x: Tensor, length: int) -> Tensor:
    """Cut, or filled up with zeros, along the last axis."""
    missing = length - x.shape[-1]
    if type(missing) is int and missing <= 0:
        return x[..., :length]
    return aten.constant_pad_nd(x, (0, torch.sym_max(missing, 0)))[..., :length]


def _basis(length: int, rows: int, columns: int, inverse: bool, like: Tensor) -> Tensor:
    steps = torch.arange(rows, device=like.device)[:, None] * torch.arange(columns, device=like.device) % length
    angles = steps.double() * ((2 if inverse else -2) * math.pi / length)
    # Exact zeros keep the first and the middle bin of a real signal real, and with them their angle.
    sines = torch.where(2 * steps % length == 0, 0, angles.sin())
    return joined(angles.cos().to(like.dtype.to_real()), sines.to(like.dtype.to_real()))


def _spectrum(x: Tensor, length: int, inverse: bool, onesided: bool) -> Tensor:
    """The unscaled transform of the last axis."""
    x = _fitted(x, length)
    if _is_short(length):
        basis = _basis(length, length, length // 2 + 1 if onesided else length, inverse, x)
        return x @ basis if x.is_complex() else joined(x @ basis.real, x @ basis.imag)
    if x.is_complex():
        return aten._fft_c2c(x, [x.dim() - 1], 0, not inverse)
    spectrum = aten._fft_r2c(x, [x.dim() - 1], 0, onesided)
    if onesided:
        is_real = 2 * torch.arange(length // 2 + 1, device=x.device) % length == 0
        spectrum = joined(spectrum.real, torch.where(is_real, 0, spectrum.imag))
    return spectrum.conj() if inverse else spectrum


def _signal(z: Tensor, length: int, inverse: bool) -> Tensor:
    """The real transform of half a Hermitian spectrum: each bin that has a mirror image counts twice."""
    z, bins = _fitted(z.to(z.dtype.to_complex()), length // 2 + 1), length // 2 + 1
    counts = 1 + (2 * torch.arange(bins, device=z.device) % length != 0).to(z.dtype.to_real())
    if _is_short(length):
        basis = _basis(length, bins, length, inverse, z) * counts[:, None]
        return z.real @ basis.real - z.imag @ basis.imag
    return _spectrum(z * counts, length, inverse, onesided=False).real


class _Kind(NamedTuple):
    """One of the six transforms. A real signal has a spectrum of which half is kept."""

    inverse: bool
    from_half: bool = False
    to_half: bool = False


_KINDS = {
    "fft": _Kind(inverse=False),
    "ifft": _Kind(inverse=True),
    "rfft": _Kind(inverse=False, to_half=True),
    "irfft": _Kind(inverse=True, from_half=True),
    "hfft": _Kind(inverse=False, from_half=True),
    "ihfft": _Kind(inverse=True, to_half=True),
}


def _transform(
    kind: _Kind, x: Tensor, sizes: Sequence[int] | None, dims: Sequence[int] | None, norm: str | None
) -> Tensor:
    inverse, from_half, to_half = kind
    x = x if x.is_complex() or x.is_floating_point() else x.to(torch.get_default_dtype())
    dims = range(-(x.dim() if sizes is None else len(sizes)), 0) if dims is None else dims
    lengths = [x.shape[dim] for dim in dims]
    if from_half:
        lengths[-1] = 2 * (lengths[-1] - 1)
    lengths = [own if type(size) is int and size == -1 else size for own, size in zip(lengths, sizes or lengths)]
    axes = list(zip(dims, lengths))
    for step, (dim, length) in enumerate(axes if from_half else axes[::-1]):
        x = x.transpose(dim, -1)
        if from_half and step == len(axes) - 1:
            x = _signal(x, length, inverse)
        else:
            x = _spectrum(x, length, inverse, onesided=to_half and step == 0)
        x = x.transpose(dim, -1)
    if norm == "ortho":
        return x / math.prod(lengths) ** 0.5
    return x / math.prod(lengths) if inverse != (norm == "forward") else x.clone()


def _transform_one(kind: _Kind, x: Tensor, length: int | None, dim: int, norm: str | None) -> Tensor:
    return _transform(kind, x, None if length is None else [length], [dim], norm)


for _name, _kind in _KINDS.items():
    decomposition(f"fft_{_name}")(functools.partial(_transform_one, _kind))
    decomposition(f"fft_{_name}2 fft_{_name}n")(functools.partial(_transform, _kind))


def _internal(kind: _Kind, x: Tensor, sizes: Sequence[int] | None, dims: Sequence[int], scaling: int) -> Tensor:
    """An internal transform, as PyTorch's derivatives call it. It divides by `sqrt(n) ** scaling`."""
    if not kind.from_half and list(dims) == [x.dim() - 1] and not scaling:
        return NotImplemented  # it is ONNX's DFT
    return _transform(kind, x, sizes, dims, ("backward", "ortho", "forward")[2 - scaling if kind.inverse else scaling])


@decomposition("_fft_c2c.default")
def complex_to_complex(z: Tensor, dims: Sequence[int], scaling: int, forward: bool) -> Tensor:
    return _internal(_Kind(inverse=not forward), z, None, dims, scaling) if dims else z.clone()


@decomposition("_fft_r2c.default")
def real_to_complex(x: Tensor, dims: Sequence[int], scaling: int, onesided: bool) -> Tensor:
    return _internal(_Kind(inverse=False, to_half=onesided), x, None, dims, scaling)


@decomposition("_fft_c2r.default")
def complex_to_real(z: Tensor, dims: Sequence[int], scaling: int, length: int) -> Tensor:
    return _internal(_KINDS["irfft"], z, [*(z.shape[dim] for dim in dims[:-1]), length], dims, scaling)


def _shift(sign: int, x: Tensor, dims: Sequence[int] | None) -> Tensor:
    dims = list(range(x.dim()) if dims is None else dims)
    return x.roll([sign * (x.shape[dim] // 2) for dim in dims], dims) if dims else x.clone()


decomposition("fft_fftshift")(functools.partial(_shift, 1))
decomposition("fft_ifftshift")(functools.partial(_shift, -1))


@decomposition("fft_fftfreq")
def frequencies(
    length: int, spacing: float, dtype: torch.dtype | None, layout: torch.layout | None, device: torch.device | None
) -> Tensor:
    steps = torch.arange(length, device=device)
    signed = torch.where(steps < (length + 1) // 2, steps, steps - length)
    return signed.to(dtype or torch.get_default_dtype()) / (length * spacing)


@decomposition("fft_rfftfreq")
def real_frequencies(
    length: int, spacing: float, dtype: torch.dtype | None, layout: torch.layout | None, device: torch.device | None
) -> Tensor:
    return torch.arange(length // 2 + 1, device=device).to(dtype or torch.get_default_dtype()) / (length * spacing)


def _window(window: Tensor | None, width: int | None, n_fft: int, like: Tensor) -> Tensor:
    """The window in the middle of a frame."""
    width = n_fft if width is None else width
    window = torch.ones(width, dtype=like.dtype.to_real(), device=like.device) if window is None else window
    before = (n_fft - width) // 2
    return functional.pad(window, (before, n_fft - width - before))


@decomposition("stft.default")
def stft(
    x: Tensor,
    n_fft: int,
    hop: int | None,
    width: int | None,
    window: Tensor | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Tensor:
    if align_to_window and width is not None:
        x = functional.pad(x, [(n_fft - width) // 2] * 2)
    frames = x.unfold(-1, n_fft, n_fft // 4 if hop is None else hop) * _window(window, width, n_fft, x)
    transform = torch.fft.fft if frames.is_complex() or onesided is False else torch.fft.rfft
    spectrum = transform(frames, norm="ortho" if normalized else None).transpose(-1, -2)
    as_complex = frames.is_complex() if return_complex is None else return_complex
    return spectrum if as_complex else torch.view_as_real(spectrum)


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    """Cut each frame into blocks of one hop, and shift its kth block by k frames.

    Rows that are read back one shorter than they were laid out do all the shifts at once.
    """
    *batch, count, width = frames.shape
    blocks = (width + hop - 1) // hop
    rows = _fitted(frames, blocks * hop).reshape(*batch, count, blocks, hop).transpose(-2, -3)
    spaced = functional.pad(rows, (0, 0, 0, blocks)).reshape(*batch, blocks * (count + blocks) * hop)
    total = (count + blocks - 1) * hop
    return spaced[..., : blocks * total].reshape(*batch, blocks, total).sum(-2)


@decomposition("istft")
def istft(
    spectrum: Tensor,
    n_fft: int,
    hop: int | None,
    width: int | None,
    window: Tensor | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: int | None,
    return_complex: bool,
) -> Tensor:
    hop, count = n_fft // 4 if hop is None else hop, spectrum.shape[-1]
    window = _window(window, width, n_fft, spectrum)
    transform = torch.fft.ifft if return_complex else torch.fft.irfft
    frames = transform(spectrum.transpose(-1, -2), n_fft, norm="ortho" if normalized else None) * window
    start, covered = n_fft // 2 if center else 0, n_fft + hop * (count - 1)
    end = covered - start if length is None else torch.sym_min(start + length, covered)
    envelope = _overlap_add((window * window).expand(count, n_fft), hop)
    signal = _overlap_add(frames, hop)[..., start:end] / envelope[start:end]
    return signal if length is None else _fitted(signal, length)
