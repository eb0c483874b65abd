"""Tiny models of every architecture, in other sizes and with other options than the conformance cases have."""

from typing import NamedTuple


class Variant(NamedTuple):
    class_name: str
    settings: dict
    flags: tuple = ()
    lost: dict | None = None  # settings that only base= can bring back
    published: dict | None = None  # keys that published configs have, and transformers no longer writes


def rope(kind="default", **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 700.0} | settings}


def yarn(**settings):
    return rope("yarn", factor=4.0, original_max_position_embeddings=32, **settings)


def layers(pattern):
    kinds = {"s": "sliding_attention", "f": "full_attention", "l": "linear_attention", "c": "conv"}
    kinds |= {"i": "indexed_attention", "h": "hybrid", "w": "hybrid_sliding"}
    return {"num_hidden_layers": len(pattern), "layer_types": [kinds[letter] for letter in pattern]}


def by_layer(full, **sliding):
    return {
        "rope_parameters": {
            "full_attention": full["rope_parameters"],
            "sliding_attention": rope(**sliding)["rope_parameters"],
        }
    }


FUSED = ("--fuse-qkv",)
ALL_FUSED = (*FUSED, "--fuse-gate-up-exps")
SIZES = {
    "vocab_size": 300, "hidden_size": 96, "intermediate_size": 384, "num_hidden_layers": 2, "num_attention_heads": 6,
    "max_position_embeddings": 128, "pad_token_id": None, "bos_token_id": None, "eos_token_id": None,
}  # fmt: skip
PLAIN = SIZES | {"num_key_value_heads": 3, "tie_word_embeddings": False}
DENSE = PLAIN | rope()
WIDE = DENSE | {"head_dim": 32}
TIED, BIASED = {"tie_word_embeddings": True}, {"attention_bias": True}
LOCAL = {"num_local_experts": 3, "num_experts_per_tok": 2}
QWEN = {"num_experts": 11, "num_experts_per_tok": 3, "moe_intermediate_size": 40}
SHARED = QWEN | {"shared_expert_intermediate_size": 56}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}
ROUTED = {
    "n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 40, "n_shared_experts": 2,
    "first_k_dense_replace": 2, "num_hidden_layers": 3, "n_group": 4, "topk_group": 2, "routed_scaling_factor": 1.5,
}  # fmt: skip
LATENT = DENSE | ROUTED | {
    "num_key_value_heads": 6, "kv_lora_rank": 48, "q_lora_rank": 24, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16,
    "v_head_dim": 24,
}  # fmt: skip
LINEAR = WIDE | layers("lllf") | {
    "linear_key_head_dim": 8, "linear_value_head_dim": 16, "linear_num_key_heads": 3, "linear_num_value_heads": 12,
    "mtp_num_hidden_layers": 1,
}  # fmt: skip
MROPE = rope(partial_rotary_factor=0.5, mrope_section=[4, 2, 2], mrope_interleaved=True)
GEMMA = PLAIN | TIED | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 4}
GEMMA3 = GEMMA | layers("sssssfs") | by_layer(rope(), rope_theta=300.0)
GEMMA4 = PLAIN | TIED | layers("ssfssf") | by_layer(rope("proportional", partial_rotary_factor=0.25)) | {
    "head_dim": 16, "global_head_dim": 32, "sliding_window": 4, "hidden_size_per_layer_input": 0,
}  # fmt: skip
GRANITE = DENSE | {"attention_multiplier": 0.2, "logits_scaling": 2.0, "residual_multiplier": 0.5}
MAMBA = {"mamba_n_heads": 12, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_n_groups": 1, "mamba_chunk_size": 8}
NEMOTRON = {key: value for key, value in PLAIN.items() if key != "num_hidden_layers"} | {
    "head_dim": 16, "mamba_num_heads": 8, "mamba_head_dim": 16, "n_groups": 4, "ssm_state_size": 8, "chunk_size": 8,
}  # fmt: skip
LLAMA4 = WIDE | {"intermediate_size": 40, "intermediate_size_mlp": 128, "num_local_experts": 4, "num_hidden_layers": 5}
FALCON = {"vocab_size": 300, "hidden_size": 96, "num_hidden_layers": 2, "num_attention_heads": 6}
ENCODER = SIZES | {"pad_token_id": 1}
T5 = {"vocab_size": 300, "d_model": 96, "d_ff": 384, "d_kv": 8, "num_layers": 2, "num_heads": 5}
T5 |= {"decoder_start_token_id": 0}
TOWER = {"depth": 4, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "out_hidden_size": 96, "patch_size": 4}
TOWER3 = TOWER | {"num_position_embeddings": 16, "deepstack_visual_indexes": [0, 2]}
SIGLIP = {
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32,
    "patch_size": 4, "vision_use_head": False,
}  # fmt: skip
INDEXER = {"index_n_heads": 8, "index_head_dim": 16, "index_topk": 9}
LAGUNA = PLAIN | SHARED | layers("fsssf") | {"head_dim": 24, "sliding_window": 4}
LAGUNA_ROPE = by_layer(yarn(partial_rotary_factor=0.25, attention_factor=1.2), rope_theta=300.0,
    partial_rotary_factor=5 / 6)  # fmt: skip
HUNYUAN = WIDE | rope("dynamic", rope_theta=1e4, factor=1.0, alpha=1000.0) | {"max_position_embeddings": 32768}
MISTRAL4_ROPE = {"factor": 4.0, "original_max_position_embeddings": 8, "mscale": 1.0, "mscale_all_dim": 1.0}
QWEN4 = LINEAR | SHARED | MROPE | layers("llil") | {
    "hc_lowrank": 10, "indexer_n_heads": 8, "indexer_kv_heads": 1, "indexer_head_dim": 16, "indexer_budget": 8,
    "indexer_compress_ratio": 2, "output_gate_type": "sigmoid",
}  # fmt: skip
NGRAMS = {
    "ple_layer_ids": [4], "ple_embed_dim": 48, "ngram_size": 4, "ngram_vocab_size_base": 40, "split_ngram_parts": 4,
    "eos_token_id": 7, "seed": 5,
}  # fmt: skip
GEMMA4_TOWER = {
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "head_dim": 12, "patch_size": 4, "position_embedding_size": 16,
}  # fmt: skip
CONFORMER = {
    "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "subsampling_conv_channels": [128, 4],
    "output_proj_dims": 24,
}  # fmt: skip


def causal(name, *arguments, **options):
    return Variant(f"{name}ForCausalLM", *arguments, **options)


def sighted(name, text, vision, **others):
    settings = {"text_config": text, "vision_config": vision, "tie_word_embeddings": text["tie_word_embeddings"]}
    return Variant(f"{name}ForConditionalGeneration", settings | others)


VARIANTS = {
    "llama-fused": causal("Llama", WIDE | BIASED | TIED | {"mlp_bias": True}, FUSED),
    "llama-yarn": causal("Llama", DENSE | yarn(beta_fast=8.0, truncate=False), lost=yarn(attention_factor=1.3)),
    "llama-yarn-factor": causal("Llama", DENSE | yarn(attention_factor=1.3)),
    "llama-dynamic": causal("Llama", DENSE, lost=rope("dynamic", factor=2.0) | {"max_position_embeddings": 8}),
    "llama-gelu": causal("Llama", DENSE, lost={"hidden_act": "gelu"}),
    "mistral": causal("Mistral", WIDE, lost={"sliding_window": 4}),
    "mixtral": causal("Mixtral", DENSE | LOCAL, FUSED, {"sliding_window": 4}),
    "ministral3": causal("Ministral3", WIDE | TIED | yarn(mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1)),
    "smollm3": causal("SmolLM3", DENSE | {"num_hidden_layers": 20, "no_rope_layer_interval": 3}, FUSED),
    "llama4": causal("Llama4", LLAMA4 | {"num_experts_per_tok": 2}, FUSED, {"attention_chunk_size": 4,
        "use_qk_norm": False}),
    "phi3": causal("Phi3", DENSE | TIED),
    "phi": causal("Phi", PLAIN | rope(rope_theta=1e4, partial_rotary_factor=0.5),
        lost=rope(partial_rotary_factor=0.5), published={"partial_rotary_factor": 0.5}),
    "phi-fused": causal("Phi", PLAIN | rope(rope_theta=1e4, partial_rotary_factor=0.5), FUSED,
        published={"partial_rotary_factor": 0.5}),
    "olmo2": causal("Olmo2", DENSE | BIASED | TIED, FUSED),
    "olmo3": causal("Olmo3", PLAIN | layers("sssf" * 5) | by_layer(yarn()) | {"sliding_window": 4}),
    "olmoe": causal("Olmoe", DENSE | QWEN, FUSED, {"norm_topk_prob": True, "clip_qkv": 0.5, "rms_norm_eps": 1e-3}),
    "minimax_m2": causal("MiniMaxM2", WIDE | LOCAL | rope(partial_rotary_factor=0.25), FUSED,
        published={"rotary_dim": 8, "scoring_func": "sigmoid"}),
    "cohere": causal("Cohere", DENSE | TIED, FUSED),
    "cohere2": causal("Cohere2", DENSE | TIED | layers("sssfs") | {"sliding_window": 4}, lost=layers("sfsfs"),
        published={"rotary_pct": 1.0}),
    "gpt_oss": causal("GptOss", WIDE | LOCAL | yarn(truncate=False) | {"sliding_window": 4},
        lost={"swiglu_limit": 0.5} | layers("fs")),
    "gpt_oss-fused": causal("GptOss", WIDE | LOCAL | yarn(truncate=True) | {"sliding_window": 4}, FUSED),
    "qwen2": causal("Qwen2", DENSE | yarn(), FUSED, QWEN_WINDOW),
    "qwen2_moe": causal("Qwen2Moe", DENSE | SHARED | TIED, FUSED, {"norm_topk_prob": True}),
    "qwen3": causal("Qwen3", WIDE | BIASED, FUSED, QWEN_WINDOW),
    "qwen3_moe": causal("Qwen3Moe", WIDE | QWEN | BIASED | {"norm_topk_prob": True}, FUSED, {"norm_topk_prob": False}),
    "qwen3_next": causal("Qwen3Next", LINEAR | SHARED | rope(partial_rotary_factor=0.25), ALL_FUSED,
        {"norm_topk_prob": False}),
    "qwen3_5_text": causal("Qwen3_5", LINEAR | MROPE | TIED | layers("lllf" * 5), FUSED),
    "qwen3_5_text-even": causal("Qwen3_5", LINEAR | MROPE | BIASED | {"linear_num_value_heads": 3}),
    "qwen3_5_moe_text": causal("Qwen3_5Moe", LINEAR | MROPE | SHARED, ALL_FUSED),
    "gemma": causal("Gemma", PLAIN | TIED | {"head_dim": 32, "num_key_value_heads": 1}, FUSED, rope()),
    "gemma2": causal("Gemma2", GEMMA, FUSED, rope() | {"query_pre_attn_scalar": 9}),
    "gemma3_text": causal("Gemma3", GEMMA3 | {"final_logit_softcapping": 2.0}, FUSED,
        layers("sfsfsfs") | {"query_pre_attn_scalar": 9}),
    "gemma3_text-embedding": Variant("Gemma3TextModel", GEMMA3 | {"use_bidirectional_attention": True,
        "sliding_window": 16}),
    "gemma3n_text": causal("Gemma3n", PLAIN | TIED | layers("ssssf" * 4) | by_layer(rope(), rope_theta=300.0) | {
        "head_dim": 16, "sliding_window": 4, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 300,
        "laurel_rank": 5, "num_kv_shared_layers": 5, "activation_sparsity_pattern": [0.9] * 3 + [0.0] * 17,
        "intermediate_size": [32, 48] * 10,
    }),
    "gemma4_text-dense": causal("Gemma4", GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}),
    "gemma4_text-fused": causal("Gemma4", GEMMA4, FUSED),
    "gemma4_text-moe": causal("Gemma4", GEMMA4 | layers("sssssf" * 3) | {
        "attention_k_eq_v": True, "num_global_key_value_heads": 2, "enable_moe_block": True, "num_experts": 5,
        "top_k_experts": 2, "moe_intermediate_size": 40,
    }),
    "deepseek_v2": causal("DeepseekV2", LATENT | {"topk_method": "group_limited_greedy"}, FUSED),
    "deepseek_v2-greedy": causal("DeepseekV2", LATENT | {"n_group": 1, "topk_group": 1, "first_k_dense_replace": 0},
        lost=yarn(mscale=0.5, mscale_all_dim=0.9)),
    "deepseek_v3": causal("DeepseekV3", LATENT | TIED | {"q_lora_rank": None}, FUSED, {"rope_interleave": False},
        {"scoring_func": "sigmoid"}),
    "glm4": causal("Glm4", WIDE | rope(partial_rotary_factor=0.25) | {"attention_bias": False}, FUSED),
    "glm4_moe": causal("Glm4Moe", WIDE | ROUTED | rope(partial_rotary_factor=0.25) | {"norm_topk_prob": False}, FUSED),
    "gpt2": Variant("GPT2LMHeadModel", {"vocab_size": 300, "n_embd": 192, "n_layer": 1, "n_head": 3, "n_inner": 400},
        (), {"scale_attn_weights": False, "activation_function": "relu"}, {"n_ctx": 1024}),
    "falcon-multi-query": causal("Falcon", FALCON, lost=rope(), published={"num_kv_heads": 1}),
    "falcon-one-norm": causal("Falcon", FALCON | {"new_decoder_architecture": True, "num_kv_heads": 3,
        "num_ln_in_parallel_attn": 1, "tie_word_embeddings": False}),
    "starcoder2": causal("Starcoder2", DENSE | {"use_bias": False}, FUSED, {"sliding_window": 4}),
    "granite": causal("Granite", GRANITE | BIASED | {"mlp_bias": True}, FUSED),
    "granitemoe": causal("GraniteMoe", GRANITE | LOCAL | TIED, FUSED),
    "granitemoeshared": causal("GraniteMoeShared", GRANITE | LOCAL | {"shared_intermediate_size": 56}, FUSED),
    "granitemoehybrid": causal("GraniteMoeHybrid",
        GRANITE | MAMBA | LOCAL | layers("llf" * 6) | {"intermediate_size": 32, "shared_intermediate_size": 56},
        FUSED, published={"layer_types": ["mamba", "mamba", "attention"] * 6}),
    "granitemoehybrid-dense": causal("GraniteMoeHybrid", GRANITE | MAMBA | layers("lfl") | {"num_local_experts": 0,
        "num_experts_per_tok": 0, "shared_intermediate_size": 384}, lost={"position_embedding_type": "rope"},
        published={"layer_types": ["mamba", "attention", "mamba"]}),
    "mamba2": causal("Mamba2", {"vocab_size": 300, "hidden_size": 96, "num_hidden_layers": 2, "num_heads": 12,
        "head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 8} | TIED),
    "nemotron_h-dense": causal("NemotronH", NEMOTRON | {"layers_block_type": ["linear_attention", "mlp",
        "full_attention", "mlp"] * 5}, FUSED),
    "nemotron_h-latent": causal("NemotronH", NEMOTRON | {
        "layers_block_type": ["moe", "linear_attention", "full_attention"], "n_routed_experts": 4,
        "moe_latent_size": 24,
        "moe_intermediate_size": 40, "moe_shared_expert_intermediate_size": 56, "n_group": 2, "topk_group": 1,
    }),
    "lfm2": causal("Lfm2", DENSE | layers("ccf" * 6) | {"block_multiple_of": 32}, FUSED,
        published={"block_ff_dim": 384}),
    "lfm2_moe": causal("Lfm2Moe", DENSE | QWEN | TIED | layers("cfcf") | {"num_dense_layers": 2}, FUSED,
        {"routed_scaling_factor": 2.0, "norm_topk_prob": False}),
    "lfm3": causal("Lfm3", PLAIN | BIASED | layers("csf" * 6) | {"head_dim": 32, "sliding_window": 4}
        | by_layer(rope("proportional", partial_rotary_factor=0.25), rope_theta=300.0), FUSED),
    "seed_oss": causal("SeedOss", WIDE | {"attention_out_bias": True, "mlp_bias": True}, FUSED),
    "hunyuan_v1_dense": causal("HunYuanDenseV1", HUNYUAN, FUSED, {"hidden_act": "gelu"}),
    "exaone4-global": causal("Exaone4", WIDE | layers("ff") | {"sliding_window": None}, FUSED),
    "afmoe": causal("Afmoe", WIDE | QWEN | layers("sssfs") | {"sliding_window": 4, "mup_enabled": True}, FUSED,
        layers("sfsfs") | {"mup_enabled": False}),
    "hy_v3": causal("HYV3", WIDE | QWEN | {"num_hidden_layers": 3, "mlp_layer_types": ["sparse", "dense", "sparse"]},
        FUSED),
    "ernie4_5_moe": causal("Ernie4_5_Moe", DENSE | {"num_hidden_layers": 6, "moe_num_experts": 5, "moe_k": 2,
        "moe_intermediate_size": 40, "moe_num_shared_experts": 0, "moe_layer_interval": 2, "moe_layer_end_index": 4}),
    "laguna": causal("Laguna", LAGUNA | LAGUNA_ROPE | {"gating": "per-element"}, FUSED,
        layers("sfsfs") | {"moe_router_logit_softcapping": 0.5}),
    "minimax_m3_vl_text": causal("MiniMaxM3VL", WIDE | LOCAL | rope(partial_rotary_factor=0.25) | layers("fif") | {
        "dense_intermediate_size": 56, "shared_intermediate_size": 24, "index_head_dim": 16, "index_block_size": 4,
        "index_n_heads": 3, "index_topk_blocks": 2, "mlp_layer_types": ["dense", "sparse", "sparse"],
    }, lost={"swiglu_limit": 0.5, "swiglu_alpha": 1.0}, published={"partial_rotary_factor": 0.25}),
    "deepseek_v32": causal("DeepseekV32", LATENT | INDEXER | yarn(mscale=0.7, mscale_all_dim=0.7), FUSED),
    "glm_moe_dsa": causal("GlmMoeDsa", LATENT | INDEXER | {"indexer_types": ["full", "full", "shared"]}),
    "mistral4": causal("Mistral4", LATENT | rope("yarn", llama_4_scaling_beta=0.1, **MISTRAL4_ROPE),
        lost=rope("yarn", llama_4_scaling_beta=0.5, **MISTRAL4_ROPE) | {"rope_interleave": False}),
    "kimi_linear": causal("KimiLinear", {key: LATENT[key] for key in LATENT if key != "rope_parameters"}
        | layers("lfl") | {"num_local_experts": 8, "n_group": 1, "topk_group": 1, "linear_num_heads": 5,
        "linear_head_dim": 8}, FUSED, {"norm_topk_prob": False, "n_group": 4, "topk_group": 2}),
    "qwen4_exp_text": causal("Qwen4Exp", QWEN4 | NGRAMS,
        lost={"output_gate_type": "silu", "norm_topk_prob": False, "split_ngram_parts": 1}),
    "qwen4_exp_text-plain": causal("Qwen4Exp", QWEN4),
    "inkling2_text": causal("Inkling2", PLAIN | layers("hwwh") | {
        "unpadded_vocab_size": 295, "head_dim": 16, "swa_num_attention_heads": 4, "swa_num_key_value_heads": 1,
        "swa_head_dim": 8, "sliding_window_size": 4, "rel_extent": 6, "moe_intermediate_size": 40,
        "n_routed_experts": 5, "num_experts_per_tok": 2, "n_layers_per_attn_res_block": 3, "log_scaling_n_floor": 8,
    }),
    "bert": Variant("BertModel", ENCODER, FUSED, {"hidden_act": "relu"}),
    "roberta": Variant("RobertaModel", ENCODER),
    "xlm-roberta": Variant("XLMRobertaModel", ENCODER),
    "nomic_bert": Variant("NomicBertModel", ENCODER | rope(), published={
        "n_inner": 384, "n_positions": 2048, "activation_function": "swiglu", "causal": False, "qkv_proj_bias": False,
        "mlp_fc1_bias": False, "mlp_fc2_bias": False, "prenorm": False, "rotary_emb_fraction": 1.0,
        "rotary_emb_interleaved": False, "rotary_emb_scale_base": None, "rotary_emb_base": 700.0,
        "max_trained_positions": 2048,
    }),
    "t5": Variant("T5ForConditionalGeneration", T5 | {"feed_forward_proj": "gated-gelu"},
        lost={"relative_attention_max_distance": 18}),
    "t5-unscaled": Variant("T5ForConditionalGeneration", T5, lost={"tie_word_embeddings": False}),
    "t5-encoder": Variant("T5EncoderModel", T5),
    "umt5": Variant("UMT5ForConditionalGeneration", T5 | {"num_decoder_layers": 1}),
    "gemma3": sighted("Gemma3", GEMMA3, SIGLIP, mm_tokens_per_image=4),
    "gemma4": sighted("Gemma4", GEMMA4 | {"pad_token_id": 0}, GEMMA4_TOWER | {"standardize": True}),
    "gemma4-audio": sighted("Gemma4", GEMMA4 | {"pad_token_id": 0}, GEMMA4_TOWER | {"use_clipped_linears": True},
        audio_config=CONFORMER)._replace(lost={
            "vision_config": GEMMA4_TOWER | {"pooling_kernel_size": 2, "rms_norm_eps": 1e-2},
            "audio_config": CONFORMER | {"attention_chunk_size": 3, "attention_context_left": 2, "residual_weight": 0.2,
                "attention_logit_cap": 0.5, "use_clipped_linears": False},
        }),
    "qwen2_vl": sighted("Qwen2VL", PLAIN | rope(mrope_section=[4, 2, 2]), {"depth": 3, "embed_dim": 32,
        "hidden_size": 96, "num_heads": 2, "mlp_ratio": 2, "patch_size": 4}),
    "qwen2_5_vl": sighted("Qwen2_5_VL", PLAIN | TIED | rope(mrope_section=[4, 2, 2]),
        TOWER | {"fullatt_block_indexes": [3]}),
    "qwen3_vl": sighted("Qwen3VL", WIDE | TIED | rope(mrope_section=[8, 4, 4], mrope_interleaved=True), TOWER3),
    "qwen3_vl_moe": sighted("Qwen3VLMoe", WIDE | QWEN | rope(mrope_section=[8, 4, 4], mrope_interleaved=True), TOWER3),
    "qwen3_5": sighted("Qwen3_5", LINEAR | MROPE, TOWER | {"num_position_embeddings": 16}),
    "qwen3_5_moe": sighted("Qwen3_5Moe", LINEAR | MROPE | SHARED, TOWER | {"num_position_embeddings": 16}),
}  # fmt: skip
