/* The data is raw bytes, a range of another file, or a repeated field with a number for each element. */
#include "formats/containers/onnx_tensor.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* These are the field numbers of TensorProto, and of an entry in its external data. */
enum { DIMS = 1, DATA_TYPE, FLOATS = 4, INT32S, INT64S = 7, NAME, RAW, DOUBLES, UINT64S, EXTERNAL = 13, LOCATION };
enum { ENTRY_KEY = 1, ENTRY_VALUE };

enum { LOCATION_EXTERNAL = 1 };
enum { ONNX_UINT4 = 21, ONNX_INT4 };
enum { NUMBERS_BETWEEN_MARKS = 4096 };

const char onnx_int4[] = "INT4";
const char onnx_uint4[] = "UINT4";

static const ElementType types[ONNX_UINT4] = {
    TYPE_UNKNOWN, TYPE_F32,     TYPE_U8,   TYPE_I8,   TYPE_U16,      TYPE_I16,  TYPE_I32,
    TYPE_I64,     TYPE_UNKNOWN, TYPE_BOOL, TYPE_F16,  TYPE_F64,      TYPE_U32,  TYPE_U64,
    TYPE_UNKNOWN, TYPE_UNKNOWN, TYPE_BF16, TYPE_E4M3, TYPE_E4M3FNUZ, TYPE_E5M2, TYPE_E5M2FNUZ,
};

/* A view of a repeated field as raw bytes. Its numbers vary in length, so a read starts from a mark: a place
 * that was saved when the file was opened. */
typedef struct {
    Source source;
    Span file;
    uint64_t width;
    const ProtobufNumbers *marks;
} RepeatedView;

static bool read_repeated(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    const RepeatedView *view = (const RepeatedView *)source;
    AUTO_CURSOR Cursor cursor = {.span = view->file, .err = err};
    const uint64_t mark = offset / view->width / NUMBERS_BETWEEN_MARKS;
    ProtobufNumbers numbers = view->marks[mark];
    uint64_t at = mark * NUMBERS_BETWEEN_MARKS * view->width;
    while (at < offset + bytes) {
        uint64_t value;
        if (!protobuf_next_number(&cursor, &numbers, &value))
            return cursor_reject(&cursor, ERROR_IO, "it has changed since it was opened");
        for (uint64_t i = 0; i < view->width; i++) {
            if (at >= offset && at < offset + bytes)
                ((uint8_t *)out)[at - offset] = (uint8_t)value;
            at++;
            value >>= 8;
        }
    }
    return true;
}

static bool wrong_size(const Array *array, uint64_t found, uint64_t expected, Error *err)
{
    return fail(err, "it has %" PRIu64 " bytes; expected %" PRIu64 " for its shape, %s", found, expected,
                shape_text(&array->shape).text);
}

/* Each element type has its numbers in one of five repeated fields. */
static ProtobufNumbers numbers_of(ProtobufField message, ElementType type)
{
    switch (type) {
    case TYPE_F32:
        return protobuf_numbers(message, FLOATS, WIRE_4_BYTES);
    case TYPE_F64:
        return protobuf_numbers(message, DOUBLES, WIRE_8_BYTES);
    case TYPE_I64:
        return protobuf_numbers(message, INT64S, WIRE_VARINT);
    case TYPE_U32:
    case TYPE_U64:
        return protobuf_numbers(message, UINT64S, WIRE_VARINT);
    default:
        return protobuf_numbers(message, INT32S, WIRE_VARINT);
    }
}

