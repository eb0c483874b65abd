#include "formats/layouts/gguf/variants.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static const char SPLIT_PATTERN[] = "-#####-of-#####.gguf";
enum { SPLIT_BYTES = sizeof SPLIT_PATTERN - 1, SPLIT_NUMBER_AT = 1, SPLIT_COUNT_AT = 10 };

typedef struct {
    Arena *arena;
    List *variants;
    NameTable by_first_part;
    size_t entries_seen;
} Listing;

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Returns the number of parts that a name announces, or 0. */
static unsigned parts_in_name(const char *name)
{
    const size_t length = strlen(name);
    if (length <= SPLIT_BYTES)
        return 0;
    const char *tail = name + length - SPLIT_BYTES;
    for (size_t i = 0; i < SPLIT_BYTES; i++) {
        const bool fits = SPLIT_PATTERN[i] == '#' ? isdigit((unsigned char)tail[i]) : tail[i] == SPLIT_PATTERN[i];
        if (!fits)
            return 0;
    }
    const unsigned long number = strtoul(tail + SPLIT_NUMBER_AT, NULL, 10);
    const unsigned long count = strtoul(tail + SPLIT_COUNT_AT, NULL, 10);
    return number >= 1 && number <= count ? (unsigned)count : 0;
}

const char *gguf_part_name(const GgufFiles *files, unsigned index, Arena *arena, Error *err)
{
    if (!files->part_count)
        return files->first_seen;
    return arena_printf(arena, err, "%s-%05u-of-%05u.gguf", files->stem, index + 1, files->part_count);
}

/* Whether the name has a word such as Q4_K. */
static bool names_a_quantization(const char *name)
{
    for (const char *at = strpbrk(name, "Qq"); at; at = strpbrk(at + 1, "Qq")) {
        if (isdigit((unsigned char)at[1]) && at[2] == '_')
            return true;
    }
    return false;
}

/* "model-Q4_K_M-imatrix" is a model that was made with an importance matrix, and "model-imatrix" is the matrix. */
static bool is_auxiliary(const char *name)
{
    return strcasestr(name, "mmproj") || (strcasestr(name, "imatrix") && !names_a_quantization(name));
}

static Variant *add_variant(Listing *listing, const GgufFiles *files, const char *first_part, Error *err)
{
    if (listing->variants->count == LIMIT_VARIANTS)
        return as_null(
            fail_as(err, ERROR_LIMIT, "%s: the folder is past the limit of %d variants", first_part, LIMIT_VARIANTS));
    Arena *arena = listing->arena;
    const char *name = base_name(files->stem);
    Variant *variant = arena_new(arena, Variant, err);
    if (!variant)
        return NULL;
    variant->is_auxiliary = is_auxiliary(name);
    variant->name = text_from_bytes(arena, name, strlen(name), err);
    if (!variant->name)
        return NULL;
    variant->context = arena_copy(arena, files, sizeof *files, err);
    if (!variant->context)
        return NULL;
    if (!names_put(&listing->by_first_part, arena, first_part, variant, err))
        return NULL;
    if (!list_push(listing->variants, arena, variant, err))
        return NULL;
    return variant;
}

/* A NULL path fails and leaves `err` alone. */
static bool add_file(Listing *listing, const char *path, Error *err)
{
    if (!path)
        return false;
    GgufFiles files = {.first_seen = path, .part_count = parts_in_name(base_name(path))};
    const bool has_extension = text_ends_with(base_name(path) + 1, ".gguf");
    const char *suffix = "";
    if (files.part_count)
        suffix = SPLIT_PATTERN;
    else if (has_extension)
        suffix = ".gguf";
    files.stem = text_without_suffix(listing->arena, path, suffix, err);
    if (!files.stem)
        return false;
    const char *first_part = gguf_part_name(&files, 0, listing->arena, err);
    if (!first_part)
        return false;
    Variant *variant = names_get(&listing->by_first_part, first_part);
    if (!variant)
        variant = add_variant(listing, &files, first_part, err);
    return variant && list_push(&variant->files, listing->arena, path, err);
}

static bool add_subfolder(Listing *listing, const Folder *folder, const char *subfolder, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const Folder *inner = folder_enter(folder, subfolder, &scratch, err);
    if (!inner)
        return err->number == EACCES; /* such as lost+found */
    listing->entries_seen += inner->names.count;
    if (listing->entries_seen > LIMIT_FOLDER_ENTRIES)
        return fail_file(err, ERROR_LIMIT,
                         "%s: the subfolders are past the limit of %d entries; name a model's file or its own folder",
                         folder->path, LIMIT_FOLDER_ENTRIES);
    list_each (const char, name, &inner->names) {
        if (!text_ends_with(name, ".gguf"))
            continue;
        const char *path = arena_printf(listing->arena, err, "%s/%s", subfolder, name);
        if (!add_file(listing, path, err))
            return false;
    }
    return true;
}

static bool add_files(Listing *listing, const Location *location, Error *err)
{
    const Folder *folder = location->folder;
    list_each (const char, name, &folder->names) {
        Entry entry;
        if (!folder_look_up(folder, name, &entry, err))
            return false;
        if (entry.is_folder) {
            if (!location->file && !add_subfolder(listing, folder, name, err))
                return false;
        } else if (text_ends_with(name, ".gguf") && !add_file(listing, name, err)) {
            return false;
        }
    }
    const char *named = location->file;
    if (!named)
        return true;
    const bool was_added = folder_has(folder, named) && text_ends_with(named, ".gguf");
    return was_added || add_file(listing, named, err);
}

/* Returns the variant's name with its subfolder and its number of parts. */
static const char *longer_name(const GgufFiles *files, Arena *arena, Error *err)
{
    char *name = text_from_bytes(arena, files->stem, strlen(files->stem), err);
    if (!name)
        return NULL;
    for (char *slash = strchr(name, '/'); slash; slash = strchr(slash, '/'))
        *slash = '-';
    if (!files->part_count)
        return name;
    return arena_printf(arena, err, "%s-of-%05u", name, files->part_count);
}

/* All that share a name get a longer one: were one to keep it, a later download could change what it means. */
static bool make_names_unique(const List *variants, Arena *arena, Error *err)
{
    NameTable seen = {0};
    NameTable shared = {0};
    NameTable given = {0};
    list_each (Variant, variant, variants) {
        NameTable *table = names_get(&seen, variant->name) ? &shared : &seen;
        if (!names_put(table, arena, variant->name, variant, err))
            return false;
    }
    list_each (Variant, variant, variants) {
        const char *name =
            names_get(&shared, variant->name) ? longer_name(variant->context, arena, err) : variant->name;
        while (name && names_get(&given, name))
            name = arena_printf(arena, err, "%s~%zu", name, given.count);
        if (!name || !names_put(&given, arena, name, variant, err))
            return false;
        variant->name = name;
    }
    return true;
}

bool gguf_list_variants(Location *location, List *variants, Error *err)
{
    Listing listing = {.arena = location->arena, .variants = variants};
    return add_files(&listing, location, err) && make_names_unique(variants, location->arena, err);
}
