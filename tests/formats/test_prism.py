"""PrismML's rotation, in GGUF and MLX. A rotated GGUF file is held against a plain one of the original weights."""

import numpy as np
import pytest

from models.adapters import noise, write_peft
from models.mlx import affine, rotated, write_prism
from support.checks import assert_identical, assert_tensors, assert_values
from support.containers import read_checkpoint
from support.gguf_file import random_tensor, read_metadata, write_gguf
from support.library import assert_refused, opened
from support.mounting import mounted
from support.rotations import TOLERANCE, mix, random_signs
from support.tiny_gguf import SHAPES, view, write_llama
from support.translations import assert_withheld

EMBEDDING, HEAD, Q, DOWN = "token_embd.weight", "output.weight", "blk.0.attn_q.weight", "blk.0.ffn_down.weight"
QKV, SSM_OUT = "blk.0.attn_qkv.weight", "blk.0.ssm_out.weight"
GATE, QKV_GATE = "blk.0.attn_gate.weight", "blk.0.attn_qkv_gate.weight"
MLP = {"blk.0.ffn_gate.weight": (128, 256), "blk.0.ffn_up.weight": (128, 256), DOWN: (256, 128)}
FUSED = {f"blk.0.attn_{letter}.weight": None for letter in "qkv"} | {QKV: (512, 256)}


class Pair:
    """A tiny model in the folder `plain`, and what is needed to write it with some tensors rotated."""

    def __init__(self, folder, rng, names=(EMBEDDING, HEAD, Q, DOWN), run=64, changes=None, signed=True, **model):
        self.plain, self.folder, self.run = folder / "plain", folder / "rotated", run
        model["settings"] = {"feed_forward_length": 128} | model.get("settings", {})
        self.originals = write_llama(self.plain, changes=MLP | {HEAD: (5, 256)} | (changes or {}), **model)
        widths = sorted({self.originals[name].shape[-1] for name in names})
        self.signs = {width: random_signs(rng, width) if signed else 1 for width in widths}
        self.stored = self.originals | {name: self.rotate(self.originals[name]) for name in names}
        self.keys = {
            "version": 1,
            "block_size": run,
            "transform": "normalized-sylvester-walsh-hadamard",
            "axis": "input-last-dimension",
            "sign_mode": "explicit" if signed else "identity",
            "weight_names": [name for name in names if name != EMBEDDING],
            "inverse_weight_names": [EMBEDDING] if EMBEDDING in names else None,
        }
        if signed:
            self.keys |= {"sign_widths": np.int32(widths), "sign_values": np.concatenate(list(self.signs.values()))}

    def rotate(self, original):
        return np.float32(mix(original * self.signs[original.shape[-1]], self.run))

    def write(self, other_keys=None, **changes):
        keys = {f"prism.hadamard.{key}": value for key, value in (self.keys | changes).items() if value is not None}
        metadata = read_metadata(self.plain / "m.gguf") | keys | (other_keys or {})
        return write_gguf(self.folder / "m.gguf", self.stored, metadata).parent

    def assert_restored(self, *options, **changes):
        (want, want_files), (got, got_files) = view(self.plain, *options), view(self.write(**changes), *options)
        assert list(got) == list(want) and got_files == want_files
        for name, values in want.items():
            assert_values(got[name], values, TOLERANCE, name)


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize("run", [1, 2, 16, 128])
def test_the_checkpoint_has_the_originals_and_the_views_what_is_stored(run, signed, tmp_path, rng):
    pair = Pair(tmp_path, rng, run=run, signed=signed)
    pair.assert_restored()
    with opened(pair.folder) as model:
        assert_tensors(model, pair.stored)
        assert model.warning_codes == ["transformed_weights"]


def test_fused_tensors_and_stacks_of_experts(tmp_path, rng):
    experts = {name.replace(".weight", "_exps.weight"): (3, *shape) for name, shape in MLP.items()}
    changes = FUSED | dict.fromkeys(MLP) | experts | {"blk.0.ffn_gate_inp.weight": (3, 256)}
    settings = {"expert_count": 3, "expert_used_count": 1}
    Pair(tmp_path, rng, [QKV, *experts], changes=changes, settings=settings).assert_restored()


