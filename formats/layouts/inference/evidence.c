#include "formats/layouts/inference/evidence.h"

#include <math.h>

#include "formats/layouts/inference/reader.h"
#include "kernels/moments.h"

/* A smaller f16 scale is subnormal, and too coarse for its group to reach qmax. */
static const float least_tiled_scale = 0x1p-14F;

/* Counting does not depend on the order, so any layout will do. A last byte that is partly used is left out, because
 * the packing decides which part that is. */
bool evidence_count_codes(const Sample *sample, uint64_t counts[256], Error *err)
{
    AUTO_READER PatchReader reader = {0};
    for (const Patch *patch = sample->patches; patch < sample->patches + sample->count; patch++) {
        const SymmetricMatrix *matrix = patch->matrix;
        const Window window = patch->window;
        if (!reader_read(&reader, patch, &(Layout){.bits = matrix->bits}, sample->simd, err))
            return false;
        const uint64_t codes = window.rows * window.groups * matrix->group_size;
        const uint64_t last_group =
            (window.first_row + window.rows - 1) * matrix->groups + window.first_group + window.groups;
        const uint64_t end = last_group * matrix->group_size;
        const uint64_t stored = matrix_stored_codes(matrix);
        const uint64_t in_last_byte = end - min_u64(end, stored - stored % (8 / matrix->bits));
        for (uint64_t i = 0; i + in_last_byte < codes; i++)
            counts[reader.slab.codes[i]]++;
    }
    return true;
}

/* The groups of one patch, row-major and without padded rows. A logarithm is NaN where its group cannot be live. */
typedef struct {
    uint64_t rows, groups;
    double *log_scales[ORDERS]; /* NULL until read */
    double *log_codes;
    bool *has_peak;
    uint64_t padding_faults;
    double *y, *z; /* scratch for the terms of a Pairing */
} Grid;

typedef struct {
    const Patch *patch;
    PatchReader *reader;
    Arena *arena;
    Grid grid;
} Survey;

static bool allocate_grid(Survey *survey, Error *err)
{
    Grid *grid = &survey->grid;
    *grid = (Grid){
        .rows = patch_rows(survey->patch),
        .groups = div_ceil(patch_columns(survey->patch), survey->patch->matrix->group_size),
    };
    const uint64_t cells = grid->rows * grid->groups;
    grid->log_codes = arena_array(survey->arena, cells, sizeof(double), err);
    if (!grid->log_codes)
        return false;
    grid->has_peak = arena_array(survey->arena, cells, sizeof(bool), err);
    if (!grid->has_peak)
        return false;
    grid->y = arena_array(survey->arena, cells, sizeof(double), err);
    if (!grid->y)
        return false;
    grid->z = arena_array(survey->arena, cells, sizeof(double), err);
    return grid->z != NULL;
}

static bool survey_scales(Survey *survey, const Layout *layout, Error *err)
{
    Grid *grid = &survey->grid;
    if (grid->log_scales[layout->scale_order])
        return true;
    double *logs = arena_array(survey->arena, grid->rows * grid->groups, sizeof *logs, err);
    if (!logs || !reader_read_scales(survey->reader, layout->scale_order, err))
        return false;
    grid->log_scales[layout->scale_order] = logs;
    if (layout->family != FAMILY_TILED)
        return true;
    for (uint64_t row = 0; row < grid->rows; row++) {
        const float *scales = survey->reader->slab.scales + row * survey->patch->window.groups;
        for (uint64_t group = 0; group < grid->groups; group++)
            *logs++ = scales[group] > least_tiled_scale ? log((double)scales[group]) : NAN;
    }
    return true;
}

static bool survey_codes(Survey *survey, const Layout *layout, Error *err)
{
    Grid *grid = &survey->grid;
    if (!slab_read_codes(&survey->reader->slab, layout, err))
        return false;
    const MomentKernels *kernels = SIMD_PICK(moment_kernels, survey->reader->slab.simd);
    const Window window = survey->patch->window;
    const uint64_t size = survey->patch->matrix->group_size;
    grid->padding_faults = 0;
    uint64_t cell = 0;
    for (uint64_t row = 0; row < window.rows; row++) {
        const int8_t *values = reader_row(survey->reader, row);
        const uint64_t columns = row < grid->rows ? patch_columns(survey->patch) : 0;
        const Moments padding = kernels->measure(values + columns, window.groups * size - columns, 1);
        if (padding.squares > 0)
            grid->padding_faults++;
        for (uint64_t column = 0; column < columns; column += size, cell++) {
            const uint64_t count = min_u64(size, columns - column);
            const Moments moments = kernels->measure(values + column, count, layout_qmax(layout));
            grid->log_codes[cell] = moments.squares ? log((double)moments.squares / (double)count) / 2 : NAN;
            grid->has_peak[cell] = moments.has_peak;
        }
    }
    return true;
}

/* Subtracts the mean of a row or a column, leaving out NaNs. */
static void centre(double *line, uint64_t count, uint64_t stride)
{
    double sum = 0;
    uint64_t live = 0;
    for (uint64_t i = 0; i < count; i++) {
        if (!isnan(line[i * stride])) {
            sum += line[i * stride];
            live++;
        }
    }
    const double mean = sum / (double)max_u64(live, 1);
    for (uint64_t i = 0; i < count; i++)
        line[i * stride] -= mean;
}

static void centre_grid(const Grid *grid, double *values)
{
    for (uint64_t row = 0; row < grid->rows; row++)
        centre(values + row * grid->groups, grid->groups, 1);
    for (uint64_t group = 0; group < grid->groups; group++)
        centre(values + group, grid->rows, grid->groups);
}

