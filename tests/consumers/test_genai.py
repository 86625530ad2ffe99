"""onnxruntime-genai loads what `convert` writes for it, and gives `generate`'s tokens. It is installed on the way."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

from tests.support.hub import build, convert, save

pytestmark = pytest.mark.slow

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = 20
QUESTIONS = ["What is the capital of France, and what is there to see?", "Explain gravity."]
TINY = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
TINY |= {"vocab_size": 49152, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.3}
GROUPED = {**TINY, "num_key_value_heads": 2, "head_dim": 16}


@pytest.fixture(scope="module")
def python(home):
    subprocess.run([sys.executable, "-m", "venv", home / "genai"], check=True)
    subprocess.run([home / "genai/bin/python", "-m", "pip", "install", "--quiet", "onnxruntime-genai"], check=True)
    return home / "genai/bin/python"


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(SMOLLM)


def chats(tokenizer):
    turns = [[{"role": "user", "content": question}] for question in QUESTIONS]
    return tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)


def answers(python, folder, tokenizer):
    task = json.dumps({"texts": chats(tokenizer), "steps": STEPS})
    command = [python, Path(__file__).with_name("genai_consumer.py"), folder, task]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def assert_generates_alike(python, folder, model, tokenizer):
    prompts = [tokenizer(chat, return_tensors="pt") for chat in chats(tokenizer)]
    expected = [model.generate(**each, do_sample=False, max_new_tokens=STEPS)[0, -STEPS:].tolist() for each in prompts]
    found = answers(python, folder, tokenizer)
    assert found == dict.fromkeys(["alone", "in two turns", "in a batch"], expected)


def test_smollm2_gives_the_tokens_of_generate(python, tokenizer, tmp_path):
    convert(f"hf:{SMOLLM}", tmp_path, "--target", "onnxruntime-genai")
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype="float32")
    assert_generates_alike(python, tmp_path, model, tokenizer)


@pytest.mark.parametrize("flags", [("--quantize", "int4"), ("--quantize", "int8"), ("--dtype", "float16")])
def test_a_smaller_smollm2_still_knows_the_answer(python, tokenizer, flags, tmp_path):
    convert(f"hf:{SMOLLM}", tmp_path, "--target", "onnxruntime-genai", *flags)
    assert all("Paris" in tokenizer.decode(rows[0]) for rows in answers(python, tmp_path, tokenizer).values())


@pytest.mark.parametrize(
    "class_name, options",
    [
        ("Qwen2ForCausalLM", GROUPED),
        ("Qwen3ForCausalLM", GROUPED),
        ("Gemma2ForCausalLM", {**GROUPED, "sliding_window": 5}),
        ("Gemma3ForCausalLM", {**GROUPED, "sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}),
        ("PhiForCausalLM", TINY),
        ("Phi3ForCausalLM", TINY),
        ("MistralForCausalLM", {**GROUPED, "sliding_window": 5}),
        ("GPT2LMHeadModel", TINY),
    ],
)
def test_tiny_models_give_the_tokens_of_generate(python, tokenizer, class_name, options, tmp_path):
    model = build(class_name, **options)
    out = convert(save(tmp_path / "in", model, tokenizer), tmp_path / "out", "--target", "onnxruntime-genai")
    assert_generates_alike(python, out, model, tokenizer)
