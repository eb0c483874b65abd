/* The scales and zero points of a compressed-tensors weight, as a Grouped.load. */
#pragma once

#include "formats/codecs/grouped.h"

/* This is the weight's Grouped.context. Both arrays are optional. */
typedef struct {
    Array global_scale; /* divides the scales */
    Array zero_points;  /* one for each block; if I32, they are packed down the rows as the codes are along them */
    uint64_t blocks_across;
} CompressedScales;

bool compressed_scales_load(const Grouped *grouped, Decode *decode, uint64_t first, uint64_t count, BlockScales *out);
/* Returns the value for Grouped.load_bytes. */
uint64_t compressed_scales_bytes(const Grouped *grouped);
