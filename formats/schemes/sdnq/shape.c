#include "formats/schemes/sdnq/shape.h"

/* The bytes in a row of the packed array, or 0 if that is a vector. */
static unsigned unit_bytes(unsigned bits)
{
    if (8 % bits == 0)
        return 0;
    return bits == 6 ? 3 : bits;
}

/* Codes of 8 bits have a byte each, and keep their shape. */
static bool count_codes(const SdnqType *type, const Array *codes, uint64_t *count, Error *err)
{
    const ElementType stored = type->native == TYPE_UNKNOWN ? TYPE_U8 : type->native;
    if (codes->type != stored)
        return fail(err, "its dtype is %s; expected %s for the type %s", element_traits[codes->type].name,
                    element_traits[stored].name, type->name);
    const Shape *shape = &codes->shape;
    const unsigned unit = unit_bytes(type->bits);
    *count = codes->span.bytes * 8 / type->bits;
    if (!*count)
        return fail(err, "its shape is %s; expected no empty axis", shape_text(shape).text);
    if (unit && (shape->rank != 2 || shape->dims[1] != unit))
        return fail(err, "its shape is %s; expected rows of %u bytes for the type %s", shape_text(shape).text, unit,
                    type->name);
    if (!unit && type->bits < 8 && shape->rank != 1)
        return fail(err, "its shape is %s; expected a vector for the type %s", shape_text(shape).text, type->name);
    return true;
}

static bool with_one_scale(const SdnqModule *module, const Array *codes, SdnqShape *shape, Error *err)
{
    if (module->type.bits < 8 || codes->shape.rank < 2)
        return fail_as(err, ERROR_UNSUPPORTED, "it is packed and has a single scale, so its shape is lost");
    const bool could_be_transposed = codes->shape.rank == 2 && codes->shape.dims[0] > 1;
    if (module->may_be_transposed && could_be_transposed)
        return fail_as(err, ERROR_UNSUPPORTED, "it has a single scale, so nothing shows whether it is transposed");
    *shape = (SdnqShape){.shown = codes->shape, .kernel = 1};
    return true;
}

/* The axis that was reduced, or the rank if there is none. */
static unsigned find_reduced_axis(const SdnqModule *module, const Shape *scale)
{
    if (scale->rank >= 2 && scale->dims[1] == 1)
        return 1;
    if (scale->rank >= 3 && scale->dims[2] == 1)
        return 2;
    const bool is_transposed = scale->rank == 2 && scale->dims[0] == 1 && module->type.native != TYPE_UNKNOWN;
    return is_transposed ? 0 : scale->rank;
}

/* A transposed convolution [I, O, k...] has the scale [1, O, k...]. In groups, which SDNQ can make only if I is O, it
 * has [I, 1, G, k...] for the codes [I, g, G, k...]. Either can look like an ordinary convolution's. */
static bool could_be_transposed_convolution(const SdnqModule *module, const Shape *codes, unsigned axis)
{
    if (codes->rank >= 3 && codes->dims[0] == 1 && module->type.bits < 8)
        return true;
    return module->may_have_groups && axis == 1 && codes->rank >= 4 && codes->dims[2] > 1 &&
           codes->dims[0] == codes->dims[1] * codes->dims[2];
}

static SdnqShape shape_of_codes(const Shape *codes, unsigned axis)
{
    if (axis == 0)
        return (SdnqShape){.shown = SHAPE(codes->dims[1], codes->dims[0]),
                           .group = codes->dims[0],
                           .kernel = 1,
                           .is_transposed = true};
    const uint64_t inputs = axis == 1 ? codes->dims[1] : codes->dims[1] * codes->dims[2];
    SdnqShape shape = {.shown = SHAPE(codes->dims[0], inputs), .group = codes->dims[axis], .kernel = 1};
    for (unsigned i = axis + 1; i < codes->rank; i++) {
        shape.shown.dims[shape.shown.rank++] = codes->dims[i];
        shape.kernel *= codes->dims[i];
    }
    return shape;
}

bool sdnq_find_shape(const SdnqConfig *config, const SdnqModule *module, const Array *codes, const Array *scale,
                     SdnqShape *shape)
{
    Error *err = config->quantized->err;
    uint64_t count;
    if (!count_codes(&module->type, codes, &count, err))
        return false;
    const uint64_t scales = shape_elements(&scale->shape);
    if (scales == 1)
        return with_one_scale(module, codes, shape, err);
    const unsigned axis = find_reduced_axis(module, &scale->shape);
    if (axis == scale->shape.rank || !scales || count % scales)
        return fail_as(err, ERROR_UNSUPPORTED,
                       "it has %" PRIu64 " codes and a scale of %s; expected that of a linear layer or a convolution",
                       count, shape_text(&scale->shape).text);
    Shape unpacked = scale->shape;
    unpacked.dims[axis] = count / scales;
    if (module->type.bits == 8 && !shape_equal(&codes->shape, &unpacked))
        return fail(err, "its shape is %s; expected %s for a scale of %s", shape_text(&codes->shape).text,
                    shape_text(&unpacked).text, shape_text(&scale->shape).text);
    if (config->has_convolutions && could_be_transposed_convolution(module, &unpacked, axis))
        return fail_as(err, ERROR_UNSUPPORTED, "its scale of %s could be that of a transposed convolution",
                       shape_text(&scale->shape).text);
    *shape = shape_of_codes(&unpacked, axis);
    return true;
}
