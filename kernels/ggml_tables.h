/* Holds the codebooks of ggml's block types, and the scales that have an encoding of their own. */
#pragma once

#include "kernels/numbers.h"

extern const int8_t ggml_iq4_values[16];
/* These are twice the FP4 numbers, with code 8 as +0. Their scales are halved to match. */
extern const int8_t ggml_fp4_values[16];

/* A grid entry is a vector of indices into the grid's levels, first element lowest: eight of 2 bits for IQ1 and IQ2,
 * four of 3 bits for IQ3. */
extern const uint16_t ggml_iq1_grid[2048];
extern const uint16_t ggml_iq2_xxs_grid[256], ggml_iq2_xs_grid[512], ggml_iq2_s_grid[1024];
extern const uint16_t ggml_iq3_xxs_grid[256], ggml_iq3_s_grid[512];
extern const int8_t ggml_iq1_levels[8];
extern const uint8_t ggml_iq2_levels[8], ggml_iq3_xxs_levels[8], ggml_iq3_s_levels[8];

static inline int bit_field(uint32_t word, unsigned position, unsigned bits)
{
    return (int)(word >> position & ((1U << bits) - 1));
}

/* Returns 2^(byte - 128). Unlike in E8M0, 255 is a number. */
static inline float ggml_mxfp4_scale(uint8_t byte)
{
    return float_from_bits(byte < 2 ? 0x200000U << byte : (byte - 1U) << 23);
}

/* The low seven bits of an NVFP4 scale are E4M3 without a NaN. */
#define GGML_NVFP4_SCALE ((Fp8Format){.mantissa_bits = 3, .bias = 7, .specials = FP8_UNSIGNED_ZERO})

/* IQ1_M spreads its half float over the top four bits of four 16-bit words. */
static inline uint16_t ggml_iq1_m_half(const uint8_t words[8])
{
    return (uint16_t)(words[1] >> 4 | (words[3] & 0xf0) | words[5] >> 4 << 8 | words[7] >> 4 << 12);
}
