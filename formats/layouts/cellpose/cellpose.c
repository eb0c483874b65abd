/* Finds the manifest, whose file name is not known, and opens the model. */
#include "formats/layouts/cellpose/cellpose.h"

#include <string.h>

#include "base/text.h"
#include "formats/containers/safetensors.h"
#include "formats/layouts/symmetric/manifest.h"
#include "formats/layouts/symmetric/settle.h"

static const Signature signature = {
    .hints = {"\"schema_version\"", "\"replacements\"", "\"weights\"", "\"base_model\""},
    .proofs = {{"\"replacements\"", "\"quant_state\""}, {"\"replacements\"", "\"cpsam"}},
};

/* Skips the large files that many models have. */
static bool could_be_manifest(const char *name)
{
    return text_ends_with(name, ".json") && !text_ends_with(name, ".index.json") &&
           !text_starts_with(name, "tokenizer") && strcmp(name, "vocab.json");
}

static bool has_quantized_layer(const json_t *json)
{
    const json_t *replacements = json_object_get(json, "replacements");
    for (size_t i = 0; i < json_array_size(replacements); i++) {
        if (json_object_get(json_array_get(replacements, i), "quant_state"))
            return true;
    }
    return false;
}

static Probe sniff(ManifestSearch *search, const Folder *folder, const char *name, Manifest *manifest, Error *err)
{
    const Probe found = manifest_sniff(search, folder, name, manifest, err);
    if (found != PROBE_YES)
        return found;
    if (!has_quantized_layer(manifest->json))
        return PROBE_NO;
    if (json_get_object(manifest->json, "weights", err))
        return PROBE_YES;
    const char *path = folder_path_of(folder, name, manifest->arena, err);
    if (path)
        error_prefix_file(err, "%s", path);
    return PROBE_FAILED;
}

static bool describes_weights(const Manifest *manifest, const char *file)
{
    const json_t *weights = json_object_get(manifest->json, "weights");
    return json_string_is(json_object_get(weights, "file"), file);
}

/* With `weights`, only a manifest of that file counts. A broken manifest is reported unless there is a sound one. */
static Probe search_folder(ManifestSearch *search, const Folder *folder, const char *weights, Manifest *manifest,
                           Error *err)
{
    Probe result = PROBE_NO;
    list_each (const char, name, &folder->names) {
        if (!could_be_manifest(name))
            continue;
        Manifest other = {.arena = manifest->arena};
        Error cause;
        const Probe found = sniff(search, folder, name, &other, &cause);
        if (found == PROBE_FAILED && !error_is_lasting(&cause, err))
            return PROBE_FAILED;
        if (found == PROBE_FAILED && result == PROBE_NO && (!weights || text_ends_with(weights, ".safetensors"))) {
            *err = cause;
            result = PROBE_FAILED;
        }
        if (found != PROBE_YES || (weights && !describes_weights(&other, weights)))
            continue;
        if (result == PROBE_YES) {
            error_set_file(err, ERROR_MISUSE, "%s: both %s and %s are Cellpose manifests; name the one to mount",
                           folder->path, manifest->name, name);
            return PROBE_FAILED;
        }
        *manifest = other;
        result = PROBE_YES;
    }
    return result;
}

/* A JSON file that the user named is the manifest, or else stands for its folder. */
static Probe find_manifest(const Location *location, Manifest *manifest, Error *err)
{
    ManifestSearch search = {.signature = &signature};
    const char *file = location->file;
    if (!file || !text_ends_with(file, ".json"))
        return search_folder(&search, location->folder, file, manifest, err);
    const Probe found = sniff(&search, location->folder, file, manifest, err);
    return found == PROBE_NO ? search_folder(&search, location->folder, NULL, manifest, err) : found;
}

static Probe probe(Location *location, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    return find_manifest(location, &(Manifest){.arena = &scratch}, err);
}

static bool open_weights(Model *model, const json_t *manifest, const char *path, Store *store, Error *err)
{
    const json_t *weights = json_object_get(manifest, "weights");
    int64_t count;
    if (!matrix_expect_member(manifest, "schema_version", 1, err) ||
        !json_get_int(weights, "tensor_count", 0, INT64_MAX, &count, err))
        return fail_in_file(err, "%s", path);
    const Source *source = manifest_open_file(model, weights, path, CONTENT_PARSED, err);
    if (!source || !safetensors_add_file(store, source, &model->arena, err))
        return false;
    if (store->arrays.count == (uint64_t)count)
        return true;
    return fail_file(err, ERROR_DAMAGED,
                     "%s: it has %zu tensors; expected %" PRId64 ", the manifest's \"tensor_count\"", source->path,
                     store->arrays.count, count);
}

static bool add_tensors(Model *model, const json_t *manifest, const char *path, Error *err)
{
    Store store = {0};
    List matrices = {0};
    if (!open_weights(model, manifest, path, &store, err))
        return false;
    const json_t *replacements = json_object_get(manifest, "replacements");
    if (!cellpose_find_layers(replacements, path, &store, &matrices, &model->arena, err))
        return false;
    if (!settle_layouts(model, FAMILY_ROW_MAJOR, &matrices, err))
        return false;
    list_each (const SymmetricMatrix, matrix, &matrices) {
        if (!cellpose_add_matrix(model, matrix, err))
            return false;
    }
    return model_add_rest(model, &store, err);
}

static bool open_model(Model *model, Location *location, const Variant *variant, Error *err)
{
    static const char *const labels[] = {"base_model", "scheme", NULL};
    (void)variant;
    AUTO_ARENA Arena scratch = {0};
    Manifest manifest = {.arena = &scratch};
    const Probe found = find_manifest(location, &manifest, err);
    if (found == PROBE_FAILED)
        return false;
    if (found == PROBE_NO)
        return fail(err, "the manifest changed while it was read");
    const char *path = folder_path_of(location->folder, manifest.name, &scratch, err);
    if (!path || !add_tensors(model, manifest.json, path, err))
        return false;
    if (!manifest_keep_labels(model, manifest.json, labels, err))
        return false;
    /* A manifest named config.json describes the quantization, not the network. */
    model->config = NULL;
    if (!strcmp(manifest.name, "config.json"))
        return true;
    return location_config(location, &model->config, err);
}

const Format cellpose_format = {.name = "cellpose", .probe = probe, .open = open_model};
