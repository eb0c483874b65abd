/* Groups .uqff files into variants: as the report says, and by their names where it does not claim them. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "formats/layouts/uqff/uqff.h"

typedef struct {
    const Folder *folder;
    Arena *arena;
    List *variants;
    NameTable by_name; /* in lower case */
    NameTable by_file, by_stem;
} Listing;

static char *lower_case(Arena *arena, const char *text, Error *err)
{
    char *lower = arena_printf(arena, err, "%s", text);
    for (char *at = lower; at && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return lower;
}

static Variant *add_variant(Listing *listing, const char *name, Error *err)
{
    if (listing->variants->count == LIMIT_VARIANTS)
        return as_null(fail_as(err, ERROR_LIMIT, "the folder is past the limit of %d variants", LIMIT_VARIANTS));
    if (!name)
        return NULL;
    const char *key = lower_case(listing->arena, name, err);
    if (!key)
        return NULL;
    Variant *variant = arena_new(listing->arena, Variant, err);
    if (!variant)
        return NULL;
    if (names_get(&listing->by_name, key))
        return fail_null(err, "two variants are named %s, ignoring case", name);
    variant->name = name;
    if (!names_put(&listing->by_name, listing->arena, key, variant, err))
        return NULL;
    if (!list_push(listing->variants, listing->arena, variant, err))
        return NULL;
    return variant;
}

static bool add_file(Listing *listing, Variant *variant, const char *file, Error *err)
{
    if (variant->files.count == LIMIT_SHARDS)
        return fail_as(err, ERROR_LIMIT, "variant %s is past the limit of %d shards", variant->name, LIMIT_SHARDS);
    return list_push(&variant->files, listing->arena, file, err);
}

static bool add_output(Listing *listing, const json_t *output, Error *err)
{
    const char *name = json_get_string(output, "quant", err);
    if (!name)
        return false;
    const json_t *shards = json_get_array(output, "shards", err);
    if (!shards)
        return false;
    if (!name[0])
        return json_unexpected(output, "quant", "a name", err);
    if (!json_array_size(shards))
        return json_unexpected(output, "shards", "at least one file", err);
    Variant *variant = add_variant(listing, name, err);
    if (!variant)
        return false;
    variant->context = output;
    for (size_t i = 0; i < json_array_size(shards); i++) {
        const char *file = json_string_value(json_array_get(shards, i));
        if (!file || !file[0] || strchr(file, '/') || !strcmp(file, ".."))
            return json_unexpected(output, "shards", "plain file names", err);
        if (names_get(&listing->by_file, file))
            return fail(err, "the file %s is claimed twice", file);
        if (!add_file(listing, variant, file, err) || !names_put(&listing->by_file, listing->arena, file, variant, err))
            return false;
    }
    return true;
}

static bool add_outputs(Listing *listing, const json_t *report, Error *err)
{
    const json_t *outputs = json_get_array(report, "outputs", err);
    if (!outputs)
        return false;
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        if (!add_output(listing, json_array_get(outputs, i), err))
            return fail_in(err, "output %zu", i);
    }
    return json_array_size(outputs) || json_unexpected(report, "outputs", "at least one", err);
}

static bool add_reported(Listing *listing, Error *err)
{
    const char *path = folder_path_of(listing->folder, UQFF_REPORT, listing->arena, err);
    if (!path)
        return false;
    const json_t *report = folder_json(listing->folder, UQFF_REPORT, listing->arena, err);
    if (!report)
        return false;
    return add_outputs(listing, report, err) || fail_in_file(err, "%s", path);
}

/* The variant is named by its stem, or by its first file if another variant has that name. */
static Variant *add_unreported(Listing *listing, const char *stem, const char *file, Error *err)
{
    const char *key = lower_case(listing->arena, stem, err);
    if (!key)
        return NULL;
    const char *name = stem[0] && !names_get(&listing->by_name, key) ? stem : file;
    return add_variant(listing, text_from_bytes(listing->arena, name, strlen(name), err), err);
}

/* Files come in natural order. At a gap, the absent shard is listed too, so that it is reported as missing. */
static bool add_shard(Listing *listing, const char *stem, const char *file, Error *err)
{
    Variant *variant = names_get(&listing->by_stem, stem);
    if (!variant) {
        variant = add_unreported(listing, stem, file, err);
        if (!variant || !names_put(&listing->by_stem, listing->arena, stem, variant, err))
            return false;
    }
    const char *expected = arena_printf(listing->arena, err, "%s-%zu.uqff", stem, variant->files.count);
    if (!expected)
        return false;
    if (strcmp(file, expected) && !add_file(listing, variant, expected, err))
        return false;
    return add_file(listing, variant, file, err);
}

/* STEM-N.uqff is a shard only beside STEM-0.uqff: a lone phi-4.uqff is not shard 4. */
static bool add_unclaimed(Listing *listing, const char *file, Error *err)
{
    char *stem = text_without_suffix(listing->arena, file, ".uqff", err);
    if (!stem)
        return false;
    char *dash = strrchr(stem, '-');
    const bool ends_in_number = dash && dash[1] && !dash[1 + strspn(dash + 1, "0123456789")];
    if (ends_in_number) {
        *dash = 0;
        if (names_get_joined(&listing->folder->name_set, stem, "-0.uqff"))
            return add_shard(listing, stem, file, err);
        *dash = '-';
    }
    Variant *variant = add_unreported(listing, stem, file, err);
    return variant && add_file(listing, variant, file, err);
}

bool uqff_list_variants(Location *location, List *variants, Error *err)
{
    Listing listing = {.folder = location->folder, .arena = location->arena, .variants = variants};
    if (folder_has(listing.folder, UQFF_REPORT) && !add_reported(&listing, err))
        return false;
    list_each (const char, file, &listing.folder->names) {
        if (text_ends_with(file, ".uqff") && !names_get(&listing.by_file, file) && !add_unclaimed(&listing, file, err))
            return fail_in_file(err, "%s", listing.folder->path);
    }
    return true;
}
