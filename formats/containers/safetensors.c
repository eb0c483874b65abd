/* A safetensors file: u64 N, N bytes of JSON that map each name to {dtype, shape, data_offsets}, then the data. */
#include "formats/containers/safetensors.h"

#include <string.h>

#include "base/scope.h"

enum { LENGTH_BYTES = 8 };

bool safetensors_sniff(const Source *source, bool *is_safetensors, Error *err)
{
    struct __attribute__((packed)) {
        uint64_t length;
        char first;
    } head = {0};
    const bool was_read = source_read(source, 0, &head, min_u64(source->size, sizeof head), err);
    *is_safetensors = head.length >= 2 && head.length < GIB && head.first == '{';
    return was_read;
}

static json_t *read_header(const Source *source, uint64_t *data_start, Error *err)
{
    uint64_t length;
    if (!source_read(source, 0, &length, LENGTH_BYTES, err))
        return NULL;
    if (length > LIMIT_JSON_BYTES)
        return as_null(fail_file(err, ERROR_LIMIT,
                                 "%s: not a safetensors file: its header would have %" PRIu64
                                 " bytes, past the limit of %" PRIu64,
                                 source->path, length, LIMIT_JSON_BYTES));
    *data_start = LENGTH_BYTES + length;
    if (*data_start > source->size)
        return as_null(fail_file(err, ERROR_DAMAGED,
                                 "%s: the file is truncated: it has %" PRIu64 " bytes; its header alone needs %" PRIu64,
                                 source->path, source->size, *data_start));
    AUTO_FREE char *text = malloc(length + 1);
    if (!text)
        return as_null(fail_memory(err));
    if (!source_read(source, LENGTH_BYTES, text, length, err))
        return NULL;
    json_t *header = json_parse(text, length, JSON_UNIQUE_KEYS, err);
    if (!header)
        return as_null(fail_in_file(err, "%s: safetensors header", source->path));
    return header;
}

static bool parse_entry(Array *array, const json_t *entry, uint64_t data_start, Arena *arena, Error *err)
{
    const char *dtype = json_get_string(entry, "dtype", err);
    if (!dtype || !shape_from_json(entry, "shape", &array->shape, err))
        return false;
    int64_t offsets[2];
    if (!json_get_ints(entry, "data_offsets", 0, INT64_MAX, 2, offsets, err))
        return false;
    if (offsets[1] < offsets[0])
        return json_unexpected(entry, "data_offsets", "a begin that is not after the end", err);
    array->span.offset = data_start + (uint64_t)offsets[0];
    array->span.bytes = (uint64_t)(offsets[1] - offsets[0]);
    array->type = element_type_named(dtype);
    if (array->type == TYPE_UNKNOWN) {
        array->unknown_type = arena_printf(arena, err, "%.64s", dtype);
        return array->unknown_type != NULL;
    }

    const uint64_t expected = size_mul(shape_elements(&array->shape), element_traits[array->type].bytes);
    if (expected == UINT64_MAX)
        return fail(err, "the size of shape %s overflows", shape_text(&array->shape).text);
    if (array->span.bytes != expected)
        return fail(err, "it has %" PRIu64 " bytes; expected %" PRIu64 " for %s of shape %s", array->span.bytes,
                    expected, dtype, shape_text(&array->shape).text);
    return true;
}

/* The arrays must fill the file exactly. */
static bool check_coverage(const Source *source, uint64_t data_start, void *const *arrays, size_t count, Error *err)
{
    AUTO_FREE NamedSpan *spans = malloc((count + 1) * sizeof *spans);
    if (!spans)
        return fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        const Array *array = arrays[i];
        spans[i] = (NamedSpan){.name = array->name, .span = array->span};
    }
    if (!spans_check(spans, count, err))
        return false;
    uint64_t end = data_start;
    for (size_t i = 0; i < count; i++) {
        if (spans[i].span.offset != end)
            return fail_file(err, ERROR_DAMAGED,
                             "%s: tensor %s begins at byte %" PRIu64 "; expected %" PRIu64 ", with no gap or overlap",
                             source->path, spans[i].name, spans[i].span.offset, end);
        end += spans[i].span.bytes;
    }
    if (end != source->size)
        return fail_file(err, ERROR_DAMAGED, "%s: the file has %" PRIu64 " bytes, but its tensors end at %" PRIu64,
                         source->path, source->size, end);
    return true;
}

static bool keep_metadata(Store *store, const json_t *header, Arena *arena, Error *err)
{
    json_t *metadata = json_member(header, "__metadata__");
    json_t *value;
    const char *key;
    if (!metadata)
        return true;
    if (!json_get_object(header, "__metadata__", err))
        return false;
    json_object_foreach (metadata, key, value) {
        if (!json_get_string(metadata, key, err))
            return fail_in(err, "__metadata__");
    }
    if (!store->metadata)
        store->metadata = metadata;
    return list_push(&store->every_metadata, arena, json_keep(arena, json_incref(metadata), err), err);
}

bool safetensors_add_file(Store *store, const Source *source, Arena *arena, Error *err)
{
    uint64_t data_start;
    AUTO_JSON json_t *header = read_header(source, &data_start, err);
    if (!header)
        return false;
    if (!json_is_object(header))
        return fail_file(err, ERROR_DAMAGED, "%s: the safetensors header is an array; expected an object",
                         source->path);
    if (!keep_metadata(store, header, arena, err))
        return fail_in_file(err, "%s", source->path);

    const size_t first = store->arrays.count;
    const char *name;
    const json_t *entry;
    json_object_foreach (header, name, entry) {
        if (!strcmp(name, "__metadata__"))
            continue;
        Array *array = arena_new(arena, Array, err);
        if (!array)
            return false;
        array->name = arena_copy(arena, name, strlen(name) + 1, err);
        if (!array->name)
            return false;
        array->span.source = source;
        if (!parse_entry(array, entry, data_start, arena, err))
            return array_blame(array, err);
        if (!store_add(store, array, arena, err))
            return false;
    }
    const size_t count = store->arrays.count - first;
    return check_coverage(source, data_start, count ? store->arrays.items + first : NULL, count, err);
}
