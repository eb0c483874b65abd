/* Llama, Mistral and the decoders that differ little from them. */
#include "architectures/gguf/common.h"
#include "architectures/gguf/mappings.h"

// clang-format off
#define BIASES ATTENTION_BIAS, {"mlp_bias", "any(has(ffn_gate.bias))"}
#define MISTRAL_WINDOW {"sliding_window", "window || base(sliding_window, null)"}

const GgufMapping llama_in_gguf = {
    "llama", "LlamaForCausalLM",
    .settings = {decoder_settings, llama_settings, SETTINGS(BIASES)},
    .sections = {DECODER, ATTENTION, NORMS, MLP},
    .has_interleaved_heads = true};

const GgufMapping mistral_in_gguf = {
    "llama mistral3", "MistralForCausalLM",
    "window || gguf_name == 'mistral3' || base(model_type, none) == 'mistral'", 1,
    .settings = {decoder_settings, llama_settings, SETTINGS(MISTRAL_WINDOW)},
    .sections = {DECODER, ATTENTION, NORMS, MLP},
    .has_interleaved_heads = true};

const GgufMapping mixtral_in_gguf = {
    "llama", "MixtralForCausalLM", "whole(expert_count, 0)", 2,
    .definitions = {SETTINGS({"expert_mlp", "mlp"})},
    .settings = {decoder_settings, llama_settings,
                 SETTINGS({"num_local_experts", "experts"}, EXPERTS_USED, MISTRAL_WINDOW)},
    .sections = {DECODER, ATTENTION, NORMS, {&in_layers, "block_sparse_moe.", mixtral_expert_rules}},
    .has_interleaved_heads = true};

const GgufMapping ministral3_in_gguf = {
    "mistral3", "Ministral3ForCausalLM", "has_key(attention.temperature_scale)", 2,
    .definitions = {SETTINGS({"yarn_mscale_all_dim", "number(rope.scaling.yarn_log_multiplier, none)"},
                             {"yarn_mscale", "number(rope.scaling.mscale, 1.0)"})},
    .settings = {decoder_settings, llama_settings, SETTINGS(
        MISTRAL_WINDOW,
        {"rope_scaling.llama_4_scaling_beta", "number(attention.temperature_scale)"},
        {"rope_scaling.original_max_position_embeddings", "count(rope.scaling.original_context_length, context)"})},
    .sections = {DECODER, ATTENTION, NORMS, MLP},
    .ignored = "rope.scaling.yarn_log_multiplier rope.scaling.mscale",
    .has_interleaved_heads = true};

const GgufMapping smollm3_in_gguf = {
    "smollm3", "SmolLM3ForCausalLM",
    .settings = {decoder_settings, llama_settings, SETTINGS(
        BIASES,
        {"no_rope_layers", "has_key(attention.rope_pattern) ? each(rotates ? 1 : 0)"
                           " : base(no_rope_layers, each(rotates ? 1 : 0))"})},
    .sections = {DECODER, ATTENTION, NORMS, MLP},
    .lost = "use_sliding_window sliding_window layer_types",
    .has_interleaved_heads = true};

const GgufMapping llama4_text_in_gguf = {
    "llama4", "Llama4ForCausalLM",
    .definitions = {SETTINGS(
        {"experts", "whole(expert_count, 0)"},
        {"shared_mlp", "expert_mlp"},
        {"is_sparse", "has(ffn_gate_inp.weight)"},
        {"is_chunked", "whole(" WINDOW ", 1) > 0"},
        {"rotates", "item(attention.rope_pattern, !is_chunked || (layer + 1) % 4 != 0)"})},
    .settings = {decoder_settings, llama_settings, SETTINGS(
        ATTENTION_BIAS,
        {"intermediate_size", "expert_mlp"},
        {"intermediate_size_mlp", "mlp"},
        {"num_local_experts", "experts"},
        {"num_experts_per_tok", "whole(expert_used_count, 0)"},
        {"interleave_moe_layer_step", "whole(interleave_moe_layer_step)"},
        {"moe_layers", "where(is_sparse)"},
        {"no_rope_layers", "each(rotates ? 1 : 0)"},
        {"layer_types", "each(is_chunked && rotates ? 'chunked_attention' : 'full_attention')"},
        {"attention_chunk_size", "count(attention.chunk_size, none)"},
        {"use_qk_norm", "flag(use_qk_norm, experts != 128)"})},
    .sections = {DECODER, ATTENTION, NORMS,
                 {&in_layers, "feed_forward.", mlp_rules, "!is_sparse"},
                 {&in_layers, "feed_forward.", RULES({"router", "ffn_gate_inp[experts, hidden]"}), "is_sparse"},
                 {&in_layers, "feed_forward.", transposed_expert_rules, "is_sparse"},
                 {&in_layers, "feed_forward.shared_expert.", shared_expert_rules, "is_sparse"}},
    .lost = "use_qk_norm attention_chunk_size attn_temperature_tuning floor_scale attn_scale layer_types"};

