/* Inkling 2. Positions enter through short convolutions and a learned bias, so nothing rotates. */
#include "architectures/gguf/common.h"
#include "architectures/gguf/mappings.h"

// clang-format off
static const Setting definitions[] = {
    {"is_sliding", "item(" WINDOW "_pattern)"},
    {"heads", "item(attention.head_count)"},
    {"key_heads", "item(attention.head_count_kv)"},
    {"head", "is_sliding ? swa_head_dim : head_dim"},
    {0},
};

static const Setting settings[] = {
    {"num_hidden_layers", "layers"},
    {"max_position_embeddings", "context"},
    {"hidden_size", "hidden"},
    {"tie_word_embeddings", "false"},
    {"unpadded_vocab_size", "count(vocab_size_unpadded)"},
    NEED("unpadded_vocab_size <= vocabulary", "no more tokens than the embedding has"),
    {"layer_types", "each(is_sliding ? 'hybrid_sliding' : 'hybrid')"},
    {"num_attention_heads", "first(!is_sliding, heads, first(true, heads))"},
    {"num_key_value_heads", "first(!is_sliding, key_heads, first(true, key_heads))"},
    {"head_dim", "count(attention.key_length)"},
    {"swa_num_attention_heads", "first(is_sliding, heads, num_attention_heads)"},
    {"swa_num_key_value_heads", "first(is_sliding, key_heads, num_key_value_heads)"},
    {"swa_head_dim", "count(attention.key_length_swa)"},
    NEED("!any(heads != (is_sliding ? swa_num_attention_heads : num_attention_heads)"
         " || key_heads != (is_sliding ? swa_num_key_value_heads : num_key_value_heads) || heads % key_heads)",
         "one number of heads for each kind of layer, in equal shares"),
    NEED("count(attention.value_length) == head_dim && count(attention.value_length_swa) == swa_head_dim",
         "one width for keys and values"),
    NEED("whole(rope.dimension_count, 0) == 0", "no rotation"),
    {"sliding_window_size", "count(" WINDOW ")"},
    {"d_rel", "count(attention.relative_length)"},
    {"rel_extent", "count(attention.relative_extent)"},
    {"qk_l2_clip_threshold", "real(attention.qk_clip)"},
    {"rel_l2_clip_threshold", "real(attention.relative_clip)"},
    {"log_scaling_n_floor", "count(attention.log_scale_floor)"},
    {"log_scaling_alpha", "number(attention.log_scale_alpha)"},
    {"conv_kernel_size", "count(shortconv.l_cache)"},
    {"n_layers_per_attn_res_block", "count(attn_res.block_size)"},
    {"n_routed_experts", "experts"},
    EXPERTS_USED,
    SIGMOID,
    {"moe_intermediate_size", "expert_mlp"},
    {"route_scale", "real(expert_weights_scale)"},
    {"mlp_gate_softcap", "real(activation.situ_beta)"},
    {"mlp_up_softcap", "real(activation.situ_linear_beta)"},
    {"final_logit_softcapping", "real(final_logit_softcapping)"},
    {0},
};

static const TensorRule outer_rules[] = {
    {"embed", "token_embd[vocabulary, hidden]"},
    {"embed_norm", "token_embd_norm[hidden]"},
    {"norm", "output_norm[hidden]"},
    {"unembed", "output[vocabulary, hidden]"},
    PARAMETER("attn_res.output_query", "output_res_query.weight[hidden]"),
    {0},
};

static const TensorRule layer_rules[] = {
    {"attn.wq_du", "attn_q[query, hidden]"},
    {"attn.wk_dv", "attn_k[key, hidden]"},
    {"attn.wv_dv", "attn_v[key, hidden]"},
    {"attn.wr_du", "attn_rel[heads * d_rel, hidden]"},
    {"attn.wo_ud", "attn_output[hidden, query]"},
    {"attn.gate_attn", "attn_gate[query, hidden]"},
    {"attn.attn_sink_proj", "attn_sink_proj[heads, hidden]"},
    PARAMETER("attn.q_l2_clip.scale", "attn_q_clip.weight[heads, head]"),
    PARAMETER("attn.rel_l2_clip.scale", "attn_rel_clip.weight[heads, d_rel]"),
    PARAMETER("attn.rel_logits_proj.proj",
              "transpose(attn_rel_bias.weight[is_sliding ? sliding_window_size : rel_extent, d_rel])"),
    {"attn_sconv", "attn_post_conv[hidden, 1, conv_kernel_size]"},
    {"mlp_sconv", "ffn_post_conv[hidden, 1, conv_kernel_size]"},
    {"mlp_norm", "ffn_norm[hidden]"},
    {"mlp.gate", "ffn_gate_inp[experts, hidden]"},
    PARAMETER("mlp.gate.bias", "exp_probs_b.bias[experts]"),
    PARAMETER("mlp.experts.w13_weight", GATE_AND_UP_IN_TURN(GATE_STACK, UP_STACK)),
    PARAMETER("mlp.experts.w2_weight", "ffn_down_exps.weight[experts, hidden, expert_mlp]"),
    {0},
};

static const TensorRule sliding_rules[] = {
    {"attn_norm", "attn_norm[hidden]"},
    {"attn.k_sconv", "attn_k_conv[key, 1, conv_kernel_size]"},
    {"attn.v_sconv", "attn_v_conv[key, 1, conv_kernel_size]"},
    {0},
};

#define DYNAMIC_CONVOLUTION(letter) \
    PARAMETER("attn." letter "_sconv.weight_proj", \
              "attn_" letter "_conv_proj.weight[key_heads * conv_kernel_size, hidden]"), \
    PARAMETER("attn." letter "_sconv.static_w", "flip(transpose(attn_" letter "_conv.weight[key, conv_kernel_size]))")

static const TensorRule full_rules[] = {
    {"q_input_norm", "attn_q_inp_norm[hidden]"},
    {"k_input_norm", "attn_k_inp_norm[hidden]"},
    {"v_input_norm", "attn_v_inp_norm[hidden]"},
    DYNAMIC_CONVOLUTION("k"),
    DYNAMIC_CONVOLUTION("v"),
    {0},
};

static const Scope in_llm = {.stored_prefix = "blk.", .prefix = "model.llm.layers.", .count = "layers"};
static const Scope in_attention_queries = {
    .stored_prefix = "blk.", .prefix = "model.llm.attn_res.attn_queries.", .count = "layers", .only = "layer > 0"};
static const Scope in_mlp_queries = {
    .stored_prefix = "blk.", .prefix = "model.llm.attn_res.mlp_queries.", .count = "layers"};

const GgufMapping inkling2_text_in_gguf = {
    "inkling2", "Inkling2ForCausalLM",
    .definitions = {definitions},
    .settings = {llama_settings, settings},
    .sections = {{&at_top, "model.llm.", outer_rules},
                 {&in_llm, "", layer_rules},
                 {&in_llm, "", sliding_rules, "is_sliding"},
                 {&in_llm, "", full_rules, "!is_sliding"},
                 {&in_attention_queries, "", RULES(PARAMETER(
                     ".", "is_sliding ? attn_res_query.weight[hidden] : attn_res_query.weight[3, hidden]"))},
                 {&in_mlp_queries, "", RULES(PARAMETER(".", "ffn_res_query.weight[hidden]"))}},
    .ignored = "feed_forward_length",
    .rope = ROPE_NONE};
// clang-format on
