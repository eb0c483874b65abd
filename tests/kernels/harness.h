/* Checks every kernel at every SIMD level against its scalar reference, bit for bit, and times it.
 * Each kernel family has a file here that describes its cases. */
#pragma once

#include "kernels/floats.h"

enum { INPUT_BYTES = 8 << 20, INPUT_FLOATS = 2 << 20 };

/* Each run of a case sees these at another offset. */
typedef struct {
    const uint8_t *bytes;  /* INPUT_BYTES: random and unaligned; while timing, no two bytes form a subnormal or NaN */
    const uint8_t *codes;  /* INPUT_BYTES: like `bytes`, with each byte below 16 */
    const float *floats;   /* INPUT_FLOATS: finite, of either sign and ordinary size */
    const float *extremes; /* INPUT_FLOATS: any bit pattern, and many halfway between two 16-bit floats */
} KernelInput;

typedef struct KernelCase {
    char name[40]; /* the encoding, where the case decodes one whole */
    /* Writes exactly `count` values. */
    void (*run)(const struct KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out);
    size_t step; /* `count` is a multiple of this; 1 if unset */
    enum { OUTPUT_F32, OUTPUT_F16, OUTPUT_BF16, OUTPUT_BYTES } output;
    int parameters[4]; /* for `run` */
    const void *context;
    const char *ggml_symbol; /* ggml's function for the same work on `bytes`, if it has one */
} KernelCase;

void check_kernel(const KernelCase *kernel);

void register_family(void (*cases)(void));
/* Begins the function that calls check_kernel() for each case of a family. */
#define KERNEL_FAMILY(name)                                                                                            \
    static void name(void);                                                                                            \
    __attribute__((constructor)) static void register_##name(void)                                                     \
    {                                                                                                                  \
        register_family(name);                                                                                         \
    }                                                                                                                  \
    static void name(void)

static inline FloatFormat output_format(const KernelCase *kernel)
{
    if (kernel->output == OUTPUT_F32)
        return FLOAT_F32;
    return kernel->output == OUTPUT_F16 ? FLOAT_F16 : FLOAT_BF16;
}
