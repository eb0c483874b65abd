"""UQFF 0.x: damaged blobs, and the recovery of names."""

import struct

import numpy as np
import pytest

from models import uqff
from models.uqff import MAKERS, blob, numbered_tensors, write_uqff
from support.checks import assert_identical, assert_tensors
from support.containers import read_checkpoint
from support.library import assert_refused, opened
from support.messages import assert_says
from support.mounting import mounted

HIDDEN, INNER, VOCABULARY = 4, 6, 10
QKV = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
LLAMA = [*QKV, "self_attn.o_proj", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
EXPERTS = [f"block_sparse_moe.experts.{expert}.w{number}" for expert in (0, 1) for number in (1, 2, 3)]
BLOCKS = dict.fromkeys(
    ["llama", "mistral", "qwen2", "qwen3", "smollm3", "gemma", "gemma2", "gemma3_text", "gemma3"], LLAMA
) | {
    "phi3": ["self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj"],
    "phi": [*QKV, "self_attn.dense", "mlp.fc1", "mlp.fc2"],
    "starcoder2": [*QKV, "self_attn.o_proj", "mlp.c_fc", "mlp.c_proj"],
    "mixtral": [*QKV, "self_attn.o_proj", "block_sparse_moe.gate", *EXPERTS],
}
OUTPUTS = (".o_proj", ".down_proj", ".dense", ".fc2", ".c_proj", ".w2")


def make_model(rng, model_type="llama", prefix=""):
    """The layers by name, in order, and the residual."""
    layers = {f"{prefix}lm_head": uqff.plain(rng, (VOCABULARY, HIDDEN))}
    residual = {f"{prefix}model.embed_tokens.weight": np.ones((VOCABULARY, HIDDEN), np.float32)}
    for block in range(2):
        residual[f"{prefix}model.layers.{block}.input_layernorm.weight"] = np.ones(HIDDEN, np.float32)
        for name in BLOCKS[model_type]:
            shape = (HIDDEN, INNER) if name.endswith(OUTPUTS) else (INNER, HIDDEN)
            layers[f"{prefix}model.layers.{block}.{name}"] = uqff.plain(rng, shape)
    return layers, residual


@pytest.mark.parametrize("model_type", BLOCKS)
def test_names_are_recovered(model_type, tmp_path, rng):
    layers, residual = make_model(rng, model_type, "language_model." if model_type == "gemma3" else "")
    write_uqff(tmp_path, numbered_tensors(layers.values()), residual, shards=2, model_type=model_type,
               num_local_experts=2)  # fmt: skip
    with opened(tmp_path) as model:
        assert_tensors(model, residual | {f"{name}.weight": layer.expected() for name, layer in layers.items()})
        assert "unnamed_layers" not in model.warning_codes


def test_the_checkpoint_has_the_recovered_names(tmp_path, rng):
    layers, residual = make_model(rng)
    with opened(write_uqff(tmp_path, numbered_tensors(layers.values()), residual)) as model:
        assert set(read_checkpoint(model.checkpoint())) == {*residual, *(f"{name}.weight" for name in layers)}


def assert_unnamed(folder, reason):
    with mounted(folder) as mount:
        (warning,) = mount.manifest["warnings"][:1]
        assert warning["code"] == "unnamed_layers"
        assert_says(warning["message"], reason, source=folder)
        assert "uqff.1.weight" in mount.manifest["tensors"]
        assert not any("proj" in name or "lm_head" in name for name in mount.manifest["tensors"])
        assert not (mount / "checkpoint").exists()


@pytest.mark.parametrize(
    ("number", "shape", "reason"),
    [
        ("0", (INNER, HIDDEN), "layer 0 has shape"),
        ("8", (HIDDEN, INNER), "layers.1.self_attn.q_proj"),
        ("14", (INNER, HIDDEN), "layers.1.mlp.down_proj"),
        ("15", (INNER, HIDDEN), "16 layers"),
    ],
)
def test_a_layer_that_does_not_fit_leaves_all_unnamed(number, shape, reason, tmp_path, rng):
    layers, residual = make_model(rng)
    write_uqff(tmp_path, numbered_tensors(layers.values()) | {number: blob(uqff.plain(rng, shape))}, residual)
    assert_unnamed(tmp_path, reason)


def test_a_gap_in_the_numbers_leaves_all_unnamed(tmp_path, rng):
    layers, residual = make_model(rng)
    tensors = numbered_tensors(layers.values())
    tensors["15"] = tensors.pop("14")
    assert_unnamed(write_uqff(tmp_path, tensors, residual), "layer 14 is missing")


@pytest.mark.parametrize(("model_type", "reason"), [("llava", '"llava"'), ("mixtral", "num_local_experts")])
def test_an_unknown_order_leaves_all_unnamed(model_type, reason, tmp_path, rng):
    layers, residual = make_model(rng)
    assert_unnamed(write_uqff(tmp_path, numbered_tensors(layers.values()), residual, model_type=model_type), reason)


@pytest.mark.parametrize("file", ["config.json", "residual.safetensors"])
def test_the_earliest_folders_mount_unnamed(file, tmp_path, rng):
    layers, residual = make_model(rng)
    (write_uqff(tmp_path, numbered_tensors(layers.values()), residual) / file).unlink()
    assert_unnamed(tmp_path, file)


@pytest.mark.parametrize("version", [0x000100, 0x000103, 0x000200])
def test_every_version_has_one_layout(version, tmp_path, rng):
    layer = uqff.ggml(rng, (2, 32))
    with opened(write_uqff(tmp_path, {"0": blob(layer, version)})) as model:
        assert_identical(model.tensor("uqff.0.weight"), layer.expected())


# An unquantized blob: version at 0, format at 4, has_bias at 5, then bytes at 6, dtype at 10 and rank at 14.
@pytest.mark.parametrize(
    ("offset", "data", "words"),
    [
        (0, struct.pack("<I", 0x000300), "version is 0.3"),
        (0, struct.pack("<I", 0x010000), "version is 1.0"),
        (4, b"\x07", "format is 7"),
        (5, b"\x01", "truncated"),
        (6, struct.pack("<I", 47), "47 bytes"),
        (10, struct.pack("<I", 10), "dtype code 10"),
        (10, struct.pack("<I", 8), "I16"),
        (14, struct.pack("<I", 2**32 - 1), "rank 4294967295"),
        (74, b"\x00", "fields end at 74"),
    ],
)
def test_damaged_fields_are_refused(offset, data, words, tmp_path, rng):
    damaged = bytearray(blob(uqff.plain(rng, (4, 6))))
    damaged[offset : offset + len(data)] = data
    write_uqff(tmp_path, {"0": np.frombuffer(damaged, np.uint8)})
    assert_refused(tmp_path, "quant-0.uqff", "tensor 0", words)


@pytest.mark.parametrize("encoding", ["q8_0", "hqq4", "fp8", "afq4", "f8q8", "mxfp4"])
def test_no_field_is_read_from_the_next_blob(encoding, tmp_path, rng):
    whole = blob(MAKERS[encoding](rng, (2, 64)))
    for length in (0, 5, 12, len(whole) // 2, len(whole) - 1):
        assert_refused(write_uqff(tmp_path, {"0": whole[:length], "1": whole}), "tensor 0", "truncated")


def test_a_blob_is_bytes(tmp_path):
    assert_refused(write_uqff(tmp_path, {"0": np.zeros(8, np.uint32)}), "tensor 0", "expected U8")
