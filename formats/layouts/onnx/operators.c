#include "formats/layouts/onnx/operators.h"

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"
#include "formats/containers/onnx_tensor.h"

#define BYTES (TYPE_BIT(TYPE_U8) | TYPE_BIT(TYPE_I8))

static const char quantized[] = "_quantized";

/* An input index of 0 is free to mean none, since no operator has its scales or zero points there. */
enum { NO_INPUT = 0 };

/* One node's use of an initializer that holds codes. */
typedef struct {
    const OnnxGraph *graph;
    const OnnxNode *node;
    Recipe recipe; /* with its codes */
    Arena *arena;
    Error *err;
} Use;

static bool refuse(const Use *use, const char *problem)
{
    return array_fail_as(use->recipe.codes, use->err, ERROR_UNSUPPORTED, "its %s node %s", use->node->op_type, problem);
}

/* Sets the recipe's scales and zero points to the node's inputs at those indices. */
static bool take_inputs(Use *use, size_t scales, size_t zeros)
{
    Recipe *recipe = &use->recipe;
    if (scales != NO_INPUT)
        recipe->scales = onnx_input(use->graph, use->node, scales);
    const bool needs_zeros = zeros != NO_INPUT && onnx_has_input(use->node, zeros);
    recipe->zeros = needs_zeros ? onnx_input(use->graph, use->node, zeros) : NULL;
    if (!recipe->scales || (needs_zeros && !recipe->zeros))
        return refuse(use, "has no scale or zero point among the initializers");
    return true;
}

/* Later nodes apply the scale, which only its name ties to the codes. */
static bool find_by_name(Use *use, const char *suffix, const Array **part)
{
    const char *name = use->recipe.codes->name;
    const char *stem =
        text_without_suffix(use->arena, name, text_ends_with(name, quantized) ? quantized : "", use->err);
    if (!stem)
        return false;
    *part = store_find(&use->graph->store, stem, suffix);
    return true;
}

static bool dequantize_linear(Use *use)
{
    use->recipe.axis = onnx_attribute(use->node, "axis", 1);
    use->recipe.block = onnx_attribute(use->node, "block_size", 0);
    return take_inputs(use, 1, 2);
}

static bool gather(Use *use)
{
    if (!find_by_name(use, "_scale", &use->recipe.scales))
        return false;
    if (!take_inputs(use, NO_INPUT, NO_INPUT))
        return false;
    if (!find_by_name(use, "_zero_point", &use->recipe.zeros))
        return false;
    if (shape_elements(&use->recipe.scales->shape) != 1)
        return refuse(use, "has several scales; expected one");
    return true;
}

static bool integer_product(Use *use)
{
    use->recipe.axis = strcmp(use->node->op_type, "ConvInteger") ? -1 : 0;
    return find_by_name(use, "_scale", &use->recipe.scales) && take_inputs(use, NO_INPUT, 3);
}

static void take_sizes(Use *use)
{
    use->recipe.rows = onnx_attribute(use->node, "N", 0);
    use->recipe.columns = onnx_attribute(use->node, "K", 0);
    use->recipe.block = onnx_attribute(use->node, "block_size", 0);
    use->recipe.is_transposed = true;
}

static bool matmul_nbits(Use *use)
{
    take_sizes(use);
    use->recipe.form = FORM_ROWS;
    use->recipe.bits = onnx_attribute(use->node, "bits", 4);
    if (onnx_has_input(use->node, 4) || onnx_attribute(use->node, "weight_prepacked", 0))
        return refuse(use, "has a g_idx, or prepacked weights, which qfs does not read");
    return take_inputs(use, 2, 3);
}

static bool matmul_bnb4(Use *use)
{
    take_sizes(use);
    use->recipe.form = FORM_BNB4;
    use->recipe.table = onnx_attribute(use->node, "quant_type", -1);
    if (!onnx_attribute(use->node, "transB", 1) || use->recipe.table < 0 || use->recipe.table > 1)
        return refuse(use, "has a transB of 0, or a quant_type other than FP4 and NF4, which qfs does not read");
    return take_inputs(use, 2, NO_INPUT);
}

