"""adapter=, against the formulas in numpy. models/adapters.py has large ones, and the peer suite PEFT's own merges."""

import json
import re

import numpy as np
import pytest

from models.adapters import TOLERANCE, noise, product, with_lengths, write_mlx_lora, write_peft
from models.hf import MODULE, awq
from models.mlx import affine, write_mlx
from support.checks import assert_identical, assert_values
from support.containers import read_checkpoint, write_json, write_model
from support.gguf_file import random_tensor, write_gguf
from support.library import assert_refused, opened
from support.mounting import mounted, run_qfs
from support.tiny_gguf import write_llama

Q, EMBEDDING, EXPERTS = "model.layers.0.self_attn.q_proj", "model.embed_tokens", "model.layers.0.mlp.experts"
TOKENS = f"{EMBEDDING}.token_adapter.trainable_tokens_delta"
UNMATCHABLE = ["(?i)q", r"\bq", "a)(b", "[q", "(?<!a)q", "(a{99}){99}", "a*+", "q\\"]


def factors(rng, module, rows, columns, rank=4):
    """PEFT's tensors, and their product."""
    a, b = noise(rng, rank, columns), noise(rng, rows, rank)
    return {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}, product(b, a)


class Llama:
    def __init__(self, folder, rng, **config):
        shapes = {f"{Q}.weight": (7, 19), f"{Q}.bias": (7,), f"{EMBEDDING}.weight": (9, 19), "lm_head.weight": (9, 19)}
        self.tensors = {name: noise(rng, *shape) for name, shape in shapes.items()}
        self.source = write_model(folder / "model", self.tensors, {"model_type": "llama", "vocab_size": 9} | config)
        self.adapter = folder / "adapter"
        self.option = f"adapter={self.adapter}"
        self.factors, self.delta = factors(rng, Q, 7, 19)


@pytest.fixture
def llama(tmp_path, rng):
    return Llama(tmp_path, rng)


def assert_merged(source, adapter, changes, warnings=(), is_stored_so=True):
    """`changes` are the checkpoint's tensors that differ, as functions of their old values."""
    with opened(source) as plain, opened(source, f"adapter={adapter}") as model:
        before, after = (read_checkpoint(each.checkpoint()) for each in (plain, model))
        assert model.warning_codes == list(warnings) and list(after) == list(before) and set(changes) <= set(after)
        for name, values in after.items():
            assert_values(
                values,
                changes[name](before[name]) if name in changes else before[name],
                TOLERANCE * (name in changes),
                name,
            )
        for name, entry in model.manifest["tensors"].items():
            assert ("adapter" in entry) != np.array_equal(model.tensor(name), plain.tensor(name)), name
            if is_stored_so:
                assert_identical(model.tensor(name), after[name], name)


def plus(delta):
    return lambda old: old + delta


def test_the_mount_and_the_command_merge(llama, tmp_path):
    write_peft(llama.adapter, llama.factors)
    want = llama.tensors[f"{Q}.weight"] + 2 * llama.delta
    with mounted(llama.source, llama.option) as mount:
        merged = mount.tensor(f"{Q}.weight")
        assert_values(merged, want, TOLERANCE)
        assert_identical(np.load(mount / f"npy/fp16/{Q}.weight.npy"), merged.astype(np.float16))
        assert mount.manifest["adapter"] == {"format": "peft"}
        assert mount.manifest["tensors"][f"{Q}.weight"]["adapter"] == "merged"
    run_qfs("export", llama.source, tmp_path / "out", "--dtype", "fp32", "-o", llama.option)
    assert_identical(read_checkpoint(tmp_path / "out")[f"{Q}.weight"], merged)
    assert not list((tmp_path / "out").glob("adapter*"))
    assert "adapter:     peft" in run_qfs("info", llama.source, "-o", llama.option).stdout


def test_an_adapter_in_the_folder_of_its_base(llama):
    write_peft(llama.source, llama.factors, use_rslora=True)
    assert_merged(llama.source, llama.source, {f"{Q}.weight": plus(4 * llama.delta)})


