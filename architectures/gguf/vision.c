/* Vision files, each with the language models that it joins. */
#include "architectures/gguf/common.h"
#include "architectures/gguf/mappings.h"

// clang-format off
#define JOINS(type, name) \
    "text(projector_type, text(vision.projector_type, none)) == '" type "' && language_name == '" name "'"
#define DESCRIPTIVE "*projector_type has_* use_gelu use_silu vision.image_* " \
    "vision.feed_forward_length vision.attention.layer_norm_epsilon"

static const Setting tower_definitions[] = {
    {"layer_prefix", "'v.blk.'"},
    {"layers", "count(vision.block_count)"},
    {"hidden", "count(vision.embedding_length)"},
    {"heads", "count(vision.attention.head_count)"},
    {"patch", "count(vision.patch_size)"},
    {"projected", "count(vision.projection_dim)"},
    /* Older files have these two under each other's names. */
    {"is_swapped", "dim(/v.blk.0.ffn_down.weight, 0) != hidden"},
    {"mlp", "dim(/v.blk.0.ffn_down.weight, is_swapped ? 0 : 1)"},
    {"up", "is_swapped ? ffn_down[mlp, hidden] : ffn_up[mlp, hidden]"},
    {"down", "is_swapped ? ffn_up[hidden, mlp] : ffn_down[hidden, mlp]"},
    {0},
};

static const Setting tower_settings[] = {
    NEED("projected == language_hidden", "the hidden size of the language model"),
    {"vision_config.hidden_size", "hidden"},
    {"vision_config.patch_size", "patch"},
    {0},
};

#define NORMALIZATION {"image_mean", "list(vision.image_mean, 3)"}, {"image_std", "list(vision.image_std, 3)"}

static const Scope in_siglip = {"v.blk.", "vision_tower.vision_model.encoder.layers.", "layers"};

const GgufMapping gemma3_in_gguf = {
    "clip", "Gemma3ForConditionalGeneration", JOINS("gemma3", "gemma3"),
    .definitions = {tower_definitions, SETTINGS(
        {"image", "count(vision.image_size)"},
        {"pooled", "image / patch / count(vision.projector.scale_factor, 4)"},
        {"patches", "image / patch * image / patch"})},
    .settings = {tower_settings, SETTINGS(
        NEED("image % (patch * count(vision.projector.scale_factor, 4)) == 0", "an image of whole tokens"),
        {"mm_tokens_per_image", "pooled * pooled"},
        {"boi_token_index", "token('<start_of_image>')"},
        {"eoi_token_index", "token('<end_of_image>')"},
        {"image_token_index", "token('<image_soft_token>')"},
        {"vision_config.model_type", "'siglip_vision_model'"},
        {"vision_config.intermediate_size", "mlp"},
        {"vision_config.num_hidden_layers", "layers"},
        {"vision_config.num_attention_heads", "heads"},
        {"vision_config.image_size", "image"},
        {"vision_config.layer_norm_eps", "real(vision.attention.layer_norm_epsilon, 0.000001)"},
        {"vision_config.vision_use_head", "false"})},
    .sections = {{&at_top, "multi_modal_projector.", RULES(
                     PARAMETER("mm_input_projection_weight", "mm.input_projection.weight[hidden, projected]"),
                     {"mm_soft_emb_norm", "add(mm.soft_emb_norm[hidden], 0 - 1)"})},
                 {&at_top, "vision_tower.vision_model.", RULES(
                     {"embeddings.patch_embedding", "v.patch_embd[hidden, 3, patch, patch]", "true"},
                     {"embeddings.position_embedding", "v.position_embd[patches, hidden]"},
                     {"post_layernorm", "v.post_ln[hidden]", "true"})},
                 {&in_siglip, "", RULES(
                     {"layer_norm1", "ln1[hidden]", "true"},
                     {"self_attn.q_proj", "attn_q[hidden, hidden]", "true"},
                     {"self_attn.k_proj", "attn_k[hidden, hidden]", "true"},
                     {"self_attn.v_proj", "attn_v[hidden, hidden]", "true"},
                     {"self_attn.out_proj", "attn_out[hidden, hidden]", "true"},
                     {"layer_norm2", "ln2[hidden]", "true"},
                     {"mlp.fc1", "up", "true"},
                     {"mlp.fc2", "down", "true"})}},
    .ignored = DESCRIPTIVE,
    .lost = "boi_token_index eoi_token_index image_token_index vision_config.hidden_act vision_config.layer_norm_eps",
    .language = {"gemma3_text", "", "language_model.", .preprocessor = SETTINGS(
        NORMALIZATION,
        {"image_processor_type", "'Gemma3ImageProcessor'"},
        {"size.height", "image"},
        {"size.width", "image"},
        {"image_seq_length", "pooled * pooled"})}};

