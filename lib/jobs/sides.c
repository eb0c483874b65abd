#include "lib/jobs/sides.h"

#include <stdlib.h>
#include <string.h>

/* Sides that share their options need not all have the variant or the revision that those ask for, but one must. */
static bool check_shared_choices(const JobModel *models, size_t count, const Options *options, Error *err)
{
    bool has_variant = !options->variant;
    bool has_revision = !options->revision;
    for (size_t i = 0; i < count; i++) {
        has_variant = has_variant || catalog_has_variant(models[i].catalog, options->variant);
        has_revision = has_revision || catalog_has_revision(models[i].catalog, options->revision);
    }
    if (!has_variant)
        return fail_as(err, ERROR_MISUSE, "variant=%s was asked for, but no side leaves that choice", options->variant);
    if (!has_revision)
        return fail_as(err, ERROR_MISUSE, "revision=%s was asked for, but no side is in the Hugging Face cache",
                       options->revision);
    return true;
}

bool sides_check_choices(const JobModel *models, size_t count, Error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!check_shared_choices(models, count, models[i].options, err))
            return false;
    }
    return true;
}

/* Gives one path for a file, however its folder was spelled and whichever symlinks lead to it. */
static const char *canonical_path(const Folder *folder, const char *file, Arena *arena, Error *err)
{
    const char *real_folder = folder->directory->real_path;
    if (!real_folder)
        return folder_path_of(folder, file, arena, err);
    const char *path = arena_printf(arena, err, "%s%s", real_folder, file);
    if (!path)
        return NULL;
    /* A file that is stored as NAME.zst, or in parts, is not there under its own name. */
    char *resolved = realpath(path, NULL);
    return resolved ? arena_adopt(arena, resolved, free, err) : path;
}

static bool have_same_strengths(const List *adapters, const List *others)
{
    if (adapters->count != others->count)
        return false;
    for (size_t i = 0; i < adapters->count; i++) {
        const AppliedAdapter *adapter = adapters->items[i];
        const AppliedAdapter *other = others->items[i];
        if (adapter->strength != other->strength)
            return false;
    }
    return true;
}

/* Gives "" if no variant of the catalog can be the original: that is a whole folder, or was opened on its own with an
 * adapter or a base that changes it. */
static const char *path_of_original(const Catalog *catalog, const Catalog *original, Arena *arena, Error *err)
{
    const char *file = original->top_entry ? catalog_top_file(original) : original->location->file;
    const bool has_same_companions =
        have_same_strengths(&original->adapters, &catalog->adapters) && !original->base == !catalog->base;
    if (!file || !has_same_companions)
        return "";
    return canonical_path(original->location->folder, file, arena, err);
}

bool sides_list_variants(const Catalog *catalog, const Catalog *original, List *names, Arena *arena, Error *err)
{
    const Folder *folder = catalog->location->folder;
    if (catalog->top)
        return fail_file(err, ERROR_MISUSE, "%s is one model, and leaves no choice of variants", folder->path);
    const char *original_path = path_of_original(catalog, original, arena, err);
    if (!original_path)
        return false;
    list_each (const CatalogEntry, entry, &catalog->entries) {
        const Variant *variant = entry->variant;
        const char *path = canonical_path(folder, variant->files.items[0], arena, err);
        if (!path)
            return false;
        if (variant->is_auxiliary || !strcmp(path, original_path))
            continue;
        if (!list_push(names, arena, variant->name, err))
            return false;
    }
    return names->count || fail_file(err, ERROR_MISUSE, "%s has no variant to compare with the original", folder->path);
}