static bool place_repeated(const OnnxFile *file, ProtobufField message, Array *array, uint64_t bytes)
{
    Cursor *cursor = file->cursor;
    const uint64_t width = max_u64(element_traits[array->type].bytes, 1);
    const uint64_t count = bytes / width;
    ProtobufNumbers numbers = numbers_of(message, array->type);
    const uint64_t mark_count = min_u64(count, message.limit - message.next) / NUMBERS_BETWEEN_MARKS + 1;
    ProtobufNumbers *marks = arena_array(file->arena, mark_count, sizeof *marks, cursor->err);
    if (!marks)
        return false;
    marks[0] = numbers;
    uint64_t found = 0;
    uint64_t value;
    while (protobuf_next_number(cursor, &numbers, &value)) {
        /* Floats that are packed in one piece are raw bytes already. */
        if (!found && numbers.type != WIRE_VARINT && numbers.field.type == WIRE_BYTES &&
            numbers.field.next - numbers.field.value == bytes) {
            array->span = (Span){.source = cursor->span.source, .offset = numbers.field.value, .bytes = bytes};
            numbers.packed_at = numbers.field.next;
            found = count;
        } else {
            found++;
        }
        if (found % NUMBERS_BETWEEN_MARKS == 0 && found < count)
            marks[found / NUMBERS_BETWEEN_MARKS] = numbers;
    }
    if (cursor->failed)
        return false;
    if (found != count)
        return wrong_size(array, found * width, bytes, cursor->err);
    if (array->span.bytes == bytes)
        return true;
    const RepeatedView described = {.file = cursor->span, .width = width, .marks = marks};
    RepeatedView *view = arena_copy(file->arena, &described, sizeof described, cursor->err);
    if (!view)
        return false;
    source_make_view(&view->source, cursor->span.source, cursor->span.offset, bytes, 0, read_repeated);
    array->span = (Span){.source = &view->source, .bytes = bytes};
    return true;
}

static const Source *open_external(OnnxFile *file, const char *location)
{
    Error *err = file->cursor->err;
    const Source *source = names_get(&file->external_files, location);
    if (source)
        return source;
    if (!*location || *location == '/' || text_starts_with(location, "../") || strstr(location, "/../"))
        return fail_null(err, "its data is in \"%s\"; expected a path inside the model's folder", location);
    if (file->external_files.count == LIMIT_SHARDS)
        return as_null(fail_as(err, ERROR_LIMIT, "the model is past the limit of %d files", LIMIT_SHARDS));
    const char *slash = strrchr(file->name, '/');
    const int folder_bytes = slash ? (int)(slash + 1 - file->name) : 0;
    const char *relative = text_starts_with(location, "./") ? location + strlen("./") : location;
    const char *path = arena_printf(file->arena, err, "%.*s%s", folder_bytes, file->name, relative);
    if (!path)
        return NULL;
    source = folder_source(file->folder, path, CONTENT_OPAQUE, file->arena, err);
    if (!source || !names_put(&file->external_files, file->arena, location, source, err))
        return NULL;
    return source;
}

static bool parse_size(const char *key, const char *text, uint64_t *size, Error *err)
{
    *size = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, "0123456789")])
        return fail(err, "its external \"%s\" is \"%s\"; expected a number", key, text);
    return true;
}

/* Reads one key and value of the external data into `*location` or `*span`. Other keys are ignored. */
static bool read_external_entry(const OnnxFile *file, ProtobufField entry, const char **location, Span *span)
{
    Cursor *cursor = file->cursor;
    const char *key = "";
    const char *value = "";
    while (protobuf_next(cursor, &entry)) {
        if (protobuf_is(cursor, &entry, ENTRY_KEY, WIRE_BYTES))
            key = protobuf_text(cursor, &entry, file->arena);
        if (protobuf_is(cursor, &entry, ENTRY_VALUE, WIRE_BYTES))
            value = protobuf_text(cursor, &entry, file->arena);
    }
    if (cursor->failed)
        return false;
    if (!strcmp(key, "offset"))
        return parse_size(key, value, &span->offset, cursor->err);
    if (!strcmp(key, "length"))
        return parse_size(key, value, &span->bytes, cursor->err);
    if (!strcmp(key, "location"))
        *location = value;
    return true;
}

