#include "tensor/model.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "tensor/decode.h"
#include "tensor/parts.h"
#include "tensor/plain.h"

enum { MAX_WARNINGS_OF_A_KIND = 20 };

static void free_model(void *model)
{
    arena_free(&((Model *)model)->arena);
}

Model *model_create(OpenState *open_state, const Folder *folder, Arena *owner, Error *err)
{
    Model *model = arena_new(owner, Model, err);
    if (!model || !arena_adopt(owner, model, free_model, err))
        return NULL;
    model->arena = arena_within(owner);
    model->open_state = open_state;
    model->folder = folder;
    model->warnings = json_keep(&model->arena, json_array(), err);
    model->metadata = json_keep(&model->arena, json_object(), err);
    return model->warnings && model->metadata ? model : NULL;
}

bool model_check_working_set(const Tensor *tensor, Error *err)
{
    if (tensor->error || !shape_elements(&tensor->shape))
        return true;
    const uint64_t page = min_u64(max_u64(tensor->granule, PAGE_ELEMENTS), shape_elements(&tensor->shape));
    const uint64_t working = size_add(page * sizeof(float), tensor_working_bytes(tensor, page));
    if (working > LIMIT_WORKING_BYTES)
        return fail_as(err, ERROR_LIMIT, "decoding a page of it takes %" PRIu64 " bytes, past the limit of %" PRIu64,
                       working, LIMIT_WORKING_BYTES);
    return true;
}

static bool check_limits(const Model *model, const Tensor *tensor, Error *err)
{
    if (strlen(tensor->name) > LIMIT_NAME_BYTES)
        return fail_as(err, ERROR_LIMIT, "its name is past the limit of %d bytes", LIMIT_NAME_BYTES);
    if (model->tensors.count == LIMIT_TENSORS)
        return fail_as(err, ERROR_LIMIT, "the model is past the limit of %" PRIu64 " tensors", LIMIT_TENSORS);
    if (names_get(&model->by_name, tensor->name))
        return fail(err, "it is a duplicate: another tensor has that name");

    /* A zero does not excuse the other axes: numpy multiplies them. */
    uint64_t extent = 1;
    for (unsigned i = 0; i < tensor->shape.rank; i++)
        extent = size_mul(extent, max_u64(tensor->shape.dims[i], 1));
    if (extent > LIMIT_ELEMENTS)
        return fail_as(err, ERROR_LIMIT, "its shape %s is past the limit of %" PRIu64 " elements",
                       shape_text(&tensor->shape).text, LIMIT_ELEMENTS);
    return model_check_working_set(tensor, err);
}

Tensor *model_add(Model *model, const Tensor *tensor, Error *err)
{
    if (!tensor->name || !tensor->encoding)
        return NULL;
    Tensor *copy = tensor_keep(tensor, &model->arena, err);
    if (!copy)
        return NULL;
    /* The tensor is its own origin, and a plain one's array is its only part. Each list of one points at that field. */
    copy->origins = (List){.items = (void **)&copy->name, .count = 1};
    copy->is_rearranged = false;
    copy->is_recomputed = false;
    if (!copy->parts.count && tensor_array(copy))
        copy->parts = (List){.items = (void **)&copy->layout, .count = 1};

    if (!check_limits(model, copy, err))
        return as_null(fail_in_file(err, "%s: tensor %s", tensor->source->path, tensor->name));
    if (copy->error &&
        !model_warn(model, err, "undecodable_tensor", "%s: tensor %s: %s", copy->source->path, copy->name, copy->error))
        return NULL;
    if (!list_push(&model->tensors, &model->arena, copy, err))
        return NULL;
    if (!names_put(&model->by_name, &model->arena, copy->name, copy, err))
        return NULL;
    return copy;
}

Tensor *model_add_array(Model *model, Array *array, const char *name, Error *err)
{
    Tensor tensor = tensor_from_array(array);
    tensor.name = name;
    array->is_taken = true;
    if (array->type == TYPE_UNKNOWN) {
        tensor.decoder = NULL;
        if (!list_push(&tensor.parts, &model->arena, array, err))
            return NULL;
        tensor.error = arena_printf(&model->arena, err, "qfs cannot decode its dtype, %s", array->unknown_type);
        if (!tensor.error)
            return NULL;
    }
    return model_add(model, &tensor, err);
}

bool model_add_rest(Model *model, Store *store, Error *err)
{
    if (!parts_assign_by_name(&model->by_name, &model->tensors, store, &model->arena, err))
        return false;
    list_each (Array, array, &store->arrays) {
        if (!array->is_taken && !model_add_array(model, array, array->name, err))
            return false;
    }
    if (!list_extend(&model->checksums, &model->arena, &store->checksums, err))
        return false;
    list_each (const char, omission, &store->omissions) {
        if (!model_warn(model, err, "unused_weights", "%s", omission))
            return false;
    }
    if (store->metadata && json_object_update_missing(model->metadata, store->metadata) != 0)
        return fail_memory(err);
    return true;
}

static size_t count_warnings(const Model *model, const char *code)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(model->warnings); i++) {
        const json_t *warning = json_array_get(model->warnings, i);
        if (json_string_is(json_object_get(warning, "code"), code))
            count++;
    }
    return count;
}

bool model_warn(Model *model, Error *err, const char *code, const char *format, ...)
{
    const size_t alike = count_warnings(model, code);
    if (alike > MAX_WARNINGS_OF_A_KIND)
        return true;

    Error message = {.text = "there are more warnings like the ones above"};
    va_list arguments;
    va_start(arguments, format);
    if (alike < MAX_WARNINGS_OF_A_KIND)
        error_set_from(&message, ERROR_DAMAGED, format, arguments);
    va_end(arguments);
    if (!error_is_lasting(&message, err))
        return false;
    AUTO_JSON json_t *warning = json_pack("{ss so}", "code", code, "message", json_printable(message.text));
    for (size_t i = 0; i < json_array_size(model->warnings); i++) {
        if (json_equal(warning, json_array_get(model->warnings, i)))
            return true;
    }
    return json_push(model->warnings, json_incref(warning), err);
}

bool model_has_warning(const Model *model, const char *code)
{
    return count_warnings(model, code) > 0;
}

bool model_withhold_checkpoint(Model *model, Error *err, const char *format, ...)
{
    Error reason;
    va_list arguments;
    va_start(arguments, format);
    error_set_from(&reason, ERROR_DAMAGED, format, arguments);
    va_end(arguments);
    if (model->checkpoint_error)
        return true;
    if (!error_is_lasting(&reason, err))
        return false;
    model->checkpoint_error = arena_printf(&model->arena, err, "%s", reason.text);
    return model->checkpoint_error != NULL;
}

bool model_warn_and_withhold(Model *model, Error *err, const char *code, const char *format, ...)
{
    Error reason;
    va_list arguments;
    va_start(arguments, format);
    error_set_from(&reason, ERROR_DAMAGED, format, arguments);
    va_end(arguments);
    if (!error_is_lasting(&reason, err))
        return false;
    if (!model->flaw)
        model->flaw = arena_printf(&model->arena, err, "%s", reason.text);
    if (!model->flaw)
        return false;
    return model_warn(model, err, code, "%s", reason.text) && model_withhold_checkpoint(model, err, "%s", reason.text);
}
