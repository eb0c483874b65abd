/* The decoders of EXL3's two kinds of tensor. docs/formats/exllama.md has their layouts. */
#pragma once

#include "kernels/exllama.h"
#include "tensor/decode.h"

enum { EXL3_GROUP = 256 };

/* The layout of a matrix, whose granule is EXL3_BLOCK rows. */
typedef struct {
    Span blocks; /* in row-major order */
    uint64_t blocks_across;
    unsigned half_bits;
    Exl3Codebook codebook;
    Span multiplier; /* optional: in place of the codebook's */
    const Tensor *input_scales, *output_scales;
} Exl3Matrix;

/* The layout of an embedding, whose granule is a row. */
typedef struct {
    Span rows;
    Array signs;
    unsigned bits;
    Exl3Codebook codebook;
} Exl3Embedding;

extern const Decoder exl3_matrix_decoder, exl3_embedding_decoder;
