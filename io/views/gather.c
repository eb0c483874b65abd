#include "io/views/gather.h"

#include <stdatomic.h>
#include <string.h>

#include "base/arith.h"
#include "kernels/transpose.h"

enum {
    FREE_GAP_BYTES = 4096,   /* as cheap to copy as another call is to make */
    STAGE_BYTES = 640 << 10, /* the more lines it holds, the longer the runs that are written to each strip */
    WIDE_STAGE_BYTES = 4 << 20,
    BYTES_PER_THREAD = 2 << 20,
    MAX_THREADS = 4,
    CACHE_LINE = 64,
};

/* Part of the block. `first` is its step of the first axis, which `to` leaves out. */
typedef struct {
    uint64_t from, to, first;
    GatherAxis axes[GATHER_AXES];
} Part;

typedef struct {
    const Gather *gather;
    uint8_t *stage;
    uint64_t stage_bytes;
    uint64_t end; /* of the block, in the span */
    Error *err;
} Copier;

uint64_t gather_stage_bytes(const Source *source)
{
    return max_u64(min_u64(STAGE_BYTES, cache_capacity(source->open_state->runtime->cache) / 16), LONGEST_UNIT_BYTES);
}

bool gather_reads_through(const Source *source)
{
    return source->is_compressed || source_is_slow(source);
}

static bool read_piece(const Copier *copier, uint64_t offset, uint8_t *out, uint64_t bytes)
{
    const Span span = copier->gather->span;
    const uint64_t there = min_u64(bytes, span.bytes - min_u64(span.bytes, offset));
    memset(out + there, 0, bytes - there);
    return !there || span_read_forwards(span, offset, out, there, copier->end, copier->err);
}

/* `ranges` counts from the start of the span. May lower its count, as Source.read_spaced does. */
static bool read_pieces(const Copier *copier, SpacedRanges *ranges)
{
    const Span span = copier->gather->span;
    const uint64_t end = ranges->offset + (ranges->count - 1) * ranges->stride + ranges->bytes;
    if (span.source->read_spaced && end <= span.bytes && size_add(span.offset, end) <= span.source->size) {
        ranges->offset += span.offset;
        return source_read_spaced(span.source, ranges, copier->err);
    }
    for (size_t i = 0; i < ranges->count; i++) {
        if (!read_piece(copier, ranges->offset + i * ranges->stride, ranges->out + i * ranges->pitch, ranges->bytes))
            return false;
        if (gather_reads_through(span.source))
            ranges->count = i + 1;
    }
    return true;
}

static void copy_units(uint64_t unit, GatherAxis axis, const uint8_t *in, uint8_t *out)
{
    /* Unrolled, so that each usual size gets its own loop. */
#pragma GCC unroll 6
    for (uint64_t size = 1; size <= 32; size *= 2) {
        if (unit != size)
            continue;
#pragma GCC unroll 4
        for (uint64_t i = 0; i < axis.length; i++)
            memcpy(out + i * axis.to, in + i * axis.from, size);
        return;
    }
    for (uint64_t i = 0; i < axis.length; i++)
        memcpy(out + i * axis.to, in + i * axis.from, unit);
}

static void scatter(const Gather *gather, const GatherAxis *axes, unsigned rank, const uint8_t *in, uint8_t *out)
{
    const uint64_t unit = gather->unit_bytes;
    if (rank == 1) {
        copy_units(unit, axes[0], in, out);
    } else if (rank == 2 && (unit == 1 || unit == 2 || unit == 4) && axes[0].from == unit && axes[1].to == unit) {
        SIMD_PICK(transpose_kernels, gather->span.source->open_state->options.simd)
            ->transpose(unit, in, axes[1].from, axes[1].length, axes[0].length, out, axes[0].to);
    } else {
        for (uint64_t i = 0; i < axes[0].length; i++)
            scatter(gather, axes + 1, rank - 1, in + i * axes[0].from, out + i * axes[0].to);
    }
}

/* The innermost loop is the result's last axis, unless that is short. */
static void scatter_strip(const Gather *gather, const GatherAxis *axes, const uint8_t *in, uint8_t *out)
{
    GatherAxis order[GATHER_AXES];
    unsigned inner = gather->rank - 1;
    unsigned rank = 0;
    for (unsigned i = 0; axes[gather->rank - 1].length < 8 && i < gather->rank; i++)
        inner = axes[i].length > axes[inner].length ? i : inner;
    for (unsigned i = 0; i < gather->rank; i++) {
        if (i != inner && axes[i].length > 1)
            order[rank++] = axes[i];
    }
    order[rank] = axes[inner];
    scatter(gather, order, rank + 1, in, out);
}

static void scatter_part(const Gather *gather, Part part, const uint8_t *stage)
{
    const uint64_t end = part.first + part.axes[0].length;
    for (uint64_t step = part.first; step < end; step += part.axes[0].length) {
        const uint64_t within = step % gather->strip_steps;
        part.axes[0].length = min_u64(gather->strip_steps - within, end - step);
        scatter_strip(gather, part.axes, stage + (step - part.first) * part.axes[0].from,
                      gather->strips[step / gather->strip_steps] + within * part.axes[0].to + part.to);
    }
}

static Part steps_of(const Part *whole, unsigned axis, uint64_t first, uint64_t count)
{
    Part part = *whole;
    part.from += first * part.axes[axis].from;
    *(axis ? &part.to : &part.first) += first * (axis ? part.axes[axis].to : 1);
    part.axes[axis].length = min_u64(count, whole->axes[axis].length - first);
    return part;
}

/* The axis with the longest stride divides a part into lines. */
typedef struct {
    unsigned axis;
    uint64_t count, stride, bytes;
} Lines;

