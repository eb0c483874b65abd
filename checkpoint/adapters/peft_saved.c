/* PEFT wraps each module that it trains, and a tensor's name shows the wrapper:
 *
 *     M.weight                                  a saved module's own copy, or the weight of one that is not wrapped
 *     M.base_layer.weight                       the weight under a LoRA
 *     M.token_adapter.base_layer.weight         the table under trainable tokens
 *     M.token_adapter.trainable_tokens_delta    their rows, which despite the name are not differences
 *     M.modules_to_save.weight                  M.weight again
 *     M.original_module.weight                  what a saved module was copied from, which no longer runs */
#include "checkpoint/adapters/peft_saved.h"

#include <string.h>

#include "base/scope.h"
#include "base/text.h"
#include "checkpoint/adapters/merge_target.h"
#include "checkpoint/adapters/tie.h"
#include "tensor/rearranged.h"

#define TOKENS ".token_adapter.trainable_tokens_delta"

/* Trainable tokens: new rows for a table, and where they go. */
typedef struct {
    const Tensor *rows;
    const json_t *indices;
} Tokens;

typedef struct {
    Merge *merge;
    const PeftConfig *config;
    const Tensor *shared_table; /* a replacement for the tensor that a tied embedding and head have in common */
    bool is_shared_table_frozen;
    Tokens of_embedding, of_head;
} Saved;

/* The name without a wrapper that stands before its last component, or the name itself. */
static const char *unwrap(Merge *merge, const char *name, const char *wrapper)
{
    const char *dot = name ? strrchr(name, '.') : NULL;
    if (!dot || (size_t)(dot - name) < strlen(wrapper))
        return name;
    const char *start = dot - strlen(wrapper);
    if (!text_starts_with(start, wrapper))
        return name;
    return arena_printf(merge->scratch, merge->err, "%.*s%s", (int)(start - name), name, dot);
}

/* Whether the module's weight is the copy that modules_to_save made. Older versions match an entry anywhere in a word.
 */
static bool is_own_copy(const Saved *saved, const char *module)
{
    const json_t *entries = json_member(saved->merge->settings, "modules_to_save");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        if (text_ends_with(module, json_string_value(json_array_get(entries, i))))
            return true;
    }
    return pattern_set_has_part_of(&saved->config->targets.saved, module);
}

static bool note_shared_table(Saved *saved, const Change *change, const Tensor *tensor, bool is_frozen)
{
    Merge *merge = saved->merge;
    const bool is_embedding = tie_is_side(change, merge->tie.embedding);
    if (!is_embedding && !tie_is_side(change, merge->tie.head))
        return true;
    const char *module = text_without_suffix(merge->scratch, change->spelled, ".weight", merge->err);
    if (!module)
        return false;
    if (!is_own_copy(saved, module) || (is_embedding && saved->config->keeps_tie)) {
        saved->shared_table = tensor;
        saved->is_shared_table_frozen = is_frozen;
    }
    return true;
}

/* PEFT also saves weights that it did not train: those under a LoRA, and the tables of a vocabulary that was resized.
 */
static bool find_if_frozen(const Saved *saved, const Change *change, const Tensor *tensor, bool *is_frozen)
{
    *is_frozen = text_ends_with(tensor->name, ".base_layer.weight");
    const bool is_table = is_embedding_name(change->name) || is_head_name(change->name);
    if (*is_frozen || !is_table || !text_ends_with(change->spelled, ".weight"))
        return true;
    const char *module = text_without_suffix(saved->merge->scratch, change->spelled, ".weight", saved->merge->err);
    *is_frozen = module && !is_own_copy(saved, module);
    return module;
}

static bool put_in_place(Merge *merge, Change *change, const Tensor *tensor, bool is_frozen)
{
    return is_frozen ? merge_replace_frozen(merge, change, tensor) : merge_replace(merge, change, tensor);
}

static bool replace(Saved *saved, const Tensor *tensor)
{
    static const char *const spares[] = {".modules_to_save", ".original_module"};
    Merge *merge = saved->merge;
    for (size_t i = 0; i < COUNT_OF(spares); i++) {
        const char *trained = unwrap(merge, tensor->name, spares[i]);
        if (!trained)
            return false;
        if (trained != tensor->name)
            return merge_require(merge, trained, "") && merge_take(merge, tensor->name, "");
    }

    const char *name = unwrap(merge, peft_path(tensor->name), ".base_layer");
    Change *change = merge_target(merge, unwrap(merge, name, ".token_adapter"));
    bool is_frozen;
    if (!change || !find_if_frozen(saved, change, tensor, &is_frozen))
        return false;
    if (!put_in_place(merge, change, merge_take(merge, tensor->name, ""), is_frozen))
        return false;
    return note_shared_table(saved, change, tensor, is_frozen);
}

/* A side of the tie for which the adapter has no table gets the shared one. */
static bool share_table(const Saved *saved)
{
    Merge *merge = saved->merge;
    if (!saved->shared_table)
        return true;
    const char *other = names_get(&merge->changed, merge->tie.head) ? merge->tie.embedding : merge->tie.head;
    if (names_get(&merge->changed, other))
        return true;
    bool was_shared;
    if (!tie_was_shared(merge, &was_shared))
        return false;
    if (!was_shared)
        return true;
    return put_in_place(merge, merge_change(merge, other), saved->shared_table, saved->is_shared_table_frozen);
}

