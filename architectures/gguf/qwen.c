/* Qwen. On text alone, the language model of a Qwen-VL is the plain Qwen of its generation. */
#include "architectures/gguf/common.h"
#include "architectures/gguf/mappings.h"

// clang-format off
#define LOST_WINDOW "use_sliding_window sliding_window max_window_layers layer_types"
#define FOR_IMAGES "rope.dimension_sections n_deepstack_layers"

static const Setting qwen_settings[] = {{"use_sliding_window", "false"}, {0}};
static const Setting qwen2_definitions[] = {{"qkv_bias", "true"}, {0}};

static const Setting expert_settings[] = {
    {"num_experts", "experts"}, EXPERTS_USED, {"moe_intermediate_size", "expert_mlp"}, {"decoder_sparse_step", "1"},
    {0}};
#define NORMALIZES {"norm_topk_prob", "flag(expert_weights_norm, true)"}
#define SHARED_EXPERT {"shared_expert_intermediate_size", "shared_mlp"}

static const TensorRule gated_shared_expert_rules[] = {
    {"shared_expert.gate_proj", "ffn_gate_shexp[shared_mlp, hidden]"},
    {"shared_expert.up_proj", "ffn_up_shexp[shared_mlp, hidden]"},
    {"shared_expert.down_proj", "ffn_down_shexp[hidden, shared_mlp]"},
    {"shared_expert_gate", "ffn_gate_inp_shexp[1, hidden]"},
    {0},
};
#define EXPERTS {&in_layers, "mlp.", expert_rules}, {&in_layers, "mlp.", gated_shared_expert_rules}

const GgufMapping qwen2_in_gguf = {
    "qwen2 qwen2vl", "Qwen2ForCausalLM",
    .definitions = {qwen2_definitions},
    .settings = {decoder_settings, llama_settings, qwen_settings},
    .sections = {DECODER, ATTENTION, NORMS, MLP},
    .ignored = FOR_IMAGES,
    .lost = LOST_WINDOW};

const GgufMapping qwen2_moe_in_gguf = {
    "qwen2moe", "Qwen2MoeForCausalLM",
    .definitions = {SETTINGS({"output_bias", "false"})},
    .settings = {decoder_settings, llama_settings, qwen_settings, expert_settings,
                 SETTINGS(SHARED_EXPERT, {"norm_topk_prob", "false"}, {"qkv_bias", "any(has(attn_q.bias))"})},
    .sections = {DECODER, ATTENTION, NORMS, EXPERTS},
    .lost = LOST_WINDOW " norm_topk_prob"};

const GgufMapping qwen3_in_gguf = {
    "qwen3 qwen3vl", "Qwen3ForCausalLM",
    .settings = {decoder_settings, llama_settings, qwen_settings, SETTINGS(ATTENTION_BIAS)},
    .sections = {DECODER, ATTENTION, NORMS, MLP, HEAD_NORMS},
    .ignored = FOR_IMAGES,
    .lost = LOST_WINDOW};

const GgufMapping qwen3_moe_in_gguf = {
    "qwen3moe qwen3vlmoe", "Qwen3MoeForCausalLM",
    .settings = {decoder_settings, llama_settings, qwen_settings, expert_settings,
                 SETTINGS(ATTENTION_BIAS, NORMALIZES)},
    .sections = {DECODER, ATTENTION, NORMS, HEAD_NORMS,
                 {&in_layers, "mlp.", expert_rules, "!has_vision"},
                 {&in_layers, "mlp.", RULES({"gate", "ffn_gate_inp[experts, hidden]"}), "has_vision"},
                 {&in_layers, "mlp.", transposed_expert_rules, "has_vision"}},
    .ignored = FOR_IMAGES,
    .lost = LOST_WINDOW " norm_topk_prob"};

/* Linear attention. */

