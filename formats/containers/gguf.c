/* A GGUF file: "GGUF", u32 version, u64 tensor count, u64 key count, the metadata, the tensor descriptions, padding
 * to the alignment, then the data. */
#include "formats/containers/gguf.h"

#include <string.h>

#include "base/scope.h"
#include "formats/codecs/ggml.h"
#include "formats/codecs/ik.h"
#include "formats/containers/gguf_spacing.h"
#include "kernels/ggml.h"

enum { MAGIC_BYTES = 4, DEFAULT_ALIGNMENT = 32 };

bool gguf_sniff(const Source *source, bool *is_gguf, Error *err)
{
    char magic[MAGIC_BYTES] = {0};
    const bool was_read = source_read(source, 0, magic, min_u64(source->size, MAGIC_BYTES), err);
    *is_gguf = !memcmp(magic, "GGUF", MAGIC_BYTES);
    return was_read;
}

static bool check_version(Cursor *cursor)
{
    uint8_t magic[MAGIC_BYTES];
    cursor_read(cursor, magic, MAGIC_BYTES);
    if (memcmp(magic, "GGUF", MAGIC_BYTES) != 0)
        return cursor_reject(cursor, ERROR_DAMAGED,
                             "not a GGUF file: it starts with the bytes %02x %02x %02x %02x; expected \"GGUF\"",
                             magic[0], magic[1], magic[2], magic[3]);
    const uint32_t version = cursor_u32(cursor);
    if (version && !(version & 0xffff))
        return cursor_reject(cursor, ERROR_UNSUPPORTED,
                             "this is a big-endian GGUF file; expected little-endian (see gguf-convert-endian)");
    if (version != 2 && version != 3)
        return cursor_reject(cursor, ERROR_UNSUPPORTED, "this is GGUF version %" PRIu32 "; expected version 2 or 3",
                             version);
    return true;
}

static bool find_alignment(const GgufHeader *header, uint64_t *alignment, Error *err)
{
    const GgufValue *value = names_get(&header->metadata.values, "general.alignment");
    *alignment = DEFAULT_ALIGNMENT;
    if (!value)
        return true;
    *alignment = (uint64_t)json_integer_value(json_object_get(header->metadata.shown, value->key));
    if (value->type == GGUF_U32 && is_power_of_two(*alignment))
        return true;
    json_unexpected(header->metadata.shown, value->key, "a u32 that is a power of two", err);
    return fail_in_file(err, "%s", header->source->path);
}

/* A tensor's description is a string name, u32 rank, a u64 for each axis from the innermost, u32 type, and u64 offset
 * into the data. */
static Array *read_tensor(Cursor *cursor, Arena *arena)
{
    Array *tensor = arena_new(arena, Array, cursor->err);
    if (!tensor)
        return NULL;
    tensor->name = gguf_read_text(cursor, "a tensor's name", LIMIT_NAME_BYTES, arena);
    if (!tensor->name)
        return NULL;
    const uint32_t rank = cursor_u32(cursor);
    if (rank > LIMIT_RANK) {
        cursor_mark_failed(cursor, ERROR_LIMIT, "tensor %s: it has %" PRIu32 " axes; expected at most %d", tensor->name,
                           rank, LIMIT_RANK);
        return NULL;
    }
    tensor->shape.rank = rank;
    for (uint32_t i = rank; i > 0; i--)
        tensor->shape.dims[i - 1] = cursor_u64(cursor);
    ggml_set_type(tensor, cursor_u32(cursor));
    tensor->span = (Span){.source = cursor->span.source, .offset = cursor_u64(cursor)};
    return cursor->failed ? NULL : tensor;
}

