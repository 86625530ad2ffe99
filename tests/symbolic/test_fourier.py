import pytest
import torch
from torch import fft

from tests.support.ops import check
from tests.support.opsets import NEWEST_OPSET

WINDOW = torch.hann_window(12) + 0.1


def operators(program):
    return {node.op_type for node in program.proto.graph.node}


@pytest.mark.parametrize("shape", ["b, 5, 6", "b, h=5, w=6"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (fft.fft(x), fft.ifft(x, 9, 1, "ortho"), fft.rfft(x, 4, norm="forward"), fft.ihfft(x)),
        lambda x: (fft.irfft(fft.rfft(x), x.shape[-1]), fft.hfft(x * (1 + 2j), 7), fft.irfft(x * 1j + x, 14)),
        lambda x: (fft.fft2(x), fft.irfft2(fft.rfft2(x), x.shape[1:]), fft.ihfftn(x, (3, -1))),
        lambda x: (fft.fftshift(x), fft.ifftshift(x, -1), fft.fftfreq(x.shape[1], 0.5), fft.rfftfreq(x.shape[2])),
    ],
)
def test_transforms(function, shape):
    check(function, shape)


@pytest.mark.parametrize("opset", [17, NEWEST_OPSET])
@pytest.mark.parametrize("length", [400, 1024, 48000])
def test_long_transforms_are_accurate(length, opset):
    signal = torch.randn(2, length)
    program = check(lambda x: fft.irfft(fft.rfft(x) * 1j), signal, opset_version=opset, tolerance=5e-6, derive=False)
    assert ("DFT" in operators(program)) == (length > 512)


@pytest.mark.parametrize("length", [6, 600])
def test_first_and_middle_bins_have_the_angle_of_a_real_number(length):
    check(lambda x: fft.rfft(x).angle()[:, [0, -1]], f"16, {length}")


def test_an_empty_batch():
    program = check(fft.rfft, "b, n=6", infers="b, n//2 + 1")
    assert program(torch.zeros(0, 6)).shape == (0, 4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"center": False, "normalized": True},
        {"onesided": False, "hop_length": 5},
        {"n_fft": 15, "win_length": 12},
    ],
)
def test_short_time_transforms(options):
    options = {"n_fft": 12, "window": WINDOW} | options

    def round_trip(wave):
        spectrum = torch.stft(wave, return_complex=True, **options)
        return spectrum, torch.istft(spectrum * 1j, **options), torch.istft(spectrum, length=wave.shape[1], **options)

    program = check(round_trip, "b, samples=41")
    assert not operators(program) & {"If", "Loop"}