static const Setting linear_definitions[] = {
    {"mlp", "count(feed_forward_length, expert_mlp)"},
    {"query_rows", "2 * query"}, /* with the output gate */
    {"is_linear", "item(attention.recurrent_layers, (layer + 1) % count(full_attention_interval, 4) != 0)"},
    {"linear_key", "ssm_groups * ssm_state"},
    {"values_per_key", "ssm_heads / ssm_groups"},
    {"qkv", "attn_qkv[ssm_channels, hidden]"},
    {"kernels", "ssm_conv1d[ssm_channels, 1, ssm_kernel]"},
    {0},
};

static const Setting linear_settings[] = {
    ATTENTION_BIAS,
    {"layer_types", "each(is_linear ? 'linear_attention' : 'full_attention')"},
    {"linear_num_key_heads", "ssm_groups"},
    {"linear_key_head_dim", "ssm_state"},
    {"linear_num_value_heads", "ssm_heads"},
    {"linear_value_head_dim", "ssm_inner / ssm_heads"},
    {"linear_conv_kernel_dim", "ssm_kernel"},
    NEED("ssm_inner % ssm_heads == 0 && ssm_heads % ssm_groups == 0", "whole heads, in equal shares"),
    {"rope_scaling.mrope_section", "list(rope.dimension_sections, 3, none)"},
    {"rope_scaling.mrope_interleaved", "has_key(rope.dimension_sections) ? true : none"},
    {0},
};

#define GATED_ATTENTION {&in_layers, "self_attn.", qkv_rules, "!is_linear"}, \
    {&in_layers, "self_attn.", output_rules, "!is_linear"}, {&in_layers, "self_attn.", head_norm_rules, "!is_linear"}
#define FULL_ATTENTION GATED_ATTENTION, {&in_layers, "", post_attention_norm_rules}

const GgufMapping qwen3_next_in_gguf = {
    "qwen3next", "Qwen3NextForCausalLM",
    .definitions = {linear_definitions},
    .settings = {decoder_settings, llama_settings, linear_settings, expert_settings,
                 SETTINGS(SHARED_EXPERT, NORMALIZES)},
    .sections = {DECODER, FULL_ATTENTION, EXPERTS, {&in_layers, "linear_attn.", RULES(
        {"in_proj_qkvz", "has(ssm_in.weight) ? ssm_in[ssm_channels + ssm_inner, hidden]"
                         " : weave(0, ssm_groups, rows(qkv, 0, linear_key), rows(qkv, linear_key, linear_key),"
                         " rows(qkv, 2 * linear_key, ssm_inner), attn_gate[ssm_inner, hidden])"},
        {"in_proj_ba", "ssm_ba[2 * ssm_heads, hidden]"},
        {"conv1d", "kernels"},
        PARAMETER("A_log", "log_of_negative(ssm_a[ssm_heads])"),
        PARAMETER("dt_bias", "ssm_dt.bias[ssm_heads]"),
        {"norm", "ssm_norm[ssm_inner / ssm_heads]"},
        {"out_proj", "ssm_out[hidden, ssm_inner]"}), "is_linear"}},
    .ignored = "full_attention_interval",
    .lost = "norm_topk_prob",
    .rope = ROPE_PARTIAL,
    .has_norms_plus_one = true};

/* The converter orders the value heads round-robin over the key heads. GROUPED groups them by key head again. */
#define GROUPED(tensor) "swap(" tensor ", 1, values_per_key, ssm_groups)"
#define VALUES_GROUPED(tensor) \
    "join(0, rows(" tensor ", 0, 2 * linear_key), " GROUPED("rows(" tensor ", 2 * linear_key, ssm_inner)") ")"

