/* gpt-oss: MXFP4 experts. With E experts, R outputs and C inputs:
 *
 *   blocks  U8 [E, R, C / 32, 16]  E2M1 codes, low nibble first
 *   scales  U8 [E, R, C / 32]      E8M0
 *
 * transformers names them P_blocks and P_scales, and its dense model has P as [E, C, R].
 * OpenAI's own files name them P.blocks and P.scales, and there P is [E, R, C]. */
#include "base/text.h"
#include "formats/codecs/bands.h"
#include "formats/codecs/grouped.h"
#include "formats/quantized.h"

enum { BLOCK_CODES = 32, BLOCK_BYTES = 16 };
_Static_assert((int)BLOCK_CODES == (int)SLAB_ROWS, "a slab has one scale for each column");

static float *scales_of(const Band *band, uint64_t slab)
{
    return (float *)(band->scales + slab * band->layout->slab_scale_bytes);
}

static void place_scales(const Band *band, const Pieces *pieces)
{
    enum { LINES = 64 }; /* that stay in the L1 cache while each slab takes its byte of them */
    const FloatKernels *kernels = SIMD_PICK(float_kernels, band->decode->simd);
    const uint64_t slabs = pieces->piece_bytes;
    for (uint64_t line = 0; line < pieces->count; line += LINES) {
        const size_t count = min_u64(LINES, pieces->count - line);
        for (uint64_t slab = 0; slab < slabs; slab++) {
            uint8_t exponents[LINES + KERNEL_OVERREAD];
            for (size_t i = 0; i < count; i++)
                exponents[i] = pieces->bytes[(line + i) * slabs + slab];
            kernels->widen(FLOAT_E8M0, exponents, count, scales_of(band, slab) + pieces->first_line + line);
        }
    }
}

static bool fill_scales(const Band *band)
{
    return band_read(band, band->layout->context, place_scales);
}

static void decode_tile(const Band *band, uint64_t tile, uint64_t first_column, const TileOutput *out)
{
    const float *scales = scales_of(band, tile * TILE_ROWS / SLAB_ROWS) + first_column;
    SIMD_PICK(tile_kernels, band->decode->simd)
        ->e2m1(band_tile(band, tile) + first_column * sizeof(uint32_t), scales, out);
}

static const Array *take_scales(const Quantized *quantized, const char *name, const char *suffix, const Array *blocks)
{
    const uint64_t *dims = blocks->shape.dims;
    if (!quantized_expect_rank(blocks, TYPE_BIT(TYPE_U8), 4, quantized->err) ||
        !array_expect(blocks, TYPE_BIT(TYPE_U8), &SHAPE(dims[0], dims[1], dims[2], BLOCK_BYTES), quantized->err))
        return NULL;
    return store_take(quantized->store, name, suffix, TYPES_E8M0, &SHAPE(dims[0], dims[1], dims[2]), quantized->err);
}

static bool add_transposed(const Quantized *quantized, const char *name, const Array *blocks, void *context)
{
    (void)context;
    static const BandCodec codec = {NULL, fill_scales, decode_tile};
    const Array *scales = take_scales(quantized, name, "_scales", blocks);
    if (!scales)
        return false;
    const uint64_t experts = scales->shape.dims[0], outputs = scales->shape.dims[1], slabs = scales->shape.dims[2];
    const Lines scale_lines = {scales->span, outputs, slabs, 1};
    const Banded layout = {
        .planes = experts,
        .rows = slabs * BLOCK_CODES,
        .columns = outputs,
        .codes = {blocks->span, outputs, slabs * BLOCK_BYTES, BLOCK_BYTES},
        .slab_scale_bytes = round_up(outputs, 8) * sizeof(float),
        .codec = &codec,
        .context = arena_copy(&quantized->model->arena, &scale_lines, sizeof scale_lines, quantized->err),
    };
    const Tensor tensor = {name, SHAPE(experts, layout.rows, outputs), "mxfp4", .stored_bytes = scales->span.bytes};
    return layout.context && banded_add(quantized->model, &tensor, &layout, quantized->err);
}

static bool add_as_stored(const Quantized *quantized, const char *name, const Array *blocks, void *context)
{
    (void)context;
    const Array *scales = take_scales(quantized, name, ".scales", blocks);
    if (!scales)
        return false;
    const uint64_t *dims = scales->shape.dims;
    const Grouped layout = {
        .rows = dims[0] * dims[1],
        .columns = dims[2] * BLOCK_CODES,
        .codes = blocks->span,
        .bits = 4,
        .kind = CODE_TABLE,
        .table = e2m1_table,
        .block_columns = BLOCK_CODES,
        .scales = quantized_scales(scales),
    };
    const Tensor tensor = {name, SHAPE(dims[0], dims[1], layout.columns), "mxfp4"};
    return grouped_add(quantized->model, &tensor, &layout, quantized->err);
}

static bool refuse_lone_scales(const Quantized *quantized, const char *stem, const Array *scales, void *context)
{
    (void)context;
    return array_fail(scales, quantized->err, "%s_proj_blocks is missing", stem);
}

/* OpenAI's own config.json says nothing of quantization. */
static bool is_original_part(const Array *array)
{
    return text_ends_with(array->name, ".mlp.mlp1_weight.blocks");
}

static bool take(const Quantized *quantized)
{
    return quantized_each(quantized, "_blocks", add_transposed, NULL) &&
           quantized_each(quantized, ".blocks", add_as_stored, NULL) &&
           quantized_each(quantized, "_proj_scales", refuse_lone_scales, NULL);
}

const Scheme mxfp4_scheme = {
    .name = "mxfp4",
    .title = "MXFP4",
    .signs = {{"_blocks", TYPE_BIT(TYPE_U8), "_scales"}, {"blocks", TYPE_BIT(TYPE_U8), "scales"}},
    .known_settings = "",
    .take = take,
    .describes_itself = is_original_part,
    .code_types = TYPES_INTEGER,
};
