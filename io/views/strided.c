/* The view is cached in strips. A transpose is the hard case:
 *
 *     stored                              the view
 *     line 0   | a0 b0 | c0 d0 | ...      step a   a0 a1 a2 ...  } strip 0
 *     line 1   | a1 b1 | c1 d1 | ...      step b   b0 b1 b2 ...  }
 *     line 2   | a2 b2 | c2 d2 | ...      step c   c0 c1 c2 ...  } strip 1
 *                piece   piece            step d   d0 d1 d2 ...  }
 *
 * Every stored line has a piece of each strip, so a miss fills a run of strips with one pass over the lines. The run is
 * long enough to make the reads worth their calls, and takes only a fair part of the cache. */
#include "io/views/strided.h"

#include <string.h>

#include "base/arith.h"
#include "base/scope.h"
#include "kernels/transpose.h"

enum {
    STRIP_BYTES = 256 << 10,
    LARGEST_STEP_BYTES = 4 << 20,
    /* Each piece of a line costs a system call. Long pieces save calls, and a short run stays in the CPU's caches. */
    SHORT_PIECE_BYTES = 2048,
    LONG_PIECE_BYTES = 8192,
    SHORT_RUN_BYTES = 4 << 20,
    PAGES_IN_FLIGHT_BYTES = 8 << 20,
    /* The vector code transposes 16 bytes of each line at a time, and half a cache line is worth the visit. */
    SHORTEST_VISIT_BYTES = 32,
    MOST_PREFETCHED_BYTES = 32 << 10,
    ANY_RUN_BYTES = 0, /* in place of a size: choose_run_bytes() decides */
};

/* Strips divide one axis, and start anew at each step of those outside it. They are numbered through the whole view. */
typedef struct {
    Source source;
    Strided strided;
    unsigned rank;
    unsigned axis;        /* the one that strips divide */
    uint64_t step_bytes;  /* the size in the view of one step of that axis */
    uint64_t strip_steps; /* the steps in a full strip; the last of the axis may have fewer */
    uint64_t strips_in_axis;
    uint64_t lines; /* how many stored lines a strip takes pieces of; 1 unless the view is a transpose */
    uint64_t id;    /* in the cache */
} View;

/* Consecutive strips, all within one pass along the divided axis. */
typedef struct {
    uint64_t first, count;
} Run;

/* Gives the stored offset of an element of the first `rank` axes. `index` counts those elements in row-major order. */
static uint64_t stored_offset(const View *view, unsigned rank, uint64_t index)
{
    uint64_t offset = 0;
    for (unsigned i = rank; i > 0; i--) {
        const Stride axis = view->strided.axes[i - 1];
        offset += index % axis.length * axis.stride;
        index /= axis.length;
    }
    return offset;
}

static bool read_directly(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    const View *view = (const View *)source;
    const Span span = view->strided.span;
    const uint64_t unit = view->strided.unit_bytes;
    for (uint64_t at = offset; at < offset + bytes;) {
        const uint64_t from = min_u64(stored_offset(view, view->rank, at / unit) + at % unit, span.bytes);
        uint8_t *to = (uint8_t *)out + (at - offset);
        const uint64_t count = min_u64(unit - at % unit, offset + bytes - at);
        const uint64_t stored_bytes = min_u64(count, span.bytes - from);
        memset(to + stored_bytes, 0, count - stored_bytes);
        if (!span_read(span, from, to, stored_bytes, err))
            return false;
        at += count;
    }
    return true;
}

static BlobKey key_of(const View *view, uint64_t strip)
{
    return (BlobKey){.owner = view->source.open_state->id, .item = view->id, .index = strip};
}

/* Counts the steps in `count` strips from `strip` on, but not past the end of the axis. */
static uint64_t steps_in(const View *view, uint64_t strip, uint64_t count)
{
    const uint64_t first_step = strip % view->strips_in_axis * view->strip_steps;
    return min_u64(count * view->strip_steps, view->strided.axes[view->axis].length - first_step);
}

static uint64_t bytes_in(const View *view, uint64_t strip, uint64_t count)
{
    return steps_in(view, strip, count) * view->step_bytes;
}

static uint64_t full_strip_bytes(const View *view)
{
    return view->strip_steps * view->step_bytes;
}

static uint64_t whole_axis_bytes(const View *view)
{
    return view->strided.axes[view->axis].length * view->step_bytes;
}

