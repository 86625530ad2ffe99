"""Runs converted files through Optimum, in an environment of its own: KIND FOLDER STEPS TEXT... gives JSON."""

import json
import sys

from optimum import onnxruntime as optimum
from transformers import AutoTokenizer

kind, folder, steps, *texts = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left" if kind == "decoder" else "right")
inputs = tokenizer(texts, padding=True, return_tensors="pt")
if kind == "embedder":
    result = optimum.ORTModelForFeatureExtraction.from_pretrained(folder, export=False)(**inputs).last_hidden_state[
        :, 0
    ]
elif kind == "encoder":
    result = optimum.ORTModelForSequenceClassification.from_pretrained(folder, export=False)(**inputs).logits
else:
    model_class = optimum.ORTModelForCausalLM if kind == "decoder" else optimum.ORTModelForSeq2SeqLM
    result = model_class.from_pretrained(folder, export=False).generate(**inputs, max_new_tokens=int(steps))
print(json.dumps(result.tolist()))
