"""The files are run as onnxruntime-genai runs them, in one buffer. tests/consumers has that runtime itself."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers

import exporter
from exporter.cli import main
from exporter.errors import UnsupportedError, UsageError
from tests.support.hub import TINY_TEXT, build, convert, generate, save, tokenizer

TARGET = ("--target", "onnxruntime-genai")
DECODER = {**TINY_TEXT, "hidden_size": 32, "initializer_range": 0.3, "max_position_embeddings": 64}
GROUPED = {**DECODER, "num_key_value_heads": 1, "head_dim": 16}
ROWS = [[7, 8, 9, 10, 11, 12, 13], [20], [30, 31, 32]]
STEPS = 6

pytestmark = [
    pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning"),
    pytest.mark.skipif(onnxruntime.__version__.startswith("1.23."), reason="it refuses files with a window"),
]


def decode_in_place(file, ids):
    """Greedy tokens, where each layer's past and present are the same memory. Token 0 is padding."""
    session = onnxruntime.InferenceSession(file)
    binding, mask, tokens = session.io_binding(), (ids != 0).astype(np.int64), []
    binding.bind_output("logits")
    inputs = session.get_inputs()[2:]
    buffers = [np.full((len(ids), each.shape[1], 24, each.shape[3]), 9, np.float32) for each in inputs]
    for past, present, buffer in zip(inputs, session.get_outputs()[1:], buffers):
        value = onnxruntime.OrtValue.ortvalue_from_numpy(buffer)
        binding.bind_ortvalue_input(past.name, value)
        binding.bind_ortvalue_output(present.name, value)
    for _ in range(STEPS):
        binding.bind_cpu_input("input_ids", ids)
        binding.bind_cpu_input("attention_mask", mask)
        session.run_with_iobinding(binding)
        ids, mask = binding.get_outputs()[0].numpy().argmax(-1), np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
        tokens.append(ids)
    return np.concatenate(tokens, 1).tolist()


def touching_the_cache(graph):
    cache = {each.name for each in (*graph.input[2:], *graph.output[1:])}
    return {node.op_type for node in graph.node if cache & {*node.input, *node.output}}


def padded(side):
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, ROWS)), True, padding_side=side).numpy()


def each_alone(model):
    return [generate(model, STEPS, input_ids=torch.tensor([row]))[0].tolist() for row in ROWS]


@pytest.fixture(scope="module")
def windowed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("genai")
    model = build("MistralForCausalLM", **GROUPED, sliding_window=4)
    model.generation_config = transformers.GenerationConfig(
        do_sample=True, temperature=0.5, eos_token_id=[3, 4], pad_token_id=3
    )
    return model, convert(save(folder / "in", model, tokenizer()), folder / "out", *TARGET)


@pytest.mark.parametrize("side", ["right", "left"])
def test_each_row_of_a_padded_batch_gets_the_tokens_that_it_gets_alone(windowed, side):
    model, out = windowed
    assert decode_in_place(out / "model.onnx", padded(side)) == each_alone(model)


def test_the_config_describes_the_file_and_pads_with_no_token_of_a_chat(windowed):
    config = json.loads((windowed[1] / "genai_config.json").read_text())
    model, decoder, search = config["model"], config["model"]["decoder"], config["search"]
    assert (model["eos_token_id"], model["pad_token_id"], model["context_length"]) == ([3, 4], 0, 64)
    assert [decoder[key] for key in ("num_hidden_layers", "num_key_value_heads", "head_size")] == [2, 1, 16]
    assert (search["do_sample"], search["temperature"], search["past_present_share_buffer"]) == (True, 0.5, True)
    assert (windowed[1] / decoder["filename"]).exists() and (windowed[1] / "tokenizer.json").exists()


def test_only_attention_touches_the_cache_and_only_the_last_position_reaches_the_head(windowed):
    graph = onnx.load(windowed[1] / "model.onnx").graph
    assert touching_the_cache(graph) == {"GroupQueryAttention"}
    assert graph.output[0].type.tensor_type.shape.dim[1].dim_value == 1
    assert next(node.op_type for node in graph.node if "logits" in node.output) == "MatMul"


def test_attention_takes_one_product_and_turns_it_itself(windowed):
    nodes = onnx.load(windowed[1] / "model.onnx").graph.node
    assert not {"Cos", "RotaryEmbedding", "Split"} & {node.op_type for node in nodes}
    assert [node.input[1:3] for node in nodes if node.op_type == "GroupQueryAttention"] == [["", ""]] * 2