const GgufMapping phi3_in_gguf = {
    "phi3", "Phi3ForCausalLM",
    .settings = {decoder_settings, llama_settings, SETTINGS({"sliding_window", "window || null"})},
    .sections = {DECODER,
                 {&in_layers, "", RULES({"self_attn.qkv_proj", "attn_qkv[query + 2 * key, hidden]"},
                                        {"mlp.gate_up_proj", "ffn_up[2 * mlp, hidden]"},
                                        {"mlp.down_proj", "ffn_down[hidden, mlp]"})},
                 {&in_layers, "self_attn.", output_rules}, NORMS},
    .rope = ROPE_LONG};

#define WIDE_HEAD_NORMS {&in_layers, "self_attn.", wide_head_norm_rules}

static const TensorRule olmo2_norm_rules[] = {
    {"post_attention_layernorm", "post_attention_norm[hidden]"},
    {"post_feedforward_layernorm", "post_ffw_norm[hidden]"},
    {0},
};

const GgufMapping olmo2_in_gguf = {
    "olmo2", "Olmo2ForCausalLM",
    .settings = {decoder_settings, llama_settings, SETTINGS(ATTENTION_BIAS)},
    .sections = {DECODER, ATTENTION, WIDE_HEAD_NORMS, {&in_layers, "", olmo2_norm_rules}, MLP}};

const GgufMapping olmo3_in_gguf = {
    "olmo2", "Olmo3ForCausalLM", "window", 1,
    .definitions = {SETTINGS({"window_period", "4"}, {"sliding_theta", "rope_theta"})},
    .settings = {decoder_settings, llama_settings,
                 SETTINGS(ATTENTION_BIAS, {"sliding_window", "window"}, SLIDING_LAYERS)},
    .sections = {DECODER, ATTENTION, WIDE_HEAD_NORMS, {&in_layers, "", olmo2_norm_rules}, MLP},
    .rope = ROPE_FULL_LAYERS};

const GgufMapping olmoe_in_gguf = {
    "olmoe", "OlmoeForCausalLM",
    .definitions = {SETTINGS({"expert_mlp", "mlp"})},
    .settings = {decoder_settings, llama_settings,
                 SETTINGS(ATTENTION_BIAS, {"num_experts", "experts"}, EXPERTS_USED, {"norm_topk_prob", "false"})},
    .sections = {DECODER, ATTENTION, WIDE_HEAD_NORMS, NORMS, {&in_layers, "mlp.", expert_rules}},
    .lost = "norm_topk_prob clip_qkv rms_norm_eps"};

const GgufMapping minimax_m2_in_gguf = {
    "minimax-m2", "MiniMaxM2ForCausalLM",
    .settings = {decoder_settings, llama_settings, SETTINGS(
        {"intermediate_size", "expert_mlp"},
        {"num_local_experts", "experts"},
        EXPERTS_USED,
        SIGMOID)},
    .sections = {DECODER, ATTENTION, WIDE_HEAD_NORMS, NORMS, {&in_layers, "block_sparse_moe.", mixtral_expert_rules},
                 {&in_layers, "block_sparse_moe.", router_bias_rules}},
    .rope = ROPE_PARTIAL};

static const Setting cohere_settings[] = {
    SILU, ATTENTION_BIAS, {"layer_norm_eps", EPSILON}, {"logit_scale", "number(logit_scale, 0.0) || 1.0"}, {0}};
static const TensorRule cohere_norm_rules[] = {{"input_layernorm", "attn_norm[hidden]"}, {0}};

const GgufMapping cohere_in_gguf = {
    "command-r", "CohereForCausalLM",
    .settings = {decoder_settings, cohere_settings, SETTINGS({"use_qk_norm", "any(has(attn_q_norm.weight))"})},
    .sections = {DECODER, ATTENTION, {&in_layers, "", cohere_norm_rules}, MLP,
                 {&in_layers, "self_attn.", RULES({"q_norm", "attn_q_norm[heads, head]"},
                                                  {"k_norm", "attn_k_norm[key_heads, head]"}), "use_qk_norm"}},
    .lost = "max_position_embeddings"};