static const TensorRule qwen3_5_linear_rules[] = {
    {"in_proj_qkv", VALUES_GROUPED("qkv")},
    {"in_proj_z", GROUPED("attn_gate[ssm_inner, hidden]")},
    {"in_proj_b", GROUPED("ssm_beta[ssm_heads, hidden]")},
    {"in_proj_a", GROUPED("ssm_alpha[ssm_heads, hidden]")},
    {"conv1d", VALUES_GROUPED("kernels")},
    PARAMETER("A_log", GROUPED("log_of_negative(ssm_a[ssm_heads])")),
    PARAMETER("dt_bias", GROUPED("ssm_dt.bias[ssm_heads]")),
    {"norm", "ssm_norm[ssm_inner / ssm_heads]"},
    {"out_proj", "has(ssm_out_grouped.weight) ? ssm_out_grouped[hidden, ssm_inner]"
                 " : swap(ssm_out[hidden, ssm_inner], hidden, values_per_key, ssm_groups)"},
    {0},
};

const GgufMapping qwen3_5_text_in_gguf = {
    "qwen35", "Qwen3_5ForCausalLM",
    .definitions = {linear_definitions},
    .settings = {decoder_settings, llama_settings, linear_settings},
    .sections = {DECODER, FULL_ATTENTION, MLP, {&in_layers, "linear_attn.", qwen3_5_linear_rules, "is_linear"}},
    .ignored = "full_attention_interval",
    .rope = ROPE_PARTIAL,
    .has_norms_plus_one = true};

const GgufMapping qwen3_5_moe_text_in_gguf = {
    "qwen35moe", "Qwen3_5MoeForCausalLM",
    .definitions = {linear_definitions},
    .settings = {decoder_settings, llama_settings, linear_settings, expert_settings, SETTINGS(SHARED_EXPERT)},
    .sections = {DECODER, FULL_ATTENTION, EXPERTS, {&in_layers, "linear_attn.", qwen3_5_linear_rules, "is_linear"}},
    .ignored = "full_attention_interval",
    .rope = ROPE_PARTIAL,
    .has_norms_plus_one = true};

/* Qwen 4 has several residual streams, an indexer, and in one layer a table of n-grams, which it calls PLE. */

static const Setting qwen4_definitions[] = {
    {"streams", "hc_count * hidden"},
    {"has_ngrams", "has_key(ple.layers)"},
    {"ngram_layer", "entry(ple.layers, 0)"},
    {"ngram_heads", "(ngram_size - 1) * heads_per_ngram"},
    {"ngram_rows", "dim(/per_layer_token_embd.weight, 0)"},
    {"ngram_width", "count(embedding_length_per_layer_input)"},
    {0},
};

static const Setting qwen4_settings[] = {
    SHARED_EXPERT,
    NORMALIZES,
    {"layer_types", "each(is_linear ? 'linear_attention' : 'indexed_attention')"},
    {"output_gate_type", "'sigmoid'"},
    {"hc_count", "count(hyper_connection.count)"},
    {"hc_lowrank", "count(hyper_connection.low_rank)"},
    {"indexer_n_heads", "count(attention.indexer.head_count)"},
    {"indexer_kv_heads", "1"},
    {"indexer_head_dim", "count(attention.indexer.key_length)"},
    {"indexer_budget", "count(attention.indexer.top_k)"},
    {"indexer_compress_ratio", "whole(attention.compress_ratios) || base(indexer_compress_ratio, 0)"},
    NEED("whole(attention.compress_ratios) || indexer_compress_ratio",
         "the ratio of the indexer, which some converters lose; -o base=PATH supplies it from a folder with only the"
         " original config"),
    /* The converters that lose the ratio still write it for a prediction layer. */
    NEED("!any(item(attention.compress_ratios)) || !any(!is_linear && !item(attention.compress_ratios))",
         "a ratio in each layer with attention"),
    {0},
};

