#include "checkpoint/onnx_genai.h"

#include <stdio.h>
#include <string.h>

#include "architectures/registry.h"
#include "checkpoint/gguf/evaluator.h"
#include "checkpoint/gguf/rules.h"
#include "checkpoint/tied_head.h"

static const char embedding_name[] = "model.embed_tokens.weight";
static const char head_name[] = "lm_head.weight";

static const GgufMapping *find_mapping(const json_t *config, Error *err)
{
    if (!config)
        return fail_null(err, "onnxruntime-genai does not write the original's config.json; put it beside the model, "
                              "or give the original's folder with -o base=");
    const GgufMapping *mapping = architecture_of(config)->onnx_genai;
    if (!mapping)
        return fail_null(err, "onnxruntime-genai joins and shifts tensors, and qfs cannot restore model type \"%.64s\"",
                         model_type_of(config));
    return mapping;
}

static bool offer(Translation *translation, const char *name, const Tensor *tensor)
{
    return names_put(&translation->tensors, translation->scratch, name, tensor, translation->err);
}

/* The builder counts the final norm as one more layer. */
static bool offer_final_norm(Translation *translation)
{
    int64_t layers;
    if (!formula_integer(translation, "layers", 1, MAX_LAYERS, &layers))
        return false;
    char name[WORD_BYTES];
    snprintf(name, sizeof name, "model.layers.%" PRId64 ".final_norm_layernorm.weight", layers);
    const Tensor *norm = names_get(&translation->tensors, name);
    if (!norm)
        return fail(translation->err, "tensor %s is missing", name);
    return offer(translation, "model.norm.weight", norm);
}

/* A tied model may store the head alone, the embedding alone, or both, which may be quantized differently. */
static bool settle_head(Translation *translation, bool *has_head)
{
    const Tensor *head = names_get(&translation->tensors, head_name);
    const Tensor *embedding = names_get(&translation->tensors, embedding_name);
    *has_head = !tied_head_is_configured(translation->base);
    if (*has_head || !head)
        return true;
    if (!embedding)
        return offer(translation, embedding_name, head);
    bool is_copy;
    if (!tied_head_is_copy(head, embedding, &is_copy, translation->err))
        return false;
    if (is_copy)
        return names_put(&translation->taken, translation->scratch, head->name, head, translation->err);
    *has_head = true;
    return tied_head_set_tied(translation->checkpoint->config, false, translation->err);
}

static bool offer_tensors(Translation *translation)
{
    list_each (const Tensor, tensor, &translation->model->tensors) {
        if (!offer(translation, tensor->name, tensor))
            return false;
    }
    bool has_head;
    if (!offer_final_norm(translation) || !settle_head(translation, &has_head))
        return false;
    json_t *facts = json_pack("{sb}", "has_head", has_head);
    translation->facts = json_keep(translation->scratch, facts, translation->err);
    return translation->facts != NULL;
}

static bool check_all_taken(const Translation *translation)
{
    list_each (const Tensor, tensor, &translation->model->tensors) {
        if (checkpoint_wants(tensor) && !names_get(&translation->taken, tensor->name))
            return fail(translation->err, "tensor %s has no counterpart in the model that config.json describes",
                        tensor->name);
    }
    return true;
}

bool onnx_genai_translate(Model *model, Checkpoint *checkpoint, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    Translation translation = {
        .file = model,
        .model = model,
        .checkpoint = checkpoint,
        .mapping = find_mapping(checkpoint->config, err),
        .base = checkpoint->config,
        .scratch = &scratch,
        .err = err,
    };
    if (!translation.mapping || !gguf_use_definitions(&translation, translation.mapping))
        return false;
    checkpoint->is_complete = true;
    if (!offer_tensors(&translation) || !gguf_apply_rules(&translation, "", ""))
        return false;
    return check_all_taken(&translation);
}
