#include "architectures/mlx.h"

#include <stddef.h>

#include "architectures/layouts.h"

// clang-format off
#define REWRITES(...) ((const Rewrite[]){__VA_ARGS__, {{0}}})
#define NAMES(...) ((const Renaming[]){__VA_ARGS__, {0}})
#define TEXT_MODELS(...) ((const TextModel[]){__VA_ARGS__, {0}})

/* MLX holds a kernel's input channels last. A depthwise kernel has one, and a kernel over an image has three. */
#define DEPTHWISE(stored) {{stored}, .formula = "reshape(a, size(a, 0), 1, size(a, 1))", .rank = 3}
#define KERNEL_2D(stored, channels) {{stored}, .rank = 4, .formula = \
    "reshape(swap(a, size(a, 0), size(a, 1) * size(a, 2), " channels ")," \
    " size(a, 0), " channels ", size(a, 1), size(a, 2))"}
#define VIDEO_KERNEL(stored) {{stored}, .rank = 5, .formula = \
    "reshape(swap(a, size(a, 0), size(a, 1) * size(a, 2) * size(a, 3), 3)," \
    " size(a, 0), 3, size(a, 1), size(a, 2), size(a, 3))"}
#define PLUS_ONE(stored) {{stored}, .formula = "add(a, 0 - 1)", .rank = 1}
#define GATE_AND_UP(module, ending) {module "gate_proj." ending, module "up_proj." ending}

static const Renaming language_alone[] = {{"language_model.model.", "model."}, {"language_model.lm_head.", "lm_head."}, {0}};
#define NESTED_LANGUAGE {"language_model.model.", "model.language_model."}, {"language_model.lm_head.", "lm_head."}
#define KEPT(start) {start, start}

const MlxMapping mlx_as_is = {0};

/* Linear attention and convolutions. */

static const Rewrite convolution[] = {DEPTHWISE("conv1d.weight"), {{0}}};

const MlxMapping mamba_in_mlx = {.rewrites = {convolution}};

const MlxMapping nemotron_h_in_mlx = {.rewrites = {convolution, REWRITES(
    {{"switch_mlp.fc1.weight"}, "experts.%.up_proj.weight", .rank = 3},
    {{"switch_mlp.fc2.weight"}, "experts.%.down_proj.weight", .rank = 3})}};

static const Rewrite short_convolution[] = {DEPTHWISE("conv.weight"), {{0}}};

const MlxMapping lfm2_in_mlx = {.rewrites = {short_convolution}};

const MlxMapping lfm2_moe_in_mlx = {.rewrites = {short_convolution, REWRITES(
    {{"feed_forward.gate_proj.weight"}, "feed_forward.w1.weight", .rank = 2},
    {{"feed_forward.down_proj.weight"}, "feed_forward.w2.weight", .rank = 2},
    {{"feed_forward.up_proj.weight"}, "feed_forward.w3.weight", .rank = 2})}};

/* Without experts, MLX calls the shared MLP plain `mlp`. */
const MlxMapping granitemoe_in_mlx = {.rewrites = {convolution, REWRITES(
    {GATE_AND_UP("switch_mlp.", "weight"), "input_linear.weight", GATE_THEN_UP("a", "b"), .rank = 3},
    {{"switch_mlp.down_proj.weight"}, "output_linear.weight", .rank = 3},
    {GATE_AND_UP("mlp.", "weight"), "shared_mlp.input_linear.weight", "join(0, a, b)", .rank = 2},
    {{"mlp.down_proj.weight"}, "shared_mlp.output_linear.weight", .rank = 2})}};

/* DeepSeek, gpt-oss and Mistral. */

const MlxMapping latent_attention_in_mlx = {.rewrites = {REWRITES(
    {{"embed_q.weight", "unembed_out.weight"}, "kv_b_proj.weight", LATENT_KEYS_AND_VALUES("a", "b"), .rank = 3})}};

const MlxMapping gpt_oss_in_mlx = {.rewrites = {REWRITES(
    {GATE_AND_UP("experts.", "weight"), "experts.gate_up_proj", "transpose(" GATE_AND_UP_IN_TURN("a", "b") ")", .rank = 3},
    {GATE_AND_UP("experts.", "bias"), "experts.gate_up_proj_bias", GATE_AND_UP_IN_TURN("a", "b"), .rank = 2},
    {{"experts.down_proj.weight"}, "experts.down_proj", "transpose(a)", .rank = 3},
    {{"experts.down_proj.bias"}, "experts.down_proj_bias", .rank = 2})}};

