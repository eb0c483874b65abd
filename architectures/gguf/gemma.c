/* The language models of Gemma, from the first to Gemma 4. */
#include "architectures/gguf/common.h"
#include "architectures/gguf/mappings.h"

// clang-format off
#define CAP(name) {name, "number(" name ", 0.0) || null"}
#define LOCAL_THETA {"rope_local_base_freq", "real(rope.freq_base_swa, 10000.0)"}
/* Queries are scaled by the head's width, but by hidden_size / heads in the model that has `wide` layers. */
#define QUERY_SCALAR(wide) {"query_pre_attn_scalar", "layers == " #wide " ? hidden / heads : head"}
#define LOST_LAYOUT "query_pre_attn_scalar layer_types sliding_window_pattern"

static const Setting gemma_settings[] = {
    {"rms_norm_eps", RMS_EPSILON}, {"hidden_activation", "'gelu_pytorch_tanh'"}, ATTENTION_BIAS, {0}};

static const TensorRule gemma_norm_rules[] = {
    {"input_layernorm", "attn_norm[hidden]"},
    {"post_attention_layernorm", "post_attention_norm[hidden]"},
    {"pre_feedforward_layernorm", "ffn_norm[hidden]"},
    {"post_feedforward_layernorm", "post_ffw_norm[hidden]"},
    {0},
};
#define GEMMA_NORMS {&in_layers, "", gemma_norm_rules}

const GgufMapping gemma_in_gguf = {
    "gemma", "GemmaForCausalLM",
    .settings = {decoder_settings, gemma_settings, SETTINGS({"hidden_act", "'gelu_pytorch_tanh'"})},
    .sections = {DECODER, ATTENTION, NORMS, MLP},
    .has_norms_plus_one = true};

const GgufMapping gemma2_in_gguf = {
    "gemma2", "Gemma2ForCausalLM",
    .settings = {decoder_settings, gemma_settings, SETTINGS(
        {"sliding_window", "count(" WINDOW ", 4096)"},
        {"attn_logit_softcapping", "real(attn_logit_softcapping, 50.0)"},
        {"final_logit_softcapping", "real(final_logit_softcapping, 30.0)"},
        QUERY_SCALAR(46))},
    .sections = {DECODER, ATTENTION, GEMMA_NORMS, MLP},
    .lost = LOST_LAYOUT,
    .has_norms_plus_one = true};

static const Setting gemma3_settings[] = {
    {"sliding_window", "window || none"},
    {"sliding_window_pattern", "!window ? 1 : is_list(" WINDOW "_pattern) ? none : count(" WINDOW "_pattern, 6)"},
    {"layer_types", "window && is_list(" WINDOW "_pattern) ? each(is_sliding ? 'sliding_attention' : 'full_attention')"
                    " : none"},
    LOCAL_THETA,
    CAP("final_logit_softcapping"),
    QUERY_SCALAR(62),
    {0},
};

const GgufMapping gemma3_text_in_gguf = {
    "gemma3", "Gemma3ForCausalLM",
    .definitions = {SETTINGS({"usual_theta", "1000000.0"})},
    .settings = {decoder_settings, gemma_settings, gemma3_settings},
    .sections = {DECODER, ATTENTION, GEMMA_NORMS, MLP, HEAD_NORMS},
    .lost = LOST_LAYOUT,
    .has_norms_plus_one = true};

const GgufMapping gemma3_text_in_gguf_for_embeddings = {
    "gemma-embedding", "Gemma3TextModel",
    .settings = {decoder_settings, gemma_settings, gemma3_settings, SETTINGS(
        {"use_bidirectional_attention", "true"},
        {"", "doubt(has(dense_2.weight) || has(dense_3.weight),"
             " 'the projections that follow pooling, dense_2 and dense_3, are not part of the checkpoint')"})},
    .sections = {{&at_top, "", embedding_rules}, {&at_top, "", final_norm_rules},
                 {&in_bare_layers, "self_attn.", qkv_rules}, {&in_bare_layers, "self_attn.", output_rules},
                 {&in_bare_layers, "self_attn.", head_norm_rules}, {&in_bare_layers, "", gemma_norm_rules},
                 {&in_bare_layers, "mlp.", mlp_rules},
                 {&at_top, "", RULES({"", "has(dense_2.weight) ? dense_2[dim(dense_2.weight, 0), hidden] : none"},
                                     {"", "has(dense_3.weight) ? dense_3[hidden, dim(dense_3.weight, 1)] : none"})}},
    .ignored = "attention.causal dense_?_feat_*",
    .lost = LOST_LAYOUT,
    .has_norms_plus_one = true};

