/* Which files of a folder make up the model. Folders also hold second copies of the same tensors
 * (consolidated.safetensors, model.fp16.safetensors) and adapters, which must not be mixed in. */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "formats/containers/pytorch.h"
#include "formats/containers/safetensors.h"
#include "formats/discovery/pickles.h"
#include "formats/discovery/shard_names.h"
#include "formats/location.h"
#include "io/placeholder.h"

#define TAG "@(fp16|bf16|fp32|ema|non_ema)"
#define NUMBERED "-+([0-9])-of-+([0-9]).safetensors"
#define USUAL_NAMES "@(model|diffusion_pytorch_model)@(.safetensors|" NUMBERED ")"

/* The first pattern that any file matches decides. */
static const char *const preferred_files[] = {
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "model.safetensors",
    "diffusion_pytorch_model.safetensors",
    "model" NUMBERED,
    "*.safetensors.index.json",
    "*.safetensors.index.*.json",
    "@(model|diffusion_pytorch_model)." TAG "@(.safetensors|" NUMBERED ")",
};

static bool is_index(const char *name)
{
    return !fnmatch("*.safetensors.index*.json", name, 0);
}

static bool add_arrays(const Location *location, Store *store, const Source *source, Error *err)
{
    if (location->is_pickled)
        return pytorch_add_file(store, source, location->arena, err);
    return safetensors_add_file(store, source, location->arena, err);
}

/* Adds the file unless it is in the store already. */
static const Source *add_shard(Location *location, Store *store, const char *name, Error *err)
{
    const Source *source = names_get(&location->shards, name);
    if (source)
        return source;
    if (location->shards.count == LIMIT_SHARDS)
        return as_null(fail_file(err, ERROR_LIMIT, "%s: the model is past the limit of %d shards",
                                 location->folder->path, LIMIT_SHARDS));
    source = folder_source(location->folder, name, CONTENT_PARSED, location->arena, err);
    if (!source)
        return NULL;
    const char *kept_name = arena_printf(location->arena, err, "%s", name);
    if (!kept_name || !add_arrays(location, store, source, err))
        return NULL;
    if (!names_put(&location->shards, location->arena, kept_name, source, err))
        return NULL;
    return source;
}

static json_t *read_weight_map(const Location *location, const char *index_name, Arena *arena, Error *err)
{
    const json_t *index = folder_json(location->folder, index_name, arena, err);
    if (!index)
        return NULL;
    json_t *map = json_get_object(index, "weight_map", err);
    if (!map)
        return as_null(fail_in_file(err, "%s/%s", location->folder->path, index_name));
    return map;
}

/* A converter that writes as many shards as the original had gives them the same names. Its tensors are then all
 * there, in other places, or for the most part renamed. Any other gap means that a shard is not this model's. */
static bool check_places(Location *location, const Store *store, json_t *map, const char *index_name, Error *err)
{
    const char *tensor;
    bool is_stale = false;
    const char *first_absent = NULL;
    size_t absent_count = 0;
    json_t *file;
    json_object_foreach (map, tensor, file) {
        /* The store has the attributes of such a tensor, under longer names. */
        if (json_member(store->subclasses, tensor))
            continue;
        const Array *array = store_find(store, tensor, "");
        if (!array) {
            if (!first_absent)
                first_absent = tensor;
            absent_count++;
            is_stale = true;
        } else if (source_file(array->span.source) != names_get(&location->shards, json_string_value(file))) {
            is_stale = true;
        }
    }
    const size_t unlisted = store->arrays.count - (json_object_size(map) - absent_count);
    const bool is_renamed =
        2 * absent_count > json_object_size(map) && unlisted >= absent_count && json_object_size(map) > 1;
    if (first_absent && !is_renamed) {
        const Source *shard = names_get(&location->shards, json_string_value(json_object_get(map, first_absent)));
        return fail_file(err, ERROR_DAMAGED, "%s: tensor %s is missing, though %s puts it here", shard->path,
                         first_absent, index_name);
    }
    location->stale_index = is_stale ? index_name : NULL;
    return true;
}

static bool add_indexed(Location *location, Store *store, json_t *map, const char *index_name, Error *err)
{
    const json_t *value;
    const char *tensor;
    json_object_foreach (map, tensor, value) {
        const char *file = json_get_string(map, tensor, err);
        if (!file)
            return fail_in_file(err, "%s/%s", location->folder->path, index_name);
        if (!add_shard(location, store, file, err))
            return false;
    }
    if (!check_places(location, store, map, index_name, err))
        return false;
    if (!json_object_size(map))
        return fail_file(err, ERROR_DAMAGED, "%s/%s: \"weight_map\" is empty", location->folder->path, index_name);
    return true;
}