const MlxMapping mistral3_in_mlx = {
    .rewrites = {REWRITES(KERNEL_2D("patch_conv.weight", "3"))},
    .text_models = TEXT_MODELS({"mistral", "MistralForCausalLM"}, {"ministral3", "Ministral3ForCausalLM"}),
    .text_names = language_alone,
    .whole_names = NAMES(KEPT("language_model."), {"vision_tower.vision_model.", "vision_tower."},
                         KEPT("multi_modal_projector."))};

/* Gemma. */

const MlxMapping gemma3_in_mlx = {
    .rewrites = {REWRITES(KERNEL_2D("patch_embedding.weight", "3"))},
    .text_models = TEXT_MODELS({"gemma3_text", "Gemma3ForCausalLM"}),
    .text_names = language_alone,
    .whole_names = NAMES(KEPT("language_model."), KEPT("vision_tower."), KEPT("multi_modal_projector."))};

const MlxMapping gemma3n_in_mlx = {
    .text_models = TEXT_MODELS({"gemma3n_text", "Gemma3nForCausalLM"}),
    .text_names = NAMES({"model.language_model.", "model."})};

static const Rewrite gemma4_experts[] = {
    {GATE_AND_UP("experts.switch_glu.", "weight"), "experts.gate_up_proj", GATE_THEN_UP("a", "b"), .rank = 3},
    {{"experts.switch_glu.down_proj.weight"}, "experts.down_proj", .rank = 3},
    {{0}},
};

const MlxMapping gemma4_text_in_mlx = {.rewrites = {gemma4_experts}};

const MlxMapping gemma4_in_mlx = {
    .rewrites = {gemma4_experts, REWRITES(KERNEL_2D("conv.weight", "size(a, 3)"), DEPTHWISE("depthwise_conv1d.weight"))},
    .text_models = TEXT_MODELS({"gemma4_text", "Gemma4ForCausalLM"}),
    .text_names = language_alone,
    .whole_names = NAMES(NESTED_LANGUAGE, {"vision_tower.", "model.vision_tower."}, {"embed_vision.", "model.embed_vision."},
                         {"audio_tower.", "model.audio_tower."}, {"embed_audio.", "model.embed_audio."})};

/* Qwen. */

/* These norms multiply by their weight plus one. Those of linear attention and of the tower do not. */
static const Rewrite shifted_norms[] = {
    PLUS_ONE("input_layernorm.weight"), PLUS_ONE("post_attention_layernorm.weight"), PLUS_ONE("model.norm.weight"),
    PLUS_ONE("q_norm.weight"), PLUS_ONE("k_norm.weight"), {{0}},
};
static const Rewrite qwen_patches[] = {VIDEO_KERNEL("patch_embed.proj.weight"), {{0}}};
static const Renaming qwen3_whole[] = {NESTED_LANGUAGE, {"vision_tower.", "model.visual."}, {0}};

const MlxMapping qwen2_vl_in_mlx = {
    .rewrites = {qwen_patches},
    .text_models = TEXT_MODELS({"qwen2_vl_text"}, {"qwen2_5_vl_text"}),
    .text_names = language_alone,
    .whole_names = NAMES({"language_model.", ""}, {"vision_tower.", "visual."})};

const MlxMapping qwen3_vl_in_mlx = {
    .rewrites = {qwen_patches},
    .text_models = TEXT_MODELS({"qwen3_vl_text"}),
    .text_names = language_alone,
    .whole_names = qwen3_whole};

const MlxMapping qwen3_next_in_mlx = {.rewrites = {convolution, shifted_norms}};

const MlxMapping qwen3_5_in_mlx = {
    .rewrites = {convolution, shifted_norms, qwen_patches},
    .text_models = TEXT_MODELS({"qwen3_5_text", "Qwen3_5ForCausalLM"}),
    .text_names = language_alone,
    .whole_names = qwen3_whole};

const MlxMapping qwen3_5_moe_in_mlx = {
    .rewrites = {convolution, shifted_norms, qwen_patches},
    .text_models = TEXT_MODELS({"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM"}),
    .text_names = language_alone,
    .whole_names = qwen3_whole};
// clang-format on