/* Gemma 3n and 4: the last layers reuse earlier keys and values, and each layer has an input of its own. */

static const Setting sharing_definitions[] = {
    {"window_period", "5"},
    {"mlp", "item(feed_forward_length)"},
    {"shared_layers", "whole(attention.shared_kv_layers, 0)"},
    {"has_keys", "layer < layers - shared_layers || has(attn_k.weight)"},
    {"has_values", "has_keys"},
    {"layer_input", "whole(embedding_length_per_layer_input, 0)"},
    {0},
};

static const Setting sharing_settings[] = {
    {"num_hidden_layers", "layers"},
    {"max_position_embeddings", "context"},
    {"hidden_size", "hidden"},
    {"num_attention_heads", "heads"},
    {"num_key_value_heads", "first(is_sliding, key_heads, first(true, key_heads))"},
    {"head_dim", "first(is_sliding, head, first(true, head))"},
    {"tie_word_embeddings", "!has(output.weight)"},
    NEED("!any(head != value_head || heads % key_heads)", "one width for keys and values, and equal shares of heads"),
    NEED("shared_layers < layers", "a layer with keys of its own"),
    {"sliding_window", "count(" WINDOW ")"},
    SLIDING_LAYERS,
    {"num_kv_shared_layers", "shared_layers"},
    {"hidden_size_per_layer_input", "layer_input"},
    {"vocab_size_per_layer_input", "layer_input ? dim(per_layer_token_embd.weight, 0) : vocabulary"},
    {0},
};

static const TensorRule sharing_attention_rules[] = {
    {"q_proj", "attn_q[query, hidden]", "attention_bias"},
    {"k_proj", "has_keys ? attn_k[key, hidden] : none", "attention_bias"},
    {"v_proj", "has_values ? attn_v[key, hidden] : none", "attention_bias"},
    {"o_proj", "attn_output[hidden, query]", "attention_bias"},
    {"q_norm", "attn_q_norm[head]"},
    {"k_norm", "has_keys ? attn_k_norm[head] : none"},
    {0},
};

static const TensorRule layer_embedding_rules[] = {
    {"embed_tokens_per_layer", "per_layer_token_embd[vocab_size_per_layer_input, layers * layer_input]"},
    {"per_layer_model_projection", "per_layer_model_proj[layers * layer_input, hidden]"},
    {"per_layer_projection_norm", "per_layer_proj_norm[layer_input]"},
    {0},
};

static const TensorRule layer_input_rules[] = {
    {"per_layer_input_gate", "inp_gate[layer_input, hidden]"},
    {"per_layer_projection", "proj[hidden, layer_input]"},
    {"post_per_layer_input_norm", "post_norm[hidden]"},
    {0},
};

#define SHARING DECODER, {&in_layers, "self_attn.", sharing_attention_rules}, GEMMA_NORMS, MLP, \
    {&in_model, "", layer_embedding_rules, "layer_input"}, {&in_layers, "", layer_input_rules, "layer_input"}

