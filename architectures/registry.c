#include "architectures/registry.h"

#include <strings.h>

#include "base/arith.h"

static const char *const llama_projections[EXPERT_PROJECTIONS] = {"gate_proj", "up_proj", "down_proj"};
static const char *const mixtral_projections[EXPERT_PROJECTIONS] = {"w1", "w3", "w2"};

static const char *const qwen3_next_norms[] = {
    ".input_layernorm.weight", ".post_attention_layernorm.weight",
    "model.norm.weight",       ".q_norm.weight",
    ".k_norm.weight",          NULL,
};

// clang-format off
#define JOINED(naming) .experts = EXPERTS_JOINED_AS_##naming
#define STACKED(naming) JOINED(naming), .has_known_stacks = true
#define FUSED .experts = EXPERTS_FUSED
#define FUSED_OTHERWISE .experts = EXPERTS_FUSED_OTHERWISE
#define MLX_AS_IS {.is_known = true}
#define QKV {"self_attn.q_proj", READS_HIDDEN}, {"self_attn.k_proj", READS_HIDDEN}, {"self_attn.v_proj", READS_HIDDEN}
#define OUT {"self_attn.o_proj", WRITES_HIDDEN}

static const BlockModule llama_block[] = {
    QKV, OUT, {"mlp.gate_proj", READS_HIDDEN}, {"mlp.up_proj", READS_HIDDEN}, {"mlp.down_proj", WRITES_HIDDEN}, {0}};
static const BlockModule phi3_block[] = {
    {"self_attn.qkv_proj", READS_HIDDEN}, OUT, {"mlp.gate_up_proj", READS_HIDDEN}, {"mlp.down_proj", WRITES_HIDDEN},
    {0}};
static const BlockModule phi_block[] = {
    QKV, {"self_attn.dense", WRITES_HIDDEN}, {"mlp.fc1", READS_HIDDEN}, {"mlp.fc2", WRITES_HIDDEN}, {0}};
static const BlockModule starcoder2_block[] = {QKV, OUT, {"mlp.c_fc", READS_HIDDEN},
    {"mlp.c_proj", WRITES_HIDDEN}, {0}};
static const BlockModule mixtral_block[] = {QKV, OUT, {"block_sparse_moe.gate", READS_HIDDEN}, {0}};
static const BlockModule mixtral_expert[] = {{"w1", READS_HIDDEN}, {"w2", WRITES_HIDDEN}, {"w3", READS_HIDDEN}, {0}};

#define SILU "\"hidden_act\": \"silu\""
#define GELU "\"hidden_activation\": \"gelu_pytorch_tanh\""
#define WINDOW "attention.sliding_window"

static const GgufMapping mixtral_in_gguf = {
    "llama", "expert_count", 2, "MixtralForCausalLM", "{" SILU "}",
    {{"expert_count", "num_local_experts"},
     {"expert_used_count", "num_experts_per_tok"},
     {WINDOW, "sliding_window", SETTING_COUNT_OR_NULL}},
    {gguf_attention, gguf_norms, gguf_mixtral_experts},
    .has_interleaved_heads = true};

static const GgufMapping mistral_in_gguf = {
    "llama", WINDOW, 1, "MistralForCausalLM", "{" SILU "}",
    {{WINDOW, "sliding_window"}},
    {gguf_attention, gguf_norms, gguf_mlp},
    .has_interleaved_heads = true};

static const GgufMapping llama_in_gguf = {
    "llama", NULL, 0, "LlamaForCausalLM", "{" SILU "}",
    .per_layer = {gguf_attention, gguf_norms, gguf_mlp, gguf_llama_biases},
    .has_interleaved_heads = true};

static const GgufMapping qwen2_in_gguf = {
    "qwen2", NULL, 0, "Qwen2ForCausalLM", "{" SILU ", \"use_sliding_window\": false}",
    .per_layer = {gguf_attention, gguf_norms, gguf_mlp, gguf_qwen2_biases}};

static const GgufMapping qwen3_in_gguf = {
    "qwen3", NULL, 0, "Qwen3ForCausalLM", "{" SILU ", \"use_sliding_window\": false}",
    .per_layer = {gguf_attention, gguf_norms, gguf_mlp, gguf_head_norms}};

