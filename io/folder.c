#include "io/folder.h"

#include <string.h>
#include <xxhash.h>

#include "base/limits.h"
#include "base/text.h"
#include "io/checksum.h"
#include "io/content_name.h"
#include "io/parts.h"
#include "io/placeholder.h"
#include "io/zstd/zstd_source.h"

static int compare_names(const void *a, const void *b)
{
    return text_compare_natural(a, b);
}

typedef struct {
    Folder *folder;
    Arena *arena;
} Listing;

char *folder_listed_name(const char *stored_name, Arena *arena, Error *err)
{
    const PartName part = parts_parse_name(stored_name);
    if (part.count)
        return arena_printf(arena, err, "%.*s", part.whole_bytes, stored_name);
    return text_without_suffix(arena, stored_name, text_ends_with(stored_name, ".zst") ? ".zst" : "", err);
}

static bool note_part(Folder *folder, const char *name, const char *stored_name, Arena *arena, Error *err)
{
    if (!parts_parse_name(stored_name).count || names_get(&folder->parts, name))
        return true;
    const char *kept = arena_printf(arena, err, "%s", stored_name);
    return kept && names_put(&folder->parts, arena, name, kept, err);
}

static bool add_name(void *context, const char *stored_name, Error *err)
{
    const Listing *listing = context;
    Folder *folder = listing->folder;
    Arena *arena = listing->arena;
    const char *name = folder_listed_name(stored_name, arena, err);
    if (!name || !note_part(folder, name, stored_name, arena, err))
        return false;
    if (stored_name[0] == '.' || folder_has(folder, name))
        return true;
    if (folder->names.count == LIMIT_FOLDER_ENTRIES)
        return fail_as(err, ERROR_LIMIT, "the folder is past the limit of %d entries", LIMIT_FOLDER_ENTRIES);
    return list_push(&folder->names, arena, name, err) && names_put(&folder->name_set, arena, name, name, err);
}

/* `description` has the parent's directory, if there is one. */
static Folder *open_and_list(const Storage *storage, const Folder *description, const char *name, Arena *arena,
                             Error *err)
{
    if (!description->path)
        return NULL;
    Folder *folder = arena_copy(arena, description, sizeof *description, err);
    if (!folder)
        return NULL;
    folder->directory = storage->open_directory(storage, description->directory, name, arena, err);
    Listing listing = {.folder = folder, .arena = arena};
    if (!folder->directory || !storage->list(folder->directory, add_name, &listing, err))
        return as_null(fail_in_file(err, "%s", folder->path));
    list_sort(&folder->names, compare_names);
    return folder;
}

Folder *folder_open(OpenState *open_state, const Storage *storage, const char *path, Arena *arena, Error *err)
{
    const Folder description = {.open_state = open_state, .path = arena_printf(arena, err, "%s", path)};
    return open_and_list(storage, &description, path, arena, err);
}

static bool check_name(const Folder *folder, const char *name, Error *err)
{
    const bool climbs =
        !strcmp(name, "..") || text_starts_with(name, "../") || strstr(name, "/../") || text_ends_with(name, "/..");
    if (!name[0] || name[0] == '/' || climbs)
        return fail_file(err, ERROR_DAMAGED, "%s: the file name \"%s\" leads outside the model's folder", folder->path,
                         name);
    return true;
}

Folder *folder_enter(const Folder *folder, const char *name, Arena *arena, Error *err)
{
    const Folder description = {
        .open_state = folder->open_state,
        .directory = folder->directory,
        .path = folder_path_of(folder, name, arena, err),
        .kept = folder->kept,
    };
    if (!check_name(folder, name, err))
        return NULL;
    return open_and_list(folder->directory->storage, &description, name, arena, err);
}

bool folder_has(const Folder *folder, const char *name)
{
    return names_get(&folder->name_set, name);
}

static bool look_up(const Folder *folder, const char *name, Entry *entry, Error *err)
{
    return folder->directory->storage->look_up(folder->directory, name, entry, err);
}

