/* mistral.rs saves the model that it loaded, from a list written for each architecture. Most names and values are
 * the original checkpoint's; these are the exceptions. */
#include <string.h>

#include "base/text.h"
#include "checkpoint/experts.h"
#include "checkpoint/tied_head.h"
#include "formats/uqff/uqff.h"

typedef enum {
    RENAMED, /* the original has `other` in its place */
    RELAID,  /* the original has these weights fused or split otherwise */
    NEEDS,   /* the original also has `other` in its place, which mistral.rs may drop */
} SlipKind;

/* Concerns the tensors whose names end in `suffix`. */
typedef struct {
    const char *model_type;
    SlipKind kind;
    const char *suffix, *other;
} Slip;

static const Slip slips[] = {
    {"deepseek_v3", NEEDS, ".mlp.gate.weight", ".mlp.gate.e_score_correction_bias"},
    {"glm4", RELAID, ".mlp.gate_proj.weight"},
    {"phi", RENAMED, "model.norm.weight", "model.final_layernorm.weight"},
    {"phi", RENAMED, "model.norm.bias", "model.final_layernorm.bias"},
    {"phi", NEEDS, "lm_head.weight", "lm_head.bias"},
    {"qwen3_5", RELAID, ".in_proj_qkvz.weight"},
    {"qwen3_5_moe", RELAID, ".in_proj_qkvz.weight"},
    {"qwen3_next", RELAID, ".in_proj_qkv.weight"},
};

/* The peer suite has mistral.rs write one model of each, and compares it with the original. */
static const char *const compared_types[] = {
    "deepseek_v2", "deepseek_v3", "gemma",      "gemma2",  "glm4_moe",   "glm4_moe_lite", "llama",
    "mistral",     "mixtral",     "phi",        "phi3",    "qwen2",      "qwen3",         "qwen3_5",
    "qwen3_5_moe", "qwen3_moe",   "qwen3_next", "smollm3", "starcoder2",
};

/* What a model made from a GGUF has in its config, where it keeps llama.cpp's order. */
static const struct {
    const char *key, *value, *what;
} gguf_orders[] = {
    {"_mistralrs_qk_rope_layout", "adjacent", "query and key rows"},
    {"_mistralrs_gdn_v_head_layout", "tiled", "linear-attention value heads"},
};

static const char *model_type_of(const Model *model)
{
    const char *model_type = json_string_value(json_member(model->config, "model_type"));
    return model_type ? model_type : "";
}

static bool is_available(const Model *model, const char *name)
{
    const Checkpoint *base = model->base ? model->base->checkpoint : NULL;
    return names_get(&model->by_name, name) || (base && names_get(&base->by_name, name));
}

/* The tensor's name in the original. Fails if it cannot be restored. */
static const char *original_name(const Model *model, const Tensor *tensor, Arena *arena, Error *err)
{
    for (const Slip *slip = slips; slip < slips + COUNT_OF(slips); slip++) {
        if (strcmp(slip->model_type, model_type_of(model)) || !text_ends_with(tensor->name, slip->suffix))
            continue;
        if (slip->kind == RELAID)
            return fail_null(err, "tensor %s is fused or split differently in the original model", tensor->name);
        const int kept = (int)(strlen(tensor->name) - strlen(slip->suffix));
        const char *other = arena_printf(arena, err, "%.*s%s", kept, tensor->name, slip->other);
        if (!other || slip->kind == RENAMED)
            return other;
        if (!is_available(model, other))
            return fail_null(err, "mistral.rs did not save tensor %s; -o base= can supply it", other);
    }
    return tensor->name;
}

static bool add_tensor(const Model *model, const Tensor *tensor, Checkpoint *checkpoint, Error *err)
{
    if (experts_is_stack(tensor))
        return experts_add(model_type_of(model), tensor, checkpoint, err);
    return is_tied_head(model, model_type_of(model), tensor) ||
           checkpoint_add(checkpoint, original_name(model, tensor, checkpoint->arena, err), tensor, err);
}

static bool translate(Model *model, Checkpoint *checkpoint, Error *err)
{
    list_each (const Tensor, tensor, &model->tensors) {
        if (!add_tensor(model, tensor, checkpoint, err))
            return false;
    }
    return true;
}

static bool check_gguf_orders(Model *model, Error *err)
{
    const json_t *text_config = json_member(model->config, "text_config");
    for (size_t i = 0; i < COUNT_OF(gguf_orders); i++) {
        if (!json_string_is(json_member(model->config, gguf_orders[i].key), gguf_orders[i].value) &&
            !json_string_is(json_member(text_config, gguf_orders[i].key), gguf_orders[i].value))
            continue;
        if (!model_warn_and_withhold(model, err, "gguf_order",
                                     "the model was made from a GGUF, and its %s are in llama.cpp's order",
                                     gguf_orders[i].what))
            return false;
    }
    return true;
}

bool uqff_prepare_checkpoint(Model *model, Error *err)
{
    model->translate = translate;
    if (!check_gguf_orders(model, err))
        return false;
    bool is_compared = false;
    for (size_t i = 0; i < COUNT_OF(compared_types); i++)
        is_compared |= !strcmp(compared_types[i], model_type_of(model));
    return is_compared || !model->config || model->checkpoint_error ||
           model_warn(model, err, "unverified_architecture",
                      "mistral.rs may drop or rename tensors of model type \"%s\"; heed any missing keys when "
                      "loading checkpoint/",
                      model_type_of(model));
}
