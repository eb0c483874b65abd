#include "checkpoint/blocks.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "architectures/module_names.h"
#include "architectures/registry.h"
#include "base/arith.h"
#include "checkpoint/checkpoint.h"

enum { MAX_KEYS = 7, MAX_STACKS = 256, MAX_PREFIX_BYTES = 128, MAX_SECTION_LEVELS = 2 };
enum { MAX_BLOCK_BYTES = MAX_PREFIX_BYTES + sizeof ".18446744073709551615" };

/* A rule says which setting counts the blocks of which stack. A stack's tensors are named PREFIX.NUMBER.REST. */
typedef struct {
    const char *prefix;  /* a pattern */
    const char *section; /* a pattern for the path of an object in the config; the top, "", is tried last */
    /* The first key that the config has gives the least number of blocks. Any other may give the exact number. */
    const char *keys[MAX_KEYS];
    /* If the pattern is a guess, the count may fit a stack of any name, or the sum of those that match. */
    bool is_guess;
    const char *unrelated; /* a pattern for the prefixes that belong to other settings */
} Rule;

#define TEXT_SECTION "?(?(*.)@(text|llm|language)_config)"
#define USUAL_KEYS "num_hidden_layers", "num_layers", "n_layer", "n_layers"
#define BLOCKS "@(layers|layer|h|blocks|resblocks)"
#define VISION "*@(vision|visual|image|video|vit.)*"
#define AUDIO "*@(audio|speech)*"
#define SMALL_PARTS "*@(proj|head|mtp|adapter|resampler|connector|qformer|subsampling)*"
#define OWNER "?(model.|led.)?(language_model.)?(text_)"
#define NOT_TEXT "@(" VISION "|" AUDIO "|" SMALL_PARTS ")"

/* The first rule is that of a language model. */
static const Rule rules[] = {
    {"?(model.|backbone.|gpt_neox.|transformer.)@(layers|h)", TEXT_SECTION, {USUAL_KEYS, "layers_block_type"}},
    {"@(model.language_model|language_model.model|model.text_model).layers", TEXT_SECTION, {USUAL_KEYS}},
    {"transformer.encoder.layers", "", {"num_layers"}},
    {"transformer.@(blocks|layer|attentions)", "", {"n_layers"}},
    {"?(bert.|roberta.|electra.|deberta.|vit.)encoder.layer", "", {"num_hidden_layers"}},
    {"text_model.encoder.layers", "?(text_config)", {"num_hidden_layers"}},
    {"?(model.)?(vision_tower.)vision_model.encoder.layers", "?(vision_config)", {"num_hidden_layers"}},
    {"?(model.)visual.blocks", "?(vision_config)", {"depth"}},
    {OWNER "encoder.layers", "?(text_config)", {"encoder_layers", "encoder_num_hidden_layers"}},
    {OWNER "decoder.layers", "?(text_config)", {"decoder_layers", "decoder_num_hidden_layers"}},
    {"?(language_model.)encoder.block", "?(text_config)", {"num_layers"}},
    {"?(language_model.)decoder.block", "?(text_config)", {"num_decoder_layers", "num_layers"}},
    {"@(transformer_blocks|blocks)", "", {"num_layers"}},
    {"single_transformer_blocks", "", {"num_single_layers"}},

    {"?(*.)" BLOCKS,
     TEXT_SECTION,
     {USUAL_KEYS, "encoder_layers", "decoder_layers", "num_decoder_layers"},
     .is_guess = true,
     .unrelated = NOT_TEXT},
    {"?(*.)@(vision_*|visual|vit)?(.*)." BLOCKS,
     "?(*.)vision_config",
     {"depth", USUAL_KEYS},
     .is_guess = true,
     .unrelated = "@(*language*|*text*|?(model.)layers|" SMALL_PARTS ")"},
    {"?(*.)audio_@(tower|encoder)?(.*)." BLOCKS,
     "?(*.)audio_config",
     {"encoder_layers", USUAL_KEYS},
     .is_guess = true,
     .unrelated = "!(" AUDIO ")"},
    {"?(*.)encoder.layer?(s)",
     "encoder?(_config|.text_config)",
     {USUAL_KEYS},
     .is_guess = true,
     .unrelated = "*decoder*"},
    {"?(*.)decoder?(.*).layer?(s)",
     "decoder?(_config)",
     {"decoder_layers", USUAL_KEYS},
     .is_guess = true,
     .unrelated = "!(*decoder*)"},
    {"?(*.)encoder.@(layers|stages|block)", "", {"depths"}, .is_guess = true},
    {"@(blocks|vision_encoder.layers)", "", {"depth", "num_hidden_layers"}, .is_guess = true},
};

