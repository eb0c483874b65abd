/* DeepSeek V2 to V3.2, and the models that have its latent attention or its experts. */
#include "architectures/gguf/common.h"
#include "architectures/gguf/mappings.h"

// clang-format off
static const Setting routing_definitions[] = {
    {"experts", "whole(expert_count, 0)"},
    {"shared_mlp", "n_shared_experts * expert_mlp"},
    {"is_sparse", "layer >= dense_layers"},
    {"usual_groups", "1"},
    {"usual_groups_used", "1"},
    {0},
};

static const Setting routing_settings[] = {
    {"n_routed_experts", "experts"},
    {"num_experts_per_tok", "whole(expert_used_count, 0)"},
    {"moe_intermediate_size", "expert_mlp"},
    {"n_shared_experts", "whole(expert_shared_count, 0)"},
    {"first_k_dense_replace", "dense_layers"},
    {"n_group", "whole(expert_group_count, 0) || base(n_group, usual_groups)"},
    {"topk_group", "whole(expert_group_used_count, 0) || base(topk_group, usual_groups_used)"},
    {"routed_scaling_factor", EXPERT_SCALE},
    {"norm_topk_prob", "flag(expert_weights_norm, false)"},
    {0},
};

#define ROUTED {&in_layers, "mlp.", mlp_rules, "!is_sparse"}, {&in_layers, "mlp.", expert_rules, "is_sparse"}, \
    {&in_layers, "mlp.shared_experts.", shared_expert_rules, "is_sparse"}
#define ROUTER_BIAS {&in_layers, "mlp.gate.", router_bias_rules, "is_sparse"}

/* In newer files, the keys without _mla describe the compressed cache, so those with it come first. */
static const Setting latent_definitions[] = {
    {"head", "count(attention.key_length_mla, count(attention.key_length))"},
    {"value_head", "count(attention.value_length_mla, count(attention.value_length))"},
    {"rotated", "count(rope.dimension_count)"},
    {"rope_head", "rotated"},
    {"yarn_mscale_all_dim", "has_key(rope.scaling.yarn_log_multiplier) ? 10 * number(rope.scaling.yarn_log_multiplier)"
                            " : none"},
    {"yarn_mscale", "yarn_mscale_all_dim"},
    {0},
};

static const Setting latent_settings[] = {
    {"num_hidden_layers", "layers"},
    {"max_position_embeddings", "context"},
    {"hidden_size", "hidden"},
    {"intermediate_size", "mlp"},
    {"num_attention_heads", "heads"},
    {"num_key_value_heads", "heads"},
    {"tie_word_embeddings", "!has(output.weight)"},
    {"q_lora_rank", "whole(attention.q_lora_rank, 0) || null"},
    {"kv_lora_rank", "count(attention.kv_lora_rank)"},
    {"qk_rope_head_dim", "rotated"},
    {"qk_nope_head_dim", "head - rotated"},
    {"v_head_dim", "value_head"},
    {"attention_bias", "any(has(attn_kv_a_mqa.bias))"},
    {0},
};

static const TensorRule latent_rules[] = {
    {"q_proj", "q_lora_rank ? none : attn_q[query, hidden]"},
    {"q_a_proj", "q_lora_rank ? attn_q_a[q_lora_rank, hidden] : none", "attention_bias"},
    {"q_a_layernorm", "q_lora_rank ? attn_q_a_norm[q_lora_rank] : none"},
    {"q_b_proj", "q_lora_rank ? attn_q_b[query, q_lora_rank] : none"},
    {"kv_a_proj_with_mqa", "attn_kv_a_mqa[kv_lora_rank + rotated, hidden]", "attention_bias"},
    {"kv_a_layernorm", "attn_kv_a_norm[kv_lora_rank]"},
    {"kv_b_proj", "!has(attn_k_b.weight) ? attn_kv_b[heads * (qk_nope_head_dim + value_head), kv_lora_rank] : "
                  LATENT_KEYS_AND_VALUES("attn_k_b[heads, kv_lora_rank, qk_nope_head_dim]",
                                         "attn_v_b[heads, value_head, kv_lora_rank]")},
    {"o_proj", "attn_output[hidden, heads * value_head]", "attention_bias"},
    {0},
};

/* Ollama's converter and llama.cpp's early one drop the groups of experts. The full-size DeepSeek has them, and its
 * number of experts tells it from the smaller models and from other makers'. */
