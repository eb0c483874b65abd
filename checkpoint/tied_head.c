#include "checkpoint/tied_head.h"

#include <string.h>

#include "architectures/registry.h"
#include "base/scope.h"
#include "tensor/decode.h"
#include "tensor/plain.h"

enum { COMPARED_AT_ONCE = 1 << 16 };

static const struct {
    const char *embedding, *head;
    const char *model_type; /* if other types have another head for this embedding */
} pairs[] = {
    {"model.embed_tokens.weight", "lm_head.weight"},
    {"embed_tokens.weight", "lm_head.weight"},
    {"model.language_model.embed_tokens.weight", "lm_head.weight"},
    {"model.text_model.embed_tokens.weight", "lm_head.weight"},
    {"language_model.model.embed_tokens.weight", "language_model.lm_head.weight"},
    {"transformer.wte.weight", "lm_head.weight"},
    {"wte.weight", "lm_head.weight"},
    {"transformer.word_embeddings.weight", "lm_head.weight"},
    {"word_embeddings.weight", "lm_head.weight"},
    {"backbone.embeddings.weight", "lm_head.weight"},
    {"model.decoder.embed_tokens.weight", "lm_head.weight", "opt"},
    {"decoder.embed_tokens.weight", "lm_head.weight", "opt"},
    {"token_embd.weight", "output.weight"},
};

StatedTie tied_head_stated(const json_t *config)
{
    const json_t *outer = json_member(config, "tie_word_embeddings");
    const json_t *inner = json_member(json_member(config, "text_config"), "tie_word_embeddings");
    if (!outer && !inner)
        return TIE_UNSTATED;
    if (outer && inner && json_is_true(outer) != json_is_true(inner))
        return TIE_CONTRADICTED;
    return json_is_true(outer) || json_is_true(inner) ? TIE_TIED : TIE_UNTIED;
}

bool tied_head_is_configured(const json_t *config)
{
    const StatedTie stated = tied_head_stated(config);
    return stated == TIE_UNSTATED ? architecture_of(config)->ties_head_by_default : stated == TIE_TIED;
}

const char *tied_head_name(const char *embedding, const json_t *config)
{
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (strcmp(embedding, pairs[i].embedding))
            continue;
        if (!pairs[i].model_type || !strcmp(pairs[i].model_type, model_type_of(config)))
            return pairs[i].head;
    }
    return NULL;
}

const Tensor *tied_head_embedding(const Model *model, const Tensor *tensor)
{
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (strcmp(tensor->name, pairs[i].head))
            continue;
        const Tensor *embedding = names_get(&model->by_name, pairs[i].embedding);
        if (embedding && shape_equal(&embedding->shape, &tensor->shape))
            return tied_head_is_configured(model->config) ? embedding : NULL;
    }
    return NULL;
}

static bool are_comparable(const Tensor *head, const Tensor *embedding)
{
    return shape_equal(&head->shape, &embedding->shape) && !tensor_is_integer(head) && !tensor_is_integer(embedding) &&
           !head->error && !embedding->error;
}

bool tied_head_is_copy(const Tensor *head, const Tensor *embedding, bool *is_copy, Error *err)
{
    AUTO_FREE float *values = malloc((size_t)2 * COMPARED_AT_ONCE * sizeof *values);
    const uint64_t elements = shape_elements(&head->shape);
    *is_copy = are_comparable(head, embedding);
    if (!values)
        return fail_memory(err);
    for (uint64_t first = 0; *is_copy && first < elements; first += COMPARED_AT_ONCE) {
        const uint64_t count = min_u64(COMPARED_AT_ONCE, elements - first);
        if (!tensor_read_floats(head, first, count, values, err) ||
            !tensor_read_floats(embedding, first, count, values + count, err))
            return false;
        *is_copy = !memcmp((void *)values, values + count, count * sizeof *values);
    }
    return true;
}

bool tied_head_is_alike(const Tensor *head, const Tensor *embedding, bool *is_alike, Error *err)
{
    const uint64_t elements = shape_elements(&head->shape);
    *is_alike = false;
    if (!elements || !are_comparable(head, embedding))
        return true;

    /* The sample is from the middle, since both ends of a vocabulary have tokens that were never trained. */
    const uint64_t count = min_u64(COMPARED_AT_ONCE, elements);
    const uint64_t first = (elements - count) / 2;
    AUTO_FREE float *values = malloc(2 * count * sizeof *values);
    if (!values)
        return fail_memory(err);
    if (!tensor_read_floats(head, first, count, values, err) ||
        !tensor_read_floats(embedding, first, count, values + count, err))
        return false;

    double distance = 0;
    double length = 0;
    for (uint64_t i = 0; i < count; i++) {
        const double value = values[count + i];
        distance += (values[i] - value) * (values[i] - value);
        length += value * value;
    }
    /* Two bits for each weight leave about an eighth of the squared length. Unrelated tables have more than all of it.
     */
    *is_alike = distance <= length / 4;
    return true;
}

bool tied_head_set_tied(json_t *config, bool is_tied, Error *err)
{
    json_t *text_config = json_member(config, "text_config");
    if (!json_put(config, "tie_word_embeddings", json_boolean(is_tied), err))
        return false;
    if (!json_is_object(text_config))
        return true;
    return json_put(text_config, "tie_word_embeddings", json_boolean(is_tied), err);
}
