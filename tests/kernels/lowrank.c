#include <stdio.h>

#include "kernels/lowrank.h"
#include "tests/kernels/harness.h"

enum { RANK, GROUP, ROWS, OUTPUT };

/* The cases go round a matrix of this width in bands, as a decoder does. */
enum { COLUMNS = 2048, BAND = 512 };

/* Decoders get aligned panels, and the kernel's speed depends on it. */
static const float *aligned_panels(const KernelInput *in)
{
    const size_t skipped_bytes = -(uintptr_t)in->floats % 64;
    return in->floats + skipped_bytes / sizeof(float);
}

static TileOutput band_output(const KernelCase *self, void *out, size_t columns, size_t first)
{
    const FloatFormat format = output_format(self);
    return (TileOutput){
        .values = (uint8_t *)out + first * float_bytes(format),
        .count = columns - first < BAND ? columns - first : BAND,
        .stride = columns,
        .format = format,
    };
}

static void run_decode(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const LowRankTile tile = {
        .rows = (size_t)self->parameters[ROWS],
        .rank = (size_t)self->parameters[RANK],
        .group = (size_t)self->parameters[GROUP],
        .codes = in->bytes,
        .row_bytes = COLUMNS / 2 + 3,
        .scales = in->floats + INPUT_FLOATS / 2,
        .row_scales = COLUMNS + 1,
        .left = in->floats + INPUT_FLOATS / 4,
        .panels = aligned_panels(in),
    };
    const size_t columns = count / tile.rows;
    for (size_t done = 0; done < columns; done += BAND) {
        const TileOutput output = band_output(self, out, columns, done);
        SIMD_PICK(lowrank_kernels, level)->decode(&tile, done % COLUMNS, &output);
    }
}

KERNEL_FAMILY(lowrank_cases)
{
    static const int cases[][4] = {
        {64, 128, LOWRANK_ROWS},
        {128, 128, LOWRANK_ROWS},
        {1, 1, LOWRANK_ROWS},
        {7, 15, LOWRANK_ROWS},
        {5, 40, LOWRANK_ROWS},
        {3, 16, 1},
        {9, 17, 5},
        {64, 64, LOWRANK_ROWS, OUTPUT_F16},
        {8, 32, 4, OUTPUT_BF16},
        {7, 13, 2, OUTPUT_F16},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const int rank = cases[i][RANK];
        const int group = cases[i][GROUP];
        const int rows = cases[i][ROWS];
        KernelCase decode = {.run = run_decode,
                             .step = (size_t)rows * LOWRANK_PANEL,
                             .output = cases[i][OUTPUT],
                             .parameters = {rank, group, rows}};
        snprintf(decode.name, sizeof decode.name, "svdquant4 rank %d, group %d, %d rows", rank, group, rows);
        check_kernel(&decode);
    }
}

static void run_merge(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const size_t rows = (size_t)self->parameters[ROWS];
    const size_t rank = (size_t)self->parameters[RANK];
    const size_t columns = count / rows;
    const float *panels = aligned_panels(in);
    for (size_t done = 0; done < columns; done += BAND) {
        const LowRankUpdate update = {
            .rows = rows,
            .rank = rank,
            .base = (self->context ? in->extremes : in->floats) + INPUT_FLOATS / 2 + done % COLUMNS,
            .base_stride = COLUMNS + 1,
            .left = in->floats + INPUT_FLOATS / 4,
            .panels = panels + done % COLUMNS * rank,
            .scale = in->floats[0],
        };
        const TileOutput output = band_output(self, out, columns, done);
        SIMD_PICK(lowrank_kernels, level)->merge(&update, &output);
    }
}

KERNEL_FAMILY(merge_cases)
{
    static const struct {
        int rank, rows, output;
        const char *note; /* set if the base has any bit pattern */
    } cases[] = {
        {16, LOWRANK_ROWS, OUTPUT_F32},
        {16, LOWRANK_ROWS, OUTPUT_F16},
        {16, LOWRANK_ROWS, OUTPUT_BF16},
        {64, LOWRANK_ROWS, OUTPUT_F16},
        {1, 1, OUTPUT_F32},
        {7, 5, OUTPUT_F32, ", extremes"},
        {3, 2, OUTPUT_F16, ", extremes"},
        {8, 4, OUTPUT_BF16, ", extremes"},
    };
    static const char *const outputs[] = {[OUTPUT_F32] = "f32", [OUTPUT_F16] = "f16", [OUTPUT_BF16] = "bf16"};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        KernelCase merge = {.run = run_merge,
                            .step = (size_t)cases[i].rows * LOWRANK_PANEL,
                            .output = cases[i].output,
                            .parameters = {[RANK] = cases[i].rank, [ROWS] = cases[i].rows},
                            .context = cases[i].note};
        snprintf(merge.name, sizeof merge.name, "lora rank %d, %d rows, %s%s", cases[i].rank, cases[i].rows,
                 outputs[cases[i].output], cases[i].note ? cases[i].note : "");
        check_kernel(&merge);
    }
}
