"""EXL3 and EXL2: each width, the way back to the original's tensors, and damage."""

import numpy as np
import pytest

from models.exllama import exl2, exl3, exl3_embedding
from support.checks import assert_tensors
from support.containers import write_json, write_model, write_safetensors
from support.layers import assert_decodes
from support.library import assert_refused, opened
from support.mounting import mounted
from support.numbers import pack_bits
from support.translations import assert_withheld

EXL3 = {"quantization_config": {"quant_method": "exl3"}}


@pytest.mark.parametrize("bits", [1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8])
def test_each_width_of_exl3(bits, tmp_path, rng):
    layer = exl3(256, 128, rng, bits, "mul1")
    assert_decodes(layer.write(tmp_path), layer)


@pytest.mark.parametrize("bits", [1, 3, 8])
def test_an_embedding_is_cut_to_the_hidden_size(bits, tmp_path, rng):
    layer = exl3_embedding(5, 512, rng, bits)
    assert_decodes(layer.write(tmp_path, hidden_size=300), layer._replace(expected=lambda: layer.expected()[:, :300]))


def test_signs_in_place_of_scales(tmp_path, rng):
    layer = exl3(128, 128, rng)
    inputs = layer.parts[".suh"]
    signs = layer.with_parts({".suh": None, ".su": pack_bits(inputs < 0, 1).view(np.int16)})
    assert_decodes(signs.write(tmp_path), layer._replace(expected=lambda: layer.expected() / np.abs(inputs)))


@pytest.mark.parametrize("make_layer", [exl3, exl2])
def test_padding_is_cut_only_where_the_config_fits(make_layer, tmp_path, rng):
    layer, bias = make_layer(128, 256, rng), np.arange(128, dtype=np.float16)
    for vocabulary, rows in ((100, 100), (500, 128)):
        layer.with_parts({".bias": bias}).write(tmp_path, module="lm_head", vocab_size=vocabulary, hidden_size=256)
        with opened(tmp_path) as model:
            assert_tensors(model, {"lm_head.weight": layer.expected()[:rows], "lm_head.bias": bias[:rows]}, 2e-6)


@pytest.mark.parametrize("size", [100.0, "100"])
def test_a_misspelt_size_does_not_leave_the_padding_in(size, tmp_path, rng):
    exl3(128, 128, rng).write(tmp_path, module="lm_head", vocab_size=size, hidden_size=128)
    assert_refused(tmp_path, "vocab_size", "an integer")


def test_phi3_is_fused_again(tmp_path, rng):
    gate, up = exl3(128, 128, rng, 3), exl3(128, 128, rng, 5)
    config = EXL3 | {"model_type": "phi3", "intermediate_size": 100, "hidden_size": 128}
    with opened(write_model(tmp_path, gate.tensors("mlp.gate_proj") | up.tensors("mlp.up_proj"), config)) as model:
        fused = np.vstack([gate.expected()[:100], up.expected()[:100]])
        assert_tensors(model, {"mlp.gate_up_proj.weight": fused}, 2e-6)
    assert_refused(write_model(tmp_path, gate.tensors("mlp.gate_proj"), config), "up_proj", "missing")


def test_slices_are_joined(tmp_path, rng):
    slices = [exl3(128, 128, rng) for _ in range(2)]
    tensors = slices[0].tensors("mlp.down_proj.slice.0") | slices[1].tensors("mlp.down_proj.slice.1")
    with opened(write_model(tmp_path, tensors, EXL3 | {"intermediate_size": 200})) as model:
        joined = np.hstack([piece.expected() for piece in slices])[:, :200]
        assert_tensors(model, {"mlp.down_proj.weight": joined}, 2e-6)
    assert_refused(write_model(tmp_path, tensors, EXL3 | {"intermediate_size": 300}), "256", "300")


@pytest.mark.parametrize(
    ("projection", "axis"), [("gate_proj", 0), ("up_proj", 0), ("down_proj", 1), ("w1", 0), ("w2", 1), ("w3", 0)]
)
def test_the_ranks_of_an_expert_are_joined(projection, axis, tmp_path, rng):
    module, slices = f"mlp.experts.0.{projection}", [exl3(128, 128, rng) for _ in range(2)]
    tensors = slices[0].tensors(f"{module}.rank0") | slices[1].tensors(f"{module}.rank1")
    config = EXL3 | {"moe_intermediate_size": 256, "hybrid_tr3_tail": {"tp": 2}}
    with opened(write_model(tmp_path, tensors, config)) as model:
        assert_tensors(model, {f"{module}.weight": np.concatenate([part.expected() for part in slices], axis)}, 2e-6)
        assert "hybrid_tr3_tail" not in (model.checkpoint() / "config.json").read_text()
    assert_refused(write_model(tmp_path, slices[0].tensors(f"{module}.rank0"), config), "128", "256")


@pytest.mark.parametrize("module", ["self_attn.q_proj.rank0", "mlp.experts.0.up_proj.rank1"])
def test_a_slice_that_cannot_be_joined_is_no_weight(module, tmp_path, rng):
    with opened(write_model(tmp_path, exl3(128, 128, rng).tensors(module), EXL3)) as model:
        assert model.warning_codes == ["transformed_weights"]
    assert_withheld(tmp_path, module)


def test_an_architecture_that_exl2_lays_out_anew_has_no_checkpoint(tmp_path, rng):
    with opened(exl2(32, 64, rng).write(tmp_path, model_type="gpt2")) as model:
        assert model.warning_codes == ["transformed_weights"]
    assert_withheld(tmp_path, "gpt2")


def test_exl2_beside_the_originals_index_and_without_a_label(tmp_path, rng):
    layer = exl2(32, 256, rng)
    write_safetensors(tmp_path / "output.safetensors", layer.tensors())
    write_json(tmp_path / "model.safetensors.index.json", {"weight_map": {"a": "model-00001-of-00002.safetensors"}})
    write_json(tmp_path / "config.json", {"model_type": "llama"})
    assert_decodes(tmp_path, layer)


@pytest.mark.parametrize(
    ("make_layer", "parts", "words"),
    [
        (exl3, {".mul1": np.array(1, np.int32)}, ["one codebook"]),
        (exl3, {".trellis": np.zeros((8, 8, 40), np.int16)}, ["[8, 8, 40]"]),
        (exl3, {".trellis": np.zeros((7, 8, 64), np.int16)}, ["[7, 8, 64]"]),
        (exl3, {".svh": np.ones(100, np.float16)}, ["svh", "[128]"]),
        (exl3, {".trellis": np.zeros((8, 65), np.int16)}, ["n-gram"]),
        (exl2, {".q_groups": np.int16([8, 0, 7, 8, 4, 14, 3, 18])}, ["group 1", "7 bits"]),
        (exl2, {".q_groups": np.int16([8, 0, 6, 8, 4, 8, 3, 18])}, ["group 1"]),
        (exl2, {".q_invperm": np.arange(100, dtype=np.int32)}, ["128 columns", "100"]),
    ],
)
def test_refusals(make_layer, parts, words, tmp_path, rng):
    assert_refused(make_layer(128, 128, rng).with_parts(parts).write(tmp_path), *words)


def test_a_position_past_the_columns_fails_the_read(tmp_path, rng):
    layer = exl2(32, 128, rng).with_parts({".q_invperm": np.arange(1, 129, dtype=np.int32)})
    with mounted(layer.write(tmp_path)) as mount, pytest.raises(OSError):
        mount.tensor(layer.name)
