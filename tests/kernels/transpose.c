#include "kernels/transpose.h"

#include "tests/kernels/harness.h"

enum { WIDTH = 67 };

static void run(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const size_t size = self->step / WIDTH, lines = count / self->step;
    SIMD_PICK(transpose_kernels, level)->transpose(size, in->bytes, self->step + 3, lines, WIDTH, out, size * lines);
}

KERNEL_FAMILY(transpose_cases)
{
    check_kernel(&(KernelCase){"transpose bytes", run, WIDTH, OUTPUT_BYTES});
    check_kernel(&(KernelCase){"transpose pairs", run, (size_t)2 * WIDTH, OUTPUT_BYTES});
    check_kernel(&(KernelCase){"transpose words", run, (size_t)4 * WIDTH, OUTPUT_BYTES});
}
