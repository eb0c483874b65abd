/* These kernels decode ggml's block types. The ids from 142 are those of PrismML's fork, and the retired id 4 is
 * Ollama's first MXFP4. A block holds a fixed number of weights and their scales. */
#pragma once

#include "kernels/floats.h"

/* X(encoding, ggml's type id, weights in a block, bytes in a block) */
#define GGML_BLOCK_TYPES(X)                                                                                            \
    X(q4_0, 2, 32, 18)                                                                                                 \
    X(q4_1, 3, 32, 20)                                                                                                 \
    X(mxfp4_paired, 4, 32, 17)                                                                                         \
    X(q5_0, 6, 32, 22)                                                                                                 \
    X(q5_1, 7, 32, 24)                                                                                                 \
    X(q8_0, 8, 32, 34)                                                                                                 \
    X(q8_1, 9, 32, 36)                                                                                                 \
    X(q2_k, 10, 256, 84)                                                                                               \
    X(q3_k, 11, 256, 110)                                                                                              \
    X(q4_k, 12, 256, 144)                                                                                              \
    X(q5_k, 13, 256, 176)                                                                                              \
    X(q6_k, 14, 256, 210)                                                                                              \
    X(q8_k, 15, 256, 292)                                                                                              \
    X(iq2_xxs, 16, 256, 66)                                                                                            \
    X(iq2_xs, 17, 256, 74)                                                                                             \
    X(iq3_xxs, 18, 256, 98)                                                                                            \
    X(iq1_s, 19, 256, 50)                                                                                              \
    X(iq4_nl, 20, 32, 18)                                                                                              \
    X(iq3_s, 21, 256, 110)                                                                                             \
    X(iq2_s, 22, 256, 82)                                                                                              \
    X(iq4_xs, 23, 256, 136)                                                                                            \
    X(iq1_m, 29, 256, 56)                                                                                              \
    X(tq1_0, 34, 256, 54)                                                                                              \
    X(tq2_0, 35, 256, 66)                                                                                              \
    X(mxfp4, 39, 32, 17)                                                                                               \
    X(nvfp4, 40, 64, 36)                                                                                               \
    X(q1_0, 41, 128, 18)                                                                                               \
    X(q2_0, 42, 64, 18)                                                                                                \
    X(pq2_0, 142, 128, 34)                                                                                             \
    X(ptq1_0, 143, 128, 28)

enum { GGML_PAIRED_MXFP4 = 4, GGML_MXFP4 = 39, GGML_Q2_0 = 42, GGML_PQ2_0 = 142, GGML_TYPE_IDS = 144 };

typedef struct {
    const char *encoding; /* NULL for an id that is not a block type */
    unsigned weights, bytes;
} GgmlBlockType;

extern const GgmlBlockType ggml_block_types[GGML_TYPE_IDS];

typedef struct {
    /* The index is the type id. `count` is in blocks, and any bytes make a valid block. `output` is one of the
     * FLOAT_OUTPUTS. */
    void (*dequantize[GGML_TYPE_IDS])(const uint8_t *blocks, size_t count, FloatFormat output, void *out);
} GgmlKernels;
#define GGML_KERNEL_ROW(name, id, weights, bytes) [id] = dequantize_##name,

SIMD_DECLARE(GgmlKernels, ggml_kernels);
