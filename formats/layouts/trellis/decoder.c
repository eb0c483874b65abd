/* W[r, c] = q * scale, exact in f32. With t = r / T, l = r % T, g = c / G and k = c % G, for tiles of T rows and
 * groups of G columns in a padded matrix of R rows and NG groups:
 *
 *   order    code index                          scale index
 *   rows     (r * NG + g) * G + k                r * NG + g
 *   tile     (t * NG + g) * T * G + in_block     (t * NG + g) * T + l
 *   group    (g * R + t * T) * G + in_block      g * R + r
 *
 * where in_block = (k / run * T + l) * run + k % run. formats/layouts/symmetric/slab.c undoes the orders. */
#include "formats/layouts/symmetric/slab.h"
#include "formats/layouts/trellis/trellis.h"
#include "tensor/decode.h"

/* A tile is read whole, but a random read need not decode all its rows. */
enum { GRANULES_IN_TILE = 4 };

/* Returns how many rows are stored together, and so must be read together. */
static uint64_t stored_rows(const SymmetricMatrix *matrix)
{
    return matrix->layout->data_order == ORDER_ROWS && matrix->layout->scale_order == ORDER_ROWS ? 1 : matrix->tile;
}

/* Padding is read along with its rows, which keeps them in one piece. */
static Window window_of(const SymmetricMatrix *matrix, uint64_t first_row, uint64_t rows)
{
    const uint64_t above = first_row % stored_rows(matrix);
    return (Window){
        .first_row = first_row - above,
        .rows = round_up(above + rows, stored_rows(matrix)),
        .groups = matrix->groups,
    };
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const SymmetricMatrix *matrix = tensor->layout;
    Window widest = window_of(matrix, stored_rows(matrix) - 1, div_ceil(count, matrix->columns));
    widest.rows = min_u64(widest.rows, matrix->padded_rows);
    return slab_bytes(matrix, widest);
}

/* Returns how many columns to decode in one step: whole groups, or a part of one that is longer than a chunk. */
static uint64_t chunk_columns(const SymmetricMatrix *matrix, uint64_t column)
{
    const uint64_t size = matrix->group_size;
    const uint64_t most =
        size <= DECODE_CHUNK ? DECODE_CHUNK - DECODE_CHUNK % size : min_u64(DECODE_CHUNK, size - column % size);
    return min_u64(most, matrix->columns - column);
}

static bool decode_row(Decode *decode, Slab *slab, uint64_t row)
{
    const SymmetricMatrix *matrix = slab->matrix;
    const uint64_t size = matrix->group_size;
    const uint8_t *codes = slab_row(slab, row);
    if (!matrix_check_codes(matrix, codes, matrix->columns, decode->err))
        return false;
    for (uint64_t column = 0; column < matrix->columns;) {
        const uint64_t count = chunk_columns(matrix, column);
        _Alignas(64) int8_t signed_codes[DECODE_CHUNK + KERNEL_OVERREAD];
        const int8_t *q = slab_values(slab, codes + column, count, signed_codes);
        const Scaling scaling = {
            .kind = CODE_SIGNED_BYTE,
            .formula = FORMULA_SCALE,
            .group = size,
            .scales = slab->scales + row * matrix->groups + column / size,
        };
        decode_emit_scaled(decode, (slab->window.first_row + row) * matrix->columns + column, &scaling,
                           (const uint8_t *)q, count);
        column += count;
    }
    return true;
}

static bool decode_tiles(Decode *decode)
{
    const SymmetricMatrix *matrix = decode->tensor->layout;
    const uint64_t first_row = decode->first / matrix->columns;
    const uint64_t rows = decode->count / matrix->columns;
    const Window window = window_of(matrix, first_row, rows);
    void *memory = decode_scratch(decode, slab_bytes(matrix, window));
    if (!memory)
        return false;
    Slab slab = slab_in(memory, matrix, window, decode->simd);
    if (!slab_read_codes(&slab, matrix->layout, decode->err) ||
        !slab_read_scales(&slab, matrix->layout->scale_order, decode->err))
        return false;
    for (uint64_t row = first_row; row < first_row + rows; row++) {
        if (!decode_row(decode, &slab, row - window.first_row))
            return false;
    }
    return true;
}

bool trellis_add_matrix(Model *model, const SymmetricMatrix *matrix, Error *err)
{
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_tiles};
    Tensor tensor = {
        .name = matrix->name,
        .shape = matrix->shape,
        .encoding = matrix->bits == 8 ? "trellis8" : "trellis4",
        .stored_bytes = matrix->codes.bytes + matrix->scales.span.bytes,
        .source = matrix->codes.source,
        .decoder = &decoder,
        .layout = matrix,
        .granule = min_u64(div_ceil(stored_rows(matrix), GRANULES_IN_TILE), matrix->rows) * matrix->columns,
    };
    return matrix_list_parts(matrix, &tensor, &model->arena, err) && model_add(model, &tensor, err);
}
