#include "io/place.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "io/expand.h"
#include "io/hub_cache.h"
#include "io/local_storage.h"
#include "io/ollama.h"

/* The path stays unresolved: a cache's symlink has the name and the siblings, and its target has neither. */
static bool find_file(OpenState *open_state, const Storage *storage, const char *path, Arena *arena, Place *place,
                      Error *err)
{
    const char *name = text_after_last(path, '/');
    const char *parent = text_parent_path(arena, path, err);
    if (!parent)
        return false;
    Folder *folder = folder_open(open_state, storage, parent, arena, err);
    if (!folder)
        return false;
    place->folder = folder;
    folder->chosen = arena_printf(arena, err, "%s", name);
    folder->chosen_name = folder_listed_name(name, arena, err);
    place->file = folder->chosen_name;
    if (!folder->chosen || !folder->chosen_name)
        return false;
    folder->chosen_source = folder_source(folder, place->file, CONTENT_PARSED, arena, err);
    place->source = folder->chosen_source;
    return place->source != NULL;
}

static bool exists(const char *path)
{
    struct stat st;
    return !lstat(path, &st);
}

static bool find_in_ollama(OpenState *open_state, const char *name, Arena *arena, Place *place, Error *err)
{
    place->folder = ollama_find(open_state, name, &place->file, arena, err);
    if (!place->folder)
        return false;
    place->source = folder_source(place->folder, place->file, CONTENT_PARSED, arena, err);
    return place->source;
}

/* A local name that is no path may be that of a repository. */
static const Folder *find_in_hub_cache(OpenState *open_state, const char *name, Arena *arena, Error *err)
{
    /* The rest of a URL may be a token, so only its scheme is shown. */
    if (strstr(name, "://"))
        return as_null(fail_file(err, ERROR_MISUSE,
                                 "%.*s:// is a URL; read it with the Python package, or through `rclone mount`",
                                 (int)strcspn(name, ":"), name));
    const char *entry = hub_cache_entry(name, open_state->options.cache_dir, arena, err);
    if (!entry)
        return as_null(fail_in_file(err, "%s", name));
    return folder_open(open_state, &local_storage, entry, arena, err);
}

static bool take_folder(const Folder *folder, const char *revision, Arena *arena, Place *place, Error *err)
{
    if (!hub_cache_is_entry(folder, &place->has_revisions, err))
        return false;
    place->folder = place->has_revisions ? hub_cache_snapshot(folder, revision, arena, err) : folder;
    return place->folder;
}

bool place_find(OpenState *open_state, const Storage *storage, const char *name, const char *revision, Arena *arena,
                Place *place, Error *err)
{
    *place = (Place){0};
    if (storage->is_for_urls && !strstr(name, "://"))
        storage = &local_storage;
    const bool is_local = storage == &local_storage;
    if (is_local && !exists(name)) {
        if (text_starts_with(name, OLLAMA_PREFIX))
            return find_in_ollama(open_state, name + strlen(OLLAMA_PREFIX), arena, place, err);
        name = expand_home(name, arena, err);
    }
    if (!name)
        return false;
    const char *compressed_name = arena_printf(arena, err, "%s.zst", name);
    if (!compressed_name)
        return false;

    const Folder *folder = folder_open(open_state, storage, name, arena, err);
    if (folder)
        return take_folder(folder, revision, arena, place, err);
    if (err->kind != ERROR_NOT_FOUND)
        return false;
    if (!is_local || exists(name) || exists(compressed_name))
        return find_file(open_state, storage, name, arena, place, err);
    if (err->number != ENOENT)
        return false;
    folder = find_in_hub_cache(open_state, name, arena, err);
    return folder && take_folder(folder, revision, arena, place, err);
}
