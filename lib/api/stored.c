/* The public functions for a tensor's stored parts. */
#include <inttypes.h>

#include "lib/api/call.h"
#include "lib/api/model.h"
#include "lib/file.h"
#include "lib/listing.h"
#include "tensor/parts.h"
#include "tensor/plain.h"

struct qfs_part {
    const char *name;
    const Tensor *values;
    File file;
};

static void *make_parts(qfs_model *model, const void *tensor, Arena *arena, Error *err)
{
    (void)model;
    AUTO_ARENA Arena scratch = {0};
    List shown = {0};
    List *handles = arena_new(arena, List, err);
    if (!handles)
        return NULL;
    Extents *extents = arena_new(arena, Extents, err);
    if (!extents || !parts_show(tensor, &shown, &scratch, err))
        return NULL;
    list_each (const ShownPart, part, &shown) {
        const uint64_t start = extents->bytes;
        qfs_part handle = {
            .name = listing_file_name(part->name, 0, arena, err),
            .values = parts_as_tensor(part, arena, err),
        };
        if (!handle.name || !handle.values)
            return NULL;
        if (!extents_add_tensor(extents, handle.values, tensor_array(handle.values)->type, arena, err))
            return NULL;
        handle.file = extents_since(extents, start);
        if (!list_push(handles, arena, arena_copy(arena, &handle, sizeof handle, err), err))
            return NULL;
    }
    return handles;
}

const qfs_part *const *qfs_tensor_parts(const qfs_tensor *tensor, size_t *count, qfs_error *error)
{
    static const qfs_part *const none[1];
    Call call;
    call_begin(&call);
    const List *handles =
        model_once(tensor->model, &((qfs_tensor *)tensor)->stored, make_parts, tensor->tensor, &call.err);
    *count = handles ? handles->count : 0;
    if (!call_end(&call, handles, error))
        return NULL;
    return *count ? (const qfs_part *const *)handles->items : none;
}

const char *qfs_part_name(const qfs_part *part)
{
    return part->name;
}

const char *qfs_part_encoding(const qfs_part *part)
{
    return part->values->encoding;
}

size_t qfs_part_rank(const qfs_part *part)
{
    return part->values->shape.rank;
}

const uint64_t *qfs_part_shape(const qfs_part *part)
{
    return part->values->shape.dims;
}

uint64_t qfs_part_size(const qfs_part *part)
{
    return part->file.size;
}

static bool read_part(const qfs_part *part, uint64_t offset, size_t size, void *out, Error *err)
{
    if (size_add(offset, size) > part->file.size)
        return fail_as(err, ERROR_MISUSE, "%s has %" PRIu64 " bytes; %zu were asked for, from %" PRIu64, part->name,
                       part->file.size, size, offset);
    return file_decode(&part->file, offset, size, out, err);
}

bool qfs_part_read(const qfs_part *part, uint64_t offset, size_t size, void *out, qfs_error *error)
{
    Call call;
    call_begin(&call);
    return call_end(&call, read_part(part, offset, size, out, &call.err), error);
}
