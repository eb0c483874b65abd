#include "architectures/gguf.h"

#include "base/arith.h"

static const TensorRule attention[] = {
    {"attn_q.weight", "self_attn.q_proj.weight", AXIS_QUERY, AXIS_HIDDEN},
    {"attn_k.weight", "self_attn.k_proj.weight", AXIS_KEY, AXIS_HIDDEN},
    {"attn_v.weight", "self_attn.v_proj.weight", AXIS_KEY, AXIS_HIDDEN},
    {"attn_output.weight", "self_attn.o_proj.weight", AXIS_HIDDEN, AXIS_QUERY},
    {0},
};

static const TensorRule mlp[] = {
    {"ffn_gate.weight", "mlp.gate_proj.weight", AXIS_MLP, AXIS_HIDDEN},
    {"ffn_up.weight", "mlp.up_proj.weight", AXIS_MLP, AXIS_HIDDEN},
    {"ffn_down.weight", "mlp.down_proj.weight", AXIS_HIDDEN, AXIS_MLP},
    {0},
};

static const TensorRule norms[] = {
    {"attn_norm.weight", "input_layernorm.weight", AXIS_HIDDEN},
    {"ffn_norm.weight", "post_attention_layernorm.weight", AXIS_HIDDEN},
    {0},
};

static const TensorRule gemma_norms[] = {
    {"attn_norm.weight", "input_layernorm.weight", AXIS_HIDDEN},
    {"post_attention_norm.weight", "post_attention_layernorm.weight", AXIS_HIDDEN},
    {"ffn_norm.weight", "pre_feedforward_layernorm.weight", AXIS_HIDDEN},
    {"post_ffw_norm.weight", "post_feedforward_layernorm.weight", AXIS_HIDDEN},
    {0},
};

static const TensorRule head_norms[] = {
    {"attn_q_norm.weight", "self_attn.q_norm.weight", AXIS_HEAD},
    {"attn_k_norm.weight", "self_attn.k_norm.weight", AXIS_HEAD},
    {0},
};

static const TensorRule llama_biases[] = {
    {"attn_q.bias", "self_attn.q_proj.bias", AXIS_QUERY, .config_switch = "attention_bias"},
    {"attn_k.bias", "self_attn.k_proj.bias", AXIS_KEY, .config_switch = "attention_bias"},
    {"attn_v.bias", "self_attn.v_proj.bias", AXIS_KEY, .config_switch = "attention_bias"},
    {"attn_output.bias", "self_attn.o_proj.bias", AXIS_HIDDEN, .config_switch = "attention_bias"},
    {"ffn_gate.bias", "mlp.gate_proj.bias", AXIS_MLP, .config_switch = "mlp_bias"},
    {"ffn_up.bias", "mlp.up_proj.bias", AXIS_MLP, .config_switch = "mlp_bias"},
    {"ffn_down.bias", "mlp.down_proj.bias", AXIS_HIDDEN, .config_switch = "mlp_bias"},
    {0},
};

static const TensorRule qwen2_biases[] = {
    {"attn_q.bias", "self_attn.q_proj.bias", AXIS_QUERY},
    {"attn_k.bias", "self_attn.k_proj.bias", AXIS_KEY},
    {"attn_v.bias", "self_attn.v_proj.bias", AXIS_KEY},
    {0},
};

static const TensorRule mixtral_experts[] = {
    {"ffn_gate_inp.weight", "block_sparse_moe.gate.weight", AXIS_EXPERTS, AXIS_HIDDEN},
    {"ffn_gate_exps.weight", "block_sparse_moe.experts.", AXIS_MLP, AXIS_HIDDEN, ".w1.weight"},
    {"ffn_down_exps.weight", "block_sparse_moe.experts.", AXIS_HIDDEN, AXIS_MLP, ".w2.weight"},
    {"ffn_up_exps.weight", "block_sparse_moe.experts.", AXIS_MLP, AXIS_HIDDEN, ".w3.weight"},
    {0},
};

static const TensorRule qwen_experts[] = {
    {"ffn_gate_inp.weight", "mlp.gate.weight", AXIS_EXPERTS, AXIS_HIDDEN},
    {"ffn_gate_exps.weight", "mlp.experts.", AXIS_EXPERT_MLP, AXIS_HIDDEN, ".gate_proj.weight"},
    {"ffn_down_exps.weight", "mlp.experts.", AXIS_HIDDEN, AXIS_EXPERT_MLP, ".down_proj.weight"},
    {"ffn_up_exps.weight", "mlp.experts.", AXIS_EXPERT_MLP, AXIS_HIDDEN, ".up_proj.weight"},
    {0},
};

