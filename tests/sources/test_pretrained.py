"""Published models, converted with no flag but `-o`, against PyTorch on real text, photographs and speech."""

from pathlib import Path

import pytest
import timm
import torch
import transformers
from PIL import Image
from scipy.io import wavfile
from sentence_transformers import SentenceTransformer
from sklearn.datasets import load_sample_images

from tests.support.hub import OnnxFile, convert, decode_greedily, generate, translate_greedily

pytestmark = pytest.mark.slow

SENTENCES = [
    "It is a truth universally acknowledged, that a single man in possession of a good fortune must want a wife.",
    "Call me Ishmael.",
    "The film was dull and far too long",
]
STEPS = 20
RECORDINGS = Path("/usr/share/pocketsphinx/test/data/librivox")


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def photographs():
    temple, flower = map(Image.fromarray, load_sample_images().images)
    return [temple, flower, flower.crop((100, 0, 500, 427))]


@pytest.fixture
def speech():
    if not RECORDINGS.is_dir():
        pytest.skip("needs the recordings of Debian's pocketsphinx-testdata")
    return [wavfile.read(file)[1].astype("float32") / 2**15 for file in sorted(RECORDINGS.glob("*.wav"))[:3]]


def assert_close(actual, expected):
    error = ((actual - expected).abs().max() / expected.abs().max()).item()
    print(f"relative error {error:.1e}")
    assert actual.shape == expected.shape
    assert error < 1e-4


def assert_same_outputs(name, auto_class, folder, batches):
    file = OnnxFile(convert(f"hf:{name}", folder) / "model.onnx")
    model = auto_class.from_pretrained(name)
    for inputs in batches:
        expected = model(**inputs)
        for output, actual in file(inputs).items():
            assert_close(actual, expected[output])


def test_minilm(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    file = OnnxFile(convert(f"hf:{name}", tmp_path) / "model.onnx")
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(tmp_path), SentenceTransformer(name, device="cpu")
    for sentences in (SENTENCES[:1], SENTENCES, SENTENCES * 3):
        outputs = file(tokenizer(sentences, padding=True, return_tensors="pt"))
        assert_close(outputs["sentence_embedding"], model.encode(sentences, convert_to_tensor=True))


def test_distilbert(tmp_path):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batches = [tokenizer(texts, padding=True, return_tensors="pt") for texts in (SENTENCES[:1], SENTENCES)]
    assert_same_outputs(name, transformers.AutoModelForSequenceClassification, tmp_path, batches)


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_decoders(name, tmp_path):
    convert(f"hf:{name}", tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for texts in (SENTENCES[:1], SENTENCES):
        prompt = tokenizer(texts, padding=True, return_tensors="pt")
        assert decode_greedily(tmp_path, **prompt, steps=STEPS).tolist() == generate(model, STEPS, **prompt).tolist()


def test_t5(tmp_path):
    name = "google-t5/t5-small"
    tokenizer = transformers.AutoTokenizer.from_pretrained(convert(f"hf:{name}", tmp_path))
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    for texts in (SENTENCES[:1], SENTENCES):
        source = tokenizer(
            [f"translate English to German: {text}" for text in texts], padding=True, return_tensors="pt"
        )
        start = torch.full((len(texts), 1), model.config.decoder_start_token_id)
        assert translate_greedily(tmp_path, source, start, STEPS).tolist() == generate(model, STEPS, **source).tolist()


def test_whisper(tmp_path, speech):
    name = "openai/whisper-tiny"
    processor = transformers.AutoProcessor.from_pretrained(convert(f"hf:{name}", tmp_path))
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    task = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    for clips in (speech[:1], speech):
        source = processor(clips, sampling_rate=16000, return_tensors="pt")
        start = torch.tensor([processor.tokenizer.convert_tokens_to_ids(task)] * len(clips))
        tokens = translate_greedily(tmp_path, source, start, STEPS)
        assert tokens.tolist() == generate(model, STEPS, **source, decoder_input_ids=start).tolist()
        assert "leisure to consider" in processor.decode(tokens[0])


def test_wav2vec2(tmp_path, speech):
    name = "facebook/wav2vec2-base-960h"
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    batches = [
        extractor(clips, sampling_rate=16000, padding=True, return_tensors="pt") for clips in (speech[:1], speech)
    ]
    assert_same_outputs(name, transformers.AutoModelForCTC, tmp_path, batches)


@pytest.mark.parametrize(
    "name, auto_class",
    [
        ("google/vit-base-patch16-224", transformers.AutoModelForImageClassification),
        ("facebook/detr-resnet-50", transformers.AutoModelForObjectDetection),
    ],
)
def test_image_models(name, auto_class, tmp_path, photographs):
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    batches = [processor(images, return_tensors="pt") for images in (photographs[:1], photographs)]
    assert_same_outputs(name, auto_class, tmp_path, batches)


def test_timm_resnet(tmp_path, photographs):
    name = "resnet18.a1_in1k"
    file = OnnxFile(convert(f"timm:{name}", tmp_path) / "model.onnx")
    model = timm.create_model(name, pretrained=True).eval()
    for count, use_test_size in [(1, False), (3, False), (3, True)]:
        transform = timm.data.create_transform(
            **timm.data.resolve_model_data_config(model, use_test_size=use_test_size)
        )
        images = torch.stack([transform(photograph) for photograph in photographs[:count]])
        assert_close(file({"pixel_values": images})["logits"], model(images))
