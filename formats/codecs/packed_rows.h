/* The layout of MLX, which UQFF's AFQ and MXFP4 layers share. For a tensor [..., R, C], b bits and groups of g:
 *
 *     weight            [..., R, C * b bits]   one bit stream, lowest bit first; codes cross bytes and words
 *     scales, biases    [..., R, C / g]
 *
 *     affine   q * scale + bias          mxfp4   E2M1(q) * E8M0(scale)
 *     nvfp4    E2M1(q) * E4M3(scale)     mxfp8   E4M3(q) * E8M0(scale) */
#pragma once

#include "tensor/model.h"

typedef enum { PACKED_AFFINE, PACKED_MXFP4, PACKED_MXFP8, PACKED_NVFP4, PACKED_MODES } PackedMode;

typedef struct {
    const char *name;
    unsigned bits, group; /* the defaults for affine, and the only sizes of the other modes */
    ElementType scale_type;
} PackedTraits;

extern const PackedTraits packed_traits[PACKED_MODES];

typedef struct {
    PackedMode mode;
    uint32_t bits, group;
    const Array *weight; /* of a type that the format has checked */
    const Array *scales;
    const Array *biases;        /* affine only */
    const Array *global_scales; /* nvfp4 only, and optional: one for each matrix */
} PackedRows;

static inline bool packed_affine_has_group(uint64_t group)
{
    return group == 32 || group == 64 || group == 128;
}

bool packed_affine_has_bits(uint32_t bits);
/* Checks the sizes and the parts, and gives the tensor's shape. */
bool packed_rows_check(const PackedRows *packed, Shape *shape, Error *err);
/* Makes the tensor. The rows must have passed packed_rows_check(), and `tensor` must have the shape that it gave. */
const Tensor *packed_rows_create(Tensor tensor, const PackedRows *packed, Arena *arena, Error *err);
/* Calls packed_rows_create(), and adds the tensor to the model. */
bool packed_rows_add(Model *model, Tensor tensor, const PackedRows *packed, Error *err);
