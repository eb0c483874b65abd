#include "formats/layouts/onnx/stray_codes.h"

#include <fnmatch.h>
#include <string.h>

#include "formats/schemes/common/matrix.h"

#define NARROW_INTEGERS (TYPE_BIT(TYPE_U8) | TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_U16) | TYPE_BIT(TYPE_I16))
#define WORDS (TYPE_BIT(TYPE_U32) | TYPE_BIT(TYPE_I32))

enum { ONNX_BOOL = 9 };

/* An array that could be codes, or what nodes have made of it by moving its elements. */
typedef struct {
    const Array *array;
    bool is_matrix;
} Suspect;

typedef struct {
    const OnnxGraph *graph;
    NameTable suspects; /* by the name of a value of the graph */
    NameTable *reasons;
    Arena *arena;
    Error *err;
} Search;

static bool is_one_of(const OnnxNode *node, const char *pattern)
{
    return !fnmatch(pattern, node->op_type, FNM_EXTMATCH);
}

static bool is_standard(const OnnxNode *node)
{
    return !*node->domain || !strcmp(node->domain, "ai.onnx");
}

static bool moves_elements(const OnnxNode *node, size_t input)
{
    return input == 0 && is_standard(node) &&
           is_one_of(node, "@(Identity|Transpose|Reshape|Flatten|Squeeze|Unsqueeze|Slice|Gather|Expand|Tile)");
}

static bool dequantizes(const OnnxNode *node, size_t input)
{
    return input == 0 && is_one_of(node, "DequantizeLinear");
}

/* Whether the node takes it for a mask, or does not look at its values. */
static bool reads_as_mask(const OnnxNode *node, size_t input)
{
    if (is_one_of(node, "Cast"))
        return onnx_attribute(node, "to", 0) == ONNX_BOOL;
    return is_one_of(node, "@(Equal|Less?(OrEqual)|Greater?(OrEqual)|Shape|Size)") ||
           (input == 0 && is_one_of(node, "Where"));
}

static bool reads_as_codes(const OnnxNode *node, size_t input, const Suspect *suspect)
{
    if (dequantizes(node, input))
        return true;
    if (!suspect->is_matrix)
        return false;
    /* Words are indices more often than packed codes. */
    if (WORDS & TYPE_BIT(suspect->array->type))
        return !is_standard(node) || is_one_of(node, "@(BitShift|BitwiseAnd)");
    return !reads_as_mask(node, input);
}

static bool add_suspect(Search *search, const char *value, Suspect suspect)
{
    const Suspect *kept = arena_copy(search->arena, &suspect, sizeof suspect, search->err);
    return kept && names_put(&search->suspects, search->arena, value, kept, search->err);
}

/* The first reason stands. `node` is NULL if none is known to read the array. */
static bool add_codes(Search *search, const Array *array, const OnnxNode *node)
{
    if (names_get(search->reasons, array->name))
        return true;
    const char *reason = arena_printf(
        search->arena, search->err, "it holds %s codes for %s%s, and qfs cannot tell their scale",
        element_traits[array->type].name, node ? "the operator " : "no operator", node ? node->op_type : "");
    return reason && names_put(search->reasons, search->arena, array->name, reason, search->err);
}

/* onnx_find_recipes() hid these two inputs, which it took for an activation's. */
static void show_scale_and_zero_point(const OnnxGraph *graph, const OnnxNode *node)
{
    for (size_t i = 1; i <= 2; i++) {
        Array *part = onnx_input(graph, node, i);
        if (part)
            part->is_taken = false;
    }
}

static bool follow_input(Search *search, const OnnxNode *node, size_t input)
{
    const Suspect *suspect = names_get(&search->suspects, node->inputs.items[input]);
    if (!suspect)
        return true;
    if (moves_elements(node, input)) {
        const Suspect moved = {.array = suspect->array, .is_matrix = suspect->is_matrix || is_one_of(node, "Reshape")};
        return add_suspect(search, node->output, moved);
    }
    if (dequantizes(node, input))
        show_scale_and_zero_point(search->graph, node);
    return !reads_as_codes(node, input, suspect) || add_codes(search, suspect->array, node);
}

static bool follow_nodes(Search *search)
{
    list_each (const Array, array, &search->graph->store.arrays) {
        const bool is_suspect = !array->is_taken && (NARROW_INTEGERS | WORDS | TYPES_FP8) & TYPE_BIT(array->type);
        const Suspect suspect = {.array = array, .is_matrix = array->shape.rank > 1};
        if (is_suspect && !add_suspect(search, array->name, suspect))
            return false;
    }
    list_each (const OnnxNode, node, &search->graph->nodes) {
        for (size_t i = 0; i < node->inputs.count; i++) {
            if (!follow_input(search, node, i))
                return false;
        }
    }
    return true;
}

static bool is_free_matrix(const Array *array, TypeSet types)
{
    return !array->is_taken && array->shape.rank > 1 && types & TYPE_BIT(array->type);
}

bool onnx_find_stray_codes(const OnnxGraph *graph, NameTable *reasons, Arena *arena, Error *err)
{
    Search search = {.graph = graph, .reasons = reasons, .arena = arena, .err = err};
    if (!follow_nodes(&search))
        return false;
    /* qfs does not see how a function, or another operator than Constant, reads a tensor of its own. */
    list_each (const OnnxConstant, constant, &graph->constants) {
        const bool is_codes = !constant->is_graph_value && is_free_matrix(constant->array, NARROW_INTEGERS | TYPES_FP8);
        if (is_codes && !add_codes(&search, constant->array, constant->node))
            return false;
    }
    /* FP8 is never a mask. */
    list_each (const Array, array, &graph->store.arrays) {
        if (is_free_matrix(array, TYPES_FP8) && !add_codes(&search, array, NULL))
            return false;
    }
    return true;
}
