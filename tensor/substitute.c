#include "tensor/substitute.h"

#include "base/names.h"
#include "base/scope.h"
#include "tensor/derived.h"
#include "tensor/rearranged.h"

/* A tensor on the way back, and the new values that have reached it. */
typedef struct {
    const Tensor *tensor;
    const Tensor *whole; /* if they came in one piece */
    List boxes;
    bool is_end, is_listed;
} Affected;

typedef struct {
    NameTable by_id;
    List affected;
    Arena *scratch, *arena;
    Error *err;
} Way;

static Affected *entry_of(Way *way, const Tensor *tensor)
{
    const char *id = arena_printf(way->scratch, way->err, "%" PRIu64, tensor->id);
    Affected *entry = id ? names_get(&way->by_id, id) : NULL;
    if (!id || entry)
        return entry;
    entry = arena_copy(way->scratch, &(Affected){tensor}, sizeof *entry, way->err);
    return entry && names_put(&way->by_id, way->scratch, id, entry, way->err) ? entry : NULL;
}

/* Lists it, and all that it was derived from. */
static Affected *find_affected(Way *way, const Tensor *tensor)
{
    Affected *affected = entry_of(way, tensor);
    if (!affected || affected->is_listed)
        return affected;
    affected->is_listed = true;
    if (!list_push(&way->affected, way->scratch, affected, way->err))
        return NULL;
    if (affected->is_end)
        return affected;
    if (derived_operand(tensor))
        return find_affected(way, derived_operand(tensor)) ? affected : NULL;
    size_t count;
    const Box *boxes = rearranged_boxes(tensor, &count);
    if (!boxes)
        return fail_null(way->err, "tensor %s: qfs cannot tell which stored values it has", tensor->name);
    for (size_t i = 0; i < count; i++) {
        if (!find_affected(way, boxes[i].source))
            return NULL;
    }
    return affected;
}

/* The new values, and the old ones where there are none. */
static const Tensor *assemble(const Way *way, const Affected *affected)
{
    const Tensor *old = affected->tensor;
    if (affected->whole && affected->boxes.count)
        return fail_null(way->err, "tensor %s would be changed twice, alone and with others", old->name);
    if (affected->whole)
        return affected->whole;
    AUTO_FREE Box *boxes = malloc((affected->boxes.count + 1) * sizeof *boxes);
    if (!boxes)
        return as_null(fail_memory(way->err));
    size_t count = 0;
    uint64_t covered = 0;
    boxes[count++] = box_of_run(old, 0, 0, shape_elements(&old->shape));
    list_each (const Box, box, &affected->boxes) {
        boxes[count++] = *box;
        covered += box_elements(box);
    }
    const bool is_covered = covered && covered == shape_elements(&old->shape);
    return rearranged_create(boxes + is_covered, count - is_covered, &old->shape, way->arena, way->err);
}

static bool pass_back(Way *way, const Tensor *tensor, const Tensor *values)
{
    if (!shape_equal(&tensor->shape, &values->shape))
        return fail(way->err, "tensor %s is stored rearranged, so its shape cannot change from %s to %s", tensor->name,
                    shape_text(&tensor->shape).text, shape_text(&values->shape).text);
    if (derived_operand(tensor)) {
        Affected *operand = find_affected(way, derived_operand(tensor));
        return operand && (operand->whole = derived_solve(tensor, values, way->arena, way->err));
    }
    size_t count = 0;
    for (const Box *box = rearranged_boxes(tensor, &count); count--; box++) {
        Box back = {values, box->to, box->from, box->rank};
        for (unsigned i = 0; i < box->rank; i++)
            back.axes[i] = (BoxAxis){box->axes[i].length, box->axes[i].to_stride, box->axes[i].from_stride};
        Affected *source = find_affected(way, box->source);
        if (!source ||
            !list_push(&source->boxes, way->scratch, arena_copy(way->scratch, &back, sizeof back, way->err), way->err))
            return false;
    }
    return true;
}

static bool add_result(const Way *way, const Substitution *result, List *results)
{
    return list_push(results, way->scratch, arena_copy(way->scratch, result, sizeof *result, way->err), way->err);
}

/* Ids only grow, so a tensor comes before all that it was derived from. */
static int compare_newest_first(const void *a, const void *b)
{
    return ((const Affected *)a)->tensor->id > ((const Affected *)b)->tensor->id ? -1 : 1;
}

bool substitute_back(const List *changes, const List *ends, List *results, Arena *scratch, Arena *arena, Error *err)
{
    Way way = {.scratch = scratch, .arena = arena, .err = err};
    list_each (const Tensor, end, ends) {
        Affected *entry = entry_of(&way, end);
        if (!entry)
            return false;
        entry->is_end = true;
    }
    list_each (const Substitution, change, changes) {
        Affected *affected = find_affected(&way, change->tensor);
        if (!affected)
            return false;
        affected->whole = change->replacement;
    }
    list_sort(&way.affected, compare_newest_first);
    list_each (const Affected, affected, &way.affected) {
        const Tensor *tensor = affected->tensor, *values = assemble(&way, affected);
        if (!values || !(affected->is_end ? add_result(&way, &(Substitution){tensor, values}, results)
                                          : pass_back(&way, tensor, values)))
            return false;
    }
    return true;
}
