"""Nunchaku's files come back under the names, and with the biases, of the diffusers model."""

import numpy as np
import pytest

from models.nunchaku import Linear, modulation, write
from support.checks import assert_tensors
from support.containers import write_model
from support.library import assert_refused
from support.mounting import mounted

DOUBLE, SINGLE = "transformer_blocks.3.", "single_transformer_blocks.0."


def assert_layers(source, layers):
    expected = {f"{name}.weight": weight for name, (weight, _) in layers.items()}
    with mounted(source) as mount:
        assert_tensors(mount, expected | {f"{name}.bias": bias for name, (_, bias) in layers.items()}, 2e-6)
        assert not mount.warning_codes


@pytest.mark.parametrize("nvfp4", [False, True])
def test_flux(nvfp4, tmp_path, rng):
    qkv = Linear(384, 128, rng, nvfp4, 16)
    down, first, second = (Linear(128, columns, rng, nvfp4) for columns in (256, 128, 384))
    six, three = modulation(96, 128, rng, 6), modulation(48, 128, rng, 3)
    modules = {DOUBLE + "qkv_proj": qkv, DOUBLE + "mlp_fc2": down, DOUBLE + "norm1.linear": six}
    modules |= {SINGLE + "out_proj": first, SINGLE + "mlp_fc2": second, SINGLE + "norm.linear": three}
    thirds = zip("qkv", np.split(qkv.weight(), 3), np.split(qkv.bias(), 3), strict=True)
    layers = {f"{DOUBLE}attn.to_{letter}": (weight, bias) for letter, weight, bias in thirds}
    layers[DOUBLE + "ff.net.2"] = down.weight(), down.bias(shifted=not nvfp4)
    layers[SINGLE + "proj_out"] = np.hstack([first.weight(), second.weight()]), first.bias() + second.bias(not nvfp4)
    layers |= {DOUBLE + "norm1.linear": six[1:], SINGLE + "norm.linear": three[1:]}
    assert_layers(write(tmp_path / "svdq.safetensors", modules), layers)


def test_z_image_has_its_feed_forward_in_halves(tmp_path, rng):
    layer = Linear(256, 128, rng)
    path = write(tmp_path / "z.safetensors", {"layers.0.feed_forward.net.0.proj": layer}, "ZImageTransformer2DModel")
    halves = zip(("w3", "w1"), np.split(layer.weight(), 2), np.split(layer.bias(), 2), strict=True)
    assert_layers(path, {f"layers.0.feed_forward.{name}": (weight, bias) for name, weight, bias in halves})


def test_lite_keeps_names_and_biases(tmp_path, rng):
    layer, name = Linear(128, 128, rng), DOUBLE + "ff.net.2"
    tensors = {f"{name}.{key}": part for key, part in layer.parts.items()}
    write_model(tmp_path, tensors, {"quantization_config": {"quant_method": "nunchaku_lite"}})
    assert_layers(tmp_path, {name: (layer.weight(), layer.bias())})


def test_refusals(tmp_path, rng):
    layer, path = Linear(128, 128, rng), tmp_path / "svdq.safetensors"
    assert_refused(write(path, {DOUBLE + "mlp_fc1": layer}, "SanaTransformer2DModel"), "SanaTransformer2DModel")
    assert_refused(write(path, {DOUBLE + "new_layer": layer}), "new_layer", "does not know")
    assert_refused(write(path, {SINGLE + "out_proj": layer}), "other half")
    assert_refused(write(path, {SINGLE + "mlp_fc2": layer}), "out_proj", "missing")
    assert_refused(write(path, {DOUBLE + "qkv_proj": layer}), "3 layers")
    del layer.parts["lora_up"]
    assert_refused(write(path, {DOUBLE + "mlp_fc1": layer}), "lora_up", "missing")


def test_a_repository_of_whole_models_has_variants(tmp_path, rng):
    for name in "int4", "fp4":
        write(tmp_path / f"svdq-{name}.safetensors", {DOUBLE + "mlp_fc1": Linear(128, 128, rng, name == "fp4")})
    with mounted(tmp_path) as mount:
        for name, encoding in (("int4", "nunchaku_int4"), ("fp4", "nunchaku_nvfp4")):
            tensors = mount.variant(f"svdq-{name}").manifest["tensors"]
            assert tensors[DOUBLE + "ff.net.0.proj.weight"]["encoding"] == encoding
