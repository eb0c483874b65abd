/* The derived tensor that gives each row or column of a matrix a length. Squares are summed in double, in one order. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/plain.h"

enum { LANES = 8, PASS_ELEMENTS = 1 << 18 };

typedef struct {
    const Tensor *inner;
    const Tensor *delta; /* With a delta, the values go only `strength` of the way from `inner` to the scaled sum. */
    float strength;
    Magnitudes magnitudes;
    uint64_t columns;
    /* The factors of columns take a pass over the whole tensor. They are kept here, since the cache may drop them. */
    float *factors;
    atomic_bool has_factors;
} Layout;

static uint64_t pass_elements(const Tensor *tensor)
{
    return min_u64(round_up(PASS_ELEMENTS, tensor->granule), shape_elements(&tensor->shape));
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const Layout *layout = tensor->layout;
    const uint64_t lengths = layout->factors ? layout->columns : div_ceil(count, layout->columns);
    const uint64_t pass = layout->factors ? pass_elements(tensor) : 0;
    const uint64_t longest = max_u64(count, pass);
    uint64_t nested = max_u64(tensor_working_bytes(layout->inner, longest),
                              tensor_working_bytes(layout->magnitudes.lengths, lengths));
    if (layout->delta)
        nested = max_u64(nested, tensor_working_bytes(layout->delta, longest));
    const uint64_t floats = (count + pass) * (layout->delta ? 2 : 1) + lengths;
    return size_add(floats * sizeof(float) + lengths * sizeof(double), nested);
}

/* A range of the matrix. */
typedef struct {
    float *values; /* the values that are to be scaled */
    float *before; /* those values without the delta, or NULL if there is none */
} Range;

static bool allocate_range(Decode *decode, uint64_t count, Range *range)
{
    const Layout *layout = decode->tensor->layout;
    *range = (Range){.values = decode_scratch(decode, count * sizeof(float))};
    if (!range->values)
        return false;
    if (!layout->delta)
        return true;
    range->before = decode_scratch(decode, count * sizeof(float));
    return range->before != NULL;
}

static bool fill_range(Decode *decode, uint64_t first, uint64_t count, const Range *range)
{
    const Layout *layout = decode->tensor->layout;
    if (!range->before)
        return tensor_decode_floats(layout->inner, first, count, range->values, decode->err);
    if (!tensor_decode_floats(layout->inner, first, count, range->before, decode->err) ||
        !tensor_decode_floats(layout->delta, first, count, range->values, decode->err))
        return false;
    for (uint64_t i = 0; i < count; i++)
        range->values[i] += range->before[i];
    return true;
}

/* Emits a row, which starts at `offset` in the decode's range and has been scaled. */
static void emit_row(Decode *decode, const Range *range, uint64_t offset)
{
    const Layout *layout = decode->tensor->layout;
    float *values = range->values + offset;
    if (range->before) {
        const float *before = range->before + offset;
        const float strength = layout->strength;
        for (uint64_t i = 0; i < layout->columns; i++)
            values[i] = before[i] + (values[i] - before[i]) * strength;
    }
    decode_emit(decode, decode->first + offset, values, layout->columns);
}

