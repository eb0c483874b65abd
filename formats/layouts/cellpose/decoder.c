/* Codes are one row-major bit stream, with each row padded to whole groups:
 * W[r, c] = mapping(code[r * padded_inner + c]) * scale[r * n_groups + c / group_size], in one f32 multiply. */
#include "formats/codecs/grouped.h"
#include "formats/layouts/cellpose/cellpose.h"

/* These are the values of two's complement codes. At 2 bits a code is below 4, and at 4 bits below 16. */
static const float twos_2[16] = {0, 1, -2, -1};
static const float twos_4[16] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};

static bool load_scales(const Grouped *grouped, Decode *decode, uint64_t first, uint64_t count, BlockScales *out)
{
    return grouped_load_arrays(grouped, decode, first, count, out) &&
           matrix_check_scales(out->scales, count, decode->simd, decode->err);
}

static bool check_codes(const Grouped *grouped, const uint8_t *codes, size_t count, Error *err)
{
    return matrix_check_codes(grouped->context, codes, count, err);
}

static CodeKind code_kind(const SymmetricMatrix *matrix)
{
    if (matrix->layout->mapping != MAPPING_TWOS)
        return CODE_UNSIGNED;
    return matrix->bits == 8 ? CODE_SIGNED_BYTE : CODE_TABLE;
}

bool cellpose_add_matrix(Model *model, const SymmetricMatrix *matrix, Error *err)
{
    static const char *const encodings[] = {[2] = "cellpose2", [4] = "cellpose4", [8] = "cellpose8"};
    const bool is_twos = matrix->layout->mapping == MAPPING_TWOS;
    const Grouped grouped = {
        .rows = matrix->rows,
        .columns = matrix->columns,
        .codes = matrix->codes,
        .bits = matrix->bits,
        .packing = matrix->layout->packing,
        .row_bits = matrix->groups * matrix->group_size * matrix->bits,
        .kind = code_kind(matrix),
        .table = matrix->bits == 2 ? twos_2 : twos_4,
        .block_columns = matrix->group_size,
        .formula = is_twos ? FORMULA_SCALE : FORMULA_ZERO,
        .scales = matrix->scales,
        .constant_shift = layout_code_rule(matrix->layout).zero,
        .load = load_scales,
        .check_codes = check_codes,
        .context = matrix,
    };
    Tensor tensor = {.name = matrix->name, .shape = matrix->shape, .encoding = encodings[matrix->bits]};
    return matrix_list_parts(matrix, &tensor, &model->arena, err) && grouped_add(model, &tensor, &grouped, err);
}