const GgufMapping cohere2_in_gguf = {
    "cohere2", "Cohere2ForCausalLM",
    .definitions = {SETTINGS({"window_period", "base(sliding_window_pattern, 4)"})},
    .settings = {decoder_settings, cohere_settings, SETTINGS({"sliding_window", "count(" WINDOW ")"}, SLIDING_LAYERS)},
    .sections = {DECODER, ATTENTION, {&in_layers, "", cohere_norm_rules}, MLP},
    .lost = "layer_types"};

const GgufMapping gpt_oss_in_gguf = {
    "gpt-oss", "GptOssForCausalLM",
    .definitions = {SETTINGS({"window_period", "2"}, {"yarn_truncates", "false"},
                             /* Ollama can keep the rows of gate and up in turn, as the original has them. */
                             {"is_woven", "has(ffn_woven_exps.weight)"})},
    .settings = {decoder_settings, llama_settings, SETTINGS(
        ATTENTION_BIAS,
        {"intermediate_size", "expert_mlp"},
        {"num_local_experts", "experts"},
        EXPERTS_USED,
        {"sliding_window", "count(" WINDOW ")"},
        SLIDING_LAYERS,
        /* Without this key, gpt-oss's config class would assume YaRN. */
        {"rope_scaling.rope_type", "is_set(rope_scaling) ? none : 'default'"})},
    .sections = {DECODER, ATTENTION, {&in_layers, "", post_attention_norm_rules}, {&in_layers, "", RULES(
        PARAMETER("self_attn.sinks", "attn_sinks.weight[heads]"),
        {"mlp.router", "ffn_gate_inp[experts, hidden]", "true"},
        PARAMETER("mlp.experts.gate_up_proj",
                  "transpose(is_woven ? ffn_woven_exps.weight[experts, 2 * expert_mlp, hidden]"
                  " : " GATE_AND_UP_IN_TURN(GATE_STACK, UP_STACK) ")"),
        PARAMETER("mlp.experts.gate_up_proj_bias",
                  "is_woven ? ffn_woven_exps.bias[experts, 2 * expert_mlp]"
                  " : " GATE_AND_UP_IN_TURN("ffn_gate_exps.bias[experts, expert_mlp]",
                                            "ffn_up_exps.bias[experts, expert_mlp]")),
        PARAMETER("mlp.experts.down_proj", "transpose(ffn_down_exps.weight[experts, hidden, expert_mlp])"),
        PARAMETER("mlp.experts.down_proj_bias", "ffn_down_exps.bias[experts, hidden]"))}},
    .lost = "swiglu_limit swiglu_alpha layer_types"};

const GgufMapping seed_oss_in_gguf = {
    "seed_oss", "SeedOssForCausalLM",
    .definitions = {SETTINGS({"output_bias", "attention_out_bias"})},
    .settings = {decoder_settings, llama_settings,
                 SETTINGS(BIASES, {"attention_out_bias", "any(has(attn_output.bias))"})},
    .sections = {DECODER, ATTENTION, {&in_layers, "", post_attention_norm_rules}, MLP}};

/* The converter has multiplied the alpha of its dynamic rope into the base, so plain rope is exact. */
const GgufMapping hunyuan_v1_dense_in_gguf = {
    "hunyuan-dense", "HunYuanDenseV1ForCausalLM",
    .settings = {decoder_settings, llama_settings, SETTINGS(ATTENTION_BIAS)},
    .sections = {DECODER, ATTENTION, NORMS, MLP,
                 {&in_layers, "self_attn.", RULES({"query_layernorm", "attn_q_norm[head]"},
                                                  {"key_layernorm", "attn_k_norm[head]"})}}};

/* EXAONE 4's full-attention layers use rope only if the window is null. */
const GgufMapping exaone4_in_gguf = {
    "exaone4", "Exaone4ForCausalLM",
    .definitions = {SETTINGS({"window_period", "4"})},
    .settings = {decoder_settings, llama_settings, SETTINGS(
        {"sliding_window", "window || null"},
        {"layer_types", "each(window && is_sliding ? 'sliding_attention' : 'full_attention')"})},
    .sections = {DECODER, ATTENTION, HEAD_NORMS, {&in_layers, "", olmo2_norm_rules}, MLP}};
// clang-format on
