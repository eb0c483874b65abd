/* Mamba 2, Granite, and the other models that mix attention with recurrent or convolutional layers. */
#include "architectures/gguf/common.h"
#include "architectures/gguf/mappings.h"

// clang-format off
static const Setting mamba_definitions[] = {
    {"convolution_bias", "any(has(ssm_conv1d.bias))"},
    {"projection_bias", "any(has(ssm_in.bias))"},
    {"is_mamba", "has(ssm_in.weight)"},
    {0},
};

static const TensorRule mamba_rules[] = {
    {"in_proj", "ssm_in[ssm_inner + ssm_channels + ssm_heads, hidden]", "projection_bias"},
    {"conv1d", "ssm_conv1d[ssm_channels, 1, ssm_kernel]", "convolution_bias"},
    PARAMETER("dt_bias", "ssm_dt.bias[ssm_heads]"),
    PARAMETER("A_log", "log_of_negative(ssm_a[ssm_heads])"),
    PARAMETER("D", "ssm_d[ssm_heads]"),
    {"norm", "reshape(ssm_norm[ssm_groups, ssm_inner / ssm_groups], ssm_inner)"},
    {"out_proj", "ssm_out[hidden, ssm_inner]", "projection_bias"},
    {0},
};

#define WHOLE_HEADS NEED("ssm_inner % ssm_heads == 0", "whole heads")
#define WHOLE_EXPANSION NEED("ssm_inner % hidden == 0", "a multiple of the hidden size")
#define LOST_STEPS "chunk_size time_step_limit time_step_min time_step_max time_step_floor residual_in_fp32"

static const Scope in_backbone = {.stored_prefix = "blk.", .prefix = "backbone.layers.", .count = "layers"};
static const TensorRule backbone_rules[] = {
    {"backbone.embeddings", "token_embd[vocabulary, hidden]"}, {"backbone.norm_f", "output_norm[hidden]"}, {0}};
#define BACKBONE {&at_top, "", backbone_rules}, HEAD, {&in_backbone, "", RULES({"norm", "attn_norm[hidden]"})}

static const Setting backbone_settings[] = {
    {"hidden_size", "hidden"},
    {"tie_word_embeddings", "!has(output.weight)"},
    {"n_groups", "ssm_groups"},
    {"conv_kernel", "ssm_kernel"},
    {"use_conv_bias", "convolution_bias"},
    {"use_bias", "projection_bias"},
    WHOLE_HEADS,
    {0},
};

const GgufMapping mamba2_in_gguf = {
    "mamba2", "Mamba2ForCausalLM",
    .definitions = {mamba_definitions},
    .settings = {backbone_settings, SETTINGS(
        SILU,
        {"num_hidden_layers", "layers"},
        {"layer_norm_epsilon", RMS_EPSILON},
        {"num_heads", "ssm_heads"},
        {"head_dim", "ssm_inner / ssm_heads"},
        {"state_size", "ssm_state"},
        WHOLE_EXPANSION,
        {"expand", "ssm_inner / hidden"})},
    .sections = {BACKBONE, {&in_backbone, "mixer.", mamba_rules}},
    .ignored = "context_length feed_forward_length attention.head_count",
    .lost = LOST_STEPS,
    .rope = ROPE_NONE};

