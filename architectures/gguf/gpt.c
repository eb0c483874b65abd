/* GPT-2, and the later decoders that keep its layer norms and plain MLP. */
#include "architectures/gguf/common.h"
#include "architectures/gguf/mappings.h"

// clang-format off
/* The converter writes the MLP's width as four times the hidden size, whatever it is. */
static const Setting gpt_definitions[] = {{"norm_bias", "true"}, {"mlp", "mlp_by_shape"}, {0}};

static const Scope in_transformer = {.stored_prefix = "blk.", .prefix = "transformer.h.", .count = "layers"};

const GgufMapping gpt2_in_gguf = {
    "gpt2", "GPT2LMHeadModel",
    .definitions = {gpt_definitions},
    .settings = {SETTINGS(
        {"n_layer", "layers"},
        {"n_positions", "dim(position_embd.weight, 0)"},
        {"n_embd", "hidden"},
        {"n_inner", "mlp"},
        {"n_head", "heads"},
        {"layer_norm_epsilon", EPSILON},
        {"activation_function", "'gelu_new'"},
        {"tie_word_embeddings", "!has(output.weight)"})},
    .sections = {{&at_top, "transformer.", RULES({"wte", "token_embd[vocabulary, hidden]"},
                                                 {"wpe", "position_embd[n_positions, hidden]"},
                                                 {"ln_f", "output_norm[hidden]", "true"})},
                 HEAD,
                 {&in_transformer, "", RULES({"ln_1", "attn_norm[hidden]", "true"},
                                             {"attn.c_attn", "transpose(attn_qkv[3 * hidden, hidden])", "true"},
                                             {"attn.c_proj", "transpose(attn_output[hidden, hidden])", "true"},
                                             {"ln_2", "ffn_norm[hidden]", "true"},
                                             {"mlp.c_fc", "transpose(ffn_up[mlp, hidden])", "true"},
                                             {"mlp.c_proj", "transpose(ffn_down[hidden, mlp])", "true"})}},
    .ignored = "feed_forward_length context_length",
    .lost = "activation_function scale_attn_weights scale_attn_by_inverse_layer_idx reorder_and_upcast_attn",
    .rope = ROPE_NONE};

const GgufMapping falcon_in_gguf = {
    "falcon", "FalconForCausalLM",
    .definitions = {gpt_definitions, SETTINGS(
        {"has_two_norms", "num_ln_in_parallel_attn == 2"},
        /* Falcon 2 has the layers of Falcon 40B, but one norm in each. */
        {"usual_theta", "layers == 60 && !any(has(attn_norm_2.weight)) ? 500042.0 : 10000.0"})},
    .settings = {SETTINGS(
        {"num_hidden_layers", "layers"},
        {"max_position_embeddings", "context"},
        {"hidden_size", "hidden"},
        {"ffn_hidden_size", "mlp"},
        {"num_attention_heads", "heads"},
        {"num_kv_heads", "key_heads"},
        {"layer_norm_epsilon", EPSILON},
        {"tie_word_embeddings", "!has(output.weight)"},
        {"num_ln_in_parallel_attn", "any(has(attn_norm_2.weight)) ? 2 : 1"},
        {"new_decoder_architecture", "has_two_norms || key_heads > 1"},
        {"multi_query", "true"},
        {"parallel_attn", "true"},
        {"alibi", "false"},
        {"bias", "false"},
        NEED("heads % key_heads == 0 && query == hidden", "equal shares of query heads, which fill the hidden size"),
        NEED("text(tensor_data_layout, 'jploski') == 'jploski'", "jploski"))},
    .sections = {{&at_top, "transformer.", RULES({"word_embeddings", "token_embd[vocabulary, hidden]"},
                                                 {"ln_f", "output_norm[hidden]", "true"})},
                 HEAD,
                 {&in_transformer, "", RULES({"input_layernorm", "attn_norm[hidden]", "true"}), "!has_two_norms"},
                 {&in_transformer, "", RULES({"ln_mlp", "attn_norm[hidden]", "true"},
                                             {"ln_attn", "attn_norm_2[hidden]", "true"}), "has_two_norms"},
                 {&in_transformer, "", RULES(
                     {"self_attention.query_key_value",
                      "weave(0, key_heads, attn_q[query, hidden], attn_k[key, hidden], attn_v[key, hidden])"},
                     {"self_attention.dense", "attn_output[hidden, hidden]"},
                     {"mlp.dense_h_to_4h", "ffn_up[mlp, hidden]"},
                     {"mlp.dense_4h_to_h", "ffn_down[hidden, mlp]"})}},
    .ignored = "feed_forward_length",
    .lost = "max_position_embeddings alibi activation"};

const GgufMapping phi_in_gguf = {
    "phi2", "PhiForCausalLM",
    .definitions = {gpt_definitions, SETTINGS(
        {"key_rows", "has(attn_qkv.weight) ? (dim(attn_qkv.weight, 0) - query) / 2 : dim(attn_k.weight, 0)"},
        {"key_heads", "first(true, key_rows / head)"},
        {"qkv_bias", "true"})},
    .settings = {decoder_settings, SETTINGS({"layer_norm_eps", EPSILON}, {"hidden_act", "'gelu_new'"})},
    .sections = {{&in_model, "", embedding_rules},
                 {&in_model, "", RULES({"final_layernorm", "output_norm[hidden]", "true"})},
                 {&at_top, "", RULES({"lm_head", "tie_word_embeddings ? none : output[vocabulary, hidden]"},
                                     PARAMETER("lm_head.bias", "output.bias[vocabulary]"))},
                 {&in_layers, "self_attn.", qkv_rules},
                 {&in_layers, "", RULES({"input_layernorm", "attn_norm[hidden]", "true"},
                                        {"self_attn.dense", "attn_output[hidden, query]", "true"},
                                        {"mlp.fc1", "ffn_up[mlp, hidden]", "true"},
                                        {"mlp.fc2", "ffn_down[hidden, mlp]", "true"})}},
    .ignored = "feed_forward_length attention.head_count_kv",
    .rope = ROPE_PARTIAL};

const GgufMapping starcoder2_in_gguf = {
    "starcoder2", "Starcoder2ForCausalLM",
    .definitions = {SETTINGS({"norm_bias", "true"}, {"attention_bias", "use_bias"})},
    .settings = {decoder_settings, SETTINGS(
        {"norm_epsilon", EPSILON},
        {"hidden_act", "'gelu_pytorch_tanh'"},
        {"use_bias", "any(has(attn_q.bias))"},
        /* The converter drops the window, which is the same in every size. */
        {"sliding_window", "context > 4096 ? 4096 : null"})},
    .sections = {DECODER, ATTENTION, NORMS, {&in_layers, "mlp.", RULES(
        {"c_fc", "ffn_up[mlp, hidden]", "use_bias"},
        {"c_proj", "ffn_down[hidden, mlp]", "use_bias"})}},
    .lost = "sliding_window"};
// clang-format on
