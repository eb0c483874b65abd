/* One VPTQ linear layer, as its decoder sees it. An index gives `length` rows of one column: a slab of rows. */
#pragma once

#include "kernels/codebook.h"
#include "tensor/tensor.h"

typedef enum {
    VPTQ_CENTROIDS,
    VPTQ_INDICES,
    VPTQ_RESIDUAL_CENTROIDS,
    VPTQ_RESIDUAL_INDICES,
    VPTQ_OUTLIER_CENTROIDS,
    VPTQ_OUTLIER_INDICES,
    VPTQ_PERMUTATION,
    VPTQ_SCALES,
    VPTQ_SHIFTS,
    VPTQ_PARTS,
} VptqPart;

typedef enum { VPTQ_MAIN, VPTQ_RESIDUAL, VPTQ_OUTLIERS, VPTQ_PLANES } VptqPlaneKind;

/* Codebooks [groups, entries * length] and the indices into them [groups, slabs, a row of codes]. */
typedef struct {
    uint64_t entries; /* 0 if the layer lacks the plane */
    uint64_t length;
    uint64_t groups, group_columns;
    VptqPart centroids, indices;
    IndexField field;
} VptqPlane;

/* The stored columns are the outliers, then each group. */
typedef struct {
    uint64_t rows, columns;
    VptqPlane planes[VPTQ_PLANES];
    bool has_row_norm;              /* scales and shifts go by row, not by column */
    const Array *parts[VPTQ_PARTS]; /* NULL where the layer has none */
} VptqLayer;
