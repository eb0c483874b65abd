/* For stored column p, which goes to column j = perm[p], and with v the plane's vector length:
 *
 *     outlier:    Q = outliers[index[r / v][p]][r mod v]
 *     in group g: Q = centroids[g][index[g][r / v][p]][r mod v] + residuals[g][residual index][r mod v]
 *     W[r][j] = Q * scale + shift, which go by j or by r
 *
 * Offsets into codebooks have 32 bits: LIMIT_WORKING_BYTES keeps every table smaller than that. */
#include "formats/schemes/vptq/decoder.h"

#include <string.h>

#include "formats/schemes/vptq/tables.h"

enum { BAND_COLUMNS = DECODE_CHUNK / GATHER_LANES };

/* A plane's codes for the rows of one decode: [groups][slabs][row_bytes]. */
typedef struct {
    const VptqPlane *plane;
    const uint8_t *codes;
    uint64_t first_slab, slabs, row_bytes;
    /* These point into the codebooks, by stored column. They cover the current slab, or for outliers every slab. */
    uint32_t *offsets;
} PlaneCodes;

typedef struct {
    Decode *decode;
    const VptqLayer *layer;
    const CodebookKernels *kernels;
    uint64_t first_row, end_row;
    VptqTables tables;
    PlaneCodes planes[VPTQ_PLANES];
} Job;

/* Up to GATHER_LANES rows of one slab, by up to BAND_COLUMNS columns. */
typedef struct {
    uint64_t row, rows, column, columns;
    size_t stride;
    float *values;
} Tile;

static uint64_t row_bytes(const VptqLayer *layer, const VptqPlane *plane)
{
    const Array *indices = layer->parts[plane->indices];
    return indices->shape.dims[2] * element_traits[indices->type].bytes;
}

static bool shares_main_codes(const VptqLayer *layer, VptqPlaneKind kind)
{
    return kind != VPTQ_MAIN && layer->planes[kind].indices == VPTQ_INDICES;
}

static uint64_t offsets_bytes(const VptqLayer *layer, VptqPlaneKind kind, uint64_t slabs)
{
    const uint64_t count = kind == VPTQ_OUTLIERS ? size_mul(slabs, layer->planes[kind].group_columns) : layer->columns;
    return size_mul(count, sizeof(uint32_t));
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const VptqLayer *layer = tensor->layout;
    uint64_t bytes = vptq_tables_bytes(layer);
    for (VptqPlaneKind kind = 0; kind < VPTQ_PLANES; kind++) {
        const VptqPlane *plane = &layer->planes[kind];
        if (!plane->entries)
            continue;
        const uint64_t slabs = count / layer->columns / plane->length + 2;
        bytes = size_add(bytes, offsets_bytes(layer, kind, slabs));
        if (!shares_main_codes(layer, kind))
            bytes = size_add(bytes, size_mul(slabs, plane->groups * row_bytes(layer, plane)));
    }
    return bytes;
}

static const uint8_t *read_codes(const Job *job, const PlaneCodes *codes)
{
    const Array *indices = job->layer->parts[codes->plane->indices];
    const uint64_t group_bytes = codes->slabs * codes->row_bytes;
    uint8_t *out = decode_scratch(job->decode, codes->plane->groups * group_bytes);
    for (uint64_t group = 0; out && group < codes->plane->groups; group++) {
        const uint64_t offset = (group * indices->shape.dims[1] + codes->first_slab) * codes->row_bytes;
        if (!span_read(indices->span, offset, out + group * group_bytes, group_bytes, job->decode->err))
            return NULL;
    }
    return out;
}

static bool load_plane(Job *job, VptqPlaneKind kind)
{
    const VptqPlane *plane = &job->layer->planes[kind];
    if (!plane->entries)
        return true;
    PlaneCodes *codes = &job->planes[kind];
    *codes = (PlaneCodes){
        .plane = plane, .first_slab = job->first_row / plane->length, .row_bytes = row_bytes(job->layer, plane)};
    codes->slabs = div_ceil(job->end_row, plane->length) - codes->first_slab;
    codes->codes = shares_main_codes(job->layer, kind) ? job->planes[VPTQ_MAIN].codes : read_codes(job, codes);
    if (!codes->codes)
        return false;
    codes->offsets = decode_scratch(job->decode, offsets_bytes(job->layer, kind, codes->slabs));
    return codes->offsets;
}

/* Turns the indices of a slab, counted from the decode's first, into offsets, and checks them. */
static bool locate(const Job *job, const PlaneCodes *codes, uint64_t slab, uint32_t *offsets)
{
    const VptqPlane *plane = codes->plane;
    for (uint64_t group = 0; group < plane->groups; group++, offsets += plane->group_columns) {
        const uint32_t highest = job->kernels->locate(
            codes->codes + (group * codes->slabs + slab) * codes->row_bytes, plane->field, plane->group_columns,
            (uint32_t)(group * plane->entries * plane->length), (uint32_t)plane->length, offsets);
        if (highest >= plane->entries)
            return fail(job->decode->err,
                        "%s has the index %" PRIu32 " in row [%" PRIu64 ", %" PRIu64 "]; expected less than %" PRIu64,
                        job->layer->parts[plane->indices]->name, highest, group, codes->first_slab + slab,
                        plane->entries);
    }
    return true;
}

static bool locate_outliers(const Job *job)
{
    const PlaneCodes *codes = &job->planes[VPTQ_OUTLIERS];
    for (uint64_t slab = 0; slab < codes->slabs; slab++) {
        if (!locate(job, codes, slab, codes->offsets + slab * codes->plane->group_columns))
            return false;
    }
    return true;
}

