#include "checkpoint/checkpoint.h"

#include <string.h>

#include "tensor/derived.h"
#include "tensor/plain.h"

enum { MAX_STACK_NAME_BYTES = 256 }; /* each slice gets a copy */

bool checkpoint_add(Checkpoint *checkpoint, const char *name, const Tensor *tensor, Error *err)
{
    if (!name || !tensor || !tensor_check_readable(tensor, err))
        return false;
    if (names_get(&checkpoint->by_name, name))
        return fail(err, "two tensors would be named %s", name);
    if (checkpoint->tensors.count == LIMIT_TENSORS)
        return fail_as(err, ERROR_LIMIT, "it would be past the limit of %" PRIu64 " tensors", LIMIT_TENSORS);
    const CheckpointTensor named = {.name = name, .tensor = tensor};
    const CheckpointTensor *entry = arena_copy(checkpoint->arena, &named, sizeof named, err);
    return list_push(&checkpoint->tensors, checkpoint->arena, entry, err) &&
           names_put(&checkpoint->by_name, checkpoint->arena, name, entry, err);
}

bool checkpoint_add_slices(Checkpoint *checkpoint, const char *before, const char *after, const Tensor *stack,
                           Error *err)
{
    if (!before || !after)
        return false;
    if (!shape_elements(&stack->shape))
        return fail(err, "tensor %s is empty", stack->name);
    if (strlen(before) > MAX_STACK_NAME_BYTES)
        return fail_as(err, ERROR_LIMIT, "tensor %s: its name is past the limit of %d bytes for stacked experts",
                       stack->name, MAX_STACK_NAME_BYTES);
    if (checkpoint->tensors.count + stack->shape.dims[0] > LIMIT_TENSORS)
        return fail_as(err, ERROR_LIMIT, "tensor %s: its experts are past the limit of %" PRIu64 " tensors",
                       stack->name, LIMIT_TENSORS);
    for (uint64_t index = 0; index < stack->shape.dims[0]; index++) {
        const char *name = arena_printf(checkpoint->arena, err, "%s%" PRIu64 "%s", before, index, after);
        if (!checkpoint_add(checkpoint, name, derived_slice(stack, index, checkpoint->arena, err), err))
            return false;
    }
    return true;
}

bool checkpoint_wants(const Tensor *tensor)
{
    const Array *array = tensor_array(tensor);
    return !array || !array->is_runtime_only;
}

bool checkpoint_add_as_stored(Model *model, Checkpoint *checkpoint, Error *err)
{
    list_each (const Tensor, tensor, &model->tensors) {
        if (checkpoint_wants(tensor) && !checkpoint_add(checkpoint, tensor->name, tensor, err))
            return false;
    }
    return true;
}

bool checkpoint_add_file(Checkpoint *checkpoint, const CheckpointFile *file, Error *err)
{
    if (names_get(&checkpoint->files_by_name, file->name))
        return true;
    const CheckpointFile *copy = arena_copy(checkpoint->arena, file, sizeof *file, err);
    return list_push(&checkpoint->files, checkpoint->arena, copy, err) &&
           names_put(&checkpoint->files_by_name, checkpoint->arena, file->name, copy, err);
}
