"""Shrinks the config of any model type, by the names of its fields."""

import copy
import dataclasses
import re

import transformers

VOCABULARY, SPECIAL_TOKENS, LAYERS, HEADS, EXPERTS = 256, 32, 4, 4, 4
FIELDS = [
    (VOCABULARY, "vocab_size vocab_size_per_layer_input unpadded_vocab_size decoder_vocab_size output_vocab_size"),
    (LAYERS, "num_hidden_layers num_layers n_layer n_layers decoder_layers num_decoder_layers encoder_layers"),
    (HEADS, """num_attention_heads num_heads n_head n_heads attention_heads encoder_attention_heads
        decoder_attention_heads swa_num_attention_heads linear_num_value_heads linear_num_heads mamba_n_heads
        mamba_num_heads n_mamba_heads"""),
    (EXPERTS, "num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num"),
    (128, """intermediate_size ffn_dim encoder_ffn_dim decoder_ffn_dim d_ff dff d_inner n_inner ffn_hidden_size mlp_dim
        intermediate_size_mlp dense_intermediate_size prefix_dense_intermediate_size mamba_d_ssm"""),
    (64, """hidden_size d_model n_embd n_embed embed_dim emb_dim dim embedding_size embedding_dim out_hidden_size
        word_embed_proj_dim projection_dim projector_hidden_size text_hidden_size output_dim lru_width
        attention_hidden_size shared_expert_intermediate_size shared_intermediate_size
        moe_shared_expert_intermediate_size kv_lora_rank q_lora_rank o_lora_rank codebook_size num_embeddings
        ngram_vocab_size_base ple_embed_dim"""),
    (32, """moe_intermediate_size expert_ffn_hidden_size qk_nope_head_dim v_head_dim global_head_dim index_head_dim
        indexer_head_dim linear_key_head_dim linear_value_head_dim linear_head_dim hidden_size_per_layer_input
        hc_lowrank mamba_d_head mamba_head_dim mamba_headdim"""),
    (16, """head_dim d_kv d_head dim_head kv_channels swa_head_dim qk_rope_head_dim query_pre_attn_scalar state_size
        ssm_state_size mamba_d_state num_position_embeddings"""),
    (8, "chunk_size mamba_chunk_size rotary_dim laurel_rank"),
    (2, """num_key_value_heads num_kv_heads swa_num_key_value_heads num_experts_per_tok num_experts_per_token moe_k
        moe_topk top_k_experts linear_num_key_heads index_n_heads indexer_n_heads depth o_groups"""),
    (1, "n_group topk_group n_groups mamba_n_groups first_k_dense_replace num_dense_layers"),
]  # fmt: skip
SIZES = {name: size for size, names in FIELDS for name in names.split()}
# A default of None often stands for "derived" or "absent". These fields need a number all the same.
ALWAYS_SET = {"num_key_value_heads", "head_dim", "num_experts_per_tok", "n_routed_experts", "n_group", "topk_group"}


def layers(*kinds):
    return {"layer_types": [kind if kind == "conv" else f"{kind}_attention" for kind in kinds]}


def mrope(*section, **others):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": list(section)} | others}


