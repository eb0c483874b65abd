/* A diffusers pipeline: model_index.json maps each subfolder to a [library, class] pair. Each subfolder with weights
 * is a model of its own, with its own quantization. */
#include <string.h>

#include "formats/format.h"

static const char index_name[] = "model_index.json";

static Probe probe(Location *location, Error *err)
{
    (void)err;
    if (!folder_has(location->folder, index_name))
        return PROBE_NO;
    const bool names_other_file = location->file && strcmp(location->file, index_name);
    return names_other_file ? PROBE_NO : PROBE_YES;
}

static bool has_any(const Folder *folder, const char *const *suffixes)
{
    for (; *suffixes; suffixes++) {
        if (folder_find_suffix(folder, *suffixes))
            return true;
    }
    return false;
}

static bool leave_out(Model *model, const char *name, const char *reason, Error *err)
{
    if (!list_push(&model->left_out_components, &model->arena, name, err))
        return false;
    return model_warn(model, err, "component_left_out", "%s: component %s %s", model->folder->path, name, reason) &&
           model_withhold_checkpoint(model, err, "component %s %s", name, reason);
}

/* A component that cannot be read is left out, since the others can be read without it. */
static bool try_component(Model *model, const Location *location, const char *name, Error *err)
{
    Error problem;
    if (format_open_component(model, location, name, &problem))
        return true;
    error_prefix(&problem, "cannot be read");
    return error_is_lasting(&problem, err) && leave_out(model, name, problem.text, err);
}

static bool add_component(Model *model, const Location *location, const char *name, Error *err)
{
    static const char *const other_weights[] = {".bin", ".pt", ".ckpt", ".onnx", ".msgpack", NULL};
    static const char *const settings[] = {".json", ".model", ".txt", NULL};
    Entry entry;
    if (!folder_look_up(location->folder, name, &entry, err))
        return false;
    if (!entry.is_folder)
        return leave_out(model, name, "has no folder; is the download complete?", err);

    AUTO_ARENA Arena scratch = {0};
    const Folder *folder = folder_enter(location->folder, name, &scratch, err);
    if (!folder)
        return false;
    if (format_may_be_in(folder))
        return format_open_component(model, location, name, err);
    if (has_any(folder, other_weights))
        return try_component(model, location, name, err);
    const bool needs_no_weights = strstr(name, "tokenizer") || strstr(name, "processor");
    if (folder_has(folder, "config.json") && !needs_no_weights)
        return leave_out(model, name, "has a config but no weights; is the download complete?", err);
    if (!has_any(folder, settings))
        return leave_out(model, name, "has neither weights nor settings; is the download complete?", err);
    return list_push(&model->side_folders, &model->arena, name, err);
}

static bool open_pipeline(Model *model, Location *location, const Variant *variant, Error *err)
{
    (void)variant;
    json_t *index = folder_json(location->folder, index_name, &model->arena, err);
    json_t *entry;
    const char *name;
    model->config = NULL;
    json_object_foreach (index, name, entry) {
        const bool is_component = name[0] != '_' && json_array_size(entry) == 2 &&
                                  json_is_string(json_array_get(entry, 0)) && json_is_string(json_array_get(entry, 1));
        if (is_component && !add_component(model, location, name, err))
            return false;
    }
    if (!index)
        return false;
    if (model->components.count)
        return true;
    return fail_file(err, ERROR_UNSUPPORTED, "%s/%s: no component has weights that qfs reads%s%s",
                     location->folder->path, index_name, model->checkpoint_error ? ": " : "",
                     model->checkpoint_error ? model->checkpoint_error : "");
}

/* The name is only the container's, since each component has a format of its own. */
const Format pipeline_format = {.name = "safetensors", .probe = probe, .open = open_pipeline};
