#include "checkpoint/blocks.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "checkpoint/checkpoint.h"

enum { MOST_KEYS = 4, MOST_BLOCKS = 1 << 16, MOST_PREFIX_BYTES = 64 };

/* A list of blocks, whose tensors are named PREFIX.NUMBER.REST. */
typedef struct {
    const char *prefix;          /* a pattern */
    const char *section;         /* of the config, which counts before the top if it is there */
    const char *keys[MOST_KEYS]; /* for the number of blocks; the first that the config has counts */
} Stack;

static const Stack stacks[] = {
    {"?(model.|backbone.|gpt_neox.|transformer.)@(layers|h)",
     "text_config",
     {"num_layers", "num_hidden_layers", "n_layer"}},
    {"@(model.language_model|language_model.model|model.text_model).layers", "text_config", {"num_hidden_layers"}},
    {"transformer.@(blocks|layer)", NULL, {"n_layers"}},
    {"?(bert.|roberta.|electra.|deberta.|vit.)encoder.layer", NULL, {"num_hidden_layers"}},
    {"text_model.encoder.layers", "text_config", {"num_hidden_layers"}},
    {"?(model.)?(vision_tower.)vision_model.encoder.layers", "vision_config", {"num_hidden_layers"}},
    {"?(model.)visual.blocks", "vision_config", {"depth"}},
    {"?(model.)encoder.layers", NULL, {"encoder_layers"}},
    {"?(model.)decoder.layers", NULL, {"decoder_layers"}},
    {"encoder.block", NULL, {"num_layers"}},
    {"decoder.block", NULL, {"num_decoder_layers", "num_layers"}},
    {"@(transformer_blocks|blocks)", NULL, {"num_layers"}},
    {"single_transformer_blocks", NULL, {"num_single_layers"}},
};

/* Sets `*key` to the one that gave the count. 0 if the config has none. */
static uint64_t counted_blocks(const Stack *stack, const json_t *config, const char **key)
{
    const json_t *section = stack->section ? json_member(config, stack->section) : NULL;
    const json_t *settings = section ? section : config;
    for (size_t i = 0; i < MOST_KEYS && stack->keys[i]; i++) {
        const json_t *count = json_member(settings, stack->keys[i]);
        *key = stack->keys[i];
        if (json_is_integer(count))
            return json_integer_value(count) > 0 ? min_u64((uint64_t)json_integer_value(count), MOST_BLOCKS) : 0;
    }
    return 0;
}

/* A name up to its first number, which is a whole word. */
typedef struct {
    char prefix[MOST_PREFIX_BYTES];
    uint64_t number;
} BlockName;

static bool parse_name(const char *name, BlockName *block)
{
    for (const char *dot = strchr(name, '.'); dot && dot - name < MOST_PREFIX_BYTES; dot = strchr(dot + 1, '.')) {
        char *end;
        block->number = strtoull(dot + 1, &end, 10);
        if (isdigit((unsigned char)dot[1]) && *end == '.') {
            snprintf(block->prefix, sizeof block->prefix, "%.*s", (int)(dot - name), name);
            return true;
        }
    }
    return false;
}

/* Marks the blocks that have a tensor. Leaves `*prefix` empty if none has. */
static void find_blocks(const Checkpoint *checkpoint, const Stack *stack, uint64_t count, bool *is_there,
                        char prefix[MOST_PREFIX_BYTES])
{
    char rejected[MOST_PREFIX_BYTES] = "";
    list_each (const CheckpointTensor, entry, &checkpoint->tensors) {
        BlockName block;
        /* Most names have the prefix of the one before, and matching a pattern is slow. */
        if (!parse_name(entry->name, &block) || !strcmp(block.prefix, rejected))
            continue;
        const bool is_in_stack = !strcmp(block.prefix, prefix) || !fnmatch(stack->prefix, block.prefix, FNM_EXTMATCH);
        memcpy(is_in_stack ? prefix : rejected, block.prefix, sizeof block.prefix);
        if (is_in_stack && block.number < count)
            is_there[block.number] = true;
    }
}

static bool check_stack(Model *model, const Stack *stack, Error *err)
{
    const char *key;
    const uint64_t count = counted_blocks(stack, model->checkpoint->config, &key);
    if (!count)
        return true;
    AUTO_ARENA Arena scratch = {0};
    bool *is_there = arena_array(&scratch, count, sizeof *is_there, err);
    if (!is_there)
        return false;
    char prefix[MOST_PREFIX_BYTES] = "";
    find_blocks(model->checkpoint, stack, count, is_there, prefix);
    for (uint64_t number = 0; *prefix && number < count; number++) {
        if (!is_there[number])
            return model_withhold_checkpoint(model, err,
                                             "the config's \"%s\" counts %" PRIu64 " blocks, but %s.%" PRIu64
                                             " has no tensors; is a shard missing?",
                                             key, count, prefix, number);
    }
    return true;
}

static bool check_own_blocks(Model *model, Error *err)
{
    const json_t *config = model->checkpoint->config;
    if (config && !model->checkpoint->tensors.count && !model->components.count)
        return model_withhold_checkpoint(model, err, "it has a config but no tensors");
    /* Models that were pruned block by block, such as Nemotron-NAS, keep the numbers of blocks that do nothing. */
    if (json_member(config, "block_configs"))
        return true;
    for (size_t i = 0; i < COUNT_OF(stacks); i++) {
        if (!check_stack(model, &stacks[i], err))
            return false;
    }
    return true;
}

bool blocks_check(Model *model, Error *err)
{
    list_each (Model, component, &model->components) {
        if (!blocks_check(component, err))
            return false;
        if (!component->checkpoint &&
            !model_withhold_checkpoint(model, err, "%s: %s", component->name, component->checkpoint_error))
            return false;
    }
    if (model->checkpoint && !check_own_blocks(model, err))
        return false;
    if (model->checkpoint_error)
        model->checkpoint = NULL;
    return true;
}
