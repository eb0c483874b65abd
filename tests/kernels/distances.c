#include "kernels/distances.h"

#include <string.h>

#include "tests/kernels/harness.h"

enum { RUN = 1024 };

/* Each run of values gives its sums, padded with zeros. Every third compares equal values. */
static void run_compare(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    (void)self;
    memset(out, 0, count);
    for (size_t i = 0; i < count; i += RUN) {
        const DistanceLanes sums = SIMD_PICK(distance_kernels, level)
                                       ->compare(in->floats + i, in->floats + i + i / RUN % 3, RUN - i / RUN % 2 * 8);
        memcpy((uint8_t *)out + i, &sums, sizeof sums);
    }
}

static void run_reaches(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    (void)self;
    for (size_t i = 0; i < count; i++)
        ((uint8_t *)out)[i] = SIMD_PICK(distance_kernels, level)->reaches(in->extremes + i, i % 70, 0x7d000000);
}

static void run_halves_reach(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    (void)self;
    const uint16_t *halves = (const uint16_t *)in->extremes;
    for (size_t i = 0; i < count; i++)
        ((uint8_t *)out)[i] = SIMD_PICK(distance_kernels, level)->halves_reach(halves + i, i % 70, 0x7c00);
}

KERNEL_FAMILY(distance_cases)
{
    check_kernel(&(KernelCase){.name = "distances", .run = run_compare, .step = RUN, .output = OUTPUT_BYTES});
    check_kernel(&(KernelCase){.name = "large magnitudes", .run = run_reaches, .step = 1, .output = OUTPUT_BYTES});
    check_kernel(
        &(KernelCase){.name = "large 16-bit magnitudes", .run = run_halves_reach, .step = 1, .output = OUTPUT_BYTES});
}
