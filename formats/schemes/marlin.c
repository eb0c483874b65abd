/* W = (q - 8) * scale, in the order of a GPU's lanes. The codes are I32 [C / 16, 2 * R], and a run of 128 words of a
 * line holds 64 rows by 16 columns:
 *
 *   word    | r % 8 (3 bits) | c % 8 / 2 (2) | r % 64 / 16 (2) |
 *   nibble  | c % 2 | r % 16 / 8 | c % 16 / 8 |
 *
 * The scales are [G, R], shuffled within 64 rows, or in another way within 32 if there is one group. */
#include "formats/schemes/marlin.h"

#include "formats/schemes/common/matrix.h"
#include "io/views/fields.h"

typedef struct {
    const char *codes, *scales;
} Names;

/* Whole words are put in order first, since that takes a quarter of the moves that bytes would. Each eight rows then
 * still alternate, byte by byte, with the next eight. */
static Span view_as_rows(const Matrix *matrix, const Array *codes, uint64_t rows, uint64_t lines)
{
    Error *err = matrix->quantized->err;
    const Stride *words = AXES({rows / 64, 128}, {4, 1}, {8, 16}, {lines, 2 * rows}, {4, 4});
    const uint64_t row_bytes = 8 * lines;
    const Fields pairs = {
        .span = strided_units(codes->span, sizeof(uint32_t), words, matrix_arena(matrix), err),
        .item_bytes = 2,
        .bits = 8,
        .count = 2,
        .slab = 8 * row_bytes,
    };
    return pairs.span.source ? fields_view(&pairs, matrix_arena(matrix), err) : pairs.span;
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *found, void *context)
{
    (void)found;
    const Names *names = context;
    Error *err = quantized->err;
    Matrix matrix = {
        .quantized = quantized,
        .stem = module,
        .layout = {.packing = PACK_HALVES, .formula = FORMULA_ZERO, .constant_shift = 8},
    };
    const Array *scales = matrix_take_rank(&matrix, names->scales, TYPES_FLOAT, 2);
    if (!scales)
        return false;
    const Array *codes = matrix_take_rank(&matrix, names->codes, TYPE_BIT(TYPE_I32), 2);
    if (!codes)
        return false;
    const uint64_t lines = codes->shape.dims[0];
    const uint64_t groups = scales->shape.dims[0];
    const uint64_t rows = scales->shape.dims[1];
    if (codes->shape.dims[1] != 2 * rows || rows % 64 || 16 * lines % groups)
        return array_fail(codes, err,
                          "its shape is %s, with scales of %s; expected Marlin's [C / 16, 2 * R] and [G, R], where 64 "
                          "divides R and G divides C",
                          shape_text(&codes->shape).text, shape_text(&scales->shape).text);
    store_take_optional(quantized->store, module, ".workspace");
    matrix_set_shape(&matrix, rows, 16 * lines);
    matrix.layout.block_columns = 16 * lines / groups;
    matrix.layout.scales = matrix_view(&matrix, scales, SHAPE(rows, groups),
                                       groups > 1 ? AXES({rows / 64, 64}, {8, 1}, {8, 8}, {groups, rows})
                                                  : AXES({rows / 32, 32}, {4, 2}, {4, 8}, {2, 1}));
    if (!matrix.layout.scales.span.source)
        return false;
    if (!matrix_set_codes(&matrix, view_as_rows(&matrix, codes, rows, lines), 4, NULL))
        return false;
    if (!matrix_add(&matrix, matrix_tensor(&matrix, "marlin4")))
        return false;
    return quantized_require_linear(quantized, module);
}

bool marlin_take_modules(const Quantized *quantized, const char *codes, const char *scales)
{
    Names names = {.codes = codes, .scales = scales};
    return quantized_each(quantized, codes, add_weight, &names);
}
