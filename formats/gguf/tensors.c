#include "formats/gguf/tensors.h"

#include <string.h>

#include "base/text.h"
#include "formats/codecs/ggml.h"
#include "tensor/decode.h"

enum { GGML_F32 = 0, GGML_NVFP4 = 40 };

/* NVFP4's second-level scale: y = block value * scales[i / run], in f32, for flat index i. */
typedef struct {
    Tensor blocks;
    Array scales;
    uint64_t run;
} Scaled;

static uint64_t scaled_working_bytes(const Tensor *tensor, uint64_t count)
{
    const Scaled *scaled = tensor->layout;
    const uint64_t own = count * sizeof(float) + (count / scaled->run + 2) * DECODE_FLOAT_BYTES;
    return size_add(own, tensor_working_bytes(&scaled->blocks, count));
}

static bool decode_scaled(Decode *decode)
{
    const Scaled *scaled = decode->tensor->layout;
    const uint64_t first = decode->first, count = decode->count, run = scaled->run;
    const float *scale = decode_read_floats(decode, &scaled->scales, first / run, div_ceil(first % run + count, run));
    float *values = scale ? decode_scratch(decode, count * sizeof *values) : NULL;
    if (!values || !tensor_decode_floats(decode->runtime, &scaled->blocks, first, count, values, decode->err))
        return false;
    for (uint64_t i = 0; i < count; scale++) {
        const float factor = *scale;
        for (const uint64_t end = min_u64(count, i + run - (first + i) % run); i < end; i++)
            values[i] *= factor;
    }
    decode_emit(decode, first, values, count);
    return true;
}

/* One factor for the tensor, or one for each of its stacked experts. */
static bool scale_fits(const GgufTensor *scale, const Shape *weight)
{
    const uint64_t count = shape_elements(&scale->shape);
    return scale->type == GGML_F32 && (count == 1 || (count && weight->rank == 3 && count == weight->dims[0]));
}

static bool fold_scale(Tensor *tensor, const GgufTensor *scale, Arena *arena, Error *err)
{
    static const Decoder decoder = {scaled_working_bytes, decode_scaled};
    if (!scale_fits(scale, &tensor->shape))
        return fail(err, "%s has ggml type %" PRIu32 " and shape %s; expected one F32, or one for each expert",
                    scale->name, scale->type, shape_text(&scale->shape).text);
    const Scaled scaled = {
        .blocks = *tensor,
        .scales = {scale->name, TYPE_F32, scale->shape, scale->span},
        .run = max_u64(shape_elements(&tensor->shape) / shape_elements(&scale->shape), 1),
    };
    tensor->decoder = &decoder;
    tensor->stored_bytes += scale->span.bytes;
    return (tensor->layout = arena_copy(arena, &scaled, sizeof scaled, err));
}

/* ComfyUI reshapes a tensor whose rows are not whole blocks. */
static bool restore_shape(Tensor *tensor, const GgufMetadata *metadata, Error *err)
{
    const GgufValue *value = names_get_joined(&metadata->values, "comfy.gguf.orig_shape.", tensor->name);
    if (!value)
        return true;
    const Shape stored = tensor->shape;
    return shape_from_json(metadata->shown, value->key, &tensor->shape, err) &&
           (shape_elements(&tensor->shape) == shape_elements(&stored) ||
            fail(err, "%s is %s; expected as many elements as the stored shape %s", value->key,
                 shape_text(&tensor->shape).text, shape_text(&stored).text));
}

typedef struct {
    Arena scratch;
    NameTable by_name;  /* of GgufTensor */
    NameTable scale_of; /* X.scale, under the name X.weight */
    NameTable folded;   /* the scales that are part of an NVFP4 weight */
} Index;

static void free_index(Index *index)
{
    arena_free(&index->scratch);
}

static bool index_name(Index *index, const GgufTensor *tensor, Error *err)
{
    const GgufTensor *twin = names_get(&index->by_name, tensor->name);
    if (twin)
        return fail_file(err, ERROR_DAMAGED, "%s: tensor %s: it is a duplicate: %s has one of that name",
                         tensor->span.source->path, tensor->name, twin->span.source->path);
    return names_put(&index->by_name, &index->scratch, tensor->name, tensor, err);
}

static bool index_scale(Index *index, const GgufTensor *scale, Error *err)
{
    if (!text_ends_with(scale->name, ".scale"))
        return true;
    const char *stem = text_without_suffix(&index->scratch, scale->name, ".scale", err);
    const GgufTensor *weight = stem ? names_get_joined(&index->by_name, stem, ".weight") : NULL;
    if (!weight)
        return stem;
    return names_put(&index->scale_of, &index->scratch, weight->name, scale, err) &&
           (weight->type != GGML_NVFP4 || names_put(&index->folded, &index->scratch, scale->name, scale, err));
}

static bool describe(const GgufTensor *stored, Arena *arena, Tensor *tensor, Error *err)
{
    if (ggml_type_is_known(stored->type))
        return ggml_tensor(stored->name, stored->type, &stored->shape, stored->span, arena, tensor, err);
    *tensor = (Tensor){.name = stored->name, .shape = stored->shape, .source = stored->span.source};
    return (tensor->encoding = arena_printf(arena, err, "ggml%" PRIu32, stored->type)) &&
           (tensor->error = arena_printf(arena, err, "qfs cannot decode its ggml type, %" PRIu32, stored->type));
}

static bool apply_scale(Model *model, const GgufTensor *stored, const GgufTensor *scale, Tensor *tensor, Error *err)
{
    if (stored->type == GGML_NVFP4)
        return fold_scale(tensor, scale, &model->arena, err);
    /* What such a scale means beside another type depends on the architecture. */
    return !scale_fits(scale, &stored->shape) ||
           model_warn(model, err, "unapplied_scale", "%s: tensor %s is shown as stored, not multiplied by %s",
                      stored->span.source->path, stored->name, scale->name);
}

static bool add_tensor(Model *model, const Index *index, const GgufMetadata *metadata, const GgufTensor *stored,
                       Error *err)
{
    const GgufTensor *scale = names_get(&index->scale_of, stored->name);
    Tensor tensor;
    if (!describe(stored, &model->arena, &tensor, err) || (scale && !apply_scale(model, stored, scale, &tensor, err)) ||
        !restore_shape(&tensor, metadata, err))
        return fail_in_file(err, "%s: tensor %s", stored->span.source->path, stored->name);
    return model_add(model, &tensor, err);
}

bool gguf_add_tensors(Model *model, const List *headers, Error *err)
{
    __attribute__((cleanup(free_index))) Index index = {0};
    List tensors = {0};
    list_each (const GgufHeader, header, headers) {
        list_each (const GgufTensor, tensor, &header->tensors) {
            if (!index_name(&index, tensor, err) || !list_push(&tensors, &index.scratch, tensor, err))
                return false;
        }
    }
    list_each (const GgufTensor, tensor, &tensors) {
        if (!index_scale(&index, tensor, err))
            return false;
    }
    const GgufHeader *first = headers->items[0];
    list_each (const GgufTensor, tensor, &tensors) {
        if (!names_get(&index.folded, tensor->name) && !add_tensor(model, &index, &first->metadata, tensor, err))
            return false;
    }
    return true;
}
