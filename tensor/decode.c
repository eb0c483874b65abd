#include "tensor/decode.h"

#include <assert.h>
#include <string.h>

_Static_assert((int)BLOB_SLACK >= (int)KERNEL_OVERREAD, "kernels read from blobs");

uint64_t tensor_working_bytes(const Tensor *tensor, uint64_t count)
{
    /* A range that is not aligned takes in a granule at each end. */
    const uint64_t widened = size_add(round_up(count, tensor->granule), tensor->granule);
    return tensor->decoder->working_bytes(tensor, min_u64(widened, shape_elements(&tensor->shape)));
}

uint64_t tensor_reservation(const Tensor *tensor, uint64_t count)
{
    const uint64_t for_source = tensor->source->open_state->source_working_bytes;
    const uint64_t scratch = size_add(tensor_working_bytes(tensor, count), for_source);
    /* A quarter more covers the rounding of each piece to its memory class. */
    return size_add(scratch, scratch / 4 + 4 * KIB);
}

uint64_t decode_band_budget(const Runtime *runtime)
{
    /* A sequential reader holds two bands as it passes from one to the next. Pages take most of a small cache. */
    enum { BANDS_IN_CACHE = 4, PAGES_IN_FLIGHT_BYTES = 8 << 20 };
    const uint64_t cache_bytes = cache_capacity(runtime->cache);
    const uint64_t room = cache_bytes - min_u64(cache_bytes / 4 * 3, PAGES_IN_FLIGHT_BYTES);
    return min_u64(room / BANDS_IN_CACHE, LIMIT_WORKING_BYTES / 2);
}

/* Puts the tensor and its file before the error, unless a nested decode or a read has named them already. */
static void blame_tensor(const Tensor *tensor, Error *err)
{
    if (err->names_tensor)
        return;
    if (!err->names_file)
        error_prefix(err, "%s", tensor->source->path);
    error_prefix(err, "tensor %s", tensor->name);
    err->names_file = true;
    err->names_tensor = true;
}

bool tensor_decode(const Tensor *tensor, const Output *output, Error *err)
{
    if (!output->count)
        return true;
    /* Decoders get whole granules. What they emit outside the output's range is dropped. */
    const uint64_t first = output->first - output->first % tensor->granule;
    const uint64_t end =
        min_u64(round_up(output->first + output->count, tensor->granule), shape_elements(&tensor->shape));
    OpenState *open_state = tensor->source->open_state;
    Decode decode = {
        .tensor = tensor,
        .first = first,
        .count = end - first,
        .simd = open_state->options.simd,
        .open_state = open_state,
        .cache = open_state->runtime->cache,
        .err = err,
        .output = output,
    };
    const bool is_decoded = tensor->decoder->decode(&decode);
#ifdef CHECK_WORKING_SETS
    assert(decode.blob_bytes <= tensor->decoder->working_bytes(tensor, decode.count));
#endif
    for (unsigned i = decode.blob_count; i > 0; i--)
        cache_unpin(decode.cache, decode.blobs[i - 1]);
    if (!is_decoded)
        blame_tensor(tensor, err);
    return is_decoded;
}

bool tensor_decode_floats(const Tensor *tensor, uint64_t first, uint64_t count, float *out, Error *err)
{
    void *const piece = out;
    const Output output = {.type = TYPE_F32, .first = first, .count = count, .piece_elements = count, .pieces = &piece};
    return tensor_decode(tensor, &output, err);
}

bool tensor_read_floats(const Tensor *tensor, uint64_t first, uint64_t count, float *out, Error *err)
{
    Cache *cache = tensor->source->open_state->runtime->cache;
    const uint64_t reserved = tensor_reservation(tensor, count);
    cache_reserve(cache, reserved);
    const bool is_decoded = tensor_decode_floats(tensor, first, count, out, err);
    cache_unreserve(cache, reserved);
    return is_decoded;
}

/* Keeps a blob pinned until the decode ends, and returns its data. A NULL blob fails and leaves the error alone. */
static void *hold(Decode *decode, Blob *blob, uint64_t bytes)
{
    if (!blob)
        return NULL;
    assert(decode->blob_count < DECODE_MAX_BLOBS);
    decode->blobs[decode->blob_count++] = blob;
    decode->blob_bytes += bytes;
    return blob_data(blob);
}

void *decode_scratch(Decode *decode, uint64_t bytes)
{
    return hold(decode, cache_scratch(decode->cache, bytes, decode->err), bytes);
}

