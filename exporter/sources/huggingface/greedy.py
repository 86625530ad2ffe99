"""Verifies written files as a consumer uses them: step by step, each fed the cache that the last one returned."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from transformers import GenerationMixin, PreTrainedModel
from transformers.generation.utils import GenerateOutput

from exporter.parity.compare import compare, scale_of
from exporter.runtime import Session
from exporter.sources.bundle import Component, TaskMismatch
from exporter.sources.huggingface.examples import Inputs
from exporter.sources.huggingface.state import PAST, as_past
from exporter.sources.huggingface.tokens import between, decoder_inputs
from exporter.sources.huggingface.wrappers import handed_over
from exporter.sources.samples import tensors_in

STEPS = 6
# Two logits this close, as a share of the largest, are a tie that rounding may break either way.
_TIE = 1e-5
# Looser than for one call, since the cache carries rounding from step to step.
_LOGIT_TOLERANCE = 1e-3

WITHOUT_CACHE = "Pass --no-cache to export it without one."

Step = Callable[[torch.Tensor, int], torch.Tensor]


def emptied(inputs: Inputs) -> Inputs:
    """The past among `inputs`, cut to length 0."""
    return {name: tensor[:, :, :0].clone() for name, tensor in inputs.items() if name.startswith(PAST)}


def verify_decoder(
    model: PreTrainedModel, prompt: Inputs, decoder: Component, start: Inputs, files: Mapping[str, Path]
) -> str:
    """`start` is the state before the first token, if the decoder has one."""
    run, past = runner(files[decoder.file_name]), dict(start)
    if "attention_mask" not in decoder.kwargs:
        prompt = {**prompt, "attention_mask": torch.ones_like(prompt["attention_mask"])}

    def step(ids: torch.Tensor, index: int) -> torch.Tensor:
        tokens = decoder_inputs(ids, torch.nn.functional.pad(prompt["attention_mask"], (0, index), value=1))
        outputs = run({**(between(tokens, -1, None) if index and past else tokens), **past})
        past.update(as_past(outputs))
        return outputs["logits"]

    return compare_with_generate(model, prompt, step, use_cache=bool(past))


def verify_encoder_decoder(
    model: PreTrainedModel, encoder: Component, decoder: Component, files: Mapping[str, Path]
) -> str:
    step = encoder_decoder_step(encoder, decoder, files)
    return compare_with_generate(model, tensors_in(encoder.kwargs), step, use_cache=True)


def encoder_decoder_step(encoder: Component, decoder: Component, files: Mapping[str, Path]) -> Step:
    run = runner(files[decoder.file_name])
    source, example = tensors_in(encoder.kwargs), tensors_in(decoder.kwargs)
    inputs = example | emptied(example) | handed_over(source, runner(files[encoder.file_name])(source))

    def step(ids: torch.Tensor, index: int) -> torch.Tensor:
        outputs = run(
            {**inputs, "input_ids": ids[..., -1:] if index else ids, "use_cache_branch": torch.tensor([index > 0])}
        )
        inputs.update(as_past(outputs))
        return outputs["logits"]

    return step


def generate(model: PreTrainedModel, prompt: Inputs, use_cache: bool) -> GenerateOutput:
    # Overrides of `generate` add passes of their own, such as detecting the language.
    return GenerationMixin.generate(
        model,
        **prompt,
        use_cache=use_cache,
        do_sample=False,
        num_beams=1,
        num_return_sequences=1,
        min_new_tokens=STEPS,
        max_new_tokens=STEPS,
        output_logits=True,
        return_dict_in_generate=True,
    )


def compare_with_generate(model: PreTrainedModel, prompt: Inputs, step: Step, use_cache: bool, remedy: str = "") -> str:
    """The files follow `generate`'s tokens and are held to its raw logits, so penalties and forced tokens drop out."""
    reference = generate(model, prompt, use_cache)
    remedy = remedy or (WITHOUT_CACHE if use_cache else "Pass --input to export a single call.")
    return compare_steps(reference.sequences, reference.logits, step, "`generate`", remedy)


def compare_steps(tokens: torch.Tensor, logits: Sequence[torch.Tensor], step: Step, source: str, remedy: str) -> str:
    """`logits` are those that `source` gave for the last of the `tokens`."""
    steps = len(logits)
    differences = []
    for index, expected in enumerate(logits):
        actual = step(tokens[..., : index - steps], index)[..., -1, :].float()
        shortfall = expected.amax(-1) - expected.gather(-1, actual.argmax(-1, keepdim=True))[..., 0]
        if (shortfall > _TIE * scale_of(expected)).any():
            raise TaskMismatch(
                f"Greedy step {index + 1} differs from {source}: the files choose tokens "
                f"{actual.argmax(-1).tolist()}, PyTorch {expected.argmax(-1).tolist()}",
                remedy,
            )
        differences.append(compare("logits", expected, actual))
    worst = max(differences, key=lambda difference: difference.error)
    if worst.error > _LOGIT_TOLERANCE:
        raise TaskMismatch(
            f"{steps} greedy steps choose the tokens of {source}, but logits differ by up to {worst.absolute:.3g}",
            remedy,
        )
    return f"{steps} greedy steps match {source} on a batch of {len(tokens)}"


def runner(path: Path) -> Callable[[Inputs], Inputs]:
    session = Session(path, brief=True)
    return lambda inputs: dict(zip((output.name for output in session.outputs), session.run(inputs)))
