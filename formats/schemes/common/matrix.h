/* One module's weight, described part by part, for the schemes that Grouped decodes. Each step takes the array that is
 * named the stem and then a suffix, checks it against the steps before, and counts its bytes. */
#pragma once

#include "formats/codecs/grouped.h"
#include "formats/schemes/common/quantized.h"
#include "io/views/strided.h"

/* As the rows or columns of a block, this stands for all that the matrix has. */
enum { WHOLE_AXIS = 0 };

/* A caller sets `quantized` and `stem`, and the steps below fill in the rest. */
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

/* Finds a part without taking it. Returns NULL if there is none. */
const Array *matrix_part(const Matrix *matrix, const char *suffix);
bool matrix_part_is(const Matrix *matrix, const char *suffix, TypeSet types);
/* These take a part, and check it as store_take() and quantized_expect_rank() do. */
const Array *matrix_take(Matrix *matrix, const char *suffix, TypeSet types, const Shape *shape);
const Array *matrix_take_rank(Matrix *matrix, const char *suffix, TypeSet types, unsigned rank);

/* The first step sets the shape and the codes. */
void matrix_set_shape(Matrix *matrix, uint64_t rows, uint64_t columns);
/* Without a table the codes are unsigned. Fails if the span has no source, and leaves the error alone. */
bool matrix_set_codes(Matrix *matrix, Span codes, unsigned bits, const float *table);
/* The array has a number of any type for each weight, and its first axis is the rows. */
bool matrix_set_numbers(Matrix *matrix, const Array *numbers);
/* Takes such an array of rank 2. */
bool matrix_take_numbers(Matrix *matrix, const char *suffix, TypeSet types);
/* Takes an array of rank 2, each row of which is a row of nibbles. */
bool matrix_take_nibbles(Matrix *matrix, const char *suffix, TypeSet types, const float *table);

/* The second step sets the scales, with one of these. A block is `rows` by `columns`. U8 scales hold E8M0. */
bool matrix_take_scales(Matrix *matrix, const char *suffix, TypeSet types, uint64_t rows, uint64_t columns);
/* Takes a float for each row, or one for the whole matrix. */
bool matrix_take_row_scales(Matrix *matrix, const char *suffix);
/* Takes scales of [rows, groups], for any number of groups that divides the columns. */
bool matrix_take_group_scales(Matrix *matrix, const char *suffix, TypeSet types);
/* Takes one-byte scales of that type, in NVIDIA's tiles of 128 rows by 4 groups. */
bool matrix_take_tiled_scales(Matrix *matrix, const char *suffix, ElementType type, uint64_t group);

/* The next two steps are optional. This one takes a single float that multiplies every scale. */
bool matrix_take_outer_scale(Matrix *matrix, const char *suffix);
/* Takes a zero point for each scale, to subtract from the codes. */
bool matrix_take_zero_points(Matrix *matrix, const char *suffix, TypeSet types);

/* Applies strided_units() to an array's elements. If that fails or the array is NULL, the result has no source. */
Array matrix_view(const Matrix *matrix, const Array *array, Shape shape, const Stride axes[STRIDED_AXES]);
/* Transposes the first `groups` lines of an array of [lines, rows]. */
Array matrix_view_by_row(const Matrix *matrix, const Array *array, uint64_t groups);
/* Returns the unscaled values of an array of codes. Only the first `columns` of each row count. */
const Tensor *matrix_values_of(const Matrix *matrix, const Array *array, uint64_t rows, uint64_t columns,
                               Grouped codes);

/* Returns the weight as it is described so far, named STEM.weight. */
const Tensor *matrix_tensor(const Matrix *matrix, const char *encoding);
/* Multiplies each column by its element of the part, if the module has that. A NULL tensor fails. */
const Tensor *matrix_with_input_factors(Matrix *matrix, const Tensor *tensor, const char *suffix);
/* Adds a tensor that was made of the parts. A NULL tensor fails and leaves the error alone. */
bool matrix_add(const Matrix *matrix, const Tensor *tensor);
/* Says that the tensor is made of the parts taken so far. */
void matrix_account(const Matrix *matrix, Tensor *tensor);
/* Chooses the encoding's name by the types of the codes and the scales. */
const char *matrix_encoding(const Matrix *matrix);
