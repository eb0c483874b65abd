#include "kernels/exllama.h"

#include "kernels/numbers.h"

static float as_half(float value)
{
    uint16_t half;
    float_kernels_scalar.narrow(FLOAT_F16, &value, 1, (uint8_t *)&half);
    return half_to_float(half);
}

static float value_of(const Exl3Codebook *codebook, uint32_t state)
{
    const uint32_t x = state * codebook->multiplier + codebook->addend;
    if (codebook->sums_bytes) {
        const uint32_t sum = (x & 255) + (x >> 8 & 255) + (x >> 16 & 255) + (x >> 24);
        return as_half((float)(1024 + sum) * EXL3_SUM_STEP - EXL3_SUM_OFFSET);
    }
    const uint32_t halves = (x & EXL3_HALVES_MASK) ^ EXL3_HALVES_BITS;
    return as_half(half_to_float((uint16_t)halves) + half_to_float((uint16_t)(halves >> 16)));
}

/* A tile is a ring of bits, each 32-bit word from its top down. The state of position t is the 16 bits that end with
 * its own, and t is | r % 8 (3 bits) | c % 8 / 2 (2) | r / 8 | c / 8 | c % 2 |. */
static uint32_t state_of(const uint8_t *tile, unsigned half_bits, size_t r, size_t c)
{
    const size_t t = 32 * (r % 8) + 8 * (c % 8 / 2) + 4 * (r / 8) + 2 * (c / 8) + c % 2;
    const size_t words = (size_t)4 * half_bits;
    const size_t first = ((t + 1) * half_bits / 2 + 32 * words - 16) % (32 * words);
    const uint64_t pair =
        (uint64_t)LOAD(uint32_t, tile + first / 32 * 4) << 32 | LOAD(uint32_t, tile + (first / 32 + 1) % words * 4);
    return pair >> (48 - first % 32) & 0xffff;
}

static void block(const Exl3Codebook *codebook, unsigned half_bits, const uint8_t *tiles, float *out)
{
    for (size_t r = 0; r < EXL3_BLOCK; r++) {
        for (size_t c = 0; c < EXL3_BLOCK; c++) {
            const uint8_t *tile = tiles + (c / EXL3_TILE * (EXL3_BLOCK / EXL3_TILE) + r / EXL3_TILE) * 16 * half_bits;
            *out++ = value_of(codebook, state_of(tile, half_bits, r % EXL3_TILE, c % EXL3_TILE));
        }
    }
}

static void values(const Exl3Codebook *codebook, const uint16_t *states, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = value_of(codebook, LOAD(uint16_t, states + i));
}

static void store(FloatFormat output, void *out, size_t index, float value)
{
    float_kernels_scalar.narrow(output, &value, 1, (uint8_t *)out + index * float_bytes(output));
}

static void scale(const float *in, const float *factors, float row, size_t count, FloatFormat output, void *out)
{
    for (size_t i = 0; i < count; i++)
        store(output, out, i, in[i] * factors[i] * row);
}

static void columns(const Exl2Tile *tile, size_t first, const TileOutput *out)
{
    for (size_t i = 0; i < out->count; i++) {
        const Exl2Column column = tile->columns[first + i];
        for (size_t row = 0; row < TILE_ROWS; row++) {
            const uint8_t *word = tile->words + 4 * ((size_t)column.position / 32 * TILE_ROWS + row);
            const uint32_t next_word = LOAD(uint32_t, word + sizeof(uint32_t) * TILE_ROWS);
            const uint64_t pair = LOAD(uint32_t, word) | (uint64_t)next_word << 32;
            const int stored = (int)(pair >> column.position % 32 & ((1U << column.bits) - 1));
            const int code = stored - (1 << (column.bits - 1));
            store(out->format, out->values, row * out->stride + i,
                  as_half((float)code * tile->scales[(size_t)column.group * TILE_ROWS + row]));
        }
    }
}

const ExllamaKernels exllama_kernels_scalar = {
    .block = block,
    .values = values,
    .scale = scale,
    .columns = columns,
};
