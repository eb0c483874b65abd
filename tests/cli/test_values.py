"""No value is lost or changed unless the user asked for it, and then not in silence."""

import json

import numpy as np
import pytest

from support.containers import Typed, read_checkpoint, read_header, write_model
from support.gguf_file import random_tensor
from support.mounting import run_qfs
from support.tiny_gguf import write_llama

FINE = np.full((4, 4), 1.001, np.float32)
BF16 = Typed("BF16", np.full((16, 16), 0x3F80, np.uint16))


def exported_dtypes(source, folder, *flags):
    assert run_qfs("export", source, folder, *flags).stderr == ""
    header = read_header(folder / "model.safetensors")[0]
    return {name: entry["dtype"] for name, entry in header.items() if name != "__metadata__"}


@pytest.mark.parametrize(
    ("tensors", "config", "dtypes", "named"),
    [
        ({"a": FINE}, {}, ["F32"], "float32"),
        ({"a": FINE.astype("f2")}, {}, ["F16"], "float16"),
        ({"a": FINE.astype("f8")}, {}, ["F64"], "float32"),
        ({"a": BF16, "b": FINE}, {}, ["BF16", "F32"], "bfloat16"),
        ({"a": BF16, "b": FINE}, {"dtype": "bfloat16"}, ["BF16", "F32"], "bfloat16"),
        ({"a": BF16}, {"dtype": "float16"}, ["BF16"], "float16"),
        ({"a": BF16}, {"dtype": "float32"}, ["F32"], "float32"),
        ({"a": Typed("F8_E4M3", np.ones(4, np.uint8))}, {}, ["BF16"], "bfloat16"),
    ],
)
def test_the_default_dtype_rounds_no_plain_tensor(tensors, config, dtypes, named, tmp_path):
    source = write_model(tmp_path / "m", tensors, config)
    assert exported_dtypes(source, tmp_path / "out") == dict(zip(tensors, dtypes, strict=True))
    assert json.loads((tmp_path / "out/config.json").read_text())["dtype"] == named
    run_qfs("diff", source, tmp_path / "out")
    assert set(exported_dtypes(source, tmp_path / "asked", "--dtype", "bf16").values()) == {"BF16"}


def test_quantized_tensors_are_bf16_beside_exact_plain_ones(tmp_path, rng):
    write_llama(tmp_path, changes={"blk.0.attn_v.weight": random_tensor("q8_0", (128, 256), rng)[0]})
    dtypes = exported_dtypes(tmp_path / "m.gguf", tmp_path / "out")
    assert dtypes.pop("model.layers.0.self_attn.v_proj.weight") == "BF16"
    assert set(dtypes.values()) == {"F32"}


def test_a_config_of_diffusers_gains_no_key(tmp_path):
    config = {"_class_name": "FluxTransformer2DModel", "in_channels": 8}
    run_qfs("export", write_model(tmp_path / "m", {"w": FINE}, config), tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text()) == config


def with_outlier(value, dtype=np.float32):
    values = np.ones((600, 600), dtype)
    values[599, 590] = value
    return values


@pytest.mark.parametrize(
    ("values", "dtype", "remedy"),
    [
        (with_outlier(-65520), "fp16", "bf16"),
        (with_outlier(3.4e38), "bf16", "fp32"),
        (with_outlier(1e39, np.float64), "fp32", "keep"),
    ],
)
def test_an_overflow_fails_an_export_and_warns_in_cat(values, dtype, remedy, tmp_path):
    source, out = write_model(tmp_path / "m", {"a": FINE, "outlier.weight": values}, {}), tmp_path / "out"
    for flags in ["--shard-size", "1K"], ["--single-file"]:
        target = out / "one.safetensors" if flags == ["--single-file"] else out
        message = run_qfs("export", source, target, "--dtype", dtype, *flags, status=1).stderr
        assert "outlier.weight" in message and f"--dtype {remedy}" in message
        assert not list(out.glob("*"))
    run_qfs("export", source, out, "--dtype", remedy)
    assert (
        b": 1 of its finite values overflow"
        in run_qfs("cat", source, "outlier.weight", "--dtype", dtype, text=False).stderr
    )


def test_a_quantized_tensor_can_overflow_the_configs_dtype(tmp_path):
    parts = {"w.weight": Typed("F8_E4M3", np.full((1, 1), 0x7E, np.uint8)), "w.weight_scale_inv": np.float32([[0.1]])}
    parts |= {"x.weight": parts["w.weight"], "x.weight_scale_inv": np.float32([[200]])}
    source = write_model(tmp_path / "m", parts, {"dtype": "float16", "quantization_config": {"quant_method": "fp8"}})
    assert "x.weight" in run_qfs("export", source, tmp_path / "out", status=1).stderr


def test_masks_and_stored_infinities_are_no_overflow(tmp_path):
    tensors = {"h.0.attn.masked_bias": np.float32([-1e9]), "a": np.float32([np.inf, np.nan, 65519, -np.inf])}
    source = write_model(tmp_path / "m", tensors)
    assert run_qfs("export", source, tmp_path / "out", "--dtype", "fp16").stderr == ""
    assert read_checkpoint(tmp_path / "out")["h.0.attn.masked_bias"] == -np.inf
    assert run_qfs("cat", source, "a", "--dtype", "fp16", text=False).stderr == b""


def test_diff_sees_the_last_bits_of_f64(tmp_path):
    a, b = (
        write_model(tmp_path / name, {"w": np.float64([1, 1 + error])}) for name, error in [("a", 0), ("b", 2**-40)]
    )
    report = json.loads(run_qfs("diff", a, b, "--json", "--html", tmp_path / "r.html", status=1).stdout)
    assert report["tensors"][0]["max_error"] == 2**-40


def test_diff_pairs_names_that_differ_by_the_prefix_of_a_base_model(tmp_path):
    bare = {"wte.weight": FINE, "h.0.ln_1.weight": FINE}
    saved = {f"transformer.{name}": values for name, values in bare.items()}
    sides = [write_model(tmp_path / "bare", bare), write_model(tmp_path / "saved", saved | {"lm_head.weight": FINE})]
    for order in sides, sides[::-1]:
        report = json.loads(run_qfs("diff", *order, "--json", status=1).stdout)
        assert len(report["tensors"]) == 2 and report["only_in_a"] + report["only_in_b"] == ["lm_head.weight"]
    two = write_model(tmp_path / "two", {f"{part}.{name}": FINE for part in ("a", "b") for name in bare})
    assert json.loads(run_qfs("diff", sides[0], two, "--json", status=1).stdout)["tensors"] == []


def test_each_glob_of_diff_must_match(tmp_path):
    write_llama(tmp_path)
    run_qfs("export", tmp_path / "m.gguf", tmp_path / "out")
    sides = tmp_path / "out", tmp_path / "m.gguf"
    run_qfs("diff", *sides, "--only", "model.layers.0.*")
    message = run_qfs("diff", *sides, "--only", "model.layers.0.*", "--only", "blk.0.*", status=1).stderr
    assert "no tensor matches blk.0.*" in message and "checkpoint names" in message
