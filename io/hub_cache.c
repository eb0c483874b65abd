#include "io/hub_cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/arith.h"

static char *hub_cache_root(Arena *arena, Error *err)
{
    static const struct {
        const char *variable, *below;
    } roots[] = {
        {"HF_HUB_CACHE", ""},
        {"HF_HOME", "/hub"},
        {"XDG_CACHE_HOME", "/huggingface/hub"},
        {"HOME", "/.cache/huggingface/hub"},
    };
    for (size_t i = 0; i < COUNT_OF(roots); i++) {
        const char *value = getenv(roots[i].variable);
        if (value && *value)
            return arena_printf(arena, err, "%s%s", value, roots[i].below);
    }
    return as_null(
        fail_as(err, ERROR_NOT_FOUND, "no such file or folder, and no Hugging Face cache to look in: set HF_HOME"));
}

char *hub_cache_entry(const char *repository, Arena *arena, Error *err)
{
    const char *slash = strchr(repository, '/');
    if (strchr("./", repository[0]) || (slash && (strchr(slash + 1, '/') || !slash[1])))
        return as_null(fail_errno(err, ENOENT));
    const char *root = hub_cache_root(arena, err);
    if (!root)
        return NULL;
    char *entry = arena_printf(arena, err, "%s/models--%.*s%s%s", root, (int)strcspn(repository, "/"), repository,
                               slash ? "--" : "", slash ? slash + 1 : "");
    struct stat st;
    if (entry && stat(entry, &st))
        return as_null(fail_as(err, ERROR_NOT_FOUND,
                               "%s, and no such model in the Hugging Face cache at %s; qfs never downloads",
                               strerror(ENOENT), root));
    return entry;
}

/* The snapshot that refs/main names, or the only one. */
static const char *current_snapshot(const Folder *entry, Arena *arena, Error *err)
{
    const Source *ref = folder_source(entry, "refs/main", CONTENT_OPAQUE, arena, err);
    if (ref) {
        char commit[128] = {0};
        if (!source_read(ref, 0, commit, min_u64(ref->size, sizeof commit - 1), err))
            return NULL;
        commit[strcspn(commit, " \r\n")] = 0;
        if (!commit[0] || strpbrk(commit, "/."))
            return as_null(fail_file(err, ERROR_DAMAGED, "%s: expected a commit hash", ref->path));
        return arena_printf(arena, err, "snapshots/%s", commit);
    }
    if (error_is_transient(err))
        return NULL;
    const Folder *snapshots = folder_enter(entry, "snapshots", arena, err);
    if (snapshots && snapshots->names.count != 1)
        return as_null(fail_file(err, ERROR_MISUSE, "%s: there are %zu snapshots and no refs/main; name one of them",
                                 snapshots->path, snapshots->names.count));
    return snapshots ? arena_printf(arena, err, "snapshots/%s", (char *)snapshots->names.items[0]) : NULL;
}

const Folder *hub_cache_snapshot(const Folder *folder, Arena *arena, Error *err)
{
    Entry snapshots;
    if (!folder_look_up(folder, "snapshots", &snapshots, err))
        return NULL;
    if (!snapshots.is_folder || !(folder_has(folder, "blobs") || folder_has(folder, "refs")))
        return folder;
    const char *snapshot = current_snapshot(folder, arena, err);
    const char *path = snapshot ? folder_path_of(folder, snapshot, arena, err) : NULL;
    return path ? folder_open(folder->tenant, folder->directory->storage, path, arena, err) : NULL;
}