@pytest.mark.parametrize(
    "key",
    [
        "q_proj", "proj", "layers.0.self_attn.q_proj", "layers.1.self_attn.q_proj", "self.attn.q_proj", Q, f"x{Q}",
        r"^model\.layers\.\d+\.self_attn\.q_proj", r"^layers.*", r".*?_proj", r"[kq]_proj", r"[^q]_proj",
        r"k_proj|q_proj",
        r"(mlp|self_attn)\.\w+", r"layers[\.][\d]{1,2}.self_attn.q_proj$", r"q_projx+?", r"q\_proj", r"(\w+\.)+q_proj",
        f"^{re.escape(Q)}$", r"^self_attn\.q_proj", r"self_attn\.q.proj", r"self\.attn\.q_proj", r"(?:k|q)_proj",
        r"q_proj|k_proj", r"q_proj|(k)_proj", r"[(]|q_proj|x", r"q_pro\w", r"q_projs?", r"q_proj\$", "......", "",
        r"(?!k)._proj", r"(?!q)._proj", r"(?=q)\w+", r"(((\w+)+)+)+",
    ],
)  # fmt: skip
def test_alpha_pattern_matches_as_python_does(key, llama):
    write_peft(llama.adapter, llama.factors, alpha_pattern={"v_proj": 1, key: 12, "attn.q_proj|.*": 20})
    alpha = 12 if re.match(rf"(.*\.)?({key})$", Q) else 20
    assert_merged(llama.source, llama.adapter, {f"{Q}.weight": plus(alpha / 4 * llama.delta)})


def test_biases_tokens_and_saved_modules(llama, rng):
    bias, trained_bias, rows, head = noise(rng, 7), noise(rng, 7), noise(rng, 2, 19), noise(rng, 9, 19)
    tensors = llama.factors | {f"{Q}.lora_B.bias": bias, f"{Q}.base_layer.bias": trained_bias, "lm_head.weight": head}
    tensors[TOKENS] = rows
    write_peft(llama.adapter, tensors, trainable_token_indices={"embed_tokens": [8, 0]})
    changes = {f"{Q}.weight": plus(2 * llama.delta), f"{Q}.bias": lambda _: trained_bias + 2 * bias}
    changes |= {
        "lm_head.weight": lambda _: head,
        f"{EMBEDDING}.weight": lambda old: np.vstack([rows[1], old[1:8], rows[0]]),
    }
    assert_merged(llama.source, llama.adapter, changes)
    with opened(llama.source, llama.option) as model:
        assert model.manifest["tensors"]["lm_head.weight"]["adapter"] == "replaced"


@pytest.mark.parametrize("has_tokenizer", [True, False])
def test_a_larger_vocabulary(llama, rng, has_tokenizer):
    write_json(llama.source / "tokenizer.json", {"of": "base"})
    write_json(llama.source / "added_tokens.json", {})
    write_peft(llama.adapter, {f"{name}.weight": noise(rng, 11, 19) for name in (EMBEDDING, "lm_head")})
    if has_tokenizer:
        write_json(llama.adapter / "tokenizer.json", {"of": "adapter"})
    with opened(llama.source, llama.option) as model:
        folder = model.checkpoint()
        assert json.loads((folder / "config.json").read_text())["vocab_size"] == 11
        assert json.loads((folder / "tokenizer.json").read_text())["of"] == ("adapter" if has_tokenizer else "base")
        assert (folder / "added_tokens.json").exists() != has_tokenizer
        assert model.warning_codes == ([] if has_tokenizer else ["doubtful_tokenizer"])


def test_a_convolution_with_dora(tmp_path, rng):
    source = write_model(tmp_path / "model", {"conv.weight": noise(rng, 6, 5, 3, 2)})
    a, b, lengths = noise(rng, 4, 5, 3, 2), noise(rng, 6, 4, 1, 1), noise(rng, 1, 6, 1, 1)
    tensors = {"conv.lora_A.weight": a, "conv.lora_B.weight": b, "conv.lora_magnitude_vector.weight": lengths}
    adapter, delta = write_peft(tmp_path / "adapter", tensors, use_dora=True), product(b[..., 0, 0], a.reshape(4, 30))
    assert_merged(
        source,
        adapter,
        {"conv.weight": lambda old: with_lengths(old.reshape(6, 30) + 2 * delta, lengths.ravel()).reshape(old.shape)},
    )
    write_peft(adapter, tensors | {"conv.lora_B.weight": b[:, :2]}, use_dora=True)
    assert_refused(source, "conv.lora_A.weight", "ungrouped", options=[f"adapter={adapter}"])


