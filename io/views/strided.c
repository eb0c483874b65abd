/* The view is cached in strips. Where it is a transpose, every stored line has a piece of each strip, so a miss fills a
 * run of them with one pass over the lines: enough to make the reads worth their calls, and no more than a fair part of
 * what other readers have left of the cache. */
#include "io/views/strided.h"

#include <string.h>

#include "base/arith.h"
#include "base/scope.h"

enum {
    STRIP_BYTES = 256 << 10,
    LARGEST_STEP_BYTES = 4 << 20,
    /* Each piece of a line costs a system call. Long pieces save calls, and a short run stays in the CPU's caches. */
    SHORT_PIECE_BYTES = 2048,
    LONG_PIECE_BYTES = 8192,
    SHORT_RUN_BYTES = 4 << 20,
    PAGES_IN_FLIGHT_BYTES = 8 << 20,
};

/* Strips divide one axis, and start anew at each step of those outside it. */
typedef struct {
    Source source;
    Strided strided;
    unsigned rank, axis;
    uint64_t step_bytes, strip_steps, strips_in_axis;
    uint64_t lines; /* that a strip takes pieces of */
    uint64_t id;
} View;

/* Where step `index` of the axes up to `end` is stored. */
static uint64_t stored_offset(const View *view, unsigned end, uint64_t index)
{
    uint64_t offset = 0;
    for (const Stride *axis = view->strided.axes + end; axis-- > view->strided.axes; index /= axis->length)
        offset += index % axis->length * axis->stride;
    return offset;
}

static bool read_directly(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    const View *view = (const View *)source;
    const Span span = view->strided.span;
    const uint64_t unit = view->strided.unit_bytes;
    for (uint64_t at = offset, count; at < offset + bytes; at += count) {
        const uint64_t from = min_u64(stored_offset(view, view->rank, at / unit) + at % unit, span.bytes);
        count = min_u64(unit - at % unit, offset + bytes - at);
        const uint64_t there = min_u64(count, span.bytes - from);
        memset((uint8_t *)out + (at - offset) + there, 0, count - there);
        if (!span_read(span, from, (uint8_t *)out + (at - offset), there, err))
            return false;
    }
    return true;
}

static BlobKey key_of(const View *view, uint64_t strip)
{
    return (BlobKey){view->source.open_state->id, view->id, strip};
}

static uint64_t steps_in(const View *view, uint64_t strip, uint64_t count)
{
    const uint64_t first = strip % view->strips_in_axis * view->strip_steps;
    return min_u64(count * view->strip_steps, view->strided.axes[view->axis].length - first);
}

static bool gather_strips(const View *view, uint64_t first, uint64_t count, uint8_t *const *strips, Error *err)
{
    const Stride *axes = view->strided.axes + view->axis;
    Gather gather = {view->strided.span,
                     stored_offset(view, view->axis, first / view->strips_in_axis) +
                         first % view->strips_in_axis * view->strip_steps * axes->stride,
                     view->strided.unit_bytes,
                     view->rank - view->axis,
                     .strip_steps = view->strip_steps,
                     .strips = strips};
    uint64_t bytes = gather.unit_bytes;
    for (unsigned i = gather.rank; i--; bytes *= axes[i].length)
        gather.axes[i] = (GatherAxis){axes[i].length, axes[i].stride, bytes};
    gather.axes[0].length = steps_in(view, first, count);
    return gather_run(&gather, err);
}

/* Beyond this, a longer run saves little. */
static uint64_t worthwhile_run_bytes(const View *view)
{
    if (gather_reads_through(&view->source))
        return UINT64_MAX;
    const uint64_t with_long_pieces = min_u64(view->lines * LONG_PIECE_BYTES, SHORT_RUN_BYTES);
    return max_u64(view->lines * SHORT_PIECE_BYTES, with_long_pieces);
}

