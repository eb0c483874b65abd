#include "tensor/tensor.h"

#include <assert.h>

Tensor *tensor_keep(const Tensor *description, Arena *arena, Error *err)
{
    Tensor *tensor = arena_copy(arena, description, sizeof *description, err);
    if (!tensor)
        return NULL;
    tensor->granule = max_u64(tensor->granule, 1);
    tensor->id = cache_new_id();
    return tensor;
}

BlobKey tensor_key(const Tensor *tensor, unsigned slot, uint64_t index)
{
    assert(tensor->id);
    return (BlobKey){.owner = tensor->source->open_state->id, .item = tensor->id, .index = index * SLOTS + slot};
}

bool tensor_check_readable(const Tensor *tensor, Error *err)
{
    if (tensor->error)
        return fail_as(err, ERROR_UNSUPPORTED, "tensor %s: %s", tensor->name, tensor->error);
    return true;
}
