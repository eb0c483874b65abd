#include "views/checkpoint_view.h"

#include <string.h>

#include "base/text.h"
#include "lib/listing.h"
#include "views/shards_view.h"
#include "views/tree.h"

typedef struct {
    const Checkpoint *checkpoint;
    ElementType type;
} CheckpointFolder;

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

static bool prepare_config(Tree *tree, Node *node, Error *err)
{
    const CheckpointFolder *folder = node->context;
    const char *dtype = float_views[folder->type].torch_name;
    AUTO_JSON json_t *config = json_deep_copy(folder->checkpoint->config);
    /* transformers renamed the key. A config that has neither gets both. */
    const bool has_dtype = json_object_get(config, dtype_keys[0]) || json_object_get(config, dtype_keys[1]);
    for (size_t i = 0; i < COUNT_OF(dtype_keys); i++) {
        if ((!has_dtype || json_object_get(config, dtype_keys[i])) &&
            !json_put(config, dtype_keys[i], json_string(dtype), err))
            return false;
    }
    return replace_dtypes(config, dtype, err) &&
           file_from_text(&node->file, json_write(config, 2, err), tree->arena, err);
}

static bool prepare_side_file(Tree *tree, Node *node, Error *err)
{
    const CheckpointFile *file = node->context;
    if (file->source)
        return file_from_source(&node->file, file->source, tree->arena, err);
    return file_from_text(&node->file, file->generate(file->context, err), tree->arena, err);
}

static bool add_folder(Tree *tree, Node *parent, const char *name, const CheckpointFolder *description, Error *err);

static bool prepare_folder(Tree *tree, Node *node, Error *err)
{
    const CheckpointFolder *folder = node->context;
    const Checkpoint *checkpoint = folder->checkpoint;
    if (checkpoint->config &&
        !node_add(tree, node, &(Node){"config.json", NODE_FILE, .prepare = prepare_config, .context = folder}, err))
        return false;
    list_each (const CheckpointFile, file, &checkpoint->files) {
        const Node side_file = {file->name, NODE_FILE, .prepare = prepare_side_file, .context = file,
                                .mtime = file->source ? file->source->mtime : node->mtime};
        if (!node_add(tree, node, &side_file, err))
            return false;
    }
    list_each (const Checkpoint, component, &checkpoint->components) {
        if (!add_folder(tree, node, listing_file_name(component->name, 0, tree->arena, err),
                        &(CheckpointFolder){component, folder->type}, err))
            return false;
    }
    return checkpoint->components.count || shards_view_add(tree, node, checkpoint, folder->type, err);
}

static bool add_folder(Tree *tree, Node *parent, const char *name, const CheckpointFolder *description, Error *err)
{
    const CheckpointFolder *folder = arena_copy(tree->arena, description, sizeof *folder, err);
    return folder &&
           node_add(tree, parent, &(Node){name, NODE_FOLDER, .prepare = prepare_folder, .context = folder}, err);
}

bool checkpoint_view_add(Tree *tree, Node *parent, const Checkpoint *checkpoint, Error *err)
{
    Node *top = node_add(tree, parent, &(Node){"checkpoint", NODE_FOLDER}, err);
    for (int type = 0; top && type < FLOAT_OUTPUTS; type++) {
        if (!add_folder(tree, top, float_views[type].folder, &(CheckpointFolder){checkpoint, type}, err))
            return false;
    }
    return top;
}
