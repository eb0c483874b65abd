#include "checkpoint/adapters/install.h"

#include <string.h>

#include "checkpoint/tied_head.h"
#include "tensor/plain.h"

static bool check_all_used(const Merge *merge)
{
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        if (!merge_is_used(merge, tensor))
            return fail_as(merge->err, ERROR_UNSUPPORTED, "tensor %s would go unused, which leaves the merge partial",
                           tensor->name);
    }
    if (!merge->changed.count)
        return fail(merge->err, "it changes no tensor");
    return true;
}

static int compare_substitutions(const void *a, const void *b)
{
    const uint64_t left = ((const Substitution *)a)->tensor->id;
    const uint64_t right = ((const Substitution *)b)->tensor->id;
    if (left == right)
        return 0;
    return left < right ? -1 : 1;
}

/* `results` are sorted. */
static const Substitution *find_result(const List *results, const Tensor *tensor)
{
    size_t low = 0;
    size_t high = results->count;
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

/* Makes a tensor of the new values that stands where `old` did. */
static Tensor *successor_of(const Merge *merge, const Tensor *old, const Tensor *values)
{
    Tensor *new = tensor_keep(values, merge->arena, merge->err);
    if (!new)
        return NULL;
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
        return fail_null_in(merge->err, "tensor %s", old->name);
    return new;
}

/* Sets each of the tensors that the changes reach to its new values. */
static bool replace_all(const Merge *merge, const List *changes, List *tensors)
{
    List results = {0};
    if (!substitute_back(changes, tensors, &results, merge->scratch, merge->arena, merge->err))
        return false;
    list_sort(&results, compare_substitutions);
    for (size_t i = 0; i < tensors->count; i++) {
        const Substitution *result = find_result(&results, tensors->items[i]);
        if (!result)
            continue;
        Tensor *new = successor_of(merge, result->tensor, result->replacement);
        if (!new)
            return false;
        tensors->items[i] = new;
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

/* A file still belongs to the model if the adapter replaces all that it holds. */
static bool set_stored(const Merge *merge, size_t index, Tensor *new)
{
    Model *model = merge->model;
    const Tensor *old = model->tensors.items[index];
    if (new->source != old->source && !list_push(&model->files_without_tensors, &model->arena, old->source, merge->err))
        return false;
    model->tensors.items[index] = new;
    return names_put(&model->by_name, &model->arena, new->name, new, merge->err);
}

/* A vision file's tensors show only in the checkpoint. */
static bool install_stored(const Merge *merge, const List *changes)
{
    Model *model = merge->model;
    List tensors = {0};
    if (!append(&tensors, &model->tensors, merge))
        return false;
    if (model->projector && !append(&tensors, &model->projector->tensors, merge))
        return false;
    if (!replace_all(merge, changes, &tensors))
        return false;
    for (size_t i = 0; i < min_u64(tensors.count, model->tensors.count); i++) {
        if (!set_stored(merge, i, tensors.items[i]))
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
    if (!replace_all(merge, &merge->changes, &tensors))
        return false;
    for (size_t i = 0; i < tensors.count; i++)
        ((CheckpointTensor *)entries->items[i])->tensor = tensors.items[i];
    return true;
}

/* Puts the head among the model's own tensors, in the place of a copy that the checkpoint left out if there is one. */
static const Tensor *store_head(const Merge *merge, Tensor *head)
{
    Model *model = merge->model;
    for (size_t i = 0; i < model->tensors.count; i++) {
        const Tensor *copy = model->tensors.items[i];
        if (strcmp(copy->name, head->name))
            continue;
        head->origins = copy->origins;
        return set_stored(merge, i, head) ? head : NULL;
    }

    Tensor *added = model_add(model, head, merge->err);
    if (added && model->base) {
        /* The tensors that came from the base stay last. */
        void **tensors = model->tensors.items;
        tensors[model->tensors.count - 1] = tensors[model->own_tensors];
        tensors[model->own_tensors] = added;
        model->own_tensors++;
    }
    return added;
}

/* `shared` is the embedding as it was. A head that stays tied needs no tensor, but a stored copy must follow. */
static bool install_implied_head(const Merge *merge, const Tensor *shared, Tensor *head, bool stays_tied)
{
    head->name = tied_head_name(shared->name, merge_config(merge));
    if (stays_tied && !(head->name && names_get(&merge->model->by_name, head->name)))
        return true;
    if (!head->name || shared->is_rearranged || shared->is_recomputed)
        return fail_as(merge->err, ERROR_UNSUPPORTED,
                       "it unties the head from %s, and qfs does not know how this model would store a head",
                       shared->name);
    const Tensor *stored = store_head(merge, head);
    if (!stored)
        return false;
    if (stays_tied || !merge->checkpoint)
        return true;
    return checkpoint_add(merge->checkpoint, merge->tie.head, stored, merge->err);
}

/* Unties the model if the adapter has made its embedding and its head differ. `shared` is the embedding as it was. */
static bool install_tie(const Merge *merge, const Tensor *shared)
{
    const Tie *tie = &merge->tie;
    const Change *of_head = names_get(&merge->changed, tie->head);
    if (!of_head && !names_get(&merge->changed, tie->embedding))
        return true;
    if (!tie->is_head_implied && tied_head_stated(merge_config(merge)) == TIE_UNTIED)
        return true;

    const Tensor *values = tie->is_head_implied && !of_head ? shared : merge_values(merge, tie->head);
    const Tensor *embedding = merge_values(merge, tie->embedding);
    Tensor *head = successor_of(merge, shared, values);
    if (!head)
        return false;
    if (!of_head)
        head->adapted = "untied";
    bool stays_tied = values == embedding;
    if (!stays_tied && !tied_head_is_copy(head, embedding, &stays_tied, merge->err))
        return false;

    if (!stays_tied && (tie->is_head_implied || tied_head_is_configured(merge_config(merge))))
        merge->history->untied_embedding = tie->embedding;
    json_t *config = merge->checkpoint ? merge->checkpoint->config : NULL;
    if (!stays_tied && config && !tied_head_set_tied(config, false, merge->err))
        return false;
    return !tie->is_head_implied || install_implied_head(merge, shared, head, stays_tied);
}

/* The embedding and the head must grow or shrink together, and the config with them. */
static bool resize_vocabulary(const Merge *merge, const Change *resized)
{
    const uint64_t old = resized->values.tensor->shape.dims[0];
    const uint64_t new = resized->values.replacement->shape.dims[0];
    const Checkpoint *checkpoint = merge->checkpoint;
    if (merge->history->is_resized)
        return fail_as(merge->err, ERROR_UNSUPPORTED,
                       "it takes %s to %" PRIu64 " rows, but an earlier adapter has resized it to %" PRIu64,
                       resized->name, new, old);
    merge->history->is_resized = true;
    list_each (const CheckpointTensor, entry, &checkpoint->tensors) {
        if ((is_embedding_name(entry->name) || is_head_name(entry->name)) && entry->tensor->shape.dims[0] != new)
            return fail(merge->err, "it takes %s from %" PRIu64 " to %" PRIu64 " rows, but leaves %s with %" PRIu64,
                        resized->name, old, new, entry->name, entry->tensor->shape.dims[0]);
    }
    json_t *configs[] = {checkpoint->config, json_member(checkpoint->config, "text_config")};
    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        if (json_member(configs[i], "vocab_size") &&
            !json_put(configs[i], "vocab_size", json_integer((json_int_t) new), merge->err))
            return false;
    }
    if (checkpoint->has_adapters_tokenizer || new < old)
        return true;
    return model_warn(merge->model, merge->err, "doubtful_tokenizer",
                      "the adapter adds %" PRIu64 " tokens, but its folder has no tokenizer that knows them",
                      new - old);
}

static bool is_resized(const Change *change)
{
    return change && !shape_equal(&change->values.tensor->shape, &change->values.replacement->shape);
}

static const Change *find_resized(const Merge *merge)
{
    list_each (const Change, change, &merge->changes) {
        if (is_resized(change))
            return change;
    }
    const Change *of_head = merge->tie.head ? names_get(&merge->changed, merge->tie.head) : NULL;
    return is_resized(of_head) ? of_head : NULL;
}

/* A trainer that adapts a tied embedding as one tensor means the head too. */
static bool check_still_tied(const Merge *merge)
{
    const char *name = merge->history->untied_embedding;
    if (!name || merge->tie.embedding || !names_get(&merge->changed, name))
        return true;
    return fail_as(
        merge->err, ERROR_UNSUPPORTED,
        "it changes %s together with the tied head, which an earlier adapter has untied; give this one first", name);
}

/* Notes the checkpoint's tensors that are new since the last call. */
static bool note_unmerged(const Merge *merge)
{
    List *unmerged = &merge->history->unmerged;
    while (unmerged->count < merge->checkpoint->tensors.count) {
        const CheckpointTensor *entry = merge->checkpoint->tensors.items[unmerged->count];
        if (!list_push(unmerged, merge->scratch, entry->tensor, merge->err))
            return false;
    }
    return true;
}

bool merge_install(Merge *merge)
{
    const Tensor *shared = merge->tie.embedding ? merge_find(merge, merge->tie.embedding) : NULL;
    if (!check_all_used(merge) || !check_still_tied(merge))
        return false;
    if (merge->checkpoint && (!note_unmerged(merge) || !install_in_checkpoint(merge)))
        return false;
    if (!merge->checkpoint && !install_stored(merge, &merge->changes))
        return false;
    if (shared && !install_tie(merge, shared))
        return false;
    const Change *resized = find_resized(merge);
    if (!resized || !merge->checkpoint)
        return true;
    return resize_vocabulary(merge, resized);
}

bool merge_carry_back(const Merge *merge)
{
    const List *unmerged = &merge->history->unmerged;
    List changes = {0};
    for (size_t i = 0; i < unmerged->count; i++) {
        const CheckpointTensor *entry = merge->checkpoint->tensors.items[i];
        const Substitution change = {.tensor = unmerged->items[i], .replacement = entry->tensor};
        if (change.tensor == change.replacement)
            continue;
        const Substitution *kept = arena_copy(merge->scratch, &change, sizeof change, merge->err);
        if (!list_push(&changes, merge->scratch, kept, merge->err))
            return false;
    }
    return !changes.count || install_stored(merge, &changes);
}
