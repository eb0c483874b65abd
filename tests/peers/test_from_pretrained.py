"""from_pretrained loads the weights that were asked for, whole and unrounded, or says why not."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

import qfs
from support.gguf_file import random_tensor
from support.hub import as_cache_entry
from support.mounting import run_qfs
from support.tiny_gguf import SHAPES, write_llama

FINE = float(np.float32(1.001))


def save_llama(folder, value, cls=transformers.LlamaForCausalLM, lacking=()):
    """Every weight is `value`, and the config names no dtype."""
    config = transformers.LlamaConfig(
        vocab_size=16, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
    )
    cls(config).save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    kept = {name: np.full_like(tensor, value) for name, tensor in tensors.items() if name not in lacking}
    save_file(kept, folder / "model.safetensors")
    settings = json.loads((folder / "config.json").read_text())
    del settings["dtype"]
    (folder / "config.json").write_text(json.dumps(settings))
    return folder


def value_of(source, **arguments):
    return qfs.from_pretrained(source, AutoModelForCausalLM, **arguments).model.norm.weight[0].item()


def test_revision_and_cache_dir(tmp_path):
    as_cache_entry(save_llama(tmp_path / "1", 1), tmp_path / "hub", "org/m")
    as_cache_entry(save_llama(tmp_path / "2", 2), tmp_path / "hub", "org/m", "v2", "c2")
    assert [value_of("org/m", cache_dir=tmp_path / "hub", revision=name) for name in (None, "v2", "c2")] == [1, 2, 2]
    with pytest.raises(qfs.NotFoundError, match="revision=v3"):
        value_of("org/m", cache_dir=tmp_path / "hub", revision="v3")


def test_gguf_file_chooses_that_file(tmp_path):
    (save_llama(tmp_path, 1) / "small").mkdir()
    write_llama(tmp_path / "small", changes={"output_norm.weight": np.full(256, 3, np.float32)})
    assert (
        value_of(tmp_path, gguf_file="small/m.gguf") == value_of(tmp_path, subfolder="small", gguf_file="m.gguf") == 3
    )
    with pytest.raises(qfs.NotFoundError, match="other.gguf"):
        value_of(tmp_path, gguf_file="other.gguf")


@pytest.mark.parametrize(
    "arguments",
    [
        {"subfolder": "draft"},
        {"state_dict": {"a": 1}},
        {"adapter_kwargs": {"a": 1}},
        {"force_download": True},
        {"variant": "fp16"},
    ],
    ids=str,
)
def test_an_argument_that_cannot_have_its_effect_is_refused(arguments, tmp_path):
    with pytest.raises(qfs.MisuseError, match=f"{next(iter(arguments))}="):
        value_of(save_llama(tmp_path, 1), **arguments)


def test_an_f32_model_stays_f32(tmp_path):
    assert value_of(save_llama(tmp_path, FINE)) == FINE
    assert value_of(tmp_path, dtype="bfloat16") == 1


@pytest.mark.parametrize(("norm", "dtype"), [(1.5, torch.bfloat16), (1 + 2**-10, torch.float16), (FINE, torch.float32)])
def test_a_quantized_model_has_the_narrowest_dtype_that_holds_its_plain_weights(norm, dtype, tmp_path, rng):
    tensors = {f"{name}.weight": np.full(shape, norm, np.float32) for name, shape in SHAPES.items()}
    write_llama(tmp_path, changes=tensors | {"blk.0.attn_v.weight": random_tensor("q8_0", (128, 256), rng)[0]})
    model = qfs.from_pretrained(tmp_path / "m.gguf")
    assert (model.dtype, model.config.dtype, model.model.norm.weight[0].item()) == (dtype, dtype, norm)


@pytest.mark.parametrize("name", ["lm_head.weight", "model.layers.0.mlp.up_proj.weight"])
def test_a_weight_that_would_be_made_up_is_refused(name, tmp_path):
    with pytest.raises(qfs.DamagedError, match=name):
        value_of(save_llama(tmp_path, 1, lacking=[name]))


def test_a_new_task_head_may_be_made_up_but_not_the_body(tmp_path):
    whole = save_llama(tmp_path / "whole", 1)
    _, report = qfs.from_pretrained(whole, AutoModelForSequenceClassification, output_loading_info=True)
    assert set(report["missing_keys"]) == {"score.weight"}
    assert value_of(save_llama(tmp_path / "bare", 2, transformers.LlamaModel)) == 2
    part = save_llama(tmp_path / "part", 1, lacking=["model.norm.weight"])
    for cls in AutoModelForSequenceClassification, AutoModel:
        with pytest.raises(qfs.DamagedError, match="norm.weight"):
            qfs.from_pretrained(part, cls)


def test_safe_open_refuses_a_misspelt_device(tmp_path):
    with pytest.raises(qfs.MisuseError, match="gpu"):
        qfs.safe_open(save_llama(tmp_path, 1), "pt", device="gpu")


@pytest.mark.parametrize("flags", [[], ["--shard-size", "4K"]], ids=["whole", "shards"])
def test_diffusers_loads_an_export(flags, tmp_path):
    from diffusers import AutoencoderKL

    saved = AutoencoderKL(block_out_channels=(8,), norm_num_groups=2)
    saved.save_pretrained(tmp_path / "m")
    run_qfs("export", tmp_path / "m", tmp_path / "out", *flags)
    loaded = AutoencoderKL.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), rtol=0, atol=0)
