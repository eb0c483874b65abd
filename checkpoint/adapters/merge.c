#include "checkpoint/adapters/merge.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "architectures/module_names.h"
#include "architectures/registry.h"
#include "base/text.h"
#include "tensor/derived.h"
#include "tensor/plain.h"

typedef struct {
    const Tensor *tensor;
    bool is_used;
} Offered;

/* An adapter names modules as they were loaded, which is not always as they are in the files. Tried in order. */
static const struct {
    const char *from, *to;
} prefixes[] =
    {
        {"", ""},
        {"model.language_model.", "language_model.model."},
        {"model.language_model.", "model."},
        {"language_model.model.", "model.language_model."},
        {"model.", "model.language_model."},
        {"model.", "language_model.model."},
        {"model.", "backbone."},
        {"lm_head.", "language_model.lm_head."},
        {"visual.", "model.visual."},
        {"model.vision_tower.", "vision_tower.vision_model."},
        {NULL, ""}, /* the first component, whatever it is */
},
  infixes[] = {{"", ""}, {".mlp.", ".block_sparse_moe."}};

bool names_embedding(const char *name)
{
    return !fnmatch("?(*.)@(" TOKEN_EMBEDDING_NAMES ").weight", name, FNM_EXTMATCH);
}

bool names_head(const char *name)
{
    return !fnmatch("@(?(*.)@(lm_head|embed_out)|output).@(weight|bias)", name, FNM_EXTMATCH);
}

bool merge_start(Merge *merge)
{
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        const Offered *offered = arena_copy(merge->scratch, &(Offered){tensor}, sizeof *offered, merge->err);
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
    if (offered)
        offered->is_used = true;
    return offered ? offered->tensor : NULL;
}

const Tensor *merge_require(Merge *merge, const char *stem, const char *suffix)
{
    const Tensor *tensor = merge_take(merge, stem, suffix);
    if (!tensor)
        return fail_null(merge->err, "tensor %s%s is missing", stem, suffix);
    return tensor_check_floats(tensor, merge->err) ? tensor : NULL;
}

const Tensor *merge_find(const Merge *merge, const char *name)
{
    if (!merge->checkpoint)
        return names_get(&merge->model->by_name, name);
    const CheckpointTensor *entry = names_get(&merge->checkpoint->by_name, name);
    return entry ? entry->tensor : NULL;
}

/* Sets `*name` to the model's for what the adapter spells so, or to NULL. */
static bool resolve(Merge *merge, const char *spelled, const char **name)
{
    const size_t tries = merge->adapter->has_foreign_names ? 1 : COUNT_OF(prefixes);
    for (size_t i = 0; i < tries; i++) {
        const char *from = prefixes[i].from, *dot = strchr(spelled, '.');
        if (from ? !text_starts_with(spelled, from) : !dot)
            continue;
        const char *rest = from ? spelled + strlen(from) : dot + 1;
        for (size_t j = 0; j < COUNT_OF(infixes); j++) {
            const char *found = strstr(rest, infixes[j].from);
            if (!found)
                continue;
            *name = arena_printf(merge->scratch, merge->err, "%s%.*s%s%s", prefixes[i].to, (int)(found - rest), rest,
                                 infixes[j].to, found + strlen(infixes[j].from));
            if (!*name || merge_find(merge, *name))
                return *name;
        }
    }
    *name = NULL;
    return true;
}

static Change *change_of(Merge *merge, const char *name, const char *spelled, const Tensor *tensor)
{
    Change *change = names_get(&merge->changed, name);
    if (change && strcmp(change->spelled, spelled))
        return fail_null(merge->err, "%s and %s are both the model's %s", change->spelled, spelled, name);
    if (change || !tensor)
        return change;
    change = arena_copy(merge->scratch, &(Change){{tensor, tensor}, name, spelled}, sizeof *change, merge->err);
    return list_push(&merge->changes, merge->scratch, change, merge->err) &&
                   names_put(&merge->changed, merge->scratch, name, change, merge->err)
               ? change
               : NULL;
}

Change *merge_target(Merge *merge, const char *spelled)
{
    const char *name;
    if (!spelled || !resolve(merge, spelled, &name))
        return NULL;
    return name ? change_of(merge, name, spelled, merge_find(merge, name))
                : as_null(fail_as(merge->err, ERROR_MISUSE, "it changes %s, which the model does not have", spelled));
}

