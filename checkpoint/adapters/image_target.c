/* Underscores cannot be turned back into dots, so the search starts from the model: each of its modules is indexed with
 * underscores, under its own name and under those that the table of names gives it. */
#include "checkpoint/adapters/image_target.h"

#include <string.h>

#include "architectures/diffusion_names.h"
#include "base/text.h"
#include "tensor/rearranged.h"

#define WRAPPER "model.diffusion_model." /* in a checkpoint that also has the other components */

/* A fused module has square queries, keys and values, and may have a fourth part with the remaining rows. */
enum { SQUARE_PARTS = 3 };

struct ImageModule {
    const char *name;                        /* in the adapter's set of names */
    const char *stored[DIFFUSION_MAX_PARTS]; /* the model's modules that have its rows */
    unsigned stored_count;
    unsigned part, parts; /* if `parts` is above 1, it is that part of one fused module */
    bool swaps_halves;
    const char *rival; /* another module of the model that answers to the same key, or NULL */
};

const char *image_prefix_of(const char *spelled)
{
    static const char *const prefixes[] = {"diffusion_model.", "transformer.",      "unet.",
                                           "lora_unet_",       "lora_transformer_", "lycoris_"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (text_starts_with(spelled, prefixes[i]))
            return prefixes[i];
    }
    return "";
}

static const char *copy_of(Merge *merge, const char *text)
{
    return merge_name(merge, text, "");
}

static const char *key_of(Merge *merge, const char *name)
{
    char *key = arena_printf(merge->scratch, merge->err, "%s", name);
    for (char *at = key; at && *at; at++) {
        if (*at == '.')
            *at = '_';
    }
    return key;
}

static bool add_to_index(Merge *merge, NameTable *table, const ImageModule *module)
{
    if (!module->name)
        return false;
    const char *key = key_of(merge, module->name);
    if (!key)
        return false;
    ImageModule *earlier = names_get(table, key);
    if (earlier) {
        earlier->rival = module->stored[0];
        return true;
    }
    const ImageModule *kept = arena_copy(merge->scratch, module, sizeof *module, merge->err);
    return kept && names_put(table, merge->scratch, key, kept, merge->err);
}

/* One module of the model, while it is indexed. */
typedef struct {
    Merge *merge;
    const char *stored, *wrapper;
} Indexing;

static bool index_parts_of_original(const Indexing *indexing, const DiffusionNames *names)
{
    Merge *merge = indexing->merge;
    for (unsigned part = 0; part < names->parts; part++) {
        const ImageModule module = {
            .name = copy_of(merge, names->diffusers[part]),
            .stored = {indexing->stored},
            .stored_count = 1,
            .part = part,
            .parts = names->parts,
            .swaps_halves = names->swaps_halves,
        };
        if (!add_to_index(merge, &merge->modules.translated, &module))
            return false;
    }
    return true;
}

static bool index_translation(void *context, const DiffusionNames *names, bool is_original)
{
    const Indexing *indexing = context;
    Merge *merge = indexing->merge;
    if (is_original)
        return index_parts_of_original(indexing, names);
    ImageModule module = {
        .name = copy_of(merge, names->original),
        .stored_count = names->parts,
        .swaps_halves = names->swaps_halves,
    };
    for (unsigned part = 0; part < names->parts; part++) {
        module.stored[part] = merge_name(merge, indexing->wrapper, names->diffusers[part]);
        if (!module.stored[part])
            return false;
    }
    return add_to_index(merge, &merge->modules.translated, &module);
}

static bool index_tensor(Merge *merge, const char *name)
{
    const char *ending = text_ends_with(name, ".weight") ? ".weight" : "";
    const char *stored = text_without_suffix(merge->scratch, name, ending, merge->err);
    if (!stored)
        return false;
    Indexing indexing = {.merge = merge, .stored = stored, .wrapper = text_starts_with(stored, WRAPPER) ? WRAPPER : ""};
    const ImageModule module = {.name = stored + strlen(indexing.wrapper), .stored = {stored}, .stored_count = 1};
    return add_to_index(merge, &merge->modules.own, &module) &&
           diffusion_names_visit(module.name, index_translation, &indexing);
}

static bool build_index(Merge *merge)
{
    if (merge->modules.own.count)
        return true;
    for (size_t i = 0; i < merge_count_names(merge); i++) {
        if (!index_tensor(merge, merge_name_at(merge, i)))
            return false;
    }
    return true;
}

/* A tensor without ".weight", such as a table of modulations, is a module as it is. */
static const char *weight_name(Merge *merge, const char *module)
{
    const char *name = merge_name(merge, module, ".weight");
    if (name && !merge_find(merge, name) && merge_find(merge, module))
        return module;
    return name;
}

bool image_names_module(Merge *merge, const char *spelled, bool *names_module)
{
    const char *name = weight_name(merge, spelled);
    *names_module = name && merge_find(merge, name);
    return name;
}

bool image_find_module(Merge *merge, const char *spelled, const ImageModule **module)
{
    bool is_exact;
    if (!image_names_module(merge, spelled, &is_exact))
        return false;
    if (is_exact) {
        const ImageModule exact = {.name = spelled, .stored = {spelled}, .stored_count = 1};
        *module = arena_copy(merge->scratch, &exact, sizeof exact, merge->err);
        return *module;
    }

    const char *key = key_of(merge, spelled + strlen(image_prefix_of(spelled)));
    if (!key || !build_index(merge))
        return false;
    const ImageModule *found = names_get(&merge->modules.own, key);
    if (!found)
        found = names_get(&merge->modules.translated, key);
    *module = found;
    if (found && found->rival)
        return fail_as(merge->err, ERROR_MISUSE, "it changes %s, which could be the model's %s or its %s", spelled,
                       found->stored[0], found->rival);
    return true;
}

