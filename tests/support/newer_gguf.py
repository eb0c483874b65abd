"""The least GGUF files of several newer architectures. All have a hidden size of 8 and two experts of width 3."""

import numpy as np

from support.gguf_file import write_gguf

VOCABULARY = 700
SETTINGS = {
    "block_count": 2, "context_length": 64, "embedding_length": 8, "attention.head_count": 2,
    "attention.head_count_kv": 1, "attention.key_length": 4, "attention.value_length": 4,
    "attention.layer_norm_rms_epsilon": 1e-5,
}  # fmt: skip
ROUTING = {"expert_count": 2, "expert_used_count": 2, "expert_feed_forward_length": 3}
INDEXER = {"attention.indexer.head_count": 3, "attention.indexer.key_length": 4, "attention.indexer.top_k": 6}
WINDOW = {"attention.sliding_window": 5}

NORMS = {"attn_norm": (8,), "ffn_norm": (8,)}
ATTENTION = {"attn_q": (8, 8), "attn_k": (4, 8), "attn_v": (4, 8), "attn_output": (8, 8)}
HEAD_NORMS = {"attn_q_norm": (4,), "attn_k_norm": (4,)}
MLP = {"ffn_gate": (5, 8), "ffn_up": (5, 8), "ffn_down": (8, 5)}
ROUTER = {"ffn_gate_inp": (2, 8), "ffn_down_exps": (2, 8, 3)}
EXPERTS = ROUTER | {"ffn_gate_exps": (2, 3, 8), "ffn_up_exps": (2, 3, 8)}
SHARED = {"ffn_gate_shexp": (3, 8), "ffn_up_shexp": (3, 8), "ffn_down_shexp": (8, 3)}
ROUTER_BIAS = {"exp_probs_b.bias": (2,)}


def weights(shapes, prefix=""):
    """Adds .weight to the names that are not whole."""
    return {
        prefix + (name if name.endswith((".bias", "ssm_a", "_min", "_max")) else f"{name}.weight"): shape
        for name, shape in shapes.items()
    }


def decoder(*layers, **outer):
    tensors = weights({"token_embd": (VOCABULARY, 8), "output": (VOCABULARY, 8), "output_norm": (8,)} | outer)
    for i, shapes in enumerate(layers):
        tensors |= weights(shapes, f"blk.{i}.")
    return tensors


def hunyuan():
    layer = NORMS | ATTENTION | HEAD_NORMS | MLP
    settings = {"feed_forward_length": 5, "rope.freq_base": 1e8, "rope.scaling.type": "none"}
    return settings | {"rope.scaling.factor": 1.0}, decoder(layer, layer)


def exaone4():
    layer = ATTENTION | HEAD_NORMS | MLP | {"post_attention_norm": (8,), "post_ffw_norm": (8,)}
    return {"feed_forward_length": 5}, decoder(layer, layer)


def laguna():
    def layer(heads):
        shapes = {"attn_q": (4 * heads, 8), "attn_output": (8, 4 * heads), "attn_gate": (heads, 8)}
        return NORMS | ATTENTION | HEAD_NORMS | EXPERTS | SHARED | ROUTER_BIAS | shapes

    settings = {"block_count": 3, "feed_forward_length": 5, "attention.head_count": np.int32([2, 3, 3])}
    settings |= {"rope.freq_base": 500.0, "rope.freq_base_swa": 90.0, "rope.dimension_count": 2}
    return ROUTING | WINDOW | settings | {"rope.dimension_count_swa": 4}, decoder(layer(2), layer(3), layer(3))


def glm_dsa():
    layer = NORMS | EXPERTS | SHARED | ROUTER_BIAS | {
        "attn_q_a": (5, 8), "attn_q_a_norm": (5,), "attn_q_b": (8, 5), "attn_kv_a_mqa": (8, 8), "attn_kv_a_norm": (6,),
        "attn_k_b": (2, 6, 2), "attn_v_b": (2, 4, 6), "attn_output": (8, 8),
    }  # fmt: skip
    indexed = layer | {
        "indexer.attn_q_b": (12, 5), "indexer.attn_k": (4, 8), "indexer.k_norm": (4,), "indexer.k_norm.bias": (4,),
        "indexer.proj": (3, 8),
    }  # fmt: skip
    settings = {
        "block_count": 7, "context_length": 1 << 20, "feed_forward_length": 5, "attention.q_lora_rank": 5,
        "attention.kv_lora_rank": 6, "rope.dimension_count": 2, "expert_shared_count": 1,
    }  # fmt: skip
    return ROUTING | INDEXER | settings, decoder(indexed, indexed, indexed, layer, layer, layer, indexed)


