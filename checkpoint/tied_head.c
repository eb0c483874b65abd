#include "checkpoint/tied_head.h"

#include <string.h>

#include "architectures/registry.h"

static const struct {
    const char *head, *embedding;
} pairs[] = {
    {"lm_head.weight", "model.embed_tokens.weight"},
    {"lm_head.weight", "model.language_model.embed_tokens.weight"},
    {"language_model.lm_head.weight", "language_model.model.embed_tokens.weight"},
};

/* Where a config contradicts itself, keeping the head loses nothing. */
static bool config_ties(const json_t *config)
{
    const json_t *outer = json_member(config, "tie_word_embeddings");
    const json_t *inner = json_member(json_member(config, "text_config"), "tie_word_embeddings");
    if (outer || inner)
        return (!outer || json_is_true(outer)) && (!inner || json_is_true(inner));
    return architecture_of(config)->ties_head_by_default;
}

bool is_tied_head(const Model *model, const Tensor *tensor)
{
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (strcmp(tensor->name, pairs[i].head))
            continue;
        const Tensor *embedding = names_get(&model->by_name, pairs[i].embedding);
        if (embedding && shape_equal(&embedding->shape, &tensor->shape))
            return config_ties(model->config);
    }
    return false;
}
