#include "lib/dense_folder.h"

#include <string.h>

#include "base/text.h"
#include "lib/shards.h"

static const char *const dtype_keys[] = {"torch_dtype", "dtype"};

/* A part's own config, such as text_config, overrides the dtype at the top. */
static bool replace_dtypes(json_t *config, const char *dtype, Error *err)
{
    for (size_t i = 0; i < COUNT_OF(dtype_keys); i++) {
        const json_t *old = json_object_get(config, dtype_keys[i]);
        if ((json_is_null(old) || (json_is_string(old) && strstr(json_string_value(old), "float"))) &&
            !json_put(config, dtype_keys[i], json_string(dtype), err))
            return false;
    }
    const char *key;
    json_t *member;
    json_object_foreach (config, key, member) {
        if ((text_ends_with(key, "_config") || json_member(member, "model_type")) &&
            !replace_dtypes(member, dtype, err))
            return false;
    }
    return true;
}

static char *generate_config(const void *context, Error *err)
{
    const DenseFolder *folder = context;
    const char *dtype = float_views[folder->format.type].torch_name;
    AUTO_JSON json_t *config = json_deep_copy(folder->checkpoint->config);
    /* transformers renamed the key. A config that has neither gets both. */
    const bool has_dtype = json_object_get(config, dtype_keys[0]) || json_object_get(config, dtype_keys[1]);
    for (size_t i = 0; i < COUNT_OF(dtype_keys); i++) {
        if ((!has_dtype || json_object_get(config, dtype_keys[i])) &&
            !json_put(config, dtype_keys[i], json_string(dtype), err))
            return NULL;
    }
    return replace_dtypes(config, dtype, err) ? json_write(config, 2, err) : NULL;
}

bool dense_folder_list(const DenseFolder *folder, List *files, Arena *arena, Error *err)
{
    const Checkpoint *checkpoint = folder->checkpoint;
    const NamedFile config = {"config.json", .generate = generate_config,
                              .context = arena_copy(arena, folder, sizeof *folder, err)};
    if (!config.context || (checkpoint->config && !named_files_add(files, &config, arena, err)))
        return false;
    list_each (const CheckpointFile, side, &checkpoint->files) {
        NamedFile named = {side->name, .generate = side->generate, .context = side->context};
        if (side->source)
            named.mtime = side->source->mtime;
        if ((side->source && !file_from_source(&named.file, side->source, arena, err)) ||
            !named_files_add(files, &named, arena, err))
            return false;
    }
    return checkpoint->components.count || shards_add(files, checkpoint, &folder->format, arena, err);
}

ElementType dense_folder_usual_type(const Model *model)
{
    const json_t *config = model->checkpoint ? model->checkpoint->config : model->config;
    for (int type = 0; type < FLOAT_OUTPUTS; type++) {
        if (json_string_is(json_member(config, "dtype"), float_views[type].torch_name) ||
            json_string_is(json_member(config, "torch_dtype"), float_views[type].torch_name))
            return type;
    }
    return TYPE_BF16;
}
