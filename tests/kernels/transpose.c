#include "kernels/transpose.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/kernels/harness.h"

enum { WIDTH = 67 };

static void run(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const size_t size = self->step / WIDTH;
    const size_t lines = count / self->step;
    SIMD_PICK(transpose_kernels, level)->transpose(size, in->bytes, self->step + 3, lines, WIDTH, out, size * lines);
}

/* Only lines that are aligned get streamed. The parameters are added to the aligned address and stride. */
static void run_to_memory(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const size_t size = self->step / WIDTH;
    const size_t lines = count / self->step;
    const size_t aligned_stride = staggered_stride(size * lines);
    const size_t stride = aligned_stride + (size_t)self->parameters[1];
    uint8_t *memory = aligned_alloc(CACHE_LINE_BYTES, WIDTH * (aligned_stride + CACHE_LINE_BYTES));
    if (!memory)
        abort();
    uint8_t *result = memory + self->parameters[0];
    SIMD_PICK(transpose_kernels, level)
        ->transpose_to_memory(size, in->bytes, self->step + 3, lines, WIDTH, result, stride);
    for (size_t item = 0; item < WIDTH; item++)
        memcpy((uint8_t *)out + item * size * lines, result + item * stride, size * lines);
    free(memory);
}

KERNEL_FAMILY(transpose_cases)
{
    static const size_t sizes[] = {1, 2, 4, 32};
    static const int misalignments[][2] = {{0, 0}, {32, 0}, {0, 32}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        KernelCase kernel = {.run = run, .step = sizes[i] * WIDTH, .output = OUTPUT_BYTES};
        snprintf(kernel.name, sizeof kernel.name, "transpose %zu", sizes[i]);
        check_kernel(&kernel);

        kernel.run = run_to_memory;
        for (size_t j = 0; j < COUNT_OF(misalignments); j++) {
            memcpy(kernel.parameters, misalignments[j], sizeof misalignments[j]);
            snprintf(kernel.name, sizeof kernel.name, "transpose %zu to memory +%d +%d", sizes[i], kernel.parameters[0],
                     kernel.parameters[1]);
            check_kernel(&kernel);
        }
    }
}
