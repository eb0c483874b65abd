#include "fs/tree/tree.h"

#include <string.h>

#include "fs/tree/model_view.h"
#include "fs/tree/readme.h"
#include "lib/manifest.h"

static bool add_variant(Tree *tree, CatalogEntry *entry, Arena *arena, Error *err)
{
    const char *path = manifest_variant_path(entry->variant, arena, err);
    if (entry == tree->branches.catalog->top_entry)
        return node_add(tree->root, &(Node){.name = path, .kind = NODE_LINK, .link_target = ".."}, err);
    Node *anchor = node_add(tree->root, &(Node){.name = path, .kind = NODE_FOLDER}, err);
    return anchor && branches_add(&tree->branches, entry, anchor, arena, err);
}

static bool add_readme(Node *root, Arena *arena, Error *err)
{
    Extents *extents = arena_new(arena, Extents, err);
    if (!extents || !extents_add_literal(extents, readme_text, strlen(readme_text), arena, err))
        return false;
    const Node readme = {.name = "README.txt", .kind = NODE_FILE, .file = extents_since(extents, 0)};
    return node_add(root, &readme, err) != NULL;
}

static struct timespec newest_mtime(const Model *model, struct timespec newest)
{
    list_each (const Tensor, tensor, &model->tensors) {
        const struct timespec mtime = tensor->source->mtime;
        if (mtime.tv_sec > newest.tv_sec || (mtime.tv_sec == newest.tv_sec && mtime.tv_nsec > newest.tv_nsec))
            newest = mtime;
    }
    list_each (const Model, component, &model->components)
        newest = newest_mtime(component, newest);
    return newest;
}

static struct timespec source_mtime(const Catalog *catalog)
{
    if (!catalog->top)
        return catalog->location->folder->directory->mtime;
    return newest_mtime(catalog->top, (struct timespec){0});
}

Tree *tree_create(Catalog *catalog, void (*on_variant_opened)(const Model *model), Arena *arena, Error *err)
{
    NodeOwner *owner = node_owner_create(arena, err);
    NodeOwner *manifest_owner = node_owner_create(arena_child(arena, err), err);
    const Node root = {.name = "", .kind = NODE_FOLDER, .owner = owner, .inode = 1, .mtime = source_mtime(catalog)};
    const Tree description = {
        .open_state = catalog->open_state,
        .root = arena_copy(arena, &root, sizeof root, err),
        .branches = {.catalog = catalog, .on_first_open = on_variant_opened, .lock = PTHREAD_MUTEX_INITIALIZER},
    };
    Tree *tree = arena_copy(arena, &description, sizeof description, err);
    if (!owner || !manifest_owner || !tree || !tree->root)
        return NULL;
    if (!add_readme(tree->root, arena, err))
        return NULL;
    if (!node_add(tree->root, &(Node){.name = "stats.json", .kind = NODE_STATS}, err))
        return NULL;
    if (!model_view_add(tree->root, catalog, catalog->top, manifest_owner, err))
        return NULL;
    list_each (CatalogEntry, entry, &catalog->entries) {
        if (!add_variant(tree, entry, arena, err))
            return NULL;
    }
    return tree;
}
