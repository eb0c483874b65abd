/* Finds packs: the folder is one, or it has them in subfolders, which become components. */
#include "formats/layouts/trellis/trellis.h"

#include <string.h>

#include "base/text.h"
#include "formats/layouts/symmetric/manifest.h"

enum { MAX_PACK_DEPTH = 4, MAX_ENTRIES_SEARCHED = 20000, UNLISTED_ENTRIES = 1000 };

static const Signature signature = {
    .hints = {TRELLIS_SCHEMA, "\"shards\"", "\"tensors\""},
    .proofs = {{"\"schema\"", "\"" TRELLIS_SCHEMA}, {"\"symmetric-quantized\"", "\"output_tile\""}},
};

/* Beside a first shard, manifest.json belongs to a pack, however damaged it is. */
static bool is_named_as_pack(const Folder *folder)
{
    return folder_has(folder, "manifest.json") && folder_has(folder, "stage-000.bin");
}

static Probe sniff(ManifestSearch *search, const Folder *folder, const char *name, Manifest *manifest, Error *err)
{
    const bool is_certain = !strcmp(name, "manifest.json") && is_named_as_pack(folder);
    search->signature = is_certain ? NULL : &signature;
    if (!folder_has(folder, name))
        return PROBE_NO;
    const Probe found = manifest_sniff(search, folder, name, manifest, err);
    if (found != PROBE_YES || is_certain)
        return found;
    if (json_string_is(json_object_get(manifest->json, "schema"), TRELLIS_SCHEMA))
        return PROBE_YES;
    const bool has_pack_keys = json_member(manifest->json, "shards") && json_member(manifest->json, "tensors");
    return has_pack_keys ? PROBE_YES : PROBE_NO;
}

static bool lists_shard(const json_t *manifest, const char *file)
{
    const json_t *shards = json_object_get(manifest, "shards");
    for (size_t i = 0; i < json_array_size(shards); i++) {
        if (json_string_is(json_object_get(json_array_get(shards, i), "file"), file))
            return true;
    }
    return false;
}

/* A file that the user named must be the manifest, under any name, or one of its shards. */
static Probe find_manifest(const Location *location, Manifest *manifest, Error *err)
{
    ManifestSearch search = {0};
    const char *file = location->file;
    if (file && text_ends_with(file, ".json"))
        return sniff(&search, location->folder, file, manifest, err);
    const Probe found = sniff(&search, location->folder, "manifest.json", manifest, err);
    if (!file || found == PROBE_NO)
        return found;
    /* A broken manifest lists nothing, so then only the file's name can tell. */
    const bool is_shard = found == PROBE_YES ? lists_shard(manifest->json, file) : text_ends_with(file, ".bin");
    return is_shard ? found : PROBE_NO;
}

static bool has_other_weights(const Folder *folder)
{
    static const char *const endings[] = {".index.json", "model_index.json", "pytorch_model.bin", ".pt", ".pth",
                                          ".ckpt"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        if (folder_find_suffix(folder, endings[i]))
            return true;
    }
    return format_may_be_in(folder);
}

typedef struct {
    ManifestSearch manifests;
    uint64_t entries;
} PackSearch;

/* Tells whether the entry is a pack, even a broken one, or has one below it. A symlink may be a pack but is not
 * searched, so loops end at once. `depth` is the entry's. */
static Probe find_pack(PackSearch *search, const Folder *parent, const char *name, unsigned depth, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    Entry entry = {0};
    if (search->entries <= MAX_ENTRIES_SEARCHED && !folder_look_up(parent, name, &entry, err))
        return PROBE_FAILED;
    if (!entry.is_folder)
        return PROBE_NO;
    const Folder *folder = folder_enter(parent, name, &scratch, err);
    /* A folder that cannot be listed may have been too large. */
    search->entries += folder ? folder->names.count + 1 : UNLISTED_ENTRIES;
    if (!folder)
        return error_is_transient(err) ? PROBE_FAILED : PROBE_NO;
    if (is_named_as_pack(folder))
        return PROBE_YES;
    Probe found = sniff(&search->manifests, folder, "manifest.json", &(Manifest){.arena = &scratch}, err);
    if (found == PROBE_FAILED && error_is_transient(err))
        return PROBE_FAILED;
    if (found != PROBE_NO)
        return PROBE_YES;
    if (depth >= MAX_PACK_DEPTH || entry.is_link || has_other_weights(folder))
        return PROBE_NO;
    for (size_t i = 0; found == PROBE_NO && i < folder->names.count; i++)
        found = find_pack(search, folder, folder->names.items[i], depth + 1, err);
    return found;
}

static Probe probe(Location *location, Error *err)
{
    if (!location->file && is_named_as_pack(location->folder))
        return PROBE_YES;
    AUTO_ARENA Arena scratch = {0};
    Probe found = find_manifest(location, &(Manifest){.arena = &scratch}, err);
    if (found != PROBE_NO)
        return found;
    if ((location->file && strcmp(location->file, "catalog.json")) || has_other_weights(location->folder))
        return PROBE_NO;
    PackSearch search = {0};
    for (size_t i = 0; found == PROBE_NO && i < location->folder->names.count; i++)
        found = find_pack(&search, location->folder, location->folder->names.items[i], location->depth + 1, err);
    return found;
}

static bool open_components(Model *model, const Location *location, Error *err)
{
    PackSearch search = {0};
    list_each (const char, name, &location->folder->names) {
        const Probe found = find_pack(&search, location->folder, name, location->depth + 1, err);
        if (found == PROBE_FAILED)
            return false;
        if (found == PROBE_YES && !format_open_component(model, location, name, err))
            return false;
    }
    if (search.entries <= MAX_ENTRIES_SEARCHED)
        return true;
    return fail_file(err, ERROR_LIMIT,
                     "%s: the search for packs is past the limit of %d entries; mount the packs one by one",
                     location->folder->path, MAX_ENTRIES_SEARCHED);
}

static bool open_packs(Model *model, Location *location, const Variant *variant, Error *err)
{
    (void)variant;
    AUTO_ARENA Arena scratch = {0};
    Manifest manifest = {.arena = &scratch};
    const Probe found = find_manifest(location, &manifest, err);
    if (found == PROBE_FAILED)
        return false;
    if (found == PROBE_NO)
        return open_components(model, location, err);
    const char *path = folder_path_of(location->folder, manifest.name, &scratch, err);
    if (!path || !trellis_open_pack(model, manifest.json, path, err))
        return false;
    return location_config(location, &model->config, err);
}

const Format trellis_format = {.name = "trellis", .probe = probe, .open = open_packs};
