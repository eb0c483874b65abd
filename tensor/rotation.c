#include "tensor/rotation.h"

#include <math.h>

#include "base/scope.h"
#include "kernels/butterflies.h"
#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/plain.h"

typedef struct {
    const Tensor *inner;
    Rotation rotation;
    bool is_applied; /* When a rotation is applied, the signs come before the mixing and not after it. */
} Rotated;

static uint64_t sign_count(const Rotation *rotation)
{
    return rotation->signs ? shape_elements(&rotation->signs->shape) : 0;
}

static float normalizer(const Rotation *rotation)
{
    return (float)(1 / sqrt((double)rotation->run));
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const Rotated *rotated = tensor->layout;
    const uint64_t signs = sign_count(&rotated->rotation);
    const uint64_t nested = max_u64(tensor_working_bytes(rotated->inner, count),
                                    signs ? tensor_working_bytes(rotated->rotation.signs, signs) : 0);
    return size_add((count + signs) * sizeof(float), nested);
}

/* The table has each column's sign, divided by sqrt(run). */
static bool fill_factors(Decode *decode, uint64_t index, void *table)
{
    (void)index;
    const Rotation *rotation = &((const Rotated *)decode->tensor->layout)->rotation;
    const uint64_t count = sign_count(rotation);
    const float factor = normalizer(rotation);
    float *factors = table;
    if (!tensor_decode_floats(rotation->signs, 0, count, factors, decode->err))
        return false;
    for (uint64_t i = 0; i < count; i++)
        factors[i] *= factor;
    return true;
}

static void mix(const Rotation *rotation, SimdLevel simd, float *values, size_t count)
{
    const ButterflyKernels *kernels = SIMD_PICK(butterfly_kernels, simd);
    if (rotation->rounds_to_bytes)
        kernels->round_to_bytes(values, count);
    if (rotation->kind == ROTATION_CONVROT)
        kernels->convrot(values, count, rotation->run);
    else
        kernels->hadamard(values, count, rotation->run);
}

/* The piece has whole runs. If there are signs, it also lies within one row. */
static void rotate_piece(Decode *decode, const Scaling *scaling, uint64_t position, float *values, size_t count)
{
    const Rotated *rotated = decode->tensor->layout;
    if (rotated->is_applied) {
        for (size_t i = 0; i < count; i++)
            values[i] *= scaling->scales[i / scaling->group];
        mix(&rotated->rotation, decode->simd, values, count);
        decode_emit(decode, position, values, count);
        return;
    }
    mix(&rotated->rotation, decode->simd, values, count);
    for (size_t done = 0; done < count; done += DECODE_CHUNK) {
        Scaling rest = *scaling;
        rest.scales += done / scaling->group;
        decode_emit_scaled(decode, position + done, &rest, (const uint8_t *)(values + done),
                           min_u64(count - done, DECODE_CHUNK));
    }
}

static bool decode_normalized(Decode *decode)
{
    const Rotated *rotated = decode->tensor->layout;
    const Rotation *rotation = &rotated->rotation;
    const uint64_t columns = sign_count(rotation);
    const uint64_t step = max_u64(rotation->run, DECODE_CHUNK);
    const float *factors = NULL;
    if (columns) {
        factors = decode_table(decode, 0, columns * sizeof *factors, fill_factors);
        if (!factors)
            return false;
    }
    float *values = decode_nested(decode, rotated->inner, decode->first, decode->count);
    if (!values)
        return false;
    const float factor = normalizer(rotation);
    for (uint64_t done = 0, count; done < decode->count; done += count) {
        Scaling scaling = {.kind = CODE_FLOAT, .group = step, .scales = &factor};
        count = min_u64(step, decode->count - done);
        if (columns) {
            const uint64_t column = (decode->first + done) % columns;
            scaling = (Scaling){.kind = CODE_FLOAT, .group = 1, .scales = factors + column};
            count = min_u64(count, columns - column);
        }
        rotate_piece(decode, &scaling, decode->first + done, values + done, count);
    }
    return true;
}

/* With nothing to multiply, the values can be mixed where they are to go. */
static bool decode_unnormalized(Decode *decode)
{
    const Rotated *rotated = decode->tensor->layout;
    float *place = decode->output->type == TYPE_F32 ? decode_place(decode, decode->first, decode->count) : NULL;
    float *values = place ? place : decode_scratch(decode, decode->count * sizeof *values);
    if (!values || !tensor_decode_floats(rotated->inner, decode->first, decode->count, values, decode->err))
        return false;
    const uint64_t step = max_u64(rotated->rotation.run, DECODE_CHUNK);
    for (uint64_t done = 0; done < decode->count; done += step)
        mix(&rotated->rotation, decode->simd, values + done, min_u64(step, decode->count - done));
    if (!place)
        decode_emit(decode, decode->first, values, decode->count);
    return true;
}

static const Decoder normalized_decoder = {.working_bytes = working_bytes, .decode = decode_normalized};
static const Decoder unnormalized_decoder = {.working_bytes = working_bytes, .decode = decode_unnormalized};

static const Tensor *create(const Rotated *rotated, Arena *arena, Error *err)
{
    const Tensor *inner = rotated->inner;
    if (!inner || !tensor_check_floats(inner, err))
        return NULL;
    Tensor tensor = *inner;
    tensor.decoder = rotated->rotation.is_unnormalized ? &unnormalized_decoder : &normalized_decoder;
    tensor.layout = arena_copy(arena, rotated, sizeof *rotated, err);
    tensor.granule = round_up(inner->granule, rotated->rotation.run);
    tensor.is_recomputed = true;
    if (!tensor.layout)
        return NULL;
    return tensor_keep(&tensor, arena, err);
}

const Tensor *rotation_undo(const Tensor *stored, const Rotation *rotation, Arena *arena, Error *err)
{
    return create(&(Rotated){.inner = stored, .rotation = *rotation}, arena, err);
}

const Tensor *rotation_apply(const Tensor *original, const Rotation *rotation, Arena *arena, Error *err)
{
    return create(&(Rotated){.inner = original, .rotation = *rotation, .is_applied = true}, arena, err);
}

const Rotation *rotation_of(const Tensor *tensor, const Tensor **stored)
{
    const Rotated *rotated = tensor->layout;
    if (tensor->decoder != &normalized_decoder || rotated->is_applied)
        return NULL;
    *stored = rotated->inner;
    return &rotated->rotation;
}

const Tensor *rotation_read_signs(const Array *array, Arena *arena, Error *err)
{
    const Tensor *signs = derived_floats(array, arena, err);
    if (!signs)
        return NULL;
    const uint64_t total = shape_elements(&array->shape);
    AUTO_FREE float *values = malloc(PAGE_ELEMENTS * sizeof *values);
    if (!values)
        return as_null(fail_memory(err));
    for (uint64_t first = 0; first < total; first += PAGE_ELEMENTS) {
        const uint64_t count = min_u64(total - first, PAGE_ELEMENTS);
        if (!tensor_read_floats(signs, first, count, values, err))
            return NULL;
        for (uint64_t i = 0; i < count; i++) {
            if (fabsf(values[i]) != 1)
                return fail_null(err, "%s has the sign %g; expected 1 or -1", array->name, values[i]);
        }
    }
    return signs;
}
