/* usage: check-kernels [--bench [--ggml LIBRARY]] [NAME]
 * --bench prints a line of JSON for each case, in 10^9 values a second. NAME keeps the cases whose name holds it. */
#include "tests/kernels/harness.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "kernels/numbers.h"

enum {
    MAX_VALUES = 1 << 18,
    GUARD_BYTES = 128,
    GUARD_BYTE = 0xa5,
    MAX_OFFSET = 1 << 16,
    TRIALS = 40,
    TIMED_VALUES = 4096, /* as many as a decoder asks for at once */
    TIMED_ROUNDS = 15,
    PEER = SIMD_LEVELS, /* stands for ggml's kernel, in place of a level */
    EXIT_SKIPPED = 77,  /* meson's status for a skipped test */
};

typedef void GgmlKernel(const void *blocks, float *out, int64_t count);

static void (*families[32])(void);
static size_t family_count;
static size_t passed;
static size_t failed;
static bool timing;
static const char *filter = "";
static void *ggml;

static uint8_t bytes[INPUT_BYTES + MAX_OFFSET], codes[INPUT_BYTES + MAX_OFFSET];
static float floats[INPUT_FLOATS + MAX_OFFSET], extremes[INPUT_FLOATS + MAX_OFFSET];
static _Alignas(64) uint8_t expected[4 * MAX_VALUES], guarded[4 * MAX_VALUES + 3 * GUARD_BYTES];

void register_family(void (*cases)(void))
{
    families[family_count++] = cases;
}

static uint32_t next_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 32);
}

static void fill_inputs(void)
{
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] = (uint8_t)(timing ? (next_random() & 0x9f) | 0x20 : next_random());
        codes[i] = next_random() & 15;
    }
    for (size_t i = 0; i < sizeof floats / sizeof *floats; i++) {
        floats[i] = float_from_bits((next_random() & 0x83ffffff) | 0x3c000000);
        const uint32_t bits = next_random();
        const uint32_t shift = 12 + next_random() % 16;
        /* Clearing the low bits makes many values halfway between two 16-bit floats. */
        const uint32_t extreme = i % 3 ? bits >> shift << shift : bits;
        extremes[i] = timing ? floats[i] : float_from_bits(extreme);
    }
}

static KernelInput input_at(size_t offset)
{
    return (KernelInput){
        .bytes = bytes + offset,
        .codes = codes + offset,
        .floats = floats + offset,
        .extremes = extremes + offset,
    };
}

static size_t value_bytes(const KernelCase *kernel)
{
    if (kernel->output == OUTPUT_F32)
        return 4;
    return kernel->output == OUTPUT_BYTES ? 1 : 2;
}

static bool is_nan(const KernelCase *kernel, const uint8_t *value)
{
    return (kernel->output == OUTPUT_F32 && isnan(LOAD(float, value))) ||
           (kernel->output == OUTPUT_F16 && isnan(half_to_float(LOAD(uint16_t, value)))) ||
           (kernel->output == OUTPUT_BF16 && isnan(bfloat_to_float(LOAD(uint16_t, value))));
}

static bool is_same_value(const KernelCase *kernel, const uint8_t *a, const uint8_t *b)
{
    return !memcmp(a, b, value_bytes(kernel)) || (is_nan(kernel, a) && is_nan(kernel, b));
}

static bool matches_reference(const KernelCase *kernel, SimdLevel level, size_t count)
{
    const KernelInput in = input_at(next_random() % MAX_OFFSET);
    const size_t width = value_bytes(kernel);
    const size_t size = count * width;
    uint8_t *out = guarded + GUARD_BYTES + next_random() % 8 * width;
    memset(out - GUARD_BYTES, GUARD_BYTE, size + GUARD_BYTES + GUARD_BYTES);
    memset(expected, ~GUARD_BYTE & 255, size);
    kernel->run(kernel, SIMD_SCALAR, &in, count, expected);
    kernel->run(kernel, level, &in, count, out);

    for (size_t i = 0; i < count; i++) {
        if (!is_same_value(kernel, out + i * width, expected + i * width)) {
            printf("FAIL %s, %s: value %zu of %zu differs\n", kernel->name, simd_name(level), i, count);
            return false;
        }
    }
    for (size_t i = 0; i < GUARD_BYTES; i++) {
        if (*(out - 1 - i) != GUARD_BYTE || out[size + i] != GUARD_BYTE) {
            printf("FAIL %s, %s: wrote outside its %zu values\n", kernel->name, simd_name(level), count);
            return false;
        }
    }
    return true;
}

