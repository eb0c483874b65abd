/* One decode of a range of a tensor: where a decoder gets memory and bytes, and where it puts values.
 *
 * A range is one page (about PAGE_ELEMENTS) for a random read and up to some millions of elements for a sequential
 * one. Read each stored part with one call: on a network filesystem every call is a round trip. */
#pragma once

#include "kernels/codes.h"
#include "tensor/tensor.h"

enum {
    PAGE_ELEMENTS = 32768,
    DECODE_CHUNK = 4096, /* floats that stay in the L1 cache between a kernel and decode_emit() */
    DECODE_MAX_BLOBS = 24,
};
typedef float DecodeChunk[DECODE_CHUNK] __attribute__((aligned(64)));

/* An output receives the elements [first, first + count) of a tensor. Each of its buffers, the `pieces`, takes
 * `piece_elements` of them. */
typedef struct {
    ElementType type;
    uint64_t first, count, piece_elements;
    void *const *pieces;
} Output;

struct Decode {
    const Tensor *tensor;
    uint64_t first, count; /* whole granules, and at least one element */
    SimdLevel simd;
    OpenState *open_state;
    Cache *cache;
    Error *err; /* tensor_decode() adds the names of the file and the tensor. */
    const Output *output;
    Blob *blobs[DECODE_MAX_BLOBS];
    unsigned blob_count;
    uint64_t blob_bytes;
};

/* Returns the most bytes that a decode of `count` elements pins in the cache. */
uint64_t tensor_working_bytes(const Tensor *tensor, uint64_t count);
/* Returns the bytes that a caller of tensor_decode() must have reserved in the cache, besides those of its output. */
uint64_t tensor_reservation(const Tensor *tensor, uint64_t count);
/* Returns the most bytes for one band of a transposed tensor. A band is a part that many decodes share through the
 * cache. */
uint64_t decode_band_budget(const Runtime *runtime);
/* Decodes the output's range, which can be any range inside the tensor. */
bool tensor_decode(const Tensor *tensor, const Output *output, Error *err);
/* Decodes a range of a float tensor into one array. */
bool tensor_decode_floats(const Tensor *tensor, uint64_t first, uint64_t count, float *out, Error *err);
/* Calls tensor_decode_floats() for a caller that has no reservation, such as one that is opening a model. */
bool tensor_read_floats(const Tensor *tensor, uint64_t first, uint64_t count, float *out, Error *err);

/* Memory from the next six functions lasts to the end of the decode, can be over-read by kernels, and must be covered
 * by Decoder.working_bytes. A decode can hold only DECODE_MAX_BLOBS blobs, so a loop must reuse one. */
void *decode_scratch(Decode *decode, uint64_t bytes);
const uint8_t *decode_read(Decode *decode, Span span, uint64_t offset, uint64_t bytes);
/* Reads elements of an array as they are stored. */
const uint8_t *decode_read_elements(Decode *decode, const Array *array, uint64_t first, uint64_t count);
/* Reads elements of a float array, and widens them to f32. This takes two blobs, and at most DECODE_FLOAT_BYTES for
 * each element. */
float *decode_read_floats(Decode *decode, const Array *array, uint64_t first, uint64_t count);
enum { DECODE_FLOAT_BYTES = 12 };
/* Decodes elements of another float tensor. This takes one blob, and that tensor's working bytes while it runs. */
float *decode_nested(Decode *decode, const Tensor *tensor, uint64_t first, uint64_t count);
/* A table is something that many decodes need, such as a codebook. It is kept in the cache and filled on a miss.
 * `index` tells a tensor's tables apart. */
typedef bool TableFill(Decode *decode, uint64_t index, void *table);
const void *decode_table(Decode *decode, uint64_t index, uint64_t bytes, TableFill *fill);

/* Rounds to the output type. `position` is the first value's flat index; values outside the range are dropped. */
void decode_emit(Decode *decode, uint64_t position, const float *values, size_t count);
/* Emits up to DECODE_CHUNK scaled codes. */
void decode_emit_scaled(Decode *decode, uint64_t position, const Scaling *scaling, const uint8_t *codes, size_t count);
/* Returns where a kernel can write these elements in the output type, or NULL unless all of them lie in one piece of
 * the output. */
void *decode_place(const Decode *decode, uint64_t position, uint64_t count);
/* Emits values that have the output type already. */
void decode_emit_stored(Decode *decode, uint64_t position, const void *values, size_t count);
