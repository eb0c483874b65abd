#include "kernels/tiles.h"

#include "tests/kernels/harness.h"

enum { GROUPS = 16, GROUP_COLUMNS = 128, RUN_COLUMNS = 520, WIDTH = 21 };

/* The output is a series of tiles of up to RUN_COLUMNS columns, which start at every phase of a bit stream. */
static TileOutput output_at(const KernelCase *self, void *out, size_t count, size_t first)
{
    const size_t left = count / TILE_ROWS - first;
    const size_t columns = left < RUN_COLUMNS ? left : RUN_COLUMNS;
    const FloatFormat format = output_format(self);
    return (TileOutput){
        .values = (uint8_t *)out + first * TILE_ROWS * float_bytes(format),
        .count = columns,
        .stride = columns,
        .format = format,
    };
}

static void run_zero_point(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    static uint32_t orders[2][INPUT_FLOATS / TILE_ROWS];
    static bool has_orders;
    for (size_t i = 0; !has_orders && i < INPUT_FLOATS / TILE_ROWS; i++) {
        orders[false][i] = i / GROUP_COLUMNS % GROUPS;
        orders[true][i] = in->codes[i];
    }
    has_orders = true;

    float zeros[GROUPS * TILE_ROWS];
    for (size_t i = 0; i < sizeof zeros / sizeof *zeros; i++)
        zeros[i] = in->codes[i];
    const Tile tile = {
        .layout = self->parameters[0],
        .bits = (unsigned)self->parameters[1],
        .words = in->bytes,
        .group_of = orders[self->parameters[2]],
        .scales = in->floats,
        .zeros = zeros,
        .is_signed = self->parameters[3],
    };
    for (size_t first = 0; first < count / TILE_ROWS; first += RUN_COLUMNS) {
        const TileOutput output = output_at(self, out, count, first);
        SIMD_PICK(tile_kernels, level)->zero_point(&tile, first, &output);
    }
}

static void run_e2m1(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    for (size_t first = 0; first < count / TILE_ROWS; first += RUN_COLUMNS) {
        const TileOutput output = output_at(self, out, count, first);
        SIMD_PICK(tile_kernels, level)->e2m1(in->bytes + 4 * first, in->floats + first, &output);
    }
}

static void run_to_rows(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const Tile tile = {.layout = self->parameters[0], .bits = 4, .words = in->bytes, .is_signed = self->parameters[1]};
    const size_t row_bytes = count / TILE_ROWS;
    SIMD_PICK(tile_kernels, level)->to_rows(&tile, 2 * row_bytes, out, row_bytes);
}

KERNEL_FAMILY(tile_cases)
{
    enum { STEP = 8 * TILE_ROWS, ROWS_STEP = TILE_ROWS * TILE_ROWS_STEP / 2 };
    static const KernelCase cases[] = {
        {"gptq2", run_zero_point, STEP, .parameters = {TILE_STREAMS, 2}},
        {"gptq3", run_zero_point, STEP, .parameters = {TILE_STREAMS, 3}},
        {"gptq4", run_zero_point, STEP, .parameters = {TILE_STREAMS, 4}},
        {"gptq5", run_zero_point, STEP, .parameters = {TILE_STREAMS, 5}},
        {"gptq6", run_zero_point, STEP, .parameters = {TILE_STREAMS, 6}},
        {"gptq7", run_zero_point, STEP, .parameters = {TILE_STREAMS, 7}},
        {"gptq8", run_zero_point, STEP, .parameters = {TILE_STREAMS, 8}},
        {"gptq4, act-order", run_zero_point, STEP, .parameters = {TILE_STREAMS, 4, true}},
        {"awq4", run_zero_point, STEP, .parameters = {TILE_NIBBLES, 4}},
        {"awq4, in order", run_zero_point, STEP, .parameters = {TILE_NIBBLES_IN_ORDER, 4}},
        {"awq4, signed", run_zero_point, STEP, .parameters = {TILE_NIBBLES, 4, false, true}},
        {"mxfp4, transposed", run_e2m1, STEP},
        {"gptq4, to fp16", run_zero_point, STEP, OUTPUT_F16, {TILE_STREAMS, 4, true}},
        {"gptq4, to bf16", run_zero_point, STEP, OUTPUT_BF16, {TILE_STREAMS, 4}},
        {"awq4, to fp16", run_zero_point, STEP, OUTPUT_F16, {TILE_NIBBLES, 4}},
        {"mxfp4, transposed, to fp16", run_e2m1, STEP, OUTPUT_F16},
        {"gptq4, to rows", run_to_rows, ROWS_STEP, OUTPUT_BYTES, {TILE_STREAMS}},
        {"awq4, to rows", run_to_rows, ROWS_STEP, OUTPUT_BYTES, {TILE_NIBBLES}},
        {"awq4, in order and signed, to rows", run_to_rows, ROWS_STEP, OUTPUT_BYTES, {TILE_NIBBLES_IN_ORDER, true}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        check_kernel(&cases[i]);
}
