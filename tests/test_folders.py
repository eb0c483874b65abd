"""Every weights file of a folder is shown, harmless or named, and only a whole model has a checkpoint."""

import numpy as np
import pytest

from support.containers import read_checkpoint, write_json, write_model, write_safetensors
from support.described import describe, warnings_of
from support.gguf_file import write_gguf
from support.mounting import assert_refused, mounted, run_qfs
from support.torch_file import write_torch

ONES = np.ones((2, 2), np.float32)
HARMLESS = [
    "original/consolidated.00.pth", "original/model.safetensors", "onnx/model.onnx", "onnx/model_q4.onnx",
    "openvino/openvino_model.bin", "coreml/a.mlpackage/weights/weight.bin", "pytorch_model.bin", "model.onnx",
    "model.pt", "pytorch_model-00001-of-00002.bin", "model.fp16.safetensors", "consolidated.safetensors",
    "tf_model.h5", "flax_model.msgpack", "64.tflite", "training_args.bin", "optimizer.pt", "scheduler.pt",
    "rng_state_3.pth", "checkpoint-500/model.safetensors", "global_step5/mp_rank_00_model_states.pt",
    "tokenizer.bin", "assets/notes.json", "other.gguf.part",
]  # fmt: skip
UNUSED = {
    "extra.safetensors": "extra.safetensors",
    "mm_projector.bin": "mm_projector.bin",
    "reward_model.pt": "reward_model.pt",
    "speaker.onnx": "speaker.onnx",
    "head.safetensors.crdownload": "head.safetensors.crdownload is an unfinished download",
    "codec/model.safetensors": "the subfolder codec ",
    "draft/pytorch_model.bin": "the subfolder draft ",
    "parts/audio/codec/model.safetensors.zst": "the subfolder parts ",
}


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"")


def test_second_copies_and_training_state_are_quiet(tmp_path):
    touch(write_model(tmp_path, {"w": ONES}), *HARMLESS)
    assert warnings_of(tmp_path) == []


@pytest.mark.parametrize("name", UNUSED)
@pytest.mark.parametrize("kind", ["safetensors", "pytorch", "gguf"])
def test_other_weights_are_named(kind, name, tmp_path):
    if kind == "safetensors":
        file = write_model(tmp_path, {"w": ONES}) / "model.safetensors"
    elif kind == "pytorch":
        file = write_torch(tmp_path / "pytorch_model.bin", {"w": ONES})
    else:
        write_gguf(file := tmp_path / "m.gguf", {"w": ONES}, {})
    touch(tmp_path, name)
    if kind != "safetensors" and name == "extra.safetensors":
        # That file would be the model, unless the GGUF is chosen.
        if kind == "gguf":
            assert [code for code, _ in warnings_of(tmp_path, "variant=m")] == ["unused_weights"]
        return
    [(code, message)] = warnings_of(tmp_path)
    assert code == "unused_weights" and UNUSED[name] in message
    assert warnings_of(file) == []


def test_a_folder_of_variants_names_what_none_of_them_has(tmp_path):
    for name in "a", "b":
        write_gguf(tmp_path / f"{name}.gguf", {"w": ONES}, {})
    write_model(tmp_path / "codec", {"w": ONES})
    with mounted(tmp_path) as mount:
        assert mount.warning_codes == ["unused_weights"] and "subfolder codec" in mount.stderr


def test_the_modules_of_sentence_transformers_are_passed_on(tmp_path):
    source = write_model(tmp_path / "m", {"w": ONES}, {})
    write_json(source / "modules.json", [])
    dense = write_torch(source / "2_Dense/pytorch_model.bin", {"w": ONES})
    touch(write_model(source / "3_Dense", {"w": ONES}), "pytorch_model.bin")
    assert run_qfs("export", source, tmp_path / "out").stderr == ""
    assert (tmp_path / "out/2_Dense/pytorch_model.bin").read_bytes() == dense.read_bytes()
    assert [path.name for path in (tmp_path / "out/3_Dense").iterdir()] == ["model.safetensors"]


def test_a_base_in_pytorch_files_supplies_its_tensors(tmp_path):
    base = write_torch(tmp_path / "base/pytorch_model.bin", {"a": ONES, "b": 2 * ONES}).parent
    run_qfs("export", write_model(tmp_path / "m", {"a": ONES}), tmp_path / "out", "-o", f"base={base}")
    assert np.array_equal(read_checkpoint(tmp_path / "out")["b"], 2 * ONES)