static double sum_of_squares(const float *values, uint64_t count)
{
    double sums[LANES] = {0};
    double sum = 0;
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

static float factor_for(const Layout *layout, float length, double squares)
{
    return (float)(length / (sqrt(squares) + layout->magnitudes.epsilon));
}

static bool decode_by_rows(Decode *decode)
{
    const Layout *layout = decode->tensor->layout;
    const uint64_t columns = layout->columns;
    const uint64_t rows = decode->count / columns;
    const float *lengths = decode_nested(decode, layout->magnitudes.lengths, decode->first / columns, rows);
    if (!lengths)
        return false;
    Range range;
    if (!allocate_range(decode, decode->count, &range) || !fill_range(decode, decode->first, decode->count, &range))
        return false;
    for (uint64_t row = 0; row < rows; row++) {
        float *values = range.values + row * columns;
        const float factor = factor_for(layout, lengths[row], sum_of_squares(values, columns));
        for (uint64_t i = 0; i < columns; i++)
            values[i] *= factor;
        emit_row(decode, &range, row * columns);
    }
    return true;
}

/* Turns the lengths at the start of `factors` into a factor for each column. It goes backwards, so that it overwrites
 * no length that is still needed. */
static void spread_factors(const Layout *layout, const double *sums, float *factors)
{
    const uint64_t kernel = layout->magnitudes.kernel;
    for (uint64_t end = layout->columns; end > 0; end -= kernel) {
        double squares = 0;
        for (uint64_t i = end - kernel; i < end; i++)
            squares += sums[i];
        const float factor = factor_for(layout, factors[end / kernel - 1], squares);
        for (uint64_t i = end - kernel; i < end; i++)
            factors[i] = factor;
    }
}

static bool measure_columns(Decode *decode, float *factors)
{
    const Layout *layout = decode->tensor->layout;
    const Tensor *lengths = layout->magnitudes.lengths;
    const uint64_t columns = layout->columns;
    const uint64_t step = pass_elements(decode->tensor);
    const uint64_t elements = shape_elements(&decode->tensor->shape);
    double *sums = decode_scratch(decode, columns * sizeof *sums);
    if (!sums)
        return false;
    Range range;
    if (!allocate_range(decode, step, &range) ||
        !tensor_decode_floats(lengths, 0, shape_elements(&lengths->shape), factors, decode->err))
        return false;
    memset(sums, 0, columns * sizeof *sums);
    for (uint64_t first = 0; first < elements; first += step) {
        const uint64_t count = min_u64(step, elements - first);
        if (!fill_range(decode, first, count, &range))
            return false;
        for (const float *row = range.values; row < range.values + count; row += columns) {
            for (uint64_t i = 0; i < columns; i++)
                sums[i] += (double)row[i] * row[i];
        }
    }
    spread_factors(layout, sums, factors);
    return true;
}

/* The table is empty: the cache only lets one thread measure while the others wait. */
static bool fill_factors(Decode *decode, uint64_t index, void *table)
{
    (void)index, (void)table;
    Layout *layout = (Layout *)decode->tensor->layout;
    if (!layout->has_factors && !measure_columns(decode, layout->factors))
        return false;
    layout->has_factors = true;
    return true;
}

static bool decode_by_columns(Decode *decode)
{
    const Layout *layout = decode->tensor->layout;
    if (!atomic_load(&layout->has_factors) && !decode_table(decode, 0, 1, fill_factors))
        return false;
    Range range;
    if (!allocate_range(decode, decode->count, &range) || !fill_range(decode, decode->first, decode->count, &range))
        return false;
    for (uint64_t offset = 0; offset < decode->count; offset += layout->columns) {
        for (uint64_t i = 0; i < layout->columns; i++)
            range.values[offset + i] *= layout->factors[i];
        emit_row(decode, &range, offset);
    }
    return true;
}

static const Tensor *create(const Tensor *inner, const Tensor *delta, const Magnitudes *magnitudes, float strength,
                            Arena *arena, Error *err)
{
    static const Decoder by_rows = {.working_bytes = working_bytes, .decode = decode_by_rows};
    static const Decoder by_columns = {.working_bytes = working_bytes, .decode = decode_by_columns};
    if (!inner || !tensor_check_floats(inner, err) || !tensor_check_floats(magnitudes->lengths, err))
        return NULL;
    Layout *layout = arena_new(arena, Layout, err);
    if (!layout)
        return NULL;
    Tensor *tensor = tensor_keep(inner, arena, err);
    if (!tensor)
        return NULL;
    const uint64_t lengths = shape_elements(&magnitudes->lengths->shape);
    layout->inner = inner;
    layout->delta = delta;
    layout->strength = strength;
    layout->magnitudes = *magnitudes;
    layout->columns = shape_elements(&inner->shape) / lengths;
    tensor->decoder = &by_rows;
    if (magnitudes->are_of_columns) {
        layout->columns = lengths * magnitudes->kernel;
        tensor->decoder = &by_columns;
        layout->factors = arena_array(arena, layout->columns, sizeof(float), err);
        if (!layout->factors)
            return NULL;
    }
    tensor->layout = layout;
    tensor->granule = round_up(max_u64(inner->granule, delta ? delta->granule : 1), layout->columns);
    return tensor;
}

const Tensor *derived_with_magnitudes(const Tensor *inner, const Magnitudes *magnitudes, Arena *arena, Error *err)
{
    return create(inner, NULL, magnitudes, 1, arena, err);
}

const Tensor *derived_toward_magnitudes(const Tensor *inner, const Tensor *delta, const Magnitudes *magnitudes,
                                        float strength, Arena *arena, Error *err)
{
    if (!delta)
        return NULL;
    return create(inner, delta, magnitudes, strength, arena, err);
}
