#include "lib/announce.h"

#include "tensor/plain.h"
#include "tensor/rearranged.h"

/* Returns total * part / whole, rounded down, and never more than `total`. */
static uint64_t share_of(uint64_t total, uint64_t part, uint64_t whole)
{
    return whole ? (uint64_t)((unsigned __int128)total * min_u64(part, whole) / whole) : 0;
}

static bool is_remote(const Tensor *tensor)
{
    return !tensor->error && source_file(tensor->source)->announce;
}

uint64_t announce_bytes(const Tensor *tensor, uint64_t count)
{
    return is_remote(tensor) ? share_of(tensor->stored_bytes, count, shape_elements(&tensor->shape)) : 0;
}

uint64_t announce_elements(const Tensor *tensor, uint64_t bytes)
{
    const uint64_t elements = shape_elements(&tensor->shape);
    const bool has_bytes = is_remote(tensor) && tensor->stored_bytes;
    return max_u64(has_bytes ? share_of(elements, bytes, tensor->stored_bytes) : elements, 1);
}

/* Each box is taken to move its values in order. That is exact for slices and joins, and for a whole tensor. */
static void announce_boxes(const Box *boxes, size_t box_count, uint64_t first, uint64_t end, bool may_go_on)
{
    for (const Box *box = boxes; box < boxes + box_count; box++) {
        const uint64_t from_extent = box_from_extent(box);
        const uint64_t to_extent = box_to_extent(box);
        const uint64_t start = share_of(from_extent, first - min_u64(first, box->to), to_extent);
        const uint64_t stop = share_of(from_extent, end - min_u64(end, box->to), to_extent);
        announce_range(box->source, box->from + start, stop - start, may_go_on);
    }
}

static void announce_part(const Tensor *tensor, Span part, uint64_t first, uint64_t end, bool may_go_on)
{
    const uint64_t elements = shape_elements(&tensor->shape);
    uint64_t start = share_of(part.bytes, first, elements);
    uint64_t stop = share_of(part.bytes, end, elements);
    /* The first row of a transpose needs all of its part. The view announces what is past the window as it reads. */
    if (tensor->is_gathered) {
        start = 0;
        stop = first ? 0 : min_u64(part.bytes, scheduler_window(part.source->open_state->runtime->cache));
    }
    span_announce(part, start, stop - start, may_go_on);
}

void announce_range(const Tensor *tensor, uint64_t first, uint64_t count, bool may_go_on)
{
    if (!count || !is_remote(tensor))
        return;
    size_t box_count;
    const Box *boxes = rearranged_boxes(tensor, &box_count);
    if (boxes) {
        announce_boxes(boxes, box_count, first, first + count, may_go_on);
        return;
    }
    list_each (const Array, part, &tensor->parts) {
        /* A tensor that is computed from a slice of another has that one's parts, and cannot say where in them. */
        if (part->span.source && part->span.bytes <= tensor->stored_bytes)
            announce_part(tensor, part->span, first, first + count, may_go_on);
    }
    const Array *whole = tensor->parts.count ? NULL : tensor_array(tensor);
    if (whole)
        announce_part(tensor, whole->span, first, first + count, may_go_on);
}