enum { SPREADS_PER_PATCH = 64 };

/* The mean of (y + z)^2 in each of the first rows of each patch so far. */
typedef struct {
    double values[SAMPLE_PATCHES * SPREADS_PER_PATCH];
    size_t count;
} RowSpreads;

static Pairing sum_row(const Grid *grid, uint64_t row)
{
    Pairing sums = {0};
    for (uint64_t cell = row * grid->groups; cell < (row + 1) * grid->groups; cell++) {
        const double y = grid->y[cell];
        const double z = grid->z[cell];
        if (isnan(y))
            continue;
        sums.count += 1;
        sums.yy += y * y;
        sums.zz += z * z;
        sums.yz += y * z;
        sums.agreement += three_way(y * z, 0);
    }
    return sums;
}

static void add_pairing(const Grid *grid, Pairing *pairing, RowSpreads *spreads)
{
    centre_grid(grid, grid->y);
    centre_grid(grid, grid->z);
    for (uint64_t row = 0; row < grid->rows; row++) {
        const Pairing sums = sum_row(grid, row);
        pairing->count += sums.count;
        pairing->yy += sums.yy;
        pairing->zz += sums.zz;
        pairing->yz += sums.yz;
        pairing->agreement += sums.agreement;
        if (row < SPREADS_PER_PATCH && sums.count > 1)
            spreads->values[spreads->count++] = (sums.yy + sums.zz + 2 * sums.yz) / sums.count;
    }
}

static void add_evidence(const Survey *survey, Candidate *candidate, RowSpreads *spreads)
{
    const Grid *grid = &survey->grid;
    const double *log_scales = grid->log_scales[candidate->layout.scale_order];
    for (uint64_t cell = 0; cell < grid->rows * grid->groups; cell++) {
        const bool is_live = !isnan(log_scales[cell] + grid->log_codes[cell]);
        candidate->evidence.live_groups += is_live;
        candidate->evidence.peaked_groups += is_live && grid->has_peak[cell];
        grid->y[cell] = is_live ? log_scales[cell] : NAN;
        grid->z[cell] = is_live ? grid->log_codes[cell] : NAN;
    }
    if (candidate->layout.family == FAMILY_TILED && survey->patch->matrix->groups > 1)
        add_pairing(grid, &candidate->evidence.pairing, spreads);
}

static bool has_same_codes(const Layout *a, const Layout *b)
{
    return a->mapping == b->mapping && a->packing == b->packing && a->data_order == b->data_order && a->run == b->run;
}

static bool survey_patch(Survey *survey, Candidates *candidates, RowSpreads *spreads, Error *err)
{
    const Layout *surveyed = NULL;
    for (size_t i = 0; i < candidates->count; i++) {
        Candidate *candidate = &candidates->items[i];
        if (candidate->evidence.padding_faults)
            continue;
        const bool has_codes = surveyed && has_same_codes(surveyed, &candidate->layout);
        if (!has_codes && !survey_codes(survey, &candidate->layout, err))
            return false;
        surveyed = &candidate->layout;
        candidate->evidence.padding_faults = survey->grid.padding_faults;
        if (candidate->evidence.padding_faults)
            continue;
        if (!survey_scales(survey, &candidate->layout, err))
            return false;
        add_evidence(survey, candidate, &spreads[i]);
    }
    return true;
}

bool evidence_gather(const Sample *sample, Candidates *candidates, Error *err)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_READER PatchReader reader = {0};
    RowSpreads *spreads = arena_array(&arena, candidates->count, sizeof *spreads, err);
    if (!spreads)
        return false;
    for (size_t i = 0; i < sample->count; i++) {
        AUTO_ARENA Arena scratch = {0};
        Survey survey = {.patch = &sample->patches[i], .reader = &reader, .arena = &scratch};
        if (!reader_move_to(&reader, survey.patch, sample->simd, err) || !allocate_grid(&survey, err))
            return false;
        if (!survey_patch(&survey, candidates, spreads, err))
            return false;
    }
    for (size_t i = 0; sample->is_partial && i < candidates->count; i++)
        candidates->items[i].evidence.pairing.typical_row = sample_median(spreads[i].values, spreads[i].count);
    return true;
}

static uint64_t count_rows(const Sample *sample)
{
    uint64_t rows = 0;
    for (size_t i = 0; i < sample->count; i++)
        rows += patch_rows(&sample->patches[i]);
    return rows;
}

bool evidence_row_length(const Sample *sample, const Layout *layout, double *length, Error *err)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_READER PatchReader reader = {0};
    double *lengths = arena_array(&arena, count_rows(sample), sizeof *lengths, err);
    if (!lengths)
        return false;
    double medians[SAMPLE_MAX_TENSORS];
    size_t rows = 0;
    size_t tensors = 0;
    const Patch *end = sample->patches + sample->count;
    for (const Patch *patch = sample->patches; patch < end; patch++) {
        if (!reader_read(&reader, patch, layout, sample->simd, err))
            return false;
        const uint64_t columns = patch_columns(patch);
        for (uint64_t row = 0; row < patch_rows(patch); row++) {
            /* A patch may be narrower than its tensor, so the energy is scaled up to a whole row. */
            const double energy = reader_row_energy(&reader, row, columns);
            lengths[rows++] = sqrt(energy * (double)patch->matrix->columns / (double)columns);
        }
        if (patch + 1 == end || patch[1].matrix != patch->matrix) {
            medians[tensors++] = sample_median(lengths, rows);
            rows = 0;
        }
    }
    *length = sample_median(medians, tensors);
    return true;
}
