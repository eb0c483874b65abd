#include "formats/layouts/symmetric/slab.h"

#include <string.h>

#include "kernels/symmetric.h"
#include "kernels/transpose.h"

enum {
    NEAR_BYTES = 16 << 10, /* stretches that begin this close together are read in one call, gaps and all */
    JOINED_READ_BYTES = 128 << 10,
};
#define NO_TILE UINT64_MAX

static uint64_t tile_stride(const SymmetricMatrix *matrix, Window window)
{
    return staggered_stride(size_mul(window.groups, matrix->group_size));
}

enum { PART_SCALES, PART_WIDE_SCALES, PART_STORED_SCALES, PART_CODES, PART_TILE, PART_STAGING, PARTS };

/* Returns where a part begins in the slab's memory. */
static uint64_t part_offset(const SymmetricMatrix *matrix, Window window, unsigned part)
{
    const uint64_t groups = size_mul(window.rows, window.groups);
    const uint64_t codes = size_mul(groups, matrix->group_size);
    const uint64_t sizes[PARTS] = {
        [PART_SCALES] = size_mul(groups, sizeof(float)),
        [PART_WIDE_SCALES] = size_mul(groups, sizeof(float)),
        [PART_STORED_SCALES] = size_mul(groups, element_traits[matrix->scales.type].bytes),
        [PART_CODES] = codes,
        [PART_TILE] = size_mul(min_u64(matrix->tile, window.rows), tile_stride(matrix, window)),
        [PART_STAGING] = max_u64(JOINED_READ_BYTES, matrix->bits < 8 ? codes / 2 : 0),
    };
    uint64_t offset = 0;
    for (unsigned i = 0; i < part; i++)
        offset = size_add(offset, round_up(size_add(sizes[i], KERNEL_OVERREAD + 8), CACHE_LINE_BYTES));
    return offset;
}

uint64_t slab_bytes(const SymmetricMatrix *matrix, Window window)
{
    return part_offset(matrix, window, PARTS);
}

Slab slab_in(void *memory, const SymmetricMatrix *matrix, Window window, SimdLevel simd)
{
    void *parts[PARTS];
    for (unsigned part = 0; part < PARTS; part++)
        parts[part] = (uint8_t *)memory + part_offset(matrix, window, part);
    return (Slab){
        .matrix = matrix,
        .window = window,
        .simd = simd,
        .scales = parts[PART_SCALES],
        .wide_scales = parts[PART_WIDE_SCALES],
        .stored_scales = parts[PART_STORED_SCALES],
        .codes = parts[PART_CODES],
        .tile = parts[PART_TILE],
        .staging = parts[PART_STAGING],
    };
}

/* Evenly spaced stretches of an array of codes or scales. Laid end to end, those of a window are a smaller matrix in
 * the same order. */
typedef struct {
    uint64_t first, length, stride, count;
} Stretches;

/* With T rows in a tile, R rows and NG groups in all, the block of tile t and group g begins at group number
 * (t * NG + g) * T in ORDER_TILE, and at g * R + t * T in ORDER_GROUP. ORDER_ROWS is ORDER_TILE with T = 1. */
static Stretches find_stretches(const Slab *slab, Order order, uint64_t items_per_group)
{
    const SymmetricMatrix *matrix = slab->matrix;
    const Window window = slab->window;
    const uint64_t tile = order == ORDER_ROWS ? 1 : matrix->tile;
    Stretches stretches; /* in groups, until the last step */
    if (order == ORDER_GROUP) {
        stretches = (Stretches){
            .first = window.first_group * matrix->padded_rows + window.first_row,
            .length = window.rows,
            .stride = matrix->padded_rows,
            .count = window.groups,
        };
    } else {
        stretches = (Stretches){
            .first = window.first_row * matrix->groups + window.first_group * tile,
            .length = window.groups * tile,
            .stride = matrix->groups * tile,
            .count = window.rows / tile,
        };
    }
    if (stretches.length == stretches.stride) {
        /* Stretches that touch are read as one. */
        stretches.length *= stretches.count;
        stretches.stride *= stretches.count;
        stretches.count = 1;
    }
    stretches.first *= items_per_group;
    stretches.length *= items_per_group;
    stretches.stride *= items_per_group;
    return stretches;
}

/* Copies items that begin at a bit of the staging area. Those of under 8 bits get a byte each. */
static void unstage(const Slab *slab, uint64_t bit, unsigned bits, uint64_t count, uint8_t *out)
{
    const uint8_t *in = slab->staging + bit / 8;
    if (bits >= 8) {
        memcpy(out, in, count * bits / 8);
        return;
    }
    const unsigned skipped = bit % 8 / bits;
    SIMD_PICK(code_kernels, slab->simd)->unpack(in, bits, slab->layout.packing, skipped + count, out);
    if (skipped)
        memmove(out, out + skipped, count);
}

