/* The GGUF format: one file, or the numbered parts of a split one, each of which is a whole GGUF file. */
#include "base/text.h"
#include "formats/layouts/gguf/rotation.h"
#include "formats/layouts/gguf/tensors.h"
#include "formats/layouts/gguf/variants.h"

/* What the parts that were read so far say about the number of tensors. */
typedef struct {
    int64_t announced; /* -1 if none has */
    uint64_t found;
} Tally;

static bool check_split_keys(const GgufHeader *header, const GgufFiles *files, unsigned index, Tally *tally, Error *err)
{
    const json_t *keys = header->metadata.shown;
    int64_t count;
    int64_t number;
    tally->found += header->arrays.count;
    if (tally->found > LIMIT_TENSORS)
        return fail_as(err, ERROR_LIMIT, "the model is past the limit of %" PRIu64 " tensors", LIMIT_TENSORS);
    if (files->part_count <= 1)
        return json_get_int_or(keys, "split.count", 0, INT64_MAX, 0, &count, err) &&
               (count <= 1 || fail(err,
                                   "this is one of %" PRId64 " parts; expected a name like NAME-00001-of-%05" PRId64
                                   ".gguf, by which the others are found",
                                   count, count));
    const bool is_announced = tally->announced >= 0;
    return json_get_int(keys, "split.count", files->part_count, files->part_count, &count, err) &&
           json_get_int(keys, "split.no", index, index, &number, err) &&
           json_get_int(keys, "split.tensors.count", is_announced ? tally->announced : 0,
                        is_announced ? tally->announced : INT32_MAX, &tally->announced, err);
}

static const GgufHeader *read_part(const Folder *folder, const GgufFiles *files, unsigned index, Tally *tally,
                                   Arena *arena, Error *err)
{
    const char *name = gguf_part_name(files, index, arena, err);
    const Source *source = name ? folder_source(folder, name, CONTENT_PARSED, arena, err) : NULL;
    const GgufHeader *header = source ? gguf_read_header(source, arena, err) : NULL;
    if (header && !check_split_keys(header, files, index, tally, err))
        return as_null(fail_in_file(err, "%s", source->path));
    return header;
}

static bool check_part_count(const GgufFiles *files, Error *err)
{
    return files->part_count <= LIMIT_SHARDS || fail_as(err, ERROR_LIMIT, "%s: %u parts are past the limit of %d",
                                                        files->first_seen, files->part_count, LIMIT_SHARDS);
}

static bool check_tally(const Tally *tally, const GgufFiles *files, Error *err)
{
    return tally->announced < 0 || tally->found == (uint64_t)tally->announced ||
           fail(err, "%s: the parts hold %" PRIu64 " tensors; expected %" PRId64 ", as split.tensors.count says",
                files->first_seen, tally->found, tally->announced);
}

static bool check_variant(Location *location, const Variant *variant, Error *err)
{
    const GgufFiles *files = variant->context;
    Tally tally = {.announced = -1};
    bool has_read_all = true;
    if (!check_part_count(files, err))
        return false;
    for (unsigned i = 0; i < max_u64(files->part_count, 1); i++) {
        AUTO_ARENA Arena scratch = {0};
        const char *name = gguf_part_name(files, i, &scratch, err);
        const char *stored_name = name ? folder_stored_name(location->folder, name, &scratch, err) : NULL;
        if (stored_name && stored_name != name)
            has_read_all = false;
        else if (!stored_name || !read_part(location->folder, files, i, &tally, &scratch, err))
            return false;
    }
    return !has_read_all || check_tally(&tally, files, err);
}

static bool warn_of_spare_room(Model *model, const Array *roomy, Error *err)
{
    return !roomy || model_warn(model, err, "doubtful_type",
                                "%s: tensor %s has more room than its type needs; if a fork of ggml wrote other blocks "
                                "under that type's id, its values are wrong",
                                roomy->span.source->path, roomy->name);
}

static bool open_gguf(Model *model, Location *location, const Variant *variant, Error *err)
{
    const GgufFiles *files = variant->context;
    Arena *arena = &model->arena;
    Tally tally = {.announced = -1};
    AUTO_ARENA Arena scratch = {0};
    Store store = {0};
    const GgufHeader *first = NULL;
    if (!check_part_count(files, err))
        return false;
    for (unsigned i = 0; !first || i < files->part_count; i++) {
        const GgufHeader *header = read_part(location->folder, files, i, &tally, arena, err);
        if (!header || !gguf_add_arrays(&store, header, &scratch, err) ||
            !warn_of_spare_room(model, header->roomy, err))
            return false;
        if (!header->arrays.count && !list_push(&model->files_without_tensors, arena, header->source, err))
            return false;
        first = first ? first : header;
    }
    model->metadata = first->metadata.shown;
    model->config = NULL; /* a config.json beside a GGUF file is often a stub, or another model's */
    model->has_foreign_names = true;
    model->dialect = DIALECT_GGUF;
    model->dialect_context = &first->metadata;
    if (!check_tally(&tally, files, err) || !gguf_add_tensors(model, &store, &first->metadata, err))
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

const Format gguf_format = {"gguf", probe, open_gguf, gguf_list_variants, check_variant, {".gguf"}};
