#include "tensor/rearranged.h"

#include <string.h>

#include "tensor/decode.h"
#include "tensor/plain.h"

enum {
    MAX_GAP = 4096,        /* elements that cost less to decode and drop than another read does */
    MAX_GRANULE = 1 << 20, /* values that move no further than this are decoded together */
    SHORT_RUN = 256,       /* too short to be worth a read of its own */
    LEAST_STAGE = 1 << 16,
    BAND_STAGE = 1 << 18,
};

/* A page of a large transpose needs a little of every source row. So a band of many pages is filled at once, and
 * cached. Bands divide each period, the stretch within which values move. */
typedef struct {
    const Box *boxes; /* each with its axes in the order of the result */
    size_t count;
    bool has_holes;
    uint64_t period, band_elements; /* the second is 0 without bands */
} Rearranged;

Box box_of_run(const Tensor *source, uint64_t from, uint64_t to, uint64_t count)
{
    return (Box){source, from, to, 1, {{count, 1, 1}}};
}

uint64_t box_elements(const Box *box)
{
    uint64_t count = 1;
    for (unsigned i = 0; i < box->rank; i++)
        count = size_mul(count, box->axes[i].length);
    return count;
}

/* From the first element to the last, in the source, over the axes with strides below `limit`. */
static uint64_t from_extent(const Box *box, uint64_t limit)
{
    uint64_t extent = 1;
    for (const BoxAxis *axis = box->axes; axis < box->axes + box->rank; axis++)
        extent = size_add(extent, axis->from_stride < limit ? size_mul(axis->length - 1, axis->from_stride) : 0);
    return extent;
}

uint64_t box_from_extent(const Box *box)
{
    return from_extent(box, UINT64_MAX);
}

uint64_t box_to_extent(const Box *box)
{
    uint64_t extent = 1;
    for (const BoxAxis *axis = box->axes; axis < box->axes + box->rank; axis++)
        extent = size_add(extent, size_mul(axis->length - 1, axis->to_stride));
    return extent;
}

static Box part_of(const Box *box, unsigned axis, uint64_t first, uint64_t count)
{
    Box part = *box;
    part.from += first * box->axes[axis].from_stride;
    part.to += first * box->axes[axis].to_stride;
    part.axes[axis].length = count;
    if (count == 1)
        memmove(&part.axes[axis], &box->axes[axis + 1], (--part.rank - axis) * sizeof *part.axes);
    return part;
}

static bool is_run(const Box *box)
{
    return !box->rank || (box->rank == 1 && box->axes[0].from_stride == 1 && box->axes[0].to_stride == 1);
}

/* Elements [first, end) of the result, as floats. */
typedef struct {
    Decode *decode;
    uint64_t first, end;
    float *values;
    float *stage; /* for a stretch of a source; taken when first needed */
    uint64_t stage_elements;
} Filling;

static void scatter(const BoxAxis *axes, unsigned rank, const float *in, float *out)
{
    const BoxAxis axis = axes[0];
    if (rank > 1) {
        for (uint64_t i = 0; i < axis.length; i++)
            scatter(axes + 1, rank - 1, in + i * axis.from_stride, out + i * axis.to_stride);
    } else if (axis.from_stride == 1 && axis.to_stride == 1) {
        memcpy(out, in, axis.length * sizeof *out);
    } else {
        for (uint64_t i = 0; i < axis.length; i++)
            out[i * axis.to_stride] = in[i * axis.from_stride];
    }
}

