"""Prints the greedy tokens that onnxruntime-genai gives for some texts. Arguments: the folder, and the task as JSON."""

import json
import sys

import numpy as np
import onnxruntime_genai as genai

model, task = genai.Model(sys.argv[1]), json.loads(sys.argv[2])
tokenizer = genai.Tokenizer(model)


def generate(*turns):
    """Each turn is a batch of tokens that is appended to what has gone before."""
    batch_size, length = len(turns[0]), sum(turn.shape[1] for turn in turns)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(do_sample=False, batch_size=batch_size, max_length=length + task["steps"])
    generator = genai.Generator(model, parameters)
    for turn in turns:
        generator.append_tokens(turn)
    while not generator.is_done():
        generator.generate_next_token()
    return [generator.get_sequence(row)[length:].tolist() for row in range(batch_size)]


rows = [np.array([tokenizer.encode(text)]) for text in task["texts"]]
results = {
    "alone": [generate(row)[0] for row in rows],
    "in two turns": [generate(row[:, :3], row[:, 3:])[0] for row in rows],
    "in a batch": generate(tokenizer.encode_batch(task["texts"]).as_numpy()),
}
print(json.dumps(results))
