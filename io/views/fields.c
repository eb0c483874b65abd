#include "io/views/fields.h"

#include "base/arith.h"
#include "kernels/codes.h"

enum { STAGE_BYTES = 256 << 10 };

typedef struct {
    Source source;
    Fields fields;
} View;

/* A range of stored items. */
typedef struct {
    uint64_t first, count;
} Items;

/* Gives the index of the stored item that holds a code. */
static uint64_t item_of(const Fields *fields, uint64_t code)
{
    return code / fields->slab / fields->count * fields->slab + code % fields->slab;
}

/* Counts the codes from `at` up to `end`, or up to the end of the slab if that comes first. */
static uint64_t codes_in_slab(const Fields *fields, uint64_t at, uint64_t end)
{
    return min_u64(end - at, fields->slab - at % fields->slab);
}

/* Chooses at most `room` items to read for the codes from `at` up to `end`. */
static Items items_to_stage(const Fields *fields, uint64_t at, uint64_t end, uint64_t room)
{
    const uint64_t item = item_of(fields, at);
    const bool ends_in_this_slab = at / fields->slab == (end - 1) / fields->slab;
    if (fields->slab > room || ends_in_this_slab)
        return (Items){.first = item, .count = min_u64(codes_in_slab(fields, at, end), room)};

    /* Short slabs are read whole and several at once, since the next codes are in the same items. */
    const uint64_t first = item - item % fields->slab;
    const uint64_t wanted = div_ceil(end, fields->slab * fields->count) * fields->slab - first;
    return (Items){.first = first, .count = min_u64(wanted, room - room % fields->slab)};
}

/* Gives the position of a code's lowest bit in its item. */
static unsigned shift_of(const Fields *fields, uint64_t code)
{
    const unsigned field = (unsigned)(code % (fields->slab * fields->count) / fields->slab);
    return fields->bits * (fields->is_high_first ? fields->count - 1 - field : field);
}

/* `stage` is a buffer for `room` stored items. */
static bool extract_codes(const View *view, uint8_t *stage, uint64_t room, uint64_t offset, uint8_t *out, size_t bytes,
                          Error *err)
{
    const Fields *fields = &view->fields;
    const uint64_t end = offset + bytes;
    Items staged = {0};
    for (uint64_t at = offset; at < end;) {
        const uint64_t item = item_of(fields, at);
        if (item < staged.first || item >= staged.first + staged.count) {
            staged = items_to_stage(fields, at, end, room);
            if (!span_read(fields->span, staged.first * fields->item_bytes, stage, staged.count * fields->item_bytes,
                           err))
                return false;
        }
        const uint64_t count = min_u64(codes_in_slab(fields, at, end), staged.first + staged.count - item);
        const uint8_t *in = stage + (item - staged.first) * fields->item_bytes;
        SIMD_PICK(code_kernels, view->source.open_state->options.simd)
            ->extract(in, fields->item_bytes, shift_of(fields, at), fields->bits, count, out + (at - offset));
        at += count;
    }
    return true;
}

static bool read_fields(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    const View *view = (const View *)source;
    const Fields *fields = &view->fields;
    Cache *cache = source->open_state->runtime->cache;
    const uint64_t room = min_u64(STAGE_BYTES, fields->span.bytes) / fields->item_bytes;
    Blob *stage = cache_scratch(cache, room * fields->item_bytes, err);
    if (!stage)
        return false;
    const bool is_read = extract_codes(view, blob_data(stage), room, offset, out, bytes, err);
    cache_unpin(cache, stage);
    return is_read;
}

Span fields_view(const Fields *fields, Arena *arena, Error *err)
{
    if (fields->count == 1 && fields->item_bytes == 1)
        return fields->span;
    View *view = arena_copy(arena, &(View){.fields = *fields}, sizeof *view, err);
    if (!view)
        return (Span){0};
    const uint64_t codes = fields->span.bytes / fields->item_bytes * fields->count;
    const uint64_t stage_bytes = min_u64(STAGE_BYTES, fields->span.bytes);
    source_make_view(&view->source, fields->span.source, fields->span.offset, codes, stage_bytes, read_fields);
    return (Span){.source = &view->source, .bytes = view->source.size};
}