/* The converter can call a dense model a mixture of experts, with no widths, so the tensors decide. */
const GgufMapping nemotron_h_in_gguf = {
    "nemotron_h nemotron_h_moe", "NemotronHForCausalLM",
    .definitions = {mamba_definitions, SETTINGS(
        {"is_attention", "has(attn_output.weight)"},
        {"is_sparse", "has(ffn_gate_inp.weight)"},
        {"is_dense", "!is_mamba && !is_attention && !is_sparse"},
        {"has_experts", "any(is_sparse)"},
        {"key_heads", "whole(attention.head_count_kv, 0) || heads"},
        {"has_latent", "has_key(moe_latent_size)"},
        {"latent", "count(moe_latent_size, hidden)"})},
    .settings = {backbone_settings, SETTINGS(
        {"layers_block_type", "each(is_mamba ? 'linear_attention' : is_attention ? 'full_attention'"
                              " : is_sparse ? 'moe' : 'mlp')"},
        {"max_position_embeddings", "context"},
        {"layer_norm_epsilon", "real(attention.layer_norm_rms_epsilon, " EPSILON ")"},
        {"num_attention_heads", "heads"},
        {"num_key_value_heads", "key_heads"},
        {"head_dim", "head"},
        NEED("head == value_head", "one width for keys and values"),
        {"mamba_num_heads", "ssm_heads"},
        {"mamba_head_dim", "ssm_inner / ssm_heads"},
        {"ssm_state_size", "ssm_state"},
        {"intermediate_size", "mlp_by_shape"},
        {"mlp_bias", "any(has(ffn_up.bias))"},
        {"n_routed_experts", "has_experts ? experts : none"},
        {"num_experts_per_tok", "has_experts ? count(expert_used_count) : none"},
        {"moe_intermediate_size", "has_experts ? expert_mlp : none"},
        {"moe_shared_expert_intermediate_size", "has_experts ? shared_mlp : none"},
        {"moe_latent_size", "count(moe_latent_size, none)"},
        {"n_group", "whole(expert_group_count, 0) || 1"},
        {"topk_group", "whole(expert_group_used_count, 0) || 1"},
        {"routed_scaling_factor", EXPERT_SCALE},
        {"norm_topk_prob", "flag(expert_weights_norm, false)"})},
    .sections = {BACKBONE,
                 {&in_backbone, "mixer.", mamba_rules, "is_mamba"},
                 {&in_backbone, "mixer.", qkv_rules, "is_attention"},
                 {&in_backbone, "mixer.", output_rules, "is_attention"},
                 {&in_backbone, "mixer.", RULES(
                     {"up_proj", "ffn_up[mlp_by_shape, hidden]", "mlp_bias"},
                     {"down_proj", "ffn_down[hidden, mlp_by_shape]", "mlp_bias"}), "is_dense"},
                 {&in_backbone, "mixer.gate.", router_bias_rules, "is_sparse"},
                 {&in_backbone, "mixer.", RULES(
                     {"gate", "ffn_gate_inp[experts, hidden]"},
                     {"experts.%.up_proj", "ffn_up_exps[experts, expert_mlp, latent]"},
                     {"experts.%.down_proj", "ffn_down_exps[experts, latent, expert_mlp]"},
                     {"fc1_latent_proj", "has_latent ? ffn_latent_down[latent, hidden] : none", "mlp_bias"},
                     {"fc2_latent_proj", "has_latent ? ffn_latent_up[hidden, latent] : none", "mlp_bias"},
                     {"shared_experts.up_proj", "ffn_up_shexp[shared_mlp, hidden]", "mlp_bias"},
                     {"shared_experts.down_proj", "ffn_down_shexp[hidden, shared_mlp]", "mlp_bias"}), "is_sparse"}},
    .ignored = "rope.dimension_count rope.freq_base attention.layer_norm_epsilon *feed_forward_length expert_*count",
    .lost = LOST_STEPS " expand mlp_hidden_act mamba_hidden_act",
    .rope = ROPE_NONE,
    .has_interleaved_heads = true};

/* Granite. A hybrid without Mamba layers is stored, and served, as one of the others. */

static const Setting granite_settings[] = {
    ATTENTION_BIAS,
    {"attention_multiplier", "number(attention.scale, 0.0) || 1.0 / sqrt(head)"},
    {"embedding_multiplier", "number(embedding_scale, 0.0) || 1.0"},
    {"residual_multiplier", "number(residual_scale, 0.0) || 1.0"},
    {"logits_scaling", "number(logit_scale, 0.0) || 1.0"},
    {0},
};

static const Setting granite_expert_definitions[] = {{"expert_mlp", "mlp"}, {0}};

#define ROTATES NEED("flag(rope.scaling.finetuned, true)", "true: only a hybrid can do without rotation")
#define GRANITE_EXPERTS {"num_local_experts", "experts"}, EXPERTS_USED

static const TensorRule granite_expert_rules[] = {
    {"block_sparse_moe.router.layer", "ffn_gate_inp[experts, hidden]"},
    {"block_sparse_moe.input_linear",
     GATE_THEN_UP("ffn_gate_exps[experts, expert_mlp, hidden]", "ffn_up_exps[experts, expert_mlp, hidden]")},
    {"block_sparse_moe.output_linear", "ffn_down_exps[experts, hidden, expert_mlp]"},
    {0},
};

static const TensorRule granite_shared_rules[] = {
    {"shared_mlp.input_linear", "join(0, ffn_gate_shexp[shared_mlp, hidden], ffn_up_shexp[shared_mlp, hidden])"},
    {"shared_mlp.output_linear", "ffn_down_shexp[hidden, shared_mlp]"},
    {0},
};

const GgufMapping granite_in_gguf = {
    "granite", "GraniteForCausalLM",
    .definitions = {SETTINGS({"mlp", "count(expert_shared_feed_forward_length, count(feed_forward_length))"})},
    .settings = {decoder_settings, llama_settings, granite_settings,
                 SETTINGS(ROTATES, {"mlp_bias", "any(has(ffn_gate.bias))"})},
    .sections = {DECODER, ATTENTION, NORMS, MLP},
    .ignored = "ssm.* feed_forward_length",
    .has_interleaved_heads = true};

