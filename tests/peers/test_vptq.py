"""transformers loads a mounted VPTQ model as an ordinary dense one, without the vptq library."""

import importlib.util

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, Qwen2Config

from models.vptq import config_for, decode_with_numpy, random_layer
from support.containers import write_model
from support.mounting import mounted

SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def write_quantized(folder, model, layout, rng):
    """Stores the model with random VPTQ layers, and gives it their weights as numpy decodes them."""
    tensors = {name: parameter.detach().numpy() for name, parameter in model.named_parameters()}
    linears = {name: module for name, module in model.named_modules() if name.endswith("_proj")}
    entries = {}
    for name, linear in linears.items():
        bias = linear.bias is not None
        entries[name], parts = random_layer(rng, name, *linear.weight.shape, outliers=4, bias=bias, floats="F32")
        del tensors[f"{name}.weight"]
        tensors |= parts
    write_model(folder, tensors, model.config.to_diff_dict() | layout(entries), shards=2)
    for name, linear in linears.items():
        linear.weight.data = torch.tensor(decode_with_numpy(folder, name))
        if linear.bias is not None:
            linear.bias.data = torch.tensor(tensors[f"{name}.bias"])


@pytest.mark.parametrize(
    "config, layout",
    [
        (Qwen2Config(**SIZES), lambda entries: {"quant_config": entries}),
        (LlamaConfig(**SIZES, tie_word_embeddings=True), config_for),
    ],
    ids=["qwen2", "llama"],
)
def test_logits_equal_a_dense_model(tmp_path, rng, config, layout):
    assert importlib.util.find_spec("vptq") is None
    torch.manual_seed(0)
    reference = AutoModelForCausalLM.from_config(config).eval()
    write_quantized(tmp_path, reference, layout, rng)
    tokens = torch.randint(SIZES["vocab_size"], (2, 16))
    with mounted(tmp_path) as mount, torch.no_grad():
        model, report = AutoModelForCausalLM.from_pretrained(mount / "checkpoint/fp32", output_loading_info=True)
        assert not any(report[kind] for kind in ("missing_keys", "unexpected_keys", "mismatched_keys")), report
        assert torch.equal(model(tokens).logits, reference(tokens).logits)