@pytest.mark.parametrize(("type_name", "run"), [("ptq1_0", 32), ("pq2_0", 8192), ("q4_k", 1024)])
def test_a_run_may_be_part_of_a_block_or_span_several(type_name, run, tmp_path, rng):
    wide = {"blk.0.ffn_gate.weight": (8192, 256), "blk.0.ffn_up.weight": (8192, 256), DOWN: (256, 8192)}
    pair = Pair(tmp_path, rng, [DOWN], run, wide, settings={"feed_forward_length": 8192})
    pair.stored[DOWN], values = random_tensor(type_name, (256, 8192), rng)
    with mounted(pair.write(), "cache_size=512K") as mount:
        restored = read_checkpoint(mount / "checkpoint/fp32")["model.layers.0.mlp.down_proj.weight"]
    assert_values(restored, mix(values(), run) * pair.signs[8192], TOLERANCE)
    assert_identical(view(pair.folder, "simd=scalar")[0]["model.layers.0.mlp.down_proj.weight"], restored)


def test_no_single_file_has_the_rotated_weights(tmp_path, rng):
    with mounted(Pair(tmp_path, rng).write()) as mount:
        assert (mount / "checkpoint").exists() and not (mount / "single").exists()
        assert "rotated" in mount.manifest["single"]["error"]


def test_a_tied_head(tmp_path, rng):
    pair = Pair(tmp_path, rng, [EMBEDDING, Q], changes={HEAD: None})
    pair.assert_restored(version=2, tied_output=True)
    assert_withheld(pair.write(), "also the head", "tied_output")


def linear_qwen(folder, rng, architecture="qwen35"):
    """One layer of linear attention, with two value heads for each of two key heads."""
    shapes = {"post_attention_norm": (256,), "attn_qkv": (16, 256), "attn_gate": (8, 256), "ssm_out": (256, 8)}
    shapes |= {"ssm_conv1d": (16, 4), "ssm_norm": (2,), "ssm_beta": (4, 256), "ssm_alpha": (4, 256)}
    changes = {f"{name}.weight": None for name in SHAPES if ".attn_" in name and "norm" not in name}
    changes |= {f"blk.0.{name}.weight": shape for name, shape in shapes.items()} | {"blk.0.ffn_norm.weight": None}
    changes |= {"blk.0.ssm_a": np.float32([-1, -2, -3, -4]), "blk.0.ssm_dt.bias": (4,)}
    sizes = {"group_count": 2, "time_step_rank": 4, "inner_size": 8, "state_size": 2, "conv_kernel": 4}
    settings = {f"ssm.{key}": value for key, value in sizes.items()}
    return Pair(folder, rng, [QKV, SSM_OUT], 4, changes, architecture=architecture, settings=settings)


def test_the_order_of_a_rotated_ssm_outs_columns(tmp_path, rng):
    pair = linear_qwen(tmp_path, rng)
    pair.assert_restored()
    pair.assert_restored(gdn_v_grouped=False)
    grouped = pair.originals[SSM_OUT].reshape(256, 2, 2, 2).swapaxes(1, 2).reshape(256, 8)
    pair.stored[SSM_OUT] = pair.rotate(grouped)
    pair.assert_restored(gdn_v_grouped=True)
    pair.stored[SSM_OUT] = pair.originals[SSM_OUT]
    pair.assert_restored(gdn_v_grouped=True, weight_names=[QKV])