typedef struct {
    char prefix[MAX_PREFIX_BYTES];
    uint64_t length; /* the first number that has no tensors */
} Stack;

static bool matches(const char *pattern, const char *text)
{
    return pattern && !fnmatch(pattern, text, FNM_EXTMATCH);
}

/* Splits a name at its first word that is a number. Returns the length of the prefix, or 0 if there is no number. */
static size_t parse_name(const char *name, uint64_t *number)
{
    for (const char *dot = strchr(name, '.'); dot && dot - name < MAX_PREFIX_BYTES; dot = strchr(dot + 1, '.')) {
        char *end;
        *number = strtoull(dot + 1, &end, 10);
        if (isdigit((unsigned char)dot[1]) && *end == '.')
            return (size_t)(dot - name);
    }
    return 0;
}

static const char *block_name(char text[MAX_BLOCK_BYTES], const char *prefix, uint64_t number)
{
    snprintf(text, MAX_BLOCK_BYTES, "%s.%" PRIu64, prefix, number);
    return text;
}

/* Adds a copy of a name to a set, unless it is there. */
static bool remember(NameTable *set, const char *name, Arena *arena, Error *err)
{
    if (names_get(set, name))
        return true;
    const char *copy = arena_printf(arena, err, "%s", name);
    return copy && names_put(set, arena, copy, copy, err);
}

static bool find_stacks(const Checkpoint *checkpoint, List *stacks, Arena *arena, Error *err)
{
    NameTable blocks = {0};
    NameTable by_prefix = {0};
    char text[MAX_BLOCK_BYTES];
    list_each (const CheckpointTensor, entry, &checkpoint->tensors) {
        uint64_t number;
        const size_t length = parse_name(entry->name, &number);
        if (!length)
            continue;
        Stack found = {0};
        memcpy(found.prefix, entry->name, length);
        if (!remember(&blocks, block_name(text, found.prefix, number), arena, err))
            return false;
        if (names_get(&by_prefix, found.prefix) || stacks->count == MAX_STACKS)
            continue;
        Stack *stack = arena_copy(arena, &found, sizeof found, err);
        if (!list_push(stacks, arena, stack, err) || !names_put(&by_prefix, arena, stack->prefix, stack, err))
            return false;
    }
    list_each (Stack, stack, stacks) {
        while (names_get(&blocks, block_name(text, stack->prefix, stack->length)))
            stack->length++;
    }
    return true;
}

/* Finds the section that matches the pattern. `path` is that of `object`. The outermost match wins. */
static json_t *find_section(const char *pattern, json_t *object, const char *path, unsigned levels)
{
    json_t *nested = NULL;
    json_t *member;
    const char *key;
    json_object_foreach (object, key, member) {
        if (!json_is_object(member))
            continue;
        char inner[MAX_PREFIX_BYTES];
        snprintf(inner, sizeof inner, "%s%s%s", path, *path ? "." : "", key);
        if (matches(pattern, inner))
            return member;
        if (!nested && levels > 1)
            nested = find_section(pattern, member, inner, levels - 1);
    }
    return nested;
}

/* A setting is a number, or a list with an item for each block. Anything else counts as 0. */
static uint64_t count_of(const json_t *settings, const char *key)
{
    const json_t *value = key ? json_member(settings, key) : NULL;
    const double number = json_is_array(value) ? (double)json_array_size(value) : json_number_value(value);
    return number >= 1 && number <= UINT32_MAX ? (uint64_t)number : 0;
}

/* What one config leads a rule to expect. */
typedef struct {
    const Rule *rule;
    const json_t *settings;
    bool is_at_top;
    const char *key; /* the first of the rule's that gives a count */
    uint64_t count;  /* 0 if none does */
} Expectation;

