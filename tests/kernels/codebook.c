#include <stdio.h>
#include <string.h>

#include "kernels/codebook.h"
#include "kernels/numbers.h"
#include "tests/kernels/harness.h"

enum { COLUMNS = 4096, BAND = 512, ENTRIES = 65536 };

/* The last value is the kernel's result, and the others are its offsets. */
static void run_locate(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const IndexField field = {
        .code_bits = (unsigned)self->parameters[0],
        .shift = (unsigned)self->parameters[1],
        .bits = (unsigned)self->parameters[2],
    };
    uint32_t *offsets = out;
    offsets[count - 1] = SIMD_PICK(codebook_kernels, level)->locate(in->bytes, field, count - 1, 1000, 12, offsets);
}

static void run_gather(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    static uint32_t order[COLUMNS];
    static uint32_t offsets[COLUMNS];
    static uint32_t residual_offsets[COLUMNS];
    static const uint8_t *made_from;
    for (size_t i = 0; made_from != in->bytes && i < COLUMNS; i++) {
        order[i] = LOAD(uint16_t, in->bytes + 5 * i) % COLUMNS;
        offsets[i] = LOAD(uint16_t, in->bytes + 5 * i + 2) % ENTRIES * 9;
        residual_offsets[i] = in->bytes[5 * i + 4] * 9;
    }
    made_from = in->bytes;

    Gather gather = {
        .format = self->parameters[0],
        .centroids = in->bytes,
        .offsets = offsets,
        .residuals = self->parameters[1] ? in->floats : NULL,
        .residual_offsets = residual_offsets,
        .lanes = (size_t)self->parameters[2],
    };
    const size_t columns = count / gather.lanes;
    for (size_t done = 0; done < columns; done += BAND) {
        gather.order = order + done % COLUMNS;
        SIMD_PICK(codebook_kernels, level)
            ->gather(&gather, columns - done < BAND ? columns - done : BAND, (float *)out + done * gather.lanes);
    }
}

static void run_rescale(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    memcpy(out, in->extremes, count * sizeof(float));
    SIMD_PICK(codebook_kernels, level)
        ->rescale(in->floats, in->floats + INPUT_FLOATS / 2, (size_t)self->parameters[0], count, out);
}

KERNEL_FAMILY(locate_cases)
{
    for (int code_bits = 1; code_bits <= 32; code_bits++) {
        const int main_bits = code_bits <= 24 ? (2 * code_bits + 2) / 3 : 16;
        const int fields[][2] = {{0, main_bits}, {main_bits, code_bits - main_bits}};
        for (size_t i = 0; i < 2 && fields[i][1]; i++) {
            KernelCase locate = {.run = run_locate, .parameters = {code_bits, fields[i][0], fields[i][1]}};
            snprintf(locate.name, sizeof locate.name, "vptq %s index of %d bits", i ? "high" : "low", code_bits);
            check_kernel(&locate);
        }
    }
}

KERNEL_FAMILY(gather_cases)
{
    static const char *const formats[FLOAT_OUTPUTS] = {"f16", "f32", "bf16"};
    static const int lane_counts[] = {1, 4, 6, GATHER_LANES};
    for (int recipe = 0; recipe < FLOAT_OUTPUTS * 2; recipe++) {
        for (size_t i = 0; i < sizeof lane_counts / sizeof *lane_counts; i++) {
            const int lanes = lane_counts[i];
            KernelCase gather = {
                .run = run_gather, .step = (size_t)lanes * GATHER_STEP, .parameters = {recipe / 2, recipe % 2, lanes}};
            snprintf(gather.name, sizeof gather.name, "vptq %s%s, %d lanes", formats[recipe / 2],
                     recipe % 2 ? " and residual" : "", lanes);
            check_kernel(&gather);
        }
    }
}

KERNEL_FAMILY(rescale_cases)
{
    check_kernel(&(KernelCase){.name = "vptq norm of a row", .run = run_rescale, .parameters = {0}});
    check_kernel(&(KernelCase){.name = "vptq norm of columns", .run = run_rescale, .parameters = {1}});
}