/* Outlier columns are pointed at the first entry, and overwritten after the gather. */
static bool locate_groups(const Job *job, VptqPlaneKind kind, uint64_t slab)
{
    const PlaneCodes *codes = &job->planes[kind];
    if (!codes->plane)
        return true;
    const uint64_t outliers = job->layer->planes[VPTQ_OUTLIERS].group_columns;
    memset(codes->offsets, 0, outliers * sizeof *codes->offsets);
    return locate(job, codes, slab, codes->offsets + outliers);
}

static void gather_groups(const Job *job, const Tile *tile)
{
    const FloatFormat format = (FloatFormat)job->layer->parts[VPTQ_CENTROIDS]->type;
    const uint64_t lane = tile->row % job->layer->planes[VPTQ_MAIN].length;
    const Gather gather = {
        .format = format,
        .centroids = job->tables.centroids + lane * float_bytes(format),
        .offsets = job->planes[VPTQ_MAIN].offsets,
        .residuals = job->tables.residuals ? job->tables.residuals + lane : NULL,
        .residual_offsets = job->planes[VPTQ_RESIDUAL].offsets,
        .order = job->tables.order + tile->column,
        .lanes = tile->rows,
    };
    job->kernels->gather(&gather, tile->stride, tile->values);
}

/* Outliers have slabs of their own height, so each row finds its own. */
static void overwrite_outliers(const Job *job, const Tile *tile)
{
    const PlaneCodes *codes = &job->planes[VPTQ_OUTLIERS];
    const uint64_t length = codes->plane->length;
    const uint64_t outliers = codes->plane->group_columns;
    const uint32_t *order = job->tables.order + tile->column;
    uint16_t columns[BAND_COLUMNS];
    size_t count = 0;
    /* This lists the outlier columns without a branch, since a permutation scatters them unpredictably. */
    for (size_t column = 0; column < tile->columns; column++) {
        columns[count] = (uint16_t)column;
        count += order[column] < outliers ? 1 : 0;
    }
    for (uint64_t row = 0; row < tile->rows; row++) {
        const uint32_t *offsets = codes->offsets + ((tile->row + row) / length - codes->first_slab) * outliers;
        const float *lane = job->tables.outliers + (tile->row + row) % length;
        for (size_t i = 0; i < count; i++)
            tile->values[row * tile->stride + columns[i]] = lane[offsets[order[columns[i]]]];
    }
}

static void rescale_and_emit(const Job *job, const Tile *tile)
{
    const bool by_row = job->layer->has_row_norm;
    for (uint64_t row = tile->row; row < tile->row + tile->rows; row++) {
        float *values = tile->values + (row - tile->row) * tile->stride;
        const uint64_t norm = by_row ? row : tile->column;
        if (job->tables.scales)
            job->kernels->rescale(job->tables.scales + norm, job->tables.shifts + norm, !by_row, tile->columns, values);
        decode_emit(job->decode, row * job->layer->columns + tile->column, values, tile->columns);
    }
}

static void decode_slab(const Job *job, uint64_t first_row, uint64_t end_row)
{
    DecodeChunk values;
    Tile tile = {.values = values};
    for (tile.column = 0; tile.column < job->layer->columns; tile.column += BAND_COLUMNS) {
        tile.columns = min_u64(job->layer->columns - tile.column, BAND_COLUMNS);
        tile.stride = round_up(tile.columns, GATHER_STEP);
        for (tile.row = first_row; tile.row < end_row; tile.row += GATHER_LANES) {
            tile.rows = min_u64(end_row - tile.row, GATHER_LANES);
            gather_groups(job, &tile);
            if (job->tables.outliers)
                overwrite_outliers(job, &tile);
            rescale_and_emit(job, &tile);
        }
    }
}

static bool decode_layer(Decode *decode)
{
    const VptqLayer *layer = decode->tensor->layout;
    Job job = {
        .decode = decode,
        .layer = layer,
        .kernels = SIMD_PICK(codebook_kernels, decode->simd),
        .first_row = decode->first / layer->columns,
        .end_row = (decode->first + decode->count) / layer->columns,
    };
    if (!vptq_tables_load(decode, &job.tables))
        return false;
    for (VptqPlaneKind kind = 0; kind < VPTQ_PLANES; kind++) {
        if (!load_plane(&job, kind))
            return false;
    }
    if (!locate_outliers(&job))
        return false;
    const uint64_t height = layer->planes[VPTQ_MAIN].length;
    for (uint64_t slab = 0, row = job.first_row; row < job.end_row; slab++, row += height) {
        if (!locate_groups(&job, VPTQ_MAIN, slab))
            return false;
        if (!locate_groups(&job, VPTQ_RESIDUAL, slab))
            return false;
        decode_slab(&job, row, min_u64(row + height, job.end_row));
    }
    return true;
}

Tensor vptq_tensor(const char *name, const VptqLayer *layer)
{
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_layer};
    Tensor tensor = {
        .name = name,
        .shape = SHAPE(layer->rows, layer->columns),
        .encoding = "vptq",
        .source = layer->parts[VPTQ_INDICES]->span.source,
        .decoder = &decoder,
        .layout = layer,
        .granule = size_mul(min_u64(layer->planes[VPTQ_MAIN].length, layer->rows), layer->columns),
    };
    for (VptqPart part = 0; part < VPTQ_PARTS; part++)
        tensor.stored_bytes += layer->parts[part] ? layer->parts[part]->span.bytes : 0;
    return tensor;
}