/* Half of what is free, so that n readers settle at a part in n + 1 each. */
static uint64_t bytes_to_fill(const View *view, uint64_t strip)
{
    const Runtime *runtime = view->source.open_state->runtime;
    const uint64_t capacity = cache_capacity(runtime->cache);
    const uint64_t total = capacity - min_u64(max_u64(capacity / 4, PAGES_IN_FLIGHT_BYTES), capacity / 8 * 7);
    const uint64_t free = total - min_u64(total, prefetched_bytes(&runtime->prefetched));
    const uint64_t share = max_u64(free / 2, total / 32);
    const uint64_t rest = steps_in(view, strip, view->strips_in_axis) * view->step_bytes;
    if (view->lines == 1)
        return 0;
    /* Threads that set out together arrive in any order, and the strips before this one would cost a second pass. */
    const uint64_t whole = view->strided.axes[view->axis].length * view->step_bytes;
    if (gather_reads_through(&view->source) && whole <= free / 6 * 5)
        return whole;
    const uint64_t worthwhile = worthwhile_run_bytes(view);
    /* Whole lines take a few large reads, and pieces of them one each. */
    return rest <= free / 6 * 5 && rest / 4 <= worthwhile ? rest : min_u64(share, worthwhile);
}

/* The strips that are missing around one. A reader that looks ahead must not leave a gap for a pass of its own. */
static uint64_t choose_run(const View *view, uint64_t strip, uint64_t most, uint64_t *first)
{
    Cache *cache = view->source.open_state->runtime->cache;
    const uint64_t start = strip - strip % view->strips_in_axis;
    const uint64_t end = start + view->strips_in_axis;
    const uint64_t most_before = most < view->strips_in_axis ? most / 2 : most;
    *first = strip;
    while (*first > start && strip - *first < most_before && !cache_has(cache, key_of(view, *first - 1)))
        --*first;
    if (strip - *first == most_before)
        *first = strip;
    uint64_t last = strip;
    while (last + 1 < min_u64(*first + most, end) && !cache_has(cache, key_of(view, last + 1)))
        last++;
    return last + 1 - *first;
}

/* Fills the strips that it can claim; another thread may have come first for some. The caller has claimed `strip`. */
static bool fill_run(const View *view, uint64_t strip, Blob *claimed, uint64_t first, uint64_t count, Error *err)
{
    Runtime *runtime = view->source.open_state->runtime;
    AUTO_FREE Blob **blobs = calloc(count, sizeof *blobs);
    AUTO_FREE uint8_t **strips = calloc(count, sizeof *strips);
    if (!blobs || !strips)
        return fail_memory(err);
    uint64_t low = strip - first;
    uint64_t high = low + 1;
    blobs[low] = claimed;
    for (int is_upwards = 0; is_upwards < 2; is_upwards++) {
        for (bool must_fill = true; must_fill && (is_upwards ? high < count : low > 0);) {
            const uint64_t i = is_upwards ? high : low - 1;
            const uint64_t bytes = steps_in(view, first + i, 1) * view->step_bytes;
            blobs[i] =
                cache_claim(runtime->cache, key_of(view, first + i), bytes, BLOB_AHEAD, &must_fill, &(Error){""});
            if (blobs[i] && !must_fill)
                cache_unpin(runtime->cache, blobs[i]);
            must_fill = must_fill && blobs[i];
            high += must_fill && is_upwards;
            low -= must_fill && !is_upwards;
        }
    }
    for (uint64_t i = low; i < high; i++)
        strips[i] = blob_data(blobs[i]);
    if (high - low > 1)
        prefetched_add(&runtime->prefetched, view->id, first + low, first + high,
                       steps_in(view, first + low, high - low) * view->step_bytes);
    const bool is_filled = gather_strips(view, first + low, high - low, strips + low, err);
    /* The last is the first to leave the cache. */
    for (uint64_t i = high; i-- > low;) {
        if (blobs[i] != claimed) {
            cache_publish(runtime->cache, blobs[i], is_filled);
            cache_unpin(runtime->cache, blobs[i]);
        }
    }
    return is_filled;
}

/* Without `wanted_bytes`, it judges how much to fill. */
static bool fill(const View *view, uint64_t strip, uint64_t wanted_bytes, Blob *claimed, Error *err)
{
    Cache *cache = view->source.open_state->runtime->cache;
    const uint64_t strip_bytes = view->strip_steps * view->step_bytes;
    const uint64_t cost = cache_cost(strip_bytes);
    const uint64_t more =
        max_u64(div_ceil(wanted_bytes ? wanted_bytes : bytes_to_fill(view, strip), strip_bytes), 1) - 1;
    const uint64_t spare = more ? cache_reserve_spare(cache, more * cost) : 0;
    uint64_t first;
    const uint64_t count = choose_run(view, strip, spare / cost + 1, &first);
    const bool is_filled = fill_run(view, strip, claimed, first, count, err);
    if (spare)
        cache_unreserve(cache, spare);
    return is_filled;
}

