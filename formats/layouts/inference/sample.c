#include "formats/layouts/inference/sample.h"

#include <stdlib.h>

#include "kernels/moments.h"

enum {
    PADDED_TENSORS = 4,
    PLAIN_TENSORS = SAMPLE_MAX_TENSORS - PADDED_TENSORS,
    MIN_GROUP_COST = 32,
    BAND_ROWS = 64,
    BAND_TILES = 4,
    BAND_COST = 64 << 10,       /* a band grows taller up to this */
    WIDE_BAND_COST = 512 << 10, /* and narrower down to this */
    MAX_BAND_COST = 2 * WIDE_BAND_COST,
};
_Static_assert(MAX_BAND_COST <= (int)MOMENTS_MAX_CODES && SAMPLE_PATCHES * BAND_COST <= MOMENTS_MAX_CODES,
               "a patch's row is measured in one call");

/* Multiples of 2^64 over the golden ratio are evenly scattered. */
static const uint64_t golden_step = 0x9e3779b97f4a7c15U;

void *sample_spread(const List *list, size_t index, size_t wanted)
{
    return list->items[index * list->count / wanted];
}

static int compare_doubles(const void *a, const void *b)
{
    return three_way(*(const double *)a, *(const double *)b);
}

double sample_median(double *values, size_t count)
{
    if (!count)
        return 0;
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

uint64_t patch_cost(const Patch *patch)
{
    return size_mul(patch->window.rows * patch->window.groups, max_u64(patch->matrix->group_size, MIN_GROUP_COST));
}

uint64_t patch_rows(const Patch *patch)
{
    return min_u64(patch->window.rows, patch->matrix->rows - patch->window.first_row);
}

uint64_t patch_columns(const Patch *patch)
{
    const uint64_t size = patch->matrix->group_size;
    return min_u64(patch->window.groups * size, patch->matrix->columns - patch->window.first_group * size);
}

static bool is_padded(const SymmetricMatrix *matrix)
{
    return matrix_stored_codes(matrix) > matrix->rows * matrix->columns;
}

/* A band has several tiles, and the tensor's whole width where it can. In a smaller one, a wrong order could take all
 * its blocks from one true tile, whose rows would then seem to be in place. */
static Patch size_band(const SymmetricMatrix *matrix)
{
    const uint64_t group_cost = max_u64(matrix->group_size, MIN_GROUP_COST);
    const uint64_t wanted_rows = min_u64(max_u64(BAND_ROWS, BAND_TILES * matrix->tile), matrix->rows);
    const uint64_t least_rows = round_up(min_u64(wanted_rows, div_ceil(WIDE_BAND_COST, group_cost)), matrix->tile);
    const uint64_t groups = min_u64(div_ceil(WIDE_BAND_COST, size_mul(least_rows, group_cost)),
                                    div_ceil(matrix->columns, matrix->group_size));
    const uint64_t rows = min_u64(max_u64(least_rows, BAND_COST / (groups * group_cost)), matrix->rows);
    return (Patch){.matrix = matrix, .window = {.rows = round_up(rows, matrix->tile), .groups = groups}};
}

/* Each band has its own stratum of rows, and a place in it that differs from band to band, since the same rows tend
 * to be odd in every layer. A padded tensor's first band is in the corner where the padding is. */
static bool add_bands(Sample *sample, const SymmetricMatrix *matrix, size_t wanted, Error *err)
{
    Patch band = size_band(matrix);
    if (patch_cost(&band) > MAX_BAND_COST)
        return fail_as(err, ERROR_LIMIT,
                       "sample: tensor %s has blocks of %" PRIu64 " by %" PRIu64 " codes, too large to sample",
                       matrix->name, matrix->tile, matrix->group_size);
    const uint64_t tiles = div_ceil(matrix->rows, matrix->tile);
    const uint64_t height = band.window.rows / matrix->tile;
    const uint64_t spare_groups = div_ceil(matrix->columns, matrix->group_size) - band.window.groups;
    const uint64_t bands = min_u64(wanted, tiles / height);
    const uint64_t stratum = tiles / bands;
    for (uint64_t i = 0; i < bands; i++) {
        const uint64_t scatter = (sample->count + 1) * golden_step >> 20;
        const bool is_corner = !i && is_padded(matrix);
        const uint64_t tiles_below = i * stratum + (is_corner ? 0 : scatter % (stratum - height + 1));
        band.window.first_row = (tiles - height - tiles_below) * matrix->tile;
        band.window.first_group = is_corner ? spare_groups : scatter % (spare_groups + 1);
        sample->patches[sample->count++] = band;
    }
    sample->is_partial = true;
    return true;
}

bool sample_choose(const TensorClass *class, Sample *sample, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    List padded = {0};
    List plain = {0};
    list_each (const SymmetricMatrix, matrix, class->members) {
        if (!list_push(is_padded(matrix) ? &padded : &plain, &scratch, matrix, err))
            return false;
    }
    const size_t from_padded = min_u64(padded.count, PADDED_TENSORS);
    const size_t from_plain = min_u64(plain.count, PLAIN_TENSORS);
    *sample = (Sample){.simd = class->simd};
    for (size_t i = 0; i < from_padded + from_plain; i++) {
        const SymmetricMatrix *matrix = i < from_padded ? sample_spread(&padded, i, from_padded)
                                                        : sample_spread(&plain, i - from_padded, from_plain);
        const size_t share = SAMPLE_PATCHES / (from_padded + from_plain);
        const Patch whole = {.matrix = matrix, .window = {.rows = matrix->padded_rows, .groups = matrix->groups}};
        if (patch_cost(&whole) <= share * BAND_COST)
            sample->patches[sample->count++] = whole;
        else if (!add_bands(sample, matrix, share, err))
            return false;
    }
    return true;
}