/* Takes the source in order, in stretches that fit the stage. */
static bool copy_box(Filling *filling, const Box *box)
{
    Error *err = filling->decode->err;
    float *out = filling->values + (box->to - filling->first);
    const uint64_t extent = box_from_extent(box);
    if (is_run(box))
        return tensor_decode_floats(box->source, box->from, extent, out, err);
    unsigned outer = 0;
    bool is_sparse = false;
    for (unsigned i = 0; i < box->rank; i++) {
        const uint64_t stride = box->axes[i].from_stride;
        outer = stride > box->axes[outer].from_stride ? i : outer;
        is_sparse |= stride > from_extent(box, stride) + MAX_GAP;
    }
    if (!is_sparse && extent <= filling->stage_elements) {
        if (!filling->stage)
            filling->stage = decode_scratch(filling->decode, filling->stage_elements * sizeof(float));
        if (!filling->stage || !tensor_decode_floats(box->source, box->from, extent, filling->stage, err))
            return false;
        scatter(box->axes, box->rank, filling->stage, out);
        return true;
    }
    const BoxAxis axis = box->axes[outer];
    const uint64_t inner = from_extent(box, axis.from_stride);
    const uint64_t step =
        is_sparse || inner > filling->stage_elements ? 1 : (filling->stage_elements - inner) / axis.from_stride + 1;
    for (uint64_t i = 0; i < axis.length; i += step) {
        const Box part = part_of(box, outer, i, min_u64(step, axis.length - i));
        if (!copy_box(filling, &part))
            return false;
    }
    return true;
}

/* Copies the steps of the first axis that lie inside the range, and what does of the one at each end. */
static bool copy_overlap(Filling *filling, Box box)
{
    const uint64_t extent = box_to_extent(&box);
    if (box.to >= filling->end || box.to + extent <= filling->first)
        return true;
    if (box.to >= filling->first && box.to + extent <= filling->end)
        return copy_box(filling, &box);
    const uint64_t length = box.axes[0].length;
    const uint64_t stride = box.axes[0].to_stride;
    const uint64_t inner = extent - (length - 1) * stride;
    const uint64_t first = filling->first > box.to ? min_u64(div_ceil(filling->first - box.to, stride), length) : 0;
    const uint64_t fitting = filling->end >= box.to + inner ? (filling->end - box.to - inner) / stride + 1 : 0;
    const uint64_t end = max_u64(min_u64(fitting, length), first);
    return (!first || copy_overlap(filling, part_of(&box, 0, first - 1, 1))) &&
           (first == end || copy_overlap(filling, part_of(&box, 0, first, end - first))) &&
           (end == length || copy_overlap(filling, part_of(&box, 0, end, 1)));
}

static bool fill(void *context, void *values, Error *err)
{
    (void)err; /* it is the decode's */
    Filling *filling = context;
    const Rearranged *layout = filling->decode->tensor->layout;
    filling->values = values;
    if (layout->has_holes)
        memset(values, 0, (filling->end - filling->first) * sizeof(float));
    for (size_t i = 0; i < layout->count; i++) {
        if (!copy_overlap(filling, layout->boxes[i]))
            return false;
    }
    return true;
}

static uint64_t stage_elements(const Rearranged *layout, uint64_t count)
{
    uint64_t most = 0;
    for (const Box *box = layout->boxes; box < layout->boxes + layout->count; box++)
        most = max_u64(most, is_run(box) ? 0 : box_from_extent(box));
    return min_u64(most, layout->band_elements ? BAND_STAGE : max_u64(count, LEAST_STAGE));
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const Rearranged *layout = tensor->layout;
    const uint64_t filled = layout->band_elements ? layout->band_elements : count;
    const uint64_t stage = stage_elements(layout, count);
    uint64_t most = 0;
    for (const Box *box = layout->boxes; box < layout->boxes + layout->count; box++) {
        /* A part of any box may be a run, which needs no stage. */
        const uint64_t longest =
            is_run(box) ? filled : max_u64(stage, min_u64(filled, box->axes[box->rank - 1].length));
        most = max_u64(most, tensor_working_bytes(box->source, longest));
    }
    return size_add(size_mul(filled + stage, sizeof(float)), most);
}

static bool decode_at_once(Decode *decode)
{
    Filling filling = {decode, decode->first, decode->first + decode->count,
                       .stage_elements = stage_elements(decode->tensor->layout, decode->count)};
    float *values = decode_scratch(decode, decode->count * sizeof *values);
    if (!values || !fill(&filling, values, decode->err))
        return false;
    decode_emit(decode, decode->first, values, decode->count);
    return true;
}

