#include "formats/leftovers.h"

#include <string.h>

#include "base/scope.h"
#include "base/text.h"

#define ANY_TYPE (~(TypeSet)0)
#define INTEGER_CODES (TYPE_BIT(TYPE_U64) - TYPE_BIT(TYPE_U8)) /* 64-bit integers are indices */
#define CODES (INTEGER_CODES | (TYPE_BIT(TYPE_E8M0) - TYPE_BIT(TYPE_E4M3)) | TYPE_BIT(TYPE_UNKNOWN))

/* An array that gives a quantization away. */
typedef struct {
    const char *ending; /* of its name: whole words, unless it starts with '_' or '.' */
    TypeSet types;
    const char *sibling; /* if set, the name must also exist with this ending */
    const char *family;
} Telltale;

/* The first row that fits names the family. */
static const Telltale telltales[] = {
    {"qweight", ANY_TYPE, "wscales", "Nunchaku"},
    {"qweight", ANY_TYPE, NULL, "GPTQ or AWQ"},
    {"qzeros", ANY_TYPE, NULL, "GPTQ or AWQ"},
    {"B", INTEGER_CODES, "s", "Marlin"},
    {"B_24", INTEGER_CODES, NULL, "Marlin"},
    {"weight", TYPE_BIT(TYPE_U32), "scales", "MLX"},
    {"weight_packed", ANY_TYPE, NULL, "compressed-tensors"},
    {"compressed", ANY_TYPE, "bitmask", "sparse compressed-tensors"},
    {"_scale_inv", ANY_TYPE, NULL, "FP8"},
    {"bitsandbytes__nf4", ANY_TYPE, NULL, "bitsandbytes"},
    {"bitsandbytes__fp4", ANY_TYPE, NULL, "bitsandbytes"},
    {"quant_state", ANY_TYPE, NULL, "bitsandbytes"},
    {"absmax", ANY_TYPE, "quant_map", "bitsandbytes"},
    {"SCB", ANY_TYPE, NULL, "bitsandbytes"},
    {"_blocks", TYPE_BIT(TYPE_U8), "_scales", "MXFP4"},
    {"blocks", TYPE_BIT(TYPE_U8), "scales", "MXFP4"},
    {"indices", ANY_TYPE, "centroids.weight", "VPTQ"},
    {"q_weight", INTEGER_CODES, NULL, "EXL2"},
    {"trellis", INTEGER_CODES, NULL, "EXL3 or QTIP"},
    {"codes", INTEGER_CODES, "codebooks", "AQLM"},
    {"Qidxs", ANY_TYPE, NULL, "QuIP#"},
    {"W_q", ANY_TYPE, "nbits", "HQQ"},
    {"W_q", ANY_TYPE, "scale", "HQQ"},
    {"W_q", INTEGER_CODES, NULL, "HQQ"},
    {"weight_scale_2", ANY_TYPE, NULL, "ModelOpt"},
    {"scale_weight", ANY_TYPE, "weight", "ComfyUI"},
    {"comfy_quant", ANY_TYPE, NULL, "ComfyUI"},
    {"_qdata", CODES, NULL, "torchao"},
    {"qdata", CODES, NULL, "torchao"},
    {"weight:qdata", CODES, NULL, "torchao"},
    {"._data", CODES, NULL, "quanto"},
};

/* Scales that a module can have beside a weight that they do not apply to. */
static const char *const unrelated_scales[] = {
    "k_scale", "v_scale", "q_scale", "kv_scale", "prob_scale", "logit_scale", "layer_scale",
};

static bool has_ending(const char *name, const char *ending)
{
    if (!text_ends_with(name, ending))
        return false;
    const size_t start = strlen(name) - strlen(ending);
    return ending[0] == '_' || ending[0] == '.' || start == 0 || name[start - 1] == '.';
}

/* Sets `*found` to the array whose name is the first `length` bytes of this one's and then `ending`, or to NULL. */
static bool find_relative(const Store *store, const Array *array, size_t length, const char *ending,
                          const Array **found, Error *err)
{
    AUTO_FREE char *prefix = strndup(array->name, length);
    *found = prefix ? store_find(store, prefix, ending) : NULL;
    return prefix || fail_memory(err);
}

static bool refuse_telltale(const Store *store, const Array *array, Error *err)
{
    for (const Telltale *sign = telltales; sign < telltales + COUNT_OF(telltales); sign++) {
        if (!(sign->types & TYPE_BIT(array->type)) || !has_ending(array->name, sign->ending))
            continue;
        const Array *sibling = NULL;
        const size_t stem = strlen(array->name) - strlen(sign->ending);
        if (sign->sibling && !find_relative(store, array, stem, sign->sibling, &sibling, err))
            return false;
        if (sibling || !sign->sibling)
            return array_fail_as(
                array, err, ERROR_UNSUPPORTED,
                "it looks like part of a weight quantized with %s, but no config describes it in a form "
                "that qfs reads; expected a dense tensor",
                sign->family);
    }
    return true;
}

/* A scale S belongs to X if it is named X.S or X_S, or if X is the weight of its module. */
static bool refuse_scaled_codes(const Store *store, const Array *scale, Error *err)
{
    const char *dot = strrchr(scale->name, '.'), *leaf = dot ? dot + 1 : scale->name, *word = strstr(leaf, "scal");
    if (!word)
        return true;
    for (size_t i = 0; i < COUNT_OF(unrelated_scales); i++) {
        if (!strcmp(leaf, unrelated_scales[i]))
            return true;
    }
    const struct {
        const char *cut, *ending;
    } owners[] = {{leaf, "weight"}, {dot ? dot : leaf, ""}, {word > leaf ? word - 1 : leaf, ""}};
    for (size_t i = 0; i < COUNT_OF(owners); i++) {
        const Array *codes;
        if (!find_relative(store, scale, (size_t)(owners[i].cut - scale->name), owners[i].ending, &codes, err))
            return false;
        if (codes && !codes->is_taken && CODES & TYPE_BIT(codes->type))
            return array_fail_as(codes, err, ERROR_UNSUPPORTED,
                                 "it looks quantized, with the scale %s, but no config describes it in a form that qfs "
                                 "reads; expected a dense tensor",
                                 scale->name);
    }
    return true;
}

bool leftovers_refuse(const Store *store, Error *err)
{
    /* Two passes, since a family's name is the more useful message. */
    list_each (const Array, array, &store->arrays) {
        if (!array->is_taken && !refuse_telltale(store, array, err))
            return false;
    }
    list_each (const Array, array, &store->arrays) {
        if (!array->is_taken && !refuse_scaled_codes(store, array, err))
            return false;
    }
    return true;
}
