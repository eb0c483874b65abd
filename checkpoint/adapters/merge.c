#include "checkpoint/adapters/merge.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "architectures/module_names.h"
#include "checkpoint/tied_head.h"
#include "tensor/derived.h"
#include "tensor/plain.h"
#include "tensor/rearranged.h"

typedef struct {
    const Tensor *tensor;
    bool is_used;
} Offered;

bool is_embedding_name(const char *name)
{
    return !fnmatch("?(*.)@(" TOKEN_EMBEDDING_NAMES ").weight", name, FNM_EXTMATCH);
}

bool is_head_name(const char *name)
{
    return !fnmatch("@(?(*.)@(lm_head|embed_out)|output).@(weight|bias)", name, FNM_EXTMATCH);
}

bool merge_start(Merge *merge)
{
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        const Offered *offered = arena_copy(merge->scratch, &(Offered){.tensor = tensor}, sizeof *offered, merge->err);
        if (!offered || !names_put(&merge->offered, merge->scratch, tensor->name, offered, merge->err))
            return false;
    }
    return true;
}

bool merge_is_used(const Merge *merge, const Tensor *tensor)
{
    return ((const Offered *)names_get(&merge->offered, tensor->name))->is_used;
}

const json_t *merge_config(const Merge *merge)
{
    return merge->checkpoint ? merge->checkpoint->config : merge->model->config;
}

bool merge_read_names(Merge *merge, const json_t *settings, const char *key, PatternSet *names)
{
    const json_t *list = json_member(settings, key);
    if (list && !json_is_array(list))
        return json_unexpected(settings, key, "a list of names", merge->err);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = json_string_value(json_array_get(list, i));
        if (!name)
            return json_unexpected(settings, key, "a list of names", merge->err);
        if (!pattern_set_add(names, name, PATTERN_NAME, name, merge->scratch, merge->err))
            return false;
    }
    pattern_set_finish(names);
    return true;
}

const char *merge_name(Merge *merge, const char *stem, const char *suffix)
{
    return stem ? arena_printf(merge->scratch, merge->err, "%s%s", stem, suffix) : NULL;
}

const Tensor *merge_take(Merge *merge, const char *stem, const char *suffix)
{
    Offered *offered = names_get_joined(&merge->offered, stem, suffix);
    if (!offered)
        return NULL;
    offered->is_used = true;
    return offered->tensor;
}

const Tensor *merge_require(Merge *merge, const char *stem, const char *suffix)
{
    const Tensor *tensor = merge_take(merge, stem, suffix);
    if (!tensor)
        return fail_null(merge->err, "tensor %s%s is missing", stem, suffix);
    return tensor_check_floats(tensor, merge->err) ? tensor : NULL;
}

size_t merge_count_names(const Merge *merge)
{
    return merge->checkpoint ? merge->checkpoint->tensors.count : merge->model->tensors.count;
}

const char *merge_name_at(const Merge *merge, size_t index)
{
    if (merge->checkpoint)
        return ((const CheckpointTensor *)merge->checkpoint->tensors.items[index])->name;
    return ((const Tensor *)merge->model->tensors.items[index])->name;
}

static bool is_implied_head(const Merge *merge, const char *name)
{
    return merge->tie.is_head_implied && !strcmp(name, merge->tie.head);
}

const Tensor *merge_find(const Merge *merge, const char *name)
{
    if (is_implied_head(merge, name))
        name = merge->tie.embedding;
    if (!merge->checkpoint)
        return names_get(&merge->model->by_name, name);
    const CheckpointTensor *entry = names_get(&merge->checkpoint->by_name, name);
    return entry ? entry->tensor : NULL;
}

const Tensor *merge_values(const Merge *merge, const char *name)
{
    const Change *change = names_get(&merge->changed, name);
    return change ? change->values.replacement : merge_find(merge, name);
}

