#include "architectures/registry.h"

#include <strings.h>

#include "architectures/gguf/mappings.h"
#include "architectures/onnx_genai.h"
#include "base/arith.h"
#include "base/text.h"

static const char *const llama_projections[EXPERT_PROJECTIONS] = {"gate_proj", "up_proj", "down_proj"};
static const char *const mixtral_projections[EXPERT_PROJECTIONS] = {"w1", "w3", "w2"};

// clang-format off
#define JOINED(naming) .experts = EXPERTS_JOINED_AS_##naming
#define STACKED(naming) JOINED(naming), .has_known_stacks = true
#define FUSED .experts = EXPERTS_FUSED
#define FUSED_OTHERWISE .experts = EXPERTS_FUSED_OTHERWISE
#define RESTRUCTURED_BY(format) .exllama.is_restructured_by_##format = true
#define DIVIDED_UP(layer) .exllama.divided_modules = "*." layer ".experts.*.up_proj"
#define CONV1D .gpt2_layers = GPT2_LAYERS_CONV1D
#define NO_CONV1D .gpt2_layers = GPT2_LAYERS_LINEAR
#define MLX_AS_IS &mlx_as_is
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

const Architecture architectures[] = {
    {"afmoe", STACKED(LLAMA), .mlx = MLX_AS_IS, .gguf = {&afmoe_in_gguf}},
    {"aria", FUSED_OTHERWISE, .has_experts_with_inputs_first = true},
    {"aria_text", FUSED_OTHERWISE, .has_experts_with_inputs_first = true},
    {"axk1", JOINED(LLAMA)},
    {"axk2", JOINED(LLAMA)},
    {"bailing_hybrid", JOINED(LLAMA)},
    {"beam", JOINED(LLAMA)},
    {"beit", .is_compared_in_onnx = true},
    {"bert", .gguf = {&bert_in_gguf}, .is_compared_in_onnx = true},
    {"bloom", .is_compared_in_onnx = true},
    {"camembert", .is_compared_in_onnx = true},
    {"clvp", CONV1D},
    {"cohere", .ties_head_by_default = true, .mlx = MLX_AS_IS, .gguf = {&cohere_in_gguf}},
    {"cohere2", .ties_head_by_default = true, .mlx = MLX_AS_IS, .gguf = {&cohere2_in_gguf}},
    {"cohere2_moe", JOINED(LLAMA)},
    {"dbrx", FUSED_OTHERWISE, RESTRUCTURED_BY(exl2)},
    {"deberta-v2", .is_compared_in_onnx = true},
    {"decision_transformer", CONV1D},
    {"deepseek_ocr2", JOINED(LLAMA)},
    {"deepseek_v2", STACKED(LLAMA), .mlx = MLX_AS_IS, .uqff = {.is_compared = true}, .gguf = {&deepseek_v2_in_gguf}},
    {"deepseek_v3", STACKED(LLAMA), .mlx = &latent_attention_in_mlx,
     .uqff = {.is_compared = true,
              .quirks = {{QUIRK_NEEDS, ".mlp.gate.weight", ".mlp.gate.e_score_correction_bias"}}},
     .gguf = {&deepseek_v3_in_gguf}},
    {"deepseek_v32", STACKED(LLAMA), .mlx = &latent_attention_in_mlx, .gguf = {&deepseek_v32_in_gguf}},
    {"deepseek_v4", JOINED(MIXTRAL), RESTRUCTURED_BY(exl3), .gguf = {&deepseek_v4_in_gguf}},
    {"diffusion_gemma", FUSED},
    {"diffusion_gemma_text", FUSED},
    {"distilbert", .is_compared_in_onnx = true},
    {"dory", .counts_other_than_blocks = true},
    {"dots1", STACKED(LLAMA), .mlx = MLX_AS_IS},
    {"dots3_note", JOINED(LLAMA)},
    {"dots3_note_text", JOINED(LLAMA)},
    {"electra", .is_compared_in_onnx = true},
    {"ergo", FUSED_OTHERWISE, .has_experts_with_inputs_first = true},
    {"efficientnet", .counts_other_than_blocks = true},
    {"ernie4_5", .mlx = MLX_AS_IS},
    {"ernie4_5_moe", JOINED(LLAMA), .gguf = {&ernie4_5_moe_in_gguf}},
    {"ernie4_5_vl_moe", JOINED(LLAMA)},
    {"exaone", NO_CONV1D, .mlx = MLX_AS_IS},
    {"exaone4", .mlx = MLX_AS_IS, .gguf = {&exaone4_in_gguf}},
    {"exaone_moe", JOINED(LLAMA)},
    {"falcon", .gguf = {&falcon_in_gguf}},
    {"falcon_mamba", .mlx = &mamba_in_mlx},
    {"flex_olmo", JOINED(LLAMA)},
    {"flint", JOINED(LLAMA)},
    {"gemma", .ties_head_by_default = true, .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block},
     .gguf = {&gemma_in_gguf}, .is_compared_in_onnx = true},
    {"gemma2", .ties_head_by_default = true, .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block},
     .gguf = {&gemma2_in_gguf}, .is_compared_in_onnx = true},
    {"gemma3", .ties_head_by_default = true, .mlx = &gemma3_in_mlx, .uqff = {.is_compared = true, .numbered = llama_block},
     .gguf = {&gemma3_in_gguf}},
    {"gemma3_text", .ties_head_by_default = true, .mlx = MLX_AS_IS,
     .uqff = {.is_compared = true, .numbered = llama_block},
     .gguf = {&gemma3_text_in_gguf, &gemma3_text_in_gguf_for_embeddings}, .is_compared_in_onnx = true},
    {"gemma3n", .mlx = &gemma3n_in_mlx},
    {"gemma3n_text", .gguf = {&gemma3n_text_in_gguf}},
    {"gemma4", FUSED, .mlx = &gemma4_in_mlx, .gguf = {&gemma4_in_gguf, &gemma4_in_gguf_with_audio}},
    {"gemma4_text", FUSED, .mlx = &gemma4_text_in_mlx, .gguf = {&gemma4_text_in_gguf}},
    {"glm", .mlx = MLX_AS_IS},
    {"glm4", .mlx = MLX_AS_IS, .uqff = {.quirks = {{QUIRK_RELAID, ".mlp.gate_proj.weight"}}}, .gguf = {&glm4_in_gguf},
     .exllama.splits_gate_up = true},
    {"glm4_moe", STACKED(LLAMA), .mlx = MLX_AS_IS, .uqff = {.is_compared = true}, .gguf = {&glm4_moe_in_gguf}},
    {"glm4_moe_lite", STACKED(LLAMA), .mlx = &latent_attention_in_mlx, .uqff = {.is_compared = true}},
    {"glm4v_moe", JOINED(LLAMA)},
    {"glm4v_moe_text", FUSED},
    {"glm5_next", JOINED(LLAMA)},
    {"glm5_next_text", JOINED(LLAMA)},
    {"glm_moe_dsa", STACKED(LLAMA), .mlx = &latent_attention_in_mlx, .gguf = {&glm_moe_dsa_in_gguf}},
    {"gpt2", CONV1D, RESTRUCTURED_BY(exl2), .gguf = {&gpt2_in_gguf}, .is_compared_in_onnx = true},
    {"gpt_bigcode", NO_CONV1D, .mlx = MLX_AS_IS, RESTRUCTURED_BY(exl2)},
    {"gpt_neo", NO_CONV1D},
    {"gpt_neox", .is_compared_in_onnx = true},
    {"gpt_oss", FUSED_OTHERWISE, .mlx = &gpt_oss_in_mlx, .has_experts_with_inputs_first = true, .gguf = {&gpt_oss_in_gguf}},
    {"granite", .mlx = MLX_AS_IS, .gguf = {&granite_in_gguf}, .is_compared_in_onnx = true},
    {"granitemoe", FUSED, .mlx = &granitemoe_in_mlx, .gguf = {&granitemoe_in_gguf}},
    {"granitemoe_swa", FUSED},
    {"granitemoehybrid", FUSED, .mlx = &granitemoe_in_mlx, .gguf = {&granitemoehybrid_in_gguf}, .uqff = {.is_compared = true}},
    {"granitemoeshared", FUSED, .gguf = {&granitemoeshared_in_gguf}},
    {"helium", .mlx = MLX_AS_IS},
    {"hrm_text", .counts_other_than_blocks = true},
    {"hunyuan_v1_dense", .mlx = MLX_AS_IS, .uqff = {.is_compared = true}, .gguf = {&hunyuan_v1_dense_in_gguf}},
    {"hunyuan_v1_moe", JOINED(LLAMA)},
    {"hy_v3", JOINED(LLAMA), .gguf = {&hy_v3_in_gguf}},
    {"hy_v4", FUSED},
    {"hy_v4_vl", FUSED},
    {"hy_v4_vl_text", FUSED},
    {"idefics3", .uqff = {.is_compared = true}},
    {"imagegpt", CONV1D},
    {"inkling2", NO_CONV1D, FUSED_OTHERWISE},
    {"inkling2_loop", NO_CONV1D, FUSED_OTHERWISE},
    {"inkling2_loop_text", FUSED_OTHERWISE},
    {"inkling2_text", FUSED_OTHERWISE, .gguf = {&inkling2_text_in_gguf}},
    {"inkling_mm_model", FUSED_OTHERWISE},
    {"inkling_text", FUSED_OTHERWISE},
    {"internlm2", RESTRUCTURED_BY(exl2)},
    {"internlm3", .mlx = MLX_AS_IS},
    {"iquestcoder", .mlx = MLX_AS_IS},
    {"jamba", STACKED(LLAMA), .mlx = &mamba_in_mlx},
    {"jetmoe", FUSED_OTHERWISE},
    {"kimi_linear", JOINED(MIXTRAL), .gguf = {&kimi_linear_in_gguf}},
    {"kolibri1", JOINED(LLAMA)},
    {"kolibri1_1", JOINED(LLAMA)},
    {"laguna", JOINED(LLAMA), DIVIDED_UP("*"), .gguf = {&laguna_in_gguf}},
    {"lara_mini", FUSED},
    {"lfm2", .mlx = &lfm2_in_mlx, .gguf = {&lfm2_in_gguf}, .uqff = {.is_compared = true}},
    {"lfm2_moe", STACKED(MIXTRAL), .mlx = &lfm2_moe_in_mlx, .gguf = {&lfm2_moe_in_gguf}, .uqff = {.is_compared = true}},
    {"lfm3", .gguf = {&lfm3_in_gguf}},
    {"llama", .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block}, .gguf = {&llama_in_gguf},
     .is_compared_in_onnx = true, .onnx_genai = &llama_in_genai},
    {"llama4", FUSED_OTHERWISE},
    {"llama4_text", FUSED_OTHERWISE, .mlx = MLX_AS_IS, .gguf = {&llama4_text_in_gguf}},
    {"longcat_flash", JOINED(LLAMA)},
    {"mamba", .mlx = &mamba_in_mlx},
    {"mamba2", .mlx = &mamba_in_mlx, .gguf = {&mamba2_in_gguf}},
    {"mellum", STACKED(LLAMA), .mlx = MLX_AS_IS},
    {"mimo_v2", RESTRUCTURED_BY(exl3), DIVIDED_UP("47.*")},
    {"mimo_v2_flash", JOINED(LLAMA)},
    {"minicpm3", .mlx = MLX_AS_IS},
    {"minicpm5_moe", JOINED(LLAMA)},
    {"minimax", JOINED(MIXTRAL)},
    {"minimax_m2", STACKED(MIXTRAL), .mlx = MLX_AS_IS, .gguf = {&minimax_m2_in_gguf}},
    {"minimax_m3_vl", JOINED(MIXTRAL)},
    {"minimax_m3_vl_text", FUSED, .gguf = {&minimax_m3_vl_text_in_gguf}},
    {"ministral3", .mlx = MLX_AS_IS, .gguf = {&ministral3_in_gguf}},
    {"mistral", .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block}, .gguf = {&mistral_in_gguf},
     .is_compared_in_onnx = true, .onnx_genai = &mistral_in_genai},
    {"mistral3", .mlx = &mistral3_in_mlx, .uqff = {.is_compared = true}},
    {"mistral4", FUSED, DIVIDED_UP("*"), .gguf = {&mistral4_in_gguf}},
    {"mistral_large4", JOINED(MIXTRAL)},
    {"mistral_large4_text", JOINED(MIXTRAL)},
    {"mixtral", STACKED(MIXTRAL), .mlx = MLX_AS_IS,
     .uqff = {.is_compared = true, .numbered = mixtral_block, .numbered_expert = mixtral_expert},
     .gguf = {&mixtral_in_gguf}},
    {"mobilebert", .is_compared_in_onnx = true},
    {"modernbert", .is_compared_in_onnx = true},
    {"mpnet", .is_compared_in_onnx = true},
    {"muse_spark", FUSED},
    {"muse_spark_text", FUSED},
    {"nemotron", .mlx = MLX_AS_IS},
    {"nemotron_h", JOINED(LLAMA), .mlx = &nemotron_h_in_mlx, .gguf = {&nemotron_h_in_gguf}},
    {"nllb-moe", .experts = EXPERTS_SEPARATE},
    {"nomic_bert", .gguf = {&nomic_bert_in_gguf}, .is_compared_in_onnx = true},
    {"olmo2", .mlx = MLX_AS_IS, .gguf = {&olmo2_in_gguf}, .is_compared_in_onnx = true},
    {"olmo3", .mlx = MLX_AS_IS, .gguf = {&olmo3_in_gguf}},
    {"olmo_hybrid", RESTRUCTURED_BY(exl3)},
    {"olmoe", STACKED(LLAMA), .mlx = MLX_AS_IS, .gguf = {&olmoe_in_gguf}},
    {"openai-gpt", CONV1D},
    {"openai_privacy_filter", FUSED_OTHERWISE, .has_experts_with_inputs_first = true},
    {"opt", .is_compared_in_onnx = true},
    {"phi", .mlx = MLX_AS_IS,
     .uqff = {.is_compared = true, .numbered = phi_block,
              .quirks = {{QUIRK_RENAMED, "model.norm.weight", "model.final_layernorm.weight"},
                        {QUIRK_RENAMED, "model.norm.bias", "model.final_layernorm.bias"},
                        {QUIRK_NEEDS, "lm_head.weight", "lm_head.bias"}}}, .gguf = {&phi_in_gguf},
     .is_compared_in_onnx = true},
    {"phi3", .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = phi3_block}, .gguf = {&phi3_in_gguf},
     .exllama = {.splits_qkv = true, .splits_gate_up = true}, .is_compared_in_onnx = true, .onnx_genai = &phi3_in_genai},
    {"phimoe", STACKED(MIXTRAL), .mlx = MLX_AS_IS, .uqff = {.is_compared = true}},
    {"qwen", NO_CONV1D},
    {"qwen2", .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block}, .gguf = {&qwen2_in_gguf},
     .is_compared_in_onnx = true, .onnx_genai = &qwen2_in_genai},
    {"qwen2_5_vl", .mlx = &qwen2_vl_in_mlx, .gguf = {&qwen2_5_vl_in_gguf}, .uqff = {.is_compared = true}},
    {"qwen2_moe", STACKED(LLAMA), .mlx = MLX_AS_IS, .gguf = {&qwen2_moe_in_gguf}},
    {"qwen2_vl", .mlx = &qwen2_vl_in_mlx, .gguf = {&qwen2_vl_in_gguf}, .uqff = {.is_compared = true}},
    {"qwen3", .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block}, .gguf = {&qwen3_in_gguf},
     .is_compared_in_onnx = true, .onnx_genai = &qwen3_in_genai},
    {"qwen3_5", .mlx = &qwen3_5_in_mlx,
     .uqff = {.is_compared = true, .quirks = {{QUIRK_RELAID, ".in_proj_qkvz.weight"}}}, .gguf = {&qwen3_5_in_gguf}},
    {"qwen3_5_moe", STACKED(LLAMA), .mlx = &qwen3_5_moe_in_mlx,
     .uqff = {.is_compared = true, .quirks = {{QUIRK_RELAID, ".in_proj_qkvz.weight"}}}, .gguf = {&qwen3_5_moe_in_gguf}},
    {"qwen3_5_moe_text", STACKED(LLAMA), .gguf = {&qwen3_5_moe_text_in_gguf}},
    {"qwen3_5_text", .gguf = {&qwen3_5_text_in_gguf}},
    {"qwen3_moe", STACKED(LLAMA), .mlx = MLX_AS_IS, .uqff = {.is_compared = true}, .gguf = {&qwen3_moe_in_gguf}},
    {"qwen3_next", STACKED(LLAMA), .mlx = &qwen3_next_in_mlx,
     .uqff = {.is_compared = true, .quirks = {{QUIRK_RELAID, ".in_proj_qkv.weight"}}}, .gguf = {&qwen3_next_in_gguf}},
    {"qwen3_omni_moe", JOINED(LLAMA)},
    {"qwen3_omni_moe_text", JOINED(LLAMA)},
    {"qwen3_omni_moe_thinker", JOINED(LLAMA)},
    {"qwen3_vl", .mlx = &qwen3_vl_in_mlx, .gguf = {&qwen3_vl_in_gguf}, .uqff = {.is_compared = true}},
    {"qwen3_vl_moe", FUSED_OTHERWISE, .gguf = {&qwen3_vl_moe_in_gguf}},
    {"qwen3_vl_moe_text", FUSED_OTHERWISE},
    {"qwen4_exp", JOINED(LLAMA)},
    {"qwen4_exp_text", JOINED(LLAMA), .gguf = {&qwen4_exp_text_in_gguf}},
    {"qwen4_moe", JOINED(LLAMA)},
    {"qwen4_moe_text", JOINED(LLAMA)},
    {"roberta", .gguf = {&roberta_in_gguf}, .is_compared_in_onnx = true},
    {"seed_oss", .mlx = MLX_AS_IS, .gguf = {&seed_oss_in_gguf}},
    {"smollm3", .ties_head_by_default = true, .mlx = MLX_AS_IS, .uqff = {.is_compared = true, .numbered = llama_block},
     .gguf = {&smollm3_in_gguf}, .is_compared_in_onnx = true},
    {"solar_open", JOINED(LLAMA)},
    {"stablelm", .mlx = MLX_AS_IS, .is_compared_in_onnx = true},
    {"starcoder2", .ties_head_by_default = true, NO_CONV1D, .mlx = MLX_AS_IS,
     .uqff = {.is_compared = true, .numbered = starcoder2_block}, .gguf = {&starcoder2_in_gguf},
     .is_compared_in_onnx = true},
    {"step3p5", FUSED_OTHERWISE},
    {"step3p7", FUSED_OTHERWISE},
    {"switch_transformers", .experts = EXPERTS_SEPARATE},
    {"t5", .gguf = {&t5_in_gguf, &t5_in_gguf_as_encoder}},
    {"umt5", .gguf = {&umt5_in_gguf, &umt5_in_gguf_as_encoder}},
    {"unlimited_ocr", JOINED(LLAMA)},
    {"vit", .is_compared_in_onnx = true},
    {"xlm-roberta", .gguf = {&xlm_roberta_in_gguf}, .is_compared_in_onnx = true},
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
    static const Architecture unknown = {.model_type = ""};
    const char *model_type = model_type_of(config);
    for (size_t i = 0; i < architecture_count; i++) {
        if (!strcasecmp(architectures[i].model_type, model_type))
            return &architectures[i];
    }
    return &unknown;
}

bool has_own_model_code(const json_t *config)
{
    const char *auto_class;
    json_t *own_class;
    json_object_foreach (json_member(config, "auto_map"), auto_class, own_class) {
        if (text_starts_with(auto_class, "AutoModel"))
            return true;
    }
    return false;
}

ExpertForm expert_form_of(const json_t *config)
{
    const ExpertForm form = architecture_of(config)->experts;
    if (form != EXPERTS_UNKNOWN)
        return form;
    return architecture_of(json_member(config, "text_config"))->experts;
}

const char *const *expert_projections(ExpertForm form)
{
    if (form == EXPERTS_JOINED_AS_LLAMA)
        return llama_projections;
    if (form == EXPERTS_JOINED_AS_MIXTRAL)
        return mixtral_projections;
    return NULL;
}
