"""Tokenizers made from GGUF vocabularies, against llama.cpp's recorded ids and against published originals."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from support.gguf_file import read_metadata, write_gguf
from support.llama_cpp import run_converter
from support.mounting import mounted
from support.newer_gguf import write_architecture

RECORDED = [
    "bert-bge", "command-r", "deepseek-coder", "deepseek-llm", "falcon", "gemma-4", "gpt-2", "llama-bpe", "llama-spm",
    "mpt", "phi-3", "qwen2", "qwen35", "refact", "starcoder",
]  # fmt: skip
SPECIAL_TEXTS = ["a <mask> b [MASK] c", "The <extra_id_0> walks in <extra_id_99> park", "ＡＢＣ ﬁ ① e\u0301"]
MIXED_TEXT = "They'RE sure it's 1234567 + 8.9!\n\n  a/b;\n/c   naïve a日本語の 한국어x ภาษาไทย (self):\n  \n x12345."

# The converter knows vocabularies by a hash, and no cased one, though WordPiece has no pre-tokenizer to look up.
ANY_WORDPIECE = """
import sys
sys.path[:0] = ["{source}", "{source}/gguf-py"]
import conversion.bert, convert_hf_to_gguf
known = conversion.bert.BertModel.get_vocab_base_pre
conversion.bert.BertModel.get_vocab_base_pre = lambda model, tokenizer: (
    "bert-bge" if model.hparams["model_type"] == "bert" else known(model, tokenizer)
)
convert_hf_to_gguf.main()
"""


def recorded_texts(llama_cpp, name):
    separator, texts = (
        "\n__ggml_vocab_test__\n",
        (llama_cpp / f"models/ggml-vocab-{name}.gguf.inp").read_bytes().decode(),
    )
    return texts.removesuffix(separator).split(separator)


def with_vocabulary(source, path, architecture="llama", stated=None):
    """The least model that has the vocabulary of a GGUF file."""
    keys = {key: value for key, value in read_metadata(source).items() if key.startswith("tokenizer.")} | (stated or {})
    sizes = {"block_count": 1, "context_length": 512, "embedding_length": 2, "feed_forward_length": 2}
    sizes |= {"attention.head_count": 1, "attention.layer_norm_rms_epsilon": 1e-5}
    shapes = {"attn_qkv": (6, 2), "attn_output": (2, 2), "ffn_down": (2, 2), "attn_norm": 2, "ffn_norm": 2}
    shapes |= {"ffn_up": (4, 2)} if architecture == "phi3" else {"ffn_up": (2, 2), "ffn_gate": (2, 2)}
    shapes = {f"blk.0.{name}": shape for name, shape in shapes.items()} | {"token_embd": (270000, 2), "output_norm": 2}
    keys |= {"general.architecture": architecture} | {f"{architecture}.{key}": size for key, size in sizes.items()}
    return write_gguf(path, {f"{name}.weight": np.zeros(shape, "f4") for name, shape in shapes.items()}, keys)


def load(path):
    with mounted(path) as mount:
        assert not mount.warning_codes, mount.stderr
        folder = mount / "checkpoint/fp32"
        return AutoTokenizer.from_pretrained(folder), json.loads((folder / "config.json").read_text())


def load_recorded(llama_cpp, name, folder):
    source = llama_cpp / f"models/ggml-vocab-{name}.gguf"
    # These ids were recorded for a combining accent without NFC, which the original and transformers apply.
    stated = {"tokenizer.ggml.normalizer.nfc": False} if name == "qwen35" else None
    return load(with_vocabulary(source, folder / "m.gguf", "phi3" if name == "phi-3" else "llama", stated))


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_ids(llama_cpp, name, tmp_path):
    tokenizer = load_recorded(llama_cpp, name, tmp_path)[0]
    lines = (llama_cpp / f"models/ggml-vocab-{name}.gguf.out").read_text().split("\n")[:-1]
    assert len(lines) > 40
    for text, line in zip(recorded_texts(llama_cpp, name), lines, strict=True):
        ids = tokenizer(text, add_special_tokens=False).input_ids
        assert ids == list(map(int, line.split())), text
        assert name == "bert-bge" or tokenizer.decode(ids) == text


def llama_cpp_ids(path, text):
    command = ["llama-tokenize", "-m", path, "--stdin", "--ids", "--no-bos", "--no-escape", "--log-disable"]
    return json.loads(subprocess.run(command, input=text.encode(), check=True, capture_output=True).stdout)


def with_splitting(llama_cpp, name, folder):
    """Llama 3's tokens span digits, scripts and line ends, so its ids show where a text was split."""
    return with_vocabulary(
        llama_cpp / "models/ggml-vocab-llama-bpe.gguf", folder / f"{name}.gguf", stated={"tokenizer.ggml.pre": name}
    )


@pytest.mark.parametrize("name", ["afmoe", "hunyuan", "hunyuan-dense", "joyai-llm", "kimi-k2", "seed-coder"])
def test_splitting_is_llama_cpps(llama_cpp, name, tmp_path):
    path = with_splitting(llama_cpp, name, tmp_path)
    text = "\n".join([*recorded_texts(llama_cpp, "gpt-2"), MIXED_TEXT])
    assert load(path)[0](text, add_special_tokens=False).input_ids == llama_cpp_ids(path, text)


@pytest.mark.parametrize(
    ("name", "like", "cut"), [("laguna", "qwen2", r"[^\n]+|\n+"), ("inkling2", "gpt-4o", "(?s).+")]
)
def test_splitting_that_the_installed_llama_cpp_lacks(llama_cpp, name, like, cut, tmp_path):
    """Its source builds these from an older splitting."""
    older = with_splitting(llama_cpp, like, tmp_path)
    want = [number for piece in re.findall(cut, MIXED_TEXT) for number in llama_cpp_ids(older, piece)]
    tokenizer = load(with_splitting(llama_cpp, name, tmp_path))[0]
    assert tokenizer(MIXED_TEXT, add_special_tokens=False).input_ids == want


