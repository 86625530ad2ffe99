// Generates from a prompt with an image in transformers.js: FOLDER STEPS TEXT IMAGE gives the new tokens as JSON.
import { AutoModelForVision2Seq, AutoProcessor, RawImage, env } from "@huggingface/transformers";

env.allowRemoteModels = false;
const [folder, steps, text, image] = process.argv.slice(2);
const processor = await AutoProcessor.from_pretrained(folder);
const inputs = await processor(text, [await RawImage.read(image)], { do_image_splitting: false });
const model = await AutoModelForVision2Seq.from_pretrained(folder, { subfolder: "", dtype: "fp32" });
const [tokens] = (await model.generate({ ...inputs, max_new_tokens: Number(steps) })).tolist();
console.log(JSON.stringify(tokens.slice(inputs.input_ids.dims[1]).map(Number)));
