/* PEFT's adapters. A tensor's name is "base_model.model.", the path of a module, and what it is to that module. */
#include <fnmatch.h>
#include <string.h>

#include "architectures/module_names.h"
#include "architectures/registry.h"
#include "base/scope.h"
#include "base/text.h"
#include "checkpoint/adapters/kinds.h"
#include "checkpoint/adapters/peft_experts.h"
#include "tensor/derived.h"
#include "tensor/rearranged.h"

#define TOKENS ".token_adapter.trainable_tokens_delta"

typedef struct {
    Merge *merge;
    PeftConfig config;
} Peft;

static const char *path_of(const char *name)
{
    static const char prefix[] = "base_model.model.";
    return text_starts_with(name, prefix) ? name + strlen(prefix) : name;
}

/* A model without a head, such as an encoder, has nothing to tie. */
static bool ties_head(const Merge *merge)
{
    const Checkpoint *checkpoint = merge->checkpoint;
    const json_t *config = merge_config(merge);
    const char *class_name = json_string_value(json_array_get(json_member(config, "architectures"), 0));
    if (class_name && !strstr(class_name, "LM") && !strstr(class_name, "Generation"))
        return false;
    const List *tensors = checkpoint ? &checkpoint->tensors : &merge->model->tensors;
    bool has_head = false;
    for (size_t i = 0; i < tensors->count && !has_head; i++) {
        const void *item = tensors->items[i];
        const char *name = checkpoint ? ((const CheckpointTensor *)item)->name : ((const Tensor *)item)->name;
        has_head = text_ends_with(name, "weight") && names_head(name);
    }
    return !has_head || json_is_true(json_member(config, "tie_word_embeddings")) ||
           json_is_true(json_member(json_member(config, "text_config"), "tie_word_embeddings"));
}

static Change *find_target(Merge *merge, const char *name)
{
    if (name && text_ends_with(name, "weight") && (names_embedding(name) || names_head(name)) && ties_head(merge))
        return as_null(fail_as(merge->err, ERROR_UNSUPPORTED,
                               "it changes %s, but the model's embedding and head are tied, and one tensor cannot show "
                               "what training did to one side",
                               name));
    return merge_target(merge, name);
}

/* Saved modules, trained biases, and the base's own weights where the vocabulary may have changed. */
static bool replace(const Peft *peft, const Tensor *tensor)
{
    static const char wrapped[] = ".base_layer";
    Merge *merge = peft->merge;
    const char *name = path_of(tensor->name), *dot = strrchr(name, '.');
    if (!fnmatch("*.base_layer.@(weight|bias)", name, FNM_EXTMATCH)) {
        const int length = (int)(dot - name - strlen(wrapped));
        name = arena_printf(merge->scratch, merge->err, "%.*s%s", length, name, dot);
    }
    return merge_replace(merge, find_target(merge, name), merge_take(merge, tensor->name, ""));
}

static const json_t *token_indices(const Peft *peft, const char *path)
{
    const json_t *all = peft->config.token_indices, *indices;
    const char *suffix;
    json_object_foreach ((json_t *)all, suffix, indices) {
        if (text_ends_with(path, suffix))
            return indices;
    }
    return all;
}

static bool replace_tokens(const Peft *peft, const char *stem)
{
    Merge *merge = peft->merge;
    const Tensor *rows = merge_require(merge, stem, TOKENS);
    Change *change = rows ? find_target(merge, merge_name(merge, path_of(stem), ".weight")) : NULL;
    if (!change)
        return false;
    const Tensor *table = change->values.replacement;
    const json_t *indices = token_indices(peft, path_of(stem));
    const uint64_t count = json_array_size(indices), width = table->shape.dims[1];
    if (table->shape.rank != 2 || !shape_elements(&table->shape) || !shape_equal(&rows->shape, &SHAPE(count, width)))
        return fail(merge->err, "tensor %s: its shape is %s; expected a row of %s for each of trainable_token_indices",
                    rows->name, shape_text(&rows->shape).text, change->name);
    AUTO_FREE Box *boxes = malloc((count + 1) * sizeof *boxes);
    AUTO_FREE bool *is_taken = calloc(table->shape.dims[0], sizeof *is_taken);
    if (!boxes || !is_taken)
        return fail_memory(merge->err);
    boxes[0] = box_of_run(table, 0, 0, shape_elements(&table->shape));
    for (uint64_t i = 0; i < count; i++) {
        const json_t *index = json_array_get(indices, i);
        const uint64_t row = json_is_integer(index) ? (uint64_t)json_integer_value(index) : UINT64_MAX;
        if (row >= table->shape.dims[0] || is_taken[row])
            return json_unexpected(merge->adapter->metadata, "trainable_token_indices", "rows of the model, each once",
                                   merge->err);
        is_taken[row] = true;
        boxes[i + 1] = box_of_run(rows, i * width, row * width, width);
    }
    return (change->values.replacement = rearranged_create(boxes, count + 1, &table->shape, merge->arena, merge->err));
}

