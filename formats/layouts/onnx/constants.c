#include "formats/layouts/onnx/constants.h"

/* An operator's settings, such as a mode, an equation or a few factors, take less. */
enum { MAX_SETTINGS_BYTES = 256 };

/* The graph's own constants are single numbers, or sizes, axes, indices or masks. */
static bool is_part_of_graph(const Array *array)
{
    return shape_elements(&array->shape) <= 1 || array->type == TYPE_I64 || array->type == TYPE_BOOL ||
           (array->type == TYPE_I32 && array->shape.rank == 1);
}

static bool warn_of_unread_data(Model *model, const List *nodes, Error *err)
{
    list_each (const OnnxNode, node, nodes) {
        if (node->unread_bytes <= MAX_SETTINGS_BYTES)
            continue;
        if (!model_warn_and_withhold(
                model, err, "unread_attribute",
                "the %s node that gives %s has %" PRIu64
                " bytes of lists, strings or sparse tensors, which may be weights and are not shown",
                node->op_type, node->output, node->unread_bytes))
            return false;
    }
    return true;
}

bool onnx_review_constants(Model *model, const OnnxGraph *graph, Error *err)
{
    list_each (const OnnxConstant, constant, &graph->constants) {
        if (is_part_of_graph(constant->array))
            constant->array->is_taken = true;
    }
    return warn_of_unread_data(model, &graph->nodes, err) && warn_of_unread_data(model, &graph->function_nodes, err);
}