static Blob *claim_strip(const View *view, uint64_t strip, uint64_t wanted_bytes, Error *err)
{
    Runtime *runtime = view->source.open_state->runtime;
    for (bool must_fill = false; !must_fill;) {
        Blob *blob = cache_claim(runtime->cache, key_of(view, strip), steps_in(view, strip, 1) * view->step_bytes,
                                 BLOB_AHEAD, &must_fill, err);
        if (!blob)
            break;
        if (must_fill)
            cache_publish(runtime->cache, blob, fill(view, strip, wanted_bytes, blob, err));
        if (cache_wait(runtime->cache, blob))
            return blob;
        cache_unpin(runtime->cache, blob);
    }
    return NULL;
}

/* Where a pass reads through the gaps, threads that miss neighbouring strips at once would each read every line. So
 * they take turns. The turn is a blob that is never filled, since the cache knows how to wait and to fork. */
static Blob *pin_strip(const View *view, uint64_t strip, uint64_t wanted_bytes, Error *err)
{
    Cache *cache = view->source.open_state->runtime->cache;
    while (view->lines > 1 && gather_reads_through(&view->source) && !cache_has(cache, key_of(view, strip))) {
        bool is_mine;
        Blob *turn = cache_claim(cache, key_of(view, ~(strip / view->strips_in_axis)), 1, BLOB_AHEAD, &is_mine, err);
        if (!turn)
            return NULL;
        Blob *blob = is_mine ? claim_strip(view, strip, wanted_bytes, err) : NULL;
        if (is_mine)
            cache_publish(cache, turn, false);
        cache_wait(cache, turn);
        cache_unpin(cache, turn);
        if (is_mine)
            return blob;
    }
    return claim_strip(view, strip, wanted_bytes, err);
}

/* A small view of slow or compressed storage costs little to keep, and much to fill again. */
static bool keeps_spent_strips(const Source *source)
{
    return gather_reads_through(source) && source->size <= cache_capacity(source->open_state->runtime->cache) / 16;
}

