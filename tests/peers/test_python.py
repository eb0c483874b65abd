"""The Python package with torch and transformers. What it loads is what they load from a mount."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

import qfs
from peers.tiny_originals import MULTIMODAL, SETTINGS, save_tiny
from qfs.torch import PackedTensor
from support.containers import write_model
from support.pip_installs import WAYS, installed
from support.users import needs_root

QUERY = "model.layers.3.self_attn.q_proj.weight"


def assert_same_model(got, want):
    assert type(got) is type(want) and not got.training
    torch.testing.assert_close(got.state_dict(), want.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(dict(got.named_buffers()), dict(want.named_buffers()), rtol=0, atol=0)
    assert len(list(got.parameters())) == len(list(want.parameters()))
    assert got.config.to_diff_dict() == want.config.to_diff_dict()
    assert not got.can_generate() or got.generation_config.to_diff_dict() == want.generation_config.to_diff_dict()


@pytest.mark.parametrize("dtype", [None, torch.float32, torch.float16, torch.bfloat16, "bf16"], ids=str)
def test_torch(dtype, quantized):
    with qfs.open(quantized) as model:
        tensor = model.checkpoint[QUERY]
        want = torch.from_numpy(tensor.numpy()).to(torch.bfloat16 if dtype == "bf16" else dtype)
        torch.testing.assert_close(tensor.torch(dtype), want, rtol=0, atol=0)
        assert tensor.torch(dtype, "meta").is_meta
        with pytest.raises(qfs.MisuseError):
            tensor.torch(torch.int8)


@pytest.mark.parametrize("values", [np.float32(2), np.ones((0, 3), "f4"), np.arange(3), np.eye(2, dtype=bool)], ids=str)
def test_torch_takes_any_shape_and_keeps_integers(values, tmp_path):
    want = torch.tensor(values, dtype=torch.bfloat16 if values.dtype == np.float32 else None)
    torch.testing.assert_close(qfs.open(write_model(tmp_path, {"w": values}))["w"].torch(torch.bfloat16), want)


def test_safe_open_stands_in_for_safetensors(mount, quantized):
    (shard,) = (mount / "checkpoint/bf16").glob("*.safetensors")
    with qfs.safe_open(quantized, framework="pt", dtype="bf16") as ours, safetensors.safe_open(shard, "pt") as theirs:
        assert (ours.keys(), ours.metadata()) == (theirs.keys(), theirs.metadata())
        torch.testing.assert_close(ours.get_tensor(QUERY), theirs.get_tensor(QUERY), rtol=0, atol=0)
        got, want = ours.get_slice(QUERY), theirs.get_slice(QUERY)
        assert (got.get_shape(), got.get_dtype()) == (want.get_shape(), want.get_dtype())
        for key in np.s_[:], np.s_[5:70], np.s_[:, 288:], np.s_[3], np.s_[3, 4], np.s_[..., ::2], np.s_[:0]:
            torch.testing.assert_close(got[key], want[key], rtol=0, atol=0)
        torch.testing.assert_close(got[4:3:-1, ::-1], want[4:5].flip(1), rtol=0, atol=0)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loader(start, quantized):
    with qfs.open(quantized) as model:
        tensor = model.checkpoint[QUERY]
        want = tensor.torch()
        loader = torch.utils.data.DataLoader(tensor, 64, num_workers=2, multiprocessing_context=start, timeout=120)
        assert torch.equal(torch.cat(list(loader)), want)


@pytest.mark.parametrize(("dtype", "view"), [(None, "bf16"), (torch.float16, "fp16"), ("float32", "fp32")], ids=str)
def test_a_gguf_loads_as_from_the_mount(dtype, view, mount, quantized):
    model, report = qfs.from_pretrained(quantized, AutoModelForCausalLM, dtype=dtype, output_loading_info=True)
    assert not any(report.values()), report
    assert_same_model(model, AutoModelForCausalLM.from_pretrained(mount / "checkpoint" / view))


def test_it_chats_and_saves(quantized, tmp_path):
    model, tokenizer = qfs.from_pretrained(quantized, threads=1), qfs.from_pretrained(quantized, AutoTokenizer)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    assert "Paris" in tokenizer.decode(model.generate(**prompt, max_new_tokens=10, do_sample=False)[0])
    assert model.name_or_path == tokenizer.name_or_path == str(quantized)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert_same_model(model, AutoModelForCausalLM.from_pretrained(tmp_path))
    assert AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(chat) == tokenizer.apply_chat_template(chat)
    assert qfs.from_pretrained(quantized, AutoConfig).hidden_size == 576


@pytest.mark.parametrize(
    "cls, arguments",
    [
        (AutoModel, {}),
        (transformers.LlamaForCausalLM, {"attn_implementation": "eager", "num_hidden_layers": 2}),
        (AutoModelForCausalLM, {"device_map": "cpu"}),
        (AutoModelForCausalLM, {"device_map": "auto", "low_cpu_mem_usage": True, "local_files_only": True}),
        (AutoModelForCausalLM, {"device_map": "cpu", "quantization_config": BitsAndBytesConfig(load_in_4bit=True)}),
    ],
)
def test_other_arguments_go_to_transformers(cls, arguments, mount, quantized):
    model = qfs.from_pretrained(quantized, cls, **arguments)
    want = cls.from_pretrained(mount / "checkpoint/bf16", **arguments)
    assert_same_model(model, want)
    assert model.config._attn_implementation == want.config._attn_implementation


@torch.no_grad()
def test_layers_may_go_to_disk(quantized, tmp_path):
    places = {"model.embed_tokens": "cpu", "model.layers": "disk", "model.norm": "cpu", "lm_head": "cpu"}
    model = qfs.from_pretrained(quantized, device_map=places | {"model.rotary_emb": "cpu"}, offload_folder=tmp_path)
    ids = torch.arange(5)[None]
    assert isinstance(model.model.layers[0].mlp.up_proj.weight, PackedTensor)
    assert not list(tmp_path.iterdir())
    assert torch.equal(model(ids).logits, qfs.from_pretrained(quantized)(ids).logits)


@pytest.mark.parametrize("model_type", SETTINGS)
def test_each_architecture_loads_as_from_its_folder(model_type, original, tmp_path):
    """Some have experts to fuse, and some keep weights in float32."""
    folder = save_tiny(model_type, tmp_path, original)
    cls = transformers.AutoModelForImageTextToText if model_type in MULTIMODAL else AutoModelForCausalLM
    assert_same_model(qfs.from_pretrained(folder, cls, dtype="bfloat16"), cls.from_pretrained(folder, dtype="bfloat16"))


OWN_CODE = """
import transformers

