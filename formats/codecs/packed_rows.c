#include "formats/codecs/packed_rows.h"

#include "formats/codecs/grouped.h"

const PackedTraits packed_traits[PACKED_MODES] = {
    [PACKED_AFFINE] = {"affine", 4, 64, TYPE_UNKNOWN},
    [PACKED_MXFP4] = {"mxfp4", 4, 32, TYPE_E8M0},
    [PACKED_MXFP8] = {"mxfp8", 8, 32, TYPE_E8M0},
    [PACKED_NVFP4] = {"nvfp4", 4, 16, TYPE_E4M3},
};

enum { E4M3_MAX = 448, E2M1_MAX = 6 };

static const char *const affine_encodings[] = {
    [2] = "afq2", [3] = "afq3", [4] = "afq4", [5] = "afq5", [6] = "afq6", [8] = "afq8",
};

bool packed_affine_has_bits(uint32_t bits)
{
    return bits < COUNT_OF(affine_encodings) && affine_encodings[bits];
}

static bool check_sizes(const PackedRows *packed, Error *err)
{
    const PackedTraits *traits = &packed_traits[packed->mode];
    if (packed->mode != PACKED_AFFINE) {
        if (packed->bits != traits->bits || packed->group != traits->group)
            return fail(err, "it has %u bits in groups of %u; expected %u in groups of %u for %s", packed->bits,
                        packed->group, traits->bits, traits->group, traits->name);
        return true;
    }
    if (!packed_affine_has_bits(packed->bits))
        return fail(err, "it has %u bits; expected 2, 3, 4, 5, 6 or 8", packed->bits);
    if (!packed_affine_has_group(packed->group))
        return fail(err, "its group size is %u; expected 32, 64 or 128", packed->group);
    return true;
}

static bool check_global_scales(const Array *global_scales, Shape matrices, Error *err)
{
    matrices.rank -= 2;
    return array_expect(global_scales, TYPE_BIT(TYPE_F32), &matrices, err);
}

bool packed_rows_check(const PackedRows *packed, Shape *shape, Error *err)
{
    const Array *weight = packed->weight;
    if (!check_sizes(packed, err))
        return array_blame(weight, err);
    if (weight->shape.rank < 2)
        return array_fail(weight, err, "its shape is %s; expected at least two axes", shape_text(&weight->shape).text);

    const unsigned last = weight->shape.rank - 1;
    const uint64_t row_bits = weight->shape.dims[last] * element_traits[weight->type].bytes * 8;
    const uint64_t group_bits = (uint64_t)packed->bits * packed->group;
    if (row_bits % group_bits)
        return array_fail(weight, err, "its rows have %" PRIu64 " bits; expected whole groups of %u codes of %u bits",
                          row_bits, packed->group, packed->bits);
    Shape groups = weight->shape;
    groups.dims[last] = row_bits / group_bits;
    *shape = weight->shape;
    shape->dims[last] = row_bits / packed->bits;

    if (packed->mode == PACKED_AFFINE)
        return array_expect(packed->scales, TYPES_FLOAT, &groups, err) &&
               array_expect(packed->biases, TYPES_FLOAT, &groups, err);
    if (!array_expect(packed->scales, TYPE_BIT(TYPE_U8), &groups, err))
        return false;
    return !packed->global_scales || check_global_scales(packed->global_scales, *shape, err);
}

/* scale = E4M3(byte) * (global scale / (448 * 6)) */
static bool load_global_scales(const Grouped *grouped, Decode *decode, uint64_t first, uint64_t count, BlockScales *out)
{
    const Array *global_scales = grouped->context;
    const uint64_t per_matrix = shape_elements(&grouped->scales.shape) / shape_elements(&global_scales->shape);
    const uint64_t first_matrix = first / per_matrix;
    const uint64_t matrices = (first + count - 1) / per_matrix + 1 - first_matrix;
    float *scales = decode_read_floats(decode, &grouped->scales, first, count);
    if (!scales)
        return false;
    *out = (BlockScales){.scales = scales};
    const float *globals = decode_read_floats(decode, global_scales, first_matrix, matrices);
    if (!globals)
        return false;
    uint64_t i = 0;
    for (uint64_t matrix = 0; matrix < matrices; matrix++) {
        const float factor = globals[matrix] / (E4M3_MAX * E2M1_MAX);
        const uint64_t end = min_u64((first_matrix + matrix + 1) * per_matrix - first, count);
        for (; i < end; i++)
            scales[i] *= factor;
    }
    return true;
}

const Tensor *packed_rows_create(Tensor tensor, const PackedRows *packed, Arena *arena, Error *err)
{
    Grouped layout = {
        .rows = 1,
        .columns = shape_elements(&tensor.shape),
        .codes = packed->weight->span,
        .bits = packed->bits,
        .block_columns = packed->group,
        .scales = *packed->scales,
    };
    if (packed->mode == PACKED_AFFINE) {
        tensor.encoding = affine_encodings[packed->bits];
        layout.formula = FORMULA_BIAS;
        layout.shifts = *packed->biases;
    } else {
        tensor.encoding = packed_traits[packed->mode].name;
        layout.kind = packed->bits == 4 ? CODE_TABLE : CODE_E4M3;
        layout.table = e2m1_table;
        layout.scales.type = packed_traits[packed->mode].scale_type;
    }
    if (packed->global_scales) {
        tensor.stored_bytes = packed->global_scales->span.bytes;
        layout.load = load_global_scales;
        layout.context = packed->global_scales;
    }
    return grouped_create(&tensor, &layout, arena, err);
}

bool packed_rows_add(Model *model, Tensor tensor, const PackedRows *packed, Error *err)
{
    const Tensor *described = packed_rows_create(tensor, packed, &model->arena, err);
    return described && model_add(model, described, err);
}