static const TensorRule phi3_projections[] = {
    {"attn_qkv.weight", "self_attn.qkv_proj.weight", AXIS_QUERY_KEY_VALUE, AXIS_HIDDEN},
    {"attn_output.weight", "self_attn.o_proj.weight", AXIS_HIDDEN, AXIS_QUERY},
    {"ffn_up.weight", "mlp.gate_up_proj.weight", AXIS_GATE_UP, AXIS_HIDDEN},
    {"ffn_down.weight", "mlp.down_proj.weight", AXIS_HIDDEN, AXIS_MLP},
    {0},
};

#define SILU "\"hidden_act\": \"silu\""
#define GELU "\"hidden_activation\": \"gelu_pytorch_tanh\""
#define WINDOW "attention.sliding_window"

/* clang-format off */
const Architecture gguf_architectures[] = {
    {"llama", "expert_count", "mixtral", "MixtralForCausalLM", "{" SILU "}",
     {{"expert_count", "num_local_experts"},
      {"expert_used_count", "num_experts_per_tok"},
      {WINDOW, "sliding_window", SETTING_COUNT_OR_NULL}},
     {attention, norms, mixtral_experts}, .has_interleaved_heads = true},

    {"llama", WINDOW, "mistral", "MistralForCausalLM", "{" SILU "}",
     {{WINDOW, "sliding_window"}},
     {attention, norms, mlp}, .has_interleaved_heads = true},

    {"llama", NULL, "llama", "LlamaForCausalLM", "{" SILU "}",
     .per_layer = {attention, norms, mlp, llama_biases}, .has_interleaved_heads = true},

    {"qwen2", NULL, "qwen2", "Qwen2ForCausalLM", "{" SILU ", \"use_sliding_window\": false}",
     .per_layer = {attention, norms, mlp, qwen2_biases}},

    {"qwen3", NULL, "qwen3", "Qwen3ForCausalLM", "{" SILU ", \"use_sliding_window\": false}",
     .per_layer = {attention, norms, mlp, head_norms}},

    {"qwen3moe", NULL, "qwen3_moe", "Qwen3MoeForCausalLM",
     "{" SILU ", \"use_sliding_window\": false, \"norm_topk_prob\": true, \"decoder_sparse_step\": 1}",
     {{"expert_count", "num_experts"},
      {"expert_used_count", "num_experts_per_tok"},
      {"expert_feed_forward_length", "moe_intermediate_size", SETTING_EXPERT_WIDTH}},
     {attention, norms, qwen_experts, head_norms}},

    {"gemma2", NULL, "gemma2", "Gemma2ForCausalLM", "{" GELU "}",
     {{WINDOW, "sliding_window", SETTING_COUNT, 4096},
      {"attn_logit_softcapping", "attn_logit_softcapping", SETTING_REAL, 50},
      {"final_logit_softcapping", "final_logit_softcapping", SETTING_REAL, 30}},
     {attention, gemma_norms, mlp}, .has_norms_plus_one = true, .layers_of_wide_gemma = 46},

    {"gemma3", WINDOW, "gemma3_text", "Gemma3ForCausalLM", "{" GELU "}",
     {{WINDOW, "sliding_window"},
      {WINDOW "_pattern", "sliding_window_pattern", SETTING_COUNT, 6},
      {"rope.freq_base_swa", "rope_local_base_freq", SETTING_REAL, 10000},
      {"final_logit_softcapping", "final_logit_softcapping", SETTING_REAL_OR_NULL}},
     {attention, gemma_norms, mlp, head_norms}, .has_norms_plus_one = true, .layers_of_wide_gemma = 62},

    {"gemma3", NULL, "gemma3_text", "Gemma3ForCausalLM", "{" GELU ", \"sliding_window_pattern\": 1}",
     {{"final_logit_softcapping", "final_logit_softcapping", SETTING_REAL_OR_NULL}},
     {attention, gemma_norms, mlp, head_norms}, .has_norms_plus_one = true, .layers_of_wide_gemma = 62},

    {"phi3", NULL, "phi3", "Phi3ForCausalLM", "{" SILU "}",
     {{WINDOW, "sliding_window", SETTING_COUNT_OR_NULL}},
     {phi3_projections, norms}, .has_long_rope = true},
};
/* clang-format on */

const size_t gguf_architecture_count = COUNT_OF(gguf_architectures);
