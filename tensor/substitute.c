#include "tensor/substitute.h"

#include <xxhash.h>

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
    NameTable by_id, by_layout;
    List affected;
    Arena *scratch, *arena;
    Error *err;
} Way;

static const char *key_of(Way *way, uint64_t number)
{
    return arena_printf(way->scratch, way->err, "%" PRIu64, number);
}

/* Finds the entry under that key, or starts one for the tensor. */
static Affected *entry_in(Way *way, NameTable *table, const char *key, const Tensor *tensor)
{
    Affected *entry = key ? names_get(table, key) : NULL;
    if (!key || entry)
        return entry;
    entry = arena_copy(way->scratch, &(Affected){tensor}, sizeof *entry, way->err);
    return entry && names_put(table, way->scratch, key, entry, way->err) ? entry : NULL;
}

static Affected *find_affected(Way *way, const Tensor *tensor);

/* A formula that names a tensor twice makes two equal views of it, and may use a part of each. They must share an
 * entry, or the old values in the rest of one would overwrite the new ones of the other. */
static Affected *entry_of_view(Way *way, const Tensor *tensor)
{
    size_t count;
    const Box *boxes = rearranged_boxes(tensor, &count);
    if (!boxes)
        return fail_null(way->err, "tensor %s: qfs cannot tell which stored values it has", tensor->name);
    uint64_t hash = XXH3_64bits(tensor->shape.dims, tensor->shape.rank * sizeof *tensor->shape.dims);
    for (const Box *box = boxes; box < boxes + count; box++) {
        const Affected *source = find_affected(way, box->source);
        if (!source)
            return NULL;
        const uint64_t places[] = {source->tensor->id, box->from, box->to};
        hash = XXH3_64bits_withSeed(places, sizeof places, hash);
        hash = XXH3_64bits_withSeed(box->axes, box->rank * sizeof *box->axes, hash);
    }
    return entry_in(way, &way->by_layout, key_of(way, hash), tensor);
}

static Affected *add_entry(Way *way, const char *id, const Tensor *tensor)
{
    const Tensor *operand = derived_operand(tensor);
    if (operand)
        return find_affected(way, operand) ? entry_in(way, &way->by_id, id, tensor) : NULL;
    Affected *entry = entry_of_view(way, tensor);
    return entry && names_put(&way->by_id, way->scratch, id, entry, way->err) ? entry : NULL;
}

/* Lists it, after all that it was derived from. */
static Affected *find_affected(Way *way, const Tensor *tensor)
{
    const char *id = key_of(way, tensor->id);
    if (!id)
        return NULL;
    Affected *affected = names_get(&way->by_id, id);
    if (!affected)
        affected = add_entry(way, id, tensor);
    if (!affected || affected->is_listed)
        return affected;
    affected->is_listed = true;
    return list_push(&way->affected, way->scratch, affected, way->err) ? affected : NULL;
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

bool substitute_back(const List *changes, const List *ends, List *results, Arena *scratch, Arena *arena, Error *err)
{
    Way way = {.scratch = scratch, .arena = arena, .err = err};
    list_each (const Tensor, end, ends) {
        Affected *entry = entry_in(&way, &way.by_id, key_of(&way, end->id), end);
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
    for (size_t i = way.affected.count; i > 0; i--) {
        const Affected *affected = way.affected.items[i - 1];
        const Tensor *tensor = affected->tensor;
        const Tensor *values = assemble(&way, affected);
        if (!values || !(affected->is_end ? add_result(&way, &(Substitution){tensor, values}, results)
                                          : pass_back(&way, tensor, values)))
            return false;
    }
    return true;
}
