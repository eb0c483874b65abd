#include "io/ollama.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/limits.h"
#include "base/nearest.h"
#include "base/text.h"
#include "io/local_storage.h"

enum { MANIFEST_DEPTH = 4 };

bool ollama_is_store(const Folder *folder)
{
    return folder_has(folder, "manifests") && folder_has(folder, "blobs");
}

static const char *without_defaults(const char *name)
{
    static const char *const defaults[] = {"registry.ollama.ai/", "library/"};
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        const size_t length = strlen(defaults[i]);
        if (!strncasecmp(name, defaults[i], length))
            name += length;
    }
    return name;
}

static bool add_model(const char *manifest, List *models, Arena *arena, Error *err)
{
    const char *path = strchr(manifest, '/') + 1;
    char *name = text_from_bytes(arena, path, strlen(path), err);
    if (!name)
        return false;
    *strrchr(name, '/') = ':';
    const OllamaModel model = {.name = without_defaults(name), .manifest = manifest};
    return list_push(models, arena, arena_copy(arena, &model, sizeof model, err), err);
}

static bool add_below(const Folder *store, const char *path, unsigned depth, size_t *seen, List *models, Arena *arena,
                      Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const Folder *folder = folder_enter(store, path, &scratch, err);
    if (!folder)
        return false;
    *seen += folder->names.count;
    if (*seen > LIMIT_FOLDER_ENTRIES)
        return fail_file(err, ERROR_LIMIT, "%s: its manifests are past the limit of %d entries", store->path,
                         LIMIT_FOLDER_ENTRIES);
    list_each (const char, name, &folder->names) {
        const char *inner = text_join_path(arena, path, name, err);
        Entry entry;
        if (!inner || !folder_look_up(folder, name, &entry, err))
            return false;
        const bool leads_to_manifests = depth < MANIFEST_DEPTH && entry.is_folder;
        if (leads_to_manifests && !add_below(store, inner, depth + 1, seen, models, arena, err))
            return false;
        const bool is_manifest = depth == MANIFEST_DEPTH && !entry.is_folder;
        if (is_manifest && !add_model(inner, models, arena, err))
            return false;
    }
    return true;
}

bool ollama_list(const Folder *store, List *models, Arena *arena, Error *err)
{
    size_t seen = 0;
    return add_below(store, "manifests", 1, &seen, models, arena, err);
}

/* Ollama trims spaces and then quotes, which Docker's environment files leave in a value. */
static const char *store_in_environment(Arena *arena, Error *err)
{
    static const char *const trimmed[] = {" \t\r\n", "\"'"};
    const char *value = getenv("OLLAMA_MODELS");
    char *path = arena_printf(arena, err, "%s", value ? value : "");
    if (!path)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(trimmed); i++) {
        path += strspn(path, trimmed[i]);
        for (size_t length = strlen(path); length && strchr(trimmed[i], path[length - 1]); length--)
            path[length - 1] = 0;
    }
    return path;
}

/* Gives the name as `ollama list` would show it. */
static const char *listed_name(const char *name, Arena *arena, Error *err)
{
    const bool has_tag = strchr(text_after_last(name, '/'), ':') != NULL;
    return arena_printf(arena, err, "%s%s", without_defaults(name), has_tag ? "" : ":latest");
}

Folder *ollama_find(OpenState *open_state, const char *name, const char **manifest, Arena *arena, Error *err)
{
    const char *chosen = store_in_environment(arena, err);
    if (!chosen)
        return NULL;
    const char *first_place = chosen;
    if (!*chosen) {
        const char *home = getenv("HOME");
        first_place = arena_printf(arena, err, "%s/.ollama/models", home ? home : "");
    }
    const char *const places[] = {
        first_place,
        "/usr/share/ollama/.ollama/models",
        "/var/lib/ollama/.ollama/models",
        "/var/lib/ollama/models",
        "/var/lib/ollama",
        "/var/snap/ollama/common/models",
    };
    const size_t place_count = *chosen ? 1 : COUNT_OF(places);
    Nearest nearest = {.wanted = listed_name(name, arena, err)};
    if (!first_place || !nearest.wanted)
        return NULL;

    const char *searched = NULL;
    const char *forbidden = NULL;
    for (size_t i = 0; i < place_count; i++) {
        Folder *store = folder_open(open_state, &local_storage, places[i], arena, err);
        if (!store) {
            if (err->number == EACCES)
                forbidden = places[i];
            else if (err->kind != ERROR_NOT_FOUND)
                return NULL;
            continue;
        }
        if (!ollama_is_store(store))
            continue;
        List models = {0};
        if (!ollama_list(store, &models, arena, err))
            return NULL;
        if (!searched)
            searched = places[i];
        list_each (const OllamaModel, model, &models) {
            *manifest = model->manifest;
            if (!strcasecmp(model->name, nearest.wanted))
                return store;
            nearest_offer(&nearest, model->name);
        }
    }
    if (searched)
        error_set_file(err, ERROR_NOT_FOUND, "Ollama's store at %s has no model %s", searched, nearest.wanted);
    else
        error_set_file(err, ERROR_NOT_FOUND, "there is no Ollama store at %s; set OLLAMA_MODELS to its folder",
                       places[0]);
    if (forbidden)
        error_append(err, "; you may not read %s", forbidden);
    return as_null(nearest_suggest(&nearest, err));
}
