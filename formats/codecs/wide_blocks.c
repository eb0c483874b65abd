/* A block is d, q[32], which is two of ggml's blocks with one d. */
#include "formats/codecs/wide_blocks.h"

#include <string.h>

#include "kernels/ggml.h"
#include "tensor/decode.h"

enum { SCALE_BYTES = 2, HALF_BYTES = 16, CHUNK_BLOCKS = DECODE_CHUNK / WIDE_BLOCK_WEIGHTS };

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    (void)tensor;
    return div_ceil(count, WIDE_BLOCK_WEIGHTS) * WIDE_BLOCK_BYTES;
}

static bool decode_blocks(Decode *decode)
{
    const Array *array = decode->tensor->layout;
    const uint64_t blocks = decode->count / WIDE_BLOCK_WEIGHTS;
    const uint8_t *stored = decode_read(decode, array->span, decode->first / WIDE_BLOCK_WEIGHTS * WIDE_BLOCK_BYTES,
                                        blocks * WIDE_BLOCK_BYTES);
    for (uint64_t done = 0; stored && done < blocks; done += CHUNK_BLOCKS) {
        uint8_t narrow[2 * CHUNK_BLOCKS * (SCALE_BYTES + HALF_BYTES) + KERNEL_OVERREAD], *at = narrow;
        const size_t count = min_u64(CHUNK_BLOCKS, blocks - done);
        for (size_t half = 0; half < 2 * count; half++) {
            const uint8_t *block = stored + (done + half / 2) * WIDE_BLOCK_BYTES;
            at = mempcpy(mempcpy(at, block, SCALE_BYTES), block + SCALE_BYTES + half % 2 * HALF_BYTES, HALF_BYTES);
        }
        DecodeChunk values;
        SIMD_PICK(ggml_kernels, decode->simd)->dequantize[GGML_Q2_0](narrow, 2 * count, FLOAT_F32, values);
        decode_emit(decode, decode->first + done * WIDE_BLOCK_WEIGHTS, values, count * WIDE_BLOCK_WEIGHTS);
    }
    return stored;
}

Tensor wide_blocks_tensor(const Array *array)
{
    static const Decoder decoder = {working_bytes, decode_blocks};
    return (Tensor){array->name,
                    array->shape,
                    "q2_0_g128",
                    array->span.bytes,
                    array->span.source,
                    &decoder,
                    array,
                    WIDE_BLOCK_WEIGHTS,
                    .group_size = WIDE_BLOCK_WEIGHTS};
}