Change *merge_change_of(Merge *merge, const char *name, const char *spelled, const Tensor *tensor)
{
    const char *rival = names_get(&merge->modules.claimed, name);
    if (rival)
        return fail_null(merge->err, "%s and %s both change the model's %s", rival, spelled ? spelled : name, name);
    Change *change = names_get(&merge->changed, name);
    if (change && change->spelled && spelled && strcmp(change->spelled, spelled))
        return fail_null(merge->err, "%s and %s are both the model's %s", change->spelled, spelled, name);
    if (change && spelled)
        change->spelled = spelled;
    if (change || !tensor)
        return change;

    const Change start = {.values = {.tensor = tensor, .replacement = tensor}, .name = name, .spelled = spelled};
    change = arena_copy(merge->scratch, &start, sizeof start, merge->err);
    if (!change || !names_put(&merge->changed, merge->scratch, name, change, merge->err))
        return NULL;
    NameTable *bases = &merge->history->bases;
    if (!names_get(bases, name) && !names_put(bases, merge->scratch, name, tensor, merge->err))
        return NULL;
    /* An implied head has no stored values to carry the new ones back to. */
    if (is_implied_head(merge, name))
        return change;
    return list_push(&merge->changes, merge->scratch, change, merge->err) ? change : NULL;
}

Change *merge_change(Merge *merge, const char *name)
{
    return merge_change_of(merge, name, NULL, merge_find(merge, name));
}

/* DoRA at another strength than 1 needs the change apart from the weight. */
static bool keeps_change_apart(const Merge *merge, const Magnitudes *magnitudes)
{
    return magnitudes->lengths && merge->strength != 1;
}

bool merge_begin_addition(Merge *merge, const Change *change, const Magnitudes *magnitudes, double scale,
                          const char *module, Addition *addition)
{
    const Tensor *values = change->values.replacement;
    if (!isfinite((float)scale) || !isfinite((float)merge->strength) || !isfinite((float)(scale * merge->strength)))
        return fail(merge->err, "%s: its scale is %g; expected a finite number", module, scale * merge->strength);
    if (keeps_change_apart(merge, magnitudes)) {
        addition->onto = derived_zeros(values, &values->shape, merge->arena, merge->err);
        addition->scale = (float)scale;
    } else {
        /* An earlier adapter may have changed the same piece of a tensor, and then the two products can be one. */
        addition->onto = rearranged_underlying(values);
        addition->scale = (float)(scale * merge->strength);
    }
    return addition->onto;
}

bool merge_end_addition(Merge *merge, Change *change, const Magnitudes *magnitudes, const Tensor *sum)
{
    const Tensor *values = sum;
    if (keeps_change_apart(merge, magnitudes)) {
        const Tensor *before = rearranged_underlying(change->values.replacement);
        values = derived_toward_magnitudes(before, sum, magnitudes, (float)merge->strength, merge->arena, merge->err);
    } else if (magnitudes->lengths) {
        values = derived_with_magnitudes(sum, magnitudes, merge->arena, merge->err);
    }
    change->values.replacement = values;
    return values;
}

bool merge_add(Merge *merge, Change *change, const Tensor *addend, double scale)
{
    if (!change)
        return false;
    const Shape *shape = &change->values.replacement->shape;
    if (!shape_equal(&addend->shape, shape) || !shape_elements(shape))
        return fail_as(merge->err, ERROR_MISUSE, "tensor %s: its shape is %s, and the model's %s is %s", addend->name,
                       shape_text(&addend->shape).text, change->name, shape_text(shape).text);
    const Magnitudes none = {0};
    Addition addition;
    if (!merge_begin_addition(merge, change, &none, scale, addend->name, &addition))
        return false;
    const Tensor *sum = derived_add(addition.onto, addend, addition.scale, merge->arena, merge->err);
    return merge_end_addition(merge, change, &none, sum);
}

bool update_fits(const Update *update, const Shape *shape)
{
    const Shape *b = &update->b->shape;
    const Shape *a = &update->a->shape;
    if ((b->rank != 2 && b->rank != 3) || a->rank != b->rank || !shape_elements(a) || !shape_elements(b))
        return false;
    const bool is_stack = b->rank == 3;
    const unsigned row_axis = b->rank - 2;
    const unsigned column_axis = b->rank - 1;
    if (b->dims[column_axis] != a->dims[row_axis] || (is_stack && a->dims[0] != b->dims[0]))
        return false;
    const uint64_t rows = b->dims[row_axis];
    const uint64_t columns = a->dims[column_axis];
    Shape product = *b;
    product.dims[row_axis] = update->is_transposed ? columns : rows;
    product.dims[column_axis] = update->is_transposed ? rows : columns;
    /* A convolution's kernels count as rows. */
    const bool is_flattened = !is_stack && !update->is_transposed && shape->rank > 2;
    if (is_flattened)
        return shape->dims[0] == product.dims[0] && shape_elements(shape) == shape_elements(&product);
    return shape_equal(shape, &product);
}

