#include "kernels/lookups.h"

#include "tests/kernels/harness.h"

/* The parameters are the entries' format, the codebooks, and the bytes of a code. */
static void run_entries(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const size_t code_bytes = (size_t)self->parameters[2];
    const AdditiveRow row = {
        .format = self->parameters[0],
        .entries = self->parameters[0] == FLOAT_F32 ? (const uint8_t *)in->floats : in->bytes,
        .codebooks = (size_t)self->parameters[1],
        .size = code_bytes == 1 ? 256 : 16384,
        .stride = self->step,
        .width = self->step,
        .codes = in->bytes,
        .code_bytes = code_bytes,
        .scale = in->floats[0],
    };
    SIMD_PICK(lookup_kernels, level)->add_entries(&row, count, output_format(self), out);
}

static void run_expand(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    SIMD_PICK(lookup_kernels, level)->expand(in->bytes, in->codes, self->step, count / self->step, out);
}

static void run_count(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    (void)self;
    for (size_t i = 0; i < count; i++)
        ((uint8_t *)out)[i] = (uint8_t)SIMD_PICK(lookup_kernels, level)->count_bits(in->bytes + i, i % 200);
}

KERNEL_FAMILY(lookup_cases)
{
    static const KernelCase cases[] = {
        {"aqlm, 1x16", run_entries, 8, .parameters = {FLOAT_F16, 1, 2}},
        {"aqlm, 2x8, to fp16", run_entries, 8, OUTPUT_F16, {FLOAT_F16, 2, 1}},
        {"aqlm, wide, to bf16", run_entries, 16, OUTPUT_BF16, {FLOAT_BF16, 3, 4}},
        {"aqlm, narrow", run_entries, 2, .parameters = {FLOAT_F32, 2, 1}},
        {"sparse, bytes", run_expand, 1, OUTPUT_BYTES},
        {"sparse, halves", run_expand, 2, OUTPUT_BYTES},
        {"sparse, floats", run_expand, 4, OUTPUT_BYTES},
        {"sparse, counts", run_count, 1, OUTPUT_BYTES},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        check_kernel(&cases[i]);
}
