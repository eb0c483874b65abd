#include "io/hub_cache.h"

#include <ctype.h>
#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/arith.h"

/* huggingface_hub does both to these variables, which often come from files that no shell reads. wordexp() would also
 * split and glob them, and is not thread-safe. */
static const char *expand_home(const char *path, Arena *arena, Error *err)
{
    const size_t length = strcspn(path, "/");
    if (path[0] != '~')
        return path;
    char buffer[4096], user[256];
    struct passwd entry, *found = NULL;
    snprintf(user, sizeof user, "%.*s", (int)length - 1, path + 1);
    if (user[0])
        getpwnam_r(user, &entry, buffer, sizeof buffer, &found);
    const char *home = found ? found->pw_dir : user[0] ? NULL : getenv("HOME");
    return home ? arena_printf(arena, err, "%s%s", home, path + length) : path;
}

/* $NAME and ${NAME}; one that is not set stays as it is. */
static const char *expand_variables(const char *path, Arena *arena, Error *err)
{
    for (size_t done = 0; path && path[done += strcspn(path + done, "$")];) {
        const bool has_braces = path[done + 1] == '{';
        const char *start = path + done + 1 + has_braces, *end = start;
        while (isalnum((unsigned char)*end) || *end == '_')
            end++;
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
        const char *value = has_braces && *end != '}' ? NULL : getenv(name);
        if (value)
            path = arena_printf(arena, err, "%.*s%s%s", (int)done, path, value, end + has_braces);
        done += value ? strlen(value) : 1;
    }
    return path;
}

static char *hub_cache_root(Arena *arena, Error *err)
{
    static const struct {
        const char *variable, *below;
    } roots[] = {
        {"HF_HUB_CACHE", ""},
        {"HUGGINGFACE_HUB_CACHE", ""},
        {"HF_HOME", "/hub"},
        {"XDG_CACHE_HOME", "/huggingface/hub"},
        {"HOME", "/.cache/huggingface/hub"},
    };
    for (size_t i = 0; i < COUNT_OF(roots); i++) {
        const char *value = getenv(roots[i].variable);
        if (!value || !*value)
            continue;
        const char *path = expand_home(value, arena, err);
        path = path ? expand_variables(path, arena, err) : NULL;
        return path ? arena_printf(arena, err, "%s%s", path, roots[i].below) : NULL;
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