static bool gather_blocks(Use *use)
{
    Recipe *recipe = &use->recipe;
    const Shape *shape = &recipe->codes->shape;
    recipe->axis = onnx_attribute(use->node, "quantize_axis", 1);
    recipe->block = onnx_attribute(use->node, "block_size", 128);
    if (!take_inputs(use, 2, 3))
        return false;
    if (onnx_is_nibbles(recipe->codes)) {
        if (!recipe->zeros && recipe->codes->unknown_type != onnx_int4)
            return refuse(use, "has UINT4 without zero points, whose default has changed over time");
        return true;
    }
    recipe->bits = onnx_attribute(use->node, "bits", 4);
    if (shape->rank != 2 || (recipe->axis != 1 && recipe->axis != -1) || (recipe->bits != 4 && recipe->bits != 8))
        return refuse(use, "does not have rows of 4 or 8 bits");
    recipe->form = FORM_ROWS;
    recipe->axis = 0;
    recipe->rows = (int64_t)shape->dims[0];
    recipe->columns = (int64_t)shape->dims[1] * 8 / recipe->bits;
    return true;
}

static const struct {
    const char *name;
    size_t codes; /* which input they are */
    bool (*describe)(Use *use);
} operators[] = {
    {"DequantizeLinear", 0, dequantize_linear}, {"Gather", 0, gather},
    {"MatMulInteger", 1, integer_product},      {"ConvInteger", 1, integer_product},
    {"MatMulNBits", 1, matmul_nbits},           {"MatMulBnb4", 1, matmul_bnb4},
    {"GatherBlockQuantized", 0, gather_blocks},
};

static void normalize(Recipe *recipe)
{
    if (recipe->form != FORM_AFFINE)
        return;
    if (recipe->axis < 0)
        recipe->axis += recipe->codes->shape.rank;
    if (shape_elements(&recipe->scales->shape) == 1) {
        recipe->axis = 0;
        recipe->block = 0;
    }
}

static bool is_same(const Recipe *a, const Recipe *b)
{
    return a->form == b->form && a->scales == b->scales && a->zeros == b->zeros && a->axis == b->axis &&
           a->block == b->block && a->rows == b->rows && a->columns == b->columns && a->bits == b->bits &&
           a->table == b->table && a->is_transposed == b->is_transposed;
}

static bool keep(Use *use, NameTable *recipes)
{
    Recipe *recipe = &use->recipe;
    store_find(&use->graph->store, recipe->codes->name, "")->is_taken = true;
    store_find(&use->graph->store, recipe->scales->name, "")->is_taken = true;
    if (recipe->zeros)
        store_find(&use->graph->store, recipe->zeros->name, "")->is_taken = true;
    normalize(recipe);
    const Recipe *earlier = names_get(recipes, recipe->codes->name);
    if (earlier)
        return is_same(earlier, recipe) || refuse(use, "decodes it otherwise than an earlier node");
    const Recipe *kept = arena_copy(use->arena, recipe, sizeof *recipe, use->err);
    return kept && names_put(recipes, use->arena, recipe->codes->name, kept, use->err);
}

static bool looks_like_codes(const Array *array, bool is_quantized_operator)
{
    if (text_ends_with(array->name, quantized) || onnx_is_nibbles(array))
        return true;
    return is_quantized_operator && (BYTES & TYPE_BIT(array->type)) && array->shape.rank > 1;
}

/* Refuses inputs that hold codes which no recipe explains. If they passed for integers, they would be wrong weights. */
static bool check_other_inputs(const Use *use)
{
    const bool is_quantized_operator =
        !fnmatch("@(Q[A-Z]*|*Quant*|*Integer*|*Q4*|*NBits*)", use->node->op_type, FNM_EXTMATCH);
    for (size_t i = 0; i < use->node->inputs.count; i++) {
        const Array *input = onnx_input(use->graph, use->node, i);
        if (!input || input == use->recipe.codes || input == use->recipe.zeros)
            continue;
        if (looks_like_codes(input, is_quantized_operator))
            return array_fail_as(input, use->err, ERROR_UNSUPPORTED,
                                 "it holds codes for the operator %s, which qfs does not read there",
                                 use->node->op_type);
    }
    if (strcmp(use->node->op_type, "QMoE"))
        return true;
    return fail_as(use->err, ERROR_UNSUPPORTED, "the graph has the operator QMoE, which qfs does not read");
}

