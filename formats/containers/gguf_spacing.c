#include "formats/containers/gguf_spacing.h"

#include "formats/codecs/ggml.h"
#include "formats/codecs/ik.h"
#include "io/cursor.h"
#include "kernels/ggml.h"

enum {
    WEIGHTS_PER_SCALE = 32,     /* in the forks that add scales to a type of one byte */
    MAX_WEIGHT_BYTES = 8,       /* of any type */
    MAX_PADDING_BYTES = 1 << 21 /* a huge page */
};

static int compare_places(const void *a, const void *b)
{
    const Array *first = a;
    const Array *second = b;
    return span_compare(&first->span, &second->span);
}

/* An array's room is the bytes from its start to the next array, or to the end of the file. */
static uint64_t room_of(const List *sorted, size_t index)
{
    const Array *array = sorted->items[index];
    const Array *next = index + 1 < sorted->count ? sorted->items[index + 1] : NULL;
    const uint64_t end = next ? next->span.offset : array->span.source->size;
    return end - min_u64(array->span.offset, end);
}

/* PrismML first published its PQ2_0 under the id that ggml has since given to Q2_0, whose blocks are half as wide. */
static const GgmlBlockType *const wide_block = &ggml_block_types[GGML_PQ2_0];

static uint64_t wide_bytes(const Array *array)
{
    return shape_elements(&array->shape) / wide_block->weights * wide_block->bytes;
}

/* The blocks are wide if some Q2_0 tensor has no room for ggml's, and each has just the room for wide ones. */
static bool has_wide_blocks(const List *sorted, uint64_t alignment)
{
    bool is_cramped = false;
    for (size_t i = 0; i < sorted->count; i++) {
        const Array *array = sorted->items[i];
        const uint64_t room = room_of(sorted, i);
        if (array->ggml_type != GGML_Q2_0)
            continue;
        if (array->shape.dims[array->shape.rank - 1] % wide_block->weights || room < wide_bytes(array) ||
            room > round_up(wide_bytes(array), alignment))
            return false;
        if (room < array->span.bytes)
            is_cramped = true;
    }
    return is_cramped;
}

/* Returns how many blocks a fork could have made larger. */
static uint64_t block_count(const Array *array)
{
    const uint64_t elements = shape_elements(&array->shape);
    if (array->type != TYPE_UNKNOWN)
        return element_traits[array->type].bytes == 1 ? div_ceil(elements, WEIGHTS_PER_SCALE) : elements;
    const IkType *fork = ik_type(array->ggml_type);
    return elements / (fork ? fork->weights : ggml_block_types[array->ggml_type].weights);
}

/* A writer that aligns its tensors to pages fills the gaps with zeros. */
static bool check_padding(Span gap, bool *is_padding, Error *err)
{
    AUTO_CURSOR Cursor cursor = {.span = gap, .err = err};
    *is_padding = gap.bytes <= MAX_PADDING_BYTES;
    for (uint64_t i = 0; i < gap.bytes && *is_padding && !cursor.failed; i++)
        *is_padding = !cursor_u8(&cursor);
    return !cursor.failed;
}

static bool check_room(Array *array, uint64_t room, uint64_t alignment, const Array **first_with_gap, Error *err)
{
    /* An unknown type has no size, and too little room is reported as an overlap. */
    if (!array->span.bytes || room < array->span.bytes)
        return true;
    const Span gap = {
        .source = array->span.source,
        .offset = array->span.offset + array->span.bytes,
        .bytes = room - array->span.bytes,
    };
    const uint64_t blocks = block_count(array);
    const bool could_be_larger_blocks =
        gap.bytes >= max_u64(alignment, blocks) && room < shape_elements(&array->shape) * MAX_WEIGHT_BYTES + alignment;
    if (!could_be_larger_blocks)
        return true;
    bool is_padding;
    if (!check_padding(gap, &is_padding, err))
        return false;
    if (is_padding)
        return true;
    const bool fits_larger_blocks = gap.bytes % blocks < alignment;
    if (!fits_larger_blocks) {
        if (!*first_with_gap)
            *first_with_gap = array;
        return true;
    }
    array->ggml_type = ggml_type_of(array);
    array->type = TYPE_UNKNOWN;
    array->unknown_type = "larger blocks";
    array->span.bytes = room;
    return true;
}

bool gguf_check_spacing(const List *arrays, uint64_t alignment, const Array **first_with_gap, Error *err)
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
        if (array->has_wide_blocks)
            array->span.bytes = wide_bytes(array);
        if (!check_room(array, room_of(&sorted, i), alignment, first_with_gap, err))
            return false;
    }
    return true;
}