static const Setting ngram_settings[] = {
    NEED("!has_ngrams || list(ple.layers, 1) && any(layer == ngram_layer && is_linear)", "one linear layer"),
    {"ple_layer_ids", "has_ngrams ? array(ngram_layer + 1) : none"},
    {"ngram_size", "has_ngrams ? count(ple.ngram_size) : none"},
    {"heads_per_ngram", "has_ngrams ? count(ple.heads_per_ngram) : none"},
    {"ple_conv_kernel_size", "has_ngrams ? count(ple.conv_kernel) : none"},
    {"ple_embed_dim", "has_ngrams ? ngram_heads * ngram_width : none"},
    /* The heads' sizes are the primes from the base on. Their sum is rounded up to the table's rows. */
    {"ngram_vocab_size_base", "has_ngrams ? entry(ple.head_vocab_sizes, 0) : none"},
    {"make_ngram_vocab_size_divisible_by", "has_ngrams ? ngram_rows : none"},
    {"split_ngram_parts", "1"},
    /* The n-grams are padded with the first of these tokens. */
    {"eos_token_id", "has_ngrams ? put_first(whole(ple.eos_token_id), eos_token_id) : none"},
    {0},
};

#define MIXER(name, stored) {name ".hc_norm", stored "_norm[streams]"}, \
    {name ".input_mix_weight_down", stored "_down[hc_lowrank, streams]"}, \
    {name ".input_mix_weight_up", stored "_up[streams, hc_lowrank]"}
#define HYPER_CONNECTION(name, stored) \
    MIXER(name, stored), {name ".block_inject_weight", stored "_inject[hc_count, streams]"}

static const TensorRule qwen4_indexer_rules[] = {
    {"index_qk_proj", "join(0, indexer.q_proj[indexer_n_heads * indexer_head_dim, hidden],"
                      " indexer.k_proj[indexer_head_dim, hidden])"},
    {"q_layernorm", "indexer.q_norm[indexer_head_dim]"},
    {"k_layernorm", "indexer.k_norm[indexer_head_dim]"},
    {0},
};

static const TensorRule ngram_rules[] = {
    {"key_proj", "ple_key[streams, ple_embed_dim]"},
    {"value_proj", "ple_value[hidden, ple_embed_dim]"},
    {"conv1d", "ple_conv1d[streams, 1, ple_conv_kernel_size]"},
    {"norm_key", "add(ple_norm_key[streams], 0 - 1)"},
    {"norm_query", "add(ple_norm_query[streams], 0 - 1)"},
    {"norm_conv", "add(ple_norm_conv[streams], 0 - 1)"},
    {"ple_embedding.ngram_embedding.shard_0", "/per_layer_token_embd[ngram_rows, ngram_width]"},
    PARAMETER("ple_embedding.layer_multipliers", "listed_integers(ple.layer_multipliers, ngram_size)"),
    PARAMETER("ple_embedding.ngram_heads_offsets", "listed_integers(ple.head_offsets, ngram_heads)"),
    PARAMETER("ple_embedding.ngram_heads_vocab_sizes", "listed_integers(ple.head_vocab_sizes, ngram_heads)"),
    {0},
};

const GgufMapping qwen4_exp_text_in_gguf = {
    "qwen4exp", "Qwen4ExpForCausalLM",
    .definitions = {linear_definitions, qwen4_definitions},
    .settings = {decoder_settings, llama_settings, linear_settings, expert_settings, qwen4_settings, ngram_settings},
    .sections = {{&in_model, "", embedding_rules}, HEAD, GATED_ATTENTION, EXPERTS,
                 {&in_model, "", RULES(MIXER("hyper_connection_mixer", "output_hc"))},
                 {&in_layers, "", RULES(HYPER_CONNECTION("attn_hyper_connection", "hc_attn"),
                                        HYPER_CONNECTION("mlp_hyper_connection", "hc_ffn"))},
                 {&in_layers, "self_attn.indexer.", qwen4_indexer_rules, "!is_linear"},
                 {&in_layers, "linear_attn.", qwen3_5_linear_rules, "is_linear"},
                 {&in_layers, "ple.", ngram_rules, "has_ngrams && layer == ngram_layer"}},
    .ignored = "full_attention_interval ple.image_token_id",
    .lost = "norm_topk_prob output_gate_type",
    .rope = ROPE_PARTIAL,
    .has_norms_plus_one = true};
// clang-format on