static bool read_node(Use *use, NameTable *recipes)
{
    const OnnxNode *node = use->node;
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        if (strcmp(node->op_type, operators[i].name))
            continue;
        const Array *codes = onnx_input(use->graph, node, operators[i].codes);
        if (!codes)
            continue;
        /* A Gather also reads plain arrays, so only type and name show that it reads codes. */
        const bool is_named_as_codes = (BYTES & TYPE_BIT(codes->type)) && text_ends_with(codes->name, quantized);
        if (operators[i].describe == gather && !is_named_as_codes)
            continue;
        use->recipe.codes = codes;
        if (*node->domain && strcmp(node->domain, "ai.onnx") && strcmp(node->domain, "com.microsoft"))
            return refuse(use, "is of a domain that qfs does not know");
        if (!operators[i].describe(use) || !keep(use, recipes))
            return false;
    }
    const bool is_conversion = !strcmp(node->op_type, "DequantizeLinear") || !strcmp(node->op_type, "QuantizeLinear");
    if (!is_conversion)
        return check_other_inputs(use);
    /* Inputs 1 and 2 are a scale and a zero point, which are no weights even if they serve an activation. */
    for (size_t i = 1; i <= 2; i++) {
        Array *part = onnx_input(use->graph, node, i);
        if (part)
            part->is_taken = true;
    }
    return true;
}

static bool gathers_moved_codes(const OnnxGraph *graph, const OnnxNode *node)
{
    return !strcmp(node->op_type, "GatherBlockQuantized") && onnx_has_input(node, 0) && !onnx_input(graph, node, 0);
}

/* A tied embedding gathers from a Reshape of the head's codes. It is that tensor again if it decodes them alike. */
static bool check_second_use(Use *use, const Recipe *first)
{
    const OnnxNode *node = use->node;
    use->recipe.codes = first->codes;
    if (!take_inputs(use, 2, 3))
        return false;
    const bool has_same_parts = use->recipe.scales == first->scales && use->recipe.zeros == first->zeros;
    const bool has_same_sizes =
        onnx_attribute(node, "bits", 4) == first->bits && onnx_attribute(node, "block_size", 128) == first->block;
    const bool gathers_rows =
        onnx_attribute(node, "gather_axis", 0) == 0 && onnx_attribute(node, "quantize_axis", 1) == 1;
    if (first->form != FORM_ROWS || !has_same_parts || !has_same_sizes || !gathers_rows)
        return refuse(use, "decodes it otherwise than another node");
    return true;
}

/* Runs once all recipes are known, since the embedding comes before the head. */
static bool read_gathers_of_moved_codes(const OnnxGraph *graph, const NameTable *recipes, Arena *arena, Error *err)
{
    NameTable reshaped = {0}; /* of Recipe, by the output of a Reshape of its codes */
    list_each (const OnnxNode, node, &graph->nodes) {
        const Array *input = strcmp(node->op_type, "Reshape") ? NULL : onnx_input(graph, node, 0);
        const Recipe *recipe = input ? names_get(recipes, input->name) : NULL;
        if (recipe && !names_put(&reshaped, arena, node->output, recipe, err))
            return false;
        if (!gathers_moved_codes(graph, node))
            continue;
        Use use = {.graph = graph, .node = node, .arena = arena, .err = err};
        const Recipe *first = names_get(&reshaped, node->inputs.items[0]);
        const bool is_understood = first ? check_second_use(&use, first) : check_other_inputs(&use);
        if (!is_understood)
            return false;
    }
    return true;
}

bool onnx_find_recipes(const OnnxGraph *graph, NameTable *recipes, Arena *arena, Error *err)
{
    list_each (const OnnxNode, node, &graph->nodes) {
        Use use = {.graph = graph, .node = node, .arena = arena, .err = err};
        if (!gathers_moved_codes(graph, node) && !read_node(&use, recipes))
            return false;
    }
    return read_gathers_of_moved_codes(graph, recipes, arena, err);
}