def test_gemma4s_marks_of_images_and_sound(llama_cpp, tmp_path):
    write_architecture(tmp_path / "towers", "clip")
    keys = read_metadata(llama_cpp / "models/ggml-vocab-gemma-4.gguf")
    vocabulary = {key: value for key, value in keys.items() if key.startswith("tokenizer.")}
    tensors = write_architecture(tmp_path / "text", "gemma4")
    path = write_gguf(tmp_path / "m.gguf", tensors, read_metadata(tmp_path / "text/m.gguf") | vocabulary)
    with mounted(path, f"mmproj={tmp_path}/towers/m.gguf") as mount:
        config = json.loads((mount / "checkpoint/fp32/config.json").read_text())
    published = {key: value for key, value in transformers.Gemma4Config().to_dict().items() if "_token_i" in key}
    assert {key: config[key] for key in published} == published


@pytest.mark.parametrize(
    ("name", "stops"),
    [
        ("gemma-4", ["<eos>", "<turn|>", "<|tool_response>"]),
        ("phi-3", ["<|endoftext|>", "<|end|>"]),
        ("qwen2", ["<|endoftext|>", "<|im_end|>"]),
        ("llama-bpe", ["<|end_of_text|>", "<|eot_id|>"]),
    ],
)
def test_stops(llama_cpp, name, stops, tmp_path):
    tokenizer, config = load_recorded(llama_cpp, name, tmp_path)
    assert tokenizer.convert_ids_to_tokens(config["eos_token_id"]) == stops


def test_phi3_swallows_spaces_after_its_special_tokens(llama_cpp, tmp_path):
    tokenizer = load_recorded(llama_cpp, "phi-3", tmp_path)[0]
    assert tokenizer.convert_ids_to_tokens(tokenizer("<|user|>\nHi<|end|>\n").input_ids[1:]) == [
        "<|user|>",
        "▁Hi",
        "<|end|>",
    ]


def download(repository, *patterns):
    return Path(
        snapshot_download(
            repository, allow_patterns=["*.json", "*.txt", "*.model", *patterns], ignore_patterns="onnx/*"
        )
    )


def assert_same_ids(ours, theirs, texts):
    for text in texts:
        ids = theirs(text).input_ids
        assert ours(text).input_ids == ids, text
        assert ours.decode(ids, clean_up_tokenization_spaces=False) == theirs.decode(
            ids, clean_up_tokenization_spaces=False
        )
    assert ours("One text.", "And another") == theirs("One text.", "And another")


@pytest.mark.parametrize(
    "repository", ["google-bert/bert-base-cased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
)
def test_published_vocabulary(repository, llama_cpp, tmp_path):
    folder = shutil.copytree(download(repository), tmp_path / "original")
    config = json.loads((folder / "config.json").read_text())
    config["architectures"] = [config["architectures"][0].replace("ForMaskedLM", "Model")]
    (folder / "config.json").write_text(json.dumps(config))
    script = tmp_path / "convert.py"
    script.write_text(ANY_WORDPIECE.format(source=llama_cpp))
    flags = "--vocab-only", "--outtype", "f32"
    vocabulary = run_converter(llama_cpp, folder, tmp_path / "vocabulary.gguf", *flags, script=script)
    ours = load(with_vocabulary(vocabulary, tmp_path / "m.gguf"))[0]
    assert_same_ids(ours, AutoTokenizer.from_pretrained(folder), recorded_texts(llama_cpp, "gpt-2") + SPECIAL_TEXTS)


@pytest.mark.parametrize(
    ("repository", "auto"),
    [
        ("openai-community/gpt2", transformers.AutoModelForCausalLM),
        ("google-t5/t5-small", transformers.AutoModelForSeq2SeqLM),
        ("google/flan-t5-small", transformers.AutoModelForSeq2SeqLM),
        ("sentence-transformers/all-MiniLM-L6-v2", transformers.AutoModel),
    ],
)
@torch.no_grad()
def test_published_model_in_q8_0(repository, auto, llama_cpp, tmp_path):
    folder = download(repository, "model.safetensors")
    if repository.endswith("gpt2"):  # its file has attention masks, on which the converter fails
        folder = shutil.copytree(folder, tmp_path / "saved")
        auto.from_pretrained(folder).save_pretrained(folder)
    path = run_converter(llama_cpp, folder, tmp_path / "m.gguf", "--outtype", "q8_0")
    ours, theirs = load(path)[0], AutoTokenizer.from_pretrained(folder)
    assert_same_ids(ours, theirs, recorded_texts(llama_cpp, "gpt-2") + SPECIAL_TEXTS)
    inputs = ours("translate English to German: The house is wonderful, and so is its garden.", return_tensors="pt")
    if "t5" in repository:
        inputs["labels"] = ours("Das Haus ist wunderbar, und sein Garten auch.", return_tensors="pt").input_ids
    with mounted(path) as mount:
        assert "q8_0" in {entry["encoding"] for entry in mount.manifest["tensors"].values()}
        got, want = (
            auto.from_pretrained(each, dtype=torch.float32)(**inputs) for each in (mount / "checkpoint/fp32", folder)
        )
    got, want = (each.logits.log_softmax(-1) if "logits" in each else each.last_hidden_state for each in (got, want))
    error = float((got - want).norm() / want.norm())
    print(f"{repository}: relative error {error:.4f}")
    assert error < 0.03