bool folder_look_up(const Folder *folder, const char *name, Entry *entry, Error *err)
{
    *entry = (Entry){0};
    if (folder_has(folder, name) && !look_up(folder, name, entry, err))
        return fail_in_file(err, "%s/%s", folder->path, name);
    return true;
}

const char *folder_stored_name(const Folder *folder, const char *name, Arena *arena, Error *err)
{
    const char *compressed_name = arena_printf(arena, err, "%s.zst", name);
    if (!compressed_name)
        return NULL;
    /* Of two copies, the user may have named the compressed one. */
    if (folder->chosen && !strcmp(folder->chosen, compressed_name))
        return compressed_name;
    Entry plain;
    if (!look_up(folder, name, &plain, err))
        return as_null(fail_in_file(err, "%s/%s", folder->path, name));
    if (plain.exists)
        return name;
    Entry compressed = {0};
    if (!look_up(folder, compressed_name, &compressed, err))
        return as_null(fail_in_file(err, "%s/%s", folder->path, name));
    return compressed.exists ? compressed_name : name;
}

const char *folder_find_suffix(const Folder *folder, const char *suffix)
{
    list_each (const char, name, &folder->names) {
        if (text_ends_with(name, suffix))
            return name;
    }
    return NULL;
}

char *folder_path_of(const Folder *folder, const char *name, Arena *arena, Error *err)
{
    return text_join_path(arena, folder->path, name, err);
}

/* Each hash seeds the next, so that a model and its base cannot trade places unnoticed. */
static void add_to_fingerprint(const Source *source, const char *name)
{
    OpenState *open_state = source->open_state;
    const uint64_t state[] = {XXH3_64bits(name, strlen(name)), source->size, source->stamp,
                              (uint64_t)source->mtime.tv_sec, (uint64_t)source->mtime.tv_nsec};
    open_state->files_hash = XXH3_64bits_withSeed(state, sizeof state, open_state->files_hash);
    open_state->inodes_hash = XXH3_64bits_withSeed(&source->inode, sizeof source->inode, open_state->inodes_hash);
}

/* These downloaders give a file its name and size at once, and keep a control file beside it until it is whole. */
static bool refuse_unfinished(const Folder *folder, const char *name, const char *path, Error *err)
{
    static const char *const control_endings[] = {".aria2", ".lftp-pget-status", ".st"};
    AUTO_ARENA Arena scratch = {0};
    for (size_t i = 0; i < COUNT_OF(control_endings); i++) {
        const char *control_name = arena_printf(&scratch, err, "%s%s", name, control_endings[i]);
        if (!control_name)
            return false;
        Entry control = {.exists = folder_has(folder, control_name)};
        if (strchr(name, '/') && !look_up(folder, control_name, &control, err))
            return fail_in_file(err, "%s", path);
        if (control.exists)
            return fail_file(err, ERROR_NOT_FOUND, "%s: its download is unfinished, since %s is still beside it", path,
                             control_name);
    }
    return true;
}

/* The filesystem has looked at where symlinks lead, but other storage has only the path. */
static bool find_checksum(Source *source, Arena *arena, Error *err)
{
    if (source->checksums.count)
        return true;
    const char *hex = content_name_sha256(source->path);
    if (!hex)
        return true;
    return checksum_add_sha256(&source->checksums, source, hex, arena, err);
}

static Source *open_stored(const Folder *folder, const char *stored_name, Content content, Arena *arena, Error *err)
{
    if (!stored_name)
        return NULL;
    const char *path = folder_path_of(folder, stored_name, arena, err);
    if (!path || !refuse_unfinished(folder, stored_name, path, err))
        return NULL;
    const OpenOptions *options = &folder->open_state->options;
    const bool is_chosen = folder->chosen && !strcmp(stored_name, folder->chosen);
    const bool is_trusted = options->follow_links || is_chosen || (content == CONTENT_PARSED && !options->is_shared);
    const FileRequest request = {
        .open_state = folder->open_state,
        .name = stored_name,
        .path = path,
        .must_stay_inside = !is_trusted,
    };
    Source *source = folder->directory->storage->open_file(folder->directory, &request, arena, err);
    if (!source)
        return as_null(fail_in_file(err, "%s", path));
    add_to_fingerprint(source, stored_name);
    if (!check_not_placeholder(source, err))
        return NULL;
    return find_checksum(source, arena, err) ? source : NULL;
}

