#include "kernels/ik.h"

#include <stdio.h>

#include "tests/kernels/harness.h"

static void run_blocks(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    SIMD_PICK(ik_kernels, level)
        ->dequantize[self->parameters[0]](in->floats[0], in->bytes, count / self->step, output_format(self), out);
}

KERNEL_FAMILY(ik_cases)
{
    static const char *const endings[] = {[OUTPUT_F32] = "", [OUTPUT_F16] = ", to fp16", [OUTPUT_BF16] = ", to bf16"};
    for (int type = 0; type < IK_TYPE_COUNT; type++) {
        for (unsigned output = OUTPUT_F32; output <= OUTPUT_BF16; output++) {
            KernelCase blocks = {
                .run = run_blocks, .step = ik_types[type].weights, .output = output, .parameters = {type}};
            snprintf(blocks.name, sizeof blocks.name, "%s%s", ik_types[type].encoding, endings[output]);
            check_kernel(&blocks);
        }
    }
}
