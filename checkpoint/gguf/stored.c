#include "checkpoint/gguf/stored.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "tensor/derived.h"
#include "tensor/plain.h"

/* The converter may join these tensors, by option or by default. A mapping must ask for the parts in this order. */
typedef struct {
    const char *name;
    unsigned axis;
    const char *parts[4];
} Fusion;

static const Fusion fusions[] = {
    {"attn_qkv", 0, {"attn_q", "attn_k", "attn_v"}},
    {"attn_qkv_gate", 0, {"attn_qkv", "attn_gate"}},
    {"ssm_beta_alpha", 0, {"ssm_beta", "ssm_alpha"}},
    {"ffn_gate_up_exps", 1, {"ffn_gate_exps", "ffn_up_exps"}},
    {"hc_attn_down_inject", 0, {"hc_attn_down", "hc_attn_inject"}},
    {"hc_ffn_down_inject", 0, {"hc_ffn_down", "hc_ffn_inject"}},
};

/* A tensor's name, cut before ".weight" or ".bias". */
typedef struct {
    const char *prefix, *stem;
    int stem_bytes;
    const char *ending;
} Name;

static Name name_at(const Translation *translation, const char *name)
{
    const bool is_whole = name[0] == '/';
    const char *stem = is_whole ? name + 1 : name;
    const char *dot = strrchr(name, '.');
    const char *ending = dot ? dot : name + strlen(name);
    return (Name){
        .prefix = is_whole ? "" : translation->position.stored_prefix,
        .stem = stem,
        .stem_bytes = (int)(ending - stem),
        .ending = ending,
    };
}

static Name with_stem(Name name, const char *stem)
{
    return (Name){.prefix = name.prefix, .stem = stem, .stem_bytes = (int)strlen(stem), .ending = name.ending};
}

typedef struct {
    char text[2 * WORD_BYTES];
} NameText;

static NameText spelled(Name name)
{
    NameText whole;
    snprintf(whole.text, sizeof whole.text, "%s%.*s%s", name.prefix, name.stem_bytes, name.stem, name.ending);
    return whole;
}

static const Tensor *find(const Translation *translation, Name name)
{
    return names_get(&translation->tensors, spelled(name).text);
}

const Tensor *gguf_find_tensor(const Translation *translation, const char *name)
{
    return find(translation, name_at(translation, name));
}

/* Finds the stored fusion that holds the named tensor, and gives the tensor's place among its parts. */
static const Fusion *find_fusion(const Translation *translation, Name name, unsigned *index)
{
    for (const Fusion *fusion = fusions; fusion < fusions + COUNT_OF(fusions); fusion++) {
        for (unsigned i = 0; fusion->parts[i]; i++) {
            const char *part = fusion->parts[i];
            const bool is_named = !strncmp(part, name.stem, name.stem_bytes) && !part[name.stem_bytes];
            if (is_named && find(translation, with_stem(name, fusion->name))) {
                *index = i;
                return fusion;
            }
        }
    }
    return NULL;
}

bool gguf_has_tensor(const Translation *translation, const char *name)
{
    unsigned index;
    return gguf_find_tensor(translation, name) || find_fusion(translation, name_at(translation, name), &index);
}

static Shape squeezed(const Shape *shape)
{
    Shape rest = {0};
    for (unsigned i = 0; i < shape->rank; i++) {
        if (shape->dims[i] != 1)
            rest.dims[rest.rank++] = shape->dims[i];
    }
    return rest;
}

static const Tensor *take_stored(Translation *translation, Name name, const Shape *shape)
{
    Error *err = translation->err;
    const Tensor *tensor = find(translation, name);
    if (!tensor)
        return fail_null(err, "tensor %s is missing", spelled(name).text);
    const Shape found = squeezed(&tensor->shape);
    const Shape expected = squeezed(shape);
    if (tensor_is_integer(tensor) || !shape_equal(&found, &expected))
        return fail_null(err, "tensor %s is %s of shape %s; expected floats of shape %s", tensor->name,
                         tensor->encoding, shape_text(&tensor->shape).text, shape_text(shape).text);
    if (!names_put(&translation->taken, translation->scratch, tensor->name, tensor, err))
        return NULL;
    if (shape_equal(&tensor->shape, shape))
        return tensor;
    return derived_reshape(tensor, shape, translation->checkpoint->arena, err);
}

