/* What Ollama's converter writes. No key names the writer, so a row must either leave llama.cpp's files as they are, or
 * have a condition that tells the two apart. */
#include "architectures/gguf/common.h"
#include "architectures/gguf/dialect.h"

// clang-format off
#define RENAMINGS(...) ((const Renaming[]){__VA_ARGS__, {0}})

#define SCALING_FACTOR "number(rope.scaling.factor, 0.0)"
#define HAS_OLLAMAS_TOKENIZER_KEYS \
    "(flag(tokenizer.ggml.add_padding_token, null) != null || flag(tokenizer.ggml.add_unknown_token, null) != null)"
#define GEMMA3_EPSILON "attention.layer_norm_rms_epsilon"
#define IS_OLLAMAS_GEMMA3 \
    "(has_key(rope.local.freq_base) || has_key(vision.block_count) || !has_key(" GEMMA3_EPSILON "))"
/* Google's models have a window that is smaller than the context. Other makers' models of this architecture may not. */
#define IS_GOOGLES_GEMMA3 IS_OLLAMAS_GEMMA3 " && window && window < context"
#define HAS_CAP_OF_30 "number(final_logit_softcapping, 0.0) == 30"

const GgufDialect gguf_dialects[] = {
    /* One file holds the vision and audio towers, the projector and the layers that predict further tokens too. */
    {.gguf_names = "*",
     .absent_if_empty = "feed_forward_length rope.scaling.original_context_length rope.scaling.beta_*",
     .keys = RENAMINGS({"attention.head_dim", "attention.key_length"}),
     .left_out = "v.* a.* mm.* mtp.*"},

    /* A factor without a type means that the converter missed the type, which then cannot be known. */
    {.gguf_names = "*",
     .when = "text(rope.scaling.type, none) == '' || text(rope.scaling.type, none) == 'default'",
     .settings = SETTINGS(NEED(SCALING_FACTOR " == 0 || " SCALING_FACTOR " == 1", "a type for that rope scaling")),
     .ignored = "rope.scaling.type rope.scaling.factor rope.scaling.*beta_* rope.scaling.mscale* "
                "rope.scaling.yarn_log_multiplier"},

    /* The converter gives the 1B model a cap that it does not have. */
    {.gguf_names = "gemma3",
     .when = IS_GOOGLES_GEMMA3 " && layers == 26",
     .ignored = "final_logit_softcapping"},

    /* The releases that write rope.global.freq_base make up that cap for a model of any size. */
    {.gguf_names = "gemma3",
     .when = IS_GOOGLES_GEMMA3 " && has_key(rope.global.freq_base) && " HAS_CAP_OF_30,
     .settings = SETTINGS({"", "doubt(" HAS_CAP_OF_30 ", 'Ollama writes this for a model that has no cap,"
                               " so it is left out')"}),
     .ignored = "final_logit_softcapping"},

    /* The converter drops the scaling of the 4B, 12B and 27B models. */
    {.gguf_names = "gemma3",
     .when = IS_GOOGLES_GEMMA3 " && (layers == 34 || layers == 48 || layers == 62)"
             " && !has_key(rope.scaling.type) && !has_key(rope.scaling.factor)",
     .settings = SETTINGS({"rope.scaling.type", "'linear'"}, {"rope.scaling.factor", "8.0"})},

    /* This row removes the signs by which the three above know Ollama's files, so it follows them. */
    {.gguf_names = "gemma3",
     .when = IS_OLLAMAS_GEMMA3,
     .keys = RENAMINGS({"rope.local.freq_base", "rope.freq_base_swa"}, {"rope.global.freq_base", "rope.freq_base"}),
     .settings = SETTINGS(
         NEED("whole(" WINDOW ", 1)", "the size of the window"),
         NEED("!whole(pooling_type, 0)", "a decoder, and not an embedding model"),
         {"", "doubt(!has_key(rope.freq_base) && !has_key(rope.scaling.factor),"
              " 'the rope settings are lost, and are taken to be the usual ones without scaling')"},
         {GEMMA3_EPSILON, "real(" GEMMA3_EPSILON ", 1e-6)"})},

    {.gguf_names = "gemma3n",
     .when = "has_key(head_dim)",
     .keys = RENAMINGS({"head_dim", "attention.key_length"}, {"rope.freq_base_local", "rope.freq_base_swa"}),
     .settings = SETTINGS({"attention.value_length", "count(attention.value_length, head)"}),
     .ignored = "altup.lr_multiplier"},

    /* Ollama's ffn_gate_up_exps has the rows of gate and up in turn, where llama.cpp's has two halves. */
    {.gguf_names = "gptoss",
     .read_as = "gpt-oss",
     .tensors = RENAMINGS({"attn_out.weight", "attn_output.weight"},
                          {"attn_out.bias", "attn_output.bias"},
                          {"attn_sinks", "attn_sinks.weight"},
                          {"ffn_norm.weight", "post_attention_norm.weight"},
                          {"ffn_gate_up_exps.weight", "ffn_woven_exps.weight"},
                          {"ffn_gate_up_exps.bias", "ffn_woven_exps.bias"}),
     .settings = SETTINGS(
         NEED(SCALING_FACTOR " <= 1 || has_key(rope.scaling.original_context_length)",
              "the original context length that YaRN needs"),
         {"rope.scaling.type", "text(rope.scaling.type, 'yarn')"}),
     .pretokenizer = "gpt-4o"},

    /* The converter swaps the up and down tensors of Mixtral's experts. Only square shapes hide that. */
    {.gguf_names = "llama",
     .when = "whole(expert_count, 0) && " HAS_OLLAMAS_TOKENIZER_KEYS,
     .settings = SETTINGS(NEED("mlp != hidden", "widths that tell the up tensors of experts from the down ones"))},

    {.gguf_names = "llama4", .pretokenizer = "llama4"},

    {.gguf_names = "mistral3",
     .keys = RENAMINGS({"rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
                       {"rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
                       {"rope.scaling_beta", "attention.temperature_scale"}),
     .pretokenizer = "tekken"},

    /* The mapping assumes an mscale of 1, which llama.cpp drops. Here a missing one was missing in the original. */
    {.gguf_names = "mistral3",
     .when = "has_key(rope.scaling.mscale_all_dim)",
     .keys = RENAMINGS({"rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier"}),
     .settings = SETTINGS(NEED("has_key(rope.scaling.mscale)", "rope.scaling.mscale beside mscale_all_dim"))},

    {.gguf_names = "olmo3",
     .read_as = "olmo2",
     .keys = RENAMINGS({"rope.scaling.attn_factor", "rope.scaling.attention_factor"}),
     .settings = SETTINGS(NEED("window", "the size of the window"))},

    {.gguf_names = "phi3", .absent_if_empty = "rope_factors_long.weight rope_factors_short.weight"},

    {.gguf_names = "qwen25vl", .read_as = "qwen2vl"},

    {.gguf_names = "gemma4", .tensors = RENAMINGS({"ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale"})},

    /* Qwen3-Next can have the name of its successor, which has two tensors in place of ssm_ba. */
    {.gguf_names = "qwen35moe", .when = "any(has(ssm_ba.weight))", .read_as = "qwen3next"},

    {.gguf_names = "qwen35 qwen35moe qwen3next", .tensors = RENAMINGS({"ssm_dt", "ssm_dt.bias"})},

    {.gguf_names = "qwen35 qwen35moe",
     .settings = SETTINGS(NEED("flag(ssm.v_head_reordered, true)", "the usual order of value heads")),
     .ignored = "ssm.v_head_reordered"},

    {.gguf_names = "qwen3moe qwen3next", .keys = RENAMINGS({"norm_top_k_prob", "expert_weights_norm"})},

    /* These models always normalize, so false could be the converter's word for a config without the setting. */
    {.gguf_names = "qwen35moe qwen3vlmoe",
     .settings = SETTINGS(NEED("flag(norm_top_k_prob, true)", "true, as in every model of this type")),
     .ignored = "norm_top_k_prob"},

    /* These keys matter only for images and sound, except the last, which repeats context_length. Gemma 3 is
     * recognised by some of them, so this row comes last. */
    {.gguf_names = "*",
     .ignored = "vision.* audio.* mm.* image_token_id image_token_index vision_start_token_id vision_end_token_id "
                "spatial_merge_size mrope_sections rope.mrope_section rope.mrope_interleaved max_position_embeddings"},
    {0},
};
// clang-format on