#define USUAL_GROUPS(full_size, used) SETTINGS({"usual_groups", "experts == " #full_size " ? 8 : 1"}, \
                                               {"usual_groups_used", "experts == " #full_size " ? " #used " : 1"})
#define DOUBT_GROUPS(condition) \
    {"", "doubt(!has_base && !whole(expert_group_count, 0) && " condition ", 'the groups of experts are lost, and are" \
         " taken to be those of the published models with as many experts; -o base=PATH supplies them')"}

#define LATENT_ATTENTION {&in_layers, "self_attn.", latent_rules}
#define LATENT_CACHE "attention.head_count_kv attention.key_length attention.value_length"

const GgufMapping deepseek_v2_in_gguf = {
    "deepseek2", "DeepseekV2ForCausalLM",
    .definitions = {routing_definitions, latent_definitions, USUAL_GROUPS(160, 3)},
    .settings = {latent_settings, llama_settings, routing_settings, SETTINGS(
        DOUBT_GROUPS("n_group > 1"),
        {"topk_method", "n_group > 1 ? 'group_limited_greedy' : 'greedy'"},
        NEED("gates <= 1", "1, the softmax, in a model without exp_probs_b"))},
    .sections = {DECODER, LATENT_ATTENTION, NORMS, ROUTED},
    .ignored = LATENT_CACHE,
    .lost = "topk_method"};

const GgufMapping deepseek_v3_in_gguf = {
    "deepseek2", "DeepseekV3ForCausalLM", "any(has(exp_probs_b.bias)) || base(model_type, none) == 'deepseek_v3'", 1,
    .definitions = {routing_definitions, latent_definitions, USUAL_GROUPS(256, 4)},
    .settings = {latent_settings, llama_settings, routing_settings,
                 SETTINGS(SIGMOID, DOUBT_GROUPS("experts"), {"rope_interleave", "true"})},
    .sections = {DECODER, LATENT_ATTENTION, NORMS, ROUTED, ROUTER_BIAS},
    .ignored = LATENT_CACHE,
    .lost = "rope_interleave"};

static const Setting sparse_attention_settings[] = {
    SIGMOID,
    NEED("q_lora_rank", "compressed queries, which the indexer reads"),
    {"index_topk", "count(attention.indexer.top_k)"},
    {0},
};

static const TensorRule indexer_rules[] = {
    {"wq_b", "indexer.attn_q_b[index_n_heads * index_head_dim, q_lora_rank]"},
    {"wk", "indexer.attn_k[index_head_dim, hidden]"},
    {"k_norm", "indexer.k_norm[index_head_dim]", "true"},
    {"weights_proj", "indexer.proj[index_n_heads, hidden]"},
    {0},
};

const GgufMapping deepseek_v32_in_gguf = {
    "deepseek32", "DeepseekV32ForCausalLM",
    .definitions = {routing_definitions, latent_definitions, USUAL_GROUPS(256, 4)},
    .settings = {latent_settings, llama_settings, routing_settings, indexer_settings, sparse_attention_settings,
                 SETTINGS(DOUBT_GROUPS("experts"))},
    .sections = {DECODER, LATENT_ATTENTION, {&in_layers, "self_attn.indexer.", indexer_rules}, NORMS, ROUTED,
                 ROUTER_BIAS},
    .ignored = LATENT_CACHE};

const GgufMapping glm_moe_dsa_in_gguf = {
    "glm-dsa", "GlmMoeDsaForCausalLM",
    /* Early files have no list. llama.cpp knows GLM-5.2, whose layers share indexers, by its context. */
    .definitions = {routing_definitions, latent_definitions, SETTINGS(
        {"has_indexer", "item(attention.indexer.types, context < 1048576 || layer < 2 || layer % 4 == 2)"})},
    .settings = {latent_settings, llama_settings, routing_settings, indexer_settings, sparse_attention_settings,
                 SETTINGS({"indexer_types", "each(has_indexer ? 'full' : 'shared')"},
                          NEED("first(true, has_indexer)", "an indexer in the first layer"))},
    .sections = {DECODER, LATENT_ATTENTION, {&in_layers, "self_attn.indexer.", indexer_rules, "has_indexer"}, NORMS,
                 ROUTED, ROUTER_BIAS},
    .ignored = LATENT_CACHE};

const GgufMapping mistral4_in_gguf = {
    "mistral4", "Mistral4ForCausalLM",
    .definitions = {routing_definitions, latent_definitions, SETTINGS({"rope_head", "head"})},
    .settings = {latent_settings, llama_settings, routing_settings, SETTINGS(
        NEED("gates <= 1", "1, the softmax"),
        {"rope_interleave", "true"},
        {"rope_scaling.llama_4_scaling_beta", "base_rope(llama_4_scaling_beta, 0.1)"},
        {"rope_scaling.original_max_position_embeddings",
         "count(rope.scaling.original_context_length, base_rope(original_max_position_embeddings, context))"})},
    .sections = {DECODER, LATENT_ATTENTION, NORMS,
                 {&in_layers, "mlp.", mlp_rules, "!is_sparse"},
                 {&in_layers, "mlp.", fused_expert_rules, "is_sparse"},
                 {&in_layers, "mlp.shared_experts.", shared_expert_rules, "is_sparse"}},
    .ignored = LATENT_CACHE,
    .lost = "rope_interleave",
    .rope = ROPE_PARTIAL};

static const TensorRule kimi_linear_rules[] = {
    {"q_proj", "attn_q[linear_width, hidden]"},
    {"k_proj", "attn_k[linear_width, hidden]"},
    {"v_proj", "attn_v[linear_width, hidden]"},
    {"q_conv1d", "ssm_conv1d_q[linear_width, 1, ssm_kernel]"},
    {"k_conv1d", "ssm_conv1d_k[linear_width, 1, ssm_kernel]"},
    {"v_conv1d", "ssm_conv1d_v[linear_width, 1, ssm_kernel]"},
    {"f_a_proj", "ssm_f_a[linear_head_dim, hidden]"},
    {"f_b_proj", "ssm_f_b[linear_width, linear_head_dim]"},
    {"g_a_proj", "ssm_g_a[linear_head_dim, hidden]"},
    {"g_b_proj", "ssm_g_b[linear_width, linear_head_dim]"},
    {"b_proj", "ssm_beta[linear_num_heads, hidden]"},
    PARAMETER("A_log", "log_of_negative(ssm_a[1, 1, linear_num_heads, 1])"),
    PARAMETER("dt_bias", "ssm_dt.bias[linear_width]"),
    {"o_norm", "ssm_norm[linear_head_dim]"},
    {"o_proj", "attn_output[hidden, linear_width]"},
    {0},
};

const GgufMapping kimi_linear_in_gguf = {
    "kimi-linear", "KimiLinearForCausalLM",
    .definitions = {routing_definitions, latent_definitions, SETTINGS(
        {"is_linear", "item(attention.head_count_kv) == 0"},
        {"linear_width", "linear_num_heads * linear_head_dim"},
        {"shared_mlp", "num_shared_experts * expert_mlp"})},
    .settings = {latent_settings, llama_settings, SETTINGS(
        {"model_max_length", "context"},
        NEED("!tie_word_embeddings", "output.weight, since transformers cannot tie this head"),
        {"layer_types", "each(is_linear ? 'linear_attention' : 'full_attention')"},
        {"linear_num_heads", "first(is_linear, dim(ssm_beta.weight, 0), heads)"},
        {"linear_head_dim", "count(kda.head_dim)"},
        {"linear_conv_kernel_dim", "ssm_kernel"},
        SPARSE_LAYERS,
        SIGMOID,
        {"num_experts", "experts"},
        {"num_experts_per_token", "count(expert_used_count)"},
        {"num_shared_experts", "count(expert_shared_count)"},
        {"moe_intermediate_size", "expert_mlp"},
        {"routed_scaling_factor", EXPERT_SCALE},
        {"moe_renormalize", "true"},
        {"num_expert_group", "whole(expert_group_count, 0) || base(num_expert_group, 1)"},
        {"topk_group", "whole(expert_group_used_count, 0) || 1"},
        NEED("whole(expert_group_used_count, 0) <= num_expert_group",
             "one group of experts, since their number is lost; -o base=PATH supplies it"))},
    .sections = {DECODER, NORMS,
                 {&in_layers, "self_attn.", latent_rules, "!is_linear"},
                 {&in_layers, "self_attn.", kimi_linear_rules, "is_linear"},
                 {&in_layers, "mlp.", mlp_rules, "!is_sparse"},
                 {&in_layers, "block_sparse_moe.", mixtral_expert_rules, "is_sparse"},
                 {&in_layers, "block_sparse_moe.gate.", router_bias_rules, "is_sparse"},
                 {&in_layers, "block_sparse_moe.shared_experts.", shared_expert_rules, "is_sparse"}},
    .ignored = LATENT_CACHE " rope.freq_base",
    .lost = "moe_renormalize",
    .rope = ROPE_NONE};

static const Setting glm_definitions[] = {{"output_bias", "false"}, {0}};

const GgufMapping glm4_in_gguf = {
    "glm4", "Glm4ForCausalLM",
    .definitions = {glm_definitions},
    .settings = {decoder_settings, llama_settings, SETTINGS(ATTENTION_BIAS)},
    .sections = {DECODER, ATTENTION, NORMS, {&in_layers, "", RULES(
        {"post_self_attn_layernorm", "post_attention_norm[hidden]"},
        {"post_mlp_layernorm", "post_ffw_norm[hidden]"},
        {"mlp.gate_up_proj", "ffn_up[2 * mlp, hidden]"},
        {"mlp.down_proj", "ffn_down[hidden, mlp]"})}},
    .rope = ROPE_PARTIAL};

const GgufMapping glm4_moe_in_gguf = {
    "glm4moe", "Glm4MoeForCausalLM",
    .definitions = {routing_definitions, glm_definitions},
    .settings = {decoder_settings, llama_settings, routing_settings,
                 SETTINGS(SIGMOID, ATTENTION_BIAS, {"use_qk_norm", "any(has(attn_q_norm.weight))"})},
    .sections = {DECODER, ATTENTION, {&in_layers, "self_attn.", head_norm_rules, "use_qk_norm"},
                 {&in_layers, "", post_attention_norm_rules}, ROUTED, ROUTER_BIAS},
    .rope = ROPE_PARTIAL};
// clang-format on