/* The fused tensor counts as taken with its last part, when its whole shape is known. */
static const Tensor *take_part(Translation *translation, Name name, const Fusion *fusion, unsigned index,
                               const Shape *shape)
{
    Error *err = translation->err;
    const Name whole_name = with_stem(name, fusion->name);
    const unsigned axis = fusion->axis;
    uint64_t first = 0;
    for (unsigned i = 0; i < index; i++) {
        const Name earlier_name = with_stem(name, fusion->parts[i]);
        const Tensor *earlier = names_get(&translation->taken, spelled(earlier_name).text);
        if (!earlier || find(translation, earlier_name))
            return fail_null(err, "tensor %s is missing", spelled(name).text);
        first += earlier->shape.dims[axis];
    }
    const Tensor *whole = find(translation, whole_name);
    Shape expected = *shape;
    expected.dims[axis] += first;
    const bool is_last = !fusion->parts[index + 1];
    if (!is_last)
        expected.dims[axis] = max_u64(expected.dims[axis], whole->shape.dims[axis]);
    if (is_last || !shape_equal(&whole->shape, &expected)) {
        whole = take_stored(translation, whole_name, &expected);
        if (!whole)
            return NULL;
    }
    const Tensor *part = derived_narrow(whole, axis, first, shape->dims[axis], translation->checkpoint->arena, err);
    if (!part)
        return NULL;
    const char *key = arena_printf(translation->scratch, err, "%s", spelled(name).text);
    if (!key || !names_put(&translation->taken, translation->scratch, key, part, err))
        return NULL;
    return part;
}

/* Early files have a tensor for each expert: blk.0.ffn_up.7.weight is blk.0.ffn_up_exps.weight[7]. */
static const Tensor *take_lone_experts(Translation *translation, Name name, const Shape *shape)
{
    List experts = {0};
    for (uint64_t i = 0; i < shape->dims[0]; i++) {
        char stem[WORD_BYTES];
        snprintf(stem, sizeof stem, "%.*s.%" PRIu64, name.stem_bytes - (int)strlen("_exps"), name.stem, i);
        const Tensor *expert = take_stored(translation, with_stem(name, stem), &SHAPE(shape->dims[1], shape->dims[2]));
        if (!list_push(&experts, translation->scratch, expert, translation->err))
            return NULL;
    }
    return derived_concatenate(&experts, shape, translation->checkpoint->arena, translation->err);
}

const Tensor *gguf_take_tensor(Translation *translation, const char *text, const Shape *shape)
{
    const Name name = name_at(translation, text);
    if (find(translation, name))
        return take_stored(translation, name, shape);
    unsigned index;
    const Fusion *fusion = find_fusion(translation, name, &index);
    if (fusion)
        return take_part(translation, name, fusion, index, shape);
    const bool has_lone_experts = text_ends_with(text, "_exps.weight") && shape->rank == 3 && shape->dims[0] &&
                                  gguf_find_tensor(translation, "ffn_up.0.weight");
    if (has_lone_experts)
        return take_lone_experts(translation, name, shape);
    return take_stored(translation, name, shape);
}

/* Returns the N of blk.N, or -1. */
static int64_t layer_of(const Tensor *tensor)
{
    if (!text_starts_with(tensor->name, "blk."))
        return -1;
    return strtoll(tensor->name + strlen("blk."), NULL, 10);
}

bool gguf_check_tensors_taken(const Translation *translation, int64_t layers, int64_t predicting)
{
    list_each (const Tensor, tensor, &translation->file->tensors) {
        /* The layers that predict further tokens are not the model's, and an input scale is for activations. */
        const int64_t layer = layer_of(tensor);
        const bool is_predicting = layer >= layers && layer < layers + predicting;
        if (is_predicting || text_ends_with(tensor->name, ".input_scale"))
            continue;
        if (!names_get(&translation->taken, tensor->name))
            return fail(translation->err, "tensor %s has no counterpart in %s", tensor->name,
                        translation->mapping->class_name);
    }
    return true;
}
