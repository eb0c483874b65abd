#include "checkpoint/adapters/install.h"

#include "tensor/plain.h"

static bool check_all_used(const Merge *merge)
{
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        if (!merge_is_used(merge, tensor))
            return fail_as(merge->err, ERROR_UNSUPPORTED, "tensor %s would go unused, which leaves the merge partial",
                           tensor->name);
    }
    return merge->changes.count || fail(merge->err, "it changes no tensor");
}

static int compare_substitutions(const void *a, const void *b)
{
    const uint64_t left = ((const Substitution *)a)->tensor->id, right = ((const Substitution *)b)->tensor->id;
    return left < right ? -1 : left > right;
}

/* `results` are sorted. */
static const Substitution *find_result(const List *results, const Tensor *tensor)
{
    size_t low = 0, high = results->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        const Substitution *result = results->items[middle];
        if (result->tensor == tensor)
            return result;
        if (result->tensor->id < tensor->id)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

/* Sets each of the tensors that the changes reach to its new values. */
static bool replace_all(const Merge *merge, List *tensors)
{
    List results = {0};
    if (!substitute_back(&merge->changes, tensors, &results, merge->scratch, merge->arena, merge->err))
        return false;
    list_sort(&results, compare_substitutions);
    for (size_t i = 0; i < tensors->count; i++) {
        const Tensor *old = tensors->items[i];
        const Substitution *result = find_result(&results, old);
        Tensor *new = result ? tensor_keep(result->replacement, merge->arena, merge->err) : tensors->items[i];
        if (!(tensors->items[i] = new))
            return false;
        if (!result)
            continue;
        new->name = old->name;
        new->adapted = tensor_array(new) ? "replaced" : "merged";
        new->origins = old->origins;
        new->is_rearranged = old->is_rearranged;
        new->is_recomputed = old->is_recomputed;
        if (!tensor_array(new) && shape_equal(&new->shape, &old->shape)) {
            new->encoding = old->encoding;
            new->stored_bytes = old->stored_bytes;
            new->parts = old->parts;
        }
        if (!model_check_working_set(new, merge->err))
            return fail_in(merge->err, "tensor %s", old->name);
    }
    return true;
}

static bool append(List *list, const List *more, const Merge *merge)
{
    list_each (const Tensor, tensor, more) {
        if (!list_push(list, merge->scratch, tensor, merge->err))
            return false;
    }
    return true;
}

/* A vision file's tensors show only in the checkpoint. */
static bool install_stored(const Merge *merge)
{
    Model *model = merge->model;
    List tensors = {0};
    if (!append(&tensors, &model->tensors, merge) ||
        (model->projector && !append(&tensors, &model->projector->tensors, merge)) || !replace_all(merge, &tensors))
        return false;
    for (size_t i = 0; i < min_u64(tensors.count, model->tensors.count); i++) {
        const Tensor *tensor = model->tensors.items[i] = tensors.items[i];
        if (!names_put(&model->by_name, &model->arena, tensor->name, tensor, merge->err))
            return false;
    }
    return true;
}

static bool install_in_checkpoint(const Merge *merge)
{
    const List *entries = &merge->checkpoint->tensors;
    List tensors = {0};
    list_each (const CheckpointTensor, entry, entries) {
        if (!list_push(&tensors, merge->scratch, entry->tensor, merge->err))
            return false;
    }
    if (!replace_all(merge, &tensors))
        return false;
    for (size_t i = 0; i < tensors.count; i++)
        ((CheckpointTensor *)entries->items[i])->tensor = tensors.items[i];
    return true;
}

/* The embedding and the head must grow or shrink together, and the config with them. */
static bool resize_vocabulary(const Merge *merge, const Change *resized)
{
    const uint64_t old = resized->values.tensor->shape.dims[0], new = resized->values.replacement->shape.dims[0];
    const Checkpoint *checkpoint = merge->checkpoint;
    list_each (const CheckpointTensor, entry, &checkpoint->tensors) {
        if ((names_embedding(entry->name) || names_head(entry->name)) && entry->tensor->shape.dims[0] != new)
            return fail(merge->err, "it takes %s from %" PRIu64 " to %" PRIu64 " rows, but leaves %s with %" PRIu64,
                        resized->name, old, new, entry->name, entry->tensor->shape.dims[0]);
    }
    json_t *configs[] = {checkpoint->config, json_member(checkpoint->config, "text_config")};
    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        if (json_member(configs[i], "vocab_size") &&
            !json_put(configs[i], "vocab_size", json_integer((json_int_t) new), merge->err))
            return false;
    }
    return checkpoint->has_adapters_tokenizer || new < old ||
           model_warn(merge->model, merge->err, "doubtful_tokenizer",
                      "the adapter adds %" PRIu64 " tokens, but its folder has no tokenizer that knows them",
                      new - old);
}

bool merge_install(Merge *merge)
{
    if (!check_all_used(merge) || (merge->checkpoint && !install_in_checkpoint(merge)) || !install_stored(merge))
        return false;
    list_each (const Change, change, &merge->changes) {
        if (merge->checkpoint && !shape_equal(&change->values.tensor->shape, &change->values.replacement->shape))
            return resize_vocabulary(merge, change);
    }
    return true;
}