static bool has_chosen_a_part_of(const Folder *folder, const char *name)
{
    if (!folder->chosen)
        return false;
    const PartName chosen = parts_parse_name(folder->chosen);
    return chosen.count && !strncmp(name, folder->chosen, (size_t)chosen.whole_bytes) && !name[chosen.whole_bytes];
}

/* If the file is to be read from its parts, sets `*part` to the stored name of one of them, and otherwise to NULL. */
static bool find_part(const Folder *folder, const char *name, const char **part, Arena *scratch, Error *err)
{
    *part = NULL;
    if (has_chosen_a_part_of(folder, name)) {
        *part = folder->chosen;
        return true;
    }
    if (!text_ends_with(name, ".gguf"))
        return true;
    Entry whole = {0};
    if (!look_up(folder, name, &whole, err))
        return fail_in_file(err, "%s/%s", folder->path, name);
    if (whole.exists)
        return true;

    const char *slash = strrchr(name, '/');
    if (!slash) {
        *part = names_get(&folder->parts, name);
        return true;
    }
    const char *subfolder_name = arena_printf(scratch, err, "%.*s", (int)(slash - name), name);
    if (!subfolder_name)
        return false;
    const Folder *subfolder = folder_enter(folder, subfolder_name, scratch, err);
    if (!subfolder)
        return false;
    *part = names_get(&subfolder->parts, slash + 1);
    return true;
}

static Source *open_parts(const Folder *folder, const char *name, PartName part, Content content, Arena *arena,
                          Error *err)
{
    /* The numbers may be padded with zeros to as many digits as their count has. */
    const char *first = arena_printf(arena, err, "%s.part1%s", name, part.of);
    if (!first)
        return NULL;
    Entry unpadded;
    if (!look_up(folder, first, &unpadded, err))
        return as_null(fail_in_file(err, "%s/%s", folder->path, first));
    const int digits = unpadded.exists ? 1 : (int)strlen(part.of + strlen("of"));
    List sources = {0};
    for (unsigned number = 1; number <= part.count; number++) {
        const char *stored_name = arena_printf(arena, err, "%s.part%0*u%s", name, digits, number, part.of);
        const Source *source = open_stored(folder, stored_name, content, arena, err);
        if (!list_push(&sources, arena, source, err))
            return NULL;
    }
    const char *path = folder_path_of(folder, name, arena, err);
    return path ? parts_join(&sources, path, arena, err) : NULL;
}

static Source *open_source(const Folder *folder, const char *name, Content content, Arena *arena, Error *err)
{
    if (folder->chosen_source && !strcmp(name, folder->chosen_name))
        return folder->chosen_source;
    if (!check_name(folder, name, err))
        return NULL;
    AUTO_ARENA Arena scratch = {0};
    const char *stored_name = folder_stored_name(folder, name, &scratch, err);
    if (!stored_name)
        return NULL;
    const bool is_compressed = stored_name != name;
    const char *part = NULL;
    if (!is_compressed && !find_part(folder, name, &part, &scratch, err))
        return NULL;
    if (part)
        return open_parts(folder, name, parts_parse_name(part), content, arena, err);
    Source *source = open_stored(folder, stored_name, content, arena, err);
    if (!source || !is_compressed)
        return source;
    Source *inflated = zstd_source_open(source, arena, err);
    if (inflated)
        inflated->checksums = source->checksums;
    return inflated;
}

