#include "lib/listing.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/text.h"
#include "checkpoint/checkpoint.h"

enum {
    MAX_FILE_NAME = 255,
    HASH_ENDING = 2 + 16, /* the bytes of "%~" and a hash in hex, which end a name that is cut or taken */
};

const char *listing_file_stem(const char *text, const char *extension, unsigned attempt, Arena *arena, Error *err)
{
    const size_t most = MAX_FILE_NAME - strlen(extension);
    char name[MAX_FILE_NAME + 16] = "";
    size_t length = 0;
    size_t cut = 0;
    const bool is_dots = !strcmp(text, ".") || !strcmp(text, "..");
    for (const char *rest = text; *rest && length <= most;) {
        const Character character = text_next(&rest);
        const bool is_special = character.bytes[0] == '%' || character.bytes[0] == '/' || (is_dots && !length);
        const bool is_escaped = !character.is_valid || character.is_control || is_special;
        for (unsigned i = 0; i < character.size; i++) {
            if (is_escaped)
                length += (size_t)sprintf(name + length, "%%%02X", character.bytes[i]);
            else
                name[length++] = (char)character.bytes[i];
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

/* This says where a model's tensors are listed. The prefixes are empty or end in a slash. */
typedef struct {
    List *listing;
    Arena *arena;
    bool of_checkpoint;
    const char *name_prefix, *path_prefix;
    bool links_to_checkpoint; /* whether each tensor gets its `checkpoint_names` */
} Lister;

static const char *joined(const Lister *lister, const char *prefix, const char *name, Error *err)
{
    return name && *prefix ? arena_printf(lister->arena, err, "%s%s", prefix, name) : name;
}

static bool add_tensor(const Lister *lister, const NameTable *names, NameTable *files, ListedTensor listed,
                       Arena *scratch, Error *err)
{
    /* A name that is not valid text is keyed by its path, which must then not be another tensor's name. */
    const bool is_text = text_is_valid(listed.name);
    const char *file;
    unsigned attempt = 0;
    do
        file = listing_file_name(listed.name, attempt++, lister->arena, err);
    while (file && (names_get(files, file) || (!is_text && names_get(names, file))));
    if (!file || !names_put(files, scratch, file, file, err))
        return false;
    listed.path = joined(lister, lister->path_prefix, file, err);
    listed.name = is_text ? joined(lister, lister->name_prefix, listed.name, err) : listed.path;
    if (!listed.path || !listed.name)
        return false;
    return list_push(lister->listing, lister->arena, arena_copy(lister->arena, &listed, sizeof listed, err), err);
}

static const char *name_in_checkpoint(const Lister *lister, const CheckpointTensor *entry, Error *err)
{
    if (text_is_valid(entry->name))
        return joined(lister, lister->name_prefix, entry->name, err);
    const char *file = listing_file_name(entry->name, 0, lister->arena, err);
    return joined(lister, lister->path_prefix, file, err);
}

/* `own` has each ListedTensor by its tensor's name. */
static bool link_to_checkpoint(const Lister *lister, const Checkpoint *checkpoint, const NameTable *own, Error *err)
{
    list_each (const CheckpointTensor, entry, &checkpoint->tensors) {
        const char *name = name_in_checkpoint(lister, entry, err);
        list_each (const char, origin, &entry->tensor->origins) {
            ListedTensor *listed = names_get(own, origin);
            if (!listed)
                continue;
            List *names = &listed->checkpoint_names;
            if (names->count && names->items[names->count - 1] == name)
                continue;
            listed->is_rearranged |= entry->tensor->is_rearranged;
            listed->is_recomputed |= entry->tensor->is_recomputed;
            if (!list_push(names, lister->arena, name, err))
                return false;
        }
    }
    return true;
}

static ListedTensor describe_tensor(const Lister *lister, const Model *model, size_t index)
{
    ListedTensor listed = {.is_in_checkpoint = lister->of_checkpoint,
                           .is_from_base = model->base && index >= model->own_tensors};
    if (lister->of_checkpoint) {
        const CheckpointTensor *entry = model->checkpoint->tensors.items[index];
        listed.tensor = entry->tensor;
        listed.name = entry->name;
    } else {
        listed.tensor = model->tensors.items[index];
        listed.name = listed.tensor->name;
    }
    return listed;
}

static bool add_own_tensors(const Lister *lister, const Model *model, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    NameTable files = {0};
    NameTable by_name = {0};
    const List *tensors = lister->of_checkpoint ? &model->checkpoint->tensors : &model->tensors;
    const NameTable *names = lister->of_checkpoint ? &model->checkpoint->by_name : &model->by_name;
    for (size_t i = 0; i < tensors->count; i++) {
        const ListedTensor listed = describe_tensor(lister, model, i);
        if (!add_tensor(lister, names, &files, listed, &scratch, err))
            return false;
        const ListedTensor *added = lister->listing->items[lister->listing->count - 1];
        if (lister->links_to_checkpoint && !names_put(&by_name, &scratch, listed.name, added, err))
            return false;
    }
    return !lister->links_to_checkpoint || link_to_checkpoint(lister, model->checkpoint, &by_name, err);
}

static bool add_model(const Lister *lister, const Model *model, Error *err)
{
    list_each (const Model, component, &model->components) {
        const char *folder = listing_file_name(component->name, 0, lister->arena, err);
        if (!folder)
            return false;
        Lister inner = *lister;
        inner.name_prefix = arena_printf(lister->arena, err, "%s%s/", lister->name_prefix,
                                         text_is_valid(component->name) ? component->name : folder);
        inner.path_prefix = arena_printf(lister->arena, err, "%s%s/", lister->path_prefix, folder);
        if (!inner.name_prefix || !inner.path_prefix || !add_model(&inner, component, err))
            return false;
    }
    return add_own_tensors(lister, model, err);
}

static int compare_listed(const void *a, const void *b)
{
    return text_compare_natural(((const ListedTensor *)a)->name, ((const ListedTensor *)b)->name);
}

static bool make(const Lister *lister, const Model *model, Error *err)
{
    if (!add_model(lister, model, err))
        return false;
    list_sort(lister->listing, compare_listed);
    return true;
}

bool listing_make(const Model *model, List *listing, Arena *arena, Error *err)
{
    const Lister lister = {
        .listing = listing,
        .arena = arena,
        .name_prefix = "",
        .path_prefix = "",
        .links_to_checkpoint = model->checkpoint != NULL,
    };
    return make(&lister, model, err);
}

bool listing_of_checkpoint(const Model *model, List *listing, Arena *arena, Error *err)
{
    const Lister lister = {
        .listing = listing,
        .arena = arena,
        .of_checkpoint = true,
        .name_prefix = "",
        .path_prefix = "",
    };
    return make(&lister, model, err);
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
