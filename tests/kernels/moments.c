#include <string.h>

#include "kernels/moments.h"
#include "tests/kernels/harness.h"

/* A group's result fills the group's bytes of output. */
static void run_measure(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    memset(out, 0, count);
    for (size_t i = 0; i < count; i += self->step) {
        const Moments moments =
            SIMD_PICK(moment_kernels, level)->measure((const int8_t *)in->bytes + i, self->step, 127);
        const uint64_t both = 2 * moments.squares + moments.has_peak;
        memcpy((uint8_t *)out + i, &both, sizeof both);
    }
}

static void run_add_squares(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    (void)self;
    memcpy(out, in->floats, count * sizeof(float));
    SIMD_PICK(moment_kernels, level)->add_squares((const int8_t *)in->bytes, count, in->floats[0], out);
}

KERNEL_FAMILY(moment_cases)
{
    check_kernel(&(KernelCase){.name = "measure 9", .run = run_measure, .step = 9, .output = OUTPUT_BYTES});
    check_kernel(&(KernelCase){.name = "measure 64", .run = run_measure, .step = 64, .output = OUTPUT_BYTES});
    check_kernel(&(KernelCase){.name = "measure 262143", .run = run_measure, .step = 262143, .output = OUTPUT_BYTES});
    check_kernel(&(KernelCase){.name = "add squares", .run = run_add_squares});
}