Source *folder_source(const Folder *folder, const char *name, Content content, Arena *arena, Error *err)
{
    KeptFiles *kept = folder->kept;
    if (!kept)
        return open_source(folder, name, content, arena, err);
    AUTO_ARENA Arena attempt = arena_within(kept->arena);
    const char *path = folder_path_of(folder, name, &attempt, err);
    if (!path)
        return NULL;
    Source *source = names_get(&kept->sources[content], path);
    if (source)
        return source;
    source = open_source(folder, name, content, &attempt, err);
    if (!source)
        return NULL;
    arena_absorb(kept->arena, &attempt);
    return names_put(&kept->sources[content], kept->arena, path, source, err) ? source : NULL;
}

typedef struct {
    OpenState *open_state;
    uint64_t values;
} JsonCharge;

static void refund_json(void *context)
{
    const JsonCharge *charge = context;
    charge->open_state->json_values -= charge->values;
}

/* Symlinks and zstd let a few bytes stand for many large files, so the limit holds for all that are in memory. */
static bool charge_json(OpenState *open_state, const char *path, uint64_t cost, Arena *arena, Error *err)
{
    JsonCharge *charge =
        arena_copy(arena, &(JsonCharge){.open_state = open_state, .values = cost}, sizeof *charge, err);
    if (!charge)
        return false;
    open_state->json_values += charge->values;
    if (!arena_adopt(arena, charge, refund_json, err))
        return false;
    if (open_state->json_values > LIMIT_JSON_VALUES)
        return fail_file(err, ERROR_LIMIT, "%s: the model's JSON is past the limit of %" PRIu64 " values", path,
                         LIMIT_JSON_VALUES);
    return true;
}

typedef struct {
    const char *path;
    char *bytes;
    size_t size;
} JsonText;

static const JsonText *read_text(const Folder *folder, const char *name, Arena *arena, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const Source *source = open_source(folder, name, CONTENT_PARSED, &scratch, err);
    if (!source)
        return NULL;
    if (source->size > LIMIT_JSON_BYTES)
        return as_null(fail_file(err, ERROR_LIMIT, "%s: %" PRIu64 " bytes of JSON are past the limit of %" PRIu64,
                                 source->path, source->size, LIMIT_JSON_BYTES));
    JsonText text = {.size = source->size};
    text.path = arena_printf(arena, err, "%s", source->path);
    text.bytes = arena_array(arena, source->size, 1, err);
    if (!text.path || !text.bytes)
        return NULL;
    if (!source_read(source, 0, text.bytes, text.size, err))
        return NULL;
    return arena_copy(arena, &text, sizeof text, err);
}

/* The text is kept, not the file, so that a later edit of a config cannot break a model that has read it. */
static const JsonText *recall_text(const Folder *folder, const char *name, Error *err)
{
    KeptFiles *kept = folder->kept;
    AUTO_ARENA Arena attempt = arena_within(kept->arena);
    const char *path = folder_path_of(folder, name, &attempt, err);
    if (!path)
        return NULL;
    const JsonText *text = names_get(&kept->texts, path);
    if (text)
        return text;
    text = read_text(folder, name, &attempt, err);
    if (!text)
        return NULL;
    arena_absorb(kept->arena, &attempt);
    return names_put(&kept->texts, kept->arena, path, text, err) ? text : NULL;
}

json_t *folder_json(const Folder *folder, const char *name, Arena *arena, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const JsonText *text = folder->kept ? recall_text(folder, name, err) : read_text(folder, name, &scratch, err);
    if (!text)
        return NULL;
    json_t *value = json_parse(text->bytes, text->size, JSON_LAST_KEY_WINS, err);
    if (!value)
        return as_null(fail_in_file(err, "%s", text->path));
    uint64_t cost;
    if (!json_keep_measured(arena, value, &cost, err))
        return NULL;
    if (!charge_json(folder->open_state, text->path, cost, arena, err))
        return NULL;
    if (!json_is_object(value))
        return as_null(fail_file(err, ERROR_DAMAGED, "%s: the JSON is an array; expected an object", text->path));
    return value;
}
