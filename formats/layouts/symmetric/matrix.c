#include "formats/layouts/symmetric/matrix.h"

#include <string.h>

#include "kernels/symmetric.h"

bool matrix_parse_shape(SymmetricMatrix *matrix, const json_t *object, const char *key, Error *err)
{
    if (!shape_from_json(object, key, &matrix->shape, err))
        return false;
    const uint64_t elements = shape_elements(&matrix->shape);
    if (matrix->shape.rank < 2 || !elements)
        return json_unexpected(object, key, "two or more positive dimensions", err);
    if (elements > LIMIT_ELEMENTS)
        return fail_as(err, ERROR_LIMIT, "\"%s\" is %s, past the limit of %" PRIu64 " elements", key,
                       shape_text(&matrix->shape).text, LIMIT_ELEMENTS);
    matrix->rows = matrix->shape.dims[0];
    matrix->columns = elements / matrix->rows;
    return true;
}

bool matrix_expect_member(const json_t *object, const char *key, uint64_t implied, Error *err)
{
    int64_t found;
    if (implied > INT64_MAX)
        return fail(err, "the size that \"%s\" must have overflows", key);
    return json_get_int(object, key, (int64_t)implied, (int64_t)implied, &found, err);
}

uint64_t matrix_stored_codes(const SymmetricMatrix *matrix)
{
    return size_mul(matrix->padded_rows, size_mul(matrix->groups, matrix->group_size));
}

/* The C library's memchr() is vector code already. */
bool matrix_check_codes(const SymmetricMatrix *matrix, const uint8_t *codes, size_t count, Error *err)
{
    const uint8_t never_written = layout_code_rule(matrix->layout).never_written;
    if (!memchr(codes, never_written, count))
        return true;
    return fail(err, "it holds the code %u, which layout=%s never writes; the layout is wrong or the file is damaged",
                never_written, layout_text(matrix->layout).text);
}

bool matrix_check_scales(const float *scales, size_t count, SimdLevel simd, Error *err)
{
    const size_t sound = SIMD_PICK(symmetric_kernels, simd)->count_sound_scales(scales, count);
    if (sound == count)
        return true;
    return fail(err, "it has a scale of %g; expected one that is finite and not negative", scales[sound]);
}

bool matrix_list_parts(const SymmetricMatrix *matrix, Tensor *tensor, Arena *arena, Error *err)
{
    const Array codes = {.type = TYPE_U8, .shape = SHAPE(matrix->codes.bytes), .span = matrix->codes};
    tensor->group_size = matrix->group_size;
    return parts_add_named(&tensor->parts, &codes, "codes", arena, err) &&
           parts_add_named(&tensor->parts, &matrix->scales, "scales", arena, err);
}