const GgufMapping gemma3n_text_in_gguf = {
    "gemma3n", "Gemma3nForCausalLM",
    .definitions = {sharing_definitions, SETTINGS({"streams", "count(altup.num_inputs, 4)"})},
    .settings = {sharing_settings, gemma_settings, SETTINGS(
        {"intermediate_size", "each(mlp)"},
        LOCAL_THETA,
        {"final_logit_softcapping", "real(final_logit_softcapping, 30.0)"},
        {"altup_num_inputs", "streams"},
        {"altup_active_idx", "whole(altup.active_idx, 0)"},
        {"altup_correct_scale", "flag(altup.correct_scale, none)"},
        {"laurel_rank", "dim(blk.0.laurel_l.weight, 0)"},
        {"activation_sparsity_pattern", "each(normal_share(item(activation_sparsity_scale)))"})},
    .sections = {SHARING,
                 {&in_model, "", RULES(
                     {"altup_projections.%", "altup_proj[streams - 1, hidden, hidden]"},
                     {"altup_unembed_projections.%", "altup_unembd_proj[streams - 1, hidden, hidden]"})},
                 {&in_layers, "", RULES(
                     PARAMETER("altup.correct_output_scale", "altup_correct_scale.weight[hidden]"),
                     {"altup.correction_coefs", "altup_correct_coef[streams, streams]"},
                     {"altup.prediction_coefs", "altup_predict_coef[streams * streams, streams]"},
                     {"altup.modality_router", "altup_router[streams, hidden]"},
                     {"altup.router_norm", "altup_router_norm[hidden]"},
                     {"laurel.linear_left", "laurel_l[laurel_rank, hidden]"},
                     {"laurel.linear_right", "laurel_r[hidden, laurel_rank]"},
                     {"laurel.post_laurel_norm", "laurel_post_norm[hidden]"})}},
    .lost = "altup_coef_clip altup_correct_scale"};

const GgufMapping gemma4_text_in_gguf = {
    "gemma4", "Gemma4ForCausalLM",
    .definitions = {sharing_definitions, SETTINGS(
        {"window_period", "6"},
        {"rope_head", "count(attention.key_length)"},
        {"head", "is_sliding ? count(attention.key_length_swa) : rope_head"},
        {"value_head", "is_sliding ? count(attention.value_length_swa) : count(attention.value_length)"},
        {"key_heads", "item(attention.head_count_kv, heads)"},
        {"has_values", "has_keys && (is_sliding || !attention_k_eq_v)"},
        {"sliding_theta", "10000.0"})},
    .settings = {sharing_settings, gemma_settings, SETTINGS(
        CAP("final_logit_softcapping"),
        {"intermediate_size", "first(true, mlp)"},
        {"use_double_wide_mlp", "any(mlp != intermediate_size)"},
        NEED("!any(mlp != intermediate_size * (use_double_wide_mlp && layer >= layers - shared_layers ? 2 : 1))",
             "one width, or twice that in the layers that share keys"),
        NEED("first(layer == layers - 1, !is_sliding)", "a last layer with full attention"),
        NEED("!any(is_sliding && count(rope.dimension_count_swa, head) != head)", "whole heads to rotate"),
        {"attention_k_eq_v", "first(!is_sliding && has_keys, !has(attn_v.weight), false)"},
        {"global_head_dim", "rope_head"},
        {"num_global_key_value_heads", "first(!is_sliding, key_heads)"},
        {"per_layer_config.%.head_dim", "is_sliding ? none : head"},
        {"per_layer_config.%.num_key_value_heads", "key_heads == num_key_value_heads ? none : key_heads"},
        {"enable_moe_block", "any(has(ffn_gate_inp.weight))"},
        {"num_experts", "enable_moe_block ? experts : none"},
        {"top_k_experts", "enable_moe_block ? count(expert_used_count) : none"},
        {"moe_intermediate_size", "enable_moe_block ? expert_mlp : none"})},
    .sections = {SHARING,
                 {&in_layers, "", RULES(PARAMETER("layer_scalar", "layer_output_scale.weight[1]"))},
                 {&in_layers, "", RULES(
                     {"router.proj", "ffn_gate_inp[experts, hidden]"},
                     PARAMETER("router.scale", "ffn_gate_inp.scale[hidden]"),
                     /* In NVFP4 this scale is part of the experts' own. */
                     PARAMETER("router.per_expert_scale",
                               "has(ffn_down_exps.scale) ? ffn_down_exps.scale[experts]"
                               " : add(pad(rows(ffn_gate_inp.scale[hidden], 0, 0), experts), 1)"),
                     FUSED_EXPERTS,
                     {"pre_feedforward_layernorm_2", "pre_ffw_norm_2[hidden]"},
                     {"post_feedforward_layernorm_1", "post_ffw_norm_1[hidden]"},
                     {"post_feedforward_layernorm_2", "post_ffw_norm_2[hidden]"}), "enable_moe_block"}},
    .ignored = "expert_count expert_used_count expert_feed_forward_length attention.*_swa rope.dimension_count_swa",
    .lost = "use_bidirectional_attention",
    .rope = ROPE_PROPORTIONAL};
// clang-format on
