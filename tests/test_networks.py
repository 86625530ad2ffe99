import logging.handlers
import threading

import onnx
import pytest
import torch
import torchvision
import transformers

import exporter
from models.sweep import verdict

SMALL = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TOKENS = {"input_ids": torch.arange(10).reshape(2, 5), "attention_mask": torch.ones(2, 5, dtype=torch.int64)}


@pytest.mark.parametrize(
    "build, inputs, axes",
    [
        (lambda: transformers.BertModel(transformers.BertConfig(**SMALL, intermediate_size=32)), TOKENS, [0, 1]),
        (lambda: transformers.GPT2Model(transformers.GPT2Config(**SMALL, use_cache=False)), TOKENS, [0, 1]),
        (torchvision.models.resnet18, {"x": torch.randn(2, 3, 32, 32)}, [0, 2, 3]),
    ],
)
def test_ordinary_networks_have_no_control_flow_and_no_check(build, inputs, axes):
    named = {axis: f"axis{axis}" for axis in axes}
    program = exporter.export(build(), (), kwargs=inputs, dynamic_axes=dict.fromkeys(inputs, named))
    assert {each.outcome for each in program.ir.conditions} <= {"merged", "precondition"}
    assert not {"If", "Loop"} & {node.op_type for node in program.proto.graph.node}
    onnx.checker.check_model(program.model_proto, full_check=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["qwen3_moe", "rwkv", "swinv2", "wavlm"])
def test_a_slice_of_the_architecture_sweep(name):
    outcome, why = verdict(f"transformers/{name}")
    assert outcome == "right", why


def test_another_thread_runs_as_usual_during_an_export():
    seen = logging.handlers.BufferingHandler(100)  # no state of the model's, so it is not put back

    def halve(x):
        while x.sum() > 1:
            x = x / 2
        return x

    def bystander():
        x = torch.ones(4, requires_grad=True)
        seen.buffer.append((torch.compiler.is_compiling(), halve(x).requires_grad, halve(x).tolist()))

    def model(x):
        thread = threading.Thread(target=bystander)
        thread.start()
        thread.join()
        return halve(x)

    exporter.export(model, (torch.ones(3),), verify=False)
    assert len(seen.buffer) > 1
    assert all(each == (False, True, [0.25] * 4) for each in seen.buffer)