static bool read_header_fields(Cursor *cursor, Arena *arena, GgufHeader *header)
{
    if (!check_version(cursor))
        return false;
    const uint64_t tensor_count = cursor_u64(cursor);
    const uint64_t key_count = cursor_u64(cursor);
    if (tensor_count > LIMIT_TENSORS)
        return cursor_reject(cursor, ERROR_LIMIT, "%" PRIu64 " tensors are past the limit of %" PRIu64, tensor_count,
                             LIMIT_TENSORS);
    if (cursor->failed || !gguf_read_metadata(cursor, key_count, arena, &header->metadata))
        return false;
    for (uint64_t i = 0; i < tensor_count; i++) {
        if (!list_push(&header->arrays, arena, read_tensor(cursor, arena), cursor->err))
            return false;
    }
    return true;
}

static bool place_tensor(Array *tensor, uint64_t data_start, uint64_t alignment, Error *err)
{
    if (tensor->span.offset % alignment)
        return fail(err, "its offset is %" PRIu64 "; expected a multiple of %" PRIu64, tensor->span.offset, alignment);
    tensor->span.offset = size_add(data_start, tensor->span.offset);
    const bool has_known_size = ggml_type_is_known(ggml_type_of(tensor)) || ik_type(tensor->ggml_type);
    if (has_known_size && !ggml_stored_bytes(ggml_type_of(tensor), &tensor->shape, &tensor->span.bytes, err))
        return false;
    /* An empty tensor may lie in the padding that a file need not end with. */
    if (!shape_elements(&tensor->shape) && tensor->span.offset <= round_up(tensor->span.source->size, alignment))
        tensor->span.offset = 0;
    return true;
}

/* The id was once Q4_1_SOME_F16's, so only the architecture that Ollama used it for shows that it is MXFP4. */
static void recognize_paired_mxfp4(const GgufHeader *header, Array *tensor)
{
    const json_t *architecture = json_member(header->metadata.shown, "general.architecture");
    if (tensor->ggml_type != GGML_PAIRED_MXFP4 || !json_string_is(architecture, "gptoss"))
        return;
    tensor->ggml_type = GGML_MXFP4;
    tensor->has_paired_nibbles = true;
}

static bool place_tensors(GgufHeader *header, uint64_t header_bytes, Error *err)
{
    uint64_t alignment;
    if (!find_alignment(header, &alignment, err))
        return false;
    list_each (Array, tensor, &header->arrays) {
        recognize_paired_mxfp4(header, tensor);
        if (!place_tensor(tensor, round_up(header_bytes, alignment), alignment, err))
            return fail_in_file(err, "%s: tensor %s", header->source->path, tensor->name);
    }
    if (!gguf_check_spacing(&header->arrays, alignment, &header->first_with_gap, err))
        return false;
    AUTO_FREE NamedSpan *spans = malloc((header->arrays.count + 1) * sizeof *spans);
    if (!spans)
        return fail_memory(err);
    size_t count = 0;
    list_each (const Array, tensor, &header->arrays)
        spans[count++] = (NamedSpan){.name = tensor->name, .span = tensor->span};
    return spans_check(spans, count, err);
}

GgufHeader *gguf_read_header(const Source *source, Arena *arena, Error *err)
{
    GgufHeader *header = arena_new(arena, GgufHeader, err);
    if (!header)
        return NULL;
    header->source = source;
    const Span span = {.source = source, .bytes = min_u64(source->size, LIMIT_HEADER_BYTES)};
    AUTO_CURSOR Cursor cursor = {.span = span, .err = err};
    if (read_header_fields(&cursor, arena, header))
        return place_tensors(header, cursor.position, err) ? header : NULL;
    /* The cursor takes the limit for the end of the file. */
    if (source->size > LIMIT_HEADER_BYTES && cursor.ran_out) {
        error_append(err, " within the limit of %" PRIu64 " for a header", LIMIT_HEADER_BYTES);
        err->kind = ERROR_LIMIT;
    }
    return NULL;
}

bool gguf_add_arrays(Store *store, const GgufHeader *header, Arena *arena, Error *err)
{
    list_each (Array, array, &header->arrays) {
        if (!store_add(store, array, arena, err))
            return false;
    }
    return true;
}
