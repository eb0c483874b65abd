#include "lib/dense_folder.h"

#include <string.h>

#include "base/text.h"
#include "lib/shards.h"
#include "tensor/plain.h"

static const char *const dtype_keys[] = {"torch_dtype", "dtype"};

/* A part's own config, such as text_config, overrides the dtype at the top. */
static bool replace_dtypes(json_t *config, const char *dtype, Error *err)
{
    for (size_t i = 0; i < COUNT_OF(dtype_keys); i++) {
        const json_t *old = json_object_get(config, dtype_keys[i]);
        const bool is_float = json_is_string(old) && strstr(json_string_value(old), "float");
        if ((json_is_null(old) || is_float) && !json_put(config, dtype_keys[i], json_string(dtype), err))
            return false;
    }
    const char *key;
    json_t *member;
    json_object_foreach (config, key, member) {
        const bool is_config = text_ends_with(key, "_config") || json_member(member, "model_type");
        if (is_config && !replace_dtypes(member, dtype, err))
            return false;
    }
    return true;
}

static char *generate_config(const void *context, Error *err)
{
    const DenseFolder *folder = context;
    const char *dtype = float_views[folder->format.type].torch_name;
    AUTO_JSON json_t *config = json_deep_copy(folder->checkpoint->config);
    /* transformers renamed the key, so a config that has neither gets both. diffusers would pass a new key to the
     * model's constructor, which rejects it. */
    const bool has_dtype = json_object_get(config, dtype_keys[0]) || json_object_get(config, dtype_keys[1]);
    const bool gains_keys = !has_dtype && !json_member(config, "_class_name");
    for (size_t i = 0; i < COUNT_OF(dtype_keys); i++) {
        const bool is_wanted = gains_keys || json_object_get(config, dtype_keys[i]);
        if (is_wanted && !json_put(config, dtype_keys[i], json_string(dtype), err))
            return NULL;
    }
    if (!replace_dtypes(config, dtype, err))
        return NULL;
    return json_write(config, 2, err);
}

bool dense_folder_list(const DenseFolder *folder, List *files, Arena *arena, Error *err)
{
    const Checkpoint *checkpoint = folder->checkpoint;
    const DenseFolder *kept = arena_copy(arena, folder, sizeof *folder, err);
    if (!kept)
        return false;
    const NamedFile config = {.name = "config.json", .generate = generate_config, .context = kept};
    if (checkpoint->config && !named_files_add(files, &config, arena, err))
        return false;
    list_each (const CheckpointFile, side, &checkpoint->files) {
        NamedFile named = {.name = side->name, .generate = side->generate, .context = side->context};
        if (side->source) {
            named.mtime = side->source->mtime;
            if (!file_from_source(&named.file, side->source, arena, err))
                return false;
        }
        if (!named_files_add(files, &named, arena, err))
            return false;
    }
    /* A pipeline's weights are all in its components. */
    if (checkpoint->components.count)
        return true;
    return shards_add(files, checkpoint, &folder->format, arena, err);
}

static ElementType type_named_in(const json_t *config)
{
    for (int type = 0; type < FLOAT_OUTPUTS; type++) {
        for (size_t i = 0; i < COUNT_OF(dtype_keys); i++) {
            if (json_string_is(json_member(config, dtype_keys[i]), float_views[type].torch_name))
                return type;
        }
    }
    return TYPE_UNKNOWN;
}

ElementType dense_folder_named_type(const Model *model)
{
    const json_t *config = model->checkpoint ? model->checkpoint->config : model->config;
    const ElementType type = type_named_in(config);
    return type != TYPE_UNKNOWN ? type : type_named_in(json_member(config, "text_config"));
}

/* Counts the float weights by their stored type. The quantized ones count under TYPE_UNKNOWN. */
static void count_weights(const Model *model, uint64_t weights[TYPE_UNKNOWN + 1])
{
    list_each (const Tensor, tensor, &model->tensors) {
        if (!tensor_is_integer(tensor))
            weights[tensor_stored_float_type(tensor)] += shape_elements(&tensor->shape);
    }
    list_each (const Model, component, &model->components)
        count_weights(component, weights);
}

ElementType dense_folder_usual_type(const Model *model)
{
    const ElementType named = dense_folder_named_type(model);
    if (named != TYPE_UNKNOWN)
        return named;
    uint64_t weights[TYPE_UNKNOWN + 1] = {0};
    count_weights(model, weights);
    if (weights[TYPE_UNKNOWN])
        return TYPE_BF16;
    const uint64_t wide = weights[TYPE_F32] + weights[TYPE_F64];
    if (wide > weights[TYPE_F16] + weights[TYPE_BF16])
        return TYPE_F32;
    return weights[TYPE_F16] > weights[TYPE_BF16] ? TYPE_F16 : TYPE_BF16;
}

ShardFormat dense_folder_usual_format(const Model *model)
{
    return (ShardFormat){
        .type = dense_folder_usual_type(model),
        .plain = PLAIN_LOSSLESS,
        .shard_bytes = model->open_state->options.shard_bytes,
    };
}
