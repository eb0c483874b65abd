#include "fs/tree/single_view.h"

#include "lib/listing.h"
#include "lib/weights_alone.h"
#include "tensor/plain.h"

static const char extension[] = ".safetensors";

typedef struct {
    SingleFile single;
    ElementType type;
} TypedFile;

static bool prepare_file(Node *node, Error *err)
{
    const TypedFile *typed = node->context;
    return single_file_open(&typed->single, typed->type, &node->file, node->owner->arena, err);
}

/* Components of components can come to share a title. `taken` has the stems that were given so far. */
static const char *choose_stem(const char *title, NameTable *taken, Arena *arena, Error *err)
{
    for (unsigned attempt = 0;; attempt++) {
        const char *stem = listing_file_stem(title, extension, attempt, arena, err);
        if (!stem)
            return NULL;
        if (!names_get(taken, stem))
            return names_put(taken, arena, stem, stem, err) ? stem : NULL;
    }
}

static bool add_files(Node *parent, const Model *model, const char *title, NameTable *taken, Error *err)
{
    Arena *arena = parent->owner->arena;
    const char *stem = choose_stem(title, taken, arena, err);
    if (!stem)
        return false;
    TypedFile typed;
    if (!single_file_plan(model, &typed.single, arena, err))
        return false;
    if (typed.single.error)
        return true;
    for (int type = 0; type < FLOAT_OUTPUTS; type++) {
        typed.type = type;
        const Node file = {
            .name = arena_printf(arena, err, "single/%s/%s%s", float_views[type].folder, stem, extension),
            .kind = NODE_FILE,
            .prepare = prepare_file,
            .context = arena_copy(arena, &typed, sizeof typed, err),
        };
        if (!file.context || !node_add(parent, &file, err))
            return false;
    }
    return true;
}

/* A component's title is its subfolder, after those of the components that it is in. */
static bool add_components(Node *parent, const Model *pipeline, const char *prefix, NameTable *taken, Error *err)
{
    list_each (const Model, component, &pipeline->components) {
        const char *title =
            arena_printf(parent->owner->arena, err, "%s%s%s", prefix, *prefix ? "-" : "", component->name);
        if (!title)
            return false;
        const bool is_added = component->components.count ? add_components(parent, component, title, taken, err)
                                                          : add_files(parent, component, title, taken, err);
        if (!is_added)
            return false;
    }
    return true;
}

bool single_view_add(Node *parent, const Model *model, Error *err)
{
    NameTable taken = {0};
    if (model->components.count)
        return add_components(parent, model, "", &taken, err);
    return add_files(parent, model, model->title, &taken, err);
}
