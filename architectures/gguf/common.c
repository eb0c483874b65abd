#include "architectures/gguf/common.h"

// clang-format off
const Setting gguf_definitions[] = {
    {"layer_prefix", "'blk.'"},
    {"layers", "count(block_count) - whole(nextn_predict_layers, 0)"},
    {"context", "count(context_length)"},
    {"vocabulary", "count(vocab_size, dim(/token_embd.weight, 0))"},
    {"hidden", "count(embedding_length)"},
    {"mlp", "count(feed_forward_length)"},
    {"mlp_by_shape", "first(has(ffn_down.weight), dim(ffn_down.weight, 1), none)"},

    {"heads", "count(attention.head_count)"},
    {"key_heads", "count(attention.head_count_kv, heads)"},
    {"head", "count(attention.key_length, hidden / heads)"},
    {"value_head", "count(attention.value_length, hidden / heads)"},
    {"query", "heads * head"},
    {"query_rows", "query"},
    {"key", "key_heads * head"},
    {"window", "whole(" WINDOW ", 0)"},
    {"is_sliding", "is_list(" WINDOW "_pattern) ? item(" WINDOW "_pattern)"
                   " : (layer + 1) % count(" WINDOW "_pattern, window_period) != 0"},
    {"rotates", "item(attention.rope_pattern, (layer + 1) % 4 != 0)"},

    {"rope_head", "head"},
    {"usual_theta", "10000.0"},
    {"yarn_truncates", "none"},
    {"yarn_mscale_all_dim", "none"},
    {"yarn_mscale", "none"},

    {"experts", "count(expert_count)"},
    {"expert_mlp", "count(expert_feed_forward_length, expert_mlp_by_shape)"},
    {"expert_mlp_by_shape", "first(has(ffn_down_exps.weight), dim(ffn_down_exps.weight, 2), mlp)"},
    {"shared_mlp", "count(expert_shared_feed_forward_length, shared_mlp_by_shape)"},
    {"shared_mlp_by_shape", "first(has(ffn_up_shexp.weight), dim(ffn_up_shexp.weight, 0), none)"},
    {"gates", "whole(expert_gating_func, 0)"}, /* 1 is softmax, and 2 sigmoid */
    {"dense_layers", "whole(leading_dense_block_count, 0)"},

    {"ssm_groups", "count(ssm.group_count)"},
    {"ssm_heads", "count(ssm.time_step_rank)"},
    {"ssm_inner", "count(ssm.inner_size)"},
    {"ssm_state", "count(ssm.state_size)"},
    {"ssm_kernel", "count(ssm.conv_kernel)"},
    {"ssm_channels", "ssm_inner + 2 * ssm_groups * ssm_state"},

    /* A config key of the same name takes the place of any definition. */
    {"attention_bias", "false"},
    {"qkv_bias", "attention_bias"},
    {"output_bias", "attention_bias"},
    {"mlp_bias", "false"},
    {"norm_bias", "false"},
    {0},
};

const Setting gguf_yarn_settings[] = {
    {"rope_scaling.original_max_position_embeddings", "count(rope.scaling.original_context_length, context)"},
    {"rope_scaling.beta_fast", "real(rope.scaling.yarn_beta_fast, 32.0)"},
    {"rope_scaling.beta_slow", "real(rope.scaling.yarn_beta_slow, 1.0)"},
    {"rope_scaling.truncate", "flag(rope.scaling.yarn_truncate, yarn_truncates)"},
    {"rope_scaling.mscale_all_dim", "yarn_mscale_all_dim"},
    {"rope_scaling.mscale", "yarn_mscale_all_dim ? base_rope(mscale, yarn_mscale) : none"},
    /* attention_factor and attn_factor are stored under this one key, and transformers reads only the first of them. */
    {"rope_scaling.attention_factor",
     "base_rope(attn_factor, none) && !base_rope(attention_factor, none) ? none"
     " : real(rope.scaling.yarn_attn_factor, none)"},
    {"rope_scaling.attn_factor", "real(rope.scaling.yarn_attn_factor, none) ? base_rope(attn_factor, none) : none"},
    {"", "doubt(!has_base && real(rope.scaling.yarn_attn_factor, none),"
         " 'it is taken for attention_factor, but may be attn_factor, which transformers ignores')"},
    /* A dialect that leaves no such doubt gives the factor under this key. */
    {"rope_scaling.attention_factor", "real(rope.scaling.attention_factor, none)"},
    {0},
};