static bool read_strips(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    const View *view = (const View *)source;
    Runtime *runtime = source->open_state->runtime;
    const uint64_t full_strip_bytes = view->strip_steps * view->step_bytes;
    const uint64_t axis_bytes = view->strided.axes[view->axis].length * view->step_bytes;
    for (uint64_t at = offset; at < offset + bytes;) {
        const uint64_t strip = at / axis_bytes * view->strips_in_axis + at % axis_bytes / full_strip_bytes;
        const uint64_t strip_bytes = steps_in(view, strip, 1) * view->step_bytes;
        const uint64_t skipped = at % axis_bytes % full_strip_bytes;
        const uint64_t count = min_u64(strip_bytes - skipped, offset + bytes - at);
        Blob *blob = pin_strip(view, strip, 0, err);
        if (!blob)
            return false;
        memcpy((uint8_t *)out + (at - offset), (const uint8_t *)blob_data(blob) + skipped, count);
        const bool reaches_end = skipped + count == strip_bytes;
        const bool is_spent = blob_count_read(blob, count, strip_bytes, reaches_end);
        cache_unpin(runtime->cache, blob);

        /* The next strips can then have its memory. */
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
    const uint64_t strip_bytes = view->strip_steps * view->step_bytes;
    const uint64_t axis_bytes = view->strided.axes[view->axis].length * view->step_bytes;
    for (uint64_t at = span.offset + offset, end = at + bytes, count; at < end; at += count) {
        count = min_u64(end - at, axis_bytes - at % axis_bytes);
        const uint64_t first = at % axis_bytes / strip_bytes;
        const uint64_t last = (at % axis_bytes + count - 1) / strip_bytes;
        const uint64_t base = at / axis_bytes * view->strips_in_axis;
        uint64_t strip = first;
        while (strip < last && cache_has(cache, key_of(view, base + strip)))
            strip++;
        /* A pass that reads through the gaps costs the same for more than the range. */
        const uint64_t wanted = gather_reads_through(span.source) ? 0 : (last + 1 - strip) * strip_bytes;
        Blob *blob = pin_strip(view, base + strip, wanted, &(Error){""});
        if (!blob)
            return;
        cache_unpin(cache, blob);
    }
}

/* Drops the axes of length 1, and joins those that step as one, also with the unit. */
static void simplify(const Strided *given, View *view)
{
    Strided *simple = &view->strided;
    *simple = (Strided){given->span, given->unit_bytes};
    for (const Stride *axis = given->axes; axis < given->axes + STRIDED_AXES && axis->length; axis++) {
        Stride *last = view->rank ? &simple->axes[view->rank - 1] : NULL;
        if (axis->length > 1 && last && last->stride == size_mul(axis->length, axis->stride))
            *last = (Stride){size_mul(last->length, axis->length), axis->stride};
        else if (axis->length > 1)
            simple->axes[view->rank++] = *axis;
    }
    if (view->rank && simple->axes[view->rank - 1].stride == simple->unit_bytes)
        simple->unit_bytes = size_mul(simple->unit_bytes, simple->axes[--view->rank].length);
}

static void plan_strips(View *view, const Cache *cache)
{
    const Stride *axes = view->strided.axes;
    const uint64_t unit = view->strided.unit_bytes;
    const uint64_t largest = min_u64(LARGEST_STEP_BYTES, cache_capacity(cache) / 8);
    view->step_bytes = unit;
    for (view->axis = view->rank - 1; view->axis && view->step_bytes * axes[view->axis].length <= largest;)
        view->step_bytes *= axes[view->axis--].length;
    const Stride split = axes[view->axis];
    view->strip_steps = div_ceil(min_u64(STRIP_BYTES, cache_capacity(cache) / 32 + 1), view->step_bytes);
    /* The kernel transposes 16 bytes of each line at a time, and half a cache line is worth the visit. */
    if (split.stride == unit && unit < 32 && view->step_bytes * 32 / unit <= largest)
        view->strip_steps = round_up(view->strip_steps, 32 / unit);
    view->strip_steps = min_u64(view->strip_steps, split.length);
    view->strips_in_axis = div_ceil(split.length, view->strip_steps);
    view->lines = 1;
    for (unsigned i = view->axis + 1; split.stride && i < view->rank; i++)
        view->lines *= axes[i].stride > split.stride ? axes[i].length : 1;
}

Span strided_view(const Strided *strided, Arena *arena, Error *err)
{
    const Source *inner = strided->span.source;
    View described = {.id = cache_new_id()};
    simplify(strided, &described);
    uint64_t size = described.strided.unit_bytes;
    for (unsigned i = 0; i < described.rank; i++)
        size = size_mul(size, described.strided.axes[i].length);
    if (!inner || (!described.rank && size <= strided->span.bytes))
        return (Span){inner, strided->span.offset, size};
    View *view = arena_copy(arena, &described, sizeof described, err);
    if (!view)
        return (Span){0};
    /* Units may be so long that a read of each costs nothing. */
    if (!view->rank || view->strided.unit_bytes >= LONGEST_UNIT_BYTES) {
        source_make_view(&view->source, inner, strided->span.offset, size, 0, read_directly);
    } else {
        plan_strips(view, inner->open_state->runtime->cache);
        const uint64_t stage = min_u64(gather_stage_bytes(inner), 2 * size + strided->span.bytes);
        source_make_view(&view->source, inner, strided->span.offset, size, view->strip_steps * view->step_bytes + stage,
                         read_strips);
    }
    return (Span){&view->source, 0, size};
}

Span strided_units(Span span, uint64_t unit_bytes, const Stride axes[STRIDED_AXES], Arena *arena, Error *err)
{
    Strided strided = {span, unit_bytes};
    for (size_t i = 0; i < STRIDED_AXES; i++)
        strided.axes[i] = (Stride){axes[i].length, axes[i].length > 1 ? axes[i].stride * unit_bytes : 0};
    return strided_view(&strided, arena, err);
}
