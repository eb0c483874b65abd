#include "tensor/substitute.h"

#include <xxhash.h>

#include "base/names.h"
#include "base/scope.h"
#include "tensor/derived.h"
#include "tensor/rearranged.h"

/* A tensor on the way back, and the new values that have reached it. */
typedef struct {
    const Tensor *tensor;
    const Tensor *whole; /* the new values, if they came in one piece */
    List boxes;          /* or else the pieces of them */
    bool is_end;         /* It is one of the `ends`, where the way back stops. */
    bool is_listed;      /* It is in Traversal.affected. */
} Affected;

typedef struct {
    NameTable by_id, by_layout;
    List affected;
    Arena *scratch, *arena;
    Error *err;
} Traversal;

static const char *key_of(Traversal *traversal, uint64_t number)
{
    return arena_printf(traversal->scratch, traversal->err, "%" PRIu64, number);
}

/* Finds the entry under that key, or starts one for the tensor. */
static Affected *entry_in(Traversal *traversal, NameTable *table, const char *key, const Tensor *tensor)
{
    if (!key)
        return NULL;
    Affected *entry = names_get(table, key);
    if (entry)
        return entry;
    entry = arena_copy(traversal->scratch, &(Affected){.tensor = tensor}, sizeof *entry, traversal->err);
    if (!entry || !names_put(table, traversal->scratch, key, entry, traversal->err))
        return NULL;
    return entry;
}

static Affected *find_affected(Traversal *traversal, const Tensor *tensor);

/* A formula that names a tensor twice makes two equal views of it, and may use a part of each. They must share an
 * entry, or the old values in the rest of one would overwrite the new ones of the other. */
static Affected *entry_of_view(Traversal *traversal, const Tensor *tensor)
{
    size_t count;
    const Box *boxes = rearranged_boxes(tensor, &count);
    if (!boxes)
        return fail_null(traversal->err, "tensor %s: qfs cannot tell which stored values it has", tensor->name);
    uint64_t hash = XXH3_64bits(tensor->shape.dims, tensor->shape.rank * sizeof *tensor->shape.dims);
    for (const Box *box = boxes; box < boxes + count; box++) {
        const Affected *source = find_affected(traversal, box->source);
        if (!source)
            return NULL;
        const uint64_t places[] = {source->tensor->id, box->from, box->to};
        hash = XXH3_64bits_withSeed(places, sizeof places, hash);
        hash = XXH3_64bits_withSeed(box->axes, box->rank * sizeof *box->axes, hash);
    }
    return entry_in(traversal, &traversal->by_layout, key_of(traversal, hash), tensor);
}

static Affected *add_entry(Traversal *traversal, const char *id, const Tensor *tensor)
{
    const Tensor *operand = derived_operand(tensor);
    if (operand) {
        if (!find_affected(traversal, operand))
            return NULL;
        return entry_in(traversal, &traversal->by_id, id, tensor);
    }
    Affected *entry = entry_of_view(traversal, tensor);
    if (!entry || !names_put(&traversal->by_id, traversal->scratch, id, entry, traversal->err))
        return NULL;
    return entry;
}

/* Returns the tensor's entry, which is listed after those of all the tensors that it was derived from. */
static Affected *find_affected(Traversal *traversal, const Tensor *tensor)
{
    const char *id = key_of(traversal, tensor->id);
    if (!id)
        return NULL;
    Affected *affected = names_get(&traversal->by_id, id);
    if (!affected)
        affected = add_entry(traversal, id, tensor);
    if (!affected || affected->is_listed)
        return affected;
    affected->is_listed = true;
    return list_push(&traversal->affected, traversal->scratch, affected, traversal->err) ? affected : NULL;
}

/* Makes a tensor that has the new values, and the old ones where there are no new ones. */
static const Tensor *assemble(const Traversal *traversal, const Affected *affected)
{
    const Tensor *old = affected->tensor;
    if (affected->whole && affected->boxes.count)
        return fail_null(traversal->err, "tensor %s would be changed twice, alone and with others", old->name);
    if (affected->whole)
        return affected->whole;
    AUTO_FREE Box *boxes = malloc((affected->boxes.count + 1) * sizeof *boxes);
    if (!boxes)
        return as_null(fail_memory(traversal->err));
    size_t count = 0;
    uint64_t covered = 0;
    boxes[count++] = box_of_run(old, 0, 0, shape_elements(&old->shape));
    list_each (const Box, box, &affected->boxes) {
        boxes[count++] = *box;
        covered += box_elements(box);
    }
    const bool is_covered = covered && covered == shape_elements(&old->shape);
    const size_t first = is_covered ? 1 : 0;
    return rearranged_create(boxes + first, count - first, &old->shape, traversal->arena, traversal->err);
}

/* Returns the box that takes the new values back to where `box` took the old ones from. */
static Box inverted(const Box *box, const Tensor *values)
{
    Box back = {.source = values, .from = box->to, .to = box->from, .rank = box->rank};
    for (unsigned i = 0; i < box->rank; i++) {
        const BoxAxis *axis = &box->axes[i];
        back.axes[i] =
            (BoxAxis){.length = axis->length, .from_stride = axis->to_stride, .to_stride = axis->from_stride};
    }
    return back;
}

static bool pass_back(Traversal *traversal, const Tensor *tensor, const Tensor *values)
{
    if (!shape_equal(&tensor->shape, &values->shape))
        return fail(traversal->err, "tensor %s is stored rearranged, so its shape cannot change from %s to %s",
                    tensor->name, shape_text(&tensor->shape).text, shape_text(&values->shape).text);
    if (derived_operand(tensor)) {
        Affected *operand = find_affected(traversal, derived_operand(tensor));
        if (!operand)
            return false;
        operand->whole = derived_solve(tensor, values, traversal->arena, traversal->err);
        return operand->whole != NULL;
    }
    size_t count = 0;
    const Box *boxes = rearranged_boxes(tensor, &count);
    for (size_t i = 0; i < count; i++) {
        Affected *source = find_affected(traversal, boxes[i].source);
        if (!source)
            return false;
        const Box back = inverted(&boxes[i], values);
        const Box *copy = arena_copy(traversal->scratch, &back, sizeof back, traversal->err);
        if (!list_push(&source->boxes, traversal->scratch, copy, traversal->err))
            return false;
    }
    return true;
}

static bool add_result(const Traversal *traversal, const Substitution *result, List *results)
{
    return list_push(results, traversal->scratch,
                     arena_copy(traversal->scratch, result, sizeof *result, traversal->err), traversal->err);
}

bool substitute_back(const List *changes, const List *ends, List *results, Arena *scratch, Arena *arena, Error *err)
{
    Traversal traversal = {.scratch = scratch, .arena = arena, .err = err};
    list_each (const Tensor, end, ends) {
        Affected *entry = entry_in(&traversal, &traversal.by_id, key_of(&traversal, end->id), end);
        if (!entry)
            return false;
        entry->is_end = true;
    }
    list_each (const Substitution, change, changes) {
        Affected *affected = find_affected(&traversal, change->tensor);
        if (!affected)
            return false;
        affected->whole = change->replacement;
    }
    for (size_t i = traversal.affected.count; i > 0; i--) {
        const Affected *affected = traversal.affected.items[i - 1];
        const Tensor *tensor = affected->tensor;
        const Tensor *values = assemble(&traversal, affected);
        if (!values)
            return false;
        if (affected->is_end) {
            if (!add_result(&traversal, &(Substitution){.tensor = tensor, .replacement = values}, results))
                return false;
        } else if (!pass_back(&traversal, tensor, values)) {
            return false;
        }
    }
    return true;
}
