#include <float.h>

#include "kernels/symmetric.h"
#include "kernels/vec.h"

/* ZIP takes runs of a and b in turn, starting at byte `from` of each. That is one instruction on every target. */
#define ZIP_LANE(run, from, i) ((i) / (run) % 2 * 16 + (from) + (i) / (2 * (run)) * (run) + (i) % (run))
#define ZIP_LANES(run, from, i)                                                                                        \
    ZIP_LANE(run, from, i), ZIP_LANE(run, from, (i) + 1), ZIP_LANE(run, from, (i) + 2), ZIP_LANE(run, from, (i) + 3)
#define ZIP(a, b, run, from)                                                                                           \
    __builtin_shufflevector(a, b, ZIP_LANES(run, from, 0), ZIP_LANES(run, from, 4), ZIP_LANES(run, from, 8),           \
                            ZIP_LANES(run, from, 12))

ALWAYS_INLINE void zip(size_t run, U8x16 a, U8x16 b, U8x16 out[2])
{
    if (run == 1) {
        out[0] = ZIP(a, b, 1, 0);
        out[1] = ZIP(a, b, 1, 8);
    } else if (run == 2) {
        out[0] = ZIP(a, b, 2, 0);
        out[1] = ZIP(a, b, 2, 8);
    } else if (run == 4) {
        out[0] = ZIP(a, b, 4, 0);
        out[1] = ZIP(a, b, 4, 8);
    } else {
        out[0] = ZIP(a, b, 8, 0);
        out[1] = ZIP(a, b, 8, 8);
    }
}

/* Transposes a square of n = 16 / run runs a side. Zipping line i with line i + n / 2, log2(n) times over, does it. */
ALWAYS_INLINE void transpose_square(size_t run, const uint8_t *in, size_t in_stride, uint8_t *out, size_t out_stride)
{
    const size_t side = 16 / run;
    const unsigned rounds = (unsigned)__builtin_ctzl(side);
    U8x16 lines[5][16];
#pragma GCC unroll 16
    for (size_t i = 0; i < side; i++)
        lines[0][i] = LOAD(U8x16, in + i * in_stride);
#pragma GCC unroll 4
    for (unsigned round = 0; round < rounds; round++) {
#pragma GCC unroll 8
        for (size_t i = 0; i < side / 2; i++)
            zip(run, lines[round][i], lines[round][i + side / 2], &lines[round + 1][2 * i]);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < side; i++)
        VEC_STORE(out + i * out_stride, lines[rounds][i]);
}

/* Returns how many columns it did. */
ALWAYS_INLINE size_t untile_short_runs(size_t run, InterleavedRows tile, const uint8_t *in, uint8_t *out, size_t stride)
{
    size_t column = 0;
    for (; tile.rows % (16 / run) == 0 && column + 16 <= tile.columns; column += 16) {
        for (size_t row = 0; row < tile.rows; row += 16 / run)
            transpose_square(run, in + column * tile.rows + row * run, tile.rows * run, out + row * stride + column,
                             stride);
    }
    return column;
}

ALWAYS_INLINE size_t untile_long_runs(size_t piece, InterleavedRows tile, const uint8_t *in, uint8_t *out,
                                      size_t stride)
{
    for (size_t column = 0; column < tile.columns; column += tile.run) {
        for (size_t row = 0; row < tile.rows; row++) {
            for (size_t i = 0; i < tile.run; i += piece, in += piece)
                memcpy(out + row * stride + column + i, in, piece);
        }
    }
    return tile.columns;
}

static void untile(InterleavedRows tile, const uint8_t *in, uint8_t *out, size_t stride)
{
    size_t done = 0;
    /* Unrolling gives each run its own loop. */
#pragma GCC unroll 4
    for (unsigned shift = 0; shift < 4; shift++) {
        if (tile.run == 1U << shift)
            done = untile_short_runs(1U << shift, tile, in, out, stride);
    }
    if (tile.run % 64 == 0)
        done = untile_long_runs(64, tile, in, out, stride);
    else if (tile.run % 16 == 0)
        done = untile_long_runs(16, tile, in, out, stride);
    tile.columns -= done;
    symmetric_kernels_scalar.untile(tile, in + done * tile.rows, out + done, stride);
}

static void to_signed(const uint8_t *codes, size_t count, uint8_t flip, uint8_t zero, int8_t *out)
{
    size_t i = 0;
#pragma GCC unroll 4
    for (; i + 32 <= count; i += 32)
        VEC_STORE(out + i, (LOAD(U8x32, codes + i) ^ flip) - zero);
    if (i < count)
        symmetric_kernels_scalar.to_signed(codes + i, count - i, flip, zero, out + i);
}

static size_t count_sound_scales(const float *scales, size_t count)
{
    I32x8 sound = ~(I32x8){0};
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        const F32x8 values = LOAD(F32x8, scales + i);
        sound &= (values >= 0) & (values <= FLT_MAX);
    }
    const U64x4 lanes = (U64x4)sound;
    const bool are_all_sound = (lanes[0] & lanes[1] & lanes[2] & lanes[3]) == UINT64_MAX;
    const size_t known = are_all_sound ? i : 0;
    return known + symmetric_kernels_scalar.count_sound_scales(scales + known, count - known);
}

const SymmetricKernels SIMD_VECTOR(symmetric_kernels) = {
    .untile = untile,
    .to_signed = to_signed,
    .count_sound_scales = count_sound_scales,
};
