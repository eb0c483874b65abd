#include "kernels/tiles.h"

#include "kernels/codes.h"
#include "kernels/vec.h"

ALWAYS_INLINE void store_block_as(FloatFormat format, const TileOutput *out, size_t column, const F32x8 rows[TILE_ROWS])
{
#pragma GCC unroll 8
    for (unsigned row = 0; row < TILE_ROWS; row++)
        vec_store_as(format, out->values, row * out->stride + column, rows[row]);
}

ALWAYS_INLINE void store_block(const TileOutput *out, size_t column, const F32x8 rows[TILE_ROWS])
{
    if (out->format == FLOAT_F16)
        store_block_as(FLOAT_F16, out, column, rows);
    else if (out->format == FLOAT_F32)
        store_block_as(FLOAT_F32, out, column, rows);
    else
        store_block_as(FLOAT_BF16, out, column, rows);
}

/* Returns the 32 bits of each row's stream that begin at `position`, or as many as eight codes need. */
ALWAYS_INLINE U32x8 stream_window(const uint8_t *words, unsigned bits, size_t position)
{
    const uint8_t *at = words + position / 32 * sizeof(U32x8);
    const unsigned shift = position % 32;
    if (bits == 4 || bits == 8)
        return LOAD(U32x8, at);
    const U32x8 low = LOAD(U32x8, at) >> shift;
    return bits == 2 ? low : low | LOAD(U32x8, at + sizeof(U32x8)) << 1 << (31 - shift);
}

/* A vector holds one column, so it finds its scales and zeros side by side whatever the order of the groups. Eight
 * columns are then transposed into rows. */
ALWAYS_INLINE void zero_point_as(TileLayout layout, unsigned bits, uint32_t signs, Tile tile, size_t first,
                                 TileOutput out)
{
    U32x8 nibble_shifts;
    for (unsigned row = 0; row < TILE_ROWS; row++)
        nibble_shifts[row] = tile_nibble_shift(tile.layout, row);
    for (size_t i = 0, column = first; i < out.count; i += 8, column += 8) {
        F32x8 block[8];
        U32x8 window = {0};
#pragma GCC unroll 8
        for (unsigned j = 0; j < 8; j++) {
            if (layout == TILE_NIBBLES)
                window = ((U32x8){0} + (LOAD(uint32_t, tile.words + 4 * (column + j)) ^ signs)) >> nibble_shifts;
            else
                window = j % (32 / bits) ? window >> bits : stream_window(tile.words, bits, (column + j) * bits);
            const size_t group_start = (size_t)tile.group_of[column + j] * TILE_ROWS;
            const F32x8 codes = vec_to_float((I32x8)(window & ((1U << bits) - 1)));
            block[j] = (codes - LOAD(F32x8, tile.zeros + group_start)) * LOAD(F32x8, tile.scales + group_start);
        }
        vec_transpose(block);
        store_block(&out, i, block);
    }
}

static void zero_point(const Tile *tile, size_t first, const TileOutput *out)
{
    if (tile->layout != TILE_STREAMS && tile->is_signed) {
        zero_point_as(TILE_NIBBLES, 4, TILE_NIBBLE_SIGNS, *tile, first, *out);
    } else if (tile->layout != TILE_STREAMS) {
        zero_point_as(TILE_NIBBLES, 4, 0, *tile, first, *out);
    } else {
        /* Unrolling gives each width its own loop. */
#pragma GCC unroll 7
        for (unsigned bits = 2; bits <= 8; bits++) {
            if (tile->bits == bits)
                zero_point_as(TILE_STREAMS, bits, 0, *tile, first, *out);
        }
    }
}

