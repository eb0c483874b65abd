/* EXL3. With R and C padded to whole blocks, and K bits a weight, a module has:
 *
 *   trellis    I16 [C / 16, R / 16, 16 * K]
 *   suh, svh   F16 [C] and [R]; or su and sv, I16 with a sign in each bit
 *   mcg, mul1  at most one, which names the codebook and holds its multiplier
 *
 * An embedding has a trellis of I16 [R, G * (1 + 16 * K)], and signs of [G, 256]. */
#include <fnmatch.h>

#include "formats/schemes/exllama/exl3_decoders.h"
#include "formats/schemes/exllama/originals.h"
#include "tensor/derived.h"

enum { TILES_IN_BLOCK = EXL3_BLOCK / EXL3_TILE };

static const Exl3Codebook first_codebook = {.multiplier = 89226354, .addend = 64248484};
static const Exl3Codebook mul1_codebook = {.sums_bytes = true, .multiplier = 0x83dcd12d};

/* Takes the floats if the module has them, and else its signs. Multiplies them by the factor. */
static const Tensor *take_scales(Matrix *matrix, const char *floats_suffix, const char *signs_suffix, uint64_t count,
                                 float factor)
{
    static const float signs[16] = {1, -1};
    Arena *arena = matrix_arena(matrix);
    Error *err = matrix->quantized->err;
    const bool has_floats = matrix_part(matrix, floats_suffix) || !matrix_part(matrix, signs_suffix);
    store_take_optional(matrix->quantized->store, matrix->stem, signs_suffix);
    const Tensor *scales;
    if (has_floats) {
        scales = derived_floats(matrix_take(matrix, floats_suffix, TYPES_FLOAT, &SHAPE(count)), arena, err);
    } else {
        const Array *bits = matrix_take(matrix, signs_suffix, TYPE_BIT(TYPE_I16), &SHAPE(count / 16));
        scales = matrix_values_of(matrix, bits, 1, count, (Grouped){.bits = 1, .table = signs});
    }
    return derived_times(scales, factor, arena, err);
}

static bool take_codebook(Matrix *matrix, Exl3Matrix *layout)
{
    const Array *mcg = matrix_part(matrix, ".mcg");
    const Array *mul1 = matrix_part(matrix, ".mul1");
    layout->codebook = mcg || mul1 ? (Exl3Codebook){.sums_bytes = mul1} : first_codebook;
    if (mcg && mul1)
        return array_fail(mcg, matrix->quantized->err, "the module has a mul1 too; expected one codebook");
    if (!mcg && !mul1)
        return true;
    const Array *found = mcg ? mcg : mul1;
    const bool is_single = shape_elements(&found->shape) == 1;
    const Array *marker = matrix_take(matrix, mcg ? ".mcg" : ".mul1", TYPE_BIT(TYPE_I32) | TYPE_BIT(TYPE_U32),
                                      is_single ? NULL : &SHAPE_SCALAR);
    if (!marker)
        return false;
    layout->multiplier = marker->span;
    return true;
}

static const Tensor *describe(const Matrix *matrix, const Array *trellis, const Decoder *decoder, const void *layout,
                              uint64_t granule_rows)
{
    Error *err = matrix->quantized->err;
    const Tensor tensor = {
        .name = arena_printf(matrix_arena(matrix), err, "%s.weight", matrix->stem),
        .shape = matrix->shape,
        .encoding = "exl3",
        .source = trellis->span.source,
        .decoder = decoder,
        .layout = layout,
        .granule = granule_rows * matrix->shape.dims[1],
        .is_gathered = decoder == &exl3_matrix_decoder,
    };
    if (!tensor.name || !layout)
        return NULL;
    return tensor_keep(&tensor, matrix_arena(matrix), err);
}

