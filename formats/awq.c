/* AWQ in its GEMM layout. With R outputs, C inputs and G groups, a module has:
 *
 *   qweight  I32 [C, R / 8]  a word holds eight outputs, as TILE_NIBBLES
 *   qzeros   I32 [G, R / 8]  the same
 *   scales   float [G, R] */
#include "base/text.h"
#include "formats/codecs/qweight.h"

enum { BITS = 4, DEFAULT_GROUP_SIZE = 128 };

static bool parse_settings(const json_t *json, int64_t *group_size, Error *err)
{
    static const char *const layout_keys[] = {"version", "format", "checkpoint_format"}, *const gemm[] = {"gemm", NULL};
    for (size_t i = 0; i < COUNT_OF(layout_keys); i++) {
        if (!quantized_expect_word(json, layout_keys[i], gemm, err))
            return false;
    }
    const char *bits_key = json_member(json, "w_bit") ? "w_bit" : "bits";
    const char *group_key = json_member(json, "q_group_size") ? "q_group_size" : "group_size";
    int64_t bits;
    bool has_zero_points;
    return json_get_int_or(json, bits_key, BITS, BITS, BITS, &bits, err) &&
           json_get_bool_or(json, "zero_point", true, &has_zero_points, err) &&
           (has_zero_points || json_unsupported(json, "zero_point", "true", err)) &&
           json_get_int_or(json, group_key, -1, LIMIT_ELEMENTS, DEFAULT_GROUP_SIZE, group_size, err) &&
           (*group_size || json_unexpected(json, group_key, "a positive size, or -1", err));
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *qweight, void *context)
{
    const int64_t *group_size = context;
    if (!quantized_expect_rank(qweight, TYPE_BIT(TYPE_I32), 2, quantized->err))
        return false;
    const uint64_t columns = qweight->shape.dims[0], group = *group_size < 0 ? columns : (uint64_t)*group_size;
    QWeight weight = {
        .layout = TILE_NIBBLES,
        .bits = BITS,
        .rows = qweight->shape.dims[1] * TILE_ROWS,
        .index = {.columns = columns, .groups = div_ceil(columns, group), .group_columns = group},
        .qweight = *qweight,
    };
    return qweight_add(quantized, module, "awq4", &weight);
}

/* Where no layer before it can absorb a weight's per-channel factors, as after a GELU, AWQ wraps the activation in a
 * module that divides by them. The dense model has no such module, and would load and run without it. */
static bool check_activations(const Quantized *quantized)
{
    list_each (const Array, array, &quantized->store->arrays) {
        if (!array->is_taken && array->shape.rank == 1 && text_ends_with(array->name, ".scales"))
            return model_withhold_checkpoint(quantized->model, quantized->err,
                                             "tensor %s divides an activation, which the dense model does not do",
                                             array->name);
    }
    return true;
}

static bool take(const Quantized *quantized)
{
    int64_t group_size;
    return (parse_settings(quantized->settings, &group_size, quantized->err) || quantized_blame_settings(quantized)) &&
           quantized_each(quantized, ".qweight", add_weight, &group_size) && check_activations(quantized);
}

const Scheme awq_scheme = {
    .name = "awq",
    .title = "AWQ",
    .signs = {{"qweight", TYPES_ANY}, {"qzeros", TYPES_ANY}},
    .take = take,
    .code_types = TYPES_INTEGER,
};
