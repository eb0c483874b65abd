/* A block is e, q[16], where byte i has the weights 2i and 2i + 1. In ggml's block, byte i has the weights i and i
 * + 16. So the nibbles are moved, and ggml's kernel does the rest. */
#include "formats/codecs/paired_mxfp4.h"

#include "kernels/ggml.h"
#include "tensor/decode.h"

enum { BLOCK_WEIGHTS = 32, BLOCK_BYTES = 17, HALF_BYTES = 8, CHUNK_BLOCKS = DECODE_CHUNK / BLOCK_WEIGHTS };

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    (void)tensor;
    return div_ceil(count, BLOCK_WEIGHTS) * BLOCK_BYTES;
}

static void reorder_block(const uint8_t *restrict paired, uint8_t *restrict usual)
{
    usual[0] = paired[0];
    for (size_t i = 0; i < HALF_BYTES; i++) {
        const uint8_t early = paired[1 + i];
        const uint8_t late = paired[1 + HALF_BYTES + i];
        usual[1 + 2 * i] = (uint8_t)((early & 0x0f) | late << 4);
        usual[2 + 2 * i] = (uint8_t)(early >> 4 | (late & 0xf0));
    }
}

static bool decode_blocks(Decode *decode)
{
    const Array *array = decode->tensor->layout;
    const uint64_t blocks = decode->count / BLOCK_WEIGHTS;
    const uint8_t *stored =
        decode_read(decode, array->span, decode->first / BLOCK_WEIGHTS * BLOCK_BYTES, blocks * BLOCK_BYTES);
    if (!stored)
        return false;
    for (uint64_t done = 0; done < blocks; done += CHUNK_BLOCKS) {
        uint8_t usual[CHUNK_BLOCKS * BLOCK_BYTES + KERNEL_OVERREAD];
        const size_t count = min_u64(CHUNK_BLOCKS, blocks - done);
        for (size_t i = 0; i < count; i++)
            reorder_block(stored + (done + i) * BLOCK_BYTES, usual + i * BLOCK_BYTES);
        DecodeChunk values;
        SIMD_PICK(ggml_kernels, decode->simd)->dequantize[GGML_MXFP4](usual, count, FLOAT_F32, values);
        decode_emit(decode, decode->first + done * BLOCK_WEIGHTS, values, count * BLOCK_WEIGHTS);
    }
    return true;
}

Tensor paired_mxfp4_tensor(const Array *array)
{
    static const Decoder decoder = {working_bytes, decode_blocks};
    return (Tensor){
        .name = array->name,
        .shape = array->shape,
        .encoding = "mxfp4_paired",
        .stored_bytes = array->span.bytes,
        .source = array->span.source,
        .decoder = &decoder,
        .layout = array,
        .granule = BLOCK_WEIGHTS,
        .group_size = BLOCK_WEIGHTS,
    };
}