static bool gather_strips(const View *view, Run run, uint8_t *const *strips, Error *err)
{
    const Stride *axes = view->strided.axes + view->axis;
    const uint64_t axis_offset = stored_offset(view, view->axis, run.first / view->strips_in_axis);
    const uint64_t first_step = run.first % view->strips_in_axis * view->strip_steps;
    Gather gather = {
        .span = view->strided.span,
        .offset = axis_offset + first_step * axes[0].stride,
        .unit_bytes = view->strided.unit_bytes,
        .rank = view->rank - view->axis,
        .strip_steps = view->strip_steps,
        .strips = strips,
    };
    uint64_t out_stride = gather.unit_bytes;
    for (unsigned i = gather.rank; i > 0; i--) {
        const Stride axis = axes[i - 1];
        gather.axes[i - 1] = (GatherAxis){.length = axis.length, .in_stride = axis.stride, .out_stride = out_stride};
        out_stride *= axis.length;
    }
    gather.axes[0].length = steps_in(view, run.first, run.count);
    return gather_run(&gather, err);
}

/* Gives the size beyond which a longer run saves little. */
static uint64_t worthwhile_run_bytes(const View *view)
{
    if (gather_reads_gaps_too(&view->source))
        return UINT64_MAX;
    const uint64_t with_long_pieces = min_u64(view->lines * LONG_PIECE_BYTES, SHORT_RUN_BYTES);
    return max_u64(view->lines * SHORT_PIECE_BYTES, with_long_pieces);
}

/* Chooses the size of the run for a reader that has missed `strip`. */
static uint64_t choose_run_bytes(const View *view, uint64_t strip)
{
    const Runtime *runtime = view->source.open_state->runtime;
    const uint64_t capacity = cache_capacity(runtime->cache);
    /* Pages keep a quarter of the cache, or enough for the reads in flight, but leave strips at least an eighth. */
    const uint64_t kept_for_pages = min_u64(max_u64(capacity / 4, PAGES_IN_FLIGHT_BYTES), capacity / 8 * 7);
    const uint64_t budget = capacity - kept_for_pages;
    const uint64_t available = budget - min_u64(budget, prefetched_bytes(&runtime->prefetched));
    if (view->lines == 1)
        return full_strip_bytes(view);

    /* The last sixth is left for the rounding of each strip to its memory class. */
    const uint64_t longest_run = available / 6 * 5;
    /* Threads that set out together arrive in any order, and the strips before this one would cost a second pass. */
    if (gather_reads_gaps_too(&view->source) && whole_axis_bytes(view) <= longest_run)
        return whole_axis_bytes(view);

    /* Whole lines take a few large reads, whereas pieces of them take one read each. That is worth a run of
     * up to four times the usual size. */
    const uint64_t worthwhile = worthwhile_run_bytes(view);
    const uint64_t rest_of_axis = bytes_in(view, strip, view->strips_in_axis);
    if (rest_of_axis <= longest_run && rest_of_axis / 4 <= worthwhile)
        return rest_of_axis;

    /* Each reader takes half of what is available, so that n readers settle at one part in n + 1 each. A late
     * reader still gets a 32nd. */
    const uint64_t share = max_u64(available / 2, budget / 32);
    return min_u64(share, worthwhile);
}

/* Finds up to `most` missing strips around `strip`. The run reaches back over a short gap, which a reader that looks
 * ahead would otherwise leave for a pass of its own. */
static Run choose_run(const View *view, uint64_t strip, uint64_t most)
{
    Cache *cache = view->source.open_state->runtime->cache;
    const uint64_t axis_start = strip - strip % view->strips_in_axis;
    const uint64_t axis_end = axis_start + view->strips_in_axis;
    /* If the whole axis fits, the run may go back to its start. Otherwise the gap must end within half a run. */
    const uint64_t most_before = most < view->strips_in_axis ? most / 2 : most;
    uint64_t first = strip;
    while (first > axis_start && strip - first < most_before && !cache_has(cache, key_of(view, first - 1)))
        first--;
    const bool is_gap_too_long = strip - first == most_before;
    if (is_gap_too_long)
        first = strip;

    uint64_t end = strip + 1;
    while (end < min_u64(first + most, axis_end) && !cache_has(cache, key_of(view, end)))
        end++;
    return (Run){.first = first, .count = end - first};
}

/* Gives a pinned strip for the caller to fill, or NULL if another thread came first or there is no memory. */
static Blob *claim_if_missing(const View *view, uint64_t strip)
{
    Cache *cache = view->source.open_state->runtime->cache;
    Error ignored = {0};
    bool must_fill;
    Blob *blob = cache_claim(cache, key_of(view, strip), bytes_in(view, strip, 1), BLOB_AHEAD, &must_fill, &ignored);
    if (!blob || must_fill)
        return blob;
    cache_unpin(cache, blob);
    return NULL;
}

