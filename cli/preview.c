#include "cli/preview.h"

#include <stdio.h>

#include "lib/read.h"
#include "tensor/plain.h"
#include "tensor/values.h"

enum { WHOLE_UP_TO = 200, VALUES_PER_LINE = 8 };

typedef struct {
    const Tensor *tensor;
    ElementType dtype;
    uint64_t edge; /* items shown at each end of an axis */
} Preview;

static bool print_value(const Preview *preview, uint64_t position, Error *err)
{
    const ElementType type = tensor_type_in_view(preview->tensor, TYPE_F32);
    union {
        float value;
        uint8_t bytes[8];
    } element;
    if (!tensor_read(preview->tensor, type, position, 1, &element, NULL, err))
        return false;
    if (type == TYPE_F32) {
        uint8_t rounded[sizeof(float)];
        float_kernels_scalar.narrow((FloatFormat)preview->dtype, &element.value, 1, rounded);
        float_kernels_scalar.widen((FloatFormat)preview->dtype, rounded, 1, &element.value);
    }
    printf(type == TYPE_F32 ? "%11.5Lg" : "%4.0Lf", value_at(type, element.bytes, 0));
    return true;
}

static void print_separator(unsigned axis, unsigned rank, bool wraps)
{
    const unsigned inner_axes = rank - axis - 1;
    if (inner_axes || wraps)
        printf(",\n%s%*s", inner_axes > 1 ? "\n" : "", (int)axis + 1, "");
    else
        fputs(", ", stdout);
}

/* `outer` is the flat index of the axes before this one. */
static bool print_axis(const Preview *preview, unsigned axis, uint64_t outer, Error *err)
{
    const Shape *shape = &preview->tensor->shape;
    if (axis == shape->rank)
        return print_value(preview, outer, err);
    const uint64_t length = shape->dims[axis];
    const bool is_cut = length > 2 * preview->edge;
    putchar('[');
    for (uint64_t i = 0; i < length; i++) {
        if (i)
            print_separator(axis, shape->rank, !is_cut && i % VALUES_PER_LINE == 0);
        if (is_cut && i == preview->edge) {
            fputs("...", stdout);
            i = length - preview->edge - 1;
        } else if (!print_axis(preview, axis + 1, outer * length + i, err)) {
            return false;
        }
    }
    putchar(']');
    return true;
}

static uint64_t choose_edge(const Shape *shape)
{
    if (shape_elements(shape) <= WHOLE_UP_TO)
        return WHOLE_UP_TO;
    return shape->rank <= 3 ? 3 : 1;
}

bool preview_print(const Tensor *tensor, ElementType dtype, Error *err)
{
    if (shape_elements(&tensor->shape) == 0) {
        puts("[]");
        return true;
    }
    const Preview preview = {.tensor = tensor, .dtype = dtype, .edge = choose_edge(&tensor->shape)};
    const bool is_printed = print_axis(&preview, 0, 0, err);
    putchar('\n');
    return is_printed;
}