const GgufMapping granitemoe_in_gguf = {
    "granitemoe", "GraniteMoeForCausalLM",
    .definitions = {granite_expert_definitions},
    .settings = {decoder_settings, llama_settings, granite_settings, SETTINGS(ROTATES, GRANITE_EXPERTS)},
    .sections = {DECODER, ATTENTION, NORMS, {&in_layers, "", granite_expert_rules}},
    .ignored = "ssm.*",
    .has_interleaved_heads = true};

const GgufMapping granitemoeshared_in_gguf = {
    "granitemoe", "GraniteMoeSharedForCausalLM", "whole(expert_shared_feed_forward_length, 0)", 1,
    .definitions = {granite_expert_definitions},
    .settings = {decoder_settings, llama_settings, granite_settings,
                 SETTINGS(ROTATES, GRANITE_EXPERTS, {"shared_intermediate_size", "shared_mlp"})},
    .sections = {DECODER, ATTENTION, NORMS, {&in_layers, "", granite_expert_rules},
                 {&in_layers, "", granite_shared_rules}},
    .ignored = "ssm.*",
    .has_interleaved_heads = true};

const GgufMapping granitemoehybrid_in_gguf = {
    "granitehybrid", "GraniteMoeHybridForCausalLM",
    .definitions = {mamba_definitions, granite_expert_definitions, SETTINGS(
        {"experts", "whole(expert_count, 0)"},
        {"key_heads", "whole(attention.head_count_kv) || heads"},
        {"shared_mlp", "count(expert_shared_feed_forward_length, mlp)"})},
    .settings = {decoder_settings, llama_settings, granite_settings, SETTINGS(
        /* A converter that takes such a layer for Mamba leaves its rows in another order. */
        NEED("!any(!is_mamba && !item(attention.head_count_kv))", "key heads in each layer with attention"),
        {"num_local_experts", "experts"},
        {"num_experts_per_tok", "whole(expert_used_count, 0)"},
        {"shared_intermediate_size", "shared_mlp"},
        {"position_embedding_type", "flag(rope.scaling.finetuned, true) ? 'rope' : 'nope'"},
        {"layer_types", "each(is_mamba ? 'mamba' : 'attention')"},
        WHOLE_HEADS,
        WHOLE_EXPANSION,
        {"mamba_n_heads", "ssm_heads"},
        {"mamba_d_head", "ssm_inner / ssm_heads"},
        {"mamba_d_state", "ssm_state"},
        {"mamba_n_groups", "ssm_groups"},
        {"mamba_d_conv", "ssm_kernel"},
        {"mamba_expand", "ssm_inner / hidden"},
        {"mamba_conv_bias", "convolution_bias"},
        {"mamba_proj_bias", "projection_bias"})},
    .sections = {DECODER, NORMS,
                 {&in_layers, "self_attn.", qkv_rules, "!is_mamba"},
                 {&in_layers, "self_attn.", output_rules, "!is_mamba"},
                 {&in_layers, "mamba.", mamba_rules, "is_mamba"},
                 {&in_layers, "", granite_expert_rules, "experts"},
                 {&in_layers, "", granite_shared_rules, "experts"},
                 {&in_layers, "shared_mlp.", RULES(
                     {"input_linear", "join(0, ffn_gate[shared_mlp, hidden], ffn_up[shared_mlp, hidden])"},
                     {"output_linear", "ffn_down[hidden, shared_mlp]"}), "!experts"}},
    .lost = "mamba_chunk_size time_step_limit position_embedding_type",
    .has_interleaved_heads = true};

/* LFM 2 and 3. */

static const Setting lfm2_definitions[] = {
    {"is_convolution", "item(attention.head_count_kv) == 0"},
    {"key_heads", "whole(attention.head_count_kv) || heads"},
    {0},
};

static const Setting lfm2_settings[] = {
    {"norm_eps", RMS_EPSILON},
    {"layer_types", "each(is_convolution ? 'conv' : 'full_attention')"},
    {"conv_L_cache", "count(shortconv.l_cache)"},
    {"conv_bias", "any(has(shortconv.conv.bias))"},
    {0},
};

static const TensorRule lfm2_attention_rules[] = {
    {"out_proj", "attn_output[hidden, query]"},
    {"q_layernorm", "attn_q_norm[head]"},
    {"k_layernorm", "attn_k_norm[head]"},
    {0},
};