static const GgufMapping qwen3_moe_in_gguf = {
    "qwen3moe", NULL, 0, "Qwen3MoeForCausalLM",
    "{" SILU ", \"use_sliding_window\": false, \"norm_topk_prob\": true, \"decoder_sparse_step\": 1}",
    {{"expert_count", "num_experts"},
     {"expert_used_count", "num_experts_per_tok"},
     {"expert_feed_forward_length", "moe_intermediate_size", SETTING_EXPERT_WIDTH}},
    {gguf_attention, gguf_norms, gguf_qwen_experts, gguf_head_norms}};

static const GgufMapping gemma2_in_gguf = {
    "gemma2", NULL, 0, "Gemma2ForCausalLM", "{" GELU "}",
    {{WINDOW, "sliding_window", SETTING_COUNT, 4096},
     {"attn_logit_softcapping", "attn_logit_softcapping", SETTING_REAL, 50},
     {"final_logit_softcapping", "final_logit_softcapping", SETTING_REAL, 30}},
    {gguf_attention, gguf_gemma_norms, gguf_mlp},
    .has_norms_plus_one = true, .layers_of_wide_gemma = 46};

static const GgufMapping gemma3_text_in_gguf = {
    "gemma3", WINDOW, 1, "Gemma3ForCausalLM", "{" GELU "}",
    {{WINDOW, "sliding_window"},
     {WINDOW "_pattern", "sliding_window_pattern", SETTING_COUNT, 6},
     {"rope.freq_base_swa", "rope_local_base_freq", SETTING_REAL, 10000},
     {"final_logit_softcapping", "final_logit_softcapping", SETTING_REAL_OR_NULL}},
    {gguf_attention, gguf_gemma_norms, gguf_mlp, gguf_head_norms},
    .has_norms_plus_one = true, .layers_of_wide_gemma = 62};

static const GgufMapping gemma3_text_in_gguf_without_window = {
    "gemma3", NULL, 0, "Gemma3ForCausalLM", "{" GELU ", \"sliding_window_pattern\": 1}",
    {{"final_logit_softcapping", "final_logit_softcapping", SETTING_REAL_OR_NULL}},
    {gguf_attention, gguf_gemma_norms, gguf_mlp, gguf_head_norms},
    .has_norms_plus_one = true, .layers_of_wide_gemma = 62};

static const GgufMapping phi3_in_gguf = {
    "phi3", NULL, 0, "Phi3ForCausalLM", "{" SILU "}",
    {{WINDOW, "sliding_window", SETTING_COUNT_OR_NULL}},
    {gguf_phi3_projections, gguf_norms},
    .has_long_rope = true};

