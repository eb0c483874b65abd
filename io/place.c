#include "io/place.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "io/hub_cache.h"
#include "io/local_storage.h"
#include "io/ollama.h"

/* The path stays unresolved: a cache's symlink has the name and the siblings, and its target has neither. */
static bool find_file(Tenant *tenant, const Storage *storage, const char *path, Arena *arena, Place *place, Error *err)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *parent = !slash          ? "."
                         : slash == path ? "/"
                                         : arena_printf(arena, err, "%.*s", (int)(slash - path), path);
    Folder *folder = parent ? folder_open(tenant, storage, parent, arena, err) : NULL;
    if (!folder)
        return false;
    place->folder = folder;
    folder->chosen = arena_printf(arena, err, "%s", name);
    place->file = folder->chosen_name = folder_listed_name(name, arena, err);
    if (folder->chosen && place->file)
        place->source = folder->chosen_source = folder_source(folder, place->file, CONTENT_PARSED, arena, err);
    return place->source;
}

bool place_find(Tenant *tenant, const Storage *storage, const char *name, Arena *arena, Place *place, Error *err)
{
    *place = (Place){0};
    if (storage->is_for_urls && !strstr(name, "://"))
        storage = &local_storage;
    if (storage == &local_storage && text_starts_with(name, OLLAMA_PREFIX) && lstat(name, &(struct stat){0}))
        return (place->folder = ollama_find(tenant, name + strlen(OLLAMA_PREFIX), &place->file, arena, err)) &&
               (place->source = folder_source(place->folder, place->file, CONTENT_PARSED, arena, err));
    const char *compressed_name = arena_printf(arena, err, "%s.zst", name);
    if (!compressed_name)
        return false;
    const Folder *folder = folder_open(tenant, storage, name, arena, err);
    if (!folder && err->kind != ERROR_NOT_FOUND)
        return false;
    if (!folder) {
        struct stat st;
        if (storage != &local_storage || !lstat(name, &st) || !lstat(compressed_name, &st))
            return find_file(tenant, storage, name, arena, place, err);
        if (err->number != ENOENT)
            return false;
        /* The rest of it may be a token. */
        if (strstr(name, "://"))
            return fail_file(err, ERROR_MISUSE,
                             "%.*s:// is a URL; read it with the Python package, or through `rclone mount`",
                             (int)strcspn(name, ":"), name);
        const char *entry = hub_cache_entry(name, arena, err);
        folder = entry ? folder_open(tenant, storage, entry, arena, err) : as_null(fail_in_file(err, "%s", name));
    }
    return folder && (place->folder = hub_cache_snapshot(folder, arena, err));
}
