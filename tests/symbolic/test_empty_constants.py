import pytest
import torch

from tests.support.eager import assert_right


@pytest.mark.parametrize("op", [torch.add, torch.sub, torch.mul, torch.div])
def test_arithmetic_with_an_empty_constant_is_not_left_for_an_optimiser_to_drop(op):
    program = assert_right(lambda x: op(x.abs()[None], torch.ones(0, 1)).exp(), torch.ones(3), torch.ones(5))
    assert not {"Add", "Sub", "Mul", "Div"} & {node.op_type for node in program.model_proto.graph.node}