static bool place_external(OnnxFile *file, ProtobufField field, Array *array, uint64_t bytes)
{
    Cursor *cursor = file->cursor;
    const char *location = "";
    Span span = {.bytes = bytes};
    while (protobuf_next(cursor, &field)) {
        if (!protobuf_is(cursor, &field, EXTERNAL, WIRE_BYTES))
            continue;
        if (!read_external_entry(file, protobuf_inside(&field), &location, &span))
            return false;
    }
    if (cursor->failed)
        return false;
    span.source = open_external(file, location);
    if (!span.source)
        return false;
    array->span = span;
    if (span.bytes != bytes)
        return wrong_size(array, span.bytes, bytes, cursor->err);
    return spans_check(&(NamedSpan){.name = array->name, .span = span}, 1, cursor->err);
}

static bool read_shape(Cursor *cursor, ProtobufField message, Shape *shape)
{
    uint64_t size;
    ProtobufNumbers dims = protobuf_numbers(message, DIMS, WIRE_VARINT);
    while (protobuf_next_number(cursor, &dims, &size)) {
        if (shape->rank == LIMIT_RANK)
            return fail_as(cursor->err, ERROR_LIMIT, "its rank is past the limit of %d", LIMIT_RANK);
        if (size > LIMIT_ELEMENTS)
            return fail(cursor->err, "it has an axis of %" PRId64 "; expected 0 to %" PRIu64, (int64_t)size,
                        LIMIT_ELEMENTS);
        shape->dims[shape->rank++] = size;
    }
    if (cursor->failed)
        return false;
    if (shape_elements(shape) > LIMIT_ELEMENTS)
        return fail_as(cursor->err, ERROR_LIMIT, "its shape %s is past the limit of %" PRIu64 " elements",
                       shape_text(shape).text, LIMIT_ELEMENTS);
    return true;
}

static bool describe(OnnxFile *file, ProtobufField message, Array *array)
{
    Cursor *cursor = file->cursor;
    uint64_t type = 0;
    bool is_external = false;
    bool is_raw = false;
    for (ProtobufField field = message; protobuf_next(cursor, &field);) {
        if (protobuf_is(cursor, &field, NAME, WIRE_BYTES))
            array->name = protobuf_text(cursor, &field, file->arena);
        if (protobuf_is(cursor, &field, DATA_TYPE, WIRE_VARINT))
            type = field.value;
        if (protobuf_is(cursor, &field, LOCATION, WIRE_VARINT))
            is_external = field.value == LOCATION_EXTERNAL;
        if (protobuf_is(cursor, &field, RAW, WIRE_BYTES)) {
            array->span =
                (Span){.source = cursor->span.source, .offset = field.value, .bytes = field.next - field.value};
            is_raw = true;
        }
    }
    if (cursor->failed || !read_shape(cursor, message, &array->shape))
        return false;
    array->type = type < COUNT_OF(types) ? types[type] : TYPE_UNKNOWN;
    if (type == ONNX_UINT4) {
        array->unknown_type = onnx_uint4;
    } else if (type == ONNX_INT4) {
        array->unknown_type = onnx_int4;
    } else if (array->type == TYPE_UNKNOWN) {
        array->unknown_type = arena_printf(file->arena, cursor->err, "ONNX type %" PRIu64, type);
        return array->unknown_type != NULL;
    }
    const uint64_t elements = shape_elements(&array->shape);
    const uint64_t bytes =
        onnx_is_nibbles(array) ? div_ceil(elements, 2) : elements * element_traits[array->type].bytes;
    if (is_external)
        return place_external(file, message, array, bytes);
    if (!is_raw)
        return place_repeated(file, message, array, bytes);
    if (array->span.bytes != bytes)
        return wrong_size(array, array->span.bytes, bytes, cursor->err);
    return true;
}

Array *onnx_read_tensor(OnnxFile *file, ProtobufField message)
{
    Error *err = file->cursor->err;
    const Array empty = {.name = "", .span = {.source = file->cursor->span.source}};
    Array *array = arena_copy(file->arena, &empty, sizeof empty, err);
    if (!array)
        return NULL;
    if (describe(file, message, array))
        return array;
    if (!err->names_file)
        array_blame(array, err);
    return NULL;
}