@pytest.mark.parametrize(
    ("sibling", "model_type", "flag", "is_transposed"),
    [((5, 15), "other", False, True), ((15, 5), "gpt2", True, False), (None, "gpt2", False, True),
     (None, "other", True, True), (None, "gpt_bigcode", False, False)],
)  # fmt: skip
def test_a_square_conv1d(tmp_path, rng, sibling, model_type, flag, is_transposed):
    stored = {"h.0.attn.c_proj.weight": noise(rng, 5, 5)} | (
        {"h.0.attn.c_attn.weight": noise(rng, *sibling)} if sibling else {}
    )
    tensors, delta = factors(rng, "transformer.h.0.attn.c_proj", 5, 5)
    source = write_model(tmp_path / "model", stored, {"model_type": model_type})
    adapter = write_peft(tmp_path / "adapter", tensors, fan_in_fan_out=flag)
    assert_merged(source, adapter, {"h.0.attn.c_proj.weight": plus(2 * (delta.T if is_transposed else delta))})


@pytest.mark.parametrize(
    ("stored", "loaded"),
    [("language_model.model.layers.0.q", "model.language_model.layers.0.q"), ("visual.q", "model.visual.q"),
     ("model.language_model.layers.0.q", "model.layers.0.q"), ("model.0.block_sparse_moe.gate", "model.0.mlp.gate"),
     ("model.layers.0.q", "layers.0.q"), ("bert.encoder.q", "encoder.q"), ("transformer.h.0.q", "h.0.q"),
     ("language_model.model.layers.0.q", "language_model.layers.0.q"), ("model.0.block_sparse_moe.q", "0.mlp.q")],
)  # fmt: skip
def test_modules_that_transformers_renames(tmp_path, rng, stored, loaded):
    tensors, delta = factors(rng, loaded, 3, 5)
    source = write_model(tmp_path / "model", {f"{stored}.weight": noise(rng, 3, 5)})
    assert_merged(source, write_peft(tmp_path / "adapter", tensors), {f"{stored}.weight": plus(2 * delta)})


def test_an_adapter_of_the_bare_model_needs_one_prefix(tmp_path, rng):
    names = ["encoder.block.q", "decoder.block.q", "encoder.block.k", "decoder.block.v"]
    source = write_model(tmp_path / "model", {f"{name}.weight": noise(rng, 3, 5) for name in names})
    option = f"adapter={tmp_path / 'adapter'}"
    write_peft(tmp_path / "adapter", factors(rng, "block.q", 3, 5)[0])
    assert_refused(source, "could be", "encoder.block.q.weight", "decoder.block.q.weight", options=[option])
    write_peft(tmp_path / "adapter", factors(rng, "block.k", 3, 5)[0] | factors(rng, "block.v", 3, 5)[0])
    assert_refused(source, "block.v.weight, which the model does not have", options=[option])


@pytest.mark.parametrize(
    ("config", "state"),
    [({"init_lora_weights": "mica"}, None), ({"init_lora_weights": "nora"}, None),
     ({"velora_config": {"num_groups": 2}}, "lora_velora_embed"),
     ({"monteclora_config": {"num_samples": 2}}, "lora_monteclora_sampler.std_prior")],
)  # fmt: skip
def test_variants_that_merge_as_plain_lora(llama, rng, config, state):
    write_peft(llama.adapter, llama.factors | ({f"{Q}.{state}": noise(rng, 4)} if state else {}), **config)
    assert_merged(llama.source, llama.adapter, {f"{Q}.weight": plus(2 * llama.delta)})


def block_diagonal(stored, count):
    blocks = np.split(stored, count)
    return np.block([[block * (i == j) for j in range(count)] for i, block in enumerate(blocks)])


