#include "formats/codecs/qweight.h"

#include "formats/codecs/tiled.h"
#include "kernels/numbers.h"

const char *const gptq_encodings[9] = {[2] = "gptq2", "gptq3", "gptq4", "gptq5", "gptq6", "gptq7", "gptq8"};

enum { CODES, SCALES, ZEROS };

/* A tile's eight zero points are `bits` whole bytes of its slab's words. */
static void prepare(const LoadedTile *tile)
{
    const QWeight *weight = tile->layout->context;
    const unsigned bits = weight->bits;
    const FloatFormat format = (FloatFormat)weight->scales.type;
    const ZeroFields coded = zero_fields(*weight->zero_coding, bits);
    const uint64_t signs = weight->is_signed ? TILE_NIBBLE_SIGNS : 0;
    unsigned shifts[TILE_ROWS];
    for (unsigned row = 0; row < TILE_ROWS; row++)
        shifts[row] = weight->layout == TILE_STREAMS ? row * bits : tile_nibble_shift(weight->layout, row);
    TileGroup *groups = tile->scratch;
    for (uint64_t i = 0; i < weight->index.groups; i++) {
        uint32_t words[10];
        memcpy(words, tile->parts[ZEROS] + i * bits * sizeof *words, sizeof words);
        zero_words_restore(*weight->zero_coding, bits, words, bits);
        const uint64_t fields = LOAD(uint64_t, (uint8_t *)words + tile->index % (SLAB_ROWS / TILE_ROWS) * bits) ^ signs;
#pragma GCC unroll 8
        for (unsigned row = 0; row < TILE_ROWS; row++)
            groups[i].zeros[row] = zero_point_of(coded, fields >> shifts[row]);
        SIMD_PICK(float_kernels, tile->simd)
            ->widen(format, tile->parts[SCALES] + i * TILE_ROWS * float_bytes(format), TILE_ROWS, groups[i].scales);
    }
}

static bool fill_group_index(Decode *decode, uint64_t index, void *table)
{
    (void)index;
    const Tiled *layout = decode->tensor->layout;
    const QWeight *weight = layout->context;
    return group_index_read(&weight->index, table, decode->err);
}

static void decode_tile(const LoadedTile *loaded, uint64_t first_column, const TileOutput *out)
{
    const QWeight *weight = loaded->layout->context;
    const Tile tile = {weight->layout, weight->bits,    loaded->parts[CODES],
                       loaded->table,  loaded->scratch, weight->is_signed};
    SIMD_PICK(tile_kernels, loaded->simd)->zero_point(&tile, first_column, out);
}

void qweight_set_group_size(QWeight *weight, int64_t size)
{
    GroupIndex *index = &weight->index;
    index->group_columns = size > 0 ? (uint64_t)size : index->columns;
    index->groups = div_ceil(index->columns, index->group_columns);
}

bool qweight_fit_group_size(const Quantized *quantized, const char *module, QWeight *weight, int64_t size)
{
    const Array *scales = store_take(quantized->store, module, ".scales", TYPES_FLOAT, NULL, quantized->err);
    if (!scales || !quantized_expect_rank(scales, TYPES_FLOAT, 2, quantized->err))
        return false;
    const uint64_t groups = scales->shape.dims[0], columns = weight->index.columns;
    qweight_set_group_size(weight, size);
    if (weight->index.groups == groups)
        return true;
    qweight_set_group_size(weight, (int64_t)(columns / groups));
    return columns % groups == 0 ||
           array_fail(scales, quantized->err,
                      "it has %" PRIu64 " groups; expected a number that divides %" PRIu64 " inputs", groups, columns);
}

bool qweight_add(const Quantized *quantized, const char *module, const char *encoding, QWeight *weight)
{
    static const TileCodec codec = {fill_group_index, prepare, decode_tile};
    Arena *arena = &quantized->model->arena;
    Error *err = quantized->err;
    const uint64_t rows = weight->rows, columns = weight->index.columns, groups = weight->index.groups;
    const char *scales_suffix = weight->has_long_names ? ".weight_scale" : ".scales";
    const char *zeros_suffix = weight->has_long_names ? ".weight_zero_point" : ".qzeros";
    const Array *scales = store_take(quantized->store, module, scales_suffix, TYPES_FLOAT, &SHAPE(groups, rows), err);
    const Shape zeros_shape = SHAPE(groups, div_ceil(rows * weight->bits, 32));
    const Array *zeros =
        scales ? store_take(quantized->store, module, zeros_suffix, TYPE_BIT(TYPE_I32), &zeros_shape, err) : NULL;
    if (!zeros)
        return false;
    weight->scales = *scales;

    const Tensor tensor = {
        .name = arena_printf(arena, err, "%s.weight", module),
        .shape = SHAPE(rows, columns),
        .encoding = encoding,
        .stored_bytes = weight->index.stored.span.bytes,
        .group_size = min_u64(weight->index.group_columns, columns),
    };
    const Array *codes = &weight->qweight;
    const Tiled layout = {
        .planes = 1,
        .rows = rows,
        .columns = columns,
        .parts = {[CODES] = {codes->span, codes->shape.dims[0], TILE_ROWS, weight->layout == TILE_STREAMS ? 32 : 4},
                  [SCALES] = {scales->span, groups, TILE_ROWS,
                              (uint64_t)TILE_ROWS * element_traits[scales->type].bytes},
                  [ZEROS] = {zeros->span, groups, SLAB_ROWS, SLAB_ROWS * weight->bits / 8}},
        .table_bytes = group_index_bytes(&weight->index),
        .scratch_bytes = groups * sizeof(TileGroup),
        .codec = &codec,
        .context = arena_copy(arena, weight, sizeof *weight, err),
    };
    const Tensor *described = layout.context ? tiled_create(&tensor, &layout, arena, err) : NULL;
    return described && model_add(quantized->model, described, err) && quantized_require_linear(quantized, module);
}
