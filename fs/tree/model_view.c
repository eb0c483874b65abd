#include "fs/tree/model_view.h"

#include "fs/tree/checkpoint_view.h"
#include "fs/tree/single_view.h"
#include "lib/listing.h"
#include "lib/manifest.h"
#include "lib/npy.h"
#include "tensor/parts.h"
#include "tensor/plain.h"

/* This is what the nodes of one model are prepared from. */
typedef struct {
    Catalog *catalog;
    const Model *model;
    List listing;
} Subject;

typedef struct {
    const char *path;
    ElementType type;
    bool has_floats, has_integers, is_npy, of_checkpoint;
} ViewKind;

static const ViewKind view_kinds[] = {
    {.path = "fp16", .type = TYPE_F16, .has_floats = true},
    {.path = "fp32", .type = TYPE_F32, .has_floats = true},
    {.path = "bf16", .type = TYPE_BF16, .has_floats = true},
    {.path = "int", .type = TYPE_UNKNOWN, .has_integers = true},
    {.path = "npy/fp16", .type = TYPE_F16, .has_floats = true, .has_integers = true, .is_npy = true},
    {.path = "npy/fp32", .type = TYPE_F32, .has_floats = true, .has_integers = true, .is_npy = true},
    {.path = "npy/checkpoint/fp16",
     .type = TYPE_F16,
     .has_floats = true,
     .has_integers = true,
     .is_npy = true,
     .of_checkpoint = true},
    {.path = "npy/checkpoint/fp32",
     .type = TYPE_F32,
     .has_floats = true,
     .has_integers = true,
     .is_npy = true,
     .of_checkpoint = true},
};

typedef struct {
    const Subject *subject;
    const ViewKind *kind;
} View;

static bool add_tensor_file(Node *folder, const ViewKind *kind, const ListedTensor *listed, Extents *extents,
                            Error *err)
{
    Arena *arena = folder->owner->arena;
    const Tensor *tensor = listed->tensor;
    const ElementType type = tensor_type_in_view(tensor, kind->type);
    const uint64_t start = extents->bytes;
    if (kind->is_npy && !npy_add_header(extents, &tensor->shape, type, arena, err))
        return false;
    if (!extents_add_tensor(extents, tensor, type, arena, err))
        return false;
    const Node file = {
        .name = kind->is_npy ? arena_printf(arena, err, "%s.npy", listed->path) : listed->path,
        .kind = NODE_FILE,
        .mtime = tensor->source->mtime,
        .file = extents_since(extents, start),
        .tensor = tensor,
        .type = type,
    };
    return node_add(folder, &file, err);
}

static bool prepare_view(Node *folder, Error *err)
{
    const View *view = folder->context;
    Extents *extents = arena_new(folder->owner->arena, Extents, err);
    if (!extents)
        return false;
    List listing = {0};
    if (!view->kind->of_checkpoint)
        listing = view->subject->listing;
    else if (!listing_of_checkpoint(view->subject->model, &listing, folder->owner->arena, err))
        return false;
    list_each (const ListedTensor, listed, &listing) {
        const bool is_shown = tensor_is_integer(listed->tensor) ? view->kind->has_integers : view->kind->has_floats;
        if (is_shown && !add_tensor_file(folder, view->kind, listed, extents, err))
            return false;
    }
    return true;
}

static bool prepare_parts(Node *folder, Error *err)
{
    Arena *arena = folder->owner->arena;
    AUTO_ARENA Arena scratch = {0};
    Extents *extents = arena_new(arena, Extents, err);
    if (!extents)
        return false;
    List parts = {0};
    if (!parts_show(folder->context, &parts, &scratch, err))
        return false;
    list_each (const ShownPart, part, &parts) {
        const Tensor *tensor = parts_as_tensor(part, arena, err);
        const char *path = listing_file_name(part->name, 0, arena, err);
        if (!tensor || !path)
            return false;
        const ListedTensor listed = {.tensor = tensor, .path = path};
        const ViewKind kind = {.type = tensor_array(tensor)->type, .is_npy = true};
        if (!add_tensor_file(folder, &kind, &listed, extents, err))
            return false;
    }
    return true;
}

/* Adds a folder whose children `prepare` makes from `context` when they are first needed. */
static bool add_lazy_folder(Node *parent, const char *name, bool (*prepare)(Node *, Error *), const void *context,
                            Error *err)
{
    const Node folder = {.name = name, .kind = NODE_FOLDER, .prepare = prepare, .context = context};
    return node_add(parent, &folder, err) != NULL;
}

static bool prepare_stored(Node *folder, Error *err)
{
    const Subject *subject = folder->context;
    list_each (const ListedTensor, listed, &subject->listing) {
        if (!add_lazy_folder(folder, listed->path, prepare_parts, listed->tensor, err))
            return false;
    }
    return true;
}

static bool prepare_manifest(Node *node, Error *err)
{
    const Subject *subject = node->context;
    char *text = manifest_write(subject->catalog, subject->model, &subject->listing, err);
    return file_from_text(&node->file, text, node->owner->arena, err);
}

static bool add_views(Node *folder, const Subject *subject, Error *err)
{
    bool has_integers = false;
    list_each (const ListedTensor, listed, &subject->listing)
        has_integers |= tensor_is_integer(listed->tensor);
    for (const ViewKind *kind = view_kinds; kind < view_kinds + COUNT_OF(view_kinds); kind++) {
        if (!kind->has_floats && !has_integers)
            continue;
        if (kind->of_checkpoint && !subject->model->checkpoint)
            continue;
        const View *view =
            arena_copy(folder->owner->arena, &(View){.subject = subject, .kind = kind}, sizeof *view, err);
        if (!view || !add_lazy_folder(folder, kind->path, prepare_view, view, err))
            return false;
    }
    if (subject->model->checkpoint && !checkpoint_view_add(folder, subject->model, err))
        return false;
    if (!add_lazy_folder(folder, "stored", prepare_stored, subject, err))
        return false;
    return single_view_add(folder, subject->model, err);
}

bool model_view_add(Node *folder, Catalog *catalog, const Model *model, NodeOwner *manifest_owner, Error *err)
{
    Arena *arena = folder->owner->arena;
    Subject *subject = arena_copy(arena, &(Subject){.catalog = catalog, .model = model}, sizeof *subject, err);
    if (!subject)
        return false;
    const Node manifest = {
        .name = "manifest.json",
        .kind = NODE_FILE,
        .prepare = prepare_manifest,
        .context = subject,
        .owner = manifest_owner,
    };
    if (!node_add(folder, &manifest, err))
        return false;
    if (!model)
        return true;
    return listing_make(model, &subject->listing, arena, err) && add_views(folder, subject, err);
}
