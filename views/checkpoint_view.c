#include "views/checkpoint_view.h"

#include "lib/dense_folder.h"
#include "lib/listing.h"

static bool prepare_file(Tree *tree, Node *node, Error *err)
{
    return named_file_open(node->context, &node->file, tree->arena, err);
}

static bool add_folder(Tree *tree, Node *parent, const char *name, const DenseFolder *description, Error *err);

static bool prepare_folder(Tree *tree, Node *node, Error *err)
{
    const DenseFolder *folder = node->context;
    List files = {0};
    if (!dense_folder_list(folder, &files, tree->arena, err))
        return false;
    list_each (const NamedFile, file, &files) {
        const Node child = {file->name, NODE_FILE, .prepare = prepare_file, .context = file, .mtime = file->mtime};
        if (!node_add(tree, node, &child, err))
            return false;
    }
    list_each (const Checkpoint, component, &folder->checkpoint->components) {
        if (!add_folder(tree, node, listing_file_name(component->name, 0, tree->arena, err),
                        &(DenseFolder){component, folder->type}, err))
            return false;
    }
    return true;
}

static bool add_folder(Tree *tree, Node *parent, const char *name, const DenseFolder *description, Error *err)
{
    const DenseFolder *folder = arena_copy(tree->arena, description, sizeof *folder, err);
    return folder &&
           node_add(tree, parent, &(Node){name, NODE_FOLDER, .prepare = prepare_folder, .context = folder}, err);
}

bool checkpoint_view_add(Tree *tree, Node *parent, const Checkpoint *checkpoint, Error *err)
{
    Node *top = node_add(tree, parent, &(Node){"checkpoint", NODE_FOLDER}, err);
    for (int type = 0; top && type < FLOAT_OUTPUTS; type++) {
        if (!add_folder(tree, top, float_views[type].folder, &(DenseFolder){checkpoint, type}, err))
            return false;
    }
    return top;
}