@pytest.mark.parametrize(("count", "rows", "columns"), [(1, 5, 7), (3, 9, 15), (6, 6, 6), (2, 70, 12000)])
def test_block_diagonal_factors(tmp_path, rng, count, rows, columns):
    source = write_model(tmp_path / "model", {f"m.{name}_proj.weight": noise(rng, rows, columns) for name in "abc"})
    tensors, changes = {}, {}
    for name, a_blocks, b_blocks in ("a", count, 1), ("b", 1, count), ("c", 1, 1):
        a, b = noise(rng, 6, columns // a_blocks), noise(rng, rows, 6 // b_blocks)
        tensors |= {f"m.{name}_proj.lora_A.weight": a, f"m.{name}_proj.lora_B.weight": b}
        delta = product(block_diagonal(b, b_blocks), block_diagonal(a, a_blocks))
        changes[f"m.{name}_proj.weight"] = plus(delta * 8 / 6)
    blocks = {"nblocks": count, "target_modules_bd_a": ["x", "a_pr"], "target_modules_bd_b": [".b_"]}
    assert_merged(source, write_peft(tmp_path / "adapter", tensors, r=6, use_bdlora=blocks), changes)


def test_a_router_as_a_parameter(tmp_path, rng):
    """It is square, is not among the target modules, and has its rank and alpha under the parameter's path."""
    stored = {"model.0.block_sparse_moe.gate.weight": noise(rng, 5, 5), "model.0.fc.weight": noise(rng, 2, 5, 5)}
    source = write_model(tmp_path / "model", stored)
    tensors, delta = factors(rng, "model.0.mlp.gate", 5, 5, rank=2)
    config = {"target_modules": ["q_proj"], "target_parameters": ["down_proj", "gate.weight", "fc.weight"]}
    config |= {"rank_pattern": {"gate.weight": 2}, "alpha_pattern": {"gate": 1, "gate.weight": 6}}
    adapter = write_peft(tmp_path / "adapter", tensors, **config)
    assert_merged(source, adapter, {"model.0.block_sparse_moe.gate.weight": plus(3 * delta)})
    write_peft(adapter, factors(rng, "model.0.fc", 5, 5, rank=8)[0], **config)
    assert_refused(source, "model.0.fc.weight", "expected a matrix", options=[f"adapter={adapter}"])


def expert_factors(rng, stem, experts, rows, columns):
    a, b = noise(rng, experts * 4, columns), noise(rng, rows, 4 * experts)
    deltas = np.stack([product(b[:, e::experts], a[4 * e : 4 * e + 4]) for e in range(experts)])
    return {f"{stem}.lora_A.weight": a, f"{stem}.lora_B.weight": b}, deltas


@pytest.mark.parametrize(
    ("version", "model_type", "is_transposed"),
    [(None, "qwen3_moe", True), ("0.18.1", "gpt_oss", True), ("0.19.0", "qwen3_moe", True),
     ("0.19.0", "gpt_oss", False), ("0.19.1", "qwen3_moe", False), ("0.22.0.dev0", "gpt_oss", True),
     ("1.0", "qwen3_moe", False)],
)  # fmt: skip
def test_square_experts(tmp_path, rng, version, model_type, is_transposed):
    source = write_model(tmp_path / "model", {f"{EXPERTS}.down_proj": noise(rng, 3, 5, 5)}, {"model_type": model_type})
    tensors, deltas = expert_factors(rng, EXPERTS, 3, 5, 5)
    adapter = write_peft(tmp_path / "adapter", tensors, target_parameters=["experts.down_proj"], peft_version=version)
    assert_merged(
        source, adapter, {f"{EXPERTS}.down_proj": plus(2 * (deltas.swapaxes(1, 2) if is_transposed else deltas))}
    )


def halves_interleaved(values):
    """llama.cpp's order of the rows of q and k, for heads of 64."""
    return values.reshape(-1, 2, 32, values.shape[1]).swapaxes(1, 2).reshape(values.shape)


def test_peft_on_gguf_merges_in_the_checkpoints_order(tmp_path, rng):
    fused = {f"blk.0.attn_{letter}.weight": None for letter in "qkv"} | {"blk.0.attn_qkv.weight": (512, 256)}
    experts = {"blk.0.ffn_gate_inp.weight": (3, 256)} | {
        f"blk.0.ffn_{name}.weight": None for name in ("gate", "up", "down")
    }
    experts |= {"blk.0.ffn_gate_exps.weight": (3, 6, 256), "blk.0.ffn_up_exps.weight": (3, 6, 256)}
    experts |= {"blk.0.ffn_down_exps.weight": (3, 256, 6)}
    stored = write_llama(
        tmp_path / "model", settings={"expert_count": 3, "expert_used_count": 1}, changes=fused | experts
    )
    k, k_delta = factors(rng, "model.layers.0.self_attn.k_proj", 128, 256)
    gate_up, deltas = expert_factors(rng, EXPERTS, 3, 12, 256)
    adapter = write_peft(tmp_path / "adapter", k | gate_up, target_parameters=["mlp.experts.gate_up_proj"])
    changes = {"model.layers.0.self_attn.k_proj.weight": plus(2 * k_delta)}
    for e in range(3):
        for name, rows in ("w1", slice(6)), ("w3", slice(6, 12)):
            changes[f"model.layers.0.block_sparse_moe.experts.{e}.{name}.weight"] = plus(2 * deltas[e, rows])
    assert_merged(tmp_path / "model", adapter, changes, is_stored_so=False)
    with opened(tmp_path / "model", f"adapter={adapter}") as model:
        want = stored["blk.0.attn_qkv.weight"] + np.pad(halves_interleaved(2 * k_delta), ((256, 128), (0, 0)))
        assert_values(model.tensor("blk.0.attn_qkv.weight"), want, TOLERANCE)
        assert_values(
            model.tensor("blk.0.ffn_up_exps.weight"), stored["blk.0.ffn_up_exps.weight"] + 2 * deltas[:, 6:], TOLERANCE
        )


def test_a_saved_norm_goes_back_to_gemmas_offset(tmp_path, rng):
    write_llama(tmp_path / "model", "gemma")
    norm = noise(rng, 256)
    with opened(
        tmp_path / "model", f"adapter={write_peft(tmp_path / 'adapter', {'model.norm.weight': norm})}"
    ) as model:
        assert_identical(read_checkpoint(model.checkpoint())["model.norm.weight"], norm)
        assert_identical(model.tensor("output_norm.weight"), norm + 1)


def test_peft_on_one_of_mlxs_stacked_experts(tmp_path, rng):
    module = affine(rng, (3, 5, 64))
    source = write_mlx(
        tmp_path / "model",
        module.named("model.layers.0.mlp.switch_mlp.up_proj"),
        module.settings,
        model_type="qwen3_moe",
    )
    tensors, delta = factors(rng, f"{EXPERTS}.1.up_proj", 5, 64)
    adapter = write_peft(tmp_path / "adapter", tensors)
    assert_merged(source, adapter, {f"{EXPERTS}.1.up_proj.weight": plus(2 * delta)}, is_stored_so=False)
    with opened(source, f"adapter={adapter}") as model:
        want = module.expected() + np.stack([0 * delta, 2 * delta, 0 * delta])
        assert_values(model.tensor("model.layers.0.mlp.switch_mlp.up_proj.weight"), want, TOLERANCE)


def test_mlx_lm_on_an_original(tmp_path, rng):
    names = [f"{Q}.weight", f"{EMBEDDING}.weight", *(f"{EXPERTS}.{e}.down_proj.weight" for e in range(2))]
    source = write_model(tmp_path / "model", {name: noise(rng, 5, 5) for name in names})
    a, b, stacked_a, stacked_b = noise(rng, 5, 3), noise(rng, 3, 5), noise(rng, 2, 3, 5), noise(rng, 2, 5, 3)
    tensors = {f"{module}.lora_{letter}": t for module in (Q, EMBEDDING) for letter, t in (("a", a), ("b", b))}
    tensors |= {
        f"model.layers.0.mlp.switch_mlp.down_proj.lora_{letter}": t
        for letter, t in (("a", stacked_a), ("b", stacked_b))
    }
    deltas = [product(a, b).T, product(a, b), *product(stacked_b, stacked_a)]
    changes = {name: plus(2 * delta) for name, delta in zip(names, deltas, strict=True)}
    assert_merged(source, write_mlx_lora(tmp_path / "adapter", tensors), changes)


def test_mlx_lm_in_full(llama, rng):
    weight = noise(rng, 7, 19)
    write_mlx_lora(llama.adapter, {f"{Q}.weight": weight}, None, fine_tune_type="full")
    assert_merged(llama.source, llama.adapter, {f"{Q}.weight": lambda _: weight})


def write_gguf_lora(path, tensors, **changes):
    keys = {"general.type": "adapter", "general.architecture": "llama", "adapter.type": "lora"} | changes
    return write_gguf(path, tensors, keys)


def test_llama_cpps_quantized_factors_and_trained_norms(tmp_path, rng):
    write_llama(tmp_path / "model")
    (a, a_values), b, norm = random_tensor("q8_0", (3, 256), rng), noise(rng, 128, 3), noise(rng, 256)
    tensors = {"blk.0.attn_v.weight.lora_a": a, "blk.0.attn_v.weight.lora_b": b, "output_norm.weight": norm}
    changes = {"model.layers.0.self_attn.v_proj.weight": plus(product(b, a_values()))}
    changes["model.norm.weight"] = lambda _: norm
    assert_merged(tmp_path / "model", write_gguf_lora(tmp_path / "a.gguf", tensors), changes, is_stored_so=False)


@pytest.mark.parametrize(
    ("config", "lost"),
    [({"use_rslora": True}, "use_rslora"), ({"alpha_pattern": {"v_proj": 2}}, "alpha_pattern"),
     ({"alpha_pattern": {"v_proj": 8}}, None), ({"use_rslora": True, "lora_alpha": 4}, None)],
)  # fmt: skip
def test_a_scale_that_llama_cpps_converter_is_seen_to_have_lost(config, lost, tmp_path, rng):
    write_llama(tmp_path / "model")
    a, b = noise(rng, 4, 256), noise(rng, 128, 4)
    write_json(tmp_path / "lora/adapter_config.json", {"lora_alpha": 8} | config)
    tensors = {"blk.0.attn_v.weight.lora_a": a, "blk.0.attn_v.weight.lora_b": b}
    adapter = write_gguf_lora(tmp_path / "lora/a.gguf", tensors, **{"adapter.lora.alpha": np.float32(8)})
    if lost:
        assert_refused(tmp_path / "model", lost, "scale is wrong", options=[f"adapter={adapter}"])
    else:
        changes = {"model.layers.0.self_attn.v_proj.weight": plus(2 * product(b, a))}
        assert_merged(tmp_path / "model", adapter, changes, is_stored_so=False)


def test_warnings(tmp_path, rng):
    source = awq(8, 128, rng).write(tmp_path / "model")
    adapter = write_peft(tmp_path / "adapter", factors(rng, MODULE, 8, 128)[0], use_new_thing=True, other_thing=False)
    with mounted(source, f"adapter={adapter}") as mount:
        assert mount.warning_codes == ["unknown_setting", "doubtful_adapter"] and "use_new_thing" in mount.stderr


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        ({f"{Q}.lora_B.weight": None}, {}, "lora_B.weight is missing"),
        ({f"{Q}.lora_A.weight": None}, {}, "lora_B.weight would go unused"),
        ({f"{Q}.lora_A.weight": None, f"{Q}.lora_B.weight": None}, {}, "has no tensors"),
        ({f"{Q}.lora_A.weight": ones(4, 18)}, {}, f"do not fit the model's {Q}.weight"),
        ({f"{Q}.lora_A.weight": ones(3, 19)}, {}, "do not fit"),
        ({f"{Q}.lora_A.weight": ones(0, 19), f"{Q}.lora_B.weight": ones(7, 0)}, {}, "do not fit"),
        ({f"{Q}.lora_A.weight": ones(19)}, {}, "do not fit"),
        ({f"{Q}.lora_A.weight": np.ones((4, 19), np.int8)}, {}, "integers"),
        ({f"{Q}.lora_E": ones(4)}, {}, "lora_E would go unused"),
        ({f"{Q}.lora_magnitude_vector": ones(7)}, {}, "lora_magnitude_vector would go unused"),
        ({f"{Q}.lora_magnitude_vector": ones(19)}, {"use_dora": True}, "one value for each row"),
        ({}, {"use_dora": True}, "lora_magnitude_vector is missing"),
        ({f"{Q}.lora_B.bias": ones(8)}, {}, "lora_B.bias"),
        ({"score.weight": ones(2, 19)}, {}, "score.weight, which the model does not have"),
        ({f"{Q}.bias": ones(8)}, {}, f"does not fit the model's {Q}.bias"),
        ({f"{Q}.bias": ones(7), f"{Q}.base_layer.bias": ones(7)}, {}, "twice"),
        ({f"{Q}.bias": ones(7), f"outer.{Q}.bias": ones(7)}, {}, f"both the model's {Q}.bias"),
        ({"lm_head.weight": ones(10, 19)}, {}, f"leaves {EMBEDDING}.weight with 9"),
        ({"attn.base_layer.out_proj.lora_A.weight": ones(4, 19)}, {}, "MultiheadAttention"),
        ({TOKENS: ones(2, 19)}, {"trainable_token_indices": [1, 9]}, "each once"),
        ({TOKENS: ones(2, 19)}, {"trainable_token_indices": [1, 1]}, "each once"),
        ({TOKENS: ones(2, 19)}, {}, "trainable_token_indices"),
        ({}, {"peft_type": "IA3"}, "peft_type"),
        ({}, {"init_lora_weights": "pissa_niter_4"}, "init_lora_weights"),
        ({}, {"loftq_config": {"loftq_bits": 4}}, "loftq_config"),
        ({}, {"layer_replication": [[0, 1]]}, "layer_replication"),
        ({}, {"use_qalora": True}, "use_qalora"),
        ({}, {"lora_alpha": float("nan")}, "lora_alpha"),
        ({}, {"lora_alpha": 1e300}, "finite"),
        ({}, {"target_parameters": ["mlp.router"]}, "target_parameters"),
        ({f"{Q}.lora_velora_embed": ones(4)}, {}, "lora_velora_embed would go unused"),
        ({f"{Q}.lora_monteclora_sampler.std_prior": ones(4)}, {}, "std_prior would go unused"),
        ({"lm_head.modules_to_save.weight": ones(9, 19)}, {}, "lm_head.weight is missing"),
        *(({}, {f"{name}_config": {"on": 1}}, f"{name}_config") for name in ("kasa", "astra", "lora_ga", "arrow")),
        ({}, {"use_bdlora": True}, "expected an object"),
        ({}, {"use_bdlora": {"nblocks": 0}}, "nblocks"),
        ({}, {"use_bdlora": {"shuffled": True}}, "shuffled"),
        ({}, {"use_bdlora": {"target_modules_bd_a": "q_proj"}}, "a list of names"),
        ({}, {"use_bdlora": {"nblocks": 3, "target_modules_bd_a": ["q_proj"]}}, "a matrix of 3 blocks"),
        ({}, {"use_bdlora": {"nblocks": 2, "target_modules_bd_a": ["q_proj"]}}, "do not fit"),
        ({}, {"use_bdlora": {"target_modules_bd_a": ["q_"], "target_modules_bd_b": ["attn"]}}, "both of its factors"),
        *(({}, {"alpha_pattern": {key: 1}}, "cannot match") for key in UNMATCHABLE),
    ],
)  # fmt: skip
def test_peft_refusals(llama, tensors, config, words):
    write_peft(llama.adapter, {name: t for name, t in (llama.factors | tensors).items() if t is not None}, **config)
    assert_refused(llama.source, "adapter:", words, options=[llama.option])