static bool add_matrix(Originals *originals, Matrix *matrix, const Array *trellis)
{
    Arena *arena = matrix_arena(matrix);
    Error *err = matrix->quantized->err;
    const uint64_t *dims = trellis->shape.dims;
    const uint64_t rows = dims[1] * EXL3_TILE;
    const uint64_t columns = dims[0] * EXL3_TILE;
    Exl3Matrix layout = {.blocks_across = columns / EXL3_BLOCK, .half_bits = (unsigned)(dims[2] / 8)};
    if (!take_codebook(matrix, &layout))
        return false;
    const bool may_have_halves = layout.codebook.sums_bytes && dims[2] < 64;
    if (rows % EXL3_BLOCK || columns % EXL3_BLOCK || dims[2] < 16 || dims[2] > 128 ||
        dims[2] % (may_have_halves ? 8 : 16))
        return array_fail(trellis, err,
                          "its shape is %s; expected EXL3's multiples of 8, and 16 for each of 1 to 8 bits",
                          shape_text(&trellis->shape).text);
    const char *divided = originals_facts(matrix->quantized->model)->divided_modules;
    const uint64_t down = rows / EXL3_BLOCK;
    matrix->shape = originals_shape(originals, matrix->stem, rows, columns);
    layout.input_scales = take_scales(matrix, ".suh", ".su", columns, 1.0F / EXL3_BLOCK);
    if (!layout.input_scales)
        return false;
    const bool is_divided = divided && !fnmatch(divided, matrix->stem, 0);
    layout.output_scales = take_scales(matrix, ".svh", ".sv", rows, is_divided ? 128 : 1);
    if (!layout.output_scales)
        return false;
    const uint64_t unit_bytes = TILES_IN_BLOCK * dims[2] * sizeof(int16_t);
    layout.blocks = strided_units(trellis->span, unit_bytes, AXES({down, 1}, {dims[0], down}), arena, err);
    if (!layout.blocks.source)
        return false;
    const Exl3Matrix *kept = arena_copy(arena, &layout, sizeof layout, err);
    const Tensor *weight = describe(matrix, trellis, &exl3_matrix_decoder, kept, EXL3_BLOCK);
    return originals_keep(originals, matrix, weight, rows);
}

static bool add_embedding(Originals *originals, Matrix *matrix, const Array *trellis)
{
    Error *err = matrix->quantized->err;
    if (!matrix_part(matrix, ".signs"))
        return array_fail_as(
            trellis, err, ERROR_UNSUPPORTED,
            "it has no signs, so it is QTIP's, or one of EXL3's hashed n-gram tables, which qfs does not read");
    const Array *signs = matrix_take_rank(matrix, ".signs", TYPES_FLOAT, 2);
    if (!signs || !array_expect(signs, TYPES_FLOAT, &SHAPE(signs->shape.dims[0], EXL3_GROUP), err))
        return false;
    const uint64_t groups = signs->shape.dims[0];
    const uint64_t words = trellis->shape.dims[1];
    const uint64_t bits = words / groups / 16;
    if (bits < 1 || bits > 8 || words != groups * (1 + 16 * bits))
        return array_fail(trellis, err,
                          "its shape is %s; expected rows of %" PRIu64 " groups, each of 1 + 16 * bits items",
                          shape_text(&trellis->shape).text, groups);
    const Exl3Embedding layout = {
        .rows = trellis->span, .signs = *signs, .bits = (unsigned)bits, .codebook = mul1_codebook};
    const Originals in_groups = {.quantized = matrix->quantized, .row_step = 1, .column_step = EXL3_GROUP};
    const uint64_t columns = originals_shape(&in_groups, "embed_tokens", 0, groups * EXL3_GROUP).dims[1];
    matrix->shape = SHAPE(trellis->shape.dims[0], columns);
    const Exl3Embedding *kept = arena_copy(matrix_arena(matrix), &layout, sizeof layout, err);
    const Tensor *weight = describe(matrix, trellis, &exl3_embedding_decoder, kept, 1);
    return originals_keep(originals, matrix, weight, matrix->shape.dims[0]);
}

static bool add_module(const Quantized *quantized, const char *module, const Array *found, void *originals)
{
    Matrix matrix = {.quantized = quantized, .stem = module};
    const bool is_embedding = found->shape.rank == 2;
    const Array *trellis = matrix_take_rank(&matrix, ".trellis", TYPE_BIT(TYPE_I16), is_embedding ? 2 : 3);
    if (!trellis)
        return false;
    if (is_embedding)
        return add_embedding(originals, &matrix, trellis);
    return add_matrix(originals, &matrix, trellis);
}

static bool take(const Quantized *quantized)
{
    Originals originals = {.quantized = quantized, .row_step = EXL3_BLOCK, .column_step = EXL3_BLOCK};
    /* This setting announces experts in slices, which the checkpoint no longer has. */
    json_object_del(quantized->model->config, "hybrid_tr3_tail");
    return quantized_each(quantized, ".trellis", add_module, &originals) &&
           originals_add(&originals, originals_facts(quantized->model)->is_restructured_by_exl3);
}

const Scheme exl3_scheme = {
    .name = "exl3",
    .title = "EXL3",
    .signs = {{"trellis", TYPES_INTEGER_CODES}},
    .known_settings = "version bits head_bits calibration out_scales codebook original_quantization_config mtp_bits "
                      "vision_bits embed_bits ngram_bits",
    .take = take,
    .code_types = TYPES_INTEGER,
};
