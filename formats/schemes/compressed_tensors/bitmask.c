/* A view that puts kept values back in their columns.
 *
 *   shape        I64, holding R and C
 *   bitmask      U8 [R, ceil(C / 8)], lowest bit first
 *   compressed   the kept values, row by row: [R, C / 2] for 2:4, and otherwise flat
 *   row_offsets  I64 [R], for the second: where each row starts */
#include "formats/schemes/compressed_tensors/bitmask.h"

#include <string.h>

#include "formats/schemes/common/matrix.h"
#include "kernels/lookups.h"
#include "kernels/numbers.h"

enum { BATCH_ELEMENTS = 1 << 16, MAX_COLUMNS = 1 << 24 };

typedef struct {
    Source source;
    Array mask, values, offsets, dense;
    uint64_t columns, width, batch_rows, stored_bytes;
} Sparse;

/* Parts of one scratch blob, with room for a batch of rows. */
typedef struct {
    uint8_t *offsets, *mask, *values, *row;
} Stage;

static uint64_t mask_bytes(const Sparse *sparse)
{
    return div_ceil(sparse->columns, 8);
}

static uint64_t stage_bytes(const Sparse *sparse)
{
    return sparse->batch_rows * (sizeof(int64_t) + mask_bytes(sparse)) +
           (sparse->batch_rows + 1) * sparse->columns * sparse->width;
}

static uint64_t start_of(const Sparse *sparse, const Stage *stage, uint64_t first, uint64_t i)
{
    return sparse->offsets.name ? LOAD(uint64_t, stage->offsets + i * sizeof(int64_t))
                                : (first + i) * (sparse->columns / 2);
}

/* Reads the values of row i and of the rows whose values follow it without a gap, as all do in a usual file. Lowers
 * `*end` to the first row that it did not read. */
static bool read_values(const Sparse *sparse, const Stage *stage, uint64_t first, uint64_t i, uint64_t *end, Error *err)
{
    const LookupKernels *kernels = SIMD_PICK(lookup_kernels, sparse->source.open_state->options.simd);
    const uint64_t start = start_of(sparse, stage, first, i);
    const uint64_t total = shape_elements(&sparse->values.shape);
    uint64_t next = start;
    for (; i < *end && start_of(sparse, stage, first, i) == next; i++) {
        const uint64_t kept = kernels->count_bits(stage->mask + i * mask_bytes(sparse), sparse->columns);
        const bool is_valid = sparse->offsets.name ? size_add(next, kept) <= total : kept == sparse->columns / 2;
        if (!is_valid)
            return array_fail(&sparse->mask, err,
                              "row %" PRIu64 " keeps %" PRIu64 " columns, which %s does not have for it", first + i,
                              kept, sparse->values.name);
        next += kept;
    }
    *end = i;
    return span_read(sparse->values.span, start * sparse->width, stage->values, (next - start) * sparse->width, err);
}

/* Writes the part of the wanted bytes that lies in this batch of rows. */
static bool read_batch(const Sparse *sparse, const Stage *stage, uint64_t first, uint64_t rows, Span wanted,
                       uint8_t *out, Error *err)
{
    const LookupKernels *kernels = SIMD_PICK(lookup_kernels, sparse->source.open_state->options.simd);
    const uint64_t row_bytes = sparse->columns * sparse->width;
    if (!span_read(sparse->mask.span, first * mask_bytes(sparse), stage->mask, rows * mask_bytes(sparse), err))
        return false;
    if (sparse->offsets.name &&
        !span_read(sparse->offsets.span, first * sizeof(int64_t), stage->offsets, rows * sizeof(int64_t), err))
        return false;
    for (uint64_t i = 0; i < rows;) {
        uint64_t end = rows;
        if (!read_values(sparse, stage, first, i, &end, err))
            return false;
        for (const uint64_t start = start_of(sparse, stage, first, i); i < end; i++) {
            const uint64_t at = (first + i) * row_bytes;
            const uint64_t from = max_u64(at, wanted.offset);
            const uint64_t count = min_u64(at + row_bytes, wanted.offset + wanted.bytes) - from;
            uint8_t *place = out + (from - wanted.offset);
            kernels->expand(stage->mask + i * mask_bytes(sparse),
                            stage->values + (start_of(sparse, stage, first, i) - start) * sparse->width, sparse->width,
                            sparse->columns, count == row_bytes ? place : stage->row);
            if (count < row_bytes)
                memcpy(place, stage->row + (from - at), count);
        }
    }
    return true;
}

