#include "architectures/gguf.h"

const TensorRule gguf_attention[] = {
    {"attn_q.weight", "self_attn.q_proj.weight", AXIS_QUERY, AXIS_HIDDEN},
    {"attn_k.weight", "self_attn.k_proj.weight", AXIS_KEY, AXIS_HIDDEN},
    {"attn_v.weight", "self_attn.v_proj.weight", AXIS_KEY, AXIS_HIDDEN},
    {"attn_output.weight", "self_attn.o_proj.weight", AXIS_HIDDEN, AXIS_QUERY},
    {0},
};

const TensorRule gguf_mlp[] = {
    {"ffn_gate.weight", "mlp.gate_proj.weight", AXIS_MLP, AXIS_HIDDEN},
    {"ffn_up.weight", "mlp.up_proj.weight", AXIS_MLP, AXIS_HIDDEN},
    {"ffn_down.weight", "mlp.down_proj.weight", AXIS_HIDDEN, AXIS_MLP},
    {0},
};

const TensorRule gguf_norms[] = {
    {"attn_norm.weight", "input_layernorm.weight", AXIS_HIDDEN},
    {"ffn_norm.weight", "post_attention_layernorm.weight", AXIS_HIDDEN},
    {0},
};

const TensorRule gguf_gemma_norms[] = {
    {"attn_norm.weight", "input_layernorm.weight", AXIS_HIDDEN},
    {"post_attention_norm.weight", "post_attention_layernorm.weight", AXIS_HIDDEN},
    {"ffn_norm.weight", "pre_feedforward_layernorm.weight", AXIS_HIDDEN},
    {"post_ffw_norm.weight", "post_feedforward_layernorm.weight", AXIS_HIDDEN},
    {0},
};

const TensorRule gguf_head_norms[] = {
    {"attn_q_norm.weight", "self_attn.q_norm.weight", AXIS_HEAD},
    {"attn_k_norm.weight", "self_attn.k_norm.weight", AXIS_HEAD},
    {0},
};

const TensorRule gguf_llama_biases[] = {
    {"attn_q.bias", "self_attn.q_proj.bias", AXIS_QUERY, .config_switch = "attention_bias"},
    {"attn_k.bias", "self_attn.k_proj.bias", AXIS_KEY, .config_switch = "attention_bias"},
    {"attn_v.bias", "self_attn.v_proj.bias", AXIS_KEY, .config_switch = "attention_bias"},
    {"attn_output.bias", "self_attn.o_proj.bias", AXIS_HIDDEN, .config_switch = "attention_bias"},
    {"ffn_gate.bias", "mlp.gate_proj.bias", AXIS_MLP, .config_switch = "mlp_bias"},
    {"ffn_up.bias", "mlp.up_proj.bias", AXIS_MLP, .config_switch = "mlp_bias"},
    {"ffn_down.bias", "mlp.down_proj.bias", AXIS_HIDDEN, .config_switch = "mlp_bias"},
    {0},
};

const TensorRule gguf_qwen2_biases[] = {
    {"attn_q.bias", "self_attn.q_proj.bias", AXIS_QUERY},
    {"attn_k.bias", "self_attn.k_proj.bias", AXIS_KEY},
    {"attn_v.bias", "self_attn.v_proj.bias", AXIS_KEY},
    {0},
};

const TensorRule gguf_mixtral_experts[] = {
    {"ffn_gate_inp.weight", "block_sparse_moe.gate.weight", AXIS_EXPERTS, AXIS_HIDDEN},
    {"ffn_gate_exps.weight", "block_sparse_moe.experts.", AXIS_MLP, AXIS_HIDDEN, ".w1.weight"},
    {"ffn_down_exps.weight", "block_sparse_moe.experts.", AXIS_HIDDEN, AXIS_MLP, ".w2.weight"},
    {"ffn_up_exps.weight", "block_sparse_moe.experts.", AXIS_MLP, AXIS_HIDDEN, ".w3.weight"},
    {0},
};

const TensorRule gguf_qwen_experts[] = {
    {"ffn_gate_inp.weight", "mlp.gate.weight", AXIS_EXPERTS, AXIS_HIDDEN},
    {"ffn_gate_exps.weight", "mlp.experts.", AXIS_EXPERT_MLP, AXIS_HIDDEN, ".gate_proj.weight"},
    {"ffn_down_exps.weight", "mlp.experts.", AXIS_HIDDEN, AXIS_EXPERT_MLP, ".down_proj.weight"},
    {"ffn_up_exps.weight", "mlp.experts.", AXIS_EXPERT_MLP, AXIS_HIDDEN, ".up_proj.weight"},
    {0},
};

const TensorRule gguf_phi3_projections[] = {
    {"attn_qkv.weight", "self_attn.qkv_proj.weight", AXIS_QUERY_KEY_VALUE, AXIS_HIDDEN},
    {"attn_output.weight", "self_attn.o_proj.weight", AXIS_HIDDEN, AXIS_QUERY},
    {"ffn_up.weight", "mlp.gate_up_proj.weight", AXIS_GATE_UP, AXIS_HIDDEN},
    {"ffn_down.weight", "mlp.down_proj.weight", AXIS_HIDDEN, AXIS_MLP},
    {0},
};
