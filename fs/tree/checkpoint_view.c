#include "fs/tree/checkpoint_view.h"

#include "lib/dense_folder.h"
#include "lib/listing.h"

static bool prepare_file(Node *node, Error *err)
{
    return named_file_open(node->context, &node->file, node->owner->arena, err);
}

static bool add_folder(Node *parent, const char *name, const DenseFolder *description, Error *err);

static bool prepare_folder(Node *node, Error *err)
{
    const DenseFolder *folder = node->context;
    List files = {0};
    if (!dense_folder_list(folder, &files, node->owner->arena, err))
        return false;
    list_each (const NamedFile, file, &files) {
        const Node child = {
            .name = file->name,
            .kind = NODE_FILE,
            .prepare = prepare_file,
            .context = file,
            .mtime = file->mtime,
        };
        if (!node_add(node, &child, err))
            return false;
    }
    list_each (const Checkpoint, component, &folder->checkpoint->components) {
        const char *name = listing_file_name(component->name, 0, node->owner->arena, err);
        const DenseFolder subfolder = {.checkpoint = component, .format = folder->format};
        if (!add_folder(node, name, &subfolder, err))
            return false;
    }
    return true;
}

static bool add_folder(Node *parent, const char *name, const DenseFolder *description, Error *err)
{
    const DenseFolder *folder = arena_copy(parent->owner->arena, description, sizeof *folder, err);
    if (!folder)
        return false;
    const Node node = {.name = name, .kind = NODE_FOLDER, .prepare = prepare_folder, .context = folder};
    return node_add(parent, &node, err) != NULL;
}

bool checkpoint_view_add(Node *parent, const Model *model, Error *err)
{
    Node *top = node_add(parent, &(Node){.name = "checkpoint", .kind = NODE_FOLDER}, err);
    if (!top)
        return false;
    for (int type = 0; type < FLOAT_OUTPUTS; type++) {
        const DenseFolder folder = {
            .checkpoint = model->checkpoint,
            .format = {.type = type, .shard_bytes = model->open_state->options.shard_bytes},
        };
        if (!add_folder(top, float_views[type].folder, &folder, err))
            return false;
    }
    return true;
}
