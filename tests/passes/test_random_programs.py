"""Random chains of what the passes look for, and of what stands in their way."""

import math

import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from exporter import targets
from exporter.ir.interpret import run
from exporter.runtime import is_available
from tests.support.graphs import noise
from tests.support.ops import check
from tests.support.opsets import NEWEST_OPSET

GAIN, SHIFT = noise(8), noise(8, seed=1)
WEIGHTS = [noise(8, 8, seed=seed) / 3 for seed in range(5)]


def linear(x, seed):
    return functional.linear(x, WEIGHTS[seed], SHIFT * seed if seed % 2 else None)


def heads(x):
    return x.unflatten(2, (2, 4)).transpose(1, 2)


def attend(x, y, seed):
    keep = (y[..., 0] * 0 + torch.arange(y.shape[1]) > seed - 1)[:, None, None]
    q, k, v = heads(linear(x, seed)), heads(linear(x, seed + 1)), heads(y)
    if seed % 2:
        return functional.scaled_dot_product_attention(q, k, v, keep).transpose(1, 2).flatten(2)
    return ((q @ k.mT / 2).masked_fill(~keep, -1e9).softmax(-1) @ v).transpose(1, 2).flatten(2)


def rotate(x, y, seed):
    turns = torch.cat([y[:, None, :, :2]] * 2, -1) if seed else y[:, None, :, :4]
    first, second = heads(x).chunk(2, -1)
    return (heads(x) * turns.cos() + torch.cat([-second, first], -1) * turns.sin()).transpose(1, 2).flatten(2)


def convolve(x, y, seed):
    channels = functional.conv1d(functional.pad(x.mT, (1, 0)), WEIGHTS[seed][..., None])
    return functional.batch_norm(channels, SHIFT, GAIN.abs() + 1, GAIN, SHIFT).mT[:, 1:]


STEPS = [
    attend,
    rotate,
    convolve,
    lambda x, y, seed: linear(x, seed),
    lambda x, y, seed: x + y,
    lambda x, y, seed: x * GAIN,
    lambda x, y, seed: SHIFT + x,
    lambda x, y, seed: x * seed,
    lambda x, y, seed: x - x.mean(-1, keepdim=True),
    lambda x, y, seed: x * torch.rsqrt((y if seed == 3 else x).square().mean(-1, keepdim=True) + 0.1),
    lambda x, y, seed: functional.layer_norm(x + y, [8], GAIN if seed else None, eps=0.1),
    lambda x, y, seed: 0.5 * x * (1 + torch.erf((y if seed == 3 else x) / math.sqrt(2))),
    lambda x, y, seed: x.permute(2, 0, 1).transpose(0, 2).transpose(0, 1),
    lambda x, y, seed: x.unflatten(2, (2, 4)).mT.unsqueeze(seed).squeeze(seed).flatten(2),
    lambda x, y, seed: torch.cat([x[..., seed:], y[..., :seed]], -1),
    lambda x, y, seed: x.sin() if x.shape[0] > seed else y * GAIN,
]
TARGETS = [name for name in targets.names() if name != "openvino" or is_available("openvino")]
TARGETS.remove("onnxruntime-genai")  # it takes only decoders
BACK = st.sampled_from([1, 1, 1, 2, 3])


@settings(max_examples=60, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    steps=st.lists(st.tuples(st.sampled_from(STEPS), BACK, BACK, st.integers(0, 3)), min_size=3, max_size=9),
    also_returned=BACK,
    target=st.sampled_from(TARGETS),
    opset=st.sampled_from([17, 20, 23, NEWEST_OPSET]),
)
def test_the_optimised_graph_and_its_file_agree_with_pytorch(steps, also_returned, target, opset):
    def function(x):
        values = [x] * 3
        for step, first, second, seed in steps:
            values.append(step(values[-first], values[-second], seed))
        return values[-1], values[-also_returned]

    program = check(function, "b, s, 8", target=target, opset_version=opset, plain=False)
    for x in (noise(1, 1, 8), noise(4, 6, 8)):
        torch.testing.assert_close(run(program.ir, [x]), list(function(x)), rtol=1e-4, atol=1e-4)
