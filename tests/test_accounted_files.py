"""What is no copy of the model is named, what is missing from it is noticed, and good models stay quiet."""

import numpy as np
import pytest

from support.containers import write_json, write_model, write_safetensors
from support.described import describe, warnings_of
from support.hub import as_cache_entry
from support.mounting import run_qfs

ONES = np.ones((2, 2), np.float32)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"")


def write_pipeline(folder, *others):
    write_json(folder / "model_index.json", {name: ["diffusers", "A"] for name in ("unet", *others)})
    write_model(folder / "unet", {"w": ONES}, {})
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "model_head.bin", "model_vocoder.pt", "model_vocoder.onnx", "model-ema.ckpt", "pytorch_model_v_head.bin",
        "vae.fp16.safetensors", "speech_tokenizer.bin", "model_head.pkl",
    ],
)  # fmt: skip
def test_weights_with_a_name_like_a_copy_are_named(name, tmp_path):
    touch(write_model(tmp_path, {"w": ONES}), name)
    [(code, message)] = warnings_of(tmp_path)
    assert code == "unused_weights" and name in message


def test_conversions_and_other_precisions_are_quiet(tmp_path):
    touch(
        write_model(tmp_path, {"w": ONES}),
        "openvino_model.bin", "ggml-model.bin", "ggml-model-q4_0.bin", "onnx_fp16/model.onnx", "model_q4f16.onnx",
        "model_qint8_avx512_vnni.onnx", "decoder_model_merged.onnx", "model.fp16-00001-of-00002.safetensors",
        "model-00001-of-00002.bf16.safetensors", "diffusion_pytorch_model.non_ema.bin", "openvino_detokenizer.bin",
        "label_encoder.pkl", "random_states_0.pkl",
    )  # fmt: skip
    assert warnings_of(tmp_path) == []


def test_another_precision_of_a_file_with_its_own_name_is_quiet(tmp_path):
    write_json(tmp_path / "model.safetensors.index.json", {"weight_map": {"w": "vae.safetensors"}})
    write_safetensors(tmp_path / "vae.safetensors", {"w": ONES})
    touch(tmp_path, "vae.fp16.safetensors", "vae_int8.onnx")
    assert warnings_of(tmp_path) == []


@pytest.mark.parametrize("name", ["pytorch_lora_weights.safetensors", "learned_embeds.safetensors"])
def test_an_addition_to_a_pipeline_is_named(name, tmp_path):
    touch(write_pipeline(tmp_path), "v1-5-pruned-emaonly.ckpt", "unet/openvino_model.bin", name)
    [(code, message)] = warnings_of(tmp_path)
    assert code == "unused_weights" and name in message


def test_a_component_without_weights_keeps_its_config(tmp_path):
    source = write_pipeline(tmp_path / "m", "guider")
    write_json(source / "guider/guider_config.json", {"guidance_scale": 6})
    run_qfs("export", source, tmp_path / "out")
    name = "guider/guider_config.json"
    assert (tmp_path / "out" / name).read_bytes() == (source / name).read_bytes()


def test_a_job_on_the_tensors_alone_names_the_weights_of_a_module(tmp_path):
    for name, value in ("a", 1), ("b", np.nan):
        write_json(write_model(tmp_path / name, {"w": ONES}, {}) / "modules.json", [])
        write_model(tmp_path / name / "2_Dense", {"w": value * ONES}, {})
    a, b = tmp_path / "a", tmp_path / "b"
    assert "\n2_Dense/model.safetensors " in run_qfs("diff", a, b, status=1).stdout
    assert run_qfs("diff", b, b).stdout == "0 different, 2 identical, 0 on one side only\n"
    assert "2_Dense/model.safetensors" in run_qfs("verify", b).stderr
    for number, flags in enumerate([["--names", "stored"], ["--only", "w"], ["--single-file"]]):
        assert "2_Dense/model.safetensors" in run_qfs("export", b, tmp_path / str(number), *flags).stderr
    assert run_qfs("export", b, tmp_path / "whole").stderr == ""


def write_stacks(folder, lengths, config):
    tensors = {f"{prefix}.{number}.weight": ONES for prefix, length in lengths.items() for number in range(length)}
    return write_model(folder, tensors or {"model.embed_tokens.weight": ONES}, {"model_type": "a"} | config)


