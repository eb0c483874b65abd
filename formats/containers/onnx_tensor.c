/* The data is raw bytes, a range of another file, or a repeated field with a number for each element. */
#include "formats/containers/onnx_tensor.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { DIMS = 1, DATA_TYPE, FLOATS = 4, INT32S, INT64S = 7, NAME, RAW, DOUBLES, UINT64S, EXTERNAL = 13, LOCATION };
enum { ENTRY_KEY = 1, ENTRY_VALUE };
enum { ONNX_UINT4 = 21, ONNX_INT4, NUMBERS_BETWEEN_MARKS = 4096 };

const char onnx_int4[] = "INT4", onnx_uint4[] = "UINT4";

static const ElementType types[ONNX_UINT4] = {
    TYPE_UNKNOWN, TYPE_F32,     TYPE_U8,   TYPE_I8,   TYPE_U16,      TYPE_I16,  TYPE_I32,
    TYPE_I64,     TYPE_UNKNOWN, TYPE_BOOL, TYPE_F16,  TYPE_F64,      TYPE_U32,  TYPE_U64,
    TYPE_UNKNOWN, TYPE_UNKNOWN, TYPE_BF16, TYPE_E4M3, TYPE_E4M3FNUZ, TYPE_E5M2, TYPE_E5M2FNUZ,
};

/* A view of a repeated field as raw bytes. Its numbers vary in length, so a read starts from a mark. */
typedef struct {
    Source source;
    Span file;
    uint64_t width;
    const Numbers *marks;
} Listed;

static bool read_listed(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    const Listed *listed = (const Listed *)source;
    AUTO_CURSOR Cursor cursor = {.span = listed->file, .err = err};
    const uint64_t mark = offset / listed->width / NUMBERS_BETWEEN_MARKS;
    Numbers numbers = listed->marks[mark];
    for (uint64_t at = mark * NUMBERS_BETWEEN_MARKS * listed->width, value; at < offset + bytes;) {
        if (!protobuf_next_number(&cursor, &numbers, &value))
            return cursor_reject(&cursor, ERROR_IO, "it has changed since it was opened");
        for (uint64_t i = 0; i < listed->width; i++, at++, value >>= 8) {
            if (at >= offset && at < offset + bytes)
                ((uint8_t *)out)[at - offset] = (uint8_t)value;
        }
    }
    return true;
}

static bool wrong_size(const Array *array, uint64_t found, uint64_t expected, Error *err)
{
    return fail(err, "it has %" PRIu64 " bytes; expected %" PRIu64 " for its shape, %s", found, expected,
                shape_text(&array->shape).text);
}

static bool place_listed(const OnnxFile *file, Field message, Array *array, uint64_t bytes)
{
    Cursor *cursor = file->cursor;
    const ElementType type = array->type;
    const uint64_t width = max_u64(element_traits[type].bytes, 1);
    const uint64_t count = bytes / width;
    Numbers numbers = type == TYPE_F32   ? protobuf_numbers(message, FLOATS, WIRE_4_BYTES)
                      : type == TYPE_F64 ? protobuf_numbers(message, DOUBLES, WIRE_8_BYTES)
                                         : protobuf_numbers(message,
                                                            type == TYPE_I64                       ? INT64S
                                                            : type == TYPE_U32 || type == TYPE_U64 ? UINT64S
                                                                                                   : INT32S,
                                                            WIRE_VARINT);
    Numbers *marks = arena_array(file->arena, min_u64(count, message.limit - message.next) / NUMBERS_BETWEEN_MARKS + 1,
                                 sizeof *marks, cursor->err);
    if (!marks)
        return false;
    uint64_t found = 0;
    uint64_t value;
    for (marks[0] = numbers; protobuf_next_number(cursor, &numbers, &value);) {
        /* Floats that are packed in one piece are raw bytes already. */
        if (!found && numbers.type != WIRE_VARINT && numbers.field.type == WIRE_BYTES &&
            numbers.field.next - numbers.field.value == bytes) {
            array->span = (Span){cursor->span.source, numbers.field.value, bytes};
            numbers.packed_at = numbers.field.next;
            found = count - 1;
        }
        if (++found % NUMBERS_BETWEEN_MARKS == 0 && found < count)
            marks[found / NUMBERS_BETWEEN_MARKS] = numbers;
    }
    if (cursor->failed || found != count)
        return !cursor->failed && wrong_size(array, found * width, bytes, cursor->err);
    if (array->span.bytes == bytes)
        return true;
    Listed *listed = arena_copy(file->arena, &(Listed){.file = cursor->span, .width = width, .marks = marks},
                                sizeof *listed, cursor->err);
    if (listed) {
        source_make_view(&listed->source, cursor->span.source, cursor->span.offset, bytes, 0, read_listed);
        array->span = (Span){&listed->source, 0, bytes};
    }
    return listed;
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
    const char *path = arena_printf(file->arena, err, "%.*s%s", slash ? (int)(slash + 1 - file->name) : 0, file->name,
                                    location + (text_starts_with(location, "./") ? 2 : 0));
    source = path ? folder_source(file->folder, path, CONTENT_OPAQUE, file->arena, err) : NULL;
    return source && names_put(&file->external_files, file->arena, location, source, err) ? source : NULL;
}

