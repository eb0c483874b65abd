/* Layers that a quantizer stored as linear ones, [out, in], although the model may hold them as [in, out]. */
#include <string.h>
#include <strings.h>

#include "architectures/registry.h"
#include "base/arith.h"
#include "base/text.h"
#include "formats/schemes/common/quantized.h"

static const char *leaf_of(const char *module)
{
    const char *dot = strrchr(module, '.');
    return dot ? dot + 1 : module;
}

static bool has_embedding_name(const char *leaf)
{
    static const char *const endings[] = {
        "embed_tokens", "embed_positions", "embed_in", "embedding", "embeddings", "wte", "wpe", "shared",
    };
    /* A patch embedding that is a convolution is never quantized so, and SigLIP 2's is a linear layer. */
    if (strstr(leaf, "patch_embed"))
        return false;
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        if (text_ends_with(leaf, endings[i]))
            return true;
    }
    return false;
}

static bool has_gpt2_name(const char *leaf)
{
    static const char *const names[] = {"c_attn", "q_attn", "c_proj", "c_fc", "c_fc2"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!strcasecmp(leaf, names[i]))
            return true;
    }
    return false;
}

static bool withhold(const Quantized *quantized, const char *module, const char *kind)
{
    return model_withhold_checkpoint(
        quantized->model, quantized->err,
        "%s looks like %s, which was quantized as a linear layer: its weight may be the transpose of the original's",
        module, kind);
}

/* c_attn computes two or three projections of its input, so its shape shows which way the writer stored it. */
static bool is_stored_as_linear(const Tensor *weight, const char *leaf)
{
    if (!weight || weight->shape.rank != 2)
        return false;
    return strcmp(leaf, "c_attn") || weight->shape.dims[0] > weight->shape.dims[1];
}

bool quantized_settle_conv1d(const Quantized *quantized, const char *module)
{
    Model *model = quantized->model;
    const char *leaf = leaf_of(module);
    const Gpt2Layers kind = architecture_of(model->config)->gpt2_layers;
    if (!has_gpt2_name(leaf) || kind == GPT2_LAYERS_LINEAR)
        return true;
    const Tensor *weight = names_get_joined(&model->by_name, module, ".weight");
    /* A model's own code may have Conv1D layers under other names too, as SantaCoder has kv_attn. */
    if (kind == GPT2_LAYERS_UNKNOWN || has_own_model_code(model->config) || !is_stored_as_linear(weight, leaf))
        return withhold(quantized, module, "a Conv1D layer");
    return names_put(&model->transposed, &model->arena, weight->name, weight->name, quantized->err);
}

bool quantized_require_linear(const Quantized *quantized, const char *module)
{
    if (has_embedding_name(leaf_of(module)))
        return withhold(quantized, module, "an embedding");
    return quantized_settle_conv1d(quantized, module);
}