def deepseek4():
    layer = NORMS | EXPERTS | SHARED | {
        "attn_q_a": (5, 8), "attn_q_a_norm": (5,), "attn_q_b": (8, 5), "attn_kv": (4, 8), "attn_kv_a_norm": (4,),
        "attn_output_a": (6, 4), "attn_output_b": (8, 6), "attn_sinks": (2,),
    }  # fmt: skip
    for part in "hc_attn", "hc_ffn":
        layer |= {f"{part}_fn": (8, 16), f"{part}_base": (8,), f"{part}_scale": (3,)}
    table = np.random.default_rng(0).integers(-(2**31), 2**31, (VOCABULARY, 2), "i4")
    compressor = {"kv": (4, 8), "gate": (4, 8), "norm": (4,), "ape": (128, 4)}
    compressor = {f"attn_compressor_{name}": shape for name, shape in compressor.items()}
    settings = {
        "rope.dimension_count": 2, "attention.q_lora_rank": 5, "attention.output_group_count": 2,
        "attention.output_lora_rank": 3, "attention.compress_ratios": np.int32([0, 128, 0]),
        "attention.compress_rope_freq_base": 9e4, "hyper_connection.count": 2, "hyper_connection.epsilon": 1e-6,
        "hyper_connection.sinkhorn_iterations": 7, "hash_layer_count": 1, "expert_shared_count": 1,
        "expert_gating_func": 4, "swiglu_clamp_exp": np.float32([1.5] * 2), "swiglu_clamp_shexp": np.float32([1.5] * 2),
    }  # fmt: skip
    outer = {"output_hc_fn": (2, 16), "output_hc_base": (2,), "output_hc_scale": (1,)}
    tensors = decoder(layer | {"ffn_gate_tid2eid": table}, layer | ROUTER_BIAS | compressor, **outer)
    return ROUTING | INDEXER | WINDOW | settings, tensors


def qwen4():
    layer = EXPERTS | SHARED | {"ffn_gate_inp_shexp": (1, 8)}
    for part in "hc_attn", "hc_ffn":
        layer |= {f"{part}_norm": (16,), f"{part}_down_inject": (7, 16), f"{part}_up": (16, 5)}
    linear = {
        "attn_qkv_gate": (16, 8), "ssm_beta_alpha": (2, 8), "ssm_conv1d": (12, 3), "ssm_a": np.float32([-2]),
        "ssm_dt.bias": (1,), "ssm_norm": (4,), "ssm_out": (8, 4), "ple_key": (16, 6), "ple_value": (8, 6),
        "ple_conv1d": (16, 4), "ple_norm_key": (16,), "ple_norm_query": (16,), "ple_norm_conv": (16,),
    }  # fmt: skip
    indexed = ATTENTION | HEAD_NORMS | {
        "attn_q": (16, 8), "indexer.q_proj": (12, 8), "indexer.k_proj": (4, 8), "indexer.q_norm": (4,),
        "indexer.k_norm": (4,),
    }  # fmt: skip
    settings = {
        "ssm.conv_kernel": 3, "ssm.state_size": 4, "ssm.group_count": 1, "ssm.time_step_rank": 1, "ssm.inner_size": 4,
        "attention.recurrent_layers": np.array([True, False]), "attention.compress_ratios": np.int32([0, 2]),
        "hyper_connection.count": 2, "hyper_connection.low_rank": 5, "ple.layers": np.int32([0]), "ple.ngram_size": 3,
        "ple.heads_per_ngram": 1, "ple.conv_kernel": 4, "ple.eos_token_id": 9, "embedding_length_per_layer_input": 3,
        "ple.layer_multipliers": np.uint64([2**62 + 1, 2**53 + 1, 3]), "ple.head_offsets": np.uint32([0, 23]),
        "ple.head_vocab_sizes": np.uint64([23, 29]),
    }  # fmt: skip
    outer = {"output_hc_norm": (16,), "output_hc_down": (5, 16), "output_hc_up": (16, 5), "output_norm": None}
    return ROUTING | INDEXER | settings, decoder(layer | linear, layer | indexed, per_layer_token_embd=(64, 3), **outer)


def inkling2():
    layer = ATTENTION | ROUTER | ROUTER_BIAS | {
        "ffn_norm": (8,), "ffn_gate_up_exps": (2, 6, 8), "attn_rel": (6, 8), "attn_gate": (8, 8),
        "attn_sink_proj": (2, 8), "attn_q_clip": (2, 4), "attn_rel_clip": (2, 3), "attn_k_conv": (4, 3),
        "attn_v_conv": (4, 3), "attn_post_conv": (8, 3), "ffn_post_conv": (8, 3), "ffn_res_query": (8,),
    }  # fmt: skip
    sliding = {"attn_norm": (8,), "attn_rel_bias": (5, 3)}
    full = {"attn_rel_bias": (7, 3), "attn_k_conv_proj": (3, 8), "attn_v_conv_proj": (3, 8), "attn_res_query": (3, 8)}
    full |= {f"attn_{letter}_inp_norm": (8,) for letter in "qkv"}
    settings = {
        "vocab_size_unpadded": 690, "attention.key_length_swa": 4, "attention.value_length_swa": 4,
        "attention.sliding_window_pattern": np.array([True, False]), "shortconv.l_cache": 3,
        "expert_weights_scale": 2.5, "activation.situ_beta": 2.0, "activation.situ_linear_beta": 3.0,
        "attn_res.block_size": 2, "final_logit_softcapping": 9.0, "attention.relative_length": 3,
        "attention.relative_extent": 7, "attention.qk_clip": 3.0, "attention.relative_clip": 1.5,
        "attention.log_scale_floor": 4, "attention.log_scale_alpha": 0.2,
    }  # fmt: skip
    tensors = decoder(layer | sliding, layer | full, token_embd_norm=(8,), output_res_query=(8,))
    return ROUTING | WINDOW | settings, tensors


