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

static const Exl3Codebook first_codebook = {false, 89226354, 64248484}, mul1_codebook = {true, 0x83dcd12d};

/* `suffixes` is that of the floats, and that of the signs. */
static const Tensor *take_scales(Matrix *matrix, const char *const suffixes[2], uint64_t count, float factor)
{
    static const float signs[16] = {1, -1};
    Arena *arena = matrix_arena(matrix);
    Error *err = matrix->quantized->err;
    const bool has_floats = matrix_part(matrix, suffixes[0]) || !matrix_part(matrix, suffixes[1]);
    store_take_optional(matrix->quantized->store, matrix->stem, suffixes[1]);
    const Tensor *scales =
        has_floats ? derived_floats(matrix_take(matrix, suffixes[0], TYPES_FLOAT, &SHAPE(count)), arena, err)
                   : matrix_values_of(matrix, matrix_take(matrix, suffixes[1], TYPE_BIT(TYPE_I16), &SHAPE(count / 16)),
                                      1, count, (Grouped){.bits = 1, .table = signs});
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
    const bool is_single = shape_elements(&(mcg ? mcg : mul1)->shape) == 1;
    const Array *marker = matrix_take(matrix, mcg ? ".mcg" : ".mul1", TYPE_BIT(TYPE_I32) | TYPE_BIT(TYPE_U32),
                                      is_single ? NULL : &SHAPE_SCALAR);
    layout->multiplier = marker ? marker->span : (Span){0};
    return marker;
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
    return tensor.name && layout ? tensor_keep(&tensor, matrix_arena(matrix), err) : NULL;
}

static bool add_matrix(Originals *originals, Matrix *matrix, const Array *trellis)
{
    static const char *const inputs[] = {".suh", ".su"};
    static const char *const outputs[] = {".svh", ".sv"};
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
    return (layout.input_scales = take_scales(matrix, inputs, columns, 1.0F / EXL3_BLOCK)) &&
           (layout.output_scales =
                take_scales(matrix, outputs, rows, divided && !fnmatch(divided, matrix->stem, 0) ? 128 : 1)) &&
           (layout.blocks = strided_units(trellis->span, TILES_IN_BLOCK * dims[2] * sizeof(int16_t),
                                          AXES({down, 1}, {dims[0], down}), arena, err))
               .source &&
           originals_keep(originals, matrix,
                          describe(matrix, trellis, &exl3_matrix_decoder,
                                   arena_copy(arena, &layout, sizeof layout, err), EXL3_BLOCK),
                          rows);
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
    const Exl3Embedding layout = {trellis->span, *signs, (unsigned)bits, mul1_codebook};
    const Originals in_groups = {matrix->quantized, 1, EXL3_GROUP};
    matrix->shape =
        SHAPE(trellis->shape.dims[0], originals_shape(&in_groups, "embed_tokens", 0, groups * EXL3_GROUP).dims[1]);
    return originals_keep(originals, matrix,
                          describe(matrix, trellis, &exl3_embedding_decoder,
                                   arena_copy(matrix_arena(matrix), &layout, sizeof layout, err), 1),
                          matrix->shape.dims[0]);
}

static bool add_module(const Quantized *quantized, const char *module, const Array *found, void *originals)
{
    Matrix matrix = {quantized, module};
    const bool is_embedding = found->shape.rank == 2;
    const Array *trellis = matrix_take_rank(&matrix, ".trellis", TYPE_BIT(TYPE_I16), is_embedding ? 2 : 3);
    return trellis && (is_embedding ? add_embedding : add_matrix)(originals, &matrix, trellis);
}

static bool take(const Quantized *quantized)
{
    Originals originals = {quantized, EXL3_BLOCK, EXL3_BLOCK};
    /* This setting announces experts in slices, which the checkpoint no longer has. */
    json_object_del(quantized->model->config, "hybrid_tr3_tail");
    return quantized_each(quantized, ".trellis", add_module, &originals) &&
           originals_add(&originals, originals_facts(quantized->model)->is_relaid_by_exl3);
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
