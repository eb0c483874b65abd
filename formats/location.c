#include "formats/location.h"

#include "io/place.h"

Location *location_resolve(OpenState *open_state, const Storage *storage, const char *source, const char *revision,
                           Arena *arena, Error *err)
{
    Place place;
    if (!place_find(open_state, storage, source, revision, arena, &place, err))
        return NULL;
    const Location location = {
        .arena = arena,
        .folder = place.folder,
        .file = place.file,
        .source = place.source,
        .has_revisions = place.has_revisions,
    };
    return arena_copy(arena, &location, sizeof location, err);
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
    return folder_source(folder, "config.json", CONTENT_OPAQUE, &scratch, err) != NULL;
}

bool location_config(Location *location, json_t **config, Error *err)
{
    const bool is_there = folder_has(location->folder, "config.json");
    if (is_there && !location->config) {
        json_t *parsed = folder_json(location->folder, "config.json", location->arena, err);
        if (parsed && check_config(location->folder, parsed, err))
            location->config = parsed;
    }
    *config = location->config;
    return !is_there || *config;
}