/* GPT-2's Conv1D layers hold [C, R]. The shape of a square one does not tell, but that of c_attn beside it does; the
 * saved flag describes only the last module that was adapted. */
static bool is_square_transposed(const Peft *peft, const Change *change, bool *is_transposed)
{
    Merge *merge = peft->merge;
    const char *name = change->name;
    *is_transposed = peft->config.is_fan_in_fan_out;
    if (fnmatch("*.@(" GPT2_LAYER_NAMES ").weight", name, FNM_EXTMATCH))
        return true;
    const char *leaf = memrchr(name, '.', strlen(name) - strlen(".weight"));
    const char *sibling = arena_printf(merge->scratch, merge->err, "%.*s.c_attn.weight", (int)(leaf - name), name);
    const Tensor *fused = sibling ? merge_find(merge, sibling) : NULL;
    if (fused && fused->shape.dims[0] != fused->shape.dims[1])
        *is_transposed = fused->shape.dims[0] < fused->shape.dims[1];
    else
        *is_transposed |= architecture_of(merge_config(merge))->gpt2_layers == GPT2_LAYERS_CONV1D;
    return sibling;
}

/* A convolution has A [n, in, k...] and B [R, n, 1...]. Those of a grouped one stay as they are, and do not fit. */
static bool flatten_kernels(Merge *merge, Update *update, const Shape *shape)
{
    const Shape *a = &update->a->shape, *b = &update->b->shape;
    Shape kernels = *shape;
    kernels.dims[0] = a->dims[0];
    if (!shape_equal(a, &kernels) || !a->dims[0] || b->rank != a->rank ||
        shape_elements(b) != size_mul(b->dims[0], a->dims[0]) || b->dims[1] != a->dims[0])
        return fail_as(merge->err, ERROR_MISUSE, "tensor %s: %s and %s do not fit an ungrouped convolution of %s",
                       update->a->name, shape_text(a).text, shape_text(b).text, shape_text(shape).text);
    const Shape flat_a = SHAPE(a->dims[0], shape_elements(a) / a->dims[0]), flat_b = SHAPE(b->dims[0], a->dims[0]);
    return (update->a = derived_reshape(update->a, &flat_a, merge->arena, merge->err)) &&
           (update->b = derived_reshape(update->b, &flat_b, merge->arena, merge->err));
}

/* It is a product of rank 1, with a factor of one. */
static bool merge_bias(Merge *merge, const char *path, const Tensor *bias, double scale)
{
    if (json_is_false(json_member(merge->adapter->metadata, "lora_bias")))
        return fail(merge->err, "tensor %s: PEFT would ignore it, since \"lora_bias\" is false", bias->name);
    Change *change = merge_target(merge, merge_name(merge, path, ".bias"));
    if (!change)
        return false;
    const Tensor *old = change->values.replacement;
    if (bias->shape.rank != 1 || !bias->shape.dims[0] || !shape_equal(&bias->shape, &old->shape))
        return fail_as(merge->err, ERROR_MISUSE, "tensor %s: its shape is %s, and the model's %s is %s", bias->name,
                       shape_text(&bias->shape).text, change->name, shape_text(&old->shape).text);
    const Box nothing = box_of_run(bias, 0, 0, 0);
    const Tensor *one = derived_sum(rearranged_create(&nothing, 1, &SHAPE(1, 1), merge->arena, merge->err), 1,
                                    merge->arena, merge->err);
    const Tensor *row = one ? derived_reshape(bias, &SHAPE(1, bias->shape.dims[0]), merge->arena, merge->err) : NULL;
    return (change->values.replacement = derived_low_rank(old, one, row, (float)scale, merge->arena, merge->err));
}