/* Fills `strip`, which the caller has claimed and will publish, with as many of its neighbours in the run as can be
 * claimed. */
static bool fill_run(const View *view, uint64_t strip, Blob *claimed, Run run, Error *err)
{
    Runtime *runtime = view->source.open_state->runtime;
    AUTO_FREE Blob **blobs = calloc(run.count, sizeof *blobs);
    AUTO_FREE uint8_t **strips = calloc(run.count, sizeof *strips);
    if (!blobs || !strips)
        return fail_memory(err);

    /* This thread has claimed blobs[low] up to blobs[high - 1]. */
    uint64_t low = strip - run.first;
    uint64_t high = low + 1;
    blobs[low] = claimed;
    for (; high < run.count; high++) {
        blobs[high] = claim_if_missing(view, run.first + high);
        if (!blobs[high])
            break;
    }
    for (; low > 0; low--) {
        blobs[low - 1] = claim_if_missing(view, run.first + low - 1);
        if (!blobs[low - 1])
            break;
    }

    for (uint64_t i = low; i < high; i++)
        strips[i] = blob_data(blobs[i]);
    const Run own = {.first = run.first + low, .count = high - low};
    if (own.count > 1)
        prefetched_add(&runtime->prefetched, view->id, own.first, own.first + own.count,
                       bytes_in(view, own.first, own.count));
    const bool is_filled = gather_strips(view, own, strips + low, err);

    /* The strips are unpinned backwards, so that the last is the first to leave the cache. */
    for (uint64_t i = high; i > low; i--) {
        Blob *blob = blobs[i - 1];
        if (blob == claimed)
            continue;
        cache_publish(runtime->cache, blob, is_filled);
        cache_unpin(runtime->cache, blob);
    }
    return is_filled;
}

/* Fills the claimed strip in a run of about `run_bytes`, which may be ANY_RUN_BYTES. */
static bool fill(const View *view, uint64_t strip, uint64_t run_bytes, Blob *claimed, Error *err)
{
    Cache *cache = view->source.open_state->runtime->cache;
    if (run_bytes == ANY_RUN_BYTES)
        run_bytes = choose_run_bytes(view, strip);

    /* The caller's reservation covers one strip. The others must come from spare memory. */
    const uint64_t strip_cost = cache_cost(full_strip_bytes(view));
    const uint64_t other_strips = max_u64(div_ceil(run_bytes, full_strip_bytes(view)), 1) - 1;
    const uint64_t spare_bytes = other_strips ? cache_reserve_available(cache, other_strips * strip_cost) : 0;
    const Run run = choose_run(view, strip, spare_bytes / strip_cost + 1);
    const bool is_filled = fill_run(view, strip, claimed, run, err);
    if (spare_bytes)
        cache_unreserve(cache, spare_bytes);
    return is_filled;
}

/* Gives the strip, filled and pinned. If another thread fails to fill it, this one tries for itself. */
static Blob *find_or_fill(const View *view, uint64_t strip, uint64_t run_bytes, Error *err)
{
    Cache *cache = view->source.open_state->runtime->cache;
    for (;;) {
        bool must_fill;
        Blob *blob = cache_claim(cache, key_of(view, strip), bytes_in(view, strip, 1), BLOB_AHEAD, &must_fill, err);
        if (!blob)
            return NULL;
        if (must_fill) {
            const bool is_filled = fill(view, strip, run_bytes, blob, err);
            cache_publish(cache, blob, is_filled);
        }
        if (cache_wait(cache, blob))
            return blob;
        cache_unpin(cache, blob);
        if (must_fill)
            return NULL;
    }
}

/* Where a pass reads through the gaps, threads that miss neighbouring strips at once would each read every line. So
 * they take turns. A blob serves as the lock, since unlike a mutex it survives a fork(). Publishing it unfilled unlocks
 * it. */
static Blob *pin_strip(const View *view, uint64_t strip, uint64_t run_bytes, Error *err)
{
    Cache *cache = view->source.open_state->runtime->cache;
    while (view->lines > 1 && gather_reads_gaps_too(&view->source) && !cache_has(cache, key_of(view, strip))) {
        /* The complement keeps the turn's key apart from those of the strips. */
        const BlobKey turn_key = key_of(view, ~(strip / view->strips_in_axis));
        bool is_my_turn;
        Blob *turn = cache_claim(cache, turn_key, 1, BLOB_AHEAD, &is_my_turn, err);
        if (!turn)
            return NULL;
        Blob *blob = NULL;
        if (is_my_turn) {
            blob = find_or_fill(view, strip, run_bytes, err);
            cache_publish(cache, turn, false);
        }
        cache_wait(cache, turn);
        cache_unpin(cache, turn);
        if (is_my_turn)
            return blob;
    }
    return find_or_fill(view, strip, run_bytes, err);
}

