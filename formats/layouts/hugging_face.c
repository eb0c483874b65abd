/* A Hugging Face folder: shards of arrays, and a config that may declare a scheme. That scheme takes its modules
 * first, then the schemes that their arrays give away take theirs, and what is left must be dense. */
#include <fnmatch.h>

#include "base/text.h"
#include "formats/discovery/declaration.h"
#include "formats/format.h"
#include "formats/schemes/common/leftovers.h"
#include "formats/schemes/common/quantized.h"
#include "formats/schemes/common/unknown_parts.h"
#include "formats/schemes/plain_fp8.h"
#include "formats/schemes/schemes.h"
#include "tensor/plain.h"

/* Finds the scheme of a model that declares none, from its arrays. Returns NULL for a dense model. */
static const Scheme *detect_scheme(const Store *store)
{
    for (const Scheme *const *scheme = schemes; *scheme; scheme++) {
        if (scheme_describes_itself(*scheme, store))
            return *scheme;
    }
    return plain_fp8_is_in(store) ? &plain_fp8_scheme : NULL;
}

static Probe probe(Location *location, Error *err)
{
    json_t *config;
    Store *store;
    if (!location_config(location, &config, err) || !location_store(location, &store, err))
        return PROBE_FAILED;
    if (!store)
        return PROBE_NO;
    Declaration *declared = arena_new(location->arena, Declaration, err);
    if (!declared || !declaration_find(location, store, declared, err))
        return PROBE_FAILED;
    if (!declared->scheme && !declared->settings)
        declared->scheme = detect_scheme(store);
    location->finding = declared;
    if (declared->scheme)
        location->format_name = declared->scheme->name;
    else
        location->format_name = location->is_pickled ? "pytorch" : "safetensors";
    return PROBE_YES;
}

static bool take_modules(Model *model, Store *store, const Declaration *declared, Error *err)
{
    const Quantized quantized = {
        .scheme = declared->scheme,
        .model = model,
        .store = store,
        .settings = declared->settings,
        .file = declared->file,
        .err = err,
    };
    if (!quantized_review(&quantized, declared->settings) || !declared->scheme->take(&quantized))
        return false;
    for (const Scheme *const *scheme = schemes; *scheme; scheme++) {
        if (*scheme == declared->scheme || !scheme_describes_itself(*scheme, store))
            continue;
        const Quantized undeclared = {.scheme = *scheme, .model = model, .store = store, .err = err};
        if (!(*scheme)->take(&undeclared))
            return false;
    }
    return true;
}

static bool refuse_lone_codes(const Store *store, TypeSet code_types, Error *err)
{
    list_each (const Array, array, &store->arrays) {
        /* Masks and index tables are integer matrices too. */
        const bool is_codes = code_types & TYPE_BIT(array->type) &&
                              (!type_is_integer(array->type) || text_ends_with(array->name, "weight"));
        if (!array->is_taken && is_codes && array->shape.rank >= 2)
            return array_fail(array, err, "it holds %s codes, but their scales are missing",
                              element_traits[array->type].name);
    }
    return true;
}

static bool add_quantized(Model *model, Store *store, const Declaration *declared, Error *err)
{
    model->dialect = DIALECT_LINEAR;
    if (!take_modules(model, store, declared, err))
        return false;
    if (!leftovers_refuse(store, err) || !refuse_lone_codes(store, declared->scheme->code_types, err))
        return false;
    return unknown_parts_review(model, store, err) && model_add_rest(model, store, err);
}

static bool add_dense(Model *model, const Location *location, Error *err)
{
    Store *store = location->store;
    if (!declaration_refuse_any(location, store, err))
        return false;
    return leftovers_refuse(store, err) && model_add_rest(model, store, err);
}

/* Stacks of experts, attention's joined projections and recurrent layers keep their weights under other names. */
static bool is_named_as_weight(const char *name)
{
    return !fnmatch("@(*weight|*weights|*_proj|*.kernel|*.@(w[1-3]|v1|wi|wo)|*weight_@([ih][hr]_l*|[ih]h|v|orig))",
                    name, FNM_EXTMATCH);
}

/* No dense layer has a weight of small integers, and a loader would cast them to floats as they are. */
static bool check_integer_weights(Model *model, Error *err)
{
    list_each (const Tensor, tensor, &model->tensors) {
        const Array *array = tensor_array(tensor);
        const bool is_codes = array && TYPES_INTEGER_CODES & TYPE_BIT(array->type) && array->shape.rank >= 2;
        if (is_codes && is_named_as_weight(tensor->name))
            return model_warn_and_withhold(
                model, err, "unknown_codes",
                "%s: tensor %s holds %s codes, which are shown as stored, since nothing says "
                "how they become weights",
                tensor->source->path, tensor->name, tensor->encoding);
    }
    return true;
}

static bool check_rotation(Model *model, Error *err)
{
    static const char manifest[] = "hadamard_packing.json";
    if (!folder_has(model->folder, manifest))
        return true;
    return model_warn_and_withhold(model, err, "transformed_weights",
                                   "%s says that the weights were rotated, and they are shown still rotated", manifest);
}

/* mlx-lm renames and re-lays tensors even when it quantizes none, and then this mark is the only sign of it. */
static bool was_saved_by_mlx(const Store *store)
{
    list_each (const json_t, metadata, &store->every_metadata) {
        if (json_string_is(json_member(metadata, "format"), "mlx"))
            return true;
    }
    return false;
}

static bool open_folder(Model *model, Location *location, const Variant *variant, Error *err)
{
    (void)variant;
    const Declaration *declared = location->finding;
    Store *store = location->store;
    /* Plain FP8 is only a guess from the dtypes, so it must not hide a declared scheme. */
    if (declared->scheme == &plain_fp8_scheme && !declaration_refuse_any(location, store, err))
        return false;
    const bool is_added =
        declared->scheme ? add_quantized(model, store, declared, err) : add_dense(model, location, err);
    if (!is_added)
        return false;
    if (was_saved_by_mlx(store))
        model->dialect = DIALECT_MLX;
    return check_integer_weights(model, err) && check_rotation(model, err);
}

const Format hugging_face_format = {
    .probe = probe, .open = open_folder, .endings = {".safetensors", ".safetensors.index.json"}};
