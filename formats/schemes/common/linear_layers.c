/* Layers that a quantizer stored as linear ones, [out, in], although the model may hold them as [in, out]. */
#include <string.h>

#include "architectures/module_names.h"
#include "architectures/registry.h"
#include "base/text.h"
#include "formats/schemes/common/quantized.h"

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
    const char *leaf = text_after_last(module, '.');
    const Gpt2Layers kind = architecture_of(model->config)->gpt2_layers;
    if (!module_has_gpt2_name(module) || kind == GPT2_LAYERS_LINEAR)
        return true;
    const Tensor *weight = names_get_joined(&model->by_name, module, ".weight");
    /* A model's own code may have Conv1D layers under other names too, as SantaCoder has kv_attn. */
    if (kind == GPT2_LAYERS_UNKNOWN || has_own_model_code(model->config) || !is_stored_as_linear(weight, leaf))
        return withhold(quantized, module, "a Conv1D layer");
    return names_put(&model->transposed, &model->arena, weight->name, weight->name, quantized->err);
}

bool quantized_require_linear(const Quantized *quantized, const char *module)
{
    if (module_has_embedding_name(module))
        return withhold(quantized, module, "an embedding");
    return quantized_settle_conv1d(quantized, module);
}
