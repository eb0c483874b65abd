#include "kernels/exllama.h"

#include <stdio.h>
#include <string.h>

#include "tests/kernels/harness.h"

enum { SQUARE = EXL3_BLOCK * EXL3_BLOCK, COLUMNS = 520, GROUPS = 16 };

static const Exl3Codebook codebooks[] = {
    {.multiplier = 89226354, .addend = 64248484},
    {.sums_bytes = true, .multiplier = 0x83dcd12d},
};

static void run_blocks(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const unsigned half_bits = (unsigned)self->parameters[1];
    for (size_t i = 0; i < count; i += SQUARE)
        SIMD_PICK(exllama_kernels, level)
            ->block(&codebooks[self->parameters[0]], half_bits, in->bytes + i * half_bits / 16, (float *)out + i);
}

static void run_values(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    static uint16_t states[INPUT_FLOATS];
    memcpy(states, in->bytes, count * sizeof *states);
    SIMD_PICK(exllama_kernels, level)->values(&codebooks[self->parameters[0]], states, count, out);
}

static void run_scale(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    SIMD_PICK(exllama_kernels, level)
        ->scale(in->floats, in->floats + 9, in->floats[3], count, output_format(self), out);
}

/* Each column has a width and a place of its own. */
static void run_columns(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    static const uint16_t widths[8] = {2, 3, 4, 5, 6, 8, 4, 4};
    Exl2Column columns[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++)
        columns[i] = (Exl2Column){
            .position = (uint32_t)(i * 37 % 4001),
            .group = in->codes[i] % GROUPS,
            .bits = widths[in->codes[i + 1] % 8],
        };
    const FloatFormat format = output_format(self);
    for (size_t first = 0; first < count / TILE_ROWS; first += COLUMNS) {
        const size_t left = count / TILE_ROWS - first;
        const size_t width = left < COLUMNS ? left : COLUMNS;
        const Exl2Tile tile = {.words = in->bytes + first, .columns = columns, .scales = in->floats};
        const TileOutput output = {
            .values = (uint8_t *)out + first * TILE_ROWS * float_bytes(format),
            .count = width,
            .stride = width,
            .format = format,
        };
        SIMD_PICK(exllama_kernels, level)->columns(&tile, 0, &output);
    }
}

KERNEL_FAMILY(exllama_cases)
{
    static const KernelCase cases[] = {
        {"exl3, states", run_values, 8},
        {"exl3, states, mul1", run_values, 8, .parameters = {1}},
        {"exl3, scales", run_scale},
        {"exl3, scales, to fp16", run_scale, 1, OUTPUT_F16},
        {"exl2", run_columns, 8 * TILE_ROWS},
        {"exl2, to fp16", run_columns, 8 * TILE_ROWS, OUTPUT_F16},
        {"exl2, to bf16", run_columns, 8 * TILE_ROWS, OUTPUT_BF16},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        check_kernel(&cases[i]);
    for (int half_bits = 2; half_bits <= 16; half_bits += half_bits < 8 ? 1 : 2) {
        KernelCase blocks = {.run = run_blocks, .step = SQUARE, .parameters = {half_bits % 4 != 0, half_bits}};
        snprintf(blocks.name, sizeof blocks.name, "exl3, %g bits", half_bits / 2.0);
        check_kernel(&blocks);
    }
}
