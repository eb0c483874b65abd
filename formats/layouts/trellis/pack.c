/* The manifest of one pack: {schema, version, shards: [{file, bytes, sha256}], tensors: {name: entry}}. */
#include <stdio.h>
#include <string.h>

#include "formats/layouts/symmetric/manifest.h"
#include "formats/layouts/symmetric/settle.h"
#include "formats/layouts/trellis/trellis.h"

typedef struct {
    Model *model;
    const char *path;
    List shards;      /* of Source */
    NamedSpan *spans; /* room for two for each tensor */
    size_t span_count;
    List arrays, matrices;
} Pack;

static bool open_shards(Pack *pack, const json_t *shards, Error *err)
{
    Arena *arena = &pack->model->arena;
    NameTable seen = {0};
    if (json_array_size(shards) > LIMIT_SHARDS)
        return fail_file(err, ERROR_LIMIT, "%s: %zu shards are past the limit of %d", pack->path,
                         json_array_size(shards), LIMIT_SHARDS);
    for (size_t i = 0; i < json_array_size(shards); i++) {
        const char *where = arena_printf(arena, err, "%s: shard %zu", pack->path, i);
        if (!where)
            return false;
        const Source *source = manifest_open_file(pack->model, json_array_get(shards, i), where, CONTENT_OPAQUE, err);
        if (!source)
            return false;
        if (names_get(&seen, source->path))
            return fail_file(err, ERROR_DAMAGED, "%s is a duplicate: %s is listed twice", where, source->path);
        if (!list_push(&pack->shards, arena, source, err) || !names_put(&seen, arena, source->path, source, err))
            return false;
    }
    return true;
}

/* An unknown key could announce another layout. `known` ends with NULL. */
static bool refuse_unknown_keys(json_t *object, const char *const *known, Error *err)
{
    const char *key;
    const json_t *value;
    json_object_foreach (object, key, value) {
        const char *const *match = known;
        while (*match && strcmp(*match, key))
            match++;
        if (!*match)
            return fail_as(err, ERROR_UNSUPPORTED, "the key \"%.80s\" is unknown, and could change what the bytes mean",
                           key);
    }
    return true;
}

static bool parse_range(Pack *pack, const json_t *entry, const char *key, uint64_t bytes, NamedSpan *out, Error *err)
{
    static const char *const keys[] = {"shard", "offset", "bytes", NULL};
    json_t *range = json_get_object(entry, key, err);
    int64_t shard;
    int64_t offset;
    if (!range)
        return false;
    if (!pack->shards.count)
        return fail(err, "%s: the pack has no shards", key);
    if (!refuse_unknown_keys(range, keys, err))
        return fail_in(err, "%s", key);
    if (!json_get_int(range, "shard", 0, (int64_t)pack->shards.count - 1, &shard, err))
        return fail_in(err, "%s", key);
    if (!json_get_int(range, "offset", 0, INT64_MAX, &offset, err) || !matrix_expect_member(range, "bytes", bytes, err))
        return fail_in(err, "%s", key);
    out->span = (Span){.source = pack->shards.items[shard], .offset = (uint64_t)offset, .bytes = bytes};
    pack->spans[pack->span_count++] = *out;
    return true;
}

static bool parse_raw(Pack *pack, const char *name, json_t *entry, Error *err)
{
    static const char *const keys[] = {"shape", "encoding", "dtype", "data", NULL};
    Array *array = arena_new(&pack->model->arena, Array, err);
    if (!array)
        return false;
    if (!refuse_unknown_keys(entry, keys, err) || !shape_from_json(entry, "shape", &array->shape, err))
        return false;
    /* The float types come first among the element types, and the new array has the first of them. */
    const json_t *dtype = json_object_get(entry, "dtype");
    while (!json_string_is(dtype, element_traits[array->type].encoding)) {
        array->type++;
        if (!(TYPES_FLOAT & TYPE_BIT(array->type)))
            return json_unexpected(entry, "dtype", "f16, f32 or bf16", err);
    }
    NamedSpan data = {.name = name};
    const uint64_t bytes = size_mul(shape_elements(&array->shape), element_traits[array->type].bytes);
    if (!parse_range(pack, entry, "data", bytes, &data, err))
        return false;
    array->name = name;
    array->span = data.span;
    return list_push(&pack->arrays, &pack->model->arena, array, err);
}

/* Reads the step of one axis, and its padded size. */
static bool parse_padding(const json_t *entry, const char *step_key, const char *padded_key, uint64_t size,
                          uint64_t *step, uint64_t *padded, Error *err)
{
    char expected[64];
    if (!json_get_int(entry, step_key, 1, LIMIT_ELEMENTS, (int64_t *)step, err) ||
        !json_get_int(entry, padded_key, (int64_t)size, LIMIT_ELEMENTS, (int64_t *)padded, err))
        return false;
    if (*padded % *step == 0)
        return true;
    snprintf(expected, sizeof expected, "a multiple of \"%s\", %" PRIu64, step_key, *step);
    return json_unexpected(entry, padded_key, expected, err);
}