class OwnConfig(transformers.LlamaConfig):
    model_type = "own"

class OwnModel(transformers.LlamaForCausalLM):
    config_class = OwnConfig
"""


def test_a_models_own_code_runs_only_when_trusted(original, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = save_tiny("llama", tmp_path / "model", original)
    (folder / "own.py").write_text(OWN_CODE)
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    with pytest.raises(ValueError, match="trust_remote_code"):
        qfs.from_pretrained(folder, AutoModelForCausalLM)
    model = qfs.from_pretrained(folder, AutoModelForCausalLM, trust_remote_code=True)
    assert type(model).__name__ == "OwnModel"
    assert torch.equal(model.lm_head.weight, qfs.open(folder)["lm_head.weight"].torch())


PEAK_OVER_MODEL = """
import sys, qfs, transformers
def resident(field):
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0]) * 1024
qfs.from_pretrained(sys.argv[1])  # for the imports
before = resident("VmRSS")
open("/proc/self/clear_refs", "w").write("5")
model = qfs.from_pretrained(sys.argv[2], dtype="float32")
print((resident("VmHWM") - before) / model.get_memory_footprint())
"""


@pytest.mark.parametrize("label", ["gguf", "experts"])
def test_loading_holds_little_beside_the_model(label, quantized, original, tmp_path):
    tiny, source = save_tiny("qwen3_moe", tmp_path / "tiny", original), quantized
    if label == "experts":
        # A layer's experts pass 32 MiB, as in any real model. Below that, malloc keeps torch's own temporaries.
        sizes = {"hidden_size": 512, "moe_intermediate_size": 512, "num_experts": 40, "num_hidden_layers": 12}
        config, source = AutoConfig.for_model("qwen3_moe", vocab_size=1000, **sizes), tmp_path / "experts"
        AutoModelForCausalLM.from_config(config, dtype="bfloat16").save_pretrained(source)
    ratio = float(subprocess.check_output([sys.executable, "-c", PEAK_OVER_MODEL, tiny, source]))
    print(f"{label}: {ratio:.2f} times the model")
    assert 0.9 < ratio < 1.25


GENERATE = """
import qfs, transformers
model = qfs.from_pretrained("smollm2-Q4_K_M.gguf", transformers.AutoModelForCausalLM)
tokenizer = qfs.from_pretrained("smollm2-Q4_K_M.gguf", transformers.AutoTokenizer)
ids = model.generate(**tokenizer("The capital of France is", return_tensors="pt"), max_new_tokens=2)
print(tokenizer.decode(ids[0]))
"""


@needs_root
@pytest.mark.parametrize("way", WAYS)
def test_a_new_user_who_cannot_mount_generates_text(way, quantized):
    with installed(way, "--system-site-packages") as (home, run):
        shutil.copy(quantized, home)
        assert run("python", "-c", GENERATE) == "The capital of France is Paris.\n"
