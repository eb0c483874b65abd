"""Codes are never shown as weights, whether the config is unknown, missing or wrong."""

import json

import numpy as np
import pytest

from models.hf import LAYERS
from support.containers import Typed, write_json, write_model, write_safetensors
from support.library import assert_refused, opened

F16, I8, U8, I16, I32, U32, I64 = (np.ones((4, 4), dtype) for dtype in ("f2", "i1", "u1", "i2", "i4", "u4", "i8"))
FP8 = Typed("F8_E4M3", U8)
DENSE = {"a.weight": F16}


@pytest.mark.parametrize("method", ["marlin", "eetq", "higgs", "spqr", "fp_quant", "quip"])
def test_unknown_method_is_named(method, tmp_path):
    write_model(tmp_path, DENSE, {"quantization_config": {"quant_method": method}})
    assert_refused(tmp_path, "config.json", f'"{method}"')


@pytest.mark.parametrize("method", ["gptq", "exl3", "aqlm", "hqq", "modelopt", "torchao", "fbgemm_fp8", "quark"])
def test_a_known_method_shows_dense_modules_and_no_bare_codes(method, tmp_path):
    config = {
        "quantization_config": {"quant_method": method} | ({"bits": 4, "group_size": 8} if method == "gptq" else {})
    }
    with opened(write_model(tmp_path, DENSE, config)) as model:
        assert model.manifest["tensors"]["a.weight"]["encoding"] == "f16"
    assert_refused(write_model(tmp_path, {"a.weight": FP8 if "fp8" in method else I8}, config), "a.weight")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"text_config": {"quantization_config": {"quant_method": "eetq"}}}, ["text_config", "eetq"]),
        ({"a": [{"llm_config": {"quantization_config": {"quant_method": "gptq"}}}]}, ["llm_config", "gptq"]),
        ({"compression_config": {"format": "sparse-bitmask"}}, ["compression_config", "sparse-bitmask"]),
        ({"vision_config": {"quantization": {"bits": 4}}}, ["vision_config", "quant_method"]),
        ({"quantization_config": {"quant_method": 4}}, ["quant_method"]),
        ({"quantization_config": "int4"}, ["int4"]),
    ],
)
def test_declared_anywhere_in_the_config(config, words, tmp_path):
    assert_refused(write_model(tmp_path, DENSE, config), *words)


@pytest.mark.parametrize(
    ("file", "content", "word"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4_SVD"}}, "NVFP4_SVD"),
        ("quantization_map.json", {"a": {"weights": "qint4"}}, "quanto"),
        ("quantization_config.json", {"quant_method": "exl3"}, "exl3"),
        ("quantize_config.json", {"quant_method": "qqq"}, "qqq"),
    ],
)
def test_declared_in_a_side_file(file, content, word, tmp_path):
    write_json(tmp_path / file, content)
    assert_refused(write_model(tmp_path, DENSE, {}), file, word)


@pytest.mark.parametrize(
    ("key", "text", "word"),
    [
        ("quantization_config", json.dumps({"method": "svdquant"}), "svdquant"),
        ("quantization_config", "not JSON", "quant_method"),
        ("_quantization_metadata", "{}", "ComfyUI"),
    ],
)
def test_declared_in_the_header(key, text, word, tmp_path):
    assert_refused(write_safetensors(tmp_path / "x.safetensors", DENSE, {key: text}), "metadata", word)


UNDECLARED = [
    ("Nunchaku", {"a.qweight": I8, "a.wscales": F16}),
    ("GPTQ", {"a.qweight": I32, "a.scales": F16}),
    ("Marlin", {"a.B": I32, "a.s": F16}),
    ("MLX", {"a.weight": U32, "a.scales": F16, "a.biases": F16}),
    ("compressed-tensors", {"a.weight_packed": I32}),
    ("compressed-tensors", {"a.compressed": F16, "a.bitmask": U8}),
    ("FP8", {"a.weight": FP8, "a.weight_scale_inv": F16}),
    ("bitsandbytes", {"a.weight": F16, "a.weight.absmax": F16, "a.weight.quant_map": F16}),
    ("MXFP4", {"a.down_proj_blocks": U8, "a.down_proj_scales": U8}),
    ("VPTQ", {"a.indices": I32, "a.centroids.weight": F16}),
    ("EXL2", {"a.q_weight": I32, "a.q_scale": I32}),
    ("EXL3", {"a.trellis": I16, "a.suh": F16}),
    ("AQLM", {"a.codes": I16, "a.codebooks": F16}),
    ("HQQ", {"a.W_q": F16, "a.scale": F16}),
    ("ModelOpt", {"a.weight": U8, "a.weight_scale": FP8, "a.weight_scale_2": F16}),
    ("a.scale_weight", {"a.weight": FP8, "a.scale_weight": F16}),
    ("torchao", {"a._weight_qdata": I8, "a._weight_scale": F16}),
    ("quanto", {"a.weight._data": I8}),
    ("a.weight_scale", {"a.weight": I8, "a.weight_scale": F16}),
    ("a.scale", {"a.weight": FP8, "a.scale": F16}),
    ("a.qscale_weight", {"a.weight": FP8, "a.qscale_weight": F16}),
    ("a.w13_scales", {"a.w13": FP8, "a.w13_scales": F16}),
    ("a.kernel.scale", {"a.kernel": I8, "a.kernel.scale": F16}),
    ("weight_scale", {"weight": Typed("F4", U8), "weight_scale": F16}),
]


@pytest.mark.parametrize(("word", "tensors"), UNDECLARED, ids=[word for word, _ in UNDECLARED])
def test_parts_without_a_config(word, tensors, tmp_path):
    assert_refused(write_model(tmp_path, tensors, {"model_type": "llama"}), "model.safetensors", word)


@pytest.mark.parametrize("label", ["gptq4", "awq4", "compressed-int4", "compressed-fp8", "fp8-block", "gpt-oss-mxfp4"])
def test_parts_under_another_formats_config(label, tmp_path, rng):
    layer = LAYERS[label](256, 256, rng)
    for method in {"gptq", "awq", "compressed-tensors", "fp8", "bitsandbytes", "mxfp4"} - {
        layer.settings["quant_method"]
    }:
        config = {"quantization_config": {"quant_method": method, "bits": 4, "group_size": 128}}
        assert_refused(write_model(tmp_path, layer.tensors(), config), "up_proj")


def test_ordinary_tensors_raise_no_alarm(tmp_path):
    tensors = {
        "logit_scale": F16, "embeddings.position_ids": I64, "block.layer_scale": F16, "block.ls1.scale": F16,
        "attn.relative_position_index": I64, "attn.logit_scale": F16, "attn.bias": U8, "attn.scale": F16,
        "k_proj.weight": FP8, "k_proj.k_scale": F16, "unscaled.weight": FP8, "query_norm.scale": FP8,
        "norm.weight": F16, "norm.scale": F16, "scale_shift_table": F16, "upscale.weight": FP8,
        "ssm.B": F16, "ssm.s": F16, "attention.W_q": F16, "router.indices": I32, "quantizer.codebooks": F16,
    }  # fmt: skip
    config = {"quantization_config": None, "codec": {"quantization": {"codebook_size": 8}, "quantization_config": {}}}
    with opened(write_model(tmp_path, tensors, config)) as model:
        assert model.manifest["format"] == "safetensors"
        assert set(model.manifest["tensors"]) == set(tensors)
