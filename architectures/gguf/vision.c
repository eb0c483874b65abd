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
    /* Older files have ffn_up and ffn_down under each other's names. */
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

static const Scope in_siglip = {
    .stored_prefix = "v.blk.", .prefix = "vision_tower.vision_model.encoder.layers.", .count = "layers"};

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

static const Scope in_qwen2 = {.stored_prefix = "v.blk.", .prefix = "visual.blocks.", .count = "layers"};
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

static const Scope in_qwen3 = {.stored_prefix = "v.blk.", .prefix = "model.visual.blocks.", .count = "layers"};
static const Scope in_taps = {
    .stored_prefix = "v.deepstack.", .prefix = "model.visual.deepstack_merger_list.", .count = "layers",
    .only = IS_TAPPED};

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

/* Gemma 4. Its file may also have a tower for sound. */

static const Setting gemma4_definitions[] = {
    {"head", "dim(/v.blk.0.attn_q_norm.weight, 0)"},
    {"key_heads", "count(vision.attention.head_count_kv, dim(/v.blk.0.attn_k.weight, 0) / head)"},
    {"mlp", "dim(/v.blk.0.ffn_down.weight, 1)"},
    {"positions", "dim(/v.position_embd.weight, 1)"},
    {"pooling", "count(vision.projector.scale_factor, base(vision_config.pooling_kernel_size, 3))"},
    {"is_standardized", "has(/v.std_bias)"},
    {"clips_images", "has(/v.blk.0.attn_q.input_min)"},

    {"audio_layers", "count(audio.block_count)"},
    {"audio_hidden", "count(audio.embedding_length)"},
    {"audio_heads", "count(audio.attention.head_count)"},
    {"audio_output", "dim(/a.pre_encode.out.weight, 0)"},
    {"audio_kernel", "dim(/a.blk.0.conv_dw.weight, 1)"},
    {"first_channels", "dim(/a.conv1d.0.weight, 0)"},
    {"second_channels", "dim(/a.conv1d.1.weight, 0)"},
    {"clips_sound", "has(/a.blk.0.attn_q.input_min)"},
    {0},
};

static const Setting gemma4_settings[] = {
    NEED("heads % key_heads == 0", "equal shares of query heads"),
    {"boi_token_id", "token('<|image>')"},
    {"eoi_token_id", "token('<image|>')"},
    {"image_token_id", "token('<|image|>')"},
    {"video_token_id", "token('<|video|>')"},
    {"boa_token_id", "token('<|audio>')"},
    {"eoa_token_index", "token('<audio|>')"},
    {"audio_token_id", "token('<|audio|>')"},
    {"vision_config.model_type", "'gemma4_vision'"},
    {"vision_config.intermediate_size", "mlp"},
    {"vision_config.num_hidden_layers", "layers"},
    {"vision_config.num_attention_heads", "heads"},
    {"vision_config.num_key_value_heads", "key_heads"},
    {"vision_config.head_dim", "head"},
    {"vision_config.position_embedding_size", "positions"},
    {"vision_config.pooling_kernel_size", "pooling"},
    {"vision_config.standardize", "is_standardized"},
    {"vision_config.use_clipped_linears", "clips_images"},
    {0},
};

static const Setting gemma4_audio_settings[] = {
    NEED("text(audio.projector_type) == 'gemma4a'", "gemma4a"),
    NEED("count(audio.projection_dim) == language_hidden", "the hidden size of the language model"),
    {"audio_config.model_type", "'gemma4_audio'"},
    {"audio_config.hidden_size", "audio_hidden"},
    {"audio_config.num_hidden_layers", "audio_layers"},
    {"audio_config.num_attention_heads", "audio_heads"},
    {"audio_config.subsampling_conv_channels", "array(first_channels, second_channels)"},
    {"audio_config.conv_kernel_size", "audio_kernel"},
    {"audio_config.output_proj_dims", "audio_output"},
    {"audio_config.use_clipped_linears", "clips_sound"},
    {0},
};

/* CLIPPED gives the rules for a matrix, and for the limits to which its inputs and outputs are clipped. */
#define LIMIT(name, stored, clips, limit) \
    PARAMETER(name "." limit, clips " ? reshape(" stored "." limit "[1]) : none")
