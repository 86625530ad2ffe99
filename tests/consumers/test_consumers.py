"""Optimum and transformers.js load what `convert` writes and give PyTorch's answers.

Both are installed on the way, under $CONSUMERS_DIR if that is set, so that a second run finds them.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from tests.support.hub import convert

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
STEPS = 8
# No answer ends within the steps: transformers.js does not pad a finished row as `generate` does.
TEXTS = [
    "translate English to German: The house by the river is old, and it is wonderful.",
    "translate English to French: My favourite city in the north of Spain is",
]
MODELS = {
    "embedder": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    "encoder": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "AutoModelForSequenceClassification"),
    "decoder": ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"),
    "encoder-decoder": ("google-t5/t5-small", "AutoModelForSeq2SeqLM"),
}


@pytest.fixture(scope="module")
def optimum(home):
    python = home / "optimum/bin/python"
    subprocess.run([sys.executable, "-m", "venv", home / "optimum"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "optimum-onnx[onnxruntime]"], check=True)
    return [python, HERE / "optimum_consumer.py"]


@pytest.fixture(scope="module")
def transformers_js(node_folder):
    return ["node", shutil.copy(HERE / "transformers_js_consumer.mjs", node_folder)]


@pytest.fixture(scope="module", params=MODELS)
def converted(request, tmp_path_factory):
    kind = request.param
    name, auto_class = MODELS[kind]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left" if kind == "decoder" else "right")
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    model = getattr(transformers, auto_class).from_pretrained(name, dtype=torch.float32)
    if kind == "embedder":
        expected = model(**inputs).last_hidden_state[:, 0]
    else:
        expected = model(**inputs).logits if kind == "encoder" else model.generate(**inputs, max_new_tokens=STEPS)
    return kind, convert(f"hf:{name}", tmp_path_factory.mktemp(kind)), expected


@pytest.mark.parametrize("consumer", ["optimum", "transformers_js"])
def test_a_consumer_gives_pytorchs_answers_on_a_padded_batch(converted, consumer, request):
    kind, folder, expected = converted
    command = [*request.getfixturevalue(consumer), kind, folder, str(STEPS), *TEXTS]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    torch.testing.assert_close(torch.tensor(json.loads(printed.splitlines()[-1])), expected)
