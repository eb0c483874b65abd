#include "lib/listing.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/text.h"
#include "checkpoint/checkpoint.h"

enum { MAX_FILE_NAME = 255, HASH_ENDING = 2 + 16 };

const char *listing_file_stem(const char *text, const char *extension, unsigned attempt, Arena *arena, Error *err)
{
    const size_t most = MAX_FILE_NAME - strlen(extension);
    char name[MAX_FILE_NAME + 16] = "";
    size_t length = 0;
    size_t cut = 0;
    const bool is_dots = !strcmp(text, ".") || !strcmp(text, "..");
    for (const char *rest = text; *rest && length <= most;) {
        const Character c = text_next(&rest);
        const bool escape =
            !c.is_valid || c.is_control || c.bytes[0] == '%' || c.bytes[0] == '/' || (is_dots && !length);
        for (unsigned i = 0; i < c.size; i++) {
            if (escape)
                length += (size_t)sprintf(name + length, "%%%02X", c.bytes[i]);
            else
                name[length++] = (char)c.bytes[i];
        }
        if (length <= most - HASH_ENDING)
            cut = length;
    }
    if (attempt || !length || length > most)
        sprintf(name + cut, "%%~%016" PRIx64, (uint64_t)XXH3_64bits_withSeed(text, strlen(text), attempt));
    return strcmp(name, text) ? arena_printf(arena, err, "%s", name) : text;
}

const char *listing_file_name(const char *text, unsigned attempt, Arena *arena, Error *err)
{
    return listing_file_stem(text, ".npy", attempt, arena, err);
}

/* Where a model's tensors go. The prefixes are empty or end in a slash. */
typedef struct {
    List *listing;
    Arena *arena;
    bool of_checkpoint;
    const char *name_prefix, *path_prefix;
    bool links; /* the tensors to the checkpoint's */
} Place;

static const char *joined(const Place *place, const char *prefix, const char *name, Error *err)
{
    return name && *prefix ? arena_printf(place->arena, err, "%s%s", prefix, name) : name;
}

static bool add_tensor(const Place *place, const NameTable *names, NameTable *files, Listed listed, Arena *scratch,
                       Error *err)
{
    /* A name that is not valid text is keyed by its path, which must then not be another tensor's name. */
    const bool is_text = text_is_valid(listed.name);
    const char *file;
    unsigned attempt = 0;
    do
        file = listing_file_name(listed.name, attempt++, place->arena, err);
    while (file && (names_get(files, file) || (!is_text && names_get(names, file))));
    if (!file || !names_put(files, scratch, file, file, err))
        return false;
    listed.path = joined(place, place->path_prefix, file, err);
    listed.name = is_text ? joined(place, place->name_prefix, listed.name, err) : listed.path;
    return listed.path && listed.name &&
           list_push(place->listing, place->arena, arena_copy(place->arena, &listed, sizeof listed, err), err);
}

/* `own` has each Listed by its tensor's name. */
static bool link_to_checkpoint(const Place *place, const Checkpoint *checkpoint, const NameTable *own, Error *err)
{
    list_each (const CheckpointTensor, entry, &checkpoint->tensors) {
        const char *name =
            text_is_valid(entry->name)
                ? joined(place, place->name_prefix, entry->name, err)
                : joined(place, place->path_prefix, listing_file_name(entry->name, 0, place->arena, err), err);
        list_each (const char, origin, &entry->tensor->origins) {
            Listed *listed = names_get(own, origin);
            List *names = listed ? &listed->checkpoint_names : NULL;
            if (!names || (names->count && names->items[names->count - 1] == name))
                continue;
            listed->is_rearranged |= entry->tensor->is_rearranged;
            listed->is_recomputed |= entry->tensor->is_recomputed;
            if (!list_push(names, place->arena, name, err))
                return false;
        }
    }
    return true;
}

static bool add_own_tensors(const Place *place, const Model *model, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    NameTable files = {0};
    NameTable by_name = {0};
    const List *tensors = place->of_checkpoint ? &model->checkpoint->tensors : &model->tensors;
    const NameTable *names = place->of_checkpoint ? &model->checkpoint->by_name : &model->by_name;
    for (size_t i = 0; i < tensors->count; i++) {
        const CheckpointTensor *renamed = tensors->items[i];
        const Tensor *own = tensors->items[i];
        Listed listed = place->of_checkpoint ? (Listed){renamed->tensor, renamed->name} : (Listed){own, own->name};
        listed.is_in_checkpoint = place->of_checkpoint;
        listed.is_from_base = model->base && i >= model->own_tensors;
        if (!add_tensor(place, names, &files, listed, &scratch, err) ||
            (place->links &&
             !names_put(&by_name, &scratch, listed.name, place->listing->items[place->listing->count - 1], err)))
            return false;
    }
    return !place->links || link_to_checkpoint(place, model->checkpoint, &by_name, err);
}

static bool add_model(const Place *place, const Model *model, Error *err)
{
    list_each (const Model, component, &model->components) {
        const char *folder = listing_file_name(component->name, 0, place->arena, err);
        if (!folder)
            return false;
        Place inner = *place;
        inner.name_prefix = arena_printf(place->arena, err, "%s%s/", place->name_prefix,
                                         text_is_valid(component->name) ? component->name : folder);
        inner.path_prefix = arena_printf(place->arena, err, "%s%s/", place->path_prefix, folder);
        if (!inner.name_prefix || !inner.path_prefix || !add_model(&inner, component, err))
            return false;
    }
    return add_own_tensors(place, model, err);
}

static int compare_listed(const void *a, const void *b)
{
    return text_compare_natural(((const Listed *)a)->name, ((const Listed *)b)->name);
}

static bool make(const Place *place, const Model *model, Error *err)
{
    if (!add_model(place, model, err))
        return false;
    list_sort(place->listing, compare_listed);
    return true;
}

bool listing_make(const Model *model, List *listing, Arena *arena, Error *err)
{
    return make(&(Place){listing, arena, false, "", "", model->checkpoint}, model, err);
}

bool listing_of_checkpoint(const Model *model, List *listing, Arena *arena, Error *err)
{
    return make(&(Place){listing, arena, true, "", ""}, model, err);
}

bool listing_warnings(const Model *model, json_t *warnings, Error *err)
{
    if (json_array_extend(warnings, model->warnings))
        return fail_memory(err);
    list_each (const Model, component, &model->components) {
        if (!listing_warnings(component, warnings, err))
            return false;
    }
    return true;
}
