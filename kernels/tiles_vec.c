#include "kernels/tiles.h"

#include "kernels/codes.h"
#include "kernels/vec.h"

enum { RUN_COLUMNS = 32 };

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

/* The 32 bits of each row's stream that begin at `position`, or as many as eight codes need. */
ALWAYS_INLINE U32x8 stream_window(const uint8_t *words, unsigned bits, size_t position)
{
    const uint8_t *at = words + position / 32 * sizeof(U32x8);
    const unsigned shift = position % 32;
    if (bits == 4 || bits == 8)
        return LOAD(U32x8, at);
    const U32x8 low = LOAD(U32x8, at) >> shift;
    return bits == 2 ? low : low | LOAD(U32x8, at + sizeof(U32x8)) << 1 << (31 - shift);
}

ALWAYS_INLINE bool are_in_one_group(const uint32_t *group_of)
{
    U32x8 differences = {0};
#pragma GCC unroll 4
    for (size_t i = 0; i < RUN_COLUMNS; i += 8)
        differences |= LOAD(U32x8, group_of + i) ^ group_of[0];
    const U64x4 others = (U64x4)differences;
    return !(others[0] | others[1] | others[2] | others[3]);
}

/* A run of nibbles in one group goes row by row, in whole cache lines, since the rows may all share a set of the L1
 * cache. Either layout has eight columns in the same 32 bytes. */
ALWAYS_INLINE void nibble_run(TileLayout layout, FloatFormat format, const uint8_t *words, uint32_t signs,
                              const unsigned shifts[TILE_ROWS], const TileGroup *group, TileOutput out, size_t first)
{
    for (size_t row = 0; row < TILE_ROWS; row++) {
        const I32x8 zero = (I32x8){0} + group->zeros[row];
        const U32x8 shift = layout == TILE_NIBBLES ? (U32x8){0} + shifts[row] : (U32x8){0, 4, 8, 12, 16, 20, 24, 28};
        const float scale = group->scales[row];
#pragma GCC unroll 4
        for (size_t i = 0; i < RUN_COLUMNS; i += 8) {
            const U32x8 packed = layout == TILE_NIBBLES ? LOAD(U32x8, words + 4 * i) ^ signs
                                                        : (U32x8){0} + LOAD(uint32_t, words + 4 * (i + row));
            vec_store_as(format, out.values, row * out.stride + first + i,
                         vec_to_float((I32x8)(packed >> shift & 15) - zero) * scale);
        }
    }
}

/* Otherwise a vector holds one column, so it finds its scales and zeros side by side whatever the order of the groups.
 * Eight columns are then transposed into rows. */
ALWAYS_INLINE void zero_point_as(TileLayout layout, unsigned bits, uint32_t signs, Tile tile, size_t first,
                                 TileOutput out)
{
    U32x8 nibble_shifts;
    unsigned shifts[TILE_ROWS];
    for (unsigned row = 0; row < TILE_ROWS; row++)
        nibble_shifts[row] = shifts[row] = tile_nibble_shift(tile.layout, row);
    for (size_t i = 0, column = first; i < out.count; i += 8, column += 8) {
        F32x8 block[8];
        if (bits == 4 && i + RUN_COLUMNS <= out.count && are_in_one_group(tile.group_of + column)) {
            const TileGroup *group = &tile.groups[tile.group_of[column]];
            if (out.format == FLOAT_F16)
                nibble_run(layout, FLOAT_F16, tile.words + 4 * column, signs, shifts, group, out, i);
            else if (out.format == FLOAT_F32)
                nibble_run(layout, FLOAT_F32, tile.words + 4 * column, signs, shifts, group, out, i);
            else
                nibble_run(layout, FLOAT_BF16, tile.words + 4 * column, signs, shifts, group, out, i);
            i += RUN_COLUMNS - 8;
            column += RUN_COLUMNS - 8;
            continue;
        }
        U32x8 window = {0};
#pragma GCC unroll 8
        for (unsigned j = 0; j < 8; j++) {
            if (layout == TILE_NIBBLES)
                window = ((U32x8){0} + (LOAD(uint32_t, tile.words + 4 * (column + j)) ^ signs)) >> nibble_shifts;
            else
                window = j % (32 / bits) ? window >> bits : stream_window(tile.words, bits, (column + j) * bits);
            const TileGroup *group = &tile.groups[tile.group_of[column + j]];
            const I32x8 codes = (I32x8)(window & ((1U << bits) - 1));
            block[j] = vec_to_float(codes - LOAD(I32x8, group->zeros)) * LOAD(F32x8, group->scales);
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
        /* Unrolled, so that each width gets its own loop. */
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

const TileKernels SIMD_VECTOR(tile_kernels) = {zero_point, e2m1};
