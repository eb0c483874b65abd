#include "kernels/floats.h"
#include "kernels/vec_wide.h"

typedef double TwiceWideDoubles __attribute__((vector_size(2 * WIDE_BYTES)));

ALWAYS_INLINE WideFloats widen_vector(FloatFormat format, const uint8_t *in)
{
    switch (format) {
    case FLOAT_F16:
        return wide_load_halves(in);
    case FLOAT_F32:
        return LOAD(WideFloats, in);
    case FLOAT_BF16:
        return wide_load_bfloats(in);
    case FLOAT_F64:
        return __builtin_convertvector(LOAD(TwiceWideDoubles, in), WideFloats);
    case FLOAT_E4M3:
        return wide_load_fp8(FP8_E4M3, in);
    case FLOAT_E5M2:
        return wide_load_fp8(FP8_E5M2, in);
    case FLOAT_E4M3FNUZ:
        return wide_load_fp8(FP8_E4M3FNUZ, in);
    case FLOAT_E5M2FNUZ:
        return wide_load_fp8(FP8_E5M2FNUZ, in);
    default: {
        /* The top mantissa bit makes 0 a subnormal and 255 a NaN. */
        const WideInts bytes = wide_load_u8(in);
        return (WideFloats)(bytes << 23 | (((bytes == 0) | (bytes == 255)) & 1 << 22));
    }
    }
}

ALWAYS_INLINE void widen_as(FloatFormat format, const uint8_t *in, size_t count, float *out)
{
    size_t i = 0;
#pragma GCC unroll 4
    for (; i + WIDE_LANES <= count; i += WIDE_LANES)
        VEC_STORE(out + i, widen_vector(format, in + i * float_bytes(format)));
    float_kernels_scalar.widen(format, in + i * float_bytes(format), count - i, out + i);
}

static void widen(FloatFormat format, const uint8_t *in, size_t count, float *out)
{
    /* Unrolling gives each format its own loop. */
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
        for (; i + WIDE_LANES <= count; i += WIDE_LANES)
            wide_store_as(FLOAT_F16, out, i, LOAD(WideFloats, in + i));
    } else if (output == FLOAT_BF16) {
#pragma GCC unroll 2
        for (; i + WIDE_LANES <= count; i += WIDE_LANES)
            wide_store_as(FLOAT_BF16, out, i, LOAD(WideFloats, in + i));
    }
    if (i < count)
        float_kernels_scalar.narrow(output, in + i, count - i, out + 2 * i);
}

const FloatKernels SIMD_VECTOR(float_kernels) = {.widen = widen, .narrow = narrow};
