#include "formats/containers/gguf_spacing.h"

#include "formats/codecs/ik.h"
#include "formats/codecs/wide_blocks.h"
#include "kernels/ggml.h"

static int compare_places(const void *a, const void *b)
{
    return span_compare(&((const Array *)a)->span, &((const Array *)b)->span);
}

static uint64_t room_of(const List *sorted, size_t index)
{
    const Span *span = &((const Array *)sorted->items[index])->span;
    const uint64_t end =
        index + 1 < sorted->count ? ((const Array *)sorted->items[index + 1])->span.offset : span->source->size;
    return end - min_u64(span->offset, end);
}

static uint64_t wide_bytes(const Array *array)
{
    return shape_elements(&array->shape) / WIDE_BLOCK_WEIGHTS * WIDE_BLOCK_BYTES;
}

/* Some tensor has no room for ggml's blocks, and each has just the room for wide ones. */
static bool has_wide_blocks(const List *sorted, uint64_t alignment)
{
    bool is_cramped = false;
    for (size_t i = 0; i < sorted->count; i++) {
        const Array *array = sorted->items[i];
        const uint64_t room = room_of(sorted, i);
        if (array->ggml_type != GGML_Q2_0)
            continue;
        if (array->shape.dims[array->shape.rank - 1] % WIDE_BLOCK_WEIGHTS || room < wide_bytes(array) ||
            room > round_up(wide_bytes(array), alignment))
            return false;
        is_cramped |= room < array->span.bytes;
    }
    return is_cramped;
}

bool gguf_check_spacing(const List *arrays, uint64_t alignment, const Array **roomy, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    List sorted = {0};
    list_each (Array, array, arrays) {
        if (shape_elements(&array->shape) && !list_push(&sorted, &scratch, array, err))
            return false;
    }
    list_sort(&sorted, compare_places);
    const bool is_wide = has_wide_blocks(&sorted, alignment);
    for (size_t i = 0; i < sorted.count; i++) {
        Array *array = sorted.items[i];
        array->has_wide_blocks = is_wide && array->ggml_type == GGML_Q2_0;
        array->span.bytes = array->has_wide_blocks ? wide_bytes(array) : array->span.bytes;
        const IkType *fork = ik_type(array->ggml_type);
        const unsigned weights = array->ggml_type < GGML_TYPE_IDS ? ggml_block_types[array->ggml_type].weights
                                 : fork                           ? fork->weights
                                                                  : 0;
        const uint64_t spare = room_of(&sorted, i) - min_u64(array->span.bytes, room_of(&sorted, i));
        if (weights && !*roomy && spare >= max_u64(alignment, shape_elements(&array->shape) / weights))
            *roomy = array;
    }
    return true;
}
