// Runs converted files through transformers.js: KIND FOLDER STEPS TEXT... gives JSON.
import {
  AutoModel,
  AutoModelForCausalLM,
  AutoModelForSeq2SeqLM,
  AutoModelForSequenceClassification,
  AutoTokenizer,
  env,
} from "@huggingface/transformers";

env.allowRemoteModels = false;
const [kind, folder, steps, ...texts] = process.argv.slice(2);
const options = { subfolder: "", dtype: "fp32" };
const tokenizer = await AutoTokenizer.from_pretrained(folder);
tokenizer.padding_side = kind === "decoder" ? "left" : "right";
const inputs = tokenizer(texts, { padding: true });
let result;
if (kind === "embedder") {
  const model = await AutoModel.from_pretrained(folder, options);
  result = (await model(inputs)).last_hidden_state.slice(null, 0);
} else if (kind === "encoder") {
  const model = await AutoModelForSequenceClassification.from_pretrained(folder, options);
  result = (await model(inputs)).logits;
} else {
  const modelClass = kind === "decoder" ? AutoModelForCausalLM : AutoModelForSeq2SeqLM;
  const model = await modelClass.from_pretrained(folder, options);
  result = await model.generate({ ...inputs, max_new_tokens: Number(steps) });
}
console.log(JSON.stringify(result.tolist().map((row) => row.map(Number))));
