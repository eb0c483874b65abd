#include "kernels/floats.h"

#include "kernels/numbers.h"

static float widen_one(FloatFormat format, const uint8_t *in)
{
    switch (format) {
    case FLOAT_F16:
        return half_to_float(LOAD(uint16_t, in));
    case FLOAT_F32:
        return LOAD(float, in);
    case FLOAT_BF16:
        return bfloat_to_float(LOAD(uint16_t, in));
    case FLOAT_F64:
        return (float)LOAD(double, in);
    case FLOAT_E4M3:
        return fp8_to_float(FP8_E4M3, *in);
    case FLOAT_E5M2:
        return fp8_to_float(FP8_E5M2, *in);
    case FLOAT_E4M3FNUZ:
        return fp8_to_float(FP8_E4M3FNUZ, *in);
    case FLOAT_E5M2FNUZ:
        return fp8_to_float(FP8_E5M2FNUZ, *in);
    default:
        return e8m0_to_float(*in);
    }
}

static void widen(FloatFormat format, const uint8_t *in, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = widen_one(format, in + i * float_bytes(format));
}

static uint32_t shift_to_nearest_even(uint32_t bits, unsigned shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

/* A carry out of the mantissa raises the exponent, up to infinity, which is the right result. */
static uint16_t to_half(uint32_t bits)
{
    const uint32_t sign = bits >> 16 & 0x8000;
    const uint32_t magnitude = bits & 0x7fffffff;
    const uint32_t exponent = magnitude >> 23;
    if (magnitude > 0x7f800000)
        return (uint16_t)(sign | 0x7e00 | (magnitude >> 13 & 1023));
    if (exponent >= 127 + 16)
        return (uint16_t)(sign | 0x7c00);
    if (exponent >= 127 - 14)
        return (uint16_t)(sign | shift_to_nearest_even(magnitude - (112U << 23), 13));
    if (exponent >= 127 - 25)
        return (uint16_t)(sign | shift_to_nearest_even((magnitude & 0x7fffff) | 0x800000, 126 - exponent));
    return (uint16_t)sign;
}

static uint16_t to_bfloat(uint32_t bits)
{
    /* A NaN is made quiet, since rounding could turn it into infinity. */
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return (uint16_t)(is_nan ? bits >> 16 | 0x40 : shift_to_nearest_even(bits, 16));
}

static void narrow(FloatFormat output, const float *in, size_t count, uint8_t *out)
{
    if (output == FLOAT_F32) {
        memcpy(out, in, count * sizeof *in);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = LOAD(uint32_t, in + i);
        const uint16_t narrowed = output == FLOAT_F16 ? to_half(bits) : to_bfloat(bits);
        memcpy(out + 2 * i, &narrowed, 2);
    }
}

const FloatKernels float_kernels_scalar = {.widen = widen, .narrow = narrow};
