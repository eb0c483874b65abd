#include "checkpoint/mlx/multimodal.h"

#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"
#include "checkpoint/tied_head.h"

static const Renaming *find_renaming(const Renaming *renamings, const char *name)
{
    for (const Renaming *renaming = renamings; renaming->stored; renaming++) {
        if (text_starts_with(name, renaming->stored))
            return renaming;
    }
    return NULL;
}

static const Tensor *first_with_start(const Model *model, const char *start)
{
    list_each (const Tensor, tensor, &model->tensors) {
        if (text_starts_with(tensor->name, start))
            return tensor;
    }
    return NULL;
}

/* The config cannot tell whether there is a tower, since mlx-vlm writes an empty vision_config for a model without. */
static const Tensor *first_outside_language(const Model *model, const MlxMapping *mapping)
{
    list_each (const Tensor, tensor, &model->tensors) {
        if (!find_renaming(mapping->text_names, tensor->name))
            return tensor;
    }
    return NULL;
}

static const TextModel *find_text_model(const json_t *config, const MlxMapping *mapping, Error *err)
{
    const char *model_type = model_type_of(json_member(config, "text_config"));
    for (const TextModel *text = mapping->text_models; text->model_type; text++) {
        if (!*model_type || !strcmp(text->model_type, model_type))
            return text;
    }
    return fail_null(err, "qfs cannot restore MLX's \"%s\" around a language model of type \"%.64s\"",
                     model_type_of(config), model_type);
}

/* Makes text_config the whole config. */
static bool promote_text_config(const TextModel *text, Checkpoint *checkpoint, Error *err)
{
    /* These describe the whole model, so the outer value is the one that was in force. */
    static const char *const outer_keys[] = {"bos_token_id", "eos_token_id", "pad_token_id",
                                             "dtype",        "torch_dtype",  "transformers_version"};
    const json_t *outer = checkpoint->config;
    json_t *inner = json_member(outer, "text_config");
    if (!text->class_name)
        return fail(err, "it has no tower, and transformers has no class for the language model of \"%s\" alone",
                    model_type_of(outer));
    if (!json_is_object(inner))
        return json_unexpected(outer, "text_config", "an object", err);
    for (size_t i = 0; i < COUNT_OF(outer_keys); i++) {
        json_t *value = json_member(outer, outer_keys[i]);
        if (value && !json_put(inner, outer_keys[i], json_incref(value), err))
            return false;
    }
    checkpoint->config = inner;
    if (!json_put(inner, "model_type", json_string(text->model_type), err))
        return false;
    return json_put(inner, "architectures", json_pack("[s]", text->class_name), err);
}

/* mlx-vlm adds these where the original had none. transformers would fill an empty one with the default sizes. */
static void remove_empty_sections(json_t *config)
{
    static const char *const sections[] = {"text_config", "vision_config", "audio_config"};
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (!json_object_size(json_member(config, sections[i])))
            json_object_del(config, sections[i]);
    }
}

/* transformers would fill a missing tower at random, and drop or misread one that the config does not describe. */
static bool check_towers(const Model *model, Error *err)
{
    static const struct {
        const char *section, *start;
    } towers[] = {
        {.section = "vision_config", .start = "vision_tower."},
        {.section = "audio_config", .start = "audio_tower."},
    };
    for (size_t i = 0; i < COUNT_OF(towers); i++) {
        const char *section = towers[i].section;
        const bool is_described = json_object_size(json_member(model->config, section)) > 0;
        const Tensor *stored = first_with_start(model, towers[i].start);
        if (is_described && !stored)
            return fail(err, "config.json has %s, but no tensor starts with %s", section, towers[i].start);
        if (stored && !is_described)
            return fail(err, "tensor %s belongs to a tower, but config.json has no %s", stored->name, section);
    }
    return true;
}

const Renaming *multimodal_configure(const Model *model, const MlxMapping *mapping, Checkpoint *checkpoint, Error *err)
{
    const TextModel *text = find_text_model(model->config, mapping, err);
    if (!text)
        return NULL;
    checkpoint->is_complete = true;
    remove_empty_sections(checkpoint->config);
    const Tensor *of_tower = first_outside_language(model, mapping);
    if (!of_tower)
        return promote_text_config(text, checkpoint, err) ? mapping->text_names : NULL;
    if (!mapping->whole_names)
        return fail_null(err,
                         "tensor %s is outside the language model, and qfs cannot restore the towers of MLX's \"%s\"",
                         of_tower->name, model_type_of(model->config));
    return check_towers(model, err) ? mapping->whole_names : NULL;
}

const Renaming *multimodal_unnest(const Model *model)
{
    static const Renaming nested[] = {{.stored = "language_model.", .usual = ""}, {0}};
    return first_with_start(model, nested->stored) ? nested : NULL;
}

const char *multimodal_rename(const Renaming *renamings, const char *name, Arena *arena, Error *err)
{
    const Renaming *renaming = find_renaming(renamings, name);
    if (!renaming)
        return fail_null(err, "tensor %s belongs neither to the language model nor to a tower that qfs knows", name);
    return arena_printf(arena, err, "%s%s", renaming->usual, name + strlen(renaming->stored));
}

bool multimodal_settle_head(const Model *model, Checkpoint *checkpoint, Error *err)
{
    const bool has_head = names_get(&checkpoint->by_name, "lm_head.weight") ||
                          names_get(&checkpoint->by_name, "language_model.lm_head.weight");
    if (!has_head && tied_head_stated(model->config) == TIE_UNTIED)
        return fail(err, "tensor language_model.lm_head.weight is missing, though config.json does not tie it");
    return tied_head_set_tied(checkpoint->config, !has_head, err);
}