const Architecture architectures[] = {
    {"afmoe", JOINED(LLAMA)},
    {"aria", FUSED_OTHERWISE},
    {"aria_text", FUSED_OTHERWISE},
    {"axk1", JOINED(LLAMA)},
    {"axk2", JOINED(LLAMA)},
    {"bailing_hybrid", JOINED(LLAMA)},
    {"beam", JOINED(LLAMA)},
    {"cohere", .ties_head_by_default = true, .mlx = MLX_AS_IS},
    {"cohere2", .ties_head_by_default = true, .mlx = MLX_AS_IS},
    {"cohere2_moe", JOINED(LLAMA)},
    {"dbrx", FUSED_OTHERWISE},
    {"deepseek_ocr2", JOINED(LLAMA)},
    {"deepseek_v2", STACKED(LLAMA), .mlx = MLX_AS_IS, .uqff = {.is_compared = true}},
    {"deepseek_v3", STACKED(LLAMA),
     .uqff = {.is_compared = true,
              .slips = {{SLIP_NEEDS, ".mlp.gate.weight", ".mlp.gate.e_score_correction_bias"}}}},
    {"deepseek_v32", JOINED(LLAMA)},
    {"deepseek_v4", JOINED(MIXTRAL)},
    {"diffusion_gemma", FUSED},
    {"diffusion_gemma_text", FUSED},
    {"dots1", STACKED(LLAMA), .mlx = MLX_AS_IS},
    {"dots3_note", JOINED(LLAMA)},
    {"dots3_note_text", JOINED(LLAMA)},
    {"ergo", FUSED_OTHERWISE},
    {"ernie4_5", .mlx = MLX_AS_IS},
    {"ernie4_5_moe", JOINED(LLAMA)},
    {"ernie4_5_vl_moe", JOINED(LLAMA)},
    {"exaone", .has_no_conv1d = true},
    {"exaone4", .mlx = MLX_AS_IS},
    {"exaone_moe", JOINED(LLAMA)},
    {"flex_olmo", JOINED(LLAMA)},
    {"flint", JOINED(LLAMA)},
    {"gemma", .ties_head_by_default = true, .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block}},
    {"gemma2", .ties_head_by_default = true, .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block},
     .gguf = {&gemma2_in_gguf}},
    {"gemma3", .ties_head_by_default = true, .uqff = {.numbered = llama_block}},
    {"gemma3_text", .ties_head_by_default = true, .mlx = MLX_AS_IS, .uqff = {.numbered = llama_block},
     .gguf = {&gemma3_text_in_gguf, &gemma3_text_in_gguf_without_window}},
    {"gemma4", FUSED},
    {"gemma4_text", FUSED},
    {"glm", .mlx = MLX_AS_IS},
    {"glm4", .mlx = MLX_AS_IS, .uqff = {.slips = {{SLIP_RELAID, ".mlp.gate_proj.weight"}}}},
    {"glm4_moe", STACKED(LLAMA), .mlx = MLX_AS_IS, .uqff = {.is_compared = true}},
    {"glm4_moe_lite", STACKED(LLAMA), .uqff = {.is_compared = true}},
    {"glm4v_moe", JOINED(LLAMA)},
    {"glm4v_moe_text", FUSED},
    {"glm5_next", JOINED(LLAMA)},
    {"glm5_next_text", JOINED(LLAMA)},
    {"glm_moe_dsa", JOINED(LLAMA)},
    {"gpt_bigcode", .has_no_conv1d = true},
    {"gpt_neo", .has_no_conv1d = true},
    {"gpt_oss", FUSED_OTHERWISE},
    {"granite", .mlx = MLX_AS_IS},
    {"granitemoe", FUSED},
    {"granitemoe_swa", FUSED},
    {"granitemoehybrid", FUSED},
    {"granitemoeshared", FUSED},
    {"helium", .mlx = MLX_AS_IS},
    {"hunyuan_v1_moe", JOINED(LLAMA)},
    {"hy_v3", JOINED(LLAMA)},
    {"hy_v4", FUSED},
    {"hy_v4_vl", FUSED},
    {"hy_v4_vl_text", FUSED},
    {"inkling2", FUSED_OTHERWISE},
    {"inkling2_loop", FUSED_OTHERWISE},
    {"inkling2_loop_text", FUSED_OTHERWISE},
    {"inkling2_text", FUSED_OTHERWISE},
    {"inkling_mm_model", FUSED_OTHERWISE},
    {"inkling_text", FUSED_OTHERWISE},
    {"jamba", JOINED(LLAMA)},
    {"jetmoe", FUSED_OTHERWISE},
    {"kimi_linear", JOINED(MIXTRAL)},
    {"kolibri1", JOINED(LLAMA)},
    {"kolibri1_1", JOINED(LLAMA)},
    {"laguna", JOINED(LLAMA)},
    {"lara_mini", FUSED},
    {"lfm2", .mlx = {true, ".conv.weight"}},
    {"lfm2_moe", JOINED(MIXTRAL)},
    {"llama", .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block}, .gguf = {&llama_in_gguf}},
    {"llama4", FUSED_OTHERWISE},
    {"llama4_text", FUSED_OTHERWISE},
    {"longcat_flash", JOINED(LLAMA)},
    {"mamba", .mlx = {true, ".conv1d.weight"}},
    {"mamba2", .mlx = {true, ".conv1d.weight"}},
    {"mellum", JOINED(LLAMA)},
    {"mimo_v2_flash", JOINED(LLAMA)},
    {"minicpm5_moe", JOINED(LLAMA)},
    {"minimax", JOINED(MIXTRAL)},
    {"minimax_m2", STACKED(MIXTRAL), .mlx = MLX_AS_IS},
    {"minimax_m3_vl", JOINED(MIXTRAL)},
    {"minimax_m3_vl_text", FUSED},
    {"mistral", .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block}, .gguf = {&mistral_in_gguf}},
    {"mistral4", FUSED},
    {"mistral_large4", JOINED(MIXTRAL)},
    {"mistral_large4_text", JOINED(MIXTRAL)},
    {"mixtral", STACKED(MIXTRAL), .mlx = MLX_AS_IS,
     .uqff = {.is_compared = true, .numbered = mixtral_block, .numbered_expert = mixtral_expert},
     .gguf = {&mixtral_in_gguf}},
    {"muse_spark", FUSED},
    {"muse_spark_text", FUSED},
    {"nemotron_h", JOINED(LLAMA)},
    {"nllb-moe", .experts = EXPERTS_SEPARATE},
    {"olmo2", .mlx = MLX_AS_IS},
    {"olmo3", .mlx = MLX_AS_IS},
    {"olmoe", STACKED(LLAMA), .mlx = MLX_AS_IS},
    {"openai_privacy_filter", FUSED_OTHERWISE},
    {"phi", .mlx = MLX_AS_IS,
     .uqff = {.is_compared = true, .numbered = phi_block,
              .slips = {{SLIP_RENAMED, "model.norm.weight", "model.final_layernorm.weight"},
                        {SLIP_RENAMED, "model.norm.bias", "model.final_layernorm.bias"},
                        {SLIP_NEEDS, "lm_head.weight", "lm_head.bias"}}}},
    {"phi3", .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = phi3_block}, .gguf = {&phi3_in_gguf}},
    {"phimoe", STACKED(MIXTRAL), .mlx = MLX_AS_IS},
    {"qwen", .has_no_conv1d = true},
    {"qwen2", .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block}, .gguf = {&qwen2_in_gguf}},
    {"qwen2_moe", STACKED(LLAMA), .mlx = MLX_AS_IS},
    {"qwen3", .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block}, .gguf = {&qwen3_in_gguf}},
    {"qwen3_5",
     .uqff = {.is_compared = true, .slips = {{SLIP_RELAID, ".in_proj_qkvz.weight"}}}},
    {"qwen3_5_moe", STACKED(LLAMA),
     .uqff = {.is_compared = true, .slips = {{SLIP_RELAID, ".in_proj_qkvz.weight"}}}},
    {"qwen3_5_moe_text", STACKED(LLAMA)},
    {"qwen3_moe", STACKED(LLAMA), .mlx = MLX_AS_IS, .uqff = {.is_compared = true},
     .gguf = {&qwen3_moe_in_gguf}},
    {"qwen3_next", STACKED(LLAMA), .mlx = {true, ".conv1d.weight", qwen3_next_norms},
     .uqff = {.is_compared = true, .slips = {{SLIP_RELAID, ".in_proj_qkv.weight"}}}},
    {"qwen3_omni_moe", JOINED(LLAMA)},
    {"qwen3_omni_moe_text", JOINED(LLAMA)},
    {"qwen3_omni_moe_thinker", JOINED(LLAMA)},
    {"qwen3_vl_moe", FUSED_OTHERWISE},
    {"qwen3_vl_moe_text", FUSED_OTHERWISE},
    {"qwen4_exp", JOINED(LLAMA)},
    {"qwen4_exp_text", JOINED(LLAMA)},
    {"qwen4_moe", JOINED(LLAMA)},
    {"qwen4_moe_text", JOINED(LLAMA)},
    {"seed_oss", .mlx = MLX_AS_IS},
    {"smollm3", .ties_head_by_default = true, .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block}},
    {"solar_open", JOINED(LLAMA)},
    {"stablelm", .mlx = MLX_AS_IS},
    {"starcoder2", .ties_head_by_default = true, .has_no_conv1d = true, .mlx = MLX_AS_IS,
     .uqff = {.is_compared = true, .numbered = starcoder2_block}},
    {"step3p5", FUSED_OTHERWISE},
    {"step3p7", FUSED_OTHERWISE},
    {"switch_transformers", .experts = EXPERTS_SEPARATE},
    {"unlimited_ocr", JOINED(LLAMA)},
    {"zaya", FUSED},
};
// clang-format on

const size_t architecture_count = COUNT_OF(architectures);

const char *model_type_of(const json_t *config)
{
    const char *model_type = json_string_value(json_member(config, "model_type"));
    return model_type ? model_type : "";
}

const Architecture *architecture_of(const json_t *config)
{
    static const Architecture unknown = {""};
    const char *model_type = model_type_of(config);
    for (size_t i = 0; i < architecture_count; i++) {
        if (!strcasecmp(architectures[i].model_type, model_type))
            return &architectures[i];
    }
    return &unknown;
}

ExpertForm expert_form_of(const json_t *config)
{
    const ExpertForm form = architecture_of(config)->experts;
    return form ? form : architecture_of(json_member(config, "text_config"))->experts;
}

const char *const *expert_projections(ExpertForm form)
{
    return form == EXPERTS_JOINED_AS_LLAMA     ? llama_projections
           : form == EXPERTS_JOINED_AS_MIXTRAL ? mixtral_projections
                                               : NULL;
}