def test_what_is_no_adapter(llama, tmp_path):
    assert_refused(llama.source, "adapter:", "No such file", options=[llama.option])
    assert_refused(llama.source, "no adapter found", options=[f"adapter={llama.source}"])
    assert_refused(llama.source, "no adapter_config.json", options=[f"adapter={llama.source}/model.safetensors"])
    write_mlx_lora(llama.adapter, {f"{Q}.lora_a": ones(19, 2), f"{Q}.lora_b": ones(2, 7)}, None)
    assert_refused(llama.source, "lora_parameters", "scale", options=[llama.option])
    write_peft(llama.adapter, llama.factors)
    assert_refused(llama.source, "name one", options=[llama.option])
    write_llama(tmp_path / "gguf", "unheard-of")
    assert_refused(tmp_path / "gguf", "no checkpoint", options=[f"{llama.option}/adapter_model.safetensors"])


@pytest.mark.parametrize(
    ("name", "shapes", "keys", "words"),
    [
        ("blk.0.attn_v.weight", [(2, 256), (128, 2)], {"general.architecture": "qwen2"}, "llama"),
        ("blk.0.attn_v.weight", [(2, 256), (128, 2)], {"general.type": "model"}, "general.type"),
        ("blk.0.attn_v.weight", [(2, 256), (128, 2)], {"adapter.alora.invocation_tokens": np.uint32([1])}, "alora"),
        ("blk.0.attn_v.weight", [(1, 2, 256), (1, 128, 2)], {}, "two matrices"),
        ("blk.0.attn_v.weight", [(2, 128), (256, 2)], {}, "do not fit"),
        ("v.blk.0.attn_v.weight", [(2, 256), (128, 2)], {}, "does not have"),
        ("token_embd.weight", [(5, 2), (256, 2)], {}, "tied"),
    ],
)
def test_llama_cpp_refusals(llama, tmp_path, name, shapes, keys, words):
    write_llama(tmp_path / "gguf")
    tensors = {f"{name}.lora_{letter}": ones(*shape) for letter, shape in zip("ab", shapes, strict=True)}
    option = f"adapter={write_gguf_lora(tmp_path / 'a.gguf', tensors, **keys)}"
    assert_refused(tmp_path / "gguf", words, options=[option])
    assert_refused(llama.source, "expected gguf", options=[option])
