/* The tables that every slab of a VPTQ layer needs. They are loaded on first use, and kept in the cache. */
#pragma once

#include "formats/schemes/vptq/layer.h"
#include "tensor/decode.h"

/* A table is NULL if the layer has no such part. */
typedef struct {
    const uint8_t *centroids; /* as stored: the gather misses the CPU's cache less than it would in f32 */
    const float *residuals, *outliers, *scales, *shifts;
    const uint32_t *order; /* the stored place of each column; always there, padded to GATHER_STEP */
} VptqTables;

uint64_t vptq_tables_bytes(const VptqLayer *layer);
bool vptq_tables_load(Decode *decode, VptqTables *tables);