#define CLIPPED(name, stored, shape, clips) {name ".linear", stored shape}, \
    LIMIT(name, stored, clips, "input_min"), LIMIT(name, stored, clips, "input_max"), \
    LIMIT(name, stored, clips, "output_min"), LIMIT(name, stored, clips, "output_max")
#define FOR_IMAGES(name, stored, shape) CLIPPED(name, stored, shape, "clips_images")
#define FOR_SOUND(name, stored, shape) CLIPPED(name, stored, shape, "clips_sound")

static const TensorRule gemma4_outer_rules[] = {
    /* The converter moves the colours from the last axis to the second. */
    {"vision_tower.patch_embedder.input_proj",
     "reshape(swap(v.patch_embd[hidden, 3, patch, patch], hidden, 3, patch * patch), hidden, patch * patch * 3)"},
    PARAMETER("vision_tower.patch_embedder.position_embedding_table", "v.position_embd.weight[2, positions, hidden]"),
    PARAMETER("vision_tower.std_bias", "is_standardized ? v.std_bias[hidden] : none"),
    PARAMETER("vision_tower.std_scale", "is_standardized ? v.std_scale[hidden] : none"),
    {"embed_vision.embedding_projection", "mm.input_projection[projected, hidden]"},
    {0},
};

static const TensorRule gemma4_layer_rules[] = {
    {"input_layernorm", "ln1[hidden]"},
    FOR_IMAGES("self_attn.q_proj", "attn_q", "[query, hidden]"),
    FOR_IMAGES("self_attn.k_proj", "attn_k", "[key, hidden]"),
    FOR_IMAGES("self_attn.v_proj", "attn_v", "[key, hidden]"),
    FOR_IMAGES("self_attn.o_proj", "attn_out", "[hidden, query]"),
    {"self_attn.q_norm", "attn_q_norm[head]"},
    {"self_attn.k_norm", "attn_k_norm[head]"},
    {"post_attention_layernorm", "attn_post_norm[hidden]"},
    {"pre_feedforward_layernorm", "ln2[hidden]"},
    FOR_IMAGES("mlp.gate_proj", "ffn_gate", "[mlp, hidden]"),
    FOR_IMAGES("mlp.up_proj", "ffn_up", "[mlp, hidden]"),
    FOR_IMAGES("mlp.down_proj", "ffn_down", "[hidden, mlp]"),
    {"post_feedforward_layernorm", "ffn_post_norm[hidden]"},
    {0},
};

static const TensorRule subsampling_rules[] = {
    {"layer0.conv", "a.conv1d.0[first_channels, 1, 3, 3]"},
    {"layer0.norm", "a.conv1d.0.norm[first_channels]"},
    {"layer1.conv", "a.conv1d.1[second_channels, first_channels, 3, 3]"},
    {"layer1.norm", "a.conv1d.1.norm[second_channels]"},
    {"input_proj_linear", "a.input_projection[audio_hidden, first_channels / 4 * second_channels]"},
    {0},
};

#define FEED_FORWARD(name, ending) {name ".pre_layer_norm", "ffn_norm" ending "[audio_hidden]"}, \
    FOR_SOUND(name ".ffw_layer_1", "ffn_up" ending, "[4 * audio_hidden, audio_hidden]"), \
    FOR_SOUND(name ".ffw_layer_2", "ffn_down" ending, "[audio_hidden, 4 * audio_hidden]"), \
    {name ".post_layer_norm", "ffn_post_norm" ending "[audio_hidden]"}
#define SQUARE "[audio_hidden, audio_hidden]"