def test_a_window_gets_an_opset_that_no_runtime_with_a_wider_window_loads(windowed):
    model, out = windowed
    assert {each.domain: each.version for each in onnx.load(out / "model.onnx").opset_import}[""] == 24
    with pytest.raises(UnsupportedError, match="a sliding window needs opset_version=24"):
        exporter.export(model, target="onnxruntime-genai", opset_version=23, verify=False)


def test_check_takes_the_target(windowed):
    out = windowed[1]
    assert main(["check", str(out.parent / "in"), "--onnx", str(out), *TARGET]) == 0


@pytest.mark.parametrize(
    "class_name, options",
    [
        ("GPT2LMHeadModel", DECODER),
        ("PhiForCausalLM", DECODER),
        ("Qwen3ForCausalLM", GROUPED),
        ("Qwen2ForCausalLM", {**GROUPED, "max_position_embeddings": 2**18}),
        ("LlamaForCausalLM", {**GROUPED, "rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 50.0}}),
        ("CohereForCausalLM", GROUPED),
        ("Gemma2ForCausalLM", {**GROUPED, "sliding_window": 3, "attn_logit_softcapping": 0.5}),
        ("GptOssForCausalLM", {**GROUPED, "sliding_window": 3, "num_local_experts": 4, "num_experts_per_tok": 2}),
    ],
)
def test_kinds_of_attention_from_python(class_name, options, tmp_path):
    model = build(class_name, **options)
    exporter.export(model, f=tmp_path / "step.onnx", target="onnxruntime-genai", verify=False)
    assert json.loads((tmp_path / "genai_config.json").read_text())["model"]["decoder"]["filename"] == "step.onnx"
    assert decode_in_place(tmp_path / "step.onnx", padded("right")) == each_alone(model)


def test_a_model_that_counts_by_its_cache_takes_no_padding(tmp_path):
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 8, "d_model": 16, "init_std": 0.3}
    model = build("BartForCausalLM", vocab_size=40, encoder_layers=1, **sizes)
    file = convert(save(tmp_path / "in", model), tmp_path / "out", *TARGET) / "model.onnx"
    assert decode_in_place(file, np.array(ROWS[:1])) == each_alone(model)[:1]
    assert touching_the_cache(onnx.load(file).graph) == {"GroupQueryAttention"}
    with pytest.raises(Exception, match="must have no padding"):
        decode_in_place(file, padded("right"))


@pytest.mark.parametrize(
    "class_name, options, reason",
    [
        ("BertForMaskedLM", TINY_TEXT, "no decoder-only model"),
        ("Lfm2ForCausalLM", {**GROUPED, "layer_types": ["conv", "full_attention"]}, "such as past_conv.0"),
        ("LlamaForCausalLM", {**GROUPED, "head_dim": 12}, "size of 12, which is no multiple of 8"),
        ("BloomForCausalLM", {"vocab_size": 40, "hidden_size": 16, "n_head": 2, "n_layer": 1}, "its cache"),
        (
            "Llama4ForCausalLM",
            {**GROUPED, "intermediate_size_mlp": 8, "num_local_experts": 2, "attention_chunk_size": 4096},
            "neither causal nor a sliding window",
        ),
    ],
)
def test_what_genai_cannot_run_is_refused_with_the_reason(class_name, options, reason):
    with pytest.raises(UnsupportedError, match=f"{reason}.*onnxruntime-cpu"):
        exporter.export(build(class_name, **options), target="onnxruntime-genai", verify=False)


def test_other_uses_of_the_target_are_refused(windowed, tmp_path, capsys):
    with pytest.raises(UnsupportedError, match="not the step of a decoder"):
        exporter.export(torch.relu, torch.ones(2), target="onnxruntime-genai")
    with pytest.raises(UsageError, match="usual names"):
        exporter.export(windowed[0], input_names=["ids"], target="onnxruntime-genai")
    command = ["convert", str(windowed[1].parent / "in"), *TARGET, "-o"]
    assert main([*command, str(tmp_path / "model.onnx")]) == main([*command, f"{tmp_path}/", "--no-cache"]) == 2
    assert "name a folder" in " ".join(capsys.readouterr().err.split())
    assert not list(tmp_path.iterdir())
