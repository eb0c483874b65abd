#include "tensor/rearranged.h"

#include <string.h>

#include "tensor/decode.h"
#include "tensor/plain.h"

enum {
    MAX_GAP = 4096,        /* elements that cost less to decode and drop than another read does */
    MAX_GRANULE = 1 << 20, /* values that move no further than this are decoded together */
    SHORT_RUN = 256,       /* too short to be worth a read of its own */
    LEAST_STAGE = 1 << 16, /* the elements that a stage may have, however short the decode */
    BAND_STAGE = 1 << 18,  /* the most elements in the stage of a band */
};

/* A page of a large transpose needs a little of every source row. So a band of many pages is filled at once, and
 * cached. Bands divide each period, the stretch within which values move. */
typedef struct {
    const Box *boxes; /* each with its axes in the order of the result */
    size_t count;
    bool has_holes;
    uint64_t period, band_elements; /* `band_elements` is 0 if there are no bands */
} Rearranged;

Box box_of_run(const Tensor *source, uint64_t from, uint64_t to, uint64_t count)
{
    return (Box){
        .source = source,
        .from = from,
        .to = to,
        .rank = 1,
        .axes = {{.length = count, .from_stride = 1, .to_stride = 1}},
    };
}

uint64_t box_elements(const Box *box)
{
    uint64_t count = 1;
    for (unsigned i = 0; i < box->rank; i++)
        count = size_mul(count, box->axes[i].length);
    return count;
}

