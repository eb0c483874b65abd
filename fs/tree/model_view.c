#include "fs/tree/model_view.h"

#include "fs/tree/checkpoint_view.h"
#include "fs/tree/single_view.h"
#include "lib/listing.h"
#include "lib/manifest.h"
#include "lib/npy.h"
#include "tensor/parts.h"
#include "tensor/plain.h"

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
    {"fp16", TYPE_F16, .has_floats = true},
    {"fp32", TYPE_F32, .has_floats = true},
    {"bf16", TYPE_BF16, .has_floats = true},
    {"int", TYPE_UNKNOWN, .has_integers = true},
    {"npy/fp16", TYPE_F16, true, true, true},
    {"npy/fp32", TYPE_F32, true, true, true},
    {"npy/checkpoint/fp16", TYPE_F16, true, true, true, true},
    {"npy/checkpoint/fp32", TYPE_F32, true, true, true, true},
};

typedef struct {
    const Subject *subject;
    const ViewKind *kind;
} View;

static bool add_tensor_file(Node *folder, const ViewKind *kind, const Listed *listed, Extents *extents, Error *err)
{
    const Tensor *tensor = listed->tensor;
    const ElementType type = tensor_type_in_view(tensor, kind->type);
    const uint64_t start = extents->bytes;
    if ((kind->is_npy && !npy_add_header(extents, &tensor->shape, type, folder->owner->arena, err)) ||
        !extents_add_tensor(extents, tensor, type, folder->owner->arena, err))
        return false;
    const Node file = {
        .name = kind->is_npy ? arena_printf(folder->owner->arena, err, "%s.npy", listed->path) : listed->path,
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
    List listing = view->kind->of_checkpoint ? (List){0} : view->subject->listing;
    if (!extents || (view->kind->of_checkpoint &&
                     !listing_of_checkpoint(view->subject->model, &listing, folder->owner->arena, err)))
        return false;
    list_each (const Listed, listed, &listing) {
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
    List parts = {0};
    if (!extents || !parts_show(folder->context, &parts, &scratch, err))
        return false;
    list_each (const ShownPart, part, &parts) {
        const Listed listed = {parts_as_tensor(part, arena, err), .path = listing_file_name(part->name, 0, arena, err)};
        if (!listed.tensor || !listed.path ||
            !add_tensor_file(folder, &(ViewKind){.type = tensor_array(listed.tensor)->type, .is_npy = true}, &listed,
                             extents, err))
            return false;
    }
    return true;
}

static bool prepare_stored(Node *folder, Error *err)
{
    list_each (const Listed, listed, &((const Subject *)folder->context)->listing) {
        if (!node_add(folder, &(Node){listed->path, NODE_FOLDER, .prepare = prepare_parts, .context = listed->tensor},
                      err))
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
    list_each (const Listed, listed, &subject->listing)
        has_integers |= tensor_is_integer(listed->tensor);
    for (const ViewKind *kind = view_kinds; kind < view_kinds + COUNT_OF(view_kinds); kind++) {
        if ((!kind->has_floats && !has_integers) || (kind->of_checkpoint && !subject->model->checkpoint))
            continue;
        const View *view = arena_copy(folder->owner->arena, &(View){subject, kind}, sizeof *view, err);
        if (!view || !node_add(folder, &(Node){kind->path, NODE_FOLDER, .prepare = prepare_view, .context = view}, err))
            return false;
    }
    return (!subject->model->checkpoint || checkpoint_view_add(folder, subject->model, err)) &&
           node_add(folder, &(Node){"stored", NODE_FOLDER, .prepare = prepare_stored, .context = subject}, err) &&
           single_view_add(folder, subject->model, err);
}

bool model_view_add(Node *folder, Catalog *catalog, const Model *model, NodeOwner *manifest_owner, Error *err)
{
    Subject *subject = arena_copy(folder->owner->arena, &(Subject){catalog, model}, sizeof *subject, err);
    return subject &&
           node_add(folder,
                    &(Node){"manifest.json", NODE_FILE, .prepare = prepare_manifest, .context = subject,
                            .owner = manifest_owner},
                    err) &&
           (!model ||
            (listing_make(model, &subject->listing, folder->owner->arena, err) && add_views(folder, subject, err)));
}