/* Gives `table` with the tokens' rows in it. `name` is the table's in the model. */
static const Tensor *with_tokens(Merge *merge, const Tensor *table, const char *name, const Tokens *tokens)
{
    const Tensor *rows = tokens->rows;
    const uint64_t count = json_array_size(tokens->indices);
    const uint64_t width = table->shape.dims[1];
    if (table->shape.rank != 2 || !shape_elements(&table->shape) || !shape_equal(&rows->shape, &SHAPE(count, width)))
        return fail_null(merge->err,
                         "tensor %s: its shape is %s; expected a row of %s for each of trainable_token_indices",
                         rows->name, shape_text(&rows->shape).text, name);
    AUTO_FREE Box *boxes = malloc((count + 1) * sizeof *boxes);
    AUTO_FREE bool *is_taken = calloc(table->shape.dims[0], sizeof *is_taken);
    if (!boxes || !is_taken)
        return as_null(fail_memory(merge->err));
    boxes[0] = box_of_run(table, 0, 0, shape_elements(&table->shape));
    for (uint64_t i = 0; i < count; i++) {
        const json_t *index = json_array_get(tokens->indices, i);
        const uint64_t row = json_is_integer(index) ? (uint64_t)json_integer_value(index) : UINT64_MAX;
        if (row >= table->shape.dims[0] || is_taken[row])
            return as_null(json_unexpected(merge->settings, "trainable_token_indices", "rows of the model, each once",
                                           merge->err));
        is_taken[row] = true;
        boxes[i + 1] = box_of_run(rows, i * width, row * width, width);
    }
    return rearranged_create(boxes, count + 1, &table->shape, merge->arena, merge->err);
}

static bool apply_tokens(Merge *merge, Change *change, const Tokens *tokens)
{
    if (!change)
        return false;
    change->values.replacement = with_tokens(merge, change->values.replacement, change->name, tokens);
    return change->values.replacement;
}

/* trainable_token_indices is one list, or has one for each ending of a path. Gives NULL if it has none for this one. */
static const json_t *token_indices(const PeftConfig *config, const char *path)
{
    if (json_is_array(config->token_indices))
        return config->token_indices;
    const char *ending;
    const json_t *indices;
    json_object_foreach ((json_t *)config->token_indices, ending, indices) {
        if (text_ends_with(path, ending))
            return indices;
    }
    return NULL;
}

/* The tokens of a tie's two sides wait until both are known. */
static bool take_tokens(Saved *saved, const Tensor *tensor)
{
    Merge *merge = saved->merge;
    const char *path = text_without_suffix(merge->scratch, peft_path(tensor->name), TOKENS, merge->err);
    if (!path)
        return false;
    const Tokens tokens = {.rows = merge_require(merge, tensor->name, ""),
                           .indices = token_indices(saved->config, path)};
    if (!tokens.rows)
        return false;
    Change *change = merge_target(merge, merge_name(merge, path, ".weight"));
    if (!change || !peft_check_embedding(merge, saved->config, change))
        return false;
    if (tie_is_side(change, merge->tie.embedding))
        saved->of_embedding = tokens;
    else if (tie_is_side(change, merge->tie.head))
        saved->of_head = tokens;
    else
        return apply_tokens(merge, change, &tokens);
    return true;
}

/* PEFT gives a tied head the embedding's tokens, unless it has its own. */
static bool apply_tied_tokens(const Saved *saved)
{
    Merge *merge = saved->merge;
    const Tie *tie = &merge->tie;
    const Tokens *of_embedding = &saved->of_embedding;
    Tokens of_head = saved->of_head;
    if (!of_head.indices)
        of_head.indices = of_embedding->indices;
    if (of_head.rows && !apply_tokens(merge, merge_change(merge, tie->head), &of_head))
        return false;
    if (!of_embedding->rows)
        return true;

    Change *embedding = merge_change(merge, tie->embedding);
    const Tensor *table = merge_values(merge, tie->embedding);
    if (!apply_tokens(merge, embedding, of_embedding))
        return false;
    bool was_shared = false;
    if (!of_head.rows && !tie_was_shared(merge, &was_shared))
        return false;
    if (!was_shared)
        return true;

    Change *head = merge_change(merge, tie->head);
    if (!head || head->values.replacement != table)
        return apply_tokens(merge, head, of_embedding);
    /* One tensor for both shows that they stay tied, with no need to read them. */
    head->values.replacement = embedding->values.replacement;
    return true;
}

bool peft_take_saved(Merge *merge, const PeftConfig *config)
{
    Saved saved = {.merge = merge, .config = config};
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        const bool is_whole = !strstr(tensor->name, "lora_") && !text_ends_with(tensor->name, TOKENS);
        if (is_whole && !replace(&saved, tensor))
            return false;
    }
    if (!share_table(&saved))
        return false;
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        if (text_ends_with(tensor->name, TOKENS) && !take_tokens(&saved, tensor))
            return false;
    }
    return apply_tied_tokens(&saved);
}
