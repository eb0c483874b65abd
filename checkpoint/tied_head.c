#include "checkpoint/tied_head.h"

#include <string.h>

#include "architectures/registry.h"
#include "base/scope.h"
#include "tensor/decode.h"
#include "tensor/plain.h"

enum { COMPARED_AT_ONCE = 1 << 16 };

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

const Tensor *tied_head_embedding(const Model *model, const Tensor *tensor)
{
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (strcmp(tensor->name, pairs[i].head))
            continue;
        const Tensor *embedding = names_get(&model->by_name, pairs[i].embedding);
        if (embedding && shape_equal(&embedding->shape, &tensor->shape))
            return config_ties(model->config) ? embedding : NULL;
    }
    return NULL;
}

bool tied_head_is_copy(const Tensor *head, const Tensor *embedding, bool *is_copy, Error *err)
{
    AUTO_FREE float *values = malloc((size_t)2 * COMPARED_AT_ONCE * sizeof *values);
    const uint64_t elements = shape_elements(&head->shape);
    *is_copy = !tensor_is_integer(head) && !tensor_is_integer(embedding);
    for (uint64_t first = 0; values && *is_copy && first < elements; first += COMPARED_AT_ONCE) {
        const uint64_t count = min_u64(COMPARED_AT_ONCE, elements - first);
        if (!tensor_read_floats(head, first, count, values, err) ||
            !tensor_read_floats(embedding, first, count, values + count, err))
            return false;
        *is_copy = !memcmp((void *)values, values + count, count * sizeof *values);
    }
    return values || fail_memory(err);
}

bool tied_head_untie(json_t *config, Error *err)
{
    json_t *text_config = json_member(config, "text_config");
    return json_put(config, "tie_word_embeddings", json_false(), err) &&
           (!json_is_object(text_config) || json_put(text_config, "tie_word_embeddings", json_false(), err));
}
