/* llama.cpp's adapters. For the model's tensor T they have T.lora_a [n, C] and T.lora_b [R, n], in its row order. */
#include <fnmatch.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/adapters/kinds.h"
#include "checkpoint/adapters/merge_target.h"
#include "formats/layouts/gguf/rotation.h"
#include "tensor/derived.h"
#include "tensor/rotation.h"

static bool check_settings(const Merge *merge)
{
    json_t *keys = merge->settings;
    const json_t *architecture = json_member(merge->model->metadata, "general.architecture");
    const json_t *alpha = json_member(keys, "adapter.lora.alpha");
    Error *err = merge->err;
    if (!json_string_is(json_member(keys, "general.type"), "adapter"))
        return json_unexpected(keys, "general.type", "\"adapter\"", err);
    if (!json_string_is(json_member(keys, "adapter.type"), "lora"))
        return json_unsupported(keys, "adapter.type", "\"lora\"", err);
    if (!json_equal(json_member(keys, "general.architecture"), architecture)) {
        (void)json_unexpected(keys, "general.architecture", "the model's, ", err);
        return fail_more(err, "%.64s",
                         json_is_string(architecture) ? json_string_value(architecture) : "which has none");
    }
    if (alpha && !json_is_number(alpha))
        return json_unexpected(keys, "adapter.lora.alpha", "a finite number", err);
    const char *key;
    const json_t *value;
    json_object_foreach (keys, key, value) {
        if (!fnmatch("adapter.!(type|lora.alpha|lora.task_name|lora.prompt_prefix)", key, FNM_EXTMATCH))
            return fail_as(err, ERROR_UNSUPPORTED, "it has the setting %s, which a merge cannot express", key);
    }
    return true;
}

/* The setting of PEFT's that gives some module another scale than lora_alpha / rank, or NULL. */
static const char *find_other_scale(const json_t *config)
{
    if (json_is_true(json_member(config, "use_rslora")))
        return "use_rslora";
    const char *pattern;
    const json_t *alpha;
    json_object_foreach (json_member(config, "alpha_pattern"), pattern, alpha) {
        if (json_number_value(alpha) != json_number_value(json_member(config, "lora_alpha")))
            return "alpha_pattern";
    }
    return NULL;
}

/* llama.cpp's converter keeps only lora_alpha, and by default writes into PEFT's folder. A config there with the same
 * alpha shows what was lost; another alpha means that the file is unrelated, or was corrected. */
static bool check_lost_scale(const Merge *merge)
{
    const Folder *folder = merge->adapter->folder;
    if (!folder_has(folder, "adapter_config.json"))
        return true;
    Error problem;
    const json_t *config = folder_json(folder, "adapter_config.json", merge->scratch, &problem);
    if (!config)
        return error_is_lasting(&problem, merge->err);
    const float original = (float)json_number_value(json_member(config, "lora_alpha"));
    const float converted = (float)json_number_value(json_member(merge->settings, "adapter.lora.alpha"));
    const char *lost = original == converted ? find_other_scale(config) : NULL;
    if (!lost)
        return true;
    return fail_as(
        merge->err, ERROR_UNSUPPORTED,
        "its scale is wrong: the adapter_config.json beside it has \"%s\", which llama.cpp's converter drops; "
        "use the PEFT adapter instead",
        lost);
}

/* The update is for the original weight. Rotating its right factor as the weight was rotated makes it one for the
 * stored values. A factor that is not whole rows is left for merge_update() to refuse. */
static const Tensor *in_stored_basis(const Merge *merge, const char *name, const Tensor *factor)
{
    const Rotation *rotation = names_get(&merge->model->rotations, name);
    if (!rotation || !factor)
        return factor;
    if (gguf_has_grouped_columns(merge->model, name))
        return as_null(fail_as(merge->err, ERROR_UNSUPPORTED,
                               "it changes the rotated %s, and does not say in which order it has the value heads",
                               name));
    const Shape *shape = &merge_find(merge, name)->shape;
    const uint64_t columns = shape->dims[shape->rank - 1];
    if (!columns || factor->shape.dims[1] % columns)
        return factor;
    return rotation_apply(factor, rotation, merge->arena, merge->err);
}

static bool merge_tensor(Merge *merge, const char *name)
{
    Update update = {.a = merge_require(merge, name, ".lora_a")};
    if (!update.a)
        return false;
    update.b = merge_require(merge, name, ".lora_b");
    if (!update.b)
        return false;
    if (update.a->shape.rank != 2 || update.b->shape.rank != 2)
        return fail_as(merge->err, ERROR_UNSUPPORTED, "%s: its factors are %s and %s; expected two matrices", name,
                       shape_text(&update.a->shape).text, shape_text(&update.b->shape).text);
    const double alpha = json_number_value(json_member(merge->settings, "adapter.lora.alpha"));
    update.scale = alpha != 0 ? alpha / (double)update.b->shape.dims[1] : 1;
    if (!strcmp(name, "token_embd.weight")) {
        if (!merge_find(merge, "output.weight"))
            return fail_as(merge->err, ERROR_UNSUPPORTED, "it changes token_embd.weight, which is tied to the head");
        /* The embedding's factors have the opposite roles. */
        const Tensor *transposed = derived_transpose(update.b, merge->arena, merge->err);
        update.b = update.a;
        update.a = transposed;
    }
    update.a = in_stored_basis(merge, name, update.a);
    return update.a && merge_update(merge, merge_target(merge, name), &update, name);
}

bool gguf_lora_merge(Merge *merge)
{
    if (!check_settings(merge) || !check_lost_scale(merge))
        return false;
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        /* The converter keeps a trained norm whole. llama.cpp skips it, and so runs another model than was trained. */
        if (text_ends_with(tensor->name, "_norm.weight") &&
            !merge_replace(merge, merge_target(merge, tensor->name), merge_take(merge, tensor->name, "")))
            return false;
        if (!text_ends_with(tensor->name, ".lora_a"))
            continue;
        const char *name = text_without_suffix(merge->scratch, tensor->name, ".lora_a", merge->err);
        if (!name || !merge_tensor(merge, name))
            return false;
    }
    return true;
}
