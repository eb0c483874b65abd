/* The block is divided into lines along the axis with the longest stored stride. A batch of lines is read into a
 * staging buffer, the stage, and scattered from there into the strips. */
#include "io/views/gather.h"

#include <stdatomic.h>
#include <string.h>

#include "base/arith.h"
#include "kernels/transpose.h"

enum {
    FREE_GAP_BYTES = 4096,   /* such a gap costs as much to copy as another call costs to make */
    STAGE_BYTES = 640 << 10, /* the more lines it holds, the longer the runs that are written to each strip */
    WIDE_STAGE_BYTES = 4 << 20,
    BYTES_PER_THREAD = 2 << 20,
    MOST_CACHED_BYTES = 2 << 20, /* a larger block would leave the core's own cache before it is read */
    MAX_THREADS = 4,
    SHORTEST_INNER_LOOP = 8,
    CONFLICTING_STRIDE = 1024, /* lines at a multiple of this fall into four sets of the L1 cache, or fewer */
};

/* A part of the block. */
typedef struct {
    uint64_t in_offset;  /* in the span */
    uint64_t out_offset; /* within a step of the first axis */
    uint64_t first_step; /* of the first axis, which decides the strip */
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

bool gather_reads_gaps_too(const Source *source)
{
    return source->is_compressed || source_is_slow(source);
}

/* Bytes past the end of the span read as zeros. */
static bool read_piece(const Copier *copier, uint64_t offset, uint8_t *out, uint64_t bytes)
{
    const Span span = copier->gather->span;
    const uint64_t stored_bytes = min_u64(bytes, span.bytes - min_u64(span.bytes, offset));
    memset(out + stored_bytes, 0, bytes - stored_bytes);
    if (!stored_bytes)
        return true;
    return span_read_forwards(span, offset, out, stored_bytes, copier->end, copier->err);
}

/* `ranges` counts from the start of the span. This may lower its count, as Source.read_spaced does. */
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
        if (gather_reads_gaps_too(span.source))
            ranges->count = i + 1;
    }
    return true;
}

static void copy_units(uint64_t unit, GatherAxis axis, const uint8_t *in, uint8_t *out)
{
    /* This loop is unrolled, so that each usual size gets an inner loop of its own. */
#pragma GCC unroll 6
    for (uint64_t size = 1; size <= 32; size *= 2) {
        if (unit != size)
            continue;
#pragma GCC unroll 4
        for (uint64_t i = 0; i < axis.length; i++)
            memcpy(out + i * axis.out_stride, in + i * axis.in_stride, size);
        return;
    }
    for (uint64_t i = 0; i < axis.length; i++)
        memcpy(out + i * axis.out_stride, in + i * axis.in_stride, unit);
}

static bool suits_transpose_kernel(uint64_t unit, const GatherAxis *axes, unsigned rank)
{
    const bool has_kernel = unit == 1 || unit == 2 || unit == 4 || unit == 32;
    return rank == 2 && has_kernel && axes[0].in_stride == unit && axes[1].out_stride == unit;
}

static uint64_t block_bytes(const Gather *gather)
{
    return gather->axes[0].length * gather->axes[0].out_stride;
}

static Transpose *choose_transpose(const Gather *gather)
{
    const TransposeKernels *kernels = SIMD_PICK(transpose_kernels, gather->span.source->open_state->options.simd);
    return block_bytes(gather) > MOST_CACHED_BYTES ? kernels->transpose_to_memory : kernels->transpose;
}

static void scatter(const Gather *gather, const GatherAxis *axes, unsigned rank, const uint8_t *in, uint8_t *out)
{
    const uint64_t unit = gather->unit_bytes;
    if (rank == 1) {
        copy_units(unit, axes[0], in, out);
    } else if (suits_transpose_kernel(unit, axes, rank)) {
        Transpose *transpose = choose_transpose(gather);
        transpose(unit, in, axes[1].in_stride, axes[1].length, axes[0].length, out, axes[0].out_stride);
    } else {
        for (uint64_t i = 0; i < axes[0].length; i++)
            scatter(gather, axes + 1, rank - 1, in + i * axes[0].in_stride, out + i * axes[0].out_stride);
    }
}

/* The innermost loop runs over the result's last axis. If that is short, it runs over the longest instead. */
static unsigned choose_inner_axis(const GatherAxis *axes, unsigned rank)
{
    unsigned inner = rank - 1;
    if (axes[inner].length >= SHORTEST_INNER_LOOP)
        return inner;
    for (unsigned i = 0; i < rank; i++) {
        if (axes[i].length > axes[inner].length)
            inner = i;
    }
    return inner;
}

static void scatter_strip(const Gather *gather, const GatherAxis *axes, const uint8_t *in, uint8_t *out)
{
    const unsigned inner = choose_inner_axis(axes, gather->rank);
    GatherAxis loops[GATHER_AXES];
    unsigned outer_loops = 0;
    for (unsigned i = 0; i < gather->rank; i++) {
        if (i != inner && axes[i].length > 1)
            loops[outer_loops++] = axes[i];
    }
    loops[outer_loops] = axes[inner];
    scatter(gather, loops, outer_loops + 1, in, out);
}

