"""The few operators that take or give a complex tensor in the file, where it is real with a last axis of 2."""

from __future__ import annotations

from shape_inference import Shape, Size, algebra
from symbolic.builder import Builder
from symbolic.dialect import replaceable
from symbolic.registry import symbolic
from symbolic.values import Value


@symbolic("view_as_real view_as_complex")
def reinterpret(g: Builder, x: Value) -> Value:
    return x


@symbolic("complex.default")
def complex_(g: Builder, real: Value, imag: Value) -> Value:
    if real.shape is None or real.shape != imag.shape:
        real, imag = g.Expand(real, g.shape(imag)), g.Expand(imag, g.shape(real))
    return g.Concat(g.Unsqueeze(real, [-1]), g.Unsqueeze(imag, [-1]), axis=-1)


def _part(g: Builder, z: Value, index: int) -> Value:
    """Looks through `complex`, so that a chain of operators keeps the parts apart and joins them only at its end."""
    joined = z.wire.node
    if joined and joined.op == "Concat" and joined.attributes["axis"] == -1 and len(joined.inputs) == 2:
        wire, last = joined.inputs[index], g.numbers([-1]).wire
        node = wire and wire.node
        if node and node.op == "Unsqueeze" and node.inputs[1:] == [last] and node.inputs[0]:
            return Value(node.inputs[0], z.dtype)
    return g.Gather(z, index, axis=-1)


@symbolic("real")
def real(g: Builder, z: Value) -> Value:
    return _part(g, z, 0)


@symbolic("imag")
def imag(g: Builder, z: Value) -> Value:
    return _part(g, z, 1)


def _dft(g: Builder, signal: Value, shape: Shape, onesided: bool = False, inverse: bool = False) -> Value:
    """The unscaled transform along the axis before the last, which holds one part or two."""
    *batch, length, parts = shape
    rows, bins = algebra.prod(batch), length // 2 + 1 if onesided else length
    signal = g.reshape(signal, (rows, length, parts))
    spectrum = transform_rows(g, signal, length, onesided, inverse)
    return g.reshape(g.Mul(spectrum, length) if inverse else spectrum, (*batch, bins, 2))


@replaceable
def transform_rows(g: Builder, signal: Value, length: Size, onesided: bool, inverse: bool) -> Value:
    """The DFT of a signal of shape (rows, length, parts)."""
    axis = {"axis": 1} if g.opset < 20 else {}
    return g.DFT(signal, onesided=int(onesided), inverse=int(inverse), **axis)


@symbolic("_fft_r2c.default")
def real_fft(g: Builder, x: Value, dims: list[int], normalization: int, onesided: bool) -> Value:
    """Like the next, it gets only unscaled transforms of the last axis: the others are decomposed."""
    return _dft(g, x, (*x.sizes, 1), onesided=onesided)


@symbolic("_fft_c2c.default")
def complex_fft(g: Builder, z: Value, dims: list[int], normalization: int, forward: bool) -> Value:
    return _dft(g, z, z.sizes, inverse=not forward)