static Expectation expectation_of(const Rule *rule, json_t *config)
{
    Expectation expected = {.rule = rule, .settings = find_section(rule->section, config, "", MAX_SECTION_LEVELS)};
    expected.is_at_top = !expected.settings && matches(rule->section, "");
    if (expected.is_at_top)
        expected.settings = config;
    for (size_t i = 0; i < MAX_KEYS && !expected.count; i++) {
        expected.key = rule->keys[i];
        expected.count = count_of(expected.settings, expected.key);
    }
    return expected;
}

static bool fits(const Expectation *expected, uint64_t length)
{
    for (size_t i = 0; length && i < MAX_KEYS; i++) {
        if (count_of(expected->settings, expected->rule->keys[i]) == length)
            return true;
    }
    return length >= expected->count;
}

/* Returns the stack that has too few blocks, or NULL if the rule is met or applies to no stack. */
static const Stack *find_short_stack(const Expectation *expected, const List *stacks)
{
    const Rule *rule = expected->rule;
    const Stack *longest = NULL;
    uint64_t total = 0;
    list_each (const Stack, stack, stacks) {
        const bool is_named = matches(rule->prefix, stack->prefix);
        const bool is_related = !matches(rule->unrelated, stack->prefix);
        const bool may_be_counted = is_named || rule->is_guess;
        /* A count at the top of the config may be that of any stack, as it is in a model that has only a tower. */
        if (may_be_counted && (is_related || expected->is_at_top) && fits(expected, stack->length))
            return NULL;
        if (!is_named || !is_related)
            continue;
        total += stack->length;
        if (!longest || stack->length > longest->length)
            longest = stack;
    }
    return rule->is_guess && total == expected->count ? NULL : longest;
}

/* Whether a language model has its embedding and no block at all, as its first shard may. */
static bool has_lone_embedding(const Checkpoint *checkpoint, const List *stacks)
{
    list_each (const Stack, stack, stacks) {
        if (!matches(NOT_TEXT, stack->prefix))
            return false;
    }
    /* Beside a tower, an embedding of another name may be the tower's own, as in VisualBERT. */
    const char *embedding = stacks->count ? "?(*.)embed_tokens.weight" : "?(*.)@(" INPUT_EMBEDDING_NAMES ").weight";
    list_each (const CheckpointTensor, entry, &checkpoint->tensors) {
        if (matches(embedding, entry->name))
            return true;
    }
    return false;
}

static bool check_stacks(Model *model, const List *stacks, Error *err)
{
    json_t *config = model->checkpoint->config;
    /* The guesses were checked against transformers' own model types. A model's own code may drop blocks on purpose. */
    const bool has_type = json_member(config, "model_type");
    const bool may_guess = has_type && !json_member(config, "auto_map");
    for (const Rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        const Expectation expected = expectation_of(rule, config);
        if (!expected.count || (rule->is_guess && !may_guess))
            continue;
        const Stack *stack = find_short_stack(&expected, stacks);
        if (stack)
            return model_withhold_checkpoint(model, err,
                                             "the config's \"%s\" counts %" PRIu64 " blocks, but %s.%" PRIu64
                                             " has no tensors; is a shard missing?",
                                             expected.key, expected.count, stack->prefix, stack->length);
    }
    /* A single block may have no number, as in EAGLE's draft models. */
    const Expectation language = expectation_of(&rules[0], config);
    if (has_type && language.count > 1 && has_lone_embedding(model->checkpoint, stacks))
        return model_withhold_checkpoint(
            model, err, "the config's \"%s\" counts %" PRIu64 " blocks, but none has tensors; is a shard missing?",
            language.key, language.count);
    return true;
}

static bool counts_its_blocks(const json_t *config)
{
    if (architecture_of(config)->counts_other_than_blocks)
        return false;
    /* Models that were pruned block by block, such as Nemotron-NAS, keep the numbers of blocks that do nothing. */
    return !json_member(config, "block_configs");
}

static bool check_own_blocks(Model *model, Error *err)
{
    const json_t *config = model->checkpoint->config;
    if (config && !model->checkpoint->tensors.count && !model->components.count)
        return model_withhold_checkpoint(model, err, "it has a config but no tensors");
    if (!config || !counts_its_blocks(config))
        return true;
    AUTO_ARENA Arena scratch = {0};
    List stacks = {0};
    return find_stacks(model->checkpoint, &stacks, &scratch, err) && check_stacks(model, &stacks, err);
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
