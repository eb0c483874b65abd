/* gpt-oss: MXFP4 experts. With E experts, R outputs and C inputs:
 *
 *   blocks  U8 [E, R, C / 32, 16]  E2M1 codes, low nibble first
 *   scales  U8 [E, R, C / 32]      E8M0
 *
 * transformers names them P_blocks and P_scales, and its dense model has P as [E, C, R].
 * OpenAI's own files name them P.blocks and P.scales, and there P is [E, R, C]. */
#include "base/text.h"
#include "formats/codecs/grouped.h"
#include "formats/codecs/tiled.h"
#include "formats/schemes/common/quantized.h"

enum { BLOCK_CODES = 32, BLOCK_BYTES = 16 };
_Static_assert((int)BLOCK_CODES == (int)SLAB_ROWS, "a slab has one scale for each column");

static void prepare(const LoadedTile *tile)
{
    SIMD_PICK(float_kernels, tile->simd)->widen(FLOAT_E8M0, tile->parts[1], tile->layout->columns, tile->scratch);
}

static void decode_tile(const LoadedTile *tile, uint64_t first_column, const TileOutput *out)
{
    SIMD_PICK(tile_kernels, tile->simd)
        ->e2m1(tile->parts[0] + first_column * sizeof(uint32_t), (const float *)tile->scratch + first_column, out);
}

static const Array *take_scales(const Quantized *quantized, const char *name, const char *suffix, const Array *blocks)
{
    const uint64_t *dims = blocks->shape.dims;
    if (!quantized_expect_rank(blocks, TYPE_BIT(TYPE_U8), 4, quantized->err))
        return NULL;
    if (!array_expect(blocks, TYPE_BIT(TYPE_U8), &SHAPE(dims[0], dims[1], dims[2], BLOCK_BYTES), quantized->err))
        return NULL;
    return store_take(quantized->store, name, suffix, TYPES_E8M0, &SHAPE(dims[0], dims[1], dims[2]), quantized->err);
}

static bool add_transposed(const Quantized *quantized, const char *name, const Array *blocks, void *context)
{
    (void)context;
    static const TileCodec codec = {.prepare = prepare, .decode = decode_tile};
    const Array *scales = take_scales(quantized, name, "_scales", blocks);
    if (!scales)
        return false;
    const uint64_t experts = scales->shape.dims[0];
    const uint64_t outputs = scales->shape.dims[1];
    const uint64_t slabs = scales->shape.dims[2];
    const Tiled layout = {
        .planes = experts,
        .rows = slabs * BLOCK_CODES,
        .columns = outputs,
        .parts = {{.span = blocks->span, .lines = outputs, .rows = TILE_ROWS, .bytes = sizeof(uint32_t)},
                  {.span = scales->span, .lines = outputs, .rows = SLAB_ROWS, .bytes = 1}},
        .scratch_bytes = round_up(outputs, 8) * sizeof(float),
        .codec = &codec,
    };
    const Tensor description = {
        .name = name,
        .shape = SHAPE(experts, layout.rows, outputs),
        .encoding = "mxfp4",
        .group_size = 1,
        .group_rows = BLOCK_CODES,
    };
    const Tensor *tensor = tiled_create(&description, &layout, &quantized->model->arena, quantized->err);
    return tensor && model_add(quantized->model, tensor, quantized->err);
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
    const Tensor tensor = {.name = name, .shape = SHAPE(dims[0], dims[1], layout.columns), .encoding = "mxfp4"};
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
    if (!quantized_each(quantized, "_blocks", add_transposed, NULL))
        return false;
    if (!quantized_each(quantized, ".blocks", add_as_stored, NULL))
        return false;
    return quantized_each(quantized, "_proj_scales", refuse_lone_scales, NULL);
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
