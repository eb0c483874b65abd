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
        const Node child = {file->name, NODE_FILE, .prepare = prepare_file, .context = file, .mtime = file->mtime};
        if (!node_add(node, &child, err))
            return false;
    }
    list_each (const Checkpoint, component, &folder->checkpoint->components) {
        if (!add_folder(node, listing_file_name(component->name, 0, node->owner->arena, err),
                        &(DenseFolder){component, folder->format}, err))
            return false;
    }
    return true;
}

static bool add_folder(Node *parent, const char *name, const DenseFolder *description, Error *err)
{
    const DenseFolder *folder = arena_copy(parent->owner->arena, description, sizeof *folder, err);
    return folder && node_add(parent, &(Node){name, NODE_FOLDER, .prepare = prepare_folder, .context = folder}, err);
}

bool checkpoint_view_add(Node *parent, const Model *model, Error *err)
{
    Node *top = node_add(parent, &(Node){"checkpoint", NODE_FOLDER}, err);
    for (int type = 0; top && type < FLOAT_OUTPUTS; type++) {
        if (!add_folder(
                top, float_views[type].folder,
                &(DenseFolder){model->checkpoint, {type, .shard_bytes = model->open_state->options.shard_bytes}}, err))
            return false;
    }
    return top;
}