/* Adds one file, or without an index all the shards that its name counts. */
static bool add_with_siblings(Location *location, Store *store, const char *name, Error *err)
{
    const ShardName shard = shard_name_parse(name);
    if (!shard.count || names_get(&location->shards, name))
        return add_shard(location, store, name, err);
    /* Some writers begin with a shard 0. */
    for (unsigned long number = 0; number <= shard.count; number++) {
        const char *sibling = shard_name_sibling(&shard, number, location->arena, err);
        if (!sibling)
            return false;
        if ((number || folder_has(location->folder, sibling)) && !add_shard(location, store, sibling, err))
            return false;
    }
    return add_shard(location, store, name, err);
}

static bool map_lists(json_t *map, const char *file)
{
    const json_t *value;
    const char *tensor;
    json_object_foreach (map, tensor, value) {
        if (json_string_is(value, file))
            return true;
    }
    return false;
}

/* Nunchaku's older folders have a model in two files. Given the name of one, this returns the other's, or else NULL. */
static const char *other_nunchaku_half(const char *name)
{
    static const char quantized[] = "transformer_blocks.safetensors";
    static const char unquantized[] = "unquantized_layers.safetensors";
    if (!strcmp(name, quantized))
        return unquantized;
    if (!strcmp(name, unquantized))
        return quantized;
    return NULL;
}

/* A shard stands for its whole model, since the parts of one weight can be in different shards. */
static bool add_named(Location *location, Store *store, Error *err)
{
    list_each (const char, name, &location->folder->names) {
        const bool names_index = location->is_pickled ? pickles_is_index(name) : is_index(name);
        if (!names_index)
            continue;
        AUTO_ARENA Arena scratch = {0};
        json_t *map = read_weight_map(location, name, &scratch, err);
        if (!map)
            return false;
        if (map_lists(map, location->file))
            return add_indexed(location, store, map, name, err);
    }
    const char *other = other_nunchaku_half(location->file);
    if (other && folder_has(location->folder, other) && !add_shard(location, store, other, err))
        return false;
    return add_with_siblings(location, store, location->file, err);
}

/* Whether the file is "X.TAG.safetensors" beside "X.safetensors". */
static bool is_tagged_copy(const Folder *folder, const char *name)
{
    if (fnmatch("*." TAG ".safetensors", name, FNM_EXTMATCH))
        return false;
    const char *tag = memrchr(name, '.', strlen(name) - strlen(".safetensors"));
    char plain[512];
    if (snprintf(plain, sizeof plain, "%.*s.safetensors", (int)(tag - name), name) <= 0)
        return false;
    return folder_has(folder, plain);
}

/* The files that an index lists, and how many of them the folder lacks. */
typedef struct {
    NameTable files;
    size_t missing_files;
} IndexSurvey;

static bool survey_index(const Location *location, json_t *map, IndexSurvey *survey, Arena *arena, Error *err)
{
    const json_t *value;
    const char *tensor;
    json_object_foreach (map, tensor, value) {
        const char *file = json_string_value(value);
        if (!file || names_get(&survey->files, file))
            continue;
        if (!fnmatch("*.safetensors", file, FNM_PATHNAME) && !folder_has(location->folder, file))
            survey->missing_files++;
        if (!names_put(&survey->files, arena, file, file, err))
            return false;
    }
    return true;
}

/* Files under other names, as old uploads have them, must hold at least as many tensors as the index lists. */
static bool add_otherwise_named(Location *location, Store *store, const IndexSurvey *survey, Error *err)
{
    if (survey->missing_files != survey->files.count)
        return true;
    list_each (const char, name, &location->folder->names) {
        const bool is_candidate = !fnmatch("*model*.safetensors", name, 0) && !text_starts_with(name, "adapter");
        if (!is_candidate || is_tagged_copy(location->folder, name))
            continue;
        if (!add_with_siblings(location, store, name, err))
            return false;
    }
    return true;
}

/* Converters copy the original's index beside shards of their own. Without one of its files, any others that are named
 * as a whole model's stand in for it; if there are none, it is a download that has not finished. */
static bool add_indexed_unless_stale(Location *location, Store *store, const char *index_name, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    IndexSurvey survey = {0};
    json_t *map = read_weight_map(location, index_name, &scratch, err);
    if (!map || !survey_index(location, map, &survey, &scratch, err))
        return false;
    if (!survey.missing_files)
        return add_indexed(location, store, map, index_name, err);
    location->stale_index = index_name;
    list_each (const char, name, &location->folder->names) {
        if (!fnmatch(USUAL_NAMES, name, FNM_EXTMATCH) && !names_get(&survey.files, name))
            return add_with_siblings(location, store, name, err);
    }
    if (!add_otherwise_named(location, store, &survey, err))
        return false;
    if (store->arrays.count >= json_object_size(map))
        return true;
    return add_indexed(location, store, map, index_name, err);
}

