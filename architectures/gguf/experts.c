/* Decoders with Llama's attention, whose first layers are dense and whose others route tokens to experts. */
#include "architectures/gguf/common.h"
#include "architectures/gguf/mappings.h"

// clang-format off
#define AFTER_DENSE_LAYERS {"is_sparse", "layer >= dense_layers"}
#define EXPERT_SIZES {"num_experts", "experts"}, EXPERTS_USED, {"moe_intermediate_size", "expert_mlp"}
#define DENSE_MLP {&in_layers, "mlp.", mlp_rules, "!is_sparse"}
#define SHARED_EXPERT(name) {&in_layers, "mlp." name ".", shared_expert_rules, "is_sparse"}

const GgufMapping afmoe_in_gguf = {
    "afmoe", "AfmoeForCausalLM",
    .definitions = {SETTINGS(AFTER_DENSE_LAYERS, {"window_period", "4"},
                             {"shared_mlp", "num_shared_experts * expert_mlp"})},
    .settings = {decoder_settings, llama_settings, SETTINGS(
        ATTENTION_BIAS, EXPERT_SIZES, SIGMOID, ALWAYS_NORMALIZED,
        {"num_dense_layers", "dense_layers"},
        {"num_shared_experts", "count(expert_shared_count)"},
        {"route_scale", EXPERT_SCALE},
        {"sliding_window", "count(" WINDOW ")"},
        SLIDING_LAYERS,
        {"mup_enabled", "true"})},
    .sections = {DECODER, ATTENTION, HEAD_NORMS, DENSE_MLP, SHARED_EXPERT("shared_experts"),
                 {&in_layers, "", RULES({"input_layernorm", "attn_norm[hidden]"},
                                        {"self_attn.gate_proj", "attn_gate[query, hidden]"},
                                        {"post_attention_layernorm", "post_attention_norm[hidden]"},
                                        {"pre_mlp_layernorm", "ffn_norm[hidden]"},
                                        {"post_mlp_layernorm", "post_ffw_norm[hidden]"})},
                 {&in_layers, "mlp.", RULES({"router.gate", "ffn_gate_inp[experts, hidden]"}, NUMBERED_EXPERTS,
                                            PARAMETER("expert_bias", "exp_probs_b.bias[experts]")), "is_sparse"}},
    .lost = "mup_enabled layer_types"};

const GgufMapping hy_v3_in_gguf = {
    "hy_v3", "HYV3ForCausalLM",
    .definitions = {SETTINGS({"is_sparse", "has(ffn_gate_inp.weight)"})},
    .settings = {decoder_settings, llama_settings, SETTINGS(
        ATTENTION_BIAS, EXPERT_SIZES, SIGMOID, ALWAYS_NORMALIZED, SPARSE_LAYERS,
        {"mlp_bias", "any(has(ffn_gate.bias) || has(ffn_gate_shexp.bias))"},
        NEED("shared_mlp % expert_mlp == 0", "whole shared experts"),
        {"num_shared_experts", "shared_mlp / expert_mlp"},
        {"router_scaling_factor", EXPERT_SCALE})},
    .sections = {DECODER, ATTENTION, HEAD_NORMS, NORMS, DENSE_MLP, SHARED_EXPERT("shared_mlp"),
                 {&in_layers, "mlp.", RULES(
                     {"router.gate", "ffn_gate_inp[experts, hidden]"}, NUMBERED_EXPERTS,
                     PARAMETER("expert_bias", "exp_probs_b[experts]")), "is_sparse"}},
    .lost = "enable_moe_fp32_combine"};

const GgufMapping ernie4_5_moe_in_gguf = {
    "ernie4_5-moe", "Ernie4_5_MoeForCausalLM",
    .definitions = {SETTINGS(
        {"attention_bias", "use_bias"},
        {"mlp_bias", "use_bias"},
        {"shared_mlp", "moe_num_shared_experts * expert_mlp"},
        {"may_be_sparse", "layer >= dense_layers && (layer + 1) % moe_layer_interval == 0"},
        {"is_sparse", "may_be_sparse && layer <= moe_layer_end_index"})},
    .settings = {decoder_settings, llama_settings, SETTINGS(
        {"use_bias", "any(has(attn_q.bias))"},
        {"moe_num_experts", "experts"},
        {"moe_k", "count(expert_used_count)"},
        {"moe_intermediate_size", "expert_mlp"},
        {"moe_num_shared_experts", "whole(expert_shared_count, (shared_mlp_by_shape || 0) / expert_mlp)"},
        {"moe_layer_start_index", "dense_layers"},
        {"moe_layer_interval", "count(interleave_moe_layer_step)"},
        {"moe_layer_end_index", "first(may_be_sparse && !has(ffn_gate_inp.weight), layer, layers) - 1"},
        NEED("any(is_sparse)", "a layer with experts"))},
    .sections = {DECODER, ATTENTION, NORMS, DENSE_MLP,
                 {&at_top, "", RULES(PARAMETER("lm_head.bias", "output.bias[vocabulary]")), "use_bias"},
                 {&in_layers, "mlp.", expert_rules, "is_sparse"},
                 {&in_layers, "mlp.shared_experts.", shared_expert_rules, "is_sparse && moe_num_shared_experts"},
                 {&in_layers, "mlp.moe_statics.",
                  RULES(PARAMETER("e_score_correction_bias", "exp_probs_b.bias[1, experts]")), "is_sparse"}},
    /* Under this key, the converter writes the dense width divided by the number of key heads. */
    .ignored = "expert_shared_feed_forward_length",
    .lost = "moe_norm_min"};

