#include "formats/schemes/exllama/exl3_decoders.h"

#include "kernels/butterflies.h"
#include "kernels/numbers.h"

enum { BLOCK_ELEMENTS = EXL3_BLOCK * EXL3_BLOCK };

static uint64_t block_bytes(const Exl3Matrix *matrix)
{
    return (uint64_t)BLOCK_ELEMENTS / 16 * matrix->half_bits;
}

static uint64_t matrix_working_bytes(const Tensor *tensor, uint64_t count)
{
    const Exl3Matrix *matrix = tensor->layout;
    const uint64_t columns = tensor->shape.dims[1];
    const uint64_t rows = count / columns;
    const uint64_t nested =
        max_u64(tensor_working_bytes(matrix->input_scales, columns), tensor_working_bytes(matrix->output_scales, rows));
    return matrix->blocks_across * block_bytes(matrix) + (BLOCK_ELEMENTS + columns + rows) * sizeof(float) + nested;
}

static void emit_row(Decode *decode, uint64_t position, float *values, const float *columns, float row, size_t count)
{
    SIMD_PICK(exllama_kernels, decode->simd)->scale(values, columns, row, count, FLOAT_F32, values);
    decode_emit(decode, position, values, count);
}

/* The transform of a block's rows and then of its columns is that of all its values as one run. */
static void decode_band(Decode *decode, const Exl3Codebook *codebook, const uint8_t *blocks, uint64_t first_row,
                        const float *inputs, const float *outputs, float *values)
{
    const Exl3Matrix *matrix = decode->tensor->layout;
    const ExllamaKernels *kernels = SIMD_PICK(exllama_kernels, decode->simd);
    const FloatFormat format = (FloatFormat)decode->output->type;
    const uint64_t columns = decode->tensor->shape.dims[1];
    const uint64_t rows = min_u64(decode->tensor->shape.dims[0] - first_row, EXL3_BLOCK);
    uint8_t *place = decode_place(decode, first_row * columns, rows * columns);
    for (uint64_t column = 0; column < columns; column += EXL3_BLOCK, blocks += block_bytes(matrix)) {
        const uint64_t count = min_u64(columns - column, EXL3_BLOCK);
        kernels->block(codebook, matrix->half_bits, blocks, values);
        SIMD_PICK(butterfly_kernels, decode->simd)->hadamard(values, BLOCK_ELEMENTS, BLOCK_ELEMENTS);
        for (uint64_t row = 0; row < rows; row++) {
            if (place)
                kernels->scale(values + row * EXL3_BLOCK, inputs + column, outputs[row], count, format,
                               place + (row * columns + column) * float_bytes(format));
            else
                emit_row(decode, (first_row + row) * columns + column, values + row * EXL3_BLOCK, inputs + column,
                         outputs[row], count);
        }
    }
}

static bool decode_matrix(Decode *decode)
{
    const Exl3Matrix *matrix = decode->tensor->layout;
    const uint64_t columns = decode->tensor->shape.dims[1];
    const uint64_t first = decode->first / columns;
    const uint64_t rows = decode->count / columns;
    const uint64_t band_bytes = matrix->blocks_across * block_bytes(matrix);
    Exl3Codebook codebook = matrix->codebook;
    if (matrix->multiplier.source &&
        !span_read(matrix->multiplier, 0, &codebook.multiplier, sizeof(uint32_t), decode->err))
        return false;
    const float *inputs = decode_nested(decode, matrix->input_scales, 0, columns);
    if (!inputs)
        return false;
    const float *outputs = decode_nested(decode, matrix->output_scales, first, rows);
    if (!outputs)
        return false;
    uint8_t *blocks = decode_scratch(decode, band_bytes);
    if (!blocks)
        return false;
    float *values = decode_scratch(decode, BLOCK_ELEMENTS * sizeof *values);
    if (!values)
        return false;
    for (uint64_t row = 0; row < rows; row += EXL3_BLOCK) {
        if (!span_read(matrix->blocks, (first + row) / EXL3_BLOCK * band_bytes, blocks, band_bytes, decode->err))
            return false;
        decode_band(decode, &codebook, blocks, first + row, inputs, outputs + row, values);
    }
    return true;
}

const Decoder exl3_matrix_decoder = {.working_bytes = matrix_working_bytes, .decode = decode_matrix};

static uint64_t group_bytes(const Exl3Embedding *embedding)
{
    return sizeof(uint16_t) + (uint64_t)EXL3_GROUP / 8 * embedding->bits;
}

static uint64_t embedding_working_bytes(const Tensor *tensor, uint64_t count)
{
    const Exl3Embedding *embedding = tensor->layout;
    const uint64_t groups = embedding->signs.shape.dims[0];
    return count / tensor->granule * groups * group_bytes(embedding) + groups * EXL3_GROUP * DECODE_FLOAT_BYTES;
}

/* A group is a half float and then a ring of symbols. A weight's state is the latest 16 bits of the ring, with the
 * weight's own symbol in the lowest. */
static void decode_group(const Decode *decode, const uint8_t *group, float *values)
{
    const Exl3Embedding *embedding = decode->tensor->layout;
    const CodeKernels *kernels = SIMD_PICK(code_kernels, decode->simd);
    uint8_t symbols[EXL3_GROUP];
    uint16_t states[EXL3_GROUP];
    kernels->unpack(group + sizeof(uint16_t), embedding->bits, PACK_LOW_FIRST, EXL3_GROUP, symbols);
    uint32_t state = 0;
    for (uint32_t i = EXL3_GROUP - 16; i < 2 * EXL3_GROUP; i++) {
        state = state << embedding->bits | symbols[i % EXL3_GROUP];
        states[i % EXL3_GROUP] = (uint16_t)state;
    }
    SIMD_PICK(exllama_kernels, decode->simd)->values(&embedding->codebook, states, EXL3_GROUP, values);
    const float scale = half_to_float(LOAD(uint16_t, group));
    const Scaling scaling = {.kind = CODE_FLOAT, .group = EXL3_GROUP, .scales = &scale};
    kernels->scale(&scaling, (const uint8_t *)values, EXL3_GROUP, values);
    SIMD_PICK(butterfly_kernels, decode->simd)->hadamard(values, EXL3_GROUP, EXL3_GROUP);
}

static bool decode_embedding(Decode *decode)
{
    const Exl3Embedding *embedding = decode->tensor->layout;
    const uint64_t columns = decode->tensor->granule;
    const uint64_t groups = embedding->signs.shape.dims[0];
    const uint64_t first = decode->first / columns;
    const uint64_t rows = decode->count / columns;
    const uint64_t row_bytes = groups * group_bytes(embedding);
    const float *signs = decode_read_floats(decode, &embedding->signs, 0, groups * EXL3_GROUP);
    if (!signs)
        return false;
    const uint8_t *stored = decode_read(decode, embedding->rows, first * row_bytes, rows * row_bytes);
    if (!stored)
        return false;
    for (uint64_t i = 0; i < rows * groups; i++) {
        _Alignas(64) float values[EXL3_GROUP + KERNEL_OVERREAD / sizeof(float)];
        const uint64_t column = i % groups * EXL3_GROUP;
        decode_group(decode, stored + i * group_bytes(embedding), values);
        emit_row(decode, (first + i / groups) * columns + column, values, signs + column, 1.0F / 16,
                 min_u64(columns - column, EXL3_GROUP));
    }
    return true;
}

const Decoder exl3_embedding_decoder = {.working_bytes = embedding_working_bytes, .decode = decode_embedding};