static double measure_rate(const KernelCase *kernel, int level, GgmlKernel *peer, size_t count)
{
    const KernelInput in = input_at(0);
    const size_t repeats = 1 + (level == SIMD_SCALAR ? 1 << 16 : 1 << 22) / count;
    const double start = clock_cpu_seconds();
    for (size_t i = 0; i < repeats; i++) {
        if (level == PEER)
            peer(in.bytes, (float *)expected, (int64_t)count);
        else
            kernel->run(kernel, level, &in, count, expected);
    }
    return 1e-9 * (double)(repeats * count) / (clock_cpu_seconds() - start);
}

static int compare_rates(const void *a, const void *b)
{
    const double first = *(const double *)a;
    const double second = *(const double *)b;
    if (first < second)
        return -1;
    return first > second ? 1 : 0;
}

/* The levels and the peer take turns, and each gives its median. */
static void time_kernel(const KernelCase *kernel, size_t step)
{
    GgmlKernel *peer = ggml && kernel->ggml_symbol ? (GgmlKernel *)dlsym(ggml, kernel->ggml_symbol) : NULL;
    double rates[PEER + 1][TIMED_ROUNDS] = {0};
    for (int round = 0; round < TIMED_ROUNDS; round++) {
        for (int level = 0; level <= PEER; level++) {
            if (level == PEER ? peer != NULL : simd_is_supported(level))
                rates[level][round] = measure_rate(kernel, level, peer, (TIMED_VALUES + step - 1) / step * step);
        }
    }
    printf("{\"name\": \"%s\"", kernel->name);
    for (int level = 0; level <= PEER; level++) {
        qsort(rates[level], TIMED_ROUNDS, sizeof(double), compare_rates);
        if (rates[level][0] > 0)
            printf(", \"%s\": %.4f", level == PEER ? "ggml" : simd_name(level), rates[level][TIMED_ROUNDS / 2]);
    }
    puts("}");
}

/* Tries the largest count, then each of the smallest, and then random ones. */
static bool passes_trials(const KernelCase *kernel, SimdLevel level, size_t step)
{
    if (!matches_reference(kernel, level, MAX_VALUES / step * step))
        return false;
    for (size_t trial = 1; trial <= TRIALS; trial++) {
        const size_t choice = trial < 20 ? trial - 1 : next_random();
        const size_t steps = 1 + choice % (1 + 4096 / step);
        if (!matches_reference(kernel, level, step * steps))
            return false;
    }
    return true;
}

void check_kernel(const KernelCase *kernel)
{
    const size_t step = kernel->step ? kernel->step : 1;
    if (!strstr(kernel->name, filter))
        return;
    if (timing) {
        time_kernel(kernel, step);
        return;
    }
    for (SimdLevel level = SIMD_SCALAR + 1; level < SIMD_LEVELS; level++) {
        if (!simd_is_supported(level))
            continue;
        if (passes_trials(kernel, level, step))
            passed++;
        else
            failed++;
    }
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--bench")) {
            timing = true;
        } else if (!strcmp(argv[i], "--ggml") && i + 1 < argc) {
            i++;
            ggml = dlopen(argv[i], RTLD_NOW);
            if (!ggml) {
                fprintf(stderr, "%s\n", dlerror());
                return 1;
            }
        } else {
            filter = argv[i];
        }
    }
    fill_inputs();
    for (size_t i = 0; i < family_count; i++)
        families[i]();
    if (timing)
        return 0;
    printf("kernels: %zu passed, %zu failed\n", passed, failed);
    if (failed)
        return 1;
    /* Nothing has run if this CPU has no vector level, or if no case has that name. */
    return passed ? 0 : EXIT_SKIPPED;
}