const GgufMapping laguna_in_gguf = {
    "laguna", "LagunaForCausalLM",
    .definitions = {SETTINGS(
        AFTER_DENSE_LAYERS,
        {"heads", "layer < 0 ? first(true, heads) : item(attention.head_count)"},
        {"is_sliding", "window && (is_list(" WINDOW "_pattern) ? item(" WINDOW "_pattern)"
                       " : layer % count(" WINDOW "_pattern, 4) != 0)"},
        {"sliding_theta", "rope_theta"})},
    .settings = {decoder_settings, llama_settings, SETTINGS(
        ATTENTION_BIAS, EXPERT_SIZES, SIGMOID, ALWAYS_NORMALIZED, SPARSE_LAYERS,
        {"num_attention_heads_per_layer", "each(heads)"},
        NEED("!any(heads % key_heads)", "equal shares of query heads"),
        /* The file does not say which layers slide, but their heads can contradict the usual pattern. */
        NEED("!window || base(layer_types, none) || is_list(" WINDOW "_pattern)"
             " || !any(heads != (is_sliding ? first(is_sliding, heads) : num_attention_heads))",
             "one number of heads in layers 0, 4, 8 and so on, and one in the others;"
             " -o base=PATH supplies the kinds of layers"),
        {"sliding_window", "window || none"},
        SLIDING_LAYERS,
        {"gating", "first(true, dim(attn_gate.weight, 0) == heads) || 'per-element'"},
        {"shared_expert_intermediate_size", "shared_mlp"},
        {"moe_routed_scaling_factor", EXPERT_SCALE})},
    .sections = {DECODER, ATTENTION, HEAD_NORMS, NORMS, DENSE_MLP, SHARED_EXPERT("shared_expert"),
                 {&in_layers, "self_attn.", RULES({"g_proj", "attn_gate[gating == true ? heads : query, hidden]"})},
                 {&in_layers, "mlp.", expert_rules, "is_sparse"},
                 {&in_layers, "mlp.experts.", router_bias_rules, "is_sparse"}},
    .lost = "layer_types moe_router_logit_softcapping",
    .rope = ROPE_PARTIAL_BY_LAYER};

const GgufMapping minimax_m3_vl_text_in_gguf = {
    "minimax-m3", "MiniMaxM3VLForCausalLM",
    .definitions = {SETTINGS(AFTER_DENSE_LAYERS, {"is_indexed", "item(attention.indexer.types, is_sparse)"})},
    .settings = {decoder_settings, llama_settings, indexer_settings, SETTINGS(
        EXPERTS_USED, SIGMOID, ALWAYS_NORMALIZED, SPARSE_LAYERS,
        {"dense_intermediate_size", "mlp"},
        {"intermediate_size", "expert_mlp"},
        {"shared_intermediate_size", "shared_mlp"},
        {"num_local_experts", "experts"},
        {"routed_scaling_factor", EXPERT_SCALE},
        {"rotary_dim", "count(rope.dimension_count, head)"},
        {"layer_types", "each(is_indexed ? 'indexed_attention' : 'full_attention')"},
        {"index_topk_blocks", "count(attention.indexer.top_k)"},
        {"index_block_size", "count(attention.indexer.block_size)"},
        {"index_local_blocks", "whole(attention.indexer.local_blocks)"})},
    .sections = {DECODER, ATTENTION, HEAD_NORMS, NORMS,
                 {&in_layers, "self_attn.indexer.", RULES(
                     {"q_proj", "indexer.q_proj[index_n_heads * index_head_dim, hidden]"},
                     {"k_proj", "indexer.k_proj[index_head_dim, hidden]"},
                     {"q_norm", "indexer.q_norm[index_head_dim]"},
                     {"k_norm", "indexer.k_norm[index_head_dim]"}), "is_indexed"},
                 {&in_layers, "mlp.", RULES({"gate_up_proj", "join(0, ffn_gate[mlp, hidden], ffn_up[mlp, hidden])"},
                                            {"down_proj", "ffn_down[hidden, mlp]"}), "!is_sparse"},
                 {&in_layers, "mlp.", fused_expert_rules, "is_sparse"},
                 {&in_layers, "mlp.gate.", router_bias_rules, "is_sparse"},
                 {&in_layers, "mlp.shared_experts.", RULES(
                     {"gate_up_proj", "join(0, ffn_gate_shexp[shared_mlp, hidden], ffn_up_shexp[shared_mlp, hidden])"},
                     {"down_proj", "ffn_down_shexp[hidden, shared_mlp]"}), "is_sparse"}},
    /* The shared experts are one MLP, whose shapes give its width. */
    .ignored = "expert_shared_count",
    .lost = "swiglu_alpha swiglu_limit",
    .rope = ROPE_PARTIAL,
    .has_norms_plus_one = true};
// clang-format on
