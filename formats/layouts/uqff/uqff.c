/* UQFF, from mistral.rs: each variant's layers are in its .uqff files, and all share one file of plain tensors. */
#include "formats/layouts/uqff/uqff.h"

#include <string.h>

#include "base/text.h"
#include "formats/containers/safetensors.h"
#include "formats/schemes/common/leftovers.h"

static bool has_only_residual(const Folder *folder)
{
    list_each (const char, name, &folder->names) {
        if ((text_ends_with(name, ".safetensors") || text_ends_with(name, ".gguf")) && strcmp(name, UQFF_RESIDUAL))
            return false;
    }
    return folder_has(folder, UQFF_RESIDUAL);
}

static Probe probe(Location *location, Error *err)
{
    const Folder *folder = location->folder;
    const char *file = location->file;
    if (file && text_ends_with(file, ".uqff"))
        return PROBE_YES;
    if (file && strcmp(file, UQFF_REPORT) && strcmp(file, UQFF_RESIDUAL) && strcmp(file, "config.json"))
        return PROBE_NO;
    if (folder_has(folder, UQFF_REPORT) || folder_find_suffix(folder, ".uqff")) {
        location->file = NULL;
        return PROBE_YES;
    }
    /* A residual alone would pass for a small, valid model. */
    if (!has_only_residual(folder))
        return PROBE_NO;
    error_set_file(err, ERROR_NOT_FOUND,
                   "%s: " UQFF_RESIDUAL " is only part of a UQFF model, and no .uqff file is beside it; is the "
                   "download complete?",
                   folder->path);
    return PROBE_FAILED;
}

static bool add_shard(Shards *shards, const Source *source, Arena *arena, Error *err)
{
    Store own = {0};
    if (!safetensors_add_file(&own, source, arena, err))
        return false;
    if (!own.arrays.count)
        return fail_file(err, ERROR_DAMAGED, "%s: the file holds no tensors", source->path);
    if (!shards->store.metadata)
        shards->store.metadata = own.metadata;
    list_each (Array, array, &own.arrays) {
        const bool is_version = text_starts_with(array->name, "uqff.version.");
        const bool is_added =
            is_version ? list_push(&shards->versions, arena, array, err) : store_add(&shards->store, array, arena, err);
        if (!is_added)
            return false;
    }
    return true;
}

static bool is_number(const char *name)
{
    return name[0] && !name[strspn(name, "0123456789")];
}

static bool is_legacy(const Shards *shards)
{
    const Array *first = shards->store.arrays.count ? shards->store.arrays.items[0] : NULL;
    return !shards->versions.count && first && is_number(first->name);
}

static bool check_generation(const Shards *shards, Error *err)
{
    list_each (const Array, array, &shards->store.arrays) {
        if (is_number(array->name) != is_legacy(shards))
            return array_fail(array, err, "numbered layers (UQFF 0.x) and named ones (1.x) are mixed");
    }
    return true;
}

/* Checks that the variant is fully downloaded, as far as names can tell. */
static bool check_complete(const Folder *folder, const Variant *variant, const Shards *shards, Error *err)
{
    size_t layers = shards->store.arrays.count;
    if (!check_generation(shards, err))
        return false;
    if (!is_legacy(shards)) {
        if (!named_count_layers(shards, &layers, err))
            return fail_in(err, "variant %s", variant->name);
        if (!folder_has(folder, UQFF_RESIDUAL))
            return fail_file(err, ERROR_NOT_FOUND, "%s: " UQFF_RESIDUAL " is missing, so the download is incomplete",
                             folder->path);
    }
    const json_t *reported = json_member(variant->context, "layers");
    if (!json_is_integer(reported) || json_integer_value(reported) == (json_int_t)layers)
        return true;
    return fail_file(err, ERROR_DAMAGED,
                     "%s: variant %s has %zu layers; expected %" JSON_INTEGER_FORMAT ", as " UQFF_REPORT " says",
                     folder->path, variant->name, layers, json_integer_value(reported));
}

static bool check_variant(Location *location, const Variant *variant, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    Shards shards = {0};
    bool has_all_headers = true;
    list_each (const char, file, &variant->files) {
        const char *stored_name = folder_stored_name(location->folder, file, &scratch, err);
        if (!stored_name)
            return false;
        if (stored_name != file) {
            has_all_headers = false;
            continue;
        }
        const Source *source = folder_source(location->folder, file, CONTENT_PARSED, &scratch, err);
        if (!source || !add_shard(&shards, source, &scratch, err))
            return false;
    }
    return !has_all_headers || check_complete(location->folder, variant, &shards, err);
}

/* The first releases of 0.x wrote no residual. */
static bool read_residual(Model *model, Store *residual, Error *err)
{
    if (!folder_has(model->folder, UQFF_RESIDUAL))
        return true;
    const Source *source = folder_source(model->folder, UQFF_RESIDUAL, CONTENT_PARSED, &model->arena, err);
    return source && safetensors_add_file(residual, source, &model->arena, err);
}

/* Where the variant and the residual both have a tensor, the variant's wins. */
static bool add_residual(Model *model, Store *residual, Error *err)
{
    list_each (Array, array, &residual->arrays)
        array->is_taken = names_get(&model->by_name, array->name);
    return leftovers_refuse(residual, err) && model_add_rest(model, residual, err);
}

static bool open_uqff(Model *model, Location *location, const Variant *variant, Error *err)
{
    Shards shards = {0};
    Store residual = {0};
    list_each (const char, file, &variant->files) {
        const Source *source = folder_source(model->folder, file, CONTENT_PARSED, &model->arena, err);
        if (!source || !add_shard(&shards, source, &model->arena, err))
            return false;
    }
    if (!check_complete(model->folder, variant, &shards, err))
        return false;
    if (!location_config(location, &model->config, err) || !read_residual(model, &residual, err))
        return false;
    const bool has_layers =
        is_legacy(&shards) ? legacy_add_layers(model, &shards, &residual, err) : named_add_layers(model, &shards, err);
    if (!has_layers)
        return false;
    if (shards.store.metadata && json_object_update(model->metadata, shards.store.metadata))
        return fail_memory(err);
    model->dialect = DIALECT_UQFF;
    if (!add_residual(model, &residual, err) || !uqff_check_for_gguf_order(model, err))
        return false;
    const bool were_layers_counted = json_is_integer(json_member(variant->context, "layers"));
    return were_layers_counted || uqff_check_for_lost_shard(model, err);
}

const Format uqff_format = {
    .name = "uqff",
    .probe = probe,
    .open = open_uqff,
    .list_variants = uqff_list_variants,
    .check_variant = check_variant,
    .endings = {".uqff"},
};
