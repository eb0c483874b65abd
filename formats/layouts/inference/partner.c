#include "formats/layouts/inference/partner.h"

#include <math.h>
#include <string.h>

#include "base/names.h"
#include "formats/layouts/inference/reader.h"
#include "kernels/moments.h"

enum {
    MIN_BUDGET = 8 << 20, /* in codes, for all layouts together */
    MAX_BUDGET = 128 << 20,
    READ_COST = 512 << 10,
    MAX_UNITS = 1 << 15,
    LANES = 8,           /* unit j is compared with unit j + LANES, in its own tile of 16 */
    LINK_DEVIATIONS = 5, /* a pair shows a link if its votes are this many standard deviations from 0 */
    LANE_DEVIATIONS = 4, /* a lane fails if it is this many standard deviations below the mean */
};

/* The two layers of an MLP have the same key: the shape as [H, D], and the name less its last two dotted parts. */
static const char *pair_key(const SymmetricMatrix *matrix, Arena *arena, Error *err)
{
    size_t stem = strlen(matrix->name);
    for (int part = 0; part < 2; part++) {
        const char *dot = memrchr(matrix->name, '.', stem);
        stem = dot ? (size_t)(dot - matrix->name) : 0;
    }
    return arena_printf(arena, err, "%" PRIu64 " %" PRIu64 " %.*s", max_u64(matrix->rows, matrix->columns),
                        min_u64(matrix->rows, matrix->columns), (int)stem, matrix->name);
}

static bool index_down_layers(const TensorClass *class, NameTable *downs, Arena *arena, Error *err)
{
    list_each (const SymmetricMatrix, down, class->members) {
        if (down->shape.rank != 2 || down->rows >= down->columns)
            continue;
        const char *key = pair_key(down, arena, err);
        if (!key)
            return false;
        if (!names_get(downs, key) && !names_put(downs, arena, key, down, err))
            return false;
    }
    return true;
}

static int compare_pairs(const void *a, const void *b)
{
    return strcmp(((const Pair *)a)->up->name, ((const Pair *)b)->up->name);
}

/* Packing moves only columns, so in FAMILY_ROW_MAJOR an up layer of 8 bits, settled already, serves as well. */
static bool find_pairs(const TensorClass *class, List *pairs, Arena *arena, Error *err)
{
    const unsigned bits = ((const SymmetricMatrix *)class->members->items[0])->bits;
    const List *ups = class->family == FAMILY_ROW_MAJOR ? class->model : class->members;
    NameTable downs = {0};
    if (!index_down_layers(class, &downs, arena, err))
        return false;
    list_each (const SymmetricMatrix, up, ups) {
        if (up->shape.rank != 2 || up->rows <= up->columns || (up->bits != bits && up->bits != 8))
            continue;
        const char *key = pair_key(up, arena, err);
        if (!key)
            return false;
        const Pair pair = {.up = up, .down = names_get(&downs, key), .units = min_u64(up->rows, MAX_UNITS)};
        if (!pair.down)
            continue;
        const Pair *kept = arena_copy(arena, &pair, sizeof pair, err);
        if (!list_push(pairs, arena, kept, err))
            return false;
    }
    list_sort(pairs, compare_pairs);
    return true;
}

static Patch top_left(const SymmetricMatrix *matrix, uint64_t rows, uint64_t columns)
{
    return (Patch){
        .matrix = matrix,
        .window = {.rows = round_up(rows, matrix->tile), .groups = div_ceil(columns, matrix->group_size)},
    };
}

static Patch up_patch(const Pair *pair)
{
    return top_left(pair->up, pair->units, pair->up->columns);
}

static Patch down_patch(const Pair *pair)
{
    return top_left(pair->down, pair->down->rows, pair->units);
}

static uint64_t tile_cost(Patch patch)
{
    patch.window.rows = patch.matrix->tile;
    return patch_cost(&patch);
}

/* Returns UINT64_MAX if a tile is too large to read. */
static uint64_t pair_cost(const Pair *pair)
{
    const Patch up = up_patch(pair);
    const Patch down = down_patch(pair);
    if (max_u64(tile_cost(up), tile_cost(down)) > MOMENTS_MAX_CODES)
        return UINT64_MAX;
    return size_add(patch_cost(&up), patch_cost(&down));
}

/* A short budget takes fewer pairs before it takes fewer units, since a pair must show its link on its own. */
bool partners_choose(const TensorClass *class, size_t layouts, Partners *partners, Error *err)
{
    AUTO_ARENA Arena arena = {0};
    List pairs = {0};
    *partners = (Partners){.simd = class->simd};
    if (!find_pairs(class, &pairs, &arena, err))
        return false;
    uint64_t codes = 0;
    list_each (const SymmetricMatrix, matrix, class->members)
        codes = size_add(codes, matrix_stored_codes(matrix));
    const uint64_t budget = min_u64(max_u64(codes / 3, MIN_BUDGET), MAX_BUDGET) / layouts;
    const uint64_t affordable = pairs.count ? max_u64(budget / pair_cost(pairs.items[0]), 1) : 0;
    const size_t wanted = min_u64(min_u64(pairs.count, affordable), PARTNER_MAX_PAIRS);
    for (size_t i = 0; i < wanted; i++) {
        Pair pair = *(Pair *)sample_spread(&pairs, i, wanted);
        while (pair.units && pair_cost(&pair) > budget / wanted)
            pair.units = pair.units * 3 / 4;
        if (pair.units)
            partners->pairs[partners->count++] = pair;
    }
    return true;
}