static const TensorRule conformer_rules[] = {
    FEED_FORWARD("feed_forward1", ""),
    FEED_FORWARD("feed_forward2", "_1"),
    {"norm_pre_attn", "attn_pre_norm[audio_hidden]"},
    FOR_SOUND("self_attn.q_proj", "attn_q", SQUARE),
    FOR_SOUND("self_attn.k_proj", "attn_k", SQUARE),
    FOR_SOUND("self_attn.v_proj", "attn_v", SQUARE),
    FOR_SOUND("self_attn.post", "attn_out", SQUARE),
    {"self_attn.relative_k_proj", "attn_k_rel" SQUARE},
    PARAMETER("self_attn.per_dim_scale", "inverse_softplus(per_dim_scale.weight[audio_hidden / audio_heads])"),
    {"norm_post_attn", "attn_post_norm[audio_hidden]"},
    /* The stored conv_norm is not the module of that name. */
    {"lconv1d.pre_layer_norm", "conv_norm[audio_hidden]"},
    {"lconv1d.conv_norm", "norm_conv[audio_hidden]"},
    FOR_SOUND("lconv1d.linear_start", "conv_pw1", "[2 * audio_hidden, audio_hidden]"),
    {"lconv1d.depthwise_conv1d", "conv_dw[audio_hidden, 1, audio_kernel]"},
    FOR_SOUND("lconv1d.linear_end", "conv_pw2", SQUARE),
    {"norm_out", "ln2[audio_hidden]"},
    {0},
};

static const Setting gemma4_language_settings[] = {
    /* llama.cpp lets the tokens of an image see each other, except in E2B and E4B, which it knows by their widths. */
    {"use_bidirectional_attention", "has_base || hidden == 1536 || hidden == 2560 ? none : 'vision'"},
    /* transformers embeds this token in place of an image's, and fails without one. */
    {"pad_token_id", "pad_token_id || 0"},
    {0},
};

static const Setting gemma4_preprocessor[] = {
    NORMALIZATION,
    {"do_normalize", "true"},
    {"image_processor_type", "'Gemma4ImageProcessor'"},
    {"patch_size", "patch"},
    {"pooling_kernel_size", "pooling"},
    {0},
};

static const Scope in_gemma4 = {
    .stored_prefix = "v.blk.", .prefix = "model.vision_tower.encoder.layers.", .count = "layers"};
static const Scope in_conformer = {
    .stored_prefix = "a.blk.", .prefix = "model.audio_tower.layers.", .count = "audio_layers"};

#define GEMMA4_IMAGES {&in_model, "", gemma4_outer_rules}, {&in_gemma4, "", gemma4_layer_rules}
#define GEMMA4_LANGUAGE \
    {"gemma4_text", "model.", "model.language_model.", gemma4_language_settings, gemma4_preprocessor}
#define GEMMA4_LOST "boi_token_id eoi_token_id image_token_id video_token_id boa_token_id eoa_token_index " \
    "audio_token_id vision_config.rope_parameters vision_config.rms_norm_eps"

const GgufMapping gemma4_in_gguf = {
    "clip", "Gemma4ForConditionalGeneration", JOINS("gemma4v", "gemma4"),
    .definitions = {tower_definitions, gemma4_definitions},
    .settings = {tower_settings, gemma4_settings, SETTINGS({"audio_config", "null"})},
    .sections = {GEMMA4_IMAGES},
    .ignored = DESCRIPTIVE,
    .lost = GEMMA4_LOST,
    .language = GEMMA4_LANGUAGE};

const GgufMapping gemma4_in_gguf_with_audio = {
    "clip", "Gemma4ForConditionalGeneration", JOINS("gemma4v", "gemma4") " && has_key(audio.projector_type)", 1,
    .definitions = {tower_definitions, gemma4_definitions},
    .settings = {tower_settings, gemma4_settings, gemma4_audio_settings},
    .sections = {GEMMA4_IMAGES,
                 {&in_model, "audio_tower.subsample_conv_projection.", subsampling_rules},
                 {&in_conformer, "", conformer_rules},
                 {&in_model, "", RULES(
                     {"audio_tower.output_proj", "a.pre_encode.out[audio_output, audio_hidden]", "true"},
                     {"embed_audio.embedding_projection", "mm.a.input_projection[projected, audio_output]"})}},
    /* The converter writes these whatever the model has. */
    .ignored = DESCRIPTIVE " audio.feed_forward_length audio.num_mel_bins audio.attention.layer_norm_epsilon",
    .lost = GEMMA4_LOST " audio_config.attention_chunk_size audio_config.attention_context_left "
            "audio_config.attention_context_right audio_config.attention_logit_cap audio_config.gradient_clipping "
            "audio_config.attention_invalid_logits_value audio_config.residual_weight audio_config.rms_norm_eps "
            "audio_config.hidden_act",
    .language = GEMMA4_LANGUAGE};
// clang-format on