static bool merge_module(const Peft *peft, const char *stem, bool is_embedding)
{
    Merge *merge = peft->merge;
    const char *path = path_of(stem);
    Update update = {.a = merge_require(merge, stem, is_embedding ? ".lora_embedding_A" : ".lora_A.weight"),
                     .is_transposed = is_embedding};
    if (!update.a || !(update.b = merge_require(merge, stem, is_embedding ? ".lora_embedding_B" : ".lora_B.weight")))
        return false;
    if (peft->config.has_magnitudes && !(update.magnitude = merge_take(merge, stem, ".lora_magnitude_vector.weight")) &&
        !(update.magnitude = merge_require(merge, stem, ".lora_magnitude_vector")))
        return false;
    Change *change = find_target(merge, merge_name(merge, path, ".weight"));
    if (!change)
        return false;
    const Shape *shape = &change->values.replacement->shape;
    const uint64_t rank = update.a->shape.dims[0];
    update.scale = peft_scale(&peft->config, path, rank);
    if (shape->rank > 2 && !flatten_kernels(merge, &update, shape))
        return false;
    if (shape->rank == 2 && !is_embedding) {
        update.is_transposed = !update_fits(&update, shape);
        if (shape->dims[0] == shape->dims[1] && !is_square_transposed(peft, change, &update.is_transposed))
            return false;
    }
    if (!merge_update(merge, change, &update, path))
        return false;
    if (!peft_check_rank(merge, &peft->config, path, rank) || !peft_check_target(merge, &peft->config.targets, path))
        return false;
    const Tensor *bias = merge_take(merge, stem, ".lora_B.bias");
    return !bias || merge_bias(merge, path, bias, update.scale);
}

static bool take_replacement(const Peft *peft, const Tensor *tensor)
{
    if (strstr(tensor->name, ".base_layer.out_proj."))
        return fail_as(peft->merge->err, ERROR_UNSUPPORTED,
                       "tensor %s is in a MultiheadAttention, whose scale depends on PEFT's version", tensor->name);
    return strstr(tensor->name, "lora_") || text_ends_with(tensor->name, TOKENS) || replace(peft, tensor);
}

static bool take_update(const Peft *peft, const Tensor *tensor)
{
    enum { LINEAR, EMBEDDING, ROWS };
    static const char *const suffixes[] = {
        [LINEAR] = ".lora_A.weight", [EMBEDDING] = ".lora_embedding_A", [ROWS] = TOKENS};
    Merge *merge = peft->merge;
    size_t kind = 0;
    while (kind < COUNT_OF(suffixes) && !text_ends_with(tensor->name, suffixes[kind]))
        kind++;
    /* An inner parameter is taken with the outer one. */
    if (kind == COUNT_OF(suffixes) || text_ends_with(tensor->name, ".base_layer.lora_A.weight"))
        return true;
    const char *stem = text_without_suffix(merge->scratch, tensor->name, suffixes[kind], merge->err);
    bool is_merged = false;
    if (!stem || (kind == LINEAR && !peft_merge_experts(merge, &peft->config, stem, path_of(stem), &is_merged)))
        return false;
    return is_merged || (kind == ROWS ? replace_tokens(peft, stem) : merge_module(peft, stem, kind == EMBEDDING));
}

bool peft_merge(Merge *merge)
{
    Peft peft = {merge};
    if (!peft_read_config(merge, &peft.config) || !peft_check_parameters(merge, &peft.config))
        return fail_in(merge->err, "adapter_config.json");
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        if (!take_replacement(&peft, tensor))
            return false;
    }
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        if (!take_update(&peft, tensor))
            return false;
    }
    return true;
}