const uint8_t *decode_read(Decode *decode, Span span, uint64_t offset, uint64_t bytes)
{
    uint8_t *out = decode_scratch(decode, bytes);
    if (!out || !span_read(span, offset, out, bytes, decode->err))
        return NULL;
    return out;
}

const uint8_t *decode_read_elements(Decode *decode, const Array *array, uint64_t first, uint64_t count)
{
    const size_t width = element_traits[array->type].bytes;
    return decode_read(decode, array->span, first * width, count * width);
}

float *decode_read_floats(Decode *decode, const Array *array, uint64_t first, uint64_t count)
{
    const uint8_t *stored = decode_read_elements(decode, array, first, count);
    if (!stored)
        return NULL;
    float *out = decode_scratch(decode, count * sizeof *out);
    if (!out)
        return NULL;
    SIMD_PICK(float_kernels, decode->simd)->widen((FloatFormat)array->type, stored, count, out);
    return out;
}

float *decode_nested(Decode *decode, const Tensor *tensor, uint64_t first, uint64_t count)
{
    float *values = decode_scratch(decode, count * sizeof *values);
    if (!values || !tensor_decode_floats(tensor, first, count, values, decode->err))
        return NULL;
    return values;
}

typedef struct {
    Decode *decode;
    uint64_t index;
    TableFill *fill;
} TableRequest;

static bool fill_table(void *context, void *table, Error *err)
{
    (void)err; /* The fill reports to decode->err, which is the same error. */
    const TableRequest *request = context;
    return request->fill(request->decode, request->index, table);
}

const void *decode_table(Decode *decode, uint64_t index, uint64_t bytes, TableFill *fill)
{
    TableRequest request = {.decode = decode, .index = index, .fill = fill};
    const BlobKey key = tensor_key(decode->tensor, SLOT_TABLE, index);
    Blob *table = cache_get(decode->cache, key, bytes, fill_table, &request, decode->err);
    return hold(decode, table, bytes);
}

/* Spreads the values that lie in the output's range over its pieces. Floats are rounded, and others are copied. */
static void emit(Decode *decode, uint64_t position, const void *values, size_t count, bool are_floats)
{
    const Output *output = decode->output;
    const size_t width = element_traits[output->type].bytes;
    const uint64_t end = min_u64(position + count, output->first + output->count);
    uint64_t at = max_u64(position, output->first);
    while (at < end) {
        const uint64_t piece = (at - output->first) / output->piece_elements;
        const uint64_t offset = (at - output->first) % output->piece_elements;
        const size_t run = min_u64(end - at, output->piece_elements - offset);
        uint8_t *out = (uint8_t *)output->pieces[piece] + offset * width;
        const uint64_t skipped = at - position;
        if (are_floats) {
            const FloatKernels *kernels = SIMD_PICK(float_kernels, decode->simd);
            kernels->narrow((FloatFormat)output->type, (const float *)values + skipped, run, out);
        } else {
            memcpy(out, (const uint8_t *)values + skipped * width, run * width);
        }
        at += run;
    }
}

void decode_emit(Decode *decode, uint64_t position, const float *values, size_t count)
{
    emit(decode, position, values, count, true);
}

void decode_emit_stored(Decode *decode, uint64_t position, const void *values, size_t count)
{
    emit(decode, position, values, count, false);
}

void *decode_place(const Decode *decode, uint64_t position, uint64_t count)
{
    const Output *output = decode->output;
    const uint64_t start = position - output->first;
    const uint64_t offset = start % output->piece_elements;
    const bool is_in_range = position >= output->first && start + count <= output->count;
    const bool is_in_one_piece = offset + count <= output->piece_elements;
    if (!is_in_range || !is_in_one_piece)
        return NULL;
    uint8_t *piece = output->pieces[start / output->piece_elements];
    return piece + offset * element_traits[output->type].bytes;
}

void decode_emit_scaled(Decode *decode, uint64_t position, const Scaling *scaling, const uint8_t *codes, size_t count)
{
    const CodeKernels *kernels = SIMD_PICK(code_kernels, decode->simd);
    void *place = decode_place(decode, position, count);
    if (place) {
        kernels->scale_to(scaling, codes, count, (FloatFormat)decode->output->type, place);
        return;
    }
    DecodeChunk values;
    kernels->scale(scaling, codes, count, values);
    decode_emit(decode, position, values, count);
}
