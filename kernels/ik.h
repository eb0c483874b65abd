/* These kernels decode the block types that ik_llama.cpp adds to ggml's. Most begin each row with a scale for all of
 * it. */
#pragma once

#include "kernels/floats.h"
#include "kernels/ggml_tables.h"

/* X(encoding, type id, bytes of a row's scale, weights in a block, bytes in a block) */
#define IK_TYPES(X)                                                                                                    \
    X(q6_0, 133, 0, 32, 26)                                                                                            \
    X(iq2_k, 137, 0, 256, 76)                                                                                          \
    X(iq3_k, 138, 0, 256, 110)                                                                                         \
    X(iq4_k, 139, 0, 256, 144)                                                                                         \
    X(iq5_k, 140, 0, 256, 176)                                                                                         \
    X(iq6_k, 141, 0, 256, 212)                                                                                         \
    X(iq4_ks, 144, 4, 256, 136)                                                                                        \
    X(iq2_ks, 145, 2, 256, 70)                                                                                         \
    X(iq4_kss, 146, 4, 256, 128)                                                                                       \
    X(iq5_ks, 152, 4, 256, 168)                                                                                        \
    X(iq2_kt, 153, 4, 256, 68)                                                                                         \
    X(iq3_kt, 154, 4, 256, 100)                                                                                        \
    X(iq4_kt, 155, 4, 256, 128)                                                                                        \
    X(iq3_ks, 156, 2, 256, 102)                                                                                        \
    X(iq2_kl, 157, 2, 256, 86)                                                                                         \
    X(iq1_kt, 158, 4, 256, 56)

enum { IK_TYPE_COUNT = 16 };

typedef struct {
    const char *encoding;
    unsigned id, prefix, weights, bytes;
} IkType;

extern const IkType ik_types[IK_TYPE_COUNT];

/* These constants of the format are read from ik_llama.cpp. The pairs of IQ2_KL are two octal digits, each a 3-bit
 * code. */
extern const int8_t ik_2bit_values[16], ik_3bit_values[16], ik_5bit_values[32];
extern const uint8_t ik_pairs[32];
#define IK_TRELLIS_MULTIPLIER 0xcbac1fedU
#define IK_6BIT_VALUE(q) (-127 + (q) * (6.2568F + (q) * (-0.11218F + (q)*0.0011972F)))

typedef struct {
    /* The kernels are in the order of ik_types. `count` is in blocks of one row, whose scale is ignored by a type that
     * has none. Any bytes make a valid block. */
    void (*dequantize[IK_TYPE_COUNT])(float scale, const uint8_t *blocks, size_t count, FloatFormat output, void *out);
} IkKernels;

#define IK_KERNEL_ROW(name, id, prefix, weights, bytes) dequantize_##name,

SIMD_DECLARE(IkKernels, ik_kernels);
