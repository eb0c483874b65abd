/* These helpers load unaligned little-endian numbers, and widen single values of the small float formats. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "qfs needs a little-endian CPU");

#define LOAD(Type, address)                                                                                            \
    __extension__({                                                                                                    \
        Type loaded_;                                                                                                  \
        memcpy(&loaded_, address, sizeof loaded_);                                                                     \
        loaded_;                                                                                                       \
    })

static inline float float_from_bits(uint32_t bits)
{
    return LOAD(float, &bits);
}

static inline float half_to_float(uint16_t half)
{
    const uint32_t sign = (uint32_t)(half >> 15) << 31;
    const uint32_t exponent = half >> 10 & 31;
    const uint32_t mantissa = half & 1023;
    if (exponent == 0) {
        const float magnitude = (float)mantissa * 0x1p-24F;
        return sign ? -magnitude : magnitude;
    }
    const uint32_t wide_exponent = exponent == 31 ? 255 : exponent + (127 - 15);
    return float_from_bits(sign | wide_exponent << 23 | mantissa << 13);
}

static inline float bfloat_to_float(uint16_t bfloat)
{
    return float_from_bits((uint32_t)bfloat << 16);
}

/* A one-byte float has a sign, then the exponent, then the mantissa. */
typedef enum {
    FP8_FINITE,        /* all ones after the sign is NaN; no infinity */
    FP8_IEEE,          /* the top exponent is infinity and NaN */
    FP8_UNSIGNED_ZERO, /* 0x80 is NaN; no infinity */
} Fp8Specials;

typedef struct {
    int mantissa_bits, bias;
    Fp8Specials specials;
} Fp8Format;

#define FP8_E4M3 ((Fp8Format){.mantissa_bits = 3, .bias = 7, .specials = FP8_FINITE})
#define FP8_E5M2 ((Fp8Format){.mantissa_bits = 2, .bias = 15, .specials = FP8_IEEE})
#define FP8_E4M3FNUZ ((Fp8Format){.mantissa_bits = 3, .bias = 8, .specials = FP8_UNSIGNED_ZERO})
#define FP8_E5M2FNUZ ((Fp8Format){.mantissa_bits = 2, .bias = 16, .specials = FP8_UNSIGNED_ZERO})

static inline float power_of_two(int exponent)
{
    return float_from_bits((uint32_t)(exponent + 127) << 23);
}

static inline float fp8_to_float(Fp8Format format, uint8_t byte)
{
    const int one = 1 << format.mantissa_bits;
    const int exponent = (byte & 127) / one;
    const int mantissa = byte % one;
    /* A subnormal has no leading one, and the scale of exponent 1. */
    const int significand = exponent ? one + mantissa : mantissa;
    const int power = (exponent ? exponent : 1) - format.bias - format.mantissa_bits;
    float magnitude = (float)significand * power_of_two(power);
    if (format.specials == FP8_IEEE && exponent == 127 / one)
        magnitude = mantissa ? NAN : INFINITY;
    if ((format.specials == FP8_FINITE && (byte & 127) == 127) || (format.specials == FP8_UNSIGNED_ZERO && byte == 128))
        magnitude = NAN;
    return byte & 128 ? -magnitude : magnitude;
}

/* Returns 2^(byte - 127), which is subnormal for 0. */
static inline float e8m0_to_float(uint8_t byte)
{
    if (byte == 255)
        return NAN;
    return float_from_bits(byte ? (uint32_t)byte << 23 : 1U << 22);
}
