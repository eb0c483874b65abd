#include "kernels/nibbles.h"

static void scale_to(const Scaling *scaling, const uint8_t *packed, Packing packing, size_t count, FloatFormat output,
                     void *out)
{
    for (size_t i = 0; i < count; i += 8) {
        uint8_t codes[8];
        Scaling group = *scaling;
        group.scales += i / scaling->group;
        group.shifts = group.shifts ? group.shifts + i / scaling->group : NULL;
        code_kernels_scalar.unpack(packed + i / 2, 4, packing, 8, codes);
        code_kernels_scalar.scale_to(&group, codes, 8, output, (uint8_t *)out + i * float_bytes(output));
    }
}

const NibbleKernels nibble_kernels_scalar = {scale_to};