static bool decode_in_bands(Decode *decode)
{
    const Rearranged *layout = decode->tensor->layout;
    Filling filling = {decode, .stage_elements = stage_elements(layout, decode->count)};
    for (uint64_t at = decode->first; at < decode->first + decode->count; at = filling.end) {
        filling.first = at - at % layout->period % layout->band_elements;
        filling.end = min_u64(filling.first + layout->band_elements, at - at % layout->period + layout->period);
        const uint64_t count = filling.end - filling.first;
        Blob *band = cache_get(decode->cache, tensor_key(decode->tensor, SLOT_BAND, filling.first),
                               count * sizeof(float), fill, &filling, decode->err);
        if (!band)
            return false;
        decode_emit(decode, filling.first, blob_data(band), count);
        cache_unpin(decode->cache, band);
    }
    return true;
}

/* The source writes straight to the output, so stored bytes stay as they are. */
static bool decode_window(Decode *decode)
{
    const Box *box = ((const Rearranged *)decode->tensor->layout)->boxes;
    Output output = *decode->output;
    output.first += box->from;
    return tensor_decode(box->source, &output, decode->err);
}

static uint64_t window_working_bytes(const Tensor *tensor, uint64_t count)
{
    return tensor_working_bytes(((const Rearranged *)tensor->layout)->boxes->source, count);
}

static const Decoder window = {window_working_bytes, decode_window}, at_once = {working_bytes, decode_at_once},
                     in_bands = {working_bytes, decode_in_bands};

/* Orders the axes as the result has them, without those of length 1, and joins those that step as one. */
static Box simplified(const Box *box)
{
    Box simple = {box->source, box->from, box->to};
    for (uint64_t below = UINT64_MAX;;) {
        const BoxAxis *next = NULL;
        for (const BoxAxis *axis = box->axes; axis < box->axes + box->rank; axis++) {
            if (axis->length > 1 && axis->to_stride < below && (!next || axis->to_stride > next->to_stride))
                next = axis;
        }
        if (!next)
            return simple;
        below = next->to_stride;
        BoxAxis *last = simple.rank ? &simple.axes[simple.rank - 1] : NULL;
        if (last && last->from_stride == next->length * next->from_stride && last->to_stride == next->length * below)
            *last = (BoxAxis){last->length * next->length, next->from_stride, below};
        else
            simple.axes[simple.rank++] = *next;
    }
}

/* The stretch of the result within which the box takes its source out of order, or 0. */
static uint64_t period_of(const Box *box)
{
    for (unsigned outer = 0; outer < box->rank; outer++) {
        for (unsigned inner = outer + 1; inner < box->rank; inner++) {
            if (box->axes[inner].from_stride > box->axes[outer].from_stride)
                return box->axes[outer].length * box->axes[outer].to_stride;
        }
    }
    return 0;
}

static void choose_decoder(Tensor *tensor, Rearranged *layout)
{
    uint64_t shortest_run = UINT64_MAX;
    for (const Box *box = layout->boxes; box < layout->boxes + layout->count; box++) {
        tensor->granule = max_u64(tensor->granule, box->source->granule);
        if (!period_of(box))
            continue;
        const BoxAxis *last = &box->axes[box->rank - 1];
        layout->period = max_u64(layout->period, period_of(box));
        shortest_run = min_u64(shortest_run, last->from_stride == 1 ? last->length : 1);
    }
    tensor->decoder = layout->count == 1 && is_run(layout->boxes) && !layout->has_holes ? &window : &at_once;
    if (shortest_run < PAGE_ELEMENTS && layout->period <= MAX_GRANULE) {
        tensor->granule = layout->period;
    } else if (shortest_run < SHORT_RUN) {
        const uint64_t budget = decode_band_budget(tensor->source->open_state->runtime) / sizeof(float);
        layout->band_elements = div_ceil(layout->period, div_ceil(layout->period, max_u64(budget, PAGE_ELEMENTS)));
        tensor->decoder = &in_bands;
        tensor->granule = 1;
    }
}

static bool check_box(const Box *box, const Shape *shape, Error *err)
{
    const Tensor *source = box->source;
    if (!source || !tensor_check_floats(source, err))
        return false;
    if (shape_elements(shape) > LIMIT_ELEMENTS)
        return fail_as(err, ERROR_LIMIT, "tensor %s: joined with others, it is past the limit", source->name);
    return !box_elements(box) ||
           (size_add(box->from, box_from_extent(box)) <= shape_elements(&source->shape) &&
            size_add(box->to, box_to_extent(box)) <= shape_elements(shape)) ||
           fail(err, "tensor %s: its shape %s does not fit its place in one of %s", source->name,
                shape_text(&source->shape).text, shape_text(shape).text);
}