/* A small view of slow or compressed storage costs little to keep, and much to fill again. */
static bool keeps_spent_strips(const Source *source)
{
    return gather_reads_gaps_too(source) && source->size <= cache_capacity(source->open_state->runtime->cache) / 16;
}

/* A strip comes from memory. A reader mostly goes on with as many bytes again, which can arrive while it decodes. */
static void prefetch_next_read(const uint8_t *next, uint64_t last_read_bytes, uint64_t bytes_left)
{
    const uint64_t bytes = min_u64(min_u64(last_read_bytes, bytes_left), MOST_PREFETCHED_BYTES);
    for (uint64_t i = 0; i < bytes; i += CACHE_LINE_BYTES)
        __builtin_prefetch(next + i, 0, 2);
}

static bool read_strips(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    const View *view = (const View *)source;
    Runtime *runtime = source->open_state->runtime;
    const uint64_t full_bytes = full_strip_bytes(view);
    const uint64_t axis_bytes = whole_axis_bytes(view);
    for (uint64_t at = offset; at < offset + bytes;) {
        const uint64_t offset_in_axis = at % axis_bytes;
        const uint64_t strip = at / axis_bytes * view->strips_in_axis + offset_in_axis / full_bytes;
        const uint64_t strip_bytes = bytes_in(view, strip, 1);
        const uint64_t skipped = offset_in_axis % full_bytes;
        const uint64_t count = min_u64(strip_bytes - skipped, offset + bytes - at);
        Blob *blob = pin_strip(view, strip, ANY_RUN_BYTES, err);
        if (!blob)
            return false;
        const uint8_t *wanted = (const uint8_t *)blob_data(blob) + skipped;
        memcpy((uint8_t *)out + (at - offset), wanted, count);
        prefetch_next_read(wanted + count, count, strip_bytes - skipped - count);
        const bool reaches_end = skipped + count == strip_bytes;
        const bool is_spent = blob_count_read(blob, count, strip_bytes, reaches_end);
        cache_unpin(runtime->cache, blob);

        /* A strip that has been read through leaves its memory to the next ones. */
        if (is_spent && !keeps_spent_strips(source))
            cache_retire(runtime->cache, key_of(view, strip));
        if (view->lines > 1 && (skipped == 0 || reaches_end))
            prefetched_touch(&runtime->prefetched, view->id, strip);
        at += count;
    }
    return true;
}

void strided_prepare(Span span, uint64_t offset, uint64_t bytes)
{
    const View *view = (const View *)span.source;
    if (span.source->read != read_strips || view->lines == 1)
        return;
    Cache *cache = span.source->open_state->runtime->cache;
    const uint64_t strip_bytes = full_strip_bytes(view);
    const uint64_t axis_bytes = whole_axis_bytes(view);
    const uint64_t end = span.offset + offset + bytes;
    for (uint64_t at = span.offset + offset; at < end;) {
        const uint64_t offset_in_axis = at % axis_bytes;
        const uint64_t count = min_u64(end - at, axis_bytes - offset_in_axis);
        const uint64_t axis_start = at / axis_bytes * view->strips_in_axis;
        const uint64_t last = axis_start + (offset_in_axis + count - 1) / strip_bytes;
        uint64_t strip = axis_start + offset_in_axis / strip_bytes;
        while (strip < last && cache_has(cache, key_of(view, strip)))
            strip++;

        /* A pass that reads through the gaps costs no more for a run beyond the range, so fill() chooses its size. */
        const uint64_t run_bytes =
            gather_reads_gaps_too(span.source) ? ANY_RUN_BYTES : (last + 1 - strip) * strip_bytes;
        Error ignored = {0};
        Blob *blob = pin_strip(view, strip, run_bytes, &ignored);
        if (!blob)
            return;
        cache_unpin(cache, blob);
        at += count;
    }
}