@pytest.mark.parametrize(
    "pattern",
    ["model_{:05}-of-00003.safetensors", "unet-{:05}-of-00003.fp16.safetensors", "weights.{}_of_3.safetensors"],
)
@pytest.mark.parametrize("lost", [1, 2, 3])
def test_a_missing_shard_is_refused_whatever_its_name(pattern, lost, tmp_path):
    paths = [write_safetensors(tmp_path / pattern.format(n), {f"w{n}": ONES}) for n in (1, 2, 3)]
    assert describe(tmp_path)["tensors"] == describe(paths[1])["tensors"] == 3
    paths.pop(lost - 1).unlink()
    for source in tmp_path, paths[0]:
        assert pattern.format(lost) in run_qfs("info", source, status=1).stderr


@pytest.mark.parametrize("control", [".aria2", ".lftp-pget-status", ".st"])
@pytest.mark.parametrize("name", ["model.safetensors", "m.gguf", "Q4/m.gguf"])
def test_an_unfinished_download_is_refused(name, control, tmp_path):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    write_gguf(path, {"w": ONES}, {}) if name.endswith("gguf") else write_safetensors(path, {"w": ONES})
    assert describe(tmp_path)["tensors"] == 1
    touch(tmp_path, name + control)
    for source in tmp_path, path:
        assert_refused(source, "download is unfinished", control)


def test_loose_files_wait_for_one_that_is_still_coming(tmp_path):
    write_safetensors(tmp_path / "first.safetensors", {"w": ONES})
    touch(tmp_path, "second.safetensors.part")
    assert_refused(tmp_path, "download is unfinished", "second.safetensors.part")


STACKS = {
    "model.layers": {"num_hidden_layers": 3},
    "transformer.h": {"n_layer": 3},
    "model.language_model.layers": {"text_config": {"num_hidden_layers": 3}},
    "model.visual.blocks": {"vision_config": {"depth": 3}},
    "bert.encoder.layer": {"num_hidden_layers": 3},
    "model.decoder.layers": {"num_hidden_layers": 32, "decoder_layers": 3},
    "single_transformer_blocks": {"num_single_layers": 3},
}


@pytest.mark.parametrize("lost", [0, 2])
@pytest.mark.parametrize("prefix", STACKS)
def test_a_missing_block_withholds_the_checkpoint(prefix, lost, tmp_path):
    tensors = {f"{prefix}.{number}.weight": ONES for number in range(3)}
    whole = write_model(tmp_path / "whole", tensors, STACKS[prefix])
    del tensors[f"{prefix}.{lost}.weight"]
    part = write_model(tmp_path / "part", tensors, STACKS[prefix])
    assert f"{prefix}.{lost} has no tensors" in describe(part)["checkpoint"]["error"]
    assert run_qfs("cat", part, f"{prefix}.1.weight", text=False).stdout == ONES.tobytes()
    for source, *options in [whole], [part, f"base={whole}"], [whole, f"base={part}"]:
        assert "path" in describe(source, *options)["checkpoint"]


def test_blocks_that_were_pruned_are_not_missing(tmp_path):
    write_model(tmp_path, {"model.layers.1.weight": ONES}, {"num_hidden_layers": 2, "block_configs": [{}, {}]})
    assert "path" in describe(tmp_path)["checkpoint"]


@pytest.mark.parametrize("files", [[], ["README.md"], None], ids=["nothing", "a readme", "no tensors"])
def test_an_empty_component_withholds_the_checkpoint(files, tmp_path):
    write_json(tmp_path / "model_index.json", {"unet": ["diffusers", "A"], "vae": ["diffusers", "B"]})
    write_model(tmp_path / "unet", {"w": ONES}, {})
    (tmp_path / "vae").mkdir()
    touch(tmp_path / "vae", *files) if files is not None else write_model(tmp_path / "vae", {}, {})
    described = describe(tmp_path)
    assert described["tensors"] == 1 and "vae" in described["checkpoint"]["error"]


def test_a_manifest_of_rotations_withholds_the_checkpoint(tmp_path):
    write_json(write_model(tmp_path, {"w": ONES}) / "hadamard_packing.json", {"schema_version": 2})
    assert [code for code, _ in warnings_of(tmp_path)] == ["transformed_weights"]
    assert "hadamard_packing.json" in describe(tmp_path)["checkpoint"]["error"]


def test_integer_codes_do_not_pass_for_a_weight(tmp_path):
    mask = {"attn.bias": np.ones((2, 2), np.uint8)}
    assert warnings_of(write_model(tmp_path, mask)) == []
    write_model(tmp_path, mask | {"fc.weight": np.ones((2, 2), np.int8), "fc.step": ONES})
    assert [code for code, _ in warnings_of(tmp_path)] == ["unknown_codes"]
    assert "fc.weight" in describe(tmp_path)["checkpoint"]["error"]
