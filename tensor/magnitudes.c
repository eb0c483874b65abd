/* The derived tensor that gives each row or column of a matrix a length. Squares are summed in double, in one order. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/plain.h"

enum { LANES = 8, PASS_ELEMENTS = 1 << 18 };

typedef struct {
    const Tensor *inner, *magnitudes;
    uint64_t columns;
    /* For columns, which take a pass over the whole tensor: kept here, since the cache may drop them. */
    float *factors;
    atomic_bool has_factors;
} Magnitudes;

static uint64_t pass_elements(const Tensor *tensor)
{
    return min_u64(round_up(PASS_ELEMENTS, tensor->granule), shape_elements(&tensor->shape));
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const Magnitudes *layout = tensor->layout;
    const uint64_t lengths = layout->factors ? layout->columns : div_ceil(count, layout->columns);
    const uint64_t pass = layout->factors ? pass_elements(tensor) : 0;
    const uint64_t nested = max_u64(tensor_working_bytes(layout->inner, max_u64(count, pass)),
                                    tensor_working_bytes(layout->magnitudes, lengths));
    return size_add((count + pass + lengths) * sizeof(float) + lengths * sizeof(double), nested);
}

static double sum_of_squares(const float *values, uint64_t count)
{
    double sums[LANES] = {0}, sum = 0;
    uint64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        for (unsigned lane = 0; lane < LANES; lane++)
            sums[lane] += (double)values[i + lane] * values[i + lane];
    }
    for (; i < count; i++)
        sum += (double)values[i] * values[i];
    for (unsigned lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

static bool decode_by_rows(Decode *decode)
{
    const Magnitudes *layout = decode->tensor->layout;
    const uint64_t columns = layout->columns, rows = decode->count / columns;
    const float *lengths = decode_nested(decode, layout->magnitudes, decode->first / columns, rows);
    float *values = lengths ? decode_nested(decode, layout->inner, decode->first, decode->count) : NULL;
    for (uint64_t row = 0; values && row < rows; row++, values += columns) {
        const float factor = (float)(lengths[row] / sqrt(sum_of_squares(values, columns)));
        for (uint64_t i = 0; i < columns; i++)
            values[i] *= factor;
        decode_emit(decode, decode->first + row * columns, values, columns);
    }
    return values;
}

static bool measure_columns(Decode *decode, float *factors)
{
    const Magnitudes *layout = decode->tensor->layout;
    const uint64_t columns = layout->columns, step = pass_elements(decode->tensor);
    const uint64_t elements = shape_elements(&decode->tensor->shape);
    double *sums = decode_scratch(decode, columns * sizeof *sums);
    float *values = sums ? decode_scratch(decode, step * sizeof *values) : NULL;
    if (!values || !tensor_decode_floats(layout->magnitudes, 0, columns, factors, decode->err))
        return false;
    memset(sums, 0, columns * sizeof *sums);
    for (uint64_t first = 0; first < elements; first += step) {
        const uint64_t count = min_u64(step, elements - first);
        if (!tensor_decode_floats(layout->inner, first, count, values, decode->err))
            return false;
        for (const float *row = values; row < values + count; row += columns) {
            for (uint64_t i = 0; i < columns; i++)
                sums[i] += (double)row[i] * row[i];
        }
    }
    for (uint64_t i = 0; i < columns; i++)
        factors[i] = (float)(factors[i] / sqrt(sums[i]));
    return true;
}

/* The table is empty: the cache only lets one thread measure while the others wait. */
static bool fill_factors(Decode *decode, uint64_t index, void *table)
{
    (void)index, (void)table;
    Magnitudes *layout = (Magnitudes *)decode->tensor->layout;
    if (!layout->has_factors && !measure_columns(decode, layout->factors))
        return false;
    layout->has_factors = true;
    return true;
}

static bool decode_by_columns(Decode *decode)
{
    const Magnitudes *layout = decode->tensor->layout;
    float *values = atomic_load(&layout->has_factors) || decode_table(decode, 0, 1, fill_factors)
                        ? decode_nested(decode, layout->inner, decode->first, decode->count)
                        : NULL;
    if (!values)
        return false;
    for (float *row = values; row < values + decode->count; row += layout->columns) {
        for (uint64_t i = 0; i < layout->columns; i++)
            row[i] *= layout->factors[i];
    }
    decode_emit(decode, decode->first, values, decode->count);
    return true;
}

const Tensor *derived_with_magnitudes(const Tensor *inner, const Tensor *magnitudes, bool are_of_columns, Arena *arena,
                                      Error *err)
{
    static const Decoder by_rows = {working_bytes, decode_by_rows}, by_columns = {working_bytes, decode_by_columns};
    if (!inner || !tensor_check_floats(magnitudes, err))
        return NULL;
    const uint64_t lengths = shape_elements(&magnitudes->shape);
    Magnitudes *layout = arena_new(arena, Magnitudes, err);
    Tensor *tensor = layout ? tensor_keep(inner, arena, err) : NULL;
    if (!tensor || (are_of_columns && !(layout->factors = arena_array(arena, lengths, sizeof(float), err))))
        return NULL;
    layout->inner = inner;
    layout->magnitudes = magnitudes;
    layout->columns = are_of_columns ? lengths : shape_elements(&inner->shape) / lengths;
    tensor->layout = layout;
    tensor->decoder = are_of_columns ? &by_columns : &by_rows;
    tensor->granule = round_up(inner->granule, layout->columns);
    return tensor;
}
