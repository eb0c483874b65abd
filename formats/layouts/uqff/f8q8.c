/* F8Q8. Blocks run over the flat tensor, across rows, and the last is padded.
 *
 *     E4M3 d | int8 q[32]        y = q * (d / 416), with a true division
 *
 * mistral.rs means to divide by the largest E4M3, which is 448, but its float8 library takes that code for infinity.
 * A file does not record the divisor, so another writer's needs -o f8q8_divisor=448. */
#include <string.h>

#include "formats/layouts/uqff/layer.h"
#include "kernels/codes.h"
#include "tensor/decode.h"

enum { BLOCK_WEIGHTS = 32, BLOCK_BYTES = 33, CHUNK_BLOCKS = DECODE_CHUNK / BLOCK_WEIGHTS };

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    (void)tensor;
    return div_ceil(count, BLOCK_WEIGHTS) * BLOCK_BYTES;
}

static void decode_chunk(SimdLevel simd, float divisor, const uint8_t *blocks, size_t count, float *out)
{
    _Alignas(64) uint8_t codes[DECODE_CHUNK + KERNEL_OVERREAD];
    _Alignas(64) uint8_t stored_scales[CHUNK_BLOCKS + KERNEL_OVERREAD];
    float scales[CHUNK_BLOCKS];
    for (size_t i = 0; i < count; i++) {
        stored_scales[i] = blocks[i * BLOCK_BYTES];
        memcpy(codes + i * BLOCK_WEIGHTS, blocks + i * BLOCK_BYTES + 1, BLOCK_WEIGHTS);
    }
    SIMD_PICK(float_kernels, simd)->widen(FLOAT_E4M3, stored_scales, count, scales);
    for (size_t i = 0; i < count; i++)
        scales[i] /= divisor;
    const Scaling scaling = {.kind = CODE_SIGNED_BYTE, .group = BLOCK_WEIGHTS, .scales = scales};
    SIMD_PICK(code_kernels, simd)->scale(&scaling, codes, count * BLOCK_WEIGHTS, out);
}

static bool decode_f8q8(Decode *decode)
{
    const Layer *layer = decode->tensor->layout;
    const uint64_t first = decode->first / BLOCK_WEIGHTS;
    const uint64_t count = div_ceil(decode->count, BLOCK_WEIGHTS);
    const uint8_t *blocks = decode_read(decode, layer->weight.span, first * BLOCK_BYTES, count * BLOCK_BYTES);
    if (!blocks)
        return false;
    for (uint64_t done = 0; done < count; done += CHUNK_BLOCKS) {
        const size_t run = min_u64(count - done, CHUNK_BLOCKS);
        DecodeChunk values;
        decode_chunk(decode->simd, decode->open_state->options.f8q8_divisor, blocks + done * BLOCK_BYTES, run, values);
        decode_emit(decode, (first + done) * BLOCK_WEIGHTS, values, run * BLOCK_WEIGHTS);
    }
    return true;
}

bool f8q8_check(Layer *layer, Error *err)
{
    const uint64_t blocks = div_ceil(shape_elements(&layer->shape), BLOCK_WEIGHTS);
    if (layer->blocks != blocks)
        return array_fail(&layer->weight, err, "it has %u blocks; expected %" PRIu64 " for shape %s", layer->blocks,
                          blocks, shape_text(&layer->shape).text);
    return array_expect(&layer->weight, TYPE_BIT(TYPE_U8), &SHAPE(blocks * BLOCK_BYTES), err);
}

bool f8q8_add(Model *model, Tensor tensor, Layer *layer, Error *err)
{
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_f8q8};
    tensor.encoding = "f8q8";
    tensor.stored_bytes = layer->weight.span.bytes;
    tensor.decoder = &decoder;
    tensor.layout = layer;
    tensor.granule = BLOCK_WEIGHTS;
    tensor.group_size = BLOCK_WEIGHTS;
    return model_add(model, &tensor, err);
}