/* Lists the numbered experts' projections under these names, which leaves `parts` empty if the model has none. */
static bool list_experts(Merge *merge, const char *module, const char *const *projections, unsigned count, List *parts)
{
    for (size_t i = 0;; i++) {
        const char *name = arena_printf(merge->scratch, merge->err, "%s.%zu.%s.weight", module, i / count,
                                        projections[i % count]),
                   *spelled = name;
        if (!spelled || !resolve(merge, spelled, &name))
            return false;
        if (!name)
            return !(i % count) || fail(merge->err, "the model lacks %s", spelled);
        if (!list_push(parts, merge->scratch, merge_find(merge, name), merge->err))
            return false;
    }
}

Change *merge_target_experts(Merge *merge, const char *module, const char *fused, unsigned first, unsigned count)
{
    const char *name;
    List parts = {0};
    if (!module || !fused || !resolve(merge, fused, &name))
        return NULL;
    for (ExpertForm form = EXPERTS_JOINED_AS_LLAMA; !name && !parts.count && form <= EXPERTS_JOINED_AS_MIXTRAL;
         form++) {
        if (!list_experts(merge, module, expert_projections(form) + first, count, &parts))
            return NULL;
    }
    if (!parts.count)
        return merge_target(merge, fused);
    const Shape *each = &((const Tensor *)parts.items[0])->shape;
    const Shape stack = SHAPE(parts.count / count, count * each->dims[0], each->dims[1]);
    return change_of(merge, fused, fused, derived_concatenate(&parts, &stack, merge->arena, merge->err));
}

bool update_fits(const Update *update, const Shape *shape)
{
    const Shape *b = &update->b->shape, *a = &update->a->shape;
    const unsigned axis = b->rank - 2;
    if ((b->rank != 2 && b->rank != 3) || a->rank != b->rank || !shape_elements(a) || !shape_elements(b) ||
        b->dims[axis + 1] != a->dims[axis] || (axis && a->dims[0] != b->dims[0]))
        return false;
    Shape product = *b;
    product.dims[axis + !update->is_transposed] = a->dims[axis + 1];
    product.dims[axis + update->is_transposed] = b->dims[axis];
    /* A convolution's kernels count as rows. */
    const bool is_flattened = !axis && !update->is_transposed && shape->rank > 2;
    return is_flattened ? shape->dims[0] == product.dims[0] && shape_elements(shape) == shape_elements(&product)
                        : shape_equal(shape, &product);
}

bool merge_update(Merge *merge, Change *change, const Update *update, const char *module)
{
    Arena *arena = merge->arena;
    Error *err = merge->err;
    if (!change || !update->a || !update->b)
        return false;
    const Tensor *values = change->values.replacement, *left = update->b, *right = update->a;
    if (!update_fits(update, &values->shape))
        return fail_as(err, ERROR_MISUSE, "%s: its factors, %s times %s, do not fit the model's %s, which is %s",
                       module, shape_text(&left->shape).text, shape_text(&right->shape).text, change->name,
                       shape_text(&values->shape).text);
    if (!isfinite((float)update->scale))
        return fail(err, "%s: its scale is %g; expected a finite number", module, update->scale);
    const Tensor *magnitude = update->magnitude;
    if (magnitude && (left->shape.rank != 2 || shape_elements(&magnitude->shape) != left->shape.dims[0]))
        return fail(err, "tensor %s: its shape is %s; expected one value for each row of a matrix, here %s",
                    magnitude->name, shape_text(&magnitude->shape).text, shape_text(&left->shape).text);
    if (update->is_transposed) {
        left = derived_transpose(update->a, arena, err);
        right = left ? derived_transpose(update->b, arena, err) : NULL;
    }
    values = derived_low_rank(values, left, right, (float)update->scale, arena, err);
    return (change->values.replacement =
                magnitude ? derived_with_magnitudes(values, magnitude, update->is_transposed, arena, err) : values);
}

bool merge_replace(Merge *merge, Change *change, const Tensor *tensor)
{
    if (!change)
        return false;
    const Tensor *old = change->values.tensor;
    Shape expected = old->shape;
    if (merge->checkpoint && expected.rank && tensor->shape.dims[0] &&
        (names_embedding(change->name) || names_head(change->name)))
        expected.dims[0] = tensor->shape.dims[0];
    if (change->values.replacement != old)
        return fail(merge->err, "tensor %s: the model's %s would be replaced twice", tensor->name, change->name);
    if (!shape_equal(&tensor->shape, &expected) || tensor_is_integer(tensor) != tensor_is_integer(old))
        return fail_as(merge->err, ERROR_MISUSE,
                       "tensor %s is %s of shape %s, and does not fit the model's %s, %s of shape %s", tensor->name,
                       tensor->encoding, shape_text(&tensor->shape).text, change->name, old->encoding,
                       shape_text(&old->shape).text);
    change->values.replacement = tensor;
    return tensor_check_readable(tensor, merge->err);
}
