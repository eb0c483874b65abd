#include "io/hub_cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/arith.h"
#include "base/text.h"
#include "io/expand.h"

static const char *hub_cache_root(const char *cache_dir, Arena *arena, Error *err)
{
    if (cache_dir)
        return expand_home(cache_dir, arena, err);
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
        /* huggingface_hub expands both ~ and $NAME in these variables. */
        const char *path = expand_home(value, arena, err);
        if (!path)
            return NULL;
        path = expand_variables(path, arena, err);
        if (!path)
            return NULL;
        return arena_printf(arena, err, "%s%s", path, roots[i].below);
    }
    return as_null(
        fail_as(err, ERROR_NOT_FOUND, "no such file or folder, and no Hugging Face cache to look in: set HF_HOME"));
}

/* A repository is called "name" or "org/name". */
static bool is_repository_name(const char *name)
{
    if (!name[0] || name[0] == '.' || name[0] == '/')
        return false;
    const char *slash = strchr(name, '/');
    return !slash || (slash[1] && !strchr(slash + 1, '/'));
}

char *hub_cache_entry(const char *repository, const char *cache_dir, Arena *arena, Error *err)
{
    if (!is_repository_name(repository))
        return as_null(fail_errno(err, ENOENT));
    const char *root = hub_cache_root(cache_dir, arena, err);
    if (!root)
        return NULL;
    const char *slash = strchr(repository, '/');
    char *entry = arena_printf(arena, err, "%s/models--%.*s%s%s", root, (int)strcspn(repository, "/"), repository,
                               slash ? "--" : "", slash ? slash + 1 : "");
    struct stat st;
    if (entry && stat(entry, &st))
        return as_null(fail_as(err, ERROR_NOT_FOUND,
                               "%s, and no such model in the Hugging Face cache at %s; qfs never downloads",
                               strerror(ENOENT), root));
    return entry;
}

/* Sets `*commit` to the one that a branch or tag names, or to NULL if the cache has no such reference. */
static bool read_reference(const Folder *entry, const char *revision, const char **commit, Arena *arena, Error *err)
{
    *commit = NULL;
    const char *name = arena_printf(arena, err, "refs/%s", revision);
    if (!name)
        return false;
    const Source *reference = folder_source(entry, name, CONTENT_OPAQUE, arena, err);
    if (!reference)
        return !error_is_transient(err);

    char text[128] = {0};
    if (!source_read(reference, 0, text, min_u64(reference->size, sizeof text - 1), err))
        return false;
    text[strcspn(text, " \r\n")] = 0;
    if (!text[0] || strpbrk(text, "/."))
        return fail_file(err, ERROR_DAMAGED, "%s: expected a commit hash", reference->path);
    *commit = arena_printf(arena, err, "%s", text);
    return *commit;
}

static const char *find_commit(const Folder *entry, const char *revision, Arena *arena, Error *err)
{
    const char *commit;
    if (!read_reference(entry, revision ? revision : HUB_DEFAULT_REVISION, &commit, arena, err))
        return NULL;
    if (commit)
        return commit;

    const Folder *snapshots = folder_enter(entry, "snapshots", arena, err);
    if (!snapshots)
        return NULL;
    if (revision && folder_has(snapshots, revision))
        return revision;
    if (revision)
        return as_null(fail_file(err, ERROR_NOT_FOUND,
                                 "%s: revision=%s is not in the cache; expected a branch, a tag or a whole commit hash "
                                 "that has been downloaded",
                                 entry->path, revision));
    if (snapshots->names.count != 1)
        return as_null(fail_file(err, ERROR_MISUSE,
                                 "%s: there are %zu snapshots and no refs/main; name one of them, or pass revision=",
                                 snapshots->path, snapshots->names.count));
    return snapshots->names.items[0];
}

bool hub_cache_is_entry(const Folder *folder, bool *is_entry, Error *err)
{
    Entry snapshots;
    if (!folder_look_up(folder, "snapshots", &snapshots, err))
        return false;
    *is_entry = snapshots.is_folder && (folder_has(folder, "blobs") || folder_has(folder, "refs"));
    return true;
}

const Folder *hub_cache_snapshot(const Folder *entry, const char *revision, Arena *arena, Error *err)
{
    const char *commit = find_commit(entry, revision, arena, err);
    if (!commit)
        return NULL;
    const char *path = arena_printf(arena, err, "%s/snapshots/%s", entry->path, commit);
    return path ? folder_open(entry->open_state, entry->directory->storage, path, arena, err) : NULL;
}

bool hub_cache_is_at_revision(const Folder *folder, const char *revision)
{
    static const char snapshots[] = "/snapshots/";
    const bool is_default = !strcmp(revision, HUB_DEFAULT_REVISION);
    const char *path = folder->directory->real_path;
    if (!path)
        return is_default;
    const char *repository = strstr(path, "/models--");
    if (!repository)
        return is_default;
    const char *entry_end = strstr(repository, snapshots);
    if (!entry_end)
        return is_default;

    AUTO_ARENA Arena scratch = {0};
    Error ignored;
    const char *entry_path = arena_printf(&scratch, &ignored, "%.*s", (int)(entry_end - path), path);
    if (!entry_path)
        return false;
    const Folder *entry = folder_open(folder->open_state, folder->directory->storage, entry_path, &scratch, &ignored);
    const char *commit;
    if (!entry || !read_reference(entry, revision, &commit, &scratch, &ignored))
        return false;
    if (!commit && is_default)
        return true;
    const char *wanted = commit ? commit : revision;
    const char *own = entry_end + strlen(snapshots);
    return strlen(wanted) == strcspn(own, "/") && text_starts_with(own, wanted);
}

const char *hub_cache_folder_name(const char *path, Arena *arena, Error *err)
{
    const char *last = text_after_last(path, '/');
    char *parent = text_without_suffix(arena, path, last, err);
    if (!parent)
        return NULL;
    if (!text_ends_with(parent, "/snapshots/"))
        return last;
    parent[strlen(parent) - strlen("/snapshots/")] = 0;
    const char *name = text_after_last(parent, '/');
    if (!text_starts_with(name, "models--"))
        return last;
    while (strstr(name, "--"))
        name = strstr(name, "--") + strlen("--");
    return name;
}
