#include "kernels/tiles.h"

#include "kernels/codes.h"
#include "kernels/numbers.h"

static uint32_t word_at(const uint8_t *words, size_t index)
{
    return LOAD(uint32_t, words + 4 * index);
}

static void store(const TileOutput *out, unsigned row, size_t column, float value)
{
    uint8_t *at = (uint8_t *)out->values + (row * out->stride + column) * float_bytes(out->format);
    float_kernels_scalar.narrow(out->format, &value, 1, at);
}

/* TILE_STREAMS: code c of a row is bits [c * bits, (c + 1) * bits) of its words, so a code may lie in two.
 * TILE_NIBBLES: from the lowest nibble up, a word holds rows 0 2 4 6 1 3 5 7. */
static int32_t code_at(const Tile *tile, unsigned row, size_t column)
{
    if (tile->layout != TILE_STREAMS) {
        const uint32_t word = word_at(tile->words, column) ^ (tile->is_signed ? TILE_NIBBLE_SIGNS : 0);
        return (int32_t)(word >> tile_nibble_shift(tile->layout, row) & 15);
    }
    const size_t position = column * tile->bits;
    const size_t word = position / 32 * TILE_ROWS + row;
    const uint64_t pair = word_at(tile->words, word) | (uint64_t)word_at(tile->words, word + TILE_ROWS) << 32;
    return (int32_t)(pair >> position % 32 & ((1U << tile->bits) - 1));
}

/* W[r, c] = (code(r, c) - zeros[r]) * scales[r], with those of the column's group. */
static void zero_point(const Tile *tile, size_t first, const TileOutput *out)
{
    for (size_t i = 0; i < out->count; i++) {
        const size_t group_start = (size_t)tile->group_of[first + i] * TILE_ROWS;
        for (unsigned row = 0; row < TILE_ROWS; row++) {
            const float code = (float)code_at(tile, row, first + i);
            store(out, row, i, (code - tile->zeros[group_start + row]) * tile->scales[group_start + row]);
        }
    }
}

/* W[r, c] = E2M1(words[c] >> 4 * r & 15) * scales[c] */
static void e2m1(const uint8_t *words, const float *scales, const TileOutput *out)
{
    for (size_t i = 0; i < out->count; i++) {
        for (unsigned row = 0; row < TILE_ROWS; row++)
            store(out, row, i, e2m1_table[word_at(words, i) >> 4 * row & 15] * scales[i]);
    }
}

/* Nibbles are cheapest to transpose between vectors, which leaves word w of a step with columns w, w + 4, w + 8... */
NibbleOrder tile_row_order(TileLayout layout)
{
    NibbleOrder order;
    for (unsigned column = 0; column < NIBBLE_STEP; column++)
        order.places[column] = (uint8_t)(layout == TILE_STREAMS ? column : column % 4 * 8 + column / 4);
    return order;
}

static void to_rows(const Tile *tile, size_t columns, uint8_t *rows, size_t stride)
{
    const NibbleOrder order = tile_row_order(tile->layout);
    for (unsigned row = 0; row < TILE_ROWS; row++, rows += stride) {
        memset(rows, 0, columns / 2);
        for (size_t column = 0; column < columns; column++) {
            const size_t nibble = column - column % NIBBLE_STEP + order.places[column % NIBBLE_STEP];
            rows[nibble / 2] |= (uint8_t)(code_at(tile, row, column) << nibble % 2 * 4);
        }
    }
}

const TileKernels tile_kernels_scalar = {
    .zero_point = zero_point,
    .e2m1 = e2m1,
    .to_rows = to_rows,
};
