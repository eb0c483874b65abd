#include <stdio.h>

#include "kernels/codes.h"
#include "kernels/symmetric.h"
#include "tests/kernels/harness.h"

enum { TILE_ROWS = 16, GROUP = 64, BAND_COLUMNS = 4 * GROUP, BAND = TILE_ROWS * BAND_COLUMNS };

static void run_untile(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const size_t rows = (size_t)self->parameters[0];
    const InterleavedRows tile = {.rows = rows, .run = (size_t)self->parameters[1], .columns = count / rows};
    SIMD_PICK(symmetric_kernels, level)->untile(tile, in->bytes, out, tile.columns);
}

static void run_to_signed(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    (void)self;
    SIMD_PICK(symmetric_kernels, level)->to_signed(in->bytes, count, in->bytes[0], in->bytes[1], out);
}

/* Each result is for up to 63 sound scales, of which one is swapped for any bit pattern. */
static void run_sound_scales(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    (void)self;
    float scales[64] = {1, -0.0F, 0x1p-149F, 0x1.fffffep127F};
    for (size_t i = 0; i < count; i++) {
        float *swapped = &scales[in->bytes[2 * i] % 64];
        const float sound = *swapped;
        *swapped = in->extremes[i];
        ((uint8_t *)out)[i] =
            (uint8_t)SIMD_PICK(symmetric_kernels, level)->count_sound_scales(scales, in->bytes[2 * i + 1] % 64);
        *swapped = sound;
    }
}

/* Runs the kernels of a whole decode, in their order. */
static void run_trellis(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const unsigned bits = (unsigned)self->parameters[0];
    const InterleavedRows tile = {.rows = TILE_ROWS, .run = (size_t)self->parameters[1], .columns = BAND_COLUMNS};
    const SymmetricKernels *symmetric = SIMD_PICK(symmetric_kernels, level);
    const CodeKernels *codes = SIMD_PICK(code_kernels, level);
    _Alignas(64) uint8_t unpacked[BAND];
    _Alignas(64) uint8_t rows[BAND + KERNEL_OVERREAD];
    for (size_t i = 0; i < count; i += BAND) {
        const uint8_t *band = in->bytes + i * bits / 8;
        if (bits < 8)
            codes->unpack(band, bits, PACK_LOW_FIRST, BAND, unpacked);
        symmetric->untile(tile, bits < 8 ? unpacked : band, rows, BAND_COLUMNS);
        symmetric->to_signed(rows, BAND, 0, (uint8_t)(1 << (bits - 1)), (int8_t *)rows);
        const Scaling scaling = {.kind = CODE_SIGNED_BYTE, .group = GROUP, .scales = in->floats + i / GROUP};
        codes->scale(&scaling, rows, BAND, (float *)out + i);
    }
}

KERNEL_FAMILY(untile_cases)
{
    static const int heights[] = {3, 16, 32};
    static const int runs[] = {1, 2, 4, 5, 8, 16, 48, 64, 128};
    for (size_t i = 0; i < sizeof heights / sizeof *heights; i++) {
        for (size_t j = 0; j < sizeof runs / sizeof *runs; j++) {
            KernelCase untile = {.run = run_untile, .output = OUTPUT_BYTES, .parameters = {heights[i], runs[j]}};
            untile.step = (size_t)heights[i] * (size_t)runs[j];
            snprintf(untile.name, sizeof untile.name, "untile %d rows, run %d", heights[i], runs[j]);
            check_kernel(&untile);
        }
    }
}

KERNEL_FAMILY(trellis_cases)
{
    check_kernel(&(KernelCase){.name = "to signed", .run = run_to_signed, .output = OUTPUT_BYTES});
    check_kernel(&(KernelCase){.name = "sound scales", .run = run_sound_scales, .output = OUTPUT_BYTES});
    check_kernel(&(KernelCase){.name = "trellis8", .run = run_trellis, .step = BAND, .parameters = {8, 4}});
    check_kernel(&(KernelCase){.name = "trellis8, tile-1", .run = run_trellis, .step = BAND, .parameters = {8, 1}});
    check_kernel(&(KernelCase){.name = "trellis8, tile-64", .run = run_trellis, .step = BAND, .parameters = {8, 64}});
    check_kernel(&(KernelCase){.name = "trellis4", .run = run_trellis, .step = BAND, .parameters = {4, 8}});
}