def signs(*values):
    return np.resize(np.int32(values), 384)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": 3}, ["version", "is 3"]),
        ({"version": 2}, ["1 without tied_output"]),
        ({"tied_output": True}, ["2 with tied_output"]),
        ({"tied_output": True, "version": 2}, ["there is a tensor output.weight"]),
        ({"gdn_v_grouped": 1}, ["gdn_v_grouped"]),
        ({"transform": "paley"}, ["paley"]),
        ({"axis": "output"}, ["expected input-last-dimension"]),
        ({"sign_mode": "seeded"}, ["seeded"]),
        ({"sign_mode": "identity"}, ["there are sign_values"]),
        ({"seed": 7}, ["does not know the key prism.hadamard.seed"]),
        ({"block_size": 48}, ["a power of 2"]),
        ({"block_size": 256}, ["divides the 128 inputs", DOWN]),
        ({"block_size": 1 << 17}, ["131072"]),
        ({"weight_names": None}, ["weight_names", "an array of strings"]),
        ({"weight_names": [], "inverse_weight_names": None}, ["is empty"]),
        ({"weight_names": ["blk.1.attn_q.weight"]}, ["which is missing"]),
        ({"weight_names": [Q, Q]}, [Q, "twice"]),
        ({"weight_names": [EMBEDDING]}, [EMBEDDING, "does not belong"]),
        ({"weight_names": ["blk.0.attn_norm.weight"]}, ["does not belong"]),
        ({"inverse_weight_names": ["blk.0.attn_k.weight"]}, ["does not belong"]),
        ({"sign_widths": np.int32([256, 64, 64])}, ["has 64 twice"]),
        ({"sign_widths": np.int32([256, 32, 96])}, ["lacks 128"]),
        ({"sign_widths": np.int32([256, 64])}, ["384 signs", "expected 320"]),
        ({"sign_widths": np.int32([512, -128])}, ["positive widths"]),
        ({"sign_widths": np.int32(range(1, 258))}, ["limit of 256 widths"]),
        ({"sign_values": np.float32(signs(1))}, ["sign_values", "an array of i32"]),
        ({"sign_values": signs(1, -1, 0)}, ["the sign 0"]),
        ({"other_keys": {"general.architecture": "gemma"}}, ["gemma", "expected llama"]),
        ({"other_keys": {"general.quarot": True}}, ["general.quarot"]),
    ],
)
def test_what_withholds_the_checkpoint(changes, words, tmp_path, rng):
    assert_withheld(Pair(tmp_path, rng).write(**changes), "shown still rotated", *words)


def test_a_rotated_vision_file_is_refused(tmp_path):
    write_llama(tmp_path / "model")
    keys = {"general.architecture": "clip", "prism.hadamard.version": 1}
    vision = write_gguf(tmp_path / "mmproj.gguf", {"w": np.ones(4, np.float32)}, keys)
    assert_refused(tmp_path / "model", "rotated", "vision file", options=[f"mmproj={vision}"])


def write_gguf_lora(path, factors, architecture="llama"):
    keys = {"general.type": "adapter", "general.architecture": architecture, "adapter.type": "lora"}
    tensors = {
        f"{name}.lora_{letter}": f for name, both in factors.items() for letter, f in zip("ab", both, strict=True)
    }
    return f"adapter={write_gguf(path, tensors, keys)}"


def assert_merged_into_originals(pair, option):
    """The views show what would be stored for the merged weights."""
    pair.assert_restored(option)
    with opened(pair.plain, option) as plain, opened(pair.folder, option) as model:
        assert model.warning_codes == ["transformed_weights"]
        for name, stored in pair.stored.items():
            want = plain.tensor(name) if stored is pair.originals[name] else pair.rotate(plain.tensor(name))
            assert_values(model.tensor(name), want, TOLERANCE, name)


def test_llama_cpps_adapter_is_for_the_original_weights(tmp_path, rng):
    factors = {
        Q: (noise(rng, 3, 256), noise(rng, 256, 3)),
        DOWN: (noise(rng, 3, 128), noise(rng, 256, 3)),
        "blk.0.attn_v.weight": (noise(rng, 3, 256), noise(rng, 128, 3)),
        EMBEDDING: (noise(rng, 5, 3), noise(rng, 256, 3)),
    }
    assert_merged_into_originals(Pair(tmp_path, rng), write_gguf_lora(tmp_path / "a.gguf", factors))


def test_pefts_adapter_is_for_the_original_weights(tmp_path, rng):
    modules = {"self_attn.k_proj": (128, 256), "mlp.down_proj": (256, 128)}
    tensors = {}
    for module, (rows, columns) in modules.items():
        tensors[f"model.layers.0.{module}.lora_A.weight"] = noise(rng, 4, columns)
        tensors[f"model.layers.0.{module}.lora_B.weight"] = noise(rng, rows, 4)
    pair = Pair(tmp_path, rng, [QKV, DOWN], changes=FUSED)
    assert_merged_into_originals(pair, f"adapter={write_peft(tmp_path / 'adapter', tensors)}")


