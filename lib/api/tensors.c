/* The public functions for tensors. */
#include <string.h>

#include "base/text.h"
#include "lib/api/model.h"
#include "lib/listing.h"
#include "lib/read.h"
#include "tensor/plain.h"

typedef struct {
    const qfs_tensor **handles;
    size_t count;
    NameTable by_name;
} TensorIndex;

static void *make_index(qfs_model *model, const void *names, Arena *arena, Error *err)
{
    const bool is_stored = *(const qfs_names *)names == QFS_NAMES_STORED;
    List listing = {0};
    const Model *top = model->catalog->top;
    const bool is_listed =
        is_stored ? listing_make(top, &listing, arena, err) : listing_of_checkpoint(top, &listing, arena, err);
    if (!is_listed)
        return NULL;
    TensorIndex index = {.handles = arena_array(arena, listing.count, sizeof *index.handles, err)};
    if (!index.handles)
        return NULL;
    qfs_tensor *handle = arena_array(arena, listing.count, sizeof *handle, err);
    if (!handle)
        return NULL;
    list_each (const ListedTensor, listed, &listing) {
        handle->model = model;
        handle->tensor = listed->tensor;
        handle->name = text_to_bytes(arena, listed->name, &handle->name_size, err);
        if (!handle->name || !names_put(&index.by_name, arena, listed->name, handle, err))
            return NULL;
        index.handles[index.count++] = handle++;
    }
    return arena_copy(arena, &index, sizeof index, err);
}

static const TensorIndex *index_of(qfs_model *model, qfs_names names, Error *err)
{
    if (names != QFS_NAMES_STORED && names != QFS_NAMES_CHECKPOINT)
        return as_null(fail_as(err, ERROR_MISUSE, "%d is no qfs_names", names));
    if (names == QFS_NAMES_CHECKPOINT && !model_require_checkpoint(model, err))
        return NULL;
    const ModelPart part = names == QFS_NAMES_STORED ? PART_STORED : PART_CHECKPOINT;
    return model_once(model, &model->parts[part], make_index, &names, err);
}

const qfs_tensor *const *qfs_tensors(qfs_model *model, qfs_names names, size_t *count, qfs_error *error)
{
    Call call;
    call_begin(&call);
    const TensorIndex *index = index_of(model, names, &call.err);
    *count = index ? index->count : 0;
    call_end(&call, index, error);
    return index ? index->handles : NULL;
}

static const qfs_tensor *find(qfs_model *model, qfs_names names, const char *name, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const TensorIndex *index = index_of(model, names, err);
    if (!index)
        return NULL;
    const char *text = text_from_bytes(&scratch, name, strlen(name), err);
    if (!text)
        return NULL;
    const qfs_tensor *tensor = names_get(&index->by_name, text);
    if (!tensor)
        error_set(err, ERROR_NOT_FOUND, "there is no tensor %s", text);
    return tensor;
}

const qfs_tensor *qfs_find_tensor(qfs_model *model, qfs_names names, const char *name, qfs_error *error)
{
    Call call;
    call_begin(&call);
    const qfs_tensor *tensor = find(model, names, name, &call.err);
    call_end(&call, tensor, error);
    return tensor;
}

const char *qfs_tensor_name(const qfs_tensor *tensor)
{
    return tensor->name;
}

size_t qfs_tensor_name_size(const qfs_tensor *tensor)
{
    return tensor->name_size;
}

size_t qfs_tensor_rank(const qfs_tensor *tensor)
{
    return tensor->tensor->shape.rank;
}

const uint64_t *qfs_tensor_shape(const qfs_tensor *tensor)
{
    return tensor->tensor->shape.dims;
}

uint64_t qfs_tensor_elements(const qfs_tensor *tensor)
{
    return shape_elements(&tensor->tensor->shape);
}

const char *qfs_tensor_encoding(const qfs_tensor *tensor)
{
    return tensor->tensor->encoding;
}

uint64_t qfs_tensor_stored_bytes(const qfs_tensor *tensor)
{
    return tensor->tensor->stored_bytes;
}

qfs_dtype qfs_tensor_dtype(const qfs_tensor *tensor)
{
    return dtype_of_type(tensor_type_in_view(tensor->tensor, TYPE_F32));
}

uint64_t qfs_tensor_granule(const qfs_tensor *tensor)
{
    return tensor->tensor->granule;
}

static bool check_read(const Tensor *tensor, ElementType type, uint64_t first, uint64_t count, const void *out,
                       Error *err)
{
    const bool is_possible_type = tensor_is_integer(tensor) ? type == tensor_array(tensor)->type : type <= TYPE_F64;
    if (!is_possible_type)
        return fail_as(err, ERROR_MISUSE, "it is %s, and cannot be read as %s", tensor->encoding,
                       element_traits[type].encoding);
    const uint64_t elements = shape_elements(&tensor->shape);
    if (size_add(first, count) > elements)
        return fail_as(err, ERROR_MISUSE, "it has %" PRIu64 " elements; %" PRIu64 " were asked for, from %" PRIu64,
                       elements, count, first);
    if (count && (!out || (uintptr_t)out % element_traits[type].bytes))
        return fail_as(err, ERROR_MISUSE, "the output is %s", out ? "not aligned for its dtype" : "NULL");
    return true;
}

/* Goes backwards, since each double covers floats that come later. */
static void widen_in_place(uint8_t *values, uint64_t count)
{
    for (uint64_t left = count; left > 0; left--) {
        const uint64_t i = left - 1;
        float narrow;
        memcpy(&narrow, values + i * sizeof narrow, sizeof narrow);
        const double wide = narrow;
        memcpy(values + i * sizeof wide, &wide, sizeof wide);
    }
}

static bool read_values(const qfs_tensor *handle, ElementType type, uint64_t first, uint64_t count, void *out,
                        uint64_t *overflows, Error *err)
{
    if (!check_read(handle->tensor, type, first, count, out, err))
        return fail_in(err, "tensor %s", handle->name);
    const ElementType decoded = type == TYPE_F64 ? tensor_exact_type(handle->tensor) : type;
    if (!tensor_read(handle->tensor, decoded, first, count, out, overflows, err))
        return false;
    if (decoded != type)
        widen_in_place(out, count);
    return true;
}

bool qfs_read_checked(const qfs_tensor *tensor, qfs_dtype dtype, uint64_t first, uint64_t count, void *out,
                      uint64_t *overflows, qfs_error *error)
{
    Call call;
    call_begin(&call);
    return call_end(&call, read_values(tensor, type_of_dtype(dtype), first, count, out, overflows, &call.err), error);
}

bool qfs_read(const qfs_tensor *tensor, qfs_dtype dtype, uint64_t first, uint64_t count, void *out, qfs_error *error)
{
    return qfs_read_checked(tensor, dtype, first, count, out, NULL, error);
}
