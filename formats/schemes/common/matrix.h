/* One module's weight, described part by part, for the schemes that Grouped decodes. Each step takes the array that is
 * named the stem and then a suffix, checks it against the steps before, and counts its bytes. */
#pragma once

#include "formats/codecs/grouped.h"
#include "formats/schemes/common/quantized.h"
#include "io/views/strided.h"

/* `Matrix matrix = {quantized, stem};` */
typedef struct {
    const Quantized *quantized;
    const char *stem;
    Shape shape;
    Grouped layout;
    uint64_t stored_bytes;
    List parts;
} Matrix;

static inline Arena *matrix_arena(const Matrix *matrix)
{
    return &matrix->quantized->model->arena;
}

/* The part, or NULL. It is not taken. */
const Array *matrix_part(const Matrix *matrix, const char *suffix);
bool matrix_part_is(const Matrix *matrix, const char *suffix, TypeSet types);
/* As store_take() and quantized_expect_rank(). */
const Array *matrix_take(Matrix *matrix, const char *suffix, TypeSet types, const Shape *shape);
const Array *matrix_take_rank(Matrix *matrix, const char *suffix, TypeSet types, unsigned rank);

/* The first step sets the shape and the codes. */
void matrix_set_shape(Matrix *matrix, uint64_t rows, uint64_t columns);
/* Without a table the codes are unsigned. Fails if the span has no source, and leaves the error alone. */
bool matrix_set_codes(Matrix *matrix, Span codes, unsigned bits, const float *table);
/* A number for each weight, of any type. Rows are the first axis. */
bool matrix_set_numbers(Matrix *matrix, const Array *numbers);
/* The same, of rank 2. */
bool matrix_take_numbers(Matrix *matrix, const char *suffix, TypeSet types);
/* An array of rank 2, each row of which is a row of nibbles. */
bool matrix_take_nibbles(Matrix *matrix, const char *suffix, TypeSet types, const float *table);

/* The next sets the scales, as any one of these. A block of 0 rows or columns has them all; U8 scales hold E8M0. */
bool matrix_take_scales(Matrix *matrix, const char *suffix, TypeSet types, uint64_t rows, uint64_t columns);
/* A float for each row, or one for all. */
bool matrix_take_row_scales(Matrix *matrix, const char *suffix);
/* [rows, groups], for any number of groups that divides the columns. */
bool matrix_take_group_scales(Matrix *matrix, const char *suffix, TypeSet types);
/* Bytes of that type, in NVIDIA's tiles of 128 rows by 4 groups. */
bool matrix_take_tiled_scales(Matrix *matrix, const char *suffix, ElementType type, uint64_t group);

/* Optional steps. One float that multiplies each scale. */
bool matrix_take_outer_scale(Matrix *matrix, const char *suffix);
/* One for each scale, to subtract from the codes. */
bool matrix_take_zero_points(Matrix *matrix, const char *suffix, TypeSet types);

/* strided_units() of an array's elements. If that fails or the array is NULL, the result has no source. */
Array matrix_view(const Matrix *matrix, const Array *array, Shape shape, const Stride axes[STRIDED_AXES]);
/* The first `groups` lines of an array of [lines, rows], transposed. */
Array matrix_view_by_row(const Matrix *matrix, const Array *array, uint64_t groups);
/* The unscaled values of an array's rows of codes, of which `columns` count. */
const Tensor *matrix_values_of(const Matrix *matrix, const Array *array, uint64_t rows, uint64_t columns,
                               Grouped codes);

/* The weight so far, named STEM.weight. */
const Tensor *matrix_tensor(const Matrix *matrix, const char *encoding);
/* Multiplies each column by its element of the part, if the module has that. A NULL tensor fails. */
const Tensor *matrix_with_input_factors(Matrix *matrix, const Tensor *tensor, const char *suffix);
/* Adds a tensor that was made of the parts. A NULL tensor fails and leaves the error alone. */
bool matrix_add(const Matrix *matrix, const Tensor *tensor);
/* Says that the tensor is made of the parts taken so far. */
void matrix_account(const Matrix *matrix, Tensor *tensor);
/* By the type of the codes, and of the scales. */
const char *matrix_encoding(const Matrix *matrix);