/* Works as box_from_extent() does, but counts only the axes whose strides are below `limit`. */
static uint64_t from_extent(const Box *box, uint64_t limit)
{
    uint64_t extent = 1;
    for (const BoxAxis *axis = box->axes; axis < box->axes + box->rank; axis++) {
        if (axis->from_stride < limit)
            extent = size_add(extent, size_mul(axis->length - 1, axis->from_stride));
    }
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

/* Takes `count` steps of an axis. The axis is dropped if only one step is left. */
static Box part_of(const Box *box, unsigned axis, uint64_t first, uint64_t count)
{
    Box part = *box;
    part.from += first * box->axes[axis].from_stride;
    part.to += first * box->axes[axis].to_stride;
    part.axes[axis].length = count;
    if (count == 1) {
        part.rank--;
        memmove(&part.axes[axis], &box->axes[axis + 1], (part.rank - axis) * sizeof *part.axes);
    }
    return part;
}

static bool is_run(const Box *box)
{
    return !box->rank || (box->rank == 1 && box->axes[0].from_stride == 1 && box->axes[0].to_stride == 1);
}

/* This fills `values` with the elements [first, end) of the result. */
typedef struct {
    Decode *decode;
    uint64_t first, end;
    float *values;
    float *stage; /* holds a stretch of a source until it is scattered; allocated on first use */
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

/* Returns the axis with the longest stride in the source. */
static unsigned outermost_axis(const Box *box)
{
    unsigned outer = 0;
    for (unsigned i = 0; i < box->rank; i++) {
        if (box->axes[i].from_stride > box->axes[outer].from_stride)
            outer = i;
    }
    return outer;
}

/* Whether the box leaves gaps in its source that are cheaper to jump than to decode. */
static bool has_wide_gaps(const Box *box)
{
    for (unsigned i = 0; i < box->rank; i++) {
        const uint64_t stride = box->axes[i].from_stride;
        if (stride > from_extent(box, stride) + MAX_GAP)
            return true;
    }
    return false;
}

static bool copy_through_stage(Filling *filling, const Box *box, uint64_t extent, float *out)
{
    if (!filling->stage)
        filling->stage = decode_scratch(filling->decode, filling->stage_elements * sizeof(float));
    if (!filling->stage)
        return false;
    if (!tensor_decode_floats(box->source, box->from, extent, filling->stage, filling->decode->err))
        return false;
    scatter(box->axes, box->rank, filling->stage, out);
    return true;
}

/* Copies a box that lies inside the range. It takes the source in order, in stretches that fit the stage. */
static bool copy_box(Filling *filling, const Box *box)
{
    float *out = filling->values + (box->to - filling->first);
    const uint64_t extent = box_from_extent(box);
    if (is_run(box))
        return tensor_decode_floats(box->source, box->from, extent, out, filling->decode->err);
    const bool is_sparse = has_wide_gaps(box);
    if (!is_sparse && extent <= filling->stage_elements)
        return copy_through_stage(filling, box, extent, out);

    const unsigned outer = outermost_axis(box);
    const BoxAxis axis = box->axes[outer];
    const uint64_t inner = from_extent(box, axis.from_stride);
    uint64_t step = 1;
    if (!is_sparse && inner <= filling->stage_elements)
        step = (filling->stage_elements - inner) / axis.from_stride + 1;
    for (uint64_t i = 0; i < axis.length; i += step) {
        const Box part = part_of(box, outer, i, min_u64(step, axis.length - i));
        if (!copy_box(filling, &part))
            return false;
    }
    return true;
}

/* Copies the part of a box that lies inside the range. Along the first axis, the steps [first, end) lie wholly inside,
 * and the step on each side of them may lie partly inside. */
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
    if (first > 0 && !copy_overlap(filling, part_of(&box, 0, first - 1, 1)))
        return false;
    if (first < end && !copy_overlap(filling, part_of(&box, 0, first, end - first)))
        return false;
    return end == length || copy_overlap(filling, part_of(&box, 0, end, 1));
}

static bool fill(void *context, void *values, Error *err)
{
    (void)err; /* The copies report to the decode's error, which is the same one. */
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
    for (const Box *box = layout->boxes; box < layout->boxes + layout->count; box++) {
        if (!is_run(box))
            most = max_u64(most, box_from_extent(box));
    }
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
    Filling filling = {
        .decode = decode,
        .first = decode->first,
        .end = decode->first + decode->count,
        .stage_elements = stage_elements(decode->tensor->layout, decode->count),
    };
    float *values = decode_scratch(decode, decode->count * sizeof *values);
    if (!values || !fill(&filling, values, decode->err))
        return false;
    decode_emit(decode, decode->first, values, decode->count);
    return true;
}

static bool decode_in_bands(Decode *decode)
{
    const Rearranged *layout = decode->tensor->layout;
    Filling filling = {.decode = decode, .stage_elements = stage_elements(layout, decode->count)};
    for (uint64_t at = decode->first; at < decode->first + decode->count; at = filling.end) {
        const uint64_t within_period = at % layout->period;
        const uint64_t period_end = at - within_period + layout->period;
        filling.first = at - within_period % layout->band_elements;
        filling.end = min_u64(filling.first + layout->band_elements, period_end);
        const uint64_t count = filling.end - filling.first;
        const BlobKey key = tensor_key(decode->tensor, SLOT_BAND, filling.first);
        Blob *band = cache_get(decode->cache, key, count * sizeof(float), fill, &filling, decode->err);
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

static const Decoder window = {.working_bytes = window_working_bytes, .decode = decode_window};
static const Decoder at_once = {.working_bytes = working_bytes, .decode = decode_at_once};
static const Decoder in_bands = {.working_bytes = working_bytes, .decode = decode_in_bands};

/* Returns the axis with the longest `to_stride` below `limit`, or NULL. Axes of length 1 do not count. */
static const BoxAxis *next_axis(const Box *box, uint64_t limit)
{
    const BoxAxis *next = NULL;
    for (const BoxAxis *axis = box->axes; axis < box->axes + box->rank; axis++) {
        if (axis->length > 1 && axis->to_stride < limit && (!next || axis->to_stride > next->to_stride))
            next = axis;
    }
    return next;
}

static bool step_as_one(const BoxAxis *outer, const BoxAxis *inner)
{
    return outer->from_stride == inner->length * inner->from_stride &&
           outer->to_stride == inner->length * inner->to_stride;
}

/* Orders the axes as the result has them, without those of length 1, and joins those that step as one. */
static Box simplified(const Box *box)
{
    Box simple = {.source = box->source, .from = box->from, .to = box->to};
    for (const BoxAxis *next = next_axis(box, UINT64_MAX); next; next = next_axis(box, next->to_stride)) {
        BoxAxis *last = simple.rank ? &simple.axes[simple.rank - 1] : NULL;
        if (last && step_as_one(last, next)) {
            last->length *= next->length;
            last->from_stride = next->from_stride;
            last->to_stride = next->to_stride;
        } else {
            simple.axes[simple.rank++] = *next;
        }
    }
    return simple;
}

/* Returns the length of the stretch of the result within which the box takes its source out of order, or 0. */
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
    const bool is_window = layout->count == 1 && is_run(layout->boxes) && !layout->has_holes;
    tensor->decoder = is_window ? &window : &at_once;
    if (shortest_run < PAGE_ELEMENTS && layout->period <= MAX_GRANULE) {
        tensor->granule = layout->period;
    } else if (shortest_run < SHORT_RUN) {
        const uint64_t budget = decode_band_budget(tensor->source->open_state->runtime) / sizeof(float);
        const uint64_t bands = div_ceil(layout->period, max_u64(budget, PAGE_ELEMENTS));
        layout->band_elements = div_ceil(layout->period, bands);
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
    if (!box_elements(box))
        return true;
    const bool fits_source = size_add(box->from, box_from_extent(box)) <= shape_elements(&source->shape);
    const bool fits_result = size_add(box->to, box_to_extent(box)) <= shape_elements(shape);
    if (fits_source && fits_result)
        return true;
    return fail(err, "tensor %s: its shape %s does not fit its place in one of %s", source->name,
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

/* Gives the tensor the parts and origins of all its sources. Neighbouring boxes often share theirs, which are then
 * added once. */
static bool join_provenance(Tensor *tensor, const Box *boxes, size_t count, Arena *arena, Error *err)
{
    if (count <= 1)
        return true;
    tensor->parts = (List){0};
    tensor->origins = (List){0};
    const Tensor *previous = NULL;
    for (const Box *box = boxes; box < boxes + count; box++) {
        const Tensor *source = box->source;
        tensor->is_recomputed |= source->is_recomputed;
        const bool has_new_parts = !previous || source->parts.items != previous->parts.items;
        if (has_new_parts && !append_all(&tensor->parts, &source->parts, arena, err))
            return false;
        const bool has_new_origins = !previous || source->origins.items != previous->origins.items;
        if (has_new_origins && !append_all(&tensor->origins, &source->origins, arena, err))
            return false;
        previous = source;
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
    if (!kept)
        return NULL;
    Rearranged *layout = arena_copy(arena, &(Rearranged){.boxes = kept}, sizeof *layout, err);
    if (!layout)
        return NULL;
    Tensor *tensor = tensor_keep(boxes->source, arena, err);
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
    if (tensor->decoder != &window || covered != shape_elements(&boxes->source->shape))
        tensor->is_rearranged = true;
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
