/* From what the user typed to a folder, and perhaps a file in it. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "formats/format.h"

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

/* The cache entry of the repository "org/name" or "name". */
static char *hub_cache_entry(const char *source, Arena *arena, Error *err)
{
    const char *slash = strchr(source, '/');
    if (strchr("./", source[0]) || (slash && (strchr(slash + 1, '/') || !slash[1])))
        return as_null(fail_errno(err, ENOENT));
    const char *root = hub_cache_root(arena, err);
    if (!root)
        return NULL;
    char *entry = arena_printf(arena, err, "%s/models--%.*s%s%s", root, (int)strcspn(source, "/"), source,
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

static bool resolve_folder(Runtime *runtime, const char *path, Location *location, Error *err)
{
    const Folder *folder = folder_open(runtime, path, location->arena, err);
    if (folder && folder_has_subfolder(folder, "snapshots") &&
        (folder_has(folder, "blobs") || folder_has(folder, "refs"))) {
        const char *snapshot = current_snapshot(folder, location->arena, err);
        path = snapshot ? folder_path_of(folder, snapshot, location->arena, err) : NULL;
        folder = path ? folder_open(runtime, path, location->arena, err) : NULL;
    }
    return (location->folder = folder);
}

/* The path stays unresolved: a cache's symlink has the name and the siblings, and its target has neither. */
static bool resolve_file(Runtime *runtime, const char *path, Location *location, Error *err)
{
    Arena *arena = location->arena;
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *parent = !slash          ? "."
                         : slash == path ? "/"
                                         : arena_printf(arena, err, "%.*s", (int)(slash - path), path);
    Folder *folder = parent ? folder_open(runtime, parent, arena, err) : NULL;
    if (!folder)
        return false;
    location->folder = folder;
    folder->chosen = arena_printf(arena, err, "%s", name);
    location->file = text_without_suffix(arena, name, text_ends_with(name, ".zst") ? ".zst" : "", err);
    if (folder->chosen && location->file)
        location->source = folder->chosen_source = folder_source(folder, location->file, CONTENT_PARSED, arena, err);
    return location->source;
}

static bool exists_as(const char *path, const char *suffix, Arena *arena, Error *err)
{
    struct stat st;
    const char *joined = arena_printf(arena, err, "%s%s", path, suffix);
    return joined && !lstat(joined, &st);
}

Location *location_resolve(Runtime *runtime, const char *source, Arena *arena, Error *err)
{
    Location *location = arena_new(arena, Location, err);
    if (!location)
        return NULL;
    location->arena = arena;

    struct stat st;
    const int problem = stat(source, &st) ? errno : 0;
    if (problem && problem != ENOENT)
        return as_null(fail_errno_in(err, problem, "%s", source));
    if (problem ? exists_as(source, "", arena, err) || exists_as(source, ".zst", arena, err) : !S_ISDIR(st.st_mode))
        return resolve_file(runtime, source, location, err) ? location : NULL;
    const char *path = problem ? hub_cache_entry(source, arena, err) : source;
    if (!path)
        return as_null(fail_in_file(err, "%s", source));
    return resolve_folder(runtime, path, location, err) ? location : NULL;
}

/* The checkpoint shows the config, so one that a symlink fetches from elsewhere must prove to be a model's. */
static bool check_config(const Folder *folder, const json_t *config, Error *err)
{
    static const char *const model_keys[] = {"model_type", "architectures", "_class_name", "quantization_config"};
    for (size_t i = 0; i < COUNT_OF(model_keys); i++) {
        if (json_member(config, model_keys[i]))
            return true;
    }
    AUTO_ARENA Arena scratch = {0};
    return folder_source(folder, "config.json", CONTENT_OPAQUE, &scratch, err);
}

bool location_config(Location *location, json_t **config, Error *err)
{
    const bool is_there = folder_has(location->folder, "config.json");
    if (is_there && !location->config) {
        json_t *parsed = folder_json(location->folder, "config.json", location->arena, err);
        location->config = parsed && check_config(location->folder, parsed, err) ? parsed : NULL;
    }
    *config = location->config;
    return !is_there || *config;
}