static bool parse_size(const char *key, const char *text, uint64_t *size, Error *err)
{
    *size = strtoull(text, NULL, 10);
    return (*text && !text[strspn(text, "0123456789")]) ||
           fail(err, "its external \"%s\" is \"%s\"; expected a number", key, text);
}

static bool place_external(OnnxFile *file, Field field, Array *array, uint64_t bytes)
{
    Cursor *cursor = file->cursor;
    const char *location = "";
    Span span = {.bytes = bytes};
    while (protobuf_next(cursor, &field)) {
        const char *key = "";
        const char *value = "";
        for (Field entry = protobuf_inside(&field);
             protobuf_is(cursor, &field, EXTERNAL, WIRE_BYTES) && protobuf_next(cursor, &entry);) {
            key = protobuf_is(cursor, &entry, ENTRY_KEY, WIRE_BYTES) ? protobuf_text(cursor, &entry, file->arena) : key;
            value = protobuf_is(cursor, &entry, ENTRY_VALUE, WIRE_BYTES) ? protobuf_text(cursor, &entry, file->arena)
                                                                         : value;
        }
        location = strcmp(key, "location") ? location : value;
        uint64_t *size = !strcmp(key, "offset") ? &span.offset : !strcmp(key, "length") ? &span.bytes : NULL;
        if (cursor->failed || (size && !parse_size(key, value, size, cursor->err)))
            return false;
    }
    if (cursor->failed || !(span.source = open_external(file, location)))
        return false;
    array->span = span;
    return (span.bytes == bytes || wrong_size(array, span.bytes, bytes, cursor->err)) &&
           spans_check(&(NamedSpan){array->name, span}, 1, cursor->err);
}

static bool read_shape(Cursor *cursor, Field message, Shape *shape)
{
    uint64_t size;
    for (Numbers dims = protobuf_numbers(message, DIMS, WIRE_VARINT); protobuf_next_number(cursor, &dims, &size);) {
        if (shape->rank == LIMIT_RANK)
            return fail_as(cursor->err, ERROR_LIMIT, "its rank is past the limit of %d", LIMIT_RANK);
        if (size > LIMIT_ELEMENTS)
            return fail(cursor->err, "it has an axis of %" PRId64 "; expected 0 to %" PRIu64, (int64_t)size,
                        LIMIT_ELEMENTS);
        shape->dims[shape->rank++] = size;
    }
    return !cursor->failed &&
           (shape_elements(shape) <= LIMIT_ELEMENTS ||
            fail_as(cursor->err, ERROR_LIMIT, "its shape %s is past the limit of %" PRIu64 " elements",
                    shape_text(shape).text, LIMIT_ELEMENTS));
}

static bool describe(OnnxFile *file, Field message, Array *array)
{
    Cursor *cursor = file->cursor;
    uint64_t type = 0;
    bool is_external = false, is_raw = false;
    for (Field field = message; protobuf_next(cursor, &field);) {
        array->name =
            protobuf_is(cursor, &field, NAME, WIRE_BYTES) ? protobuf_text(cursor, &field, file->arena) : array->name;
        type = protobuf_is(cursor, &field, DATA_TYPE, WIRE_VARINT) ? field.value : type;
        is_external = protobuf_is(cursor, &field, LOCATION, WIRE_VARINT) ? field.value == 1 : is_external;
        if (protobuf_is(cursor, &field, RAW, WIRE_BYTES)) {
            array->span = (Span){cursor->span.source, field.value, field.next - field.value};
            is_raw = true;
        }
    }
    if (cursor->failed || !read_shape(cursor, message, &array->shape))
        return false;
    array->type = type < COUNT_OF(types) ? types[type] : TYPE_UNKNOWN;
    array->unknown_type = type == ONNX_UINT4 ? onnx_uint4 : type == ONNX_INT4 ? onnx_int4 : NULL;
    if (array->type == TYPE_UNKNOWN && !array->unknown_type)
        return (array->unknown_type = arena_printf(file->arena, cursor->err, "ONNX type %" PRIu64, type));
    const uint64_t elements = shape_elements(&array->shape);
    const uint64_t bytes = array->unknown_type ? div_ceil(elements, 2) : elements * element_traits[array->type].bytes;
    if (is_external || !is_raw)
        return is_external ? place_external(file, message, array, bytes) : place_listed(file, message, array, bytes);
    return array->span.bytes == bytes || wrong_size(array, array->span.bytes, bytes, cursor->err);
}

Array *onnx_read_tensor(OnnxFile *file, Field message)
{
    Error *err = file->cursor->err;
    Array *array = arena_copy(file->arena, &(Array){"", .span = {file->cursor->span.source}}, sizeof *array, err);
    if (!array || describe(file, message, array))
        return array;
    return err->names_file ? NULL : as_null(array_blame(array, err));
}
