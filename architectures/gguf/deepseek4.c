/* DeepSeek V4, under the names and config keys that it was published with. */
#include "architectures/gguf/common.h"
#include "architectures/gguf/mappings.h"

// clang-format off
static const Setting definitions[] = {
    /* Some files have nextn_predict_layers, but neither count nor hold such a layer. */
    {"layers", "count(block_count)"},
    {"ratio", "item(attention.compress_ratios)"},
    {"is_indexed", "ratio == 4"},
    {"overlap", "is_indexed ? 2 : 1"}, /* the windows that each token is compressed into */
    {"is_hashed", "layer < num_hash_layers"},
    {"mixes", "(2 + hc_mult) * hc_mult"},
    {"shared_mlp", "expert_mlp"},
    {"mlp", "none"},
    {0},
};

static const Setting settings[] = {
    {"q_lora_rank", "count(attention.q_lora_rank)"},
    {"o_groups", "count(attention.output_group_count)"},
    {"o_lora_rank", "count(attention.output_lora_rank)"},
    NEED("key_heads == 1", "one key head"),
    {"sliding_window", "count(" WINDOW ")"},
    {"compress_ratios", "each(ratio)"},
    NEED("!any(ratio != 0 && ratio != 4 && ratio != 128)", "0, 4 or 128 for each layer"),
    {"compress_rope_theta", "real(attention.compress_rope_freq_base)"},
    {"qk_rope_head_dim", "count(rope.dimension_count, head)"},
    {"index_topk", "count(attention.indexer.top_k)"},
    {"hc_mult", "count(hyper_connection.count)"},
    {"hc_sinkhorn_iters", "count(hyper_connection.sinkhorn_iterations)"},
    {"hc_eps", "real(hyper_connection.epsilon)"},
    {"n_routed_experts", "experts"},
    EXPERTS_USED,
    {"moe_intermediate_size", "expert_mlp"},
    {"num_hash_layers", "whole(hash_layer_count)"},
    {"routed_scaling_factor", EXPERT_SCALE},
    ALWAYS_NORMALIZED,
    NEED("count(expert_shared_count) == 1", "one shared expert"),
    NEED("gates == 4", "4, the root of the softplus"),
    {"scoring_func", "'sqrtsoftplus'"},
    {"swiglu_limit", "real(swiglu_clamp_exp)"},
    NEED("!any(item(swiglu_clamp_exp) != swiglu_limit || item(swiglu_clamp_shexp, swiglu_limit) != swiglu_limit)",
         "one limit for all experts"),
    {0},
};

#define HYPER_CONNECTION(name, stored, outputs, scales) \
    PARAMETER(name "_fn", stored "_fn.weight[" outputs ", hc_mult * hidden]"), \
    PARAMETER(name "_base", stored "_base.weight[" outputs "]"), \
    PARAMETER(name "_scale", stored "_scale.weight[" scales "]")

#define COMPRESSOR(stored, width) \
    {"compressor.wkv", stored "_compressor_kv[overlap * " width ", hidden]"}, \
    {"compressor.wgate", stored "_compressor_gate[overlap * " width ", hidden]"}, \
    {"compressor.norm", stored "_compressor_norm[" width "]"}, \
    PARAMETER("compressor.ape", stored "_compressor_ape.weight[ratio, overlap * " width "]")

static const TensorRule outer_rules[] = {
    {"embed", "token_embd[vocabulary, hidden]"},
    {"norm", "output_norm[hidden]"},
    {"head", "tie_word_embeddings ? none : output[vocabulary, hidden]"},
    HYPER_CONNECTION("hc_head", "output_hc", "hc_mult", "1"),
    {0},
};

static const TensorRule layer_rules[] = {
    {"attn_norm", "attn_norm[hidden]"},
    {"ffn_norm", "ffn_norm[hidden]"},
    HYPER_CONNECTION("hc_attn", "hc_attn", "mixes", "3"),
    HYPER_CONNECTION("hc_ffn", "hc_ffn", "mixes", "3"),
    {"attn.wq_a", "attn_q_a[q_lora_rank, hidden]"},
    {"attn.q_norm", "attn_q_a_norm[q_lora_rank]"},
    {"attn.wq_b", "attn_q_b[query, q_lora_rank]"},
    {"attn.wkv", "attn_kv[head, hidden]"},
    {"attn.kv_norm", "attn_kv_a_norm[head]"},
    {"attn.wo_a", "attn_output_a[o_groups * o_lora_rank, query / o_groups]"},
    {"attn.wo_b", "attn_output_b[hidden, o_groups * o_lora_rank]"},
    PARAMETER("attn.attn_sink", "attn_sinks.weight[heads]"),
    PARAMETER("ffn.gate.bias", "is_hashed ? none : exp_probs_b.bias[experts]"),
    PARAMETER("ffn.gate.tid2eid",
              "is_hashed ? integers(ffn_gate_tid2eid.weight, vocabulary, num_experts_per_tok) : none"),
    {"ffn.shared_experts.w1", "ffn_gate_shexp[shared_mlp, hidden]"},
    {"ffn.shared_experts.w3", "ffn_up_shexp[shared_mlp, hidden]"},
    {"ffn.shared_experts.w2", "ffn_down_shexp[hidden, shared_mlp]"},
    {0},
};

const GgufMapping deepseek_v4_in_gguf = {
    "deepseek4", "DeepseekV4ForCausalLM",
    .definitions = {definitions},
    .settings = {decoder_settings, llama_settings, indexer_settings, settings},
    .sections = {{&at_top, "", outer_rules},
                 {&in_bare_layers, "", layer_rules},
                 {&in_bare_layers, "ffn.", mixtral_expert_rules},
                 {&in_bare_layers, "attn.", RULES(COMPRESSOR("attn", "head")), "ratio"},
                 {&in_bare_layers, "attn.indexer.", RULES(
                     COMPRESSOR("indexer", "index_head_dim"),
                     {"wq_b", "indexer.attn_q_b[index_n_heads * index_head_dim, q_lora_rank]"},
                     {"weights_proj", "indexer.proj[index_n_heads, hidden]"}), "is_indexed"}},
    .ignored = "embedding_length_out feed_forward_length nextn_predict_layers",
    .rope = ROPE_PARTIAL};
// clang-format on