static bool append_all(List *list, const List *more, Arena *arena, Error *err)
{
    list_each (const char, item, more) {
        if (!list_push(list, arena, item, err))
            return false;
    }
    return true;
}

/* Neighbouring boxes often have one source. */
static bool join_provenance(Tensor *tensor, const Box *boxes, size_t count, Arena *arena, Error *err)
{
    if (count > 1)
        tensor->parts = tensor->origins = (List){0};
    for (const Box *box = boxes; count > 1 && box < boxes + count; box++) {
        const Tensor *source = box->source;
        tensor->is_recomputed |= source->is_recomputed;
        if ((box == boxes || source->parts.items != box[-1].source->parts.items) &&
            !append_all(&tensor->parts, &source->parts, arena, err))
            return false;
        if ((box == boxes || source->origins.items != box[-1].source->origins.items) &&
            !append_all(&tensor->origins, &source->origins, arena, err))
            return false;
    }
    return true;
}

Tensor *rearranged_create(const Box *boxes, size_t count, const Shape *shape, Arena *arena, Error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!check_box(&boxes[i], shape, err))
            return NULL;
    }
    Box *kept = arena_array(arena, count, sizeof *kept, err);
    Rearranged *layout = kept ? arena_copy(arena, &(Rearranged){kept}, sizeof *layout, err) : NULL;
    Tensor *tensor = layout ? tensor_keep(boxes->source, arena, err) : NULL;
    if (!tensor)
        return NULL;
    tensor->shape = *shape;
    tensor->layout = layout;
    tensor->stored_bytes = 0;
    uint64_t covered = 0;
    for (const Box *box = boxes; box < boxes + count; box++) {
        const uint64_t elements = box_elements(box);
        if (!elements)
            continue;
        kept[layout->count++] = simplified(box);
        covered = size_add(covered, elements);
        tensor->stored_bytes +=
            (uint64_t)((unsigned __int128)box->source->stored_bytes * elements / shape_elements(&box->source->shape));
    }
    layout->has_holes = covered < shape_elements(shape);
    choose_decoder(tensor, layout);
    tensor->is_rearranged |= tensor->decoder != &window || covered != shape_elements(&boxes->source->shape);
    return join_provenance(tensor, boxes, count, arena, err) ? tensor : NULL;
}

const Box *rearranged_boxes(const Tensor *tensor, size_t *count)
{
    const Rearranged *layout = tensor->layout;
    if (tensor->decoder != &window && tensor->decoder != &at_once && tensor->decoder != &in_bands)
        return NULL;
    *count = layout->count;
    return layout->boxes;
}

/* Follows a run to the tensor that supplies it, as far as it stays in one piece. */
static Box trace_run(Box run)
{
    size_t count = 0;
    const Box *boxes = rearranged_boxes(run.source, &count);
    const uint64_t length = box_elements(&run);
    /* A later box overwrites an earlier one. */
    for (size_t i = count; i > 0; i--) {
        const Box *box = &boxes[i - 1];
        const uint64_t end = box->to + box_to_extent(box);
        if (end <= run.from || box->to >= run.from + length)
            continue;
        if (!is_run(box) || box->to > run.from || end < run.from + length)
            break;
        return trace_run(box_of_run(box->source, box->from + (run.from - box->to), run.to, length));
    }
    return run;
}

const Tensor *rearranged_underlying(const Tensor *tensor)
{
    size_t count = 0;
    const Box *boxes = rearranged_boxes(tensor, &count);
    if (!count || ((const Rearranged *)tensor->layout)->has_holes)
        return tensor;
    const Tensor *underlying = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!is_run(&boxes[i]))
            return tensor;
        const Box run = trace_run(boxes[i]);
        if (run.from != run.to || !shape_equal(&run.source->shape, &tensor->shape))
            return tensor;
        if (underlying && underlying != run.source)
            return tensor;
        underlying = run.source;
    }
    return underlying;
}
