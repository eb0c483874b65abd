#include "formats/schemes/common/leftovers.h"

#include <stdio.h>
#include <string.h>

#include "base/scope.h"
#include "base/text.h"
#include "formats/schemes/schemes.h"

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
    if (!prefix)
        return fail_memory(err);
    *found = store_find(store, prefix, ending);
    return true;
}

/* A sign with a sibling tells more than one without. */
typedef enum { FIT_NONE, FIT_ALONE, FIT_WITH_SIBLING } Fit;

static bool fit_signs(const Scheme *scheme, const Store *store, const Array *array, Fit *fit, Error *err)
{
    *fit = FIT_NONE;
    for (const Sign *sign = scheme->signs; sign < scheme->signs + MAX_SIGNS && sign->ending; sign++) {
        if (!(sign->types & TYPE_BIT(array->type)) || !has_ending(array->name, sign->ending))
            continue;
        const Array *sibling = NULL;
        const size_t stem = strlen(array->name) - strlen(sign->ending);
        if (sign->sibling && !find_relative(store, array, stem, sign->sibling, &sibling, err))
            return false;
        if (sibling)
            *fit = FIT_WITH_SIBLING;
        else if (!sign->sibling && *fit == FIT_NONE)
            *fit = FIT_ALONE;
    }
    return true;
}

/* Fails if the array is a sign of a scheme. The message names all the schemes that fit it best. */
static bool refuse_signs(const Store *store, const Array *array, Error *err)
{
    char titles[256];
    Fit best = FIT_NONE;
    Fit fit;
    for (const Scheme *const *scheme = schemes; *scheme; scheme++) {
        if (!fit_signs(*scheme, store, array, &fit, err))
            return false;
        if (fit == FIT_NONE || fit < best)
            continue;
        const size_t kept = fit == best ? strlen(titles) : 0;
        snprintf(titles + kept, sizeof titles - kept, "%s%s", kept ? " or " : "", (*scheme)->title);
        best = fit;
    }
    if (best == FIT_NONE)
        return true;
    return array_fail_as(array, err, ERROR_UNSUPPORTED,
                         "it looks like part of a weight quantized with %s, but no config describes it in a "
                         "form that qfs reads; expected a dense tensor",
                         titles);
}

/* A scale S belongs to X if it is named X.S or X_S, or if X is the weight of its module. */
static bool refuse_scaled_codes(const Store *store, const Array *scale, Error *err)
{
    const char *dot = strrchr(scale->name, '.');
    const char *leaf = dot ? dot + 1 : scale->name;
    const char *word = strstr(leaf, "scal");
    if (!word)
        return true;
    for (size_t i = 0; i < COUNT_OF(unrelated_scales); i++) {
        if (!strcmp(leaf, unrelated_scales[i]))
            return true;
    }
    const struct {
        const char *cut, *ending;
    } owners[] = {
        {.cut = leaf, .ending = "weight"},
        {.cut = dot ? dot : leaf, .ending = ""},
        {.cut = word > leaf ? word - 1 : leaf, .ending = ""},
    };
    for (size_t i = 0; i < COUNT_OF(owners); i++) {
        const Array *codes = NULL;
        if (!find_relative(store, scale, (size_t)(owners[i].cut - scale->name), owners[i].ending, &codes, err))
            return false;
        if (codes && !codes->is_taken && TYPES_CODES & TYPE_BIT(codes->type))
            return array_fail_as(codes, err, ERROR_UNSUPPORTED,
                                 "it looks quantized, with the scale %s, but no config describes it in a form that qfs "
                                 "reads; expected a dense tensor",
                                 scale->name);
    }
    return true;
}

bool leftovers_refuse(const Store *store, Error *err)
{
    /* Signs are checked first, since a message that names the scheme is more useful. */
    list_each (const Array, array, &store->arrays) {
        if (!array->is_taken && !refuse_signs(store, array, err))
            return false;
    }
    list_each (const Array, array, &store->arrays) {
        if (!array->is_taken && !refuse_scaled_codes(store, array, err))
            return false;
    }
    return true;
}
