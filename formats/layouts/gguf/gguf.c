/* The GGUF format: one file, or the numbered parts of a split one, each of which is a whole GGUF file. */
#include "base/text.h"
#include "formats/layouts/gguf/rotation.h"
#include "formats/layouts/gguf/tensors.h"
#include "formats/layouts/gguf/variants.h"

/* What the parts that were read so far say about the number of tensors. */
typedef struct {
    int64_t announced; /* -1 if none has */
    uint64_t found;
} TensorCount;

/* If a file's name announces no other parts, neither may its metadata. */
static bool check_unsplit(const json_t *keys, Error *err)
{
    int64_t count;
    if (!json_get_int_or(keys, "split.count", 0, INT64_MAX, 0, &count, err))
        return false;
    if (count > 1)
        return fail(err,
                    "this is one of %" PRId64 " parts; expected a name like NAME-00001-of-%05" PRId64
                    ".gguf, by which the others are found",
                    count, count);
    return true;
}

static bool check_split_keys(const GgufHeader *header, const GgufFiles *files, unsigned index, TensorCount *tensors,
                             Error *err)
{
    const json_t *keys = header->metadata.shown;
    tensors->found += header->arrays.count;
    if (tensors->found > LIMIT_TENSORS)
        return fail_as(err, ERROR_LIMIT, "the model is past the limit of %" PRIu64 " tensors", LIMIT_TENSORS);
    if (files->part_count <= 1)
        return check_unsplit(keys, err);
    int64_t count;
    if (!json_get_int(keys, "split.count", files->part_count, files->part_count, &count, err))
        return false;
    int64_t number;
    if (!json_get_int(keys, "split.no", index, index, &number, err))
        return false;
    /* Every later part must repeat the number that the first announces. */
    const bool is_announced = tensors->announced >= 0;
    const int64_t least = is_announced ? tensors->announced : 0;
    const int64_t most = is_announced ? tensors->announced : INT32_MAX;
    return json_get_int(keys, "split.tensors.count", least, most, &tensors->announced, err);
}

static const GgufHeader *read_part(const Folder *folder, const GgufFiles *files, unsigned index, TensorCount *tensors,
                                   Arena *arena, Error *err)
{
    const char *name = gguf_part_name(files, index, arena, err);
    if (!name)
        return NULL;
    const Source *source = folder_source(folder, name, CONTENT_PARSED, arena, err);
    if (!source)
        return NULL;
    const GgufHeader *header = gguf_read_header(source, arena, err);
    if (!header)
        return NULL;
    if (!check_split_keys(header, files, index, tensors, err))
        return as_null(fail_in_file(err, "%s", source->path));
    return header;
}

static bool check_part_count(const GgufFiles *files, Error *err)
{
    if (files->part_count <= LIMIT_SHARDS)
        return true;
    return fail_as(err, ERROR_LIMIT, "%s: %u parts are past the limit of %d", files->first_seen, files->part_count,
                   LIMIT_SHARDS);
}

static bool check_tensor_count(const TensorCount *tensors, const GgufFiles *files, Error *err)
{
    if (tensors->announced < 0 || tensors->found == (uint64_t)tensors->announced)
        return true;
    return fail(err, "%s: the parts hold %" PRIu64 " tensors; expected %" PRId64 ", as split.tensors.count says",
                files->first_seen, tensors->found, tensors->announced);
}

static bool check_variant(Location *location, const Variant *variant, Error *err)
{
    const GgufFiles *files = variant->context;
    TensorCount tensors = {.announced = -1};
    bool has_read_all = true;
    if (!check_part_count(files, err))
        return false;
    for (unsigned i = 0; i < max_u64(files->part_count, 1); i++) {
        AUTO_ARENA Arena scratch = {0};
        const char *name = gguf_part_name(files, i, &scratch, err);
        if (!name)
            return false;
        const char *stored_name = folder_stored_name(location->folder, name, &scratch, err);
        if (!stored_name)
            return false;
        /* A part that is stored under another name is compressed, and its header may be costly to reach. */
        if (stored_name != name)
            has_read_all = false;
        else if (!read_part(location->folder, files, i, &tensors, &scratch, err))
            return false;
    }
    return !has_read_all || check_tensor_count(&tensors, files, err);
}

static bool warn_of_spare_room(Model *model, const Array *first_with_gap, Error *err)
{
    if (!first_with_gap)
        return true;
    return model_warn(model, err, "doubtful_type",
                      "%s: tensor %s has more room than its type needs; if a fork of ggml wrote other blocks "
                      "under that type's id, its values are wrong",
                      first_with_gap->span.source->path, first_with_gap->name);
}

static bool open_gguf(Model *model, Location *location, const Variant *variant, Error *err)
{
    const GgufFiles *files = variant->context;
    Arena *arena = &model->arena;
    TensorCount tensors = {.announced = -1};
    AUTO_ARENA Arena scratch = {0};
    Store store = {0};
    const GgufHeader *first = NULL;
    if (!check_part_count(files, err))
        return false;
    for (unsigned i = 0; !first || i < files->part_count; i++) {
        const GgufHeader *header = read_part(location->folder, files, i, &tensors, arena, err);
        if (!header || !gguf_add_arrays(&store, header, &scratch, err))
            return false;
        if (!warn_of_spare_room(model, header->first_with_gap, err))
            return false;
        if (!header->arrays.count && !list_push(&model->files_without_tensors, arena, header->source, err))
            return false;
        if (!first)
            first = header;
    }
    model->metadata = first->metadata.shown;
    model->config = NULL; /* a config.json beside a GGUF file is often a stub, or another model's */
    model->has_foreign_names = true;
    model->dialect = DIALECT_GGUF;
    model->dialect_context = &first->metadata;
    if (!check_tensor_count(&tensors, files, err) || !gguf_add_tensors(model, &store, &first->metadata, err))
        return false;
    return gguf_read_rotations(model, &first->metadata, err);
}

static Probe probe_file(Location *location, Error *err)
{
    if (text_ends_with(location->file, ".gguf"))
        return PROBE_YES;
    bool is_gguf;
    if (!gguf_sniff(location->source, &is_gguf, err))
        return PROBE_FAILED;
    return is_gguf ? PROBE_YES : PROBE_NO;
}

static Probe probe(Location *location, Error *err)
{
    if (location->file)
        return probe_file(location, err);
    /* GGUF files beside a model's own weights are conversions of it, and those below a pipeline are components. */
    const Folder *folder = location->folder;
    const bool has_other_model = folder_find_suffix(folder, ".safetensors") || folder_has(folder, "model_index.json");
    if (has_other_model && !location->variant)
        return PROBE_NO;
    AUTO_ARENA Arena scratch = {0};
    List variants = {0};
    if (!gguf_list_variants(&(Location){.arena = &scratch, .folder = folder}, &variants, err))
        return PROBE_FAILED;
    return variants.count ? PROBE_YES : PROBE_NO;
}

const Format gguf_format = {
    .name = "gguf",
    .probe = probe,
    .open = open_gguf,
    .list_variants = gguf_list_variants,
    .check_variant = check_variant,
    .endings = {".gguf"},
};
