#include "formats/schemes/comfyui/convrot.h"

#include "kernels/butterflies.h"
#include "tensor/decode.h"

typedef struct {
    const Tensor *integers;
    bool rounds;
} Rotated;

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    return size_add(count * sizeof(float), tensor_working_bytes(((const Rotated *)tensor->layout)->integers, count));
}

static bool decode_rotated(Decode *decode)
{
    const Rotated *rotated = decode->tensor->layout;
    const ButterflyKernels *kernels = SIMD_PICK(butterfly_kernels, decode->simd);
    float *place = decode->output->type == TYPE_F32 ? decode_place(decode, decode->first, decode->count) : NULL;
    float *values = place ? place : decode_scratch(decode, decode->count * sizeof *values);
    if (!values || !tensor_decode_floats(rotated->integers, decode->first, decode->count, values, decode->err))
        return false;
    const uint64_t run = decode->tensor->granule, step = max_u64(run, DECODE_CHUNK);
    for (uint64_t done = 0; done < decode->count; done += step) {
        const uint64_t count = min_u64(step, decode->count - done);
        if (rotated->rounds)
            kernels->round_to_bytes(values + done, count);
        kernels->convrot(values + done, count, run);
    }
    if (!place)
        decode_emit(decode, decode->first, values, decode->count);
    return true;
}

const Tensor *convrot_create(const Tensor *integers, uint64_t run, bool rounds, Arena *arena, Error *err)
{
    static const Decoder decoder = {working_bytes, decode_rotated};
    Tensor *tensor = integers ? tensor_keep(integers, arena, err) : NULL;
    if (!tensor)
        return NULL;
    tensor->decoder = &decoder;
    tensor->granule = run;
    return (tensor->layout = arena_copy(arena, &(Rotated){integers, rounds}, sizeof(Rotated), err)) ? tensor : NULL;
}
