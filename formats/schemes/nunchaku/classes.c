#include "formats/schemes/nunchaku/classes.h"

#include <string.h>

#include "base/arith.h"
#include "base/text.h"

// clang-format off
#define DOUBLE "transformer_blocks."
#define SINGLE "single_transformer_blocks."
#define QKV(parent) {parent ".to_q", parent ".to_k", parent ".to_v"}
#define ADDED_QKV {"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"}

static const NunchakuRule flux[] = {
    {DOUBLE, "norm1.linear", .interleaved = 6},
    {DOUBLE, "norm1_context.linear", .interleaved = 6},
    {DOUBLE, "qkv_proj", QKV("attn")},
    {DOUBLE, "qkv_proj_context", ADDED_QKV},
    {DOUBLE, "out_proj", {"attn.to_out.0"}},
    {DOUBLE, "out_proj_context", {"attn.to_add_out"}},
    {DOUBLE, "mlp_fc1", {"ff.net.0.proj"}},
    {DOUBLE, "mlp_context_fc1", {"ff_context.net.0.proj"}},
    {DOUBLE, "mlp_fc2", {"ff.net.2"}, .is_shifted = true},
    {DOUBLE, "mlp_context_fc2", {"ff_context.net.2"}, .is_shifted = true},
    {DOUBLE, "norm_q", {"attn.norm_q"}},
    {DOUBLE, "norm_k", {"attn.norm_k"}},
    {DOUBLE, "norm_added_q", {"attn.norm_added_q"}},
    {DOUBLE, "norm_added_k", {"attn.norm_added_k"}},
    {SINGLE, "norm.linear", .interleaved = 3},
    {SINGLE, "qkv_proj", QKV("attn")},
    {SINGLE, "norm_q", {"attn.norm_q"}},
    {SINGLE, "norm_k", {"attn.norm_k"}},
    {SINGLE, "mlp_fc1", {"proj_mlp"}},
    {SINGLE, "mlp_fc2", {"proj_out"}, .is_shifted = true, .after = "out_proj"},
    {0},
};

static const NunchakuRule qwen_image[] = {
    {DOUBLE, "attn.to_qkv", QKV("attn")},
    {DOUBLE, "attn.add_qkv_proj", ADDED_QKV},
    {DOUBLE, "img_mlp.net.2", .is_shifted = true},
    {DOUBLE, "txt_mlp.net.2", .is_shifted = true},
    {DOUBLE, "img_mod.1", .interleaved = 6},
    {DOUBLE, "txt_mod.1", .interleaved = 6},
    {0},
};

static const NunchakuRule sdxl[] = {{NULL, "attn1.to_qkv", QKV("attn1")}, {0}};

static const NunchakuRule z_image[] = {
    {NULL, "attention.to_qkv", QKV("attention")},
    {NULL, "feed_forward.net.0.proj", {"feed_forward.w3", "feed_forward.w1"}},
    {NULL, "feed_forward.net.2", {"feed_forward.w2"}},
    {0},
};

static const NunchakuClass classes[] = {
    {"FluxTransformer2DModel", flux, .lists_every_layer = true},
    {"QwenImageTransformer2DModel", qwen_image},
    {"UNet2DConditionModel", sdxl},
    {"ZImageTransformer2DModel", z_image},
};
// clang-format on

const NunchakuClass *nunchaku_class(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(classes); i++) {
        if (!strcmp(name, classes[i].name))
            return &classes[i];
    }
    return NULL;
}

static bool matches(const NunchakuRule *rule, const char *module)
{
    if (strlen(module) <= strlen(rule->stored) || !text_ends_with(module, rule->stored))
        return false;
    const char *dot = module + strlen(module) - strlen(rule->stored) - 1;
    if (*dot != '.')
        return false;
    if (!rule->block)
        return true;
    if (!text_starts_with(module, rule->block))
        return false;
    const char *number = module + strlen(rule->block);
    return number + strspn(number, "0123456789") == dot;
}

const NunchakuRule *nunchaku_rule(const NunchakuClass *class, const char *module)
{
    for (const NunchakuRule *rule = class->rules; rule->stored; rule++) {
        if (matches(rule, module))
            return rule;
    }
    return NULL;
}
