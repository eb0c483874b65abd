#include <stdio.h>
#include <string.h>

#include "kernels/ggml.h"
#include "tests/kernels/harness.h"

static void run_blocks(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    SIMD_PICK(ggml_kernels, level)
        ->dequantize[self->parameters[0]](in->bytes, count / self->step, output_format(self), out);
}

/* Random bytes rarely make a scale that is zero or infinite. These are full of them, of both signs. */
static void run_edges(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    static const uint8_t edges[16] = {0, 0, 0, 0, 0, 0x80, 0x80, 0x80, 0x01, 0x08, 0x3c, 0x7b, 0x7c, 0xfc, 0x7f, 0xff};
    static uint8_t bytes[INPUT_BYTES];
    for (size_t i = 0; i < count / self->step * ggml_block_types[self->parameters[0]].bytes; i++)
        bytes[i] = edges[in->codes[i]];
    run_blocks(self, level, &(KernelInput){.bytes = bytes}, count, out);
}

KERNEL_FAMILY(ggml_cases)
{
    for (int id = 0; id < GGML_TYPE_IDS; id++) {
        const GgmlBlockType *type = &ggml_block_types[id];
        if (!type->encoding)
            continue;
        char symbol[40];
        snprintf(symbol, sizeof symbol, "dequantize_row_%s", type->encoding);
        char *family = strstr(symbol, "_k");
        if (family)
            family[1] = 'K';
        KernelCase blocks = {.run = run_blocks, .step = type->weights, .parameters = {id}, .ggml_symbol = symbol};
        snprintf(blocks.name, sizeof blocks.name, "%s", type->encoding);
        check_kernel(&blocks);

        KernelCase edges = {.run = run_edges, .step = type->weights, .parameters = {id}};
        snprintf(edges.name, sizeof edges.name, "%s, edge values", type->encoding);
        check_kernel(&edges);

        KernelCase rounded = {.run = run_blocks, .step = type->weights, .output = OUTPUT_F16, .parameters = {id}};
        snprintf(rounded.name, sizeof rounded.name, "%s, to fp16", type->encoding);
        check_kernel(&rounded);
        rounded.output = OUTPUT_BF16;
        snprintf(rounded.name, sizeof rounded.name, "%s, to bf16", type->encoding);
        check_kernel(&rounded);
    }
}