ALTERNATING = layers("sliding", "full", "sliding", "full")
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "mscale": 0.707, "mscale_all_dim": 0.707}
STRETCHED = {"max_position_embeddings": 256, "rope_parameters": YARN | {"original_max_position_embeddings": 64}}
GEMMA4_TOWER = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
SPARSE = {"index_topk": 6}  # fewer keys than the text has
# What the table of names cannot tell, by the model type of the config or of a part of it.
EXCEPTIONS = {
    "afmoe": {"mup_enabled": True},
    "bamba": {"attn_layer_indices": [1, 3]},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_v2": STRETCHED,
    "deepseek_v32": SPARSE,
    "deepseek_v4": layers("sliding", "compressed_sparse", "heavily_compressed", "compressed_sparse") | {
        "num_key_value_heads": 1, "partial_rotary_factor": 0.5, "index_topk": 3, "sliding_window": 4},
    "dots1": {"n_shared_experts": 1},
    "gemma3n_text": ALTERNATING | {"num_kv_shared_layers": 0},
    "gemma4": {"vision_config": GEMMA4_TOWER | {"intermediate_size": 64, "position_embedding_size": 16,
        "num_key_value_heads": 4, "head_dim": 16},
        "audio_config": GEMMA4_TOWER | {"subsampling_conv_channels": [128, 4], "output_proj_dims": 32}},
    "gemma4_text": ALTERNATING | {"num_kv_shared_layers": 2, "num_experts": EXPERTS, "top_k_experts": 2,
        "moe_intermediate_size": 32},
    "glm4v_moe_text": mrope(2, 1, 1, partial_rotary_factor=0.5),
    "glm_moe_dsa": SPARSE | {"indexer_types": ["full", "shared"] * 2},
    "gpt_bigcode": {"n_inner": 128},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": layers("linear", "full", "linear", "full"),
    "inkling2_text": {"layer_types": ["hybrid_sliding", "hybrid"] * 2, "n_layers_per_attn_res_block": 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": layers("linear", "full", "linear", "full"),
    "laguna": layers("full", "sliding", "sliding", "sliding") | {"num_attention_heads_per_layer": [4, 6, 6, 6]},
    "lfm2": layers("conv", "full", "conv", "full"),
    "lfm2_moe": layers("conv", "full", "conv", "full"),
    "lfm3": layers("conv", "sliding", "full", "conv"),
    "llama4_text": {"moe_layers": [], "tie_word_embeddings": True},  # MLX takes no other; llama4 has the experts
    "mamba2": {"num_heads": 8},
    "minicpm3": STRETCHED,
    "minimax_m3_vl_text": layers("full", "indexed", "indexed", "indexed") | {
        "mlp_layer_types": ["dense", "sparse", "sparse", "sparse"], "index_block_size": 4, "index_topk_blocks": 2},
    "phimoe": {"attention_bias": True, "lm_head_bias": True},
    "qwen3_moe": {"norm_topk_prob": True},
    "qwen4_exp_text": mrope(2, 1, 1, partial_rotary_factor=0.5) | {
        "indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 32, "indexer_budget": 8,
        "indexer_compress_ratio": 2, "ple_layer_ids": [2], "ple_embed_dim": 64, "split_ngram_parts": 2,
        "eos_token_id": 2, "output_gate_type": "sigmoid"},
    "reformer": {"is_decoder": True, "axial_pos_embds": False},
    "siglip_vision_model": {"vision_use_head": False},
    "zamba2": {"layers_block_type": ["mamba", "hybrid", "mamba", "hybrid"]},
    "zaya": {"num_experts_per_tok": 1},
}  # fmt: skip
WITH_MROPE = """cosmos3_edge_text glm4v_text glm_ocr_text paddleocr_vl_text qwen2_5_omni_text qwen2_5_vl_text
qwen2_vl_text"""
EXCEPTIONS |= dict.fromkeys(WITH_MROPE.split(), mrope(4, 2, 2))


def shrink_field(name, default):
    """The small value of a field, or its default."""
    is_number = isinstance(default, int) and not isinstance(default, bool)
    if name in SIZES and (is_number and default > 0 or name in ALWAYS_SET):
        return SIZES[name]
    if is_number and re.search("token_(id|index)$", name):
        return default % SPECIAL_TOKENS
    return default


def small_settings(config_class):
    """The arguments that make a small config of that class. Its parts, such as text_config, are dicts."""
    defaults = config_class()
    settings = {}
    for field in dataclasses.fields(config_class):
        part = getattr(defaults, field.name, None) if field.name in config_class.sub_configs else None
        if isinstance(part, transformers.PreTrainedConfig):
            settings[field.name] = small_settings(type(part)) | {"model_type": part.model_type}
        elif (value := shrink_field(field.name, field.default)) is not field.default:
            settings[field.name] = value
    # Latent attention has a key head for each query head.
    if "kv_lora_rank" in settings and "num_key_value_heads" in settings:
        settings["num_key_value_heads"] = HEADS
    return settings | copy.deepcopy(EXCEPTIONS.get(config_class.model_type, {}))
