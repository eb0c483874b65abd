#include "checkpoint/adapters/tie.h"

#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"
#include "checkpoint/tied_head.h"

static const char *class_name_of(const json_t *config)
{
    return json_string_value(json_array_get(json_member(config, "architectures"), 0));
}

/* A model without a head, such as an encoder, has nothing to tie. */
static bool predicts_tokens(const json_t *config)
{
    const char *name = class_name_of(config);
    return !name || strstr(name, "LM") || strstr(name, "Generation");
}

/* A masked model ties more than one weight, and code that comes with a model may not heed "tie_word_embeddings". */
static bool can_be_untied(const json_t *config)
{
    const char *name = class_name_of(config);
    if (name && strstr(name, "MaskedLM"))
        return false;
    return !has_own_model_code(config) || *architecture_of(config)->model_type;
}

void tie_find(Merge *merge, bool is_for_head)
{
    const json_t *config = merge_config(merge);
    if (!is_for_head && !predicts_tokens(config))
        return;

    Tie tie = {0};
    bool has_head = false;
    for (size_t i = 0; i < merge_count_names(merge); i++) {
        const char *name = merge_name_at(merge, i);
        has_head |= text_ends_with(name, "weight") && is_head_name(name);
        if (!tie.head && tied_head_name(name, config))
            tie = (Tie){.embedding = name, .head = tied_head_name(name, config)};
    }
    const StatedTie stated = tied_head_stated(config);
    const bool stores_head = tie.head && merge_find(merge, tie.head);
    if (!tie.head || !can_be_untied(config) || has_head != stores_head) {
        merge->tie.is_fixed = !has_head || stated == TIE_TIED || stated == TIE_CONTRADICTED;
        return;
    }
    /* An untied model may have been saved without its head, as embedding models are. */
    if (!stores_head && stated == TIE_UNTIED)
        return;
    tie.is_head_implied = !stores_head;
    merge->tie = tie;
    MergeHistory *history = merge->history;
    if (!history->head) {
        history->embedding = merge_find(merge, tie.embedding);
        history->head = merge_find(merge, tie.head);
    }
}

bool tie_check_change(const Merge *merge, const char *name)
{
    const bool is_side = text_ends_with(name, "weight") && (is_embedding_name(name) || is_head_name(name));
    if (!is_side || !merge->tie.is_fixed)
        return true;
    return fail_as(merge->err, ERROR_UNSUPPORTED,
                   "it changes %s, but the model's embedding and head are tied, and qfs cannot untie those of model "
                   "type \"%s\"",
                   name, model_type_of(merge_config(merge)));
}

bool tie_is_side(const Change *change, const char *side)
{
    return side && !strcmp(change->name, side);
}

/* The checkpoint's config is untied wherever a quantizer kept a head of its own, so this is the writer's. */
static const json_t *original_config(const Model *model)
{
    if (!model->config && model->base)
        return model->base->config;
    return model->config;
}

bool tie_was_shared(Merge *merge, bool *was_shared)
{
    const Tie *tie = &merge->tie;
    const json_t *config = original_config(merge->model);
    /* Each adapter was trained on the model without the others. */
    const MergeHistory *history = merge->history;
    *was_shared = tie->head && (tie->is_head_implied || history->head == history->embedding);
    if (!tie->head || *was_shared || tied_head_stated(config) == TIE_UNTIED)
        return true;

    /* transformers does not tie a head that differs from the embedding, whatever the config says. */
    if (!tied_head_is_alike(history->head, history->embedding, was_shared, merge->err))
        return false;
    if (!*was_shared || tied_head_is_configured(config))
        return true;
    return model_warn(merge->model, merge->err, "doubtful_adapter",
                      "no config says whether the model's head was tied to its embedding; their values are alike, so "
                      "it is taken to be, and gets the adapter's new rows too");
}