/* Cuts the part's first axis where one strip ends and the next begins. */
static void scatter_part(const Gather *gather, Part part, const uint8_t *stage)
{
    GatherAxis *first_axis = &part.axes[0];
    const uint64_t end = part.first_step + first_axis->length;
    for (uint64_t step = part.first_step; step < end; step += first_axis->length) {
        uint8_t *strip = gather->strips[step / gather->strip_steps];
        const uint64_t step_in_strip = step % gather->strip_steps;
        first_axis->length = min_u64(gather->strip_steps - step_in_strip, end - step);
        const uint8_t *in = stage + (step - part.first_step) * first_axis->in_stride;
        uint8_t *out = strip + step_in_strip * first_axis->out_stride + part.out_offset;
        scatter_strip(gather, part.axes, in, out);
    }
}

/* Narrows one axis to at most `count` steps from `first`. */
static Part slice_of(const Part *whole, unsigned axis, uint64_t first, uint64_t count)
{
    Part part = *whole;
    part.in_offset += first * part.axes[axis].in_stride;
    if (axis == 0)
        part.first_step += first;
    else
        part.out_offset += first * part.axes[axis].out_stride;
    part.axes[axis].length = min_u64(count, whole->axes[axis].length - first);
    return part;
}

/* The axis with the longest stored stride divides a part into lines. */
typedef struct {
    unsigned axis;
    uint64_t count;
    uint64_t stride; /* 0 if no axis divides the part */
    uint64_t bytes;  /* from the first stored byte of a line to its last */
} Lines;

static Lines lines_of(const Gather *gather, const Part *part)
{
    Lines lines = {.count = 1};
    uint64_t extent = gather->unit_bytes;
    for (unsigned i = 0; i < gather->rank; i++) {
        const GatherAxis *axis = &part->axes[i];
        extent += (axis->length - 1) * axis->in_stride;
        if (axis->length > 1 && axis->in_stride > lines.stride)
            lines = (Lines){.axis = i, .count = axis->length, .stride = axis->in_stride};
    }
    lines.bytes = extent - (lines.count - 1) * lines.stride;
    return lines;
}

/* Counts the lines that fit in `room` bytes when they are `pitch` apart, in whole steps of the transpose kernel. */
static uint64_t lines_that_fit(const Gather *gather, const Lines *lines, uint64_t pitch, uint64_t room)
{
    if (!pitch)
        return 1;
    const uint64_t count = (room - min_u64(room, lines->bytes)) / pitch + 1;
    const uint64_t kernel_step =
        gather->unit_bytes < TRANSPOSE_STEP_BYTES ? TRANSPOSE_STEP_BYTES / gather->unit_bytes : 1;
    return count > kernel_step ? count - count % kernel_step : count;
}

/* Chooses how far apart the lines will lie in the stage. A transpose visits them in turn, which is several times slower
 * if they compete for the same sets of the CPU's cache. */
static uint64_t choose_pitch(const Gather *gather, const Lines *lines, bool is_one_read)
{
    if (!is_one_read)
        return staggered_stride(lines->bytes);
    const bool compete = lines->axis != 0 && lines->stride % CONFLICTING_STRIDE == 0;
    const bool overlap = lines->bytes > lines->stride;
    /* Where reads are costly, it matters more that the stage holds as many lines as it can. */
    if (!compete || overlap || gather_reads_gaps_too(gather->span.source))
        return lines->stride;
    return staggered_stride(lines->stride);
}

/* Reads `count` lines and their gaps with one call, and then moves the lines `pitch` apart. */
static bool read_with_gaps(const Copier *copier, uint64_t offset, const Lines *lines, uint64_t count, uint64_t pitch)
{
    if (!read_piece(copier, offset, copier->stage, (count - 1) * lines->stride + lines->bytes))
        return false;
    for (uint64_t line = count - 1; pitch > lines->stride && line > 0; line--)
        memmove(copier->stage + line * pitch, copier->stage + line * lines->stride, lines->bytes);
    return true;
}

