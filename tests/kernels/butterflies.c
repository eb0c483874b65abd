#include "kernels/butterflies.h"

#include <string.h>

#include "tests/kernels/harness.h"

static void run_rotation(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const ButterflyKernels *kernels = SIMD_PICK(butterfly_kernels, level);
    memcpy(out, in->floats, count * sizeof(float));
    if (self->parameters[0])
        kernels->convrot(out, count, self->step);
    else
        kernels->hadamard(out, count, self->step);
}

/* The inputs are multiples of a quarter on both sides of the limit, so they include ties. */
static void run_rounding(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    (void)self;
    for (size_t i = 0; i < count; i++)
        ((float *)out)[i] = (float)(int8_t)in->bytes[i] * 1.25F;
    SIMD_PICK(butterfly_kernels, level)->round_to_bytes(out, count);
}

KERNEL_FAMILY(butterfly_cases)
{
    static const KernelCase cases[] = {
        {"hadamard, 4", run_rotation, 4},
        {"hadamard, 8", run_rotation, 8},
        {"hadamard, 16", run_rotation, 16},
        {"hadamard, 32", run_rotation, 32},
        {"hadamard, 64", run_rotation, 64},
        {"hadamard, 128", run_rotation, 128},
        {"hadamard, 256", run_rotation, 256},
        {"hadamard, 1024", run_rotation, 1024},
        {"hadamard, 16384", run_rotation, 16384},
        {"convrot, 4", run_rotation, 4, .parameters = {true}},
        {"convrot, 16", run_rotation, 16, .parameters = {true}},
        {"convrot, 64", run_rotation, 64, .parameters = {true}},
        {"convrot, 256", run_rotation, 256, .parameters = {true}},
        {"convrot, 4096", run_rotation, 4096, .parameters = {true}},
        {"round to bytes", run_rounding, 4},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        check_kernel(&cases[i]);
}