static bool has_index_alone(const Folder *folder)
{
    list_each (const char, name, &folder->names) {
        if (!fnmatch(USUAL_NAMES, name, FNM_EXTMATCH))
            return false;
    }
    return folder_has(folder, preferred_files[0]);
}

static const char *find_preferred(const Folder *folder)
{
    for (size_t i = 0; i < COUNT_OF(preferred_files); i++) {
        list_each (const char, name, &folder->names) {
            if (!fnmatch(preferred_files[i], name, FNM_EXTMATCH))
                return name;
        }
    }
    return NULL;
}

bool location_loose_files(const Location *location, List *files, Arena *arena, Error *err)
{
    const Folder *folder = location->folder;
    if (find_preferred(folder))
        return true;
    list_each (const char, name, &folder->names) {
        if (!text_ends_with(name, ".safetensors") || is_tagged_copy(folder, name))
            continue;
        if (!list_push(files, arena, name, err))
            return false;
    }
    return true;
}

/* Where every safetensors file is part of the model, so is one that is still to come. */
static bool refuse_unfinished(const Folder *folder, Error *err)
{
    list_each (const char, name, &folder->names) {
        if (!fnmatch("*.safetensors" UNFINISHED_ENDING, name, FNM_EXTMATCH))
            return fail_file(err, ERROR_NOT_FOUND, "%s/%s: its download is unfinished", folder->path, name);
    }
    return true;
}

static bool add_from_folder(Location *location, Store *store, Error *err)
{
    const Folder *folder = location->folder;
    /* EXL2's converter copies the original's index, and writes none for its own files. */
    list_each (const char, name, &folder->names) {
        if (!fnmatch("output@(.safetensors|" NUMBERED ")", name, FNM_EXTMATCH) && has_index_alone(folder))
            return add_with_siblings(location, store, name, err);
    }
    const char *preferred = find_preferred(folder);
    if (preferred && is_index(preferred))
        return add_indexed_unless_stale(location, store, preferred, err);
    if (preferred)
        return add_with_siblings(location, store, preferred, err);
    List files = {0};
    if (!refuse_unfinished(folder, err) || !location_loose_files(location, &files, location->arena, err))
        return false;
    list_each (const char, name, &files) {
        if (!add_with_siblings(location, store, name, err))
            return false;
    }
    return true;
}

static bool add_pickles(Location *location, Store *store, const char *name, Error *err)
{
    if (!pickles_is_index(name)) {
        if (location->file == name)
            return add_named(location, store, err);
        return add_with_siblings(location, store, name, err);
    }
    AUTO_ARENA Arena scratch = {0};
    json_t *map = read_weight_map(location, name, &scratch, err);
    return map && add_indexed(location, store, map, name, err);
}

/* Sets `*chosen` to the file or index, or to NULL. */
static bool find_pickles(const Location *location, bool names_weights, const char **chosen, Error *err)
{
    bool is_named = location->file && (pickles_is_index(location->file) || pickles_is_name(location->file));
    if (names_weights && !is_named && !pytorch_sniff(location->source, &is_named, err))
        return false;
    *chosen = is_named ? location->file : NULL;
    if (is_named || names_weights || location->wants_no_weights)
        return true;
    return pickles_choose(location->folder, chosen, err);
}

static bool has_weights(const Folder *folder)
{
    list_each (const char, name, &folder->names) {
        if (is_index(name) || text_ends_with(name, ".safetensors"))
            return true;
    }
    return false;
}

static bool add_safetensors(Location *location, Store *store, bool names_weights, Error *err)
{
    if (location->file && is_index(location->file))
        return add_indexed_unless_stale(location, store, location->file, err);
    if (names_weights)
        return add_named(location, store, err);
    return add_from_folder(location, store, err);
}

bool location_store(Location *location, Store **store, Error *err)
{
    const char *file = location->file;
    const bool names_weights = file && !text_ends_with(file, ".json");
    *store = location->store;
    if (*store)
        return true;
    bool has_safetensors = names_weights ? text_ends_with(file, ".safetensors") : has_weights(location->folder);
    if (names_weights && !has_safetensors && !safetensors_sniff(location->source, &has_safetensors, err))
        return false;
    const char *pickles = NULL;
    const bool may_be_pickled = !has_safetensors || (file && pickles_is_index(file));
    if (may_be_pickled && !find_pickles(location, names_weights, &pickles, err))
        return false;
    if (!has_safetensors && !pickles)
        return true;
    location->is_pickled = pickles != NULL;

    Store *found = arena_new(location->arena, Store, err);
    if (!found)
        return false;
    const bool was_added =
        pickles ? add_pickles(location, found, pickles, err) : add_safetensors(location, found, names_weights, err);
    if (!was_added)
        return false;
    location->store = found;
    *store = found;
    return true;
}
