/* These kernels convert between f32 and the other float formats. */
#pragma once

#include "kernels/simd.h"

typedef enum {
    FLOAT_F16,
    FLOAT_F32,
    FLOAT_BF16,
    FLOAT_OUTPUTS, /* those above are also what qfs serves */
    FLOAT_F64 = FLOAT_OUTPUTS,
    FLOAT_E4M3,
    FLOAT_E5M2,
    FLOAT_E4M3FNUZ,
    FLOAT_E5M2FNUZ,
    FLOAT_E8M0,
    FLOAT_FORMATS,
} FloatFormat;

/* Both round to nearest even, overflow to infinity and keep subnormals. */
typedef struct {
    void (*widen)(FloatFormat format, const uint8_t *in, size_t count, float *out);
    void (*narrow)(FloatFormat output, const float *in, size_t count, uint8_t *out);
} FloatKernels;

SIMD_DECLARE(FloatKernels, float_kernels);

static inline size_t float_bytes(FloatFormat format)
{
    if (format == FLOAT_F64)
        return 8;
    if (format == FLOAT_F32)
        return 4;
    return format < FLOAT_OUTPUTS ? 2 : 1;
}