const Scope at_top = {.stored_prefix = "", .prefix = ""};
const Scope in_model = {.stored_prefix = "", .prefix = "model."};
const Scope in_layers = {.stored_prefix = "blk.", .prefix = "model.layers.", .count = "layers"};
const Scope in_bare_layers = {.stored_prefix = "blk.", .prefix = "layers.", .count = "layers"};

const Setting decoder_settings[] = {
    {"num_hidden_layers", "layers"},
    {"max_position_embeddings", "context"},
    {"hidden_size", "hidden"},
    {"intermediate_size", "mlp"},
    {"num_attention_heads", "heads"},
    {"num_key_value_heads", "key_heads"},
    {"head_dim", "head"},
    {"tie_word_embeddings", "!has(output.weight)"},
    NEED("heads % key_heads == 0", "equal shares of query heads"),
    NEED("head == value_head", "one width for keys and values"),
    {0},
};

const Setting llama_settings[] = {{"rms_norm_eps", RMS_EPSILON}, SILU, {0}};

const Setting indexer_settings[] = {
    {"index_n_heads", "count(attention.indexer.head_count)"},
    {"index_head_dim", "count(attention.indexer.key_length)"},
    {0},
};

const TensorRule embedding_rules[] = {{"embed_tokens", "token_embd[vocabulary, hidden]"}, {0}};
const TensorRule final_norm_rules[] = {{"norm", "output_norm[hidden]", "norm_bias"}, {0}};
const TensorRule head_rules[] = {
    {"lm_head", "has(output.weight) ? output[vocabulary, hidden] : none"},
    {0},
};

const TensorRule qkv_rules[] = {
    {"q_proj", "attn_q[query_rows, hidden]", "qkv_bias"},
    {"k_proj", "attn_k[key, hidden]", "qkv_bias"},
    {"v_proj", "attn_v[key, hidden]", "qkv_bias"},
    {0},
};
const TensorRule output_rules[] = {{"o_proj", "attn_output[hidden, query]", "output_bias"}, {0}};
const TensorRule head_norm_rules[] = {{"q_norm", "attn_q_norm[head]"}, {"k_norm", "attn_k_norm[head]"}, {0}};
const TensorRule wide_head_norm_rules[] = {{"q_norm", "attn_q_norm[query]"}, {"k_norm", "attn_k_norm[key]"}, {0}};

const TensorRule norm_rules[] = {
    {"input_layernorm", "attn_norm[hidden]", "norm_bias"},
    {"post_attention_layernorm", "ffn_norm[hidden]", "norm_bias"},
    {0},
};
const TensorRule post_attention_norm_rules[] = {
    {"input_layernorm", "attn_norm[hidden]"},
    {"post_attention_layernorm", "post_attention_norm[hidden]"},
    {0},
};

const TensorRule mlp_rules[] = {
    {"gate_proj", "ffn_gate[mlp, hidden]", "mlp_bias"},
    {"up_proj", "ffn_up[mlp, hidden]", "mlp_bias"},
    {"down_proj", "ffn_down[hidden, mlp]", "mlp_bias"},
    {0},
};

const TensorRule expert_rules[] = {{"gate", "ffn_gate_inp[experts, hidden]"}, NUMBERED_EXPERTS, {0}};
const TensorRule fused_expert_rules[] = {{"gate", "ffn_gate_inp[experts, hidden]"}, FUSED_EXPERTS, {0}};
const TensorRule mixtral_expert_rules[] = {
    {"gate", "ffn_gate_inp[experts, hidden]"},
    {"experts.%.w1", "ffn_gate_exps[experts, expert_mlp, hidden]"},
    {"experts.%.w3", "ffn_up_exps[experts, expert_mlp, hidden]"},
    {"experts.%.w2", "ffn_down_exps[experts, hidden, expert_mlp]"},
    {0},
};
const TensorRule transposed_expert_rules[] = {
    PARAMETER("experts.gate_up_proj", "transpose(" GATE_THEN_UP(GATE_STACK, UP_STACK) ")"),
    PARAMETER("experts.down_proj", "transpose(ffn_down_exps.weight[experts, hidden, expert_mlp])"),
    {0},
};
const TensorRule shared_expert_rules[] = {
    {"gate_proj", "ffn_gate_shexp[shared_mlp, hidden]", "mlp_bias"},
    {"up_proj", "ffn_up_shexp[shared_mlp, hidden]", "mlp_bias"},
    {"down_proj", "ffn_down_shexp[hidden, shared_mlp]", "mlp_bias"},
    {0},
};
const TensorRule router_bias_rules[] = {PARAMETER("e_score_correction_bias", "exp_probs_b.bias[experts]"), {0}};
// clang-format on
