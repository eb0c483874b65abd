"""A published model, quantized by llama.cpp, against gguf-py and transformers."""

import gguf
import numpy as np
import pytest
import torch
from safetensors import safe_open
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.checks import assert_identical
from support.gguf_conversion import smollm2
from support.mounting import mounted

TEXTS = [
    "Hello, world! It's 12345.67 degrees; they'RE sure.",
    "  leading,   inner\tand trailing spaces  \n\n\nnew lines\r\n",
    "naïve café, e\u0301, Ελληνικά, 日本語のテキスト, مرحبا, 🙂👩‍👩‍👧",
    "def f(x):\n    return {'a': x ** 2}  # camelCase/path\n",
    "<|im_start|>user\nHi<|im_end|>\n<|endoftext|>",
    "",
]


@pytest.mark.parametrize("mixture", ["Q4_K_M", "Q2_K", "IQ4_XS"])
def test_every_tensor_equals_gguf_py(mixture, original, workshop):
    path = smollm2(original, workshop, mixture)
    tensors = gguf.GGUFReader(path).tensors
    with mounted(path) as mount:
        listed = mount.manifest["tensors"]
        assert sorted(listed) == sorted(tensor.name for tensor in tensors)
        for tensor in tensors:
            entry = listed[tensor.name]
            assert entry["encoding"] == tensor.tensor_type.name.lower()
            got = np.memmap(mount / "fp32" / entry["path"], np.float32, "r", shape=tuple(entry["shape"]))
            assert_identical(got, gguf.dequantize(tensor.data, tensor.tensor_type), tensor.name)


@pytest.mark.parametrize(("view", "framework"), [("fp16", "numpy"), ("bf16", "torch")])
def test_safe_open_equals_the_raw_views(mount, view, framework):
    names, listed, seen = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 30), mount.manifest["tensors"], set()
    for shard in (mount / "checkpoint" / view).glob("*.safetensors"):
        with safe_open(shard, framework) as file:
            for name in file.keys():  # noqa: SIM118
                raw_name, got = names.get_name(name, (".weight",)), file.get_tensor(name)
                got = got.view(torch.uint16).numpy() if framework == "torch" else got.view(np.uint16)
                want = np.fromfile(mount / view / raw_name, np.uint16).reshape(listed[raw_name]["shape"])
                if "q_proj" in name or "k_proj" in name:
                    want = want.reshape(-1, 32, 2, 576).swapaxes(1, 2).reshape(want.shape)
                assert_identical(got, want, name)
                seen.add(raw_name)
    assert seen == set(listed)


def test_tokenizer_gives_the_original_ids(mount, original):
    ours, theirs = (AutoTokenizer.from_pretrained(folder) for folder in (mount / "checkpoint/bf16", original))
    for text in TEXTS:
        ids = ours(text).input_ids
        assert ids == theirs(text).input_ids, text
        assert ours.decode(ids) == theirs.decode(ids)
    chat = [{"role": "user", "content": TEXTS[0]}]
    assert ours.apply_chat_template(chat, tokenize=False) == theirs.apply_chat_template(chat, tokenize=False)
    assert (ours.bos_token, ours.eos_token, ours.pad_token) == (theirs.bos_token, theirs.eos_token, theirs.pad_token)


@torch.no_grad()
def test_transformers_runs_the_checkpoint(mount, quantized):
    folder = mount / "checkpoint/fp32"
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    tokenizer = AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    reference = AutoModelForCausalLM.from_pretrained(quantized.parent, gguf_file=quantized.name, dtype=torch.float32)
    torch.testing.assert_close(model(**prompt).logits, reference(**prompt).logits, atol=1e-4, rtol=0)
    assert "Paris" in tokenizer.decode(model.generate(**prompt, max_new_tokens=10, do_sample=False)[0])