THREE = {"num_hidden_layers": 3}
# The stack that loses a block, the config, and the other stacks.
STACKS = {
    "opt": ("model.decoder.layers", THREE, {}),
    "chatglm": ("transformer.encoder.layers", {"num_layers": 3, "auto_map": {}}, {}),
    "internvl": ("language_model.model.layers", {"llm_config": THREE, "auto_map": {}}, {}),
    "nemotron_h": ("backbone.layers", {"layers_block_type": ["mamba", "mlp", "mamba"]}, {}),
    "rwkv": ("rwkv.blocks", THREE, {}),
    "t5gemma": ("model.decoder.layers", {"encoder": THREE, "decoder": THREE}, {"model.encoder.layers": 3}),
    "tower": ("vision_tower.transformer.layers", {"vision_config": THREE}, {"model.layers": 3}),
    "nested": ("thinker.model.layers", {"thinker_config": {"text_config": THREE}}, {"thinker.visual.blocks": 3}),
    "float": ("model.layers", {"num_hidden_layers": 3.0}, {}),
    "stray key": ("model.layers", THREE | {"num_layers": 1}, {}),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_missing_block_is_noticed(name, tmp_path):
    prefix, config, others = STACKS[name]
    assert "path" in describe(write_stacks(tmp_path / "whole", others | {prefix: 3}, config))["checkpoint"]
    part = write_stacks(tmp_path / "part", others | {prefix: 2}, config)
    assert f"{prefix}.2 has no tensors" in describe(part)["checkpoint"]["error"]


def test_an_embedding_alone_is_no_model(tmp_path):
    assert "none has tensors" in describe(write_stacks(tmp_path, {}, THREE))["checkpoint"]["error"]


WHOLE = {
    "dory": ({"backbone.layers": 2}, {"model_type": "dory", "num_hidden_layers": 4}),
    "stray key": ({"model.layers": 3}, THREE | {"num_layers": 12}),
    "longcat": ({"model.layers": 2}, {"num_hidden_layers": 4, "num_layers": 2}),
    "a decoder alone": ({"model.decoder.layers": 2}, {"num_hidden_layers": 32, "decoder_layers": 2}),
    "no tower": ({"model.layers": 3}, {"text_config": THREE, "vision_config": THREE}),
    "a tower cut by its code": ({"vision_tower.layers": 2}, {"vision_config": THREE, "auto_map": {}}),
    "yolos": ({"vit.encoder.layer": 3, "bbox_predictor.layers": 2}, THREE),
    "a draft": ({}, {"num_hidden_layers": 1}),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_model_has_a_checkpoint_however_it_counts(name, tmp_path):
    assert "path" in describe(write_stacks(tmp_path, *WHOLE[name]))["checkpoint"]


@pytest.mark.parametrize("name", ["mlp.experts.gate_up_proj", "attn.in_proj_weight", "lstm.weight_ih_l0"])
def test_integer_codes_do_not_pass_for_a_weight_of_another_name(name, tmp_path):
    write_model(tmp_path, {name: np.ones((2, 4, 4), np.int8)})
    assert [code for code, _ in warnings_of(tmp_path)] == ["unknown_codes"]
    assert name in describe(tmp_path)["checkpoint"]["error"]


@pytest.mark.parametrize("child", ["Plora_A.weight", "Plora_B.weight", "layernorm.weight"])
def test_a_layer_inside_a_quantized_one_leaves_it_readable(child, tmp_path):
    tensors = {
        "wqkv.qweight": np.full((4, 32), 0x33333333, np.int32),
        "wqkv.qzeros": np.full((1, 4), 0x77777777, np.int32),
        "wqkv.scales": np.ones((1, 32), np.float16),
        f"wqkv.{child}": ONES,
    }
    write_model(tmp_path, tensors, {"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 32}})
    values = run_qfs("cat", tmp_path, "wqkv.weight", "--dtype", "fp32", text=False).stdout
    assert values == np.full((32, 32), 3 - 8, np.float32).tobytes()
    assert "path" in describe(tmp_path)["checkpoint"]


def test_a_snapshot_takes_its_own_revision_only(tmp_path):
    as_cache_entry(write_model(tmp_path / "1", {"w": ONES}), tmp_path / "hub", "org/m", "main", "c1")
    as_cache_entry(write_model(tmp_path / "2", {"w": 2 * ONES}), tmp_path / "hub", "org/m", "v2", "c2")
    entry = tmp_path / "hub/models--org--m"
    for source in entry / "snapshots/c2", entry / "snapshots/c2/model.safetensors":
        for revision in "v2", "c2":
            assert run_qfs("cat", source, "w", "-o", f"revision={revision}", text=False).stdout == (2 * ONES).tobytes()
        for revision in "main", "c1", "c":
            assert f"revision={revision}" in run_qfs("ls", source, "-o", f"revision={revision}", status=1).stderr
    run_qfs("ls", entry / "snapshots/c1", "-o", "revision=main")
    (entry / "refs/main").unlink()
    run_qfs("ls", entry / "snapshots/c2", "-o", "revision=main")


@pytest.mark.parametrize("name, status", [("enc.learned_mask", 1), ("enc.mask", 1), ("blocks.1.attn_mask", 0)])
def test_only_an_attention_mask_may_overflow(name, status, tmp_path):
    source = write_model(tmp_path / "m", {name: -1e9 * ONES})
    result = run_qfs("export", source, tmp_path / "out", "--dtype", "fp16", status=status)
    assert (name in result.stderr) == bool(status)
