/* A Hugging Face folder: shards of arrays, and a config that may declare a scheme. That scheme takes its modules
 * first, those that describe themselves take theirs, and what is left must be dense. */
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
    for (const Scheme *const *scheme = schemes; *scheme && !declared->scheme && !declared->settings; scheme++)
        declared->scheme = scheme_shows_itself(*scheme, store) ? *scheme : NULL;
    if (!declared->scheme && !declared->settings && plain_fp8_is_in(store))
        declared->scheme = &plain_fp8_scheme;
    location->finding = declared;
    location->format_name = declared->scheme       ? declared->scheme->name
                            : location->is_pickled ? "pytorch"
                                                   : "safetensors";
    return PROBE_YES;
}

static bool take_modules(Model *model, Store *store, const Declaration *declared, Error *err)
{
    const Quantized quantized = {declared->scheme, model, store, declared->settings, declared->file, err};
    if (!quantized_review(&quantized, declared->settings) || !declared->scheme->take(&quantized))
        return false;
    for (const Scheme *const *scheme = schemes; *scheme; scheme++) {
        if (*scheme != declared->scheme && scheme_shows_itself(*scheme, store) &&
            !(*scheme)->take(&(Quantized){*scheme, model, store, .err = err}))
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
    return take_modules(model, store, declared, err) && leftovers_refuse(store, err) &&
           refuse_lone_codes(store, declared->scheme->code_types, err) && unknown_parts_review(model, store, err) &&
           model_add_rest(model, store, err);
}

static bool add_dense(Model *model, const Location *location, Error *err)
{
    Store *store = location->store;
    return declaration_refuse_any(location, store, err) && leftovers_refuse(store, err) &&
           model_add_rest(model, store, err);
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
    return !folder_has(model->folder, manifest) ||
           model_warn_and_withhold(model, err, "transformed_weights",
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
    /* That scheme holds only where nothing declares another. */
    if (declared->scheme == &plain_fp8_scheme && !declaration_refuse_any(location, store, err))
        return false;
    if (!(declared->scheme ? add_quantized(model, store, declared, err) : add_dense(model, location, err)))
        return false;
    if (was_saved_by_mlx(store))
        model->dialect = DIALECT_MLX;
    return check_integer_weights(model, err) && check_rotation(model, err);
}

const Format hugging_face_format = {
    .probe = probe, .open = open_folder, .endings = {".safetensors", ".safetensors.index.json"}};