def test_an_adapter_on_qwens_linear_attention_reaches_all_stored_rows(tmp_path, rng):
    """The mapping takes the keys and the values from two equal views of one tensor."""
    pair = linear_qwen(tmp_path, rng)
    stored = {name: tensor for name, tensor in pair.originals.items() if name not in (QKV, GATE)}
    stored[QKV_GATE] = np.vstack([pair.originals[QKV], pair.originals[GATE]])
    source = write_gguf(tmp_path / "fused/m.gguf", stored, read_metadata(pair.plain / "m.gguf"))
    shapes = {"in_proj_qkv.lora_A": (4, 256), "in_proj_qkv.lora_B": (16, 4)}
    shapes |= {"conv1d.lora_A": (4, 1, 4), "conv1d.lora_B": (16, 4, 1)}
    tensors = {f"model.layers.0.linear_attn.{name}.weight": noise(rng, *shape) for name, shape in shapes.items()}
    option = f"adapter={write_peft(tmp_path / 'adapter', tensors)}"
    with opened(source, option) as model:
        merged = {name: model.tensor(name) for name in stored}
    write_gguf(tmp_path / "merged/m.gguf", merged, read_metadata(source))
    got, _ = view(tmp_path / "merged")
    want, _ = view(source, option)
    for name, values in want.items():
        assert_identical(got[name], values)


def test_adapters_that_are_refused(tmp_path, rng):
    pair, path = Pair(tmp_path / "llama", rng), tmp_path / "a.gguf"
    option = write_gguf_lora(path, {Q: (noise(rng, 3, 256), noise(rng, 256, 3))})
    assert_refused(pair.write(transform="paley"), "weights that are not rotated", "paley", options=[option])
    option = write_gguf_lora(path, {Q: (noise(rng, 3, 100), noise(rng, 256, 3))})
    assert_refused(pair.write(), "do not fit", options=[option])
    option = write_gguf_lora(path, {SSM_OUT: (noise(rng, 3, 8), noise(rng, 256, 3))}, "qwen35")
    assert_refused(linear_qwen(tmp_path / "qwen", rng).write(gdn_v_grouped=True), "value heads", options=[option])


@pytest.mark.parametrize("prefix", ["", "language_model."])
def test_mlx_shows_the_original_weights(prefix, tmp_path, rng):
    modules = {
        "a": rotated(rng, (3, 1024), 512),
        "b": affine(rng, (3, 128), 2, 128),
        "c": affine(rng, (3, 128), 2, 128),
    }
    tensors = {key: part for path, module in modules.items() for key, part in module.named(prefix + path).items()}
    records = [{"path": "a", "block": 512, "embedding": True, "dtype": "float16"}, {"path": "b", "block": 0}]
    with opened(write_prism(tmp_path, tensors, records)) as model:
        assert_tensors(
            model, {f"{prefix}{path}.weight": module.expected() for path, module in modules.items()}, TOLERANCE
        )
        assert not model.warning_codes


RECORD = {"path": "a", "block": 128}


@pytest.mark.parametrize(
    ("records", "changes", "words"),
    [
        (None, {}, ["modules"]),
        ([{"path": "a"}], {}, ["block"]),
        ([RECORD | {"block": 96}], {}, ["a power of 2"]),
        ([RECORD | {"block": 512}], {}, ["divides 256 inputs"]),
        ([RECORD | {"path": "b"}], {}, ["b.weight is missing"]),
        ([RECORD, RECORD], {}, ["listed twice"]),
        ([RECORD], {"a.signs": None}, ["a.signs", "missing"]),
        ([RECORD], {"a.signs": np.ones(128, np.float32)}, ["a.signs", "expected [256]"]),
        ([RECORD], {"a.signs": np.zeros(256, np.float32)}, ["a.signs has the sign 0"]),
        ([RECORD], {"a.weight": np.ones((2, 256), np.float32)}, ["a.weight", "U32"]),
        ([RECORD], {"language_model.a.weight": np.ones(1, np.float32)}, ["could be its weight"]),
    ],
)
def test_mlx_packs_that_are_refused(records, changes, words, tmp_path, rng):
    tensors = rotated(rng, (2, 256), 128).named("a") | changes
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    assert_refused(write_prism(tmp_path, present, records), *words)


def test_mlx_signs_that_no_record_explains_cost_their_weight(tmp_path, rng):
    with opened(write_prism(tmp_path, rotated(rng, (2, 256), 128).named("a"), [RECORD | {"block": 0}])) as model:
        assert "a.signs" in model.manifest["tensors"]["a.weight"]["error"]