static const TensorRule lfm2_convolution_rules[] = {
    {"conv", "shortconv.conv[hidden, 1, conv_L_cache]", "conv_bias"},
    {"in_proj", "shortconv.in_proj[3 * hidden, hidden]", "conv_bias"},
    {"out_proj", "shortconv.out_proj[hidden, hidden]", "conv_bias"},
    {0},
};

static const TensorRule lfm2_mlp_rules[] = {
    {"w1", "ffn_gate[mlp, hidden]"}, {"w3", "ffn_up[mlp, hidden]"}, {"w2", "ffn_down[hidden, mlp]"}, {0}};

#define LFM2 {&in_model, "", embedding_rules}, {&in_model, "", RULES({"embedding_norm", "token_embd_norm[hidden]"})}, \
    HEAD, {&in_layers, "", RULES({"operator_norm", "attn_norm[hidden]"}, {"ffn_norm", "ffn_norm[hidden]"})}, \
    {&in_layers, "self_attn.", qkv_rules, "!is_convolution"}, \
    {&in_layers, "self_attn.", lfm2_attention_rules, "!is_convolution"}, \
    {&in_layers, "conv.", lfm2_convolution_rules, "is_convolution"}

const GgufMapping lfm2_in_gguf = {
    "lfm2", "Lfm2ForCausalLM",
    .definitions = {lfm2_definitions},
    .settings = {decoder_settings, lfm2_settings, SETTINGS({"block_auto_adjust_ff_dim", "false"})},
    .sections = {LFM2, {&in_layers, "feed_forward.", lfm2_mlp_rules}}};

const GgufMapping lfm2_moe_in_gguf = {
    "lfm2moe", "Lfm2MoeForCausalLM",
    .definitions = {lfm2_definitions, SETTINGS({"is_sparse", "layer >= dense_layers"})},
    .settings = {decoder_settings, lfm2_settings, SETTINGS(
        {"num_dense_layers", "dense_layers"},
        {"num_experts", "experts"},
        EXPERTS_USED,
        {"moe_intermediate_size", "expert_mlp"},
        {"use_expert_bias", "any(has(exp_probs_b.bias))"},
        {"norm_topk_prob", "true"},
        {"routed_scaling_factor", "1.0"},
        NEED("gates == 2", "2, the sigmoid"))},
    .sections = {LFM2,
                 {&in_layers, "feed_forward.", lfm2_mlp_rules, "!is_sparse"},
                 {&in_layers, "feed_forward.", mixtral_expert_rules, "is_sparse"},
                 {&in_layers, "feed_forward.", RULES(PARAMETER("expert_bias", "exp_probs_b.bias[experts]")),
                  "is_sparse && use_expert_bias"}},
    .lost = "norm_topk_prob routed_scaling_factor"};

const GgufMapping lfm3_in_gguf = {
    "lfm3", "Lfm3ForCausalLM",
    .definitions = {lfm2_definitions, SETTINGS({"is_sliding", "item(" WINDOW "_pattern)"},
                                               {"sliding_theta", "10000.0"})},
    .settings = {decoder_settings, lfm2_settings, SETTINGS(
        ATTENTION_BIAS,
        {"layer_types", "each(is_convolution ? 'conv' : is_sliding ? 'sliding_attention' : 'full_attention')"},
        {"sliding_window", "count(" WINDOW ")"},
        {"use_sandwich_norm", "any(has(post_attention_norm.weight))"},
        {"use_attention_gate", "any(has(attn_gate.weight))"})},
    .sections = {{&in_model, "", embedding_rules}, {&in_model, "", RULES({"embedding_norm", "output_norm[hidden]"})},
                 HEAD,
                 {&in_layers, "", RULES({"operator_norm", "attn_norm[hidden]"}, {"ffn_norm", "ffn_norm[hidden]"})},
                 {&in_layers, "", RULES({"post_operator_norm", "post_attention_norm[hidden]"},
                                        {"post_ffn_norm", "post_ffw_norm[hidden]"}), "use_sandwich_norm"},
                 {&in_layers, "conv.", lfm2_convolution_rules, "is_convolution"},
                 {&in_layers, "self_attn.", qkv_rules, "!is_convolution"},
                 {&in_layers, "self_attn.", output_rules, "!is_convolution"},
                 {&in_layers, "self_attn.", head_norm_rules, "!is_convolution"},
                 {&in_layers, "self_attn.", RULES({"gate_proj", "attn_gate[heads, hidden]"}),
                  "!is_convolution && use_attention_gate"},
                 {&in_layers, "feed_forward.", lfm2_mlp_rules}},
    .rope = ROPE_PROPORTIONAL};
// clang-format on