bool merge_update(Merge *merge, Change *change, const Update *update, const char *module)
{
    Arena *arena = merge->arena;
    Error *err = merge->err;
    if (!change || !update->a || !update->b)
        return false;
    const Tensor *values = change->values.replacement;
    const Tensor *left = update->b;
    const Tensor *right = update->a;
    if (!update_fits(update, &values->shape))
        return fail_as(err, ERROR_MISUSE, "%s: its factors, %s times %s, do not fit the model's %s, which is %s",
                       module, shape_text(&left->shape).text, shape_text(&right->shape).text, change->name,
                       shape_text(&values->shape).text);
    const Tensor *magnitude = update->magnitude;
    if (magnitude && (left->shape.rank != 2 || shape_elements(&magnitude->shape) != left->shape.dims[0]))
        return fail(err, "tensor %s: its shape is %s; expected one value for each row of a matrix, here %s",
                    magnitude->name, shape_text(&magnitude->shape).text, shape_text(&left->shape).text);
    if (update->is_transposed) {
        left = derived_transpose(update->a, arena, err);
        right = left ? derived_transpose(update->b, arena, err) : NULL;
    }
    const Magnitudes magnitudes = {.lengths = magnitude, .are_of_columns = update->is_transposed, .kernel = 1};
    Addition addition;
    if (!merge_begin_addition(merge, change, &magnitudes, update->scale, module, &addition))
        return false;
    const Tensor *sum = derived_low_rank(addition.onto, left, right, addition.scale, arena, err);
    return merge_end_addition(merge, change, &magnitudes, sum);
}

static bool was_changed(const Tensor *tensor)
{
    return tensor->adapted && strcmp(tensor->adapted, "untied");
}

bool merge_replace(Merge *merge, Change *change, const Tensor *tensor)
{
    if (!change)
        return false;
    const Tensor *old = change->values.tensor;
    Shape expected = old->shape;
    if (merge->checkpoint && expected.rank && tensor->shape.dims[0] &&
        (is_embedding_name(change->name) || is_head_name(change->name)))
        expected.dims[0] = tensor->shape.dims[0];
    if (change->values.replacement != old)
        return fail(merge->err, "tensor %s: the model's %s would be replaced twice", tensor->name, change->name);
    if (!shape_equal(&tensor->shape, &expected) || tensor_is_integer(tensor) != tensor_is_integer(old))
        return fail_as(merge->err, ERROR_MISUSE,
                       "tensor %s is %s of shape %s, and does not fit the model's %s, %s of shape %s", tensor->name,
                       tensor->encoding, shape_text(&tensor->shape).text, change->name, old->encoding,
                       shape_text(&old->shape).text);
    if (was_changed(old) && !model_warn(merge->model, merge->err, "doubtful_adapter",
                                        "%s replaces %s whole, which undoes an earlier adapter's change to it",
                                        tensor->source->path, change->name))
        return false;
    change->values.replacement = tensor;
    return tensor_check_readable(tensor, merge->err) &&
           names_put(&merge->history->bases, merge->scratch, change->name, tensor, merge->err);
}

bool merge_replace_frozen(Merge *merge, Change *change, const Tensor *tensor)
{
    if (!change || !was_changed(change->values.tensor))
        return merge_replace(merge, change, tensor);
    const Tensor *base = names_get(&merge->history->bases, change->name);
    bool is_copy;
    if (!tied_head_is_copy(tensor, base, &is_copy, merge->err))
        return false;
    if (is_copy)
        return true;
    return fail_as(merge->err, ERROR_UNSUPPORTED,
                   "tensor %s: it was trained on another %s than an earlier adapter, whose change this "
                   "copy would undo",
                   tensor->name, change->name);
}