/* Qwen. */

static const Setting qwen_definitions[] = {
    {"merged", "dim(/mm.0.weight, 1)"},
    {"merge", "count(vision.spatial_merge_size, sqrt(merged / hidden))"},
    {"qkv", "has(attn_qkv.weight) ? attn_qkv[3 * hidden, hidden]"
            " : join(0, attn_q[hidden, hidden], attn_k[hidden, hidden], attn_v[hidden, hidden])"},
    {"norm_bias", "true"},
    {0},
};

static const Setting qwen_settings[] = {
    NEED("merge * merge * hidden == merged", "a merger for a square of that many patches"),
    {"image_token_id", "token('<|image_pad|>')"},
    {"video_token_id", "token('<|video_pad|>')"},
    {"vision_start_token_id", "token('<|vision_start|>')"},
    {"vision_end_token_id", "token('<|vision_end|>')"},
    {"vision_config.depth", "layers"},
    {"vision_config.num_heads", "heads"},
    {"vision_config.spatial_merge_size", "merge"},
    {"vision_config.temporal_patch_size", "2"},
    {0},
};

static const Setting qwen_preprocessor[] = {
    NORMALIZATION,
    {"image_processor_type", "'Qwen2VLImageProcessor'"},
    {"patch_size", "patch"},
    {"merge_size", "merge"},
    {"temporal_patch_size", "2"},
    {0},
};

#define QWEN_LOST "image_token_id video_token_id vision_start_token_id vision_end_token_id vision_config.hidden_act"
#define SIZES {"vision_config.intermediate_size", "mlp"}, {"vision_config.out_hidden_size", "projected"}
#define SECTIONS {"rope_scaling.mrope_section", "list(rope.dimension_sections, 3)"}

static const TensorRule frame_rules[] = {
    PARAMETER("patch_embed.proj.weight",
              "reshape(join(2, v.patch_embd.weight[hidden, 3, patch, patch],"
              " v.patch_embd.weight.1[hidden, 3, patch, patch]), hidden, 3, 2, patch, patch)"),
    {0},
};

static const TensorRule block_rules[] = {
    {"norm1", "ln1[hidden]", "norm_bias"},
    {"attn.qkv", "qkv", "true"},
    {"attn.proj", "attn_out[hidden, hidden]", "true"},
    {"norm2", "ln2[hidden]", "norm_bias"},
    {0},
};

static const TensorRule qwen2_merger_rules[] = {
    {"ln_q", "v.post_ln[hidden]", "norm_bias"},
    {"mlp.0", "mm.0[merged, merged]", "true"},
    {"mlp.2", "mm.2[projected, merged]", "true"},
    {0},
};

static const Scope in_qwen2 = {"v.blk.", "visual.blocks.", "layers"};
#define QWEN2 {&at_top, "visual.", frame_rules}, {&at_top, "visual.merger.", qwen2_merger_rules}, \
    {&in_qwen2, "", block_rules}

const GgufMapping qwen2_vl_in_gguf = {
    "clip", "Qwen2VLForConditionalGeneration", JOINS("qwen2vl_merger", "qwen2vl"),
    .definitions = {tower_definitions, qwen_definitions},
    .settings = {tower_settings, qwen_settings, SETTINGS(
        NEED("mlp % hidden == 0", "an MLP whose width is a multiple of that"),
        {"vision_config.embed_dim", "hidden"},
        {"vision_config.hidden_size", "projected"},
        {"vision_config.mlp_ratio", "mlp / hidden"})},
    .sections = {QWEN2, {&in_qwen2, "mlp.", RULES({"fc1", "up", "true"}, {"fc2", "down", "true"})}},
    .ignored = DESCRIPTIVE,
    .lost = QWEN_LOST,
    .language = {"qwen2_vl_text", "", "", SETTINGS(SECTIONS), qwen_preprocessor}};

