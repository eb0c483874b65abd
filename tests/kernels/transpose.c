#include "kernels/transpose.h"

#include "tests/kernels/harness.h"

enum { WIDTH = 67 };

static void run(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const size_t size = self->step / WIDTH;
    const size_t lines = count / self->step;
    SIMD_PICK(transpose_kernels, level)->transpose(size, in->bytes, self->step + 3, lines, WIDTH, out, size * lines);
}

KERNEL_FAMILY(transpose_cases)
{
    check_kernel(&(KernelCase){.name = "transpose bytes", .run = run, .step = WIDTH, .output = OUTPUT_BYTES});
    check_kernel(
        &(KernelCase){.name = "transpose pairs", .run = run, .step = (size_t)2 * WIDTH, .output = OUTPUT_BYTES});
    check_kernel(
        &(KernelCase){.name = "transpose words", .run = run, .step = (size_t)4 * WIDTH, .output = OUTPUT_BYTES});
}
