"""SmolLM2-135M at int4 against onnxruntime-genai's builder. Both files run in onnxruntime-genai."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

from benchmarks.quantization.harness import Harness, Row, megabytes, prose

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXTS, PROMPT, STEPS = (128, 2048), 512, 160
SCORED = 128
"""Tokens of each page."""
BUILDER, PRUNED = "builder", "builder with `prune_lm_head`"


def compare(harness: Harness) -> Iterator[Row]:
    checkpoint = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    ours, cost = harness.convert(checkpoint, "decoder", "--quantize", "int4", "--target", "onnxruntime-genai")
    files = {"ours": ours, BUILDER: harness.scratch / "built/model.onnx", PRUNED: harness.scratch / "pruned/model.onnx"}
    build = ["-m", "onnxruntime_genai.models.builder", "-i", checkpoint, "-p", "int4", "-e", "cpu"]
    build += ["-c", str(harness.scratch / "cache"), "-o"]
    their_cost = harness.process(*build, files[BUILDER].parent)
    harness.process(*build, files[PRUNED].parent, "--extra_options", "prune_lm_head=true")
    yield from measure(harness, checkpoint, files)
    yield Row("Its size: MB", BUILDER, megabytes(ours), megabytes(files[BUILDER]))
    yield Row("Its conversion: peak GB", BUILDER, cost.gigabytes, their_cost.gigabytes)
    yield Row("Its conversion: CPU seconds", BUILDER, cost.seconds, their_cost.seconds)


def measure(harness: Harness, checkpoint: str, files: dict[str, Path]) -> Iterator[Row]:
    models = {name: _load(file.parent) for name, file in files.items()}
    pages = transformers.AutoTokenizer.from_pretrained(checkpoint)(prose()).input_ids
    tokens = [token for page in pages for token in page]
    # Where a model lies in memory changes its speed by several percent, so each is loaded twice, in both orders.
    copies = models | {f"{name} again": _load(files[name].parent) for name in (BUILDER, "ours")}
    del copies[PRUNED]
    for context in CONTEXTS:
        generators = {name: _generator(model, tokens[:context]) for name, model in copies.items()}
        steps = {name: functools.partial(each.append_tokens, tokens[:1]) for name, each in generators.items()}
        times = harness.race(steps, STEPS)
        means = ((times[name] + times[f"{name} again"]) / 2 for name in ("ours", BUILDER))
        yield Row(f"SmolLM2-135M int4, decoding at a context of {context:,}: ms", BUILDER, *means)
    times = harness.race(
        {name: functools.partial(_generator, each, tokens[:PROMPT]) for name, each in models.items()}, 7
    )
    for peer in (BUILDER, PRUNED):
        yield Row(f"Its prefill of {PROMPT} tokens: ms", peer, times["ours"], times[peer])

    texts = torch.tensor([page[:SCORED] for page in pages])
    reference = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    with torch.no_grad():
        want = reference(texts).logits.log_softmax(-1).flatten(0, 1)
    divergences = (_divergence(want, models[name], texts) for name in ("ours", BUILDER))
    yield Row("Its KL divergence from float32", BUILDER, *divergences)


def _load(folder: Path) -> Any:
    import onnxruntime_genai as og

    config = og.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": 1}}}}))
    return og.Model(config)


def _generator(model: Any, prompt: list[int]) -> Any:
    import onnxruntime_genai as og

    options = og.GeneratorParams(model)
    options.set_search_options(max_length=len(prompt) + STEPS + SCORED)
    generator = og.Generator(model, options)
    generator.append_tokens(prompt)
    return generator


def _divergence(want: torch.Tensor, model: Any, texts: torch.Tensor) -> float:
    """Per token, fed one at a time."""
    logits = []
    for first, *rest in texts.tolist():
        generator = _generator(model, [first])
        for token in [*rest, first]:
            logits.append(torch.tensor(generator.get_logits()).flatten())
            generator.append_tokens([token])
    got = torch.stack(logits).log_softmax(-1)
    return float(torch.nn.functional.kl_div(got, want, log_target=True, reduction="batchmean"))
