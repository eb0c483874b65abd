#include "views/tree.h"

#include "lib/listing.h"
#include "lib/manifest.h"
#include "tensor/plain.h"
#include "views/checkpoint_view.h"
#include "views/npy.h"

/* One model's part of the tree. At the top there may be only a catalog, and under variants/ there is none. */
typedef struct {
    Catalog *catalog;
    const Model *model;
    List listing;
} Subject;

typedef struct {
    const char *path;
    ElementType type;
    bool has_floats, has_integers, is_npy;
} ViewKind;

static const ViewKind view_kinds[] = {
    {"fp16", TYPE_F16, .has_floats = true},   {"fp32", TYPE_F32, .has_floats = true},
    {"bf16", TYPE_BF16, .has_floats = true},  {"int", TYPE_UNKNOWN, .has_integers = true},
    {"npy/fp16", TYPE_F16, true, true, true}, {"npy/fp32", TYPE_F32, true, true, true},
};

typedef struct {
    const Subject *subject;
    const ViewKind *kind;
} View;

static bool add_tensor_file(Tree *tree, Node *folder, const ViewKind *kind, const Listed *listed, Extents *extents,
                            Error *err)
{
    const Tensor *tensor = listed->tensor;
    const ElementType type = tensor_type_in_view(tensor, kind->type);
    const uint64_t start = extents->bytes;
    if ((kind->is_npy && !npy_add_header(extents, &tensor->shape, type, tree->arena, err)) ||
        !extents_add_tensor(extents, tensor, type, tree->arena, err))
        return false;
    const Node file = {
        .name = kind->is_npy ? arena_printf(tree->arena, err, "%s.npy", listed->path) : listed->path,
        .kind = NODE_FILE,
        .mtime = tensor->source->mtime,
        .file = extents_since(extents, start),
        .tensor = tensor,
        .type = type,
    };
    return node_add(tree, folder, &file, err);
}

static bool prepare_view(Tree *tree, Node *folder, Error *err)
{
    const View *view = folder->context;
    Extents *extents = arena_new(tree->arena, Extents, err);
    if (!extents)
        return false;
    list_each (const Listed, listed, &view->subject->listing) {
        const bool is_shown = tensor_is_integer(listed->tensor) ? view->kind->has_integers : view->kind->has_floats;
        if (is_shown && !add_tensor_file(tree, folder, view->kind, listed, extents, err))
            return false;
    }
    return true;
}

static bool prepare_manifest(Tree *tree, Node *node, Error *err)
{
    const Subject *subject = node->context;
    char *text = manifest_write(subject->catalog, subject->model, &subject->listing, err);
    return file_from_text(&node->file, text, tree->arena, err);
}

static bool add_views(Tree *tree, Node *folder, const Subject *subject, Error *err)
{
    bool has_integers = false;
    list_each (const Listed, listed, &subject->listing)
        has_integers |= tensor_is_integer(listed->tensor);
    for (const ViewKind *kind = view_kinds; kind < view_kinds + COUNT_OF(view_kinds); kind++) {
        if (!kind->has_floats && !has_integers)
            continue;
        const View *view = arena_copy(tree->arena, &(View){subject, kind}, sizeof *view, err);
        if (!view ||
            !node_add(tree, folder, &(Node){kind->path, NODE_FOLDER, .prepare = prepare_view, .context = view}, err))
            return false;
    }
    return !subject->model->checkpoint || checkpoint_view_add(tree, folder, subject->model->checkpoint, err);
}

static bool add_subject(Tree *tree, Node *folder, Catalog *catalog, const Model *model, Error *err)
{
    Subject *subject = arena_copy(tree->arena, &(Subject){catalog, model}, sizeof *subject, err);
    return subject &&
           node_add(tree, folder, &(Node){"manifest.json", NODE_FILE, .prepare = prepare_manifest, .context = subject},
                    err) &&
           (!model ||
            (listing_make(model, &subject->listing, tree->arena, err) && add_views(tree, folder, subject, err)));
}

typedef struct {
    Catalog *catalog;
    CatalogEntry *entry;
} VariantFolder;

static bool prepare_variant(Tree *tree, Node *folder, Error *err)
{
    const VariantFolder *variant = folder->context;
    const Model *model = catalog_load(variant->catalog, variant->entry, err);
    if (model && tree->on_variant_opened)
        tree->on_variant_opened(model);
    return model && add_subject(tree, folder, NULL, model, err);
}

static bool add_variant(Tree *tree, Catalog *catalog, CatalogEntry *entry, Error *err)
{
    Node node = {
        .name = manifest_variant_path(entry->variant, tree->arena, err), .kind = NODE_LINK, .link_target = ".."};
    if (entry != catalog->top_entry) {
        const VariantFolder *variant = arena_copy(tree->arena, &(VariantFolder){catalog, entry}, sizeof *variant, err);
        node = (Node){variant ? node.name : NULL, NODE_FOLDER, .prepare = prepare_variant, .context = variant};
    }
    return node_add(tree, tree->root, &node, err);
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
    return catalog->top ? newest_mtime(catalog->top, (struct timespec){0})
                        : catalog->location->folder->directory->mtime;
}

Tree *tree_create(Catalog *catalog, void (*on_variant_opened)(const Model *model), Arena *arena, Error *err)
{
    Node *root =
        arena_copy(arena, &(Node){"", NODE_FOLDER, .inode = 1, .mtime = source_mtime(catalog)}, sizeof *root, err);
    Tree *tree = arena_copy(arena, &(Tree){arena, catalog->tenant, root, on_variant_opened, PTHREAD_MUTEX_INITIALIZER},
                            sizeof *tree, err);
    if (!root || !tree || !node_add(tree, root, &(Node){"stats.json", NODE_STATS}, err) ||
        !add_subject(tree, root, catalog, catalog->top, err))
        return NULL;
    list_each (CatalogEntry, entry, &catalog->entries) {
        if (!add_variant(tree, catalog, entry, err))
            return NULL;
    }
    return tree;
}