static void e2m1(const uint8_t *words, const float *scales, const TileOutput *output)
{
    const TileOutput out = *output;
    const F32x8 magnitudes = LOAD(F32x8, e2m1_table);
    for (size_t i = 0; i < out.count; i += 8) {
        const U32x8 columns = LOAD(U32x8, words + 4 * i);
        const F32x8 scale = LOAD(F32x8, scales + i);
        F32x8 block[TILE_ROWS];
#pragma GCC unroll 8
        for (unsigned row = 0; row < TILE_ROWS; row++) {
            /* The table's second half is the first with the sign set, which is the code's top bit. */
            const U32x8 signs = columns << (28 - 4 * row) & 0x80000000;
            block[row] = (F32x8)((U32x8)vec_lookup_eight(magnitudes, columns >> 4 * row) | signs) * scale;
        }
        store_block(&out, i, block);
    }
}

/* Eight lines of a word for each row become eight words of each row. */
static void streams_to_rows(const uint8_t *words, size_t columns, uint8_t *rows, size_t stride)
{
    for (size_t column = 0; column < columns; column += TILE_ROWS_STEP) {
        F32x8 block[TILE_ROWS];
#pragma GCC unroll 8
        for (size_t line = 0; line < 8; line++)
            block[line] = LOAD(F32x8, words + 4 * column + line * sizeof(F32x8));
        vec_transpose(block);
#pragma GCC unroll 8
        for (size_t row = 0; row < TILE_ROWS; row++)
            VEC_STORE(rows + row * stride + column / 2, block[row]);
    }
}

/* In each lane, nibble n of vector v trades places with nibble v of vector n. Each round swaps the corners of squares
 * that are twice as large as those of the round before. */
ALWAYS_INLINE void transpose_nibbles(U32x8 block[8])
{
    static const uint32_t low_parts[] = {0x0f0f0f0f, 0x00ff00ff, 0x0000ffff};
#pragma GCC unroll 3
    for (unsigned round = 0; round < 3; round++) {
        const unsigned distance = 1U << round;
#pragma GCC unroll 8
        for (unsigned v = 0; v < 8; v++) {
            if (v & distance)
                continue;
            const U32x8 change = (block[v] >> 4 * distance ^ block[v + distance]) & low_parts[round];
            block[v] ^= change << 4 * distance;
            block[v + distance] ^= change;
        }
    }
}

/* Each half of the vectors has the 32 columns of one step of the nibble kernel. */
static void nibbles_to_rows(const Tile *tile, size_t columns, uint8_t *rows, size_t stride)
{
    const uint32_t signs = tile->is_signed ? TILE_NIBBLE_SIGNS : 0;
    const uint8_t *words = tile->words;
    uint8_t *row_of_nibble[TILE_ROWS];
    for (unsigned row = 0; row < TILE_ROWS; row++)
        row_of_nibble[tile_nibble_shift(tile->layout, row) / 4] = rows + row * stride;

    for (size_t column = 0; column < columns; column += TILE_ROWS_STEP) {
        U32x8 block[8];
#pragma GCC unroll 4
        for (size_t v = 0; v < 8; v += 2) {
            const U32x8 first = LOAD(U32x8, words + 4 * (column + 4 * v)) ^ signs;
            const U32x8 second = LOAD(U32x8, words + 4 * (column + 4 * v + NIBBLE_STEP)) ^ signs;
            block[v] = __builtin_shufflevector(first, second, 0, 1, 2, 3, 8, 9, 10, 11);
            block[v + 1] = __builtin_shufflevector(first, second, 4, 5, 6, 7, 12, 13, 14, 15);
        }
        transpose_nibbles(block);
#pragma GCC unroll 8
        for (size_t nibble = 0; nibble < TILE_ROWS; nibble++)
            VEC_STORE(row_of_nibble[nibble] + column / 2, block[nibble]);
    }
}

static void to_rows(const Tile *tile, size_t columns, uint8_t *rows, size_t stride)
{
    if (tile->layout == TILE_STREAMS)
        streams_to_rows(tile->words, columns, rows, stride);
    else
        nibbles_to_rows(tile, columns, rows, stride);
}

const TileKernels SIMD_VECTOR(tile_kernels) = {
    .zero_point = zero_point,
    .e2m1 = e2m1,
    .to_rows = to_rows,
};