def gemma4():
    layer = NORMS | ATTENTION | HEAD_NORMS | MLP
    layer |= {"post_attention_norm": (8,), "post_ffw_norm": (8,), "layer_output_scale": (1,)}
    settings = {"feed_forward_length": 5, "attention.sliding_window_pattern": 1}
    return WINDOW | settings, decoder(layer, layer, rope_freqs=np.float32([1, 1e30]))


def gemma4_towers():
    """Only the tower for sound clips its matrices."""
    image = MLP | HEAD_NORMS | {"attn_q": (8, 8), "attn_k": (4, 8), "attn_v": (4, 8), "attn_out": (8, 8)}
    image |= dict.fromkeys(["ln1", "ln2", "attn_post_norm", "ffn_post_norm"], (8,))
    matrices = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_out", "conv_pw2"], (4, 4)) | {
        "ffn_up": (16, 4), "ffn_up_1": (16, 4), "ffn_down": (4, 16), "ffn_down_1": (4, 16), "conv_pw1": (8, 4),
    }  # fmt: skip
    limits = "input_min", "input_max", "output_min", "output_max"
    norms = "ffn_norm ffn_norm_1 ffn_post_norm ffn_post_norm_1 attn_pre_norm attn_post_norm conv_norm norm_conv ln2"
    sound = matrices | {f"{name}.{limit}": (1,) for name in matrices for limit in limits}
    sound |= dict.fromkeys(norms.split(), (4,)) | {"attn_k_rel": (4, 4), "conv_dw": (4, 3)}
    sound["per_dim_scale"] = np.float32([1e-9, 0.7, 30, 1000])
    outer = {
        "v.patch_embd": (8, 3, 2, 2), "v.position_embd": (2, 5, 8), "mm.input_projection": (8, 8),
        "a.conv1d.0": (8, 1, 3, 3), "a.conv1d.0.norm": (8,), "a.conv1d.1": (3, 8, 3, 3), "a.conv1d.1.norm": (3,),
        "a.input_projection": (4, 6), "a.pre_encode.out": (5, 4), "a.pre_encode.out.bias": (5,),
        "mm.a.input_projection": (8, 5),
    }  # fmt: skip
    settings = dict.fromkeys(SETTINGS) | {
        "vision.projector_type": "gemma4v", "vision.projection_dim": 8, "vision.patch_size": 2, "vision.block_count": 1,
        "vision.embedding_length": 8, "vision.attention.head_count": 2, "vision.image_mean": np.zeros(3, "f4"),
        "vision.image_std": np.ones(3, "f4"), "audio.projector_type": "gemma4a", "audio.projection_dim": 8,
        "audio.block_count": 1, "audio.embedding_length": 4, "audio.attention.head_count": 1,
    }  # fmt: skip
    return settings, weights(outer) | weights(image, "v.blk.0.") | weights(sound, "a.blk.0.")


ARCHITECTURES = {
    "clip": gemma4_towers,
    "deepseek4": deepseek4,
    "exaone4": exaone4,
    "gemma4": gemma4,
    "glm-dsa": glm_dsa,
    "hunyuan-dense": hunyuan,
    "inkling2": inkling2,
    "laguna": laguna,
    "qwen4exp": qwen4,
}


def write_architecture(folder, architecture, settings=None, changes=None):
    """Returns the tensors. One in `changes` is a shape or an array. None removes a tensor or a setting."""
    own_settings, shapes = ARCHITECTURES[architecture]()
    rng = np.random.default_rng(0)
    shapes = {name: shape for name, shape in (shapes | (changes or {})).items() if shape is not None}
    tensors = {name: rng.random(shape, "f4") if type(shape) is tuple else shape for name, shape in shapes.items()}
    keys = SETTINGS | own_settings | (settings or {})
    metadata = {f"{architecture}.{key}": value for key, value in keys.items() if value is not None}
    metadata |= {"general.architecture": architecture, "tokenizer.ggml.eos_token_id": 2}
    write_gguf(folder / "m.gguf", tensors, metadata)
    return tensors