static bool read_dense(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    const Sparse *sparse = (const Sparse *)source;
    Cache *cache = source->open_state->runtime->cache;
    Blob *blob = cache_scratch(cache, stage_bytes(sparse), err);
    if (!blob)
        return false;
    const uint64_t row_bytes = sparse->columns * sparse->width;
    const uint64_t batch = sparse->batch_rows;
    const uint64_t end = div_ceil(offset + bytes, row_bytes);
    Stage stage = {.offsets = blob_data(blob)};
    stage.mask = stage.offsets + batch * sizeof(int64_t);
    stage.values = stage.mask + batch * mask_bytes(sparse);
    stage.row = stage.values + batch * row_bytes;
    const Span wanted = {.source = source, .offset = offset, .bytes = bytes};
    bool is_read = true;
    for (uint64_t row = offset / row_bytes; is_read && row < end; row += batch)
        is_read = read_batch(sparse, &stage, row, min_u64(batch, end - row), wanted, out, err);
    cache_unpin(cache, blob);
    return is_read;
}

static bool take_parts(Matrix *matrix, Sparse *sparse, uint64_t rows)
{
    const TypeSet types = TYPES_FLOAT | TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_E4M3);
    const bool is_ragged = matrix_part(matrix, ".row_offsets");
    const Array *mask = matrix_take(matrix, ".bitmask", TYPE_BIT(TYPE_U8), &SHAPE(rows, mask_bytes(sparse)));
    if (!mask)
        return false;
    const Array *values =
        matrix_take(matrix, ".compressed", types, is_ragged ? NULL : &SHAPE(rows, sparse->columns / 2));
    if (!values)
        return false;
    if (is_ragged) {
        const Array *offsets = matrix_take(matrix, ".row_offsets", TYPE_BIT(TYPE_I64), &SHAPE(rows));
        if (!offsets)
            return false;
        sparse->offsets = *offsets;
    }
    sparse->mask = *mask;
    sparse->values = *values;
    sparse->width = element_traits[values->type].bytes;
    sparse->stored_bytes = matrix->stored_bytes;
    return true;
}

static bool expand(const Quantized *quantized, const char *module, const Array *mask, void *modules)
{
    (void)mask;
    Arena *arena = &quantized->model->arena;
    Error *err = quantized->err;
    Matrix matrix = {.quantized = quantized, .stem = module};
    const Array *shape = store_take(quantized->store, module, ".shape", TYPES_INTEGER, NULL, err);
    if (!shape)
        return false;
    Sparse *sparse = arena_new(arena, Sparse, err);
    int64_t dims[2];
    if (!sparse || !array_read_ints(shape, 2, dims, err))
        return false;
    if (dims[0] < 1 || dims[1] < 1 || dims[1] > MAX_COLUMNS)
        return array_fail(shape, err, "it is [%" PRId64 ", %" PRId64 "]; expected a matrix of 1 to %d columns", dims[0],
                          dims[1], MAX_COLUMNS);
    const uint64_t rows = (uint64_t)dims[0];
    sparse->columns = (uint64_t)dims[1];
    if (!take_parts(&matrix, sparse, rows))
        return false;
    sparse->batch_rows = min_u64(div_ceil(BATCH_ELEMENTS, sparse->columns), rows);
    /* The parts may be in different files, each with its own needs. */
    const uint64_t others = sparse->mask.span.source->working_bytes +
                            (sparse->offsets.name ? sparse->offsets.span.source->working_bytes : 0);
    source_make_view(&sparse->source, sparse->values.span.source, sparse->values.span.offset,
                     rows * sparse->columns * sparse->width, stage_bytes(sparse) + others, read_dense);
    sparse->dense = (Array){
        .name = arena_printf(arena, err, "%s.weight", module),
        .type = sparse->values.type,
        .shape = SHAPE(rows, sparse->columns),
        .span = {.source = &sparse->source, .bytes = sparse->source.size},
        .is_made = true,
    };
    if (!sparse->dense.name || !store_add(quantized->store, &sparse->dense, arena, err))
        return false;
    return list_push(modules, arena, sparse, err);
}

bool bitmask_expand_modules(const Quantized *quantized, List *modules)
{
    return quantized_each(quantized, ".bitmask", expand, modules);
}

bool bitmask_add_modules(const Quantized *quantized, const List *modules)
{
    Model *model = quantized->model;
    list_each (Sparse, sparse, modules) {
        Array *dense = &sparse->dense;
        if (!dense->is_taken && TYPES_FLOAT & TYPE_BIT(dense->type) &&
            !model_add_array(model, dense, dense->name, quantized->err))
            return false;
        Tensor *tensor = names_get(&model->by_name, dense->name);
        if (!tensor)
            continue;
        tensor->parts = (List){0};
        tensor->stored_bytes += sparse->stored_bytes - dense->span.bytes;
        tensor->encoding = arena_printf(&model->arena, quantized->err, "sparse_%s", tensor->encoding);
        if (!tensor->encoding)
            return false;
    }
    return true;
}