/* Copies as many lines from `first` on as the stage holds, and sets `*count` to their number. */
static bool copy_batch(const Copier *copier, const Part *part, const Lines *lines, uint64_t first, uint64_t *count)
{
    const Gather *gather = copier->gather;
    /* The gaps between the lines of a transpose belong to other strips, so each strip would read them again. */
    const uint64_t free_gap = lines->axis ? lines->bytes / 16 : FREE_GAP_BYTES;
    const bool is_one_read = lines->stride <= lines->bytes + free_gap || gather_reads_gaps_too(gather->span.source);
    const uint64_t pitch = choose_pitch(gather, lines, is_one_read);
    const uint64_t room = is_one_read ? copier->stage_bytes : min_u64(copier->stage_bytes, STAGE_BYTES);
    *count = min_u64(lines_that_fit(gather, lines, pitch, room), lines->count - first);
    Part batch = lines->stride ? slice_of(part, lines->axis, first, *count) : *part;
    if (is_one_read) {
        if (!read_with_gaps(copier, batch.in_offset, lines, *count, pitch))
            return false;
    } else {
        SpacedRanges pieces = {
            .offset = batch.in_offset,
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
    }
    batch.axes[lines->axis].in_stride = pitch;
    scatter_part(gather, batch, copier->stage);
    return true;
}

static bool copy_part(const Copier *copier, const Part *part)
{
    const Lines lines = lines_of(copier->gather, part);
    if (lines.bytes > copier->stage_bytes) {
        /* Not even one line fits in the stage, so each is divided further. */
        for (uint64_t i = 0; i < lines.count; i++) {
            const Part line = slice_of(part, lines.axis, i, 1);
            if (!copy_part(copier, &line))
                return false;
        }
        return true;
    }
    for (uint64_t first = 0; first < lines.count;) {
        uint64_t count;
        if (!copy_batch(copier, part, &lines, first, &count))
            return false;
        first += count;
    }
    return true;
}

/* The threads of a job each take `lines_per_turn` lines at a time, until none are left. */
typedef struct {
    const Gather *gather;
    Part whole;
    Lines lines;
    uint64_t end, stage_bytes, lines_per_turn;
    _Atomic uint64_t next_line;
    atomic_bool has_failed;
    Error *err;
} Job;

/* Returns false only for a failure of this thread. */
static bool take_turns(Job *job, uint8_t *stage, Error *err)
{
    const Copier copier = {
        .gather = job->gather,
        .stage = stage,
        .stage_bytes = job->stage_bytes,
        .end = job->end,
        .err = err,
    };
    const bool is_divided = job->lines_per_turn < job->lines.count;
    while (!job->has_failed) {
        const uint64_t line = atomic_fetch_add(&job->next_line, job->lines_per_turn);
        if (line >= job->lines.count)
            break;
        const Part part = is_divided ? slice_of(&job->whole, job->lines.axis, line, job->lines_per_turn) : job->whole;
        if (!copy_part(&copier, &part))
            return false;
    }
    return true;
}

static void run_thread(void *context)
{
    Job *job = context;
    Cache *cache = job->gather->span.source->open_state->runtime->cache;
    Error err;
    Blob *stage = cache_scratch(cache, job->stage_bytes, &err);
    const bool is_copied = stage && take_turns(job, blob_data(stage), &err);
    if (!is_copied) {
        const bool is_first_failure = !atomic_exchange(&job->has_failed, true);
        if (is_first_failure)
            *job->err = err;
    }
    if (stage)
        cache_unpin(cache, stage);
}

static uint64_t useful_threads(const Gather *gather)
{
    const Source *source = gather->span.source;
    /* Slow storage may take a reader that jumps for one that has gone, so one thread reads it. */
    if (source_is_slow(source))
        return 1;
    const uint64_t most_threads = min_u64(source->open_state->runtime->threads, MAX_THREADS);
    return min_u64(most_threads, block_bytes(gather) / BYTES_PER_THREAD + 1);
}

bool gather_run(const Gather *gather, Error *err)
{
    const Source *source = gather->span.source;
    Runtime *runtime = source->open_state->runtime;
    Job job = {.gather = gather, .whole = {.in_offset = gather->offset}, .err = err};
    memcpy(job.whole.axes, gather->axes, sizeof gather->axes);
    job.lines = lines_of(gather, &job.whole);
    const uint64_t extent = (job.lines.count - 1) * job.lines.stride + job.lines.bytes;
    job.end = size_add(gather->offset, extent);

    /* The caller's reservation covers one thread with an ordinary stage. Anything more must come from spare memory. */
    const uint64_t threads = useful_threads(gather);
    const uint64_t best_stage_bytes =
        min_u64(gather_reads_gaps_too(source) ? WIDE_STAGE_BYTES : gather_stage_bytes(source), extent);
    const uint64_t reserved_bytes = min_u64(best_stage_bytes, gather_stage_bytes(source));
    const uint64_t extra_bytes = threads * best_stage_bytes + (threads - 1) * source->working_bytes - reserved_bytes;
    const uint64_t spare_bytes = extra_bytes ? cache_reserve_available(runtime->cache, extra_bytes) : 0;
    const bool has_room = spare_bytes == extra_bytes;

    job.stage_bytes = has_room ? best_stage_bytes : reserved_bytes;
    job.lines_per_turn = job.lines.count;
    if (has_room && threads > 1)
        job.lines_per_turn = round_up(div_ceil(WIDE_STAGE_BYTES, job.lines.stride + 1), TRANSPOSE_STEP_BYTES);
    pool_run(runtime->pool, has_room ? (unsigned)threads : 1, run_thread, &job);
    if (spare_bytes)
        cache_unreserve(runtime->cache, spare_bytes);
    return !job.has_failed;
}