typedef struct {
    PatchReader reader;
    const Layout *layout;
    SimdLevel simd;
    double *row_energy;   /* of the up layer */
    float *column_energy; /* of the down layer */
} Energies;

typedef void RowVisitor(Energies *energies, const Patch *band, uint64_t row);

static void note_row(Energies *energies, const Patch *band, uint64_t row)
{
    energies->row_energy[band->window.first_row + row] = reader_row_energy(&energies->reader, row, patch_columns(band));
}

static void add_to_columns(Energies *energies, const Patch *band, uint64_t row)
{
    const MomentKernels *kernels = SIMD_PICK(moment_kernels, energies->simd);
    const uint64_t size = band->matrix->group_size;
    const uint64_t columns = patch_columns(band);
    const int8_t *values = reader_row(&energies->reader, row);
    const float *scale = energies->reader.slab.scales + row * band->window.groups;
    for (uint64_t column = 0; column < columns; column += size, scale++)
        kernels->add_squares(values + column, min_u64(size, columns - column), *scale * *scale,
                             energies->column_energy + column);
}

static bool visit_rows(Energies *energies, Patch patch, RowVisitor *visit, Error *err)
{
    const Layout *layout = patch.matrix->layout ? patch.matrix->layout : energies->layout;
    const uint64_t step = max_u64(READ_COST / tile_cost(patch), 1) * patch.matrix->tile;
    for (Patch band = patch; band.window.first_row < patch.window.rows; band.window.first_row += step) {
        band.window.rows = min_u64(step, patch.window.rows - band.window.first_row);
        if (!reader_read(&energies->reader, &band, layout, energies->simd, err))
            return false;
        for (uint64_t row = 0; row < patch_rows(&band); row++)
            visit(energies, &band, row);
    }
    return true;
}

/* A vote is +1 where two units rank alike in both layers, and -1 where they rank oppositely. */
typedef struct {
    double sums[LANES], counts[LANES];
} Votes;

static double total(const double lanes[LANES])
{
    double sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

/* Pools the pair's votes if they show a link, of either sign. */
static void add_votes(const Energies *energies, uint64_t units, Votes *pooled)
{
    Votes votes = {0};
    for (uint64_t j = 0; j + LANES < units; j++) {
        if (j / LANES % 2)
            continue;
        const int up_order = three_way(energies->row_energy[j], energies->row_energy[j + LANES]);
        const int down_order = three_way(energies->column_energy[j], energies->column_energy[j + LANES]);
        votes.sums[j % LANES] += up_order * down_order;
        votes.counts[j % LANES]++;
    }
    const double sum = total(votes.sums);
    if (fabs(sum) < LINK_DEVIATIONS * sqrt(total(votes.counts)))
        return;
    for (int lane = 0; lane < LANES; lane++) {
        pooled->sums[lane] += sum < 0 ? -votes.sums[lane] : votes.sums[lane];
        pooled->counts[lane] += votes.counts[lane];
    }
}

/* A layout that is partly right has the link in some lanes only. */
static Link judge(const Votes *votes)
{
    if (total(votes->counts) == 0)
        return LINK_SILENT;
    const double mean = total(votes->sums) / total(votes->counts);
    Link link = LINK_PASS;
    for (int lane = 0; lane < LANES; lane++) {
        const double lane_mean = votes->sums[lane] / votes->counts[lane];
        if (lane_mean < mean - LANE_DEVIATIONS / sqrt(votes->counts[lane]))
            return LINK_FAIL;
        if (lane_mean < mean / 2)
            link = LINK_SILENT;
    }
    return link;
}

static bool poll_pair(Energies *energies, const Pair *pair, Votes *votes, Error *err)
{
    AUTO_ARENA Arena arena = {0};
    const Patch up = up_patch(pair);
    const Patch down = down_patch(pair);
    energies->row_energy = arena_array(&arena, patch_rows(&up), sizeof(double), err);
    if (!energies->row_energy)
        return false;
    energies->column_energy = arena_array(&arena, patch_columns(&down), sizeof(float), err);
    if (!energies->column_energy)
        return false;
    if (!visit_rows(energies, up, note_row, err) || !visit_rows(energies, down, add_to_columns, err))
        return false;
    add_votes(energies, pair->units, votes);
    return true;
}

bool partners_test(const Partners *partners, const Layout *layout, Link *link, Error *err)
{
    Energies energies = {.layout = layout, .simd = partners->simd};
    Votes votes = {0};
    bool is_read = true;
    for (size_t i = 0; is_read && i < partners->count; i++)
        is_read = poll_pair(&energies, &partners->pairs[i], &votes, err);
    reader_free(&energies.reader);
    *link = judge(&votes);
    return is_read;
}