/* The weight or the bias of one of the model's modules. */
typedef struct {
    const char *name;
    const Tensor *tensor;
    uint64_t width; /* the weight's columns; 0 unless that is a matrix */
} Stored;

static bool find_stored(Merge *merge, const char *module, const char *spelled, bool is_bias, Stored *stored)
{
    const char *weight = weight_name(merge, module);
    stored->name = is_bias ? merge_name(merge, module, ".bias") : weight;
    if (!weight || !stored->name)
        return false;
    stored->tensor = merge_find(merge, stored->name);
    if (!stored->tensor)
        return fail_as(merge->err, ERROR_MISUSE, "%s: it changes %s, which the model does not have", spelled,
                       stored->name);
    const Tensor *matrix = merge_find(merge, weight);
    stored->width = matrix && matrix->shape.rank == 2 ? matrix->shape.dims[1] : 0;
    return true;
}

static uint64_t rows_of(const Stored *stored)
{
    return stored->tensor->shape.rank ? stored->tensor->shape.dims[0] : 0;
}

static const Tensor *fail_rows(const Merge *merge, const Stored *stored, const char *spelled, const char *expected)
{
    return as_null(fail_as(merge->err, ERROR_MISUSE, "%s: the model's %s is %s; expected %s", spelled, stored->name,
                           shape_text(&stored->tensor->shape).text, expected));
}

static const Tensor *cut_part(Merge *merge, const ImageModule *module, const Stored *fused, const char *spelled)
{
    const uint64_t rows = rows_of(fused);
    const uint64_t width = fused->width;
    const bool has_rest = module->parts == DIFFUSION_MAX_PARTS;
    const bool has_right_rows = has_rest ? rows > SQUARE_PARTS * width : rows == SQUARE_PARTS * width;
    if (!width || !has_right_rows)
        return fail_rows(merge, fused, spelled, "square queries, keys and values in its rows");
    const uint64_t first = module->part * width;
    const uint64_t count = module->part == SQUARE_PARTS ? rows - first : width;
    return derived_narrow(fused->tensor, 0, first, count, merge->arena, merge->err);
}

static const Tensor *join_parts(Merge *merge, const Stored *parts, unsigned count, const char *spelled)
{
    const Tensor *tensors[DIFFUSION_MAX_PARTS];
    const uint64_t width = parts->width;
    Shape shape = parts->tensor->shape;
    uint64_t rows = 0;
    for (unsigned i = 0; i < count; i++) {
        shape.dims[0] = i == SQUARE_PARTS ? rows_of(&parts[i]) : width;
        if (!width || !shape.rank || !shape_equal(&parts[i].tensor->shape, &shape))
            return fail_rows(merge, &parts[i], spelled, "square queries, keys and values, all of one width");
        tensors[i] = parts[i].tensor;
        rows += shape.dims[0];
    }
    shape.dims[0] = rows;
    return derived_join(tensors, count, 1, &shape, merge->arena, merge->err);
}

static const Tensor *swap_halves(Merge *merge, const Stored *stored, const char *spelled)
{
    const Tensor *tensor = stored->tensor;
    if (!rows_of(stored) || rows_of(stored) % 2)
        return fail_rows(merge, stored, spelled, "an even number of rows");
    const uint64_t half = shape_elements(&tensor->shape) / 2;
    const Box halves[] = {box_of_run(tensor, half, 0, half), box_of_run(tensor, 0, half, half)};
    return rearranged_create(halves, 2, &tensor->shape, merge->arena, merge->err);
}

/* Notes that the tensor is changed under another name, so that nothing else may change it whole. */
static bool claim(Merge *merge, const Stored *stored, const char *spelled)
{
    const Change *whole = names_get(&merge->changed, stored->name);
    if (whole)
        return fail(merge->err, "%s and %s both change the model's %s", whole->spelled ? whole->spelled : whole->name,
                    spelled, stored->name);
    return names_put(&merge->modules.claimed, merge->scratch, stored->name, spelled, merge->err);
}

Change *image_change_of(Merge *merge, const ImageModule *module, const char *spelled, bool is_bias)
{
    Stored stored[DIFFUSION_MAX_PARTS];
    if (!find_stored(merge, module->stored[0], spelled, is_bias, stored))
        return NULL;
    if (module->stored_count == 1 && module->parts <= 1 && !module->swaps_halves)
        return merge_change_of(merge, stored->name, spelled, stored->tensor);

    for (unsigned i = 1; i < module->stored_count; i++) {
        if (!find_stored(merge, module->stored[i], spelled, is_bias, &stored[i]))
            return NULL;
    }
    for (unsigned i = 0; i < module->stored_count; i++) {
        if (!claim(merge, &stored[i], spelled))
            return NULL;
    }
    const Tensor *rows;
    if (module->swaps_halves)
        rows = swap_halves(merge, stored, spelled);
    else if (module->stored_count > 1)
        rows = join_parts(merge, stored, module->stored_count, spelled);
    else
        rows = cut_part(merge, module, stored, spelled);
    if (!rows)
        return NULL;
    const char *name = merge_name(merge, module->name, is_bias ? ".bias" : ".weight");
    if (!name)
        return NULL;
    return merge_change_of(merge, name, spelled, rows);
}
