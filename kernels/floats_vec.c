#include "kernels/floats.h"
#include "kernels/vec.h"

typedef double F64x8 __attribute__((vector_size(64)));

ALWAYS_INLINE F32x8 widen_eight(FloatFormat format, const uint8_t *in)
{
    switch (format) {
    case FLOAT_F16:
        return vec_load_halves(in);
    case FLOAT_F32:
        return LOAD(F32x8, in);
    case FLOAT_BF16:
        return vec_load_bfloats(in);
    case FLOAT_F64:
        return __builtin_convertvector(LOAD(F64x8, in), F32x8);
    case FLOAT_E4M3:
        return vec_fp8_to_float(FP8_E4M3, vec_load_u8(in));
    case FLOAT_E5M2:
        return vec_fp8_to_float(FP8_E5M2, vec_load_u8(in));
    case FLOAT_E4M3FNUZ:
        return vec_fp8_to_float(FP8_E4M3FNUZ, vec_load_u8(in));
    case FLOAT_E5M2FNUZ:
        return vec_fp8_to_float(FP8_E5M2FNUZ, vec_load_u8(in));
    default: {
        /* The top mantissa bit makes 0 a subnormal and 255 a NaN. */
        const I32x8 bytes = vec_load_u8(in);
        return (F32x8)(bytes << 23 | (((bytes == 0) | (bytes == 255)) & 1 << 22));
    }
    }
}

ALWAYS_INLINE void widen_as(FloatFormat format, const uint8_t *in, size_t count, float *out)
{
    size_t i = 0;
#pragma GCC unroll 4
    for (; i + 8 <= count; i += 8)
        VEC_STORE(out + i, widen_eight(format, in + i * float_bytes(format)));
    float_kernels_scalar.widen(format, in + i * float_bytes(format), count - i, out + i);
}

static void widen(FloatFormat format, const uint8_t *in, size_t count, float *out)
{
    /* Unrolled, so that each format gets its own loop. */
#pragma GCC unroll 16
    for (FloatFormat constant = 0; constant < FLOAT_FORMATS; constant++) {
        if (format == constant)
            widen_as(constant, in, count, out);
    }
}

static void narrow(FloatFormat output, const float *in, size_t count, uint8_t *out)
{
    size_t i = 0;
    if (output == FLOAT_F16) {
#pragma GCC unroll 8
        for (; i + 8 <= count; i += 8)
            VEC_STORE(out + 2 * i, vec_to_halves(LOAD(F32x8, in + i)));
    } else if (output == FLOAT_BF16) {
#pragma GCC unroll 2
        for (; i + 8 <= count; i += 8)
            VEC_STORE(out + 2 * i, vec_to_bfloats(LOAD(F32x8, in + i)));
    }
    if (i < count)
        float_kernels_scalar.narrow(output, in + i, count - i, out + 2 * i);
}

const FloatKernels SIMD_VECTOR(float_kernels) = {widen, narrow};
