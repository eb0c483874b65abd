/* SDNQ does not store a weight's shape. The codes have the shape of the scale, but for one axis that was reduced to 1.
 *
 *     scale               codes               weight
 *     [R, 1]              [R, C]              [R, C]
 *     [R, G, 1]           [R, G, g]           [R, G * g]
 *     [R, 1, k...]        [R, I, k...]        [R, I, k...]
 *     [R, G, 1, k...]     [R, G, g, k...]     [R, G * g, k...]
 *     [1, R]              [C, R]              [R, C]
 *     one element         unpacked only       as the codes */
#pragma once

#include "formats/schemes/sdnq/config.h"

typedef struct {
    Shape shown;
    uint64_t group;  /* g: the inputs that share a scale; 0 if one scale serves the whole weight */
    uint64_t kernel; /* the elements of k..., each of which has scales of its own */
    bool is_transposed;
} SdnqShape;

/* Also checks the dtype and the shape of the codes against the module's type. */
bool sdnq_find_shape(const SdnqConfig *config, const SdnqModule *module, const Array *codes, const Array *scale,
                     SdnqShape *shape);