static bool gather(const Slab *slab, Span span, unsigned bits, Stretches stretches, uint8_t *out, Error *err)
{
    const uint64_t stride_bits = stretches.stride * bits;
    const uint64_t stride_bytes = div_ceil(stride_bits, 8);
    const uint64_t per_read = stride_bytes <= NEAR_BYTES ? JOINED_READ_BYTES / stride_bytes : 1;
    const uint64_t out_bytes = stretches.length * div_ceil(bits, 8);
    for (uint64_t done = 0; done < stretches.count; done += per_read) {
        const uint64_t joined = min_u64(per_read, stretches.count - done);
        const uint64_t begin = stretches.first * bits + done * stride_bits;
        const uint64_t end = begin + (joined - 1) * stride_bits + stretches.length * bits;
        const bool is_direct = joined == 1 && bits >= 8;
        uint8_t *target = is_direct ? out + done * out_bytes : slab->staging;
        if (!span_read(span, begin / 8, target, div_ceil(end, 8) - begin / 8, err))
            return false;
        if (is_direct)
            continue;
        for (uint64_t i = 0; i < joined; i++)
            unstage(slab, begin % 8 + i * stride_bits, bits, stretches.length, out + (done + i) * out_bytes);
    }
    return true;
}

bool slab_read_codes(Slab *slab, const Layout *layout, Error *err)
{
    const SymmetricMatrix *matrix = slab->matrix;
    const bool has_codes =
        slab->layout.bits && slab->layout.data_order == layout->data_order && slab->layout.packing == layout->packing;
    slab->layout = *layout;
    slab->tile_index = NO_TILE;
    if (has_codes)
        return true;
    const Stretches stretches = find_stretches(slab, layout->data_order, matrix->group_size);
    return gather(slab, matrix->codes, matrix->bits, stretches, slab->codes, err);
}

bool slab_read_scales(Slab *slab, Order order, Error *err)
{
    const Array *array = &slab->matrix->scales;
    const Window window = slab->window;
    const uint64_t count = window.rows * window.groups;
    const uint64_t row_bytes = window.groups * sizeof(float);
    float *wide = order == ORDER_ROWS ? slab->scales : slab->wide_scales;
    if (!gather(slab, array->span, 8 * element_traits[array->type].bytes, find_stretches(slab, order, 1),
                slab->stored_scales, err))
        return false;
    SIMD_PICK(float_kernels, slab->simd)->widen((FloatFormat)array->type, slab->stored_scales, count, wide);

    /* Scales in blocks are a tile whose run is one float. In ORDER_GROUP that tile has all the rows. */
    const InterleavedRows tile = {
        .rows = order == ORDER_TILE ? slab->matrix->tile : window.rows,
        .run = sizeof(float),
        .columns = row_bytes,
    };
    if (order != ORDER_ROWS) {
        const SymmetricKernels *kernels = SIMD_PICK(symmetric_kernels, slab->simd);
        for (uint64_t at = 0; at < count; at += tile.rows * window.groups)
            kernels->untile(tile, (uint8_t *)(wide + at), (uint8_t *)(slab->scales + at), row_bytes);
    }
    return matrix_check_scales(slab->scales, count, slab->simd, err);
}

static void untile(Slab *slab, uint64_t index, uint64_t stride)
{
    const SymmetricMatrix *matrix = slab->matrix;
    const Window window = slab->window;
    /* The blocks of a tile are neighbours in ORDER_TILE, so one call does them all. */
    const uint64_t joined = slab->layout.data_order == ORDER_TILE ? window.groups : 1;
    const InterleavedRows tile = {
        .rows = matrix->tile, .run = slab->layout.run, .columns = joined * matrix->group_size};
    const uint8_t *in = slab->codes + index * tile.rows * tile.columns;
    for (uint64_t column = 0; column < window.groups * matrix->group_size; column += tile.columns)
        SIMD_PICK(symmetric_kernels, slab->simd)->untile(tile, in + column * window.rows, slab->tile + column, stride);
    slab->tile_index = index;
}

const uint8_t *slab_row(Slab *slab, uint64_t row)
{
    const SymmetricMatrix *matrix = slab->matrix;
    if (slab->layout.data_order == ORDER_ROWS)
        return slab->codes + row * slab->window.groups * matrix->group_size;
    const uint64_t stride = tile_stride(matrix, slab->window);
    if (row / matrix->tile != slab->tile_index)
        untile(slab, row / matrix->tile, stride);
    return slab->tile + row % matrix->tile * stride;
}

const int8_t *slab_values(const Slab *slab, const uint8_t *codes, size_t count, int8_t *out)
{
    if (slab->layout.bits == 8 && slab->layout.mapping == MAPPING_TWOS)
        return (const int8_t *)codes;
    const CodeRule rule = layout_code_rule(&slab->layout);
    SIMD_PICK(symmetric_kernels, slab->simd)->to_signed(codes, count, rule.flip, rule.zero, out);
    return out;
}
