#include "formats/schemes/nunchaku/bias.h"

#include "tensor/decode.h"

/* The kernel adds this to a GELU's output, to make it positive. */
#define INPUT_SHIFT 0.171875

enum { BATCH_ELEMENTS = 1 << 17 };

static uint64_t batch_rows(const Tensor *shifted)
{
    return min_u64(div_ceil(BATCH_ELEMENTS, shifted->shape.dims[1]), shifted->shape.dims[0]);
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const BiasTerms *terms = tensor->layout;
    const uint64_t batch = terms->shifted ? batch_rows(terms->shifted) * terms->shifted->shape.dims[1] : 0;
    uint64_t nested = batch ? tensor_working_bytes(terms->shifted, batch) : 0;
    for (size_t i = 0; i < COUNT_OF(terms->biases); i++)
        nested = max_u64(nested, terms->biases[i] ? tensor_working_bytes(terms->biases[i], count) : 0);
    return size_add((2 * count + batch) * sizeof(float), nested);
}

static double sum_of(const float *values, uint64_t count)
{
    double sum = 0;
    for (uint64_t i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

static bool decode_bias(Decode *decode)
{
    const BiasTerms *terms = decode->tensor->layout;
    const float *biases[COUNT_OF(terms->biases)] = {NULL};
    for (size_t i = 0; i < COUNT_OF(biases); i++) {
        if (!terms->biases[i])
            continue;
        biases[i] = decode_nested(decode, terms->biases[i], decode->first, decode->count);
        if (!biases[i])
            return false;
    }
    const uint64_t columns = terms->shifted ? terms->shifted->shape.dims[1] : 0;
    const uint64_t batch = columns ? batch_rows(terms->shifted) : 1;
    float *rows = decode_scratch(decode, batch * columns * sizeof *rows);
    if (!rows)
        return false;
    for (uint64_t i = 0; i < decode->count; i++) {
        if (columns && i % batch == 0) {
            const uint64_t elements = min_u64(batch, decode->count - i) * columns;
            if (!tensor_decode_floats(terms->shifted, (decode->first + i) * columns, elements, rows, decode->err))
                return false;
        }
        double sum = INPUT_SHIFT * sum_of(rows + i % batch * columns, columns);
        for (size_t j = 0; j < COUNT_OF(biases); j++)
            sum += biases[j] ? biases[j][i] : 0;
        const float value = (float)sum;
        decode_emit(decode, decode->first + i, &value, 1);
    }
    return true;
}

static const Tensor *first_term(const BiasTerms *terms)
{
    for (size_t i = 0; i < COUNT_OF(terms->biases); i++) {
        if (terms->biases[i])
            return terms->biases[i];
    }
    return terms->shifted;
}

const Tensor *nunchaku_bias(const BiasTerms *terms, Arena *arena, Error *err)
{
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_bias};
    const Tensor *first = first_term(terms);
    Tensor *tensor = tensor_keep(first, arena, err);
    if (!tensor)
        return NULL;
    tensor->shape = SHAPE(first->shape.dims[0]);
    tensor->stored_bytes = first == terms->shifted ? 0 : first->stored_bytes;
    tensor->decoder = &decoder;
    tensor->granule = 1;
    tensor->layout = arena_copy(arena, terms, sizeof *terms, err);
    return tensor->layout ? tensor : NULL;
}