static bool parse_geometry(SymmetricMatrix *matrix, const json_t *entry, Error *err)
{
    const json_int_t bits = json_integer_value(json_object_get(entry, "bits"));
    uint64_t padded_columns;
    if (bits != 8 && bits != 4)
        return json_unexpected(entry, "bits", "8 or 4", err);
    if (!matrix_parse_shape(matrix, entry, "shape", err))
        return false;
    if (!matrix_expect_member(entry, "rows", matrix->rows, err) ||
        !matrix_expect_member(entry, "columns", matrix->columns, err))
        return false;
    if (!parse_padding(entry, "output_tile", "padded_rows", matrix->rows, &matrix->tile, &matrix->padded_rows, err))
        return false;
    if (!parse_padding(entry, "group_size", "padded_columns", matrix->columns, &matrix->group_size, &padded_columns,
                       err))
        return false;
    matrix->bits = (unsigned)bits;
    matrix->groups = padded_columns / matrix->group_size;
    const uint64_t codes = matrix_stored_codes(matrix);
    if (codes > LIMIT_ELEMENTS)
        return fail_as(err, ERROR_LIMIT, "with its padding it is past the limit of %" PRIu64 " elements",
                       LIMIT_ELEMENTS);
    if (codes * matrix->bits % 8)
        return fail(err, "its %" PRIu64 " codes of 4 bits are not whole bytes", codes);
    return true;
}

static bool parse_quantized(Pack *pack, const char *name, json_t *entry, Error *err)
{
    static const char *const keys[] = {"shape",   "encoding",    "bits",           "group_size", "output_tile", "rows",
                                       "columns", "padded_rows", "padded_columns", "data",       "scales",      NULL};
    SymmetricMatrix *matrix = arena_new(&pack->model->arena, SymmetricMatrix, err);
    if (!matrix)
        return false;
    if (!refuse_unknown_keys(entry, keys, err) || !parse_geometry(matrix, entry, err))
        return false;
    NamedSpan data = {.name = name};
    NamedSpan scales = {.name = name};
    const uint64_t code_bytes = matrix_stored_codes(matrix) * matrix->bits / 8;
    const uint64_t scale_bytes = sizeof(uint16_t) * matrix->padded_rows * matrix->groups;
    if (!parse_range(pack, entry, "data", code_bytes, &data, err) ||
        !parse_range(pack, entry, "scales", scale_bytes, &scales, err))
        return false;
    matrix->name = name;
    matrix->codes = data.span;
    matrix->scales = (Array){
        .name = name,
        .type = TYPE_F16,
        .shape = SHAPE(matrix->padded_rows, matrix->groups),
        .span = scales.span,
    };
    return list_push(&pack->matrices, &pack->model->arena, matrix, err);
}

static bool parse_tensor(Pack *pack, const char *key, json_t *entry, Error *err)
{
    const char *name = arena_copy(&pack->model->arena, key, strlen(key) + 1, err);
    const json_t *encoding = json_object_get(entry, "encoding");
    if (!name)
        return false;
    if (json_string_is(encoding, "raw"))
        return parse_raw(pack, name, entry, err);
    if (json_string_is(encoding, "symmetric-quantized"))
        return parse_quantized(pack, name, entry, err);
    return json_unsupported(entry, "encoding", "raw or symmetric-quantized", err);
}

static bool parse_tensors(Pack *pack, json_t *tensors, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const char *name;
    json_t *entry;
    pack->spans = arena_array(&scratch, 2 * json_object_size(tensors), sizeof *pack->spans, err);
    if (!pack->spans)
        return false;
    json_object_foreach (tensors, name, entry) {
        if (!parse_tensor(pack, name, entry, err))
            return fail_in_file(err, "%s: tensor %s", pack->path, name);
    }
    return spans_check(pack->spans, pack->span_count, err);
}

static bool check_schema(const json_t *manifest, Error *err)
{
    if (!json_string_is(json_object_get(manifest, "schema"), TRELLIS_SCHEMA))
        return json_unsupported(manifest, "schema", TRELLIS_SCHEMA, err);
    if (!matrix_expect_member(manifest, "version", 1, err))
        return false;
    return json_get_array(manifest, "shards", err) && json_get_object(manifest, "tensors", err);
}

bool trellis_open_pack(Model *model, const json_t *manifest, const char *path, Error *err)
{
    static const char *const labels[] = {"stage", "upstreamRevision", NULL};
    Pack pack = {.model = model, .path = path};
    if (!check_schema(manifest, err))
        return fail_in_file(err, "%s", path);
    if (!open_shards(&pack, json_object_get(manifest, "shards"), err))
        return false;
    if (!parse_tensors(&pack, json_object_get(manifest, "tensors"), err))
        return false;
    if (!settle_layouts(model, FAMILY_TILED, &pack.matrices, err))
        return false;
    list_each (Array, array, &pack.arrays) {
        if (!model_add_array(model, array, array->name, err))
            return false;
    }
    list_each (const SymmetricMatrix, matrix, &pack.matrices) {
        if (!trellis_add_matrix(model, matrix, err))
            return false;
    }
    return manifest_keep_labels(model, manifest, labels, err);
}
