import pytest
import torch

from tests.support.graphs import ops
from tests.support.ops import check


def recur(x, finish, start=(), keeps=lambda step: True):
    state, states, inputs = x.new_zeros(x.shape[0], 3), list(start), []
    for step in range(x.shape[1]):
        state = (state + x[:, step]).tanh()
        inputs.append(x[:, step])
        if keeps(step):
            states.append(state)
    return finish(states), torch.stack(inputs), state


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_lists_that_are_only_stacked_become_scan_outputs(axis):
    found = ops(check(lambda x: recur(x, lambda states: torch.stack(states, axis)), "b, s, 3", plain=False))
    assert (found["Loop"], found["SequenceInsert"], found["SequenceEmpty"]) == (1, 0, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: recur(x, torch.cat),
        lambda x: recur(x, lambda states: torch.stack(states) + states[0]),
        lambda x: recur(x, torch.stack, start=[x.sum(1)]),
        lambda x: recur(x, torch.stack, keeps=lambda step: step % 2 == 0),
    ],
)
def test_other_lists_stay_sequences(function):
    assert ops(check(function, "b, s, 3", plain=False))["ConcatFromSequence"] == 1