const GgufMapping qwen2_5_vl_in_gguf = {
    "clip", "Qwen2_5_VLForConditionalGeneration", JOINS("qwen2.5vl_merger", "qwen2vl"),
    .definitions = {tower_definitions, qwen_definitions, SETTINGS({"norm_bias", "false"})},
    .settings = {tower_settings, qwen_settings, SETTINGS(
        SIZES,
        {"vision_config.window_size", "count(vision.window_size, 112)"},
        {"vision_config.fullatt_block_indexes", "where((layer + 1) % count(vision.n_wa_pattern) == 0)"})},
    .sections = {QWEN2, {&in_qwen2, "mlp.", RULES({"gate_proj", "ffn_gate[mlp, hidden]", "true"},
                                                  {"up_proj", "up", "true"},
                                                  {"down_proj", "down", "true"})}},
    .ignored = DESCRIPTIVE,
    .lost = QWEN_LOST " vision_config.window_size vision_config.tokens_per_second vision_config.fullatt_block_indexes",
    .language = {"qwen2_5_vl_text", "", "", SETTINGS(SECTIONS), qwen_preprocessor}};

#define IS_TAPPED "item(vision.is_deepstack_layers, false)"
#define POSITIONS {"vision_config.num_position_embeddings", "dim(v.position_embd.weight, 0)"}

static const Setting qwen3_settings[] = {
    SIZES, POSITIONS, {"vision_config.deepstack_visual_indexes", "where(" IS_TAPPED ")"}, {0}};
static const Setting qwen3_5_settings[] = {
    SIZES, POSITIONS, NEED("!any(" IS_TAPPED ")", "no tapped blocks for this language model"), {0}};
static const Setting qwen3_language_settings[] = {SECTIONS, {"rope_scaling.mrope_interleaved", "true"}, {0}};

static const TensorRule qwen3_outer_rules[] = {
    PARAMETER("patch_embed.proj.bias", "v.patch_embd.bias[hidden]"),
    {"pos_embed", "v.position_embd[dim(v.position_embd.weight, 0), hidden]"},
    {"merger.norm", "v.post_ln[hidden]", "true"},
    {"merger.linear_fc1", "mm.0[merged, merged]", "true"},
    {"merger.linear_fc2", "mm.2[projected, merged]", "true"},
    {0},
};

static const TensorRule qwen3_mlp_rules[] = {{"linear_fc1", "up", "true"}, {"linear_fc2", "down", "true"}, {0}};

static const TensorRule tap_rules[] = {
    {"norm", "norm[merged]", "true"},
    {"linear_fc1", "fc1[merged, merged]", "true"},
    {"linear_fc2", "fc2[projected, merged]", "true"},
    {0},
};

static const Scope in_qwen3 = {"v.blk.", "model.visual.blocks.", "layers"};
static const Scope in_taps = {"v.deepstack.", "model.visual.deepstack_merger_list.", "layers", IS_TAPPED};

#define QWEN3(name, own_settings, text_type) JOINS("qwen3vl_merger", name), \
    .definitions = {tower_definitions, qwen_definitions}, .settings = {tower_settings, qwen_settings, own_settings}, \
    .sections = {{&at_top, "model.visual.", frame_rules}, {&at_top, "model.visual.", qwen3_outer_rules}, \
                 {&in_qwen3, "", block_rules}, {&in_qwen3, "mlp.", qwen3_mlp_rules}, {&in_taps, "", tap_rules}}, \
    .ignored = DESCRIPTIVE, .lost = QWEN_LOST, \
    .language = {text_type, "model.", "model.language_model.", qwen3_language_settings, qwen_preprocessor}

const GgufMapping qwen3_vl_in_gguf = {
    "clip", "Qwen3VLForConditionalGeneration", QWEN3("qwen3vl", qwen3_settings, "qwen3_vl_text")};
const GgufMapping qwen3_vl_moe_in_gguf = {
    "clip", "Qwen3VLMoeForConditionalGeneration", QWEN3("qwen3vlmoe", qwen3_settings, "qwen3_vl_moe_text")};
const GgufMapping qwen3_5_in_gguf = {
    "clip", "Qwen3_5ForConditionalGeneration", QWEN3("qwen35", qwen3_5_settings, "qwen3_5_text")};
const GgufMapping qwen3_5_moe_in_gguf = {
    "clip", "Qwen3_5MoeForConditionalGeneration", QWEN3("qwen35moe", qwen3_5_settings, "qwen3_5_moe_text")};
// clang-format on
