/* Shards are numbered but not counted, so without a report a lost last shard shows only in what the model lacks. The
 * residual still has every block's norms, and perhaps its router. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "formats/layouts/uqff/uqff.h"

#define CAUSE "; is the last .uqff shard missing?"

enum {
    MIN_MATRICES = 4, /* attention and the MLP each have one to read the hidden state and one to write it */
    NEIGHBOURS = 16,  /* on each side; a hybrid model repeats its kinds of block sooner than that */
};

typedef struct {
    const char *prefix; /* such as "model.layers.7." */
    int stack_bytes;    /* of the prefix, before the number */
    long number;
    List modules; /* the names of its weights, after the prefix */
    size_t matrices;
    bool has_norm;
} Block;

typedef struct {
    Model *model;
    List blocks;
    NameTable by_prefix;
    Arena *arena;
    Error *err;
} Survey;

/* Returns the start of the block's number in a tensor's name, or NULL. */
static const char *find_number(const char *name)
{
    static const char *const stacks[] = {"layers.", "blocks."};
    for (size_t i = 0; i < COUNT_OF(stacks); i++) {
        const char *stack = strstr(name, stacks[i]);
        const char *number = stack ? stack + strlen(stacks[i]) : "";
        const size_t digits = strspn(number, "0123456789");
        if (digits && digits < 8 && number[digits] == '.')
            return number;
    }
    return NULL;
}

static Block *find_or_add_block(Survey *survey, const char *name, const char *number)
{
    const int prefix_bytes = (int)(strchr(number, '.') + 1 - name);
    const char *prefix = arena_printf(survey->arena, survey->err, "%.*s", prefix_bytes, name);
    if (!prefix)
        return NULL;
    Block *block = names_get(&survey->by_prefix, prefix);
    if (block)
        return block;
    const Block empty = {.prefix = prefix, .stack_bytes = (int)(number - name), .number = strtol(number, NULL, 10)};
    block = arena_copy(survey->arena, &empty, sizeof empty, survey->err);
    if (!list_push(&survey->blocks, survey->arena, block, survey->err))
        return NULL;
    return names_put(&survey->by_prefix, survey->arena, prefix, block, survey->err) ? block : NULL;
}

static bool add_tensor(Survey *survey, const Tensor *tensor)
{
    const char *number = find_number(tensor->name);
    if (!number || !text_ends_with(tensor->name, ".weight"))
        return true;
    Block *block = find_or_add_block(survey, tensor->name, number);
    if (!block)
        return false;
    if (tensor->shape.rank > 1)
        block->matrices++;
    block->has_norm |= tensor->shape.rank == 1;
    return list_push(&block->modules, survey->arena, tensor->name + strlen(block->prefix), survey->err);
}

/* Returns the first of `block`'s weights that `other` lacks, or NULL. */
static const char *first_lacking(const Survey *survey, const Block *block, const Block *other)
{
    list_each (const char, module, &block->modules) {
        if (!names_get_joined(&survey->model->by_name, other->prefix, module))
            return module;
    }
    return NULL;
}

/* Blocks of different kinds each have something of their own, so a block with only a subset of another's weights
 * is incomplete. */
static bool check_block(const Survey *survey, const Block *block)
{
    for (long number = block->number - NEIGHBOURS; number <= block->number + NEIGHBOURS; number++) {
        const char *prefix =
            arena_printf(survey->arena, survey->err, "%.*s%ld.", block->stack_bytes, block->prefix, number);
        if (!prefix)
            return false;
        const Block *other = names_get(&survey->by_prefix, prefix);
        if (!other || other->modules.count <= block->modules.count || first_lacking(survey, block, other))
            continue;
        return model_withhold_checkpoint(survey->model, survey->err, "it lacks %s%s, which block %ld has" CAUSE,
                                         block->prefix, first_lacking(survey, other, block), number);
    }
    if (block->matrices >= MIN_MATRICES)
        return true;
    return model_withhold_checkpoint(survey->model, survey->err,
                                     "%s* has norms and only %zu matrices; expected at least %d" CAUSE, block->prefix,
                                     block->matrices, MIN_MATRICES);
}

static bool has_tensor_like(const Model *model, const char *pattern)
{
    list_each (const Tensor, tensor, &model->tensors) {
        if (!fnmatch(pattern, tensor->name, 0))
            return true;
    }
    return false;
}

static bool check_embedding_and_head(Model *model, Error *err)
{
    if (!has_tensor_like(model, "*embed_tokens.weight"))
        return model_withhold_checkpoint(model, err, "it lacks embed_tokens.weight" CAUSE);
    const json_t *ties = json_member(model->config, "tie_word_embeddings");
    if (!ties)
        ties = json_member(json_member(model->config, "text_config"), "tie_word_embeddings");
    /* An embedding model has no head, and then no prefix either. */
    const bool needs_head = json_is_false(ties) && has_tensor_like(model, "*model.*embed_tokens.weight");
    if (needs_head && !has_tensor_like(model, "*lm_head.weight"))
        return model_withhold_checkpoint(model, err, "it lacks lm_head.weight, which the config does not tie" CAUSE);
    return true;
}

bool uqff_check_for_lost_shard(Model *model, Error *err)
{
    AUTO_ARENA Arena scratch = arena_within(&model->arena);
    Survey survey = {.model = model, .arena = &scratch, .err = err};
    list_each (const Tensor, tensor, &model->tensors) {
        if (!add_tensor(&survey, tensor))
            return false;
    }
    bool has_norms = false;
    list_each (const Block, block, &survey.blocks) {
        has_norms |= block->has_norm;
        if (block->has_norm && !model->checkpoint_error && !check_block(&survey, block))
            return false;
    }
    return !has_norms || check_embedding_and_head(model, err);
}
