#include "kernels/nibbles.h"

NibbleOrder nibble_order(Packing packing)
{
    NibbleOrder order;
    for (unsigned i = 0; i < NIBBLE_STEP; i++)
        order.places[i] = (uint8_t)(code_position(4, packing, i) / 4);
    return order;
}

static void scale_to(const Scaling *scaling, const uint8_t *packed, const NibbleOrder *order, size_t count,
                     FloatFormat output, void *out)
{
    for (size_t i = 0; i < count; i += 8) {
        uint8_t codes[8];
        Scaling group = *scaling;
        group.scales += i / scaling->group;
        if (group.shifts)
            group.shifts += i / scaling->group;
        for (size_t j = 0; j < 8; j++) {
            const size_t nibble = i - i % NIBBLE_STEP + order->places[i % NIBBLE_STEP + j];
            codes[j] = packed[nibble / 2] >> nibble % 2 * 4 & 15;
        }
        code_kernels_scalar.scale_to(&group, codes, 8, output, (uint8_t *)out + i * float_bytes(output));
    }
}

const NibbleKernels nibble_kernels_scalar = {.scale_to = scale_to};
