/* A folder of safetensors files that are each a whole model, as ComfyUI's and Nunchaku's are. Each is a variant. */

#include "base/text.h"
#include "formats/containers/safetensors.h"
#include "formats/discovery/shard_names.h"
#include "formats/format.h"
#include "formats/schemes/schemes.h"

extern const Format hugging_face_format;

typedef struct {
    Arena arena;
    NameTable names;
    bool has_repeats; /* some tensor is in two files */
    bool has_marker;  /* some file is in a scheme that has single files */
} Survey;

static bool marks_single_file(const Scheme *scheme, const Folder *folder, const Store *store)
{
    if (!scheme->has_single_files)
        return false;
    return scheme->is_declared(folder, NULL, store) || scheme_describes_itself(scheme, store);
}

/* A file that cannot be read is no evidence either way. */
static bool survey_file(const Location *location, const char *file, Survey *survey, Error *err)
{
    Error problem;
    Store store = {0};
    const Source *source = folder_source(location->folder, file, CONTENT_PARSED, &survey->arena, &problem);
    if (!source || !safetensors_add_file(&store, source, &survey->arena, &problem))
        return error_is_lasting(&problem, err);
    for (const Scheme *const *scheme = schemes; *scheme; scheme++)
        survey->has_marker |= marks_single_file(*scheme, location->folder, &store);
    list_each (const Array, array, &store.arrays) {
        survey->has_repeats |= names_get(&survey->names, array->name) != NULL;
        if (!names_put(&survey->names, &survey->arena, array->name, array, err))
            return false;
    }
    return true;
}

/* The files are whole models if any two of these hold: there is no config.json, a tensor is in two files, and a file
 * is in a scheme that has single files. */
static bool is_evident(const Location *location, const Survey *survey)
{
    if (folder_has(location->folder, "config.json"))
        return survey->has_repeats && survey->has_marker;
    return survey->has_repeats || survey->has_marker;
}

/* The first shard of a model stands for all of its shards. */
static bool list_files(const Location *location, List *files, Error *err)
{
    List loose = {0};
    if (!location_loose_files(location, &loose, location->arena, err))
        return false;
    list_each (const char, name, &loose) {
        const bool is_later_shard = shard_name_parse(name).number > 1;
        if (!is_later_shard && !list_push(files, location->arena, name, err))
            return false;
    }
    return true;
}

static Probe probe(Location *location, Error *err)
{
    List files = {0};
    if (!location->file && !list_files(location, &files, err))
        return PROBE_FAILED;
    if (files.count <= 1)
        return PROBE_NO;
    Survey survey = {.arena = arena_within(location->arena)};
    bool is_surveyed = true;
    for (size_t i = 0; i < files.count && is_surveyed && !is_evident(location, &survey); i++)
        is_surveyed = survey_file(location, files.items[i], &survey, err);
    arena_free(&survey.arena);
    if (!is_surveyed)
        return PROBE_FAILED;
    return is_evident(location, &survey) ? PROBE_YES : PROBE_NO;
}

static bool list_variants(Location *location, List *variants, Error *err)
{
    List files = {0};
    if (!list_files(location, &files, err))
        return false;
    list_each (const char, file, &files) {
        Variant variant = {.name = text_without_suffix(location->arena, file, ".safetensors", err)};
        if (!variant.name || !list_push(&variant.files, location->arena, file, err))
            return false;
        const Variant *kept = arena_copy(location->arena, &variant, sizeof variant, err);
        if (!list_push(variants, location->arena, kept, err))
            return false;
    }
    return true;
}

static bool check_variant(Location *location, const Variant *variant, Error *err)
{
    AUTO_ARENA Arena scratch = arena_within(location->arena);
    Store *store;
    Location own = {.arena = &scratch, .folder = location->folder, .file = variant->files.items[0]};
    return location_store(&own, &store, err);
}

static bool open_variant(Model *model, Location *location, const Variant *variant, Error *err)
{
    Location own = {.arena = &model->arena, .folder = location->folder, .file = variant->files.items[0]};
    if (hugging_face_format.probe(&own, err) != PROBE_YES)
        return false;
    model->format = own.format_name;
    model->config = own.config;
    return hugging_face_format.open(model, &own, NULL, err);
}

const Format single_files_format = {
    .name = "safetensors",
    .probe = probe,
    .open = open_variant,
    .list_variants = list_variants,
    .check_variant = check_variant,
};
