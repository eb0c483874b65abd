#include "kernels/exllama.h"
#include "kernels/vec.h"

/* Widens the half float in the top of each lane. The mask and the bits make it a normal number. */
ALWAYS_INLINE F32x8 masked_half(U32x8 x)
{
    const uint32_t mask = 0x80000000 | (EXL3_HALVES_MASK & 0x7fff) << 13;
    const uint32_t bits = ((EXL3_HALVES_BITS & 0x7fff) << 13) + (112U << 23);
    return (F32x8)(((U32x8)((I32x8)x >> 3) & mask) ^ bits);
}

/* No result is a subnormal half float, so the rounding is that of the mantissa. */
ALWAYS_INLINE F32x8 values_of(bool sums_bytes, Exl3Codebook codebook, U32x8 states)
{
    const U32x8 x = states * codebook.multiplier + codebook.addend;
    const U32x8 pairs = (U32x8)(((U16x16)x & 255) + ((U16x16)x >> 8));
    U32x8 exact;
    if (sums_bytes) {
        const F32x8 sum = vec_to_float((I32x8)((pairs + (pairs << 16)) >> 16));
        exact = (U32x8)vec_fma(sum, vec_splat(EXL3_SUM_STEP), vec_splat(1024 * EXL3_SUM_STEP - EXL3_SUM_OFFSET));
    } else {
        exact = (U32x8)(masked_half(x) + masked_half(x << 16));
    }
    return (F32x8)((exact + 0xfff + (exact >> 13 & 1)) & ~0x1fffU);
}

/* Locates the eight states of half a row. */
typedef struct {
    U32x8 word;  /* in which each state ends */
    U32x8 spare; /* the bits of that word that come after the state */
    U32x8 taken; /* the word's other bits, less one */
} Windows;

ALWAYS_INLINE void block_as(bool sums_bytes, Exl3Codebook codebook, unsigned half_bits, const uint8_t *tile, float *out)
{
    /* The 32 positions of rows r and r + 8 begin on a word, or with half bits in the middle of one. */
    Windows windows[2][4];
    for (unsigned i = 0; i < 8; i++) {
        const U32x8 end = (((U32x8){0, 1, 8, 9, 16, 17, 24, 25} + 2 * (i % 4) + 1) * half_bits >> 1) + i / 4 * 16;
        windows[i / 4][i % 4] = (Windows){.word = (end - 1) >> 5, .spare = -end & 31, .taken = (end - 1) & 31};
    }
    for (size_t i = 0; i < 64; i++, tile += (size_t)16 * half_bits) {
        float *corner = out + i % 8 * EXL3_TILE * EXL3_BLOCK + i / 8 * EXL3_TILE;
        for (size_t r = 0; r < 8; r++) {
            const uint8_t *at = tile + r * half_bits / 2 * 4;
            const F32x8 words = LOAD(F32x8, at);
            F32x8 before;
            if (r) {
                before = LOAD(F32x8, at - 4);
            } else {
                /* The tile is a ring, so its last word comes before its first. */
                const F32x8 last = LOAD(F32x8, tile + (size_t)16 * half_bits - 4);
                before = __builtin_shufflevector(words, last, 8, 0, 1, 2, 3, 4, 5, 6);
            }
#pragma GCC unroll 4
            for (size_t j = 0; j < 4; j++) {
                const Windows *window = &windows[r * half_bits % 2][j];
                const U32x8 states = (U32x8)vec_lookup_eight(words, window->word) >> window->spare |
                                     (U32x8)vec_lookup_eight(before, window->word) << 1 << window->taken;
                VEC_STORE(corner + (r + j / 2 * 8) * EXL3_BLOCK + j % 2 * 8,
                          values_of(sums_bytes, codebook, states & 0xffff));
            }
        }
    }
}

static void block(const Exl3Codebook *codebook, unsigned half_bits, const uint8_t *tiles, float *out)
{
    if (codebook->sums_bytes)
        block_as(true, *codebook, half_bits, tiles, out);
    else
        block_as(false, *codebook, half_bits, tiles, out);
}

static void values(const Exl3Codebook *codebook, const uint16_t *states, size_t count, float *out)
{
    for (size_t i = 0; i < count; i += 8)
        VEC_STORE(out + i, values_of(codebook->sums_bytes, *codebook, (U32x8)vec_load_u16(states + i)));
}

static void scale(const float *in, const float *factors, float row, size_t count, FloatFormat output, void *out)
{
    const size_t whole = count - count % 8;
    /* Unrolling gives each output its own loop. */
#pragma GCC unroll 3
    for (FloatFormat format = 0; format < FLOAT_OUTPUTS; format++) {
        for (size_t i = 0; format == output && i < whole; i += 8)
            vec_store_as(format, out, i, LOAD(F32x8, in + i) * LOAD(F32x8, factors + i) * row);
    }
    if (whole < count)
        exllama_kernels_scalar.scale(in + whole, factors + whole, row, count - whole, output,
                                     (uint8_t *)out + whole * float_bytes(output));
}

/* A vector holds one column, and eight are then transposed into rows. */
ALWAYS_INLINE void columns_as(FloatFormat format, Exl2Tile tile, size_t first, TileOutput out)
{
    for (size_t i = 0; i < out.count; i += 8) {
        F32x8 rows[TILE_ROWS];
#pragma GCC unroll 8
        for (size_t j = 0; j < 8; j++) {
            const Exl2Column column = tile.columns[first + i + j];
            const uint8_t *at = tile.words + column.position / 32 * sizeof(U32x8);
            const unsigned shift = column.position % 32;
            /* With its top bit flipped, a code is in two's complement. */
            const U32x8 window = LOAD(U32x8, at) >> shift | LOAD(U32x8, at + sizeof(U32x8)) << 1 << (31 - shift);
            const I32x8 codes = (I32x8)(window << (32 - column.bits) ^ 0x80000000) >> (32 - column.bits);
            rows[j] = vec_to_float(codes) * LOAD(F32x8, tile.scales + (size_t)column.group * TILE_ROWS);
        }
        vec_transpose(rows);
#pragma GCC unroll 8
        for (size_t row = 0; row < TILE_ROWS; row++) {
            const U16x8 halves = vec_to_halves(rows[row]);
            if (format == FLOAT_F16)
                VEC_STORE((uint16_t *)out.values + row * out.stride + i, halves);
            else
                vec_store_as(format, out.values, row * out.stride + i, vec_load_halves(&halves));
        }
    }
}

static void columns(const Exl2Tile *tile, size_t first, const TileOutput *out)
{
#pragma GCC unroll 3
    for (FloatFormat format = 0; format < FLOAT_OUTPUTS; format++) {
        if (format == out->format)
            columns_as(format, *tile, first, *out);
    }
}

const ExllamaKernels SIMD_VECTOR(exllama_kernels) = {
    .block = block,
    .values = values,
    .scale = scale,
    .columns = columns,
};
