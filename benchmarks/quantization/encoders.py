"""MiniLM, and a mixture of experts, at int8 against float32."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

import torch
import transformers

from benchmarks.measure import load
from benchmarks.quantization.harness import Harness, Row, megabytes, prose

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS, BATCH, SENTENCES = 128, 8, 96
BOTH = ("--precisions", "fp32", "int8")


def compare_minilm(harness: Harness) -> Iterator[Row]:
    full, _ = harness.convert(f"hf:{MODEL}", "minilm", *BOTH)
    sessions = {"ours": load(full.with_stem("model_int8")), "float32": load(full)}
    tokenizer = transformers.AutoTokenizer.from_pretrained(full.parent)
    tokenize = functools.partial(tokenizer, padding=True, truncation=True, max_length=TOKENS, return_tensors="np")
    feeds = dict(tokenize(prose()[:1]))
    times = harness.race({name: functools.partial(each.run, None, feeds) for name, each in sessions.items()}, 100)
    yield Row(f"MiniLM int8, {TOKENS} tokens: ms", "float32", *times.values())

    sentences = re.split(r"(?<=\.) ", " ".join(prose()))[:SENTENCES]
    batches = [dict(tokenize(sentences[start : start + BATCH])) for start in range(0, SENTENCES, BATCH)]
    embeddings = (
        torch.cat([torch.from_numpy(session.run(["sentence_embedding"], batch)[0]) for batch in batches])
        for session in sessions.values()
    )
    least = float(torch.cosine_similarity(*embeddings).min())
    yield Row(f"Its least cosine over {SENTENCES} sentences", "float32", least, 1.0, has_ratio=False)


def compare_mixture(harness: Harness) -> Iterator[Row]:
    """Random weights will do for a size."""
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 1024}
    config = transformers.MixtralConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, num_local_experts=8)
    torch.manual_seed(0)
    transformers.MixtralForCausalLM(config).save_pretrained(harness.scratch / "mixtral")
    full, _ = harness.convert(str(harness.scratch / "mixtral"), "mixture", *BOTH)
    yield Row("A small Mixtral at int8: MB", "float32", megabytes(full.with_stem("model_int8")), megabytes(full))
