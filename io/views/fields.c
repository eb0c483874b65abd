#include "io/views/fields.h"

#include "base/arith.h"
#include "kernels/codes.h"

enum { STAGE_BYTES = 256 << 10 };

typedef struct {
    Source source;
    Fields fields;
} View;

static uint64_t item_of(const Fields *fields, uint64_t code)
{
    return code / fields->slab / fields->count * fields->slab + code % fields->slab;
}

static bool read_fields(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    const Fields *fields = &((const View *)source)->fields;
    Cache *cache = source->open_state->runtime->cache;
    const uint64_t end = offset + bytes;
    const uint64_t period = fields->slab * fields->count;
    const uint64_t room = min_u64(STAGE_BYTES, fields->span.bytes) / fields->item_bytes;
    Blob *stage = cache_scratch(cache, room * fields->item_bytes, err);
    bool is_read = stage;
    for (uint64_t at = offset, first = 0, staged = 0, count; is_read && at < end; at += count) {
        const uint64_t item = item_of(fields, at);
        if (item < first || item >= first + staged) {
            /* Short slabs are read whole and several at once, since the next codes are in the same items. */
            const bool is_short = fields->slab <= room && at / fields->slab != (end - 1) / fields->slab;
            first = is_short ? item - item % fields->slab : item;
            staged = is_short ? div_ceil(end, period) * fields->slab - first
                              : min_u64(end - at, fields->slab - at % fields->slab);
            staged = min_u64(staged, is_short ? room - room % fields->slab : room);
            is_read =
                span_read(fields->span, first * fields->item_bytes, blob_data(stage), staged * fields->item_bytes, err);
        }
        const unsigned field = (unsigned)(at % period / fields->slab);
        count = min_u64(min_u64(end - at, fields->slab - at % fields->slab), first + staged - item);
        if (is_read)
            SIMD_PICK(code_kernels, source->open_state->options.simd)
                ->extract((const uint8_t *)blob_data(stage) + (item - first) * fields->item_bytes, fields->item_bytes,
                          fields->bits * (fields->is_high_first ? fields->count - 1 - field : field), fields->bits,
                          count, (uint8_t *)out + (at - offset));
    }
    if (stage)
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
    source_make_view(&view->source, fields->span.source, fields->span.offset,
                     fields->span.bytes / fields->item_bytes * fields->count, min_u64(STAGE_BYTES, fields->span.bytes),
                     read_fields);
    return (Span){&view->source, 0, view->source.size};
}