/* Drops the axes of length 1, joins neighbours that step as one, and folds a contiguous last axis into the unit. */
static void simplify(const Strided *given, View *view)
{
    Strided *simple = &view->strided;
    *simple = (Strided){.span = given->span, .unit_bytes = given->unit_bytes};
    for (size_t i = 0; i < STRIDED_AXES && given->axes[i].length; i++) {
        const Stride axis = given->axes[i];
        if (axis.length == 1)
            continue;
        Stride *outer = view->rank ? &simple->axes[view->rank - 1] : NULL;
        if (outer && outer->stride == size_mul(axis.length, axis.stride))
            *outer = (Stride){.length = size_mul(outer->length, axis.length), .stride = axis.stride};
        else
            simple->axes[view->rank++] = axis;
    }
    if (view->rank && simple->axes[view->rank - 1].stride == simple->unit_bytes) {
        view->rank--;
        simple->unit_bytes = size_mul(simple->unit_bytes, simple->axes[view->rank].length);
    }
}

/* Each step of an inner axis is another line if that axis is stored with a longer stride than the divided one. */
static uint64_t count_lines(const View *view)
{
    const Stride *axes = view->strided.axes;
    const uint64_t divided_stride = axes[view->axis].stride;
    if (!divided_stride)
        return 1;
    uint64_t lines = 1;
    for (unsigned i = view->axis + 1; i < view->rank; i++) {
        if (axes[i].stride > divided_stride)
            lines *= axes[i].length;
    }
    return lines;
}

/* Strips divide the outermost axis whose steps are small enough. */
static void plan_strips(View *view, const Cache *cache)
{
    const Stride *axes = view->strided.axes;
    const uint64_t unit = view->strided.unit_bytes;
    const uint64_t largest_step_bytes = min_u64(LARGEST_STEP_BYTES, cache_capacity(cache) / 8);
    view->axis = view->rank - 1;
    view->step_bytes = unit;
    while (view->axis > 0 && view->step_bytes * axes[view->axis].length <= largest_step_bytes) {
        view->step_bytes *= axes[view->axis].length;
        view->axis--;
    }

    const Stride divided = axes[view->axis];
    const uint64_t strip_bytes = min_u64(STRIP_BYTES, cache_capacity(cache) / 32 + 1);
    view->strip_steps = div_ceil(strip_bytes, view->step_bytes);
    const bool transposes_small_units = divided.stride == unit && unit < SHORTEST_VISIT_BYTES;
    if (transposes_small_units && view->step_bytes * SHORTEST_VISIT_BYTES / unit <= largest_step_bytes)
        view->strip_steps = round_up(view->strip_steps, SHORTEST_VISIT_BYTES / unit);
    view->strip_steps = min_u64(view->strip_steps, divided.length);
    view->strips_in_axis = div_ceil(divided.length, view->strip_steps);
    view->lines = count_lines(view);
}

Span strided_view(const Strided *strided, Arena *arena, Error *err)
{
    const Source *inner = strided->span.source;
    View described = {.id = cache_new_id()};
    simplify(strided, &described);
    uint64_t size = described.strided.unit_bytes;
    for (unsigned i = 0; i < described.rank; i++)
        size = size_mul(size, described.strided.axes[i].length);
    const bool is_stored_in_order = !described.rank && size <= strided->span.bytes;
    if (!inner || is_stored_in_order)
        return (Span){.source = inner, .offset = strided->span.offset, .bytes = size};

    View *view = arena_copy(arena, &described, sizeof described, err);
    if (!view)
        return (Span){0};
    /* Long units need no strips, since one call for each costs little beside its bytes. */
    if (!view->rank || view->strided.unit_bytes >= LONGEST_UNIT_BYTES) {
        source_make_view(&view->source, inner, strided->span.offset, size, 0, read_directly);
    } else {
        plan_strips(view, inner->open_state->runtime->cache);
        const uint64_t stage_bytes = min_u64(gather_stage_bytes(inner), 2 * size + strided->span.bytes);
        const uint64_t working_bytes = full_strip_bytes(view) + stage_bytes;
        source_make_view(&view->source, inner, strided->span.offset, size, working_bytes, read_strips);
    }
    return (Span){.source = &view->source, .bytes = size};
}

Span strided_units(Span span, uint64_t unit_bytes, const Stride axes[STRIDED_AXES], Arena *arena, Error *err)
{
    Strided strided = {.span = span, .unit_bytes = unit_bytes};
    for (size_t i = 0; i < STRIDED_AXES; i++) {
        const uint64_t stride = axes[i].length > 1 ? axes[i].stride * unit_bytes : 0;
        strided.axes[i] = (Stride){.length = axes[i].length, .stride = stride};
    }
    return strided_view(&strided, arena, err);
}
