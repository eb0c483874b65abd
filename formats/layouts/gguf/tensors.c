#include "formats/layouts/gguf/tensors.h"

#include "base/text.h"
#include "formats/codecs/ggml.h"
#include "formats/codecs/ik.h"
#include "kernels/ggml.h"
#include "tensor/derived.h"
#include "tensor/plain.h"

enum { GGML_NVFP4 = 40, FIRST_INTERLEAVED = 202, LAST_INTERLEAVED = 399 };

/* Whether X.scale is part of X.weight's value. */
static bool has_outer_scale(const Array *weight)
{
    return !weight->unknown_type && (weight->ggml_type == GGML_NVFP4 || weight->type == TYPE_E4M3);
}

/* A scale must be one factor for the tensor, or one for each of its stacked experts. */
static bool scale_fits(const Array *scale, const Shape *weight)
{
    const uint64_t count = shape_elements(&scale->shape);
    return scale->type == TYPE_F32 && (count == 1 || (count && weight->rank == 3 && count == weight->dims[0]));
}

static bool fold_scale(Tensor *tensor, const Array *scale, Arena *arena, Error *err)
{
    if (!scale_fits(scale, &tensor->shape))
        return fail(err, "%s has ggml type %" PRIu32 " and shape %s; expected one F32, or one for each expert",
                    scale->name, ggml_type_of(scale), shape_text(&scale->shape).text);
    const Tensor *scaled = derived_product(tensor_keep(tensor, arena, err), scale, arena, err);
    if (!scaled)
        return false;
    *tensor = *scaled;
    return true;
}

/* ComfyUI reshapes a tensor whose rows are not whole blocks. */
static bool restore_shape(Tensor *tensor, const GgufMetadata *metadata, Error *err)
{
    const GgufValue *value = names_get_joined(&metadata->values, "comfy.gguf.orig_shape.", tensor->name);
    if (!value)
        return true;
    const Shape stored = tensor->shape;
    if (!shape_from_json(metadata->shown, value->key, &tensor->shape, err))
        return false;
    if (shape_elements(&tensor->shape) != shape_elements(&stored))
        return fail(err, "%s is %s; expected as many elements as the stored shape %s", value->key,
                    shape_text(&tensor->shape).text, shape_text(&stored).text);
    return true;
}

/* Sets `*found` to the array whose name ends with `to` where this one's ends with `from`, or to NULL. */
static bool find_partner(const Store *store, const Array *array, const char *from, const char *to, const Array **found,
                         Error *err)
{
    *found = NULL;
    if (!text_ends_with(array->name, from))
        return true;
    AUTO_ARENA Arena scratch = {0};
    const char *stem = text_without_suffix(&scratch, array->name, from, err);
    if (!stem)
        return false;
    *found = store_find(store, stem, to);
    return true;
}

/* A NULL reason fails and leaves `err` alone. */
static bool describe_undecodable(const Array *stored, const char *reason, Arena *arena, Tensor *tensor, Error *err)
{
    if (!reason)
        return false;
    *tensor = (Tensor){
        .name = stored->name,
        .shape = stored->shape,
        .encoding = arena_printf(arena, err, "ggml%" PRIu32, stored->ggml_type),
        .source = stored->span.source,
        .error = reason,
    };
    return tensor->encoding != NULL;
}

static bool describe(const Array *stored, Arena *arena, Tensor *tensor, Error *err)
{
    const uint32_t type = stored->ggml_type;
    if (stored->unknown_type) {
        const char *reason = arena_printf(arena, err,
                                          "its %" PRIu64 " bytes are %s than those of ggml type %" PRIu32
                                          ", so a fork of ggml wrote another type under that id",
                                          stored->span.bytes, stored->unknown_type, type);
        return describe_undecodable(stored, reason, arena, tensor, err);
    }
    if (stored->has_paired_nibbles)
        return ggml_tensor(stored->name, GGML_PAIRED_MXFP4, &stored->shape, stored->span, arena, tensor, err);
    if (stored->has_wide_blocks) {
        if (!ggml_tensor(stored->name, GGML_PQ2_0, &stored->shape, stored->span, arena, tensor, err))
            return false;
        tensor->encoding = "q2_0_g128";
        return true;
    }
    if (stored->type != TYPE_UNKNOWN || ik_type(type)) {
        *tensor = ik_type(type) ? ik_tensor(stored) : tensor_from_array(stored);
        return true;
    }
    if (ggml_type_is_known(type))
        return ggml_tensor(stored->name, type, &stored->shape, stored->span, arena, tensor, err);
    const bool is_interleaved = type >= FIRST_INTERLEAVED && type <= LAST_INTERLEAVED;
    const char *reason = arena_printf(arena, err, "qfs cannot decode its ggml type, %" PRIu32 "%s", type,
                                      is_interleaved ? ", in which ik_llama.cpp interleaves rows" : "");
    return describe_undecodable(stored, reason, arena, tensor, err);
}

/* Gemma 4's router has a factor for each expert, which the converter names as if it were the experts' scale. */
static bool is_model_parameter(const Model *model, const Array *scale)
{
    return json_string_is(json_member(model->metadata, "general.architecture"), "gemma4") &&
           text_ends_with(scale->name, ".ffn_down_exps.scale");
}

static bool apply_scale(Model *model, const Array *stored, const Array *scale, Tensor *tensor, Error *err)
{
    if (has_outer_scale(stored))
        return fold_scale(tensor, scale, &model->arena, err);
    if (tensor->error || !scale_fits(scale, &stored->shape) || is_model_parameter(model, scale))
        return true;
    /* What such a scale means beside another type depends on the architecture. */
    return model_warn(model, err, "unapplied_scale", "%s: tensor %s is shown as stored, not multiplied by %s",
                      stored->span.source->path, stored->name, scale->name);
}

static bool warn_of_type(Model *model, const Array *stored, const Tensor *tensor, Error *err)
{
    if (text_ends_with(tensor->encoding, "_kt"))
        return model_warn(
            model, err, "doubtful_type",
            "ik_llama.cpp changed its KT types on 2025-06-18, and a file does not say which it has; if this "
            "one is older, those tensors are noise");
    if (stored->has_wide_blocks)
        return model_warn(model, err, "mislabelled_type",
                          "%s: its Q2_0 tensors have room only for PrismML's blocks of 128, and are read so",
                          stored->span.source->path);
    return true;
}

static bool add_tensor(Model *model, const Store *store, const GgufMetadata *metadata, const Array *stored, Error *err)
{
    const Array *scale;
    const Array *scaled_weight;
    if (!find_partner(store, stored, ".weight", ".scale", &scale, err) ||
        !find_partner(store, stored, ".scale", ".weight", &scaled_weight, err))
        return false;
    if (scaled_weight && has_outer_scale(scaled_weight))
        return true;
    Tensor tensor;
    if (!describe(stored, &model->arena, &tensor, err))
        return array_blame(stored, err);
    if (scale && !apply_scale(model, stored, scale, &tensor, err))
        return array_blame(stored, err);
    if (!restore_shape(&tensor, metadata, err))
        return array_blame(stored, err);
    if (!list_push(&tensor.parts, &model->arena, stored, err))
        return false;
    if (scale && has_outer_scale(stored) && !list_push(&tensor.parts, &model->arena, scale, err))
        return false;
    return model_add(model, &tensor, err) && warn_of_type(model, stored, &tensor, err);
}

bool gguf_add_tensors(Model *model, const Store *store, const GgufMetadata *metadata, Error *err)
{
    list_each (const Array, array, &store->arrays) {
        if (!add_tensor(model, store, metadata, array, err))
            return false;
    }
    return true;
}
