"""A published model, quantized by bitsandbytes through transformers."""

import bitsandbytes as bnb
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from support.checks import assert_identical
from support.mounting import mounted
from support.torch_models import assert_models_text_like

SCHEMES = {
    "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True},
    "fp4": {"load_in_4bit": True, "bnb_4bit_quant_type": "fp4", "bnb_4bit_quant_storage": torch.bfloat16},
    "llm_int8": {"load_in_8bit": True},
}


@pytest.fixture(scope="module", params=SCHEMES)
def encoding(request):
    return request.param


@pytest.fixture(scope="module")
def quantized(encoding, original, workshop):
    folder = workshop / f"bitsandbytes-{encoding}"
    if not (folder / "done").exists():
        config = BitsAndBytesConfig(**SCHEMES[encoding])
        model = AutoModelForCausalLM.from_pretrained(original, quantization_config=config, device_map="cpu")
        model.save_pretrained(folder)
        (folder / "done").touch()
    return folder


def library_weight(stored, name):
    if stored[name].dtype == torch.int8:
        return bnb.functional.int8_vectorwise_dequant(stored[name], stored[name.removesuffix("weight") + "SCB"])
    parts = {key.removeprefix(f"{name}."): part for key, part in stored.items() if key.startswith(f"{name}.")}
    state = bnb.functional.QuantState.from_dict(parts, torch.device("cpu"))
    state.dtype = torch.float32
    return bnb.functional.dequantize_4bit(stored[name], state)


def test_equals_the_library(quantized, encoding):
    stored = load_file(quantized / "model.safetensors")
    with mounted(quantized) as mount:
        names = [name for name, entry in mount.manifest["tensors"].items() if entry["encoding"] == encoding]
        assert len(names) == 7 * 30
        for name in names:
            # Adding 0 drops the sign of zero: FP4's code 8 is +0 in the stored table, -0 in the library's kernel.
            assert_identical(mount.tensor(name) + 0, library_weight(stored, name).numpy() + 0, name)


def test_transformers_loads_the_checkpoint(quantized, original):
    with mounted(quantized) as mount:
        assert not mount.warning_codes
        assert_models_text_like(mount / "checkpoint/fp32", original)
