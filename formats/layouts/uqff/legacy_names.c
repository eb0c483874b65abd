/* A 0.x layer's number is its place in a list that mistral.rs built for each architecture. In the lists that
 * the registry has, 0 is the head, even if it is tied, and every block then has the same modules. */
#include <stdio.h>
#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"
#include "formats/layouts/uqff/uqff.h"

/* Configs omit defaults, so the sizes come from the residual. */
typedef struct {
    const Architecture *architecture;
    const char *prefix;
    const Shape *embedding;
    size_t blocks, block_layers, shared_layers, expert_layers;
} Plan;

static const Architecture *find_architecture(const json_t *config, Error *err)
{
    const char *model_type = json_string_value(json_member(config, "model_type"));
    if (!model_type)
        return fail_null(err, "no config.json gives a model type");
    const Architecture *architecture = architecture_of(config);
    if (architecture->uqff.numbered)
        return architecture;
    return fail_null(err, "the order of layers in model type \"%s\" is not known", model_type);
}

static size_t count_modules(const BlockModule *modules)
{
    size_t count = 0;
    while (modules && modules[count].name)
        count++;
    return count;
}

static size_t count_blocks(const Store *residual, const char *prefix)
{
    size_t blocks = 0;
    list_each (const Array, array, &residual->arrays) {
        const bool is_in_block =
            text_starts_with(array->name, prefix) && text_starts_with(array->name + strlen(prefix), "model.layers.");
        if (is_in_block && text_ends_with(array->name, ".input_layernorm.weight"))
            blocks++;
    }
    return blocks;
}

static bool make_plan(const json_t *config, const Store *residual, Plan *plan, Error *err)
{
    static const char embedding_name[] = "model.embed_tokens.weight";
    plan->architecture = find_architecture(config, err);
    if (!plan->architecture)
        return false;
    plan->prefix = store_find(residual, "language_model.", embedding_name) ? "language_model." : "";
    const Array *embedding = store_find(residual, plan->prefix, embedding_name);
    if (!embedding || embedding->shape.rank != 2)
        return fail(err, "no " UQFF_RESIDUAL " gives the matrix %s", embedding_name);
    plan->embedding = &embedding->shape;
    plan->blocks = count_blocks(residual, plan->prefix);

    plan->shared_layers = count_modules(plan->architecture->uqff.numbered);
    plan->expert_layers = count_modules(plan->architecture->uqff.numbered_expert);
    int64_t experts = 0;
    if (plan->expert_layers && !json_get_int(config, "num_local_experts", 1, LIMIT_TENSORS, &experts, err))
        return fail_in(err, "in config.json");
    plan->block_layers = plan->shared_layers + (size_t)experts * plan->expert_layers;
    return true;
}

static bool name_block_layer(const Plan *plan, size_t index, Layer *layer, Arena *arena, Error *err)
{
    const size_t place = index % plan->block_layers;
    const size_t shared = plan->shared_layers;
    const UqffFacts *order = &plan->architecture->uqff;
    const BlockModule *module;
    char parent[64] = "";
    if (place < shared) {
        module = &order->numbered[place];
    } else {
        const size_t expert = (place - shared) / plan->expert_layers;
        module = &order->numbered_expert[(place - shared) % plan->expert_layers];
        snprintf(parent, sizeof parent, "block_sparse_moe.experts.%zu.", expert);
    }
    layer->name = arena_printf(arena, err, "%smodel.layers.%zu.%s%s", plan->prefix, index / plan->block_layers, parent,
                               module->name);
    const uint64_t hidden = plan->embedding->dims[1];
    if (!layer->name)
        return false;
    if (layer->shape.rank == 2 && layer->shape.dims[module->axis] == hidden)
        return true;
    return fail(err, "layer %zu has shape %s, which does not fit %s at a hidden size of %" PRIu64, index + 1,
                shape_text(&layer->shape).text, layer->name, hidden);
}

static bool check_numbers(const Plan *plan, const Layer *layers, size_t count, Error *err)
{
    const size_t expected = 1 + plan->blocks * plan->block_layers;
    if (count != expected)
        return fail(err, "there are %zu layers where %zu blocks of %s have %zu", count, plan->blocks,
                    plan->architecture->model_type, expected);
    for (size_t i = 0; i < count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", i);
        if (strcmp(layers[i].name, number))
            return fail(err, "layer %zu is missing", i);
    }
    return true;
}

bool legacy_name_layers(Model *model, Layer *layers, size_t count, const Store *residual, Error *err)
{
    Plan plan;
    if (!make_plan(model->config, residual, &plan, err) || !check_numbers(&plan, layers, count, err))
        return false;
    if (!shape_equal(&layers[0].shape, plan.embedding))
        return fail(err, "layer 0 has shape %s where the head has %s", shape_text(&layers[0].shape).text,
                    shape_text(plan.embedding).text);
    for (size_t i = 1; i < count; i++) {
        if (!name_block_layer(&plan, i - 1, &layers[i], &model->arena, err))
            return false;
    }
    layers[0].name = arena_printf(&model->arena, err, "%slm_head", plan.prefix);
    return layers[0].name != NULL;
}