static Lines lines_of(const Gather *gather, const Part *part)
{
    Lines lines = {.count = 1, .bytes = gather->unit_bytes};
    for (unsigned i = 0; i < gather->rank; i++) {
        const GatherAxis *axis = &part->axes[i];
        lines.bytes += (axis->length - 1) * axis->from;
        if (axis->length > 1 && axis->from > lines.stride)
            lines = (Lines){i, axis->length, axis->from, lines.bytes};
    }
    lines.bytes -= (lines.count - 1) * lines.stride;
    return lines;
}

/* Reads as many lines from `first` as the stage holds, and sets `*count`. */
static bool copy_batch(const Copier *copier, const Part *part, const Lines *lines, uint64_t first, uint64_t *count)
{
    const Gather *gather = copier->gather;
    /* Between the lines of a transpose are other strips, which would be read again for each. */
    const uint64_t free_gap = lines->axis ? lines->bytes / 16 : FREE_GAP_BYTES;
    const bool is_one_read = lines->stride <= lines->bytes + free_gap || gather_reads_through(gather->span.source);
    /* An odd number of cache lines, so that the lines spread over the cache's sets. */
    const uint64_t pitch = is_one_read ? lines->stride : round_up(lines->bytes, CACHE_LINE) | CACHE_LINE;
    const uint64_t room = is_one_read ? copier->stage_bytes : min_u64(copier->stage_bytes, STAGE_BYTES);
    *count = pitch ? (room - min_u64(room, lines->bytes)) / pitch + 1 : 1;
    const uint64_t step = div_ceil(TRANSPOSE_STEP_BYTES, gather->unit_bytes);
    *count -= *count > step ? *count % step : 0;
    *count = min_u64(*count, lines->count - first);
    Part batch = lines->stride ? steps_of(part, lines->axis, first, *count) : *part;
    if (is_one_read) {
        if (!read_piece(copier, batch.from, copier->stage, (*count - 1) * pitch + lines->bytes))
            return false;
    } else {
        SpacedRanges pieces = {
            .offset = batch.from,
            .stride = lines->stride,
            .bytes = lines->bytes,
            .count = *count,
            .pitch = pitch,
            .out = copier->stage,
        };
        if (!read_pieces(copier, &pieces))
            return false;
        *count = pieces.count;
        batch.axes[lines->axis].length = pieces.count;
        batch.axes[lines->axis].from = pitch;
    }
    scatter_part(gather, batch, copier->stage);
    return true;
}

static bool copy_part(const Copier *copier, const Part *part)
{
    const Lines lines = lines_of(copier->gather, part);
    for (uint64_t first = 0, count = 1; first < lines.count; first += count) {
        const Part line = steps_of(part, lines.axis, first, 1);
        if (!(lines.bytes > copier->stage_bytes ? copy_part(copier, &line)
                                                : copy_batch(copier, part, &lines, first, &count)))
            return false;
    }
    return true;
}

/* Threads take turns at runs of lines. */
typedef struct {
    const Gather *gather;
    Part whole;
    Lines lines;
    uint64_t end, stage_bytes, turn_lines;
    _Atomic uint64_t next_line;
    atomic_bool has_failed;
    Error *err;
} Job;

static void take_turns(void *context)
{
    Job *job = context;
    Cache *cache = job->gather->span.source->open_state->runtime->cache;
    Error err;
    Blob *stage = cache_scratch(cache, job->stage_bytes, &err);
    bool is_copied = stage;
    for (uint64_t line; is_copied && !job->has_failed &&
                        (line = atomic_fetch_add(&job->next_line, job->turn_lines)) < job->lines.count;) {
        const Part part = job->turn_lines < job->lines.count
                              ? steps_of(&job->whole, job->lines.axis, line, job->turn_lines)
                              : job->whole;
        is_copied = copy_part(&(Copier){job->gather, blob_data(stage), job->stage_bytes, job->end, &err}, &part);
    }
    if (!is_copied && !atomic_exchange(&job->has_failed, true))
        *job->err = err;
    if (stage)
        cache_unpin(cache, stage);
}

bool gather_run(const Gather *gather, Error *err)
{
    const Source *source = gather->span.source;
    Runtime *runtime = source->open_state->runtime;
    Job job = {gather, {gather->offset}, .err = err};
    memcpy(job.whole.axes, gather->axes, sizeof gather->axes);
    job.lines = lines_of(gather, &job.whole);
    const uint64_t extent = (job.lines.count - 1) * job.lines.stride + job.lines.bytes;
    job.end = size_add(gather->offset, extent);
    const uint64_t bytes = gather->axes[0].length * gather->axes[0].to;
    /* Slow storage may take a reader that jumps for one that has gone, so one thread reads it. */
    const uint64_t threads =
        source_is_slow(source) ? 1 : min_u64(min_u64(runtime->threads, MAX_THREADS), bytes / BYTES_PER_THREAD + 1);
    const uint64_t stage =
        min_u64(gather_reads_through(source) ? WIDE_STAGE_BYTES : gather_stage_bytes(source), extent);
    const uint64_t covered = min_u64(stage, gather_stage_bytes(source));
    const uint64_t wanted = threads * stage + (threads - 1) * source->working_bytes - covered;
    const uint64_t spare = wanted ? cache_reserve_spare(runtime->cache, wanted) : 0;
    const bool has_room = spare == wanted;
    job.stage_bytes = has_room ? stage : covered;
    job.turn_lines = has_room && threads > 1
                         ? round_up(div_ceil(WIDE_STAGE_BYTES, job.lines.stride + 1), TRANSPOSE_STEP_BYTES)
                         : job.lines.count;
    pool_run(runtime->pool, has_room ? (unsigned)threads : 1, take_turns, &job);
    if (spare)
        cache_unreserve(runtime->cache, spare);
    return !job.has_failed;
}
