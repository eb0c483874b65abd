/* Accounts for the values of a PyTorch file that have no name: each holds no weights, is training state, is named in
 * a warning, or refuses the file. */
#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "base/arith.h"
#include "base/text.h"
#include "formats/containers/state_dict.h"

enum {
    MAX_KEY_BYTES = 48,         /* longer keys are not matched, which could be slow */
    MIN_WEIGHT_ELEMENTS = 1024, /* a smaller numpy array beside the model is a setting or a statistic */
};

/* Keys whose tensors serve only to resume training. */
#define TRAINING_STATE                                                                                                 \
    "@(?(*_)@(optim|optimi[sz]er|sched|scheduler|rng)|opt|?(amp_|grad_|loss_)scaler|?(*_)random_state)"                \
    "?(s|?(_)[0-9]|_[a-z]|_gen|_disc)?(_state?(s|_dict|_all))"
/* Keys whose tensors of one element are statistics of the run. Others, such as a temperature, may be weights. */
#define STATISTICS                                                                                                     \
    "@(*@(loss|losses|acc|accuracy|score|metric|step|epoch|iter|iteration|history)?(s)|best*|lr|callbacks|loops)"

/* Classes and functions whose values are plain data, or mere containers. */
static const char *const plain_globals[] = {
    "@(builtins|__builtin__).@(set|frozenset|bytes|bytearray|complex|range|xrange|slice|getattr|object)",
    "@(collections|datetime|decimal|fractions|pathlib|uuid|zoneinfo|array|numpy.random).*",
    "numpy.@(dtype|?(_)core.@(multiarray.@(scalar|_reconstruct)|numeric._frombuffer))",
    "@(argparse.Namespace|types.SimpleNamespace|_codecs.encode|functools.partial|re._compile|torch.device)",
};

static bool key_matches(const PickleValue *key, const char *pattern)
{
    if (!key || key->kind != PICKLE_STRING || strnlen(key->text, MAX_KEY_BYTES + 1) > MAX_KEY_BYTES)
        return false;
    /* A key with a dot is the path of a weight, whatever it ends with. */
    return !strchr(key->text, '.') && !fnmatch(pattern, key->text, FNM_EXTMATCH | FNM_CASEFOLD);
}

/* Whether the value is what Optimizer.state_dict() gives, under whatever key. */
static bool is_optimizer_state(const PickleValue *value)
{
    const PickleValue *first = pickle_item(value, 0, PICKLE_STRING);
    const PickleValue *second = pickle_item(value, 2, PICKLE_STRING);
    if (value->kind != PICKLE_DICT || value->items.count != 4 || !first || !second)
        return false;
    return !strcmp(first->text, "state") && !strcmp(second->text, "param_groups");
}

/* This accepts any of torch's ways to rebuild a tensor. Some, such as a meta tensor's, name no storage. */
static bool is_tensor(const PickleValue *value)
{
    if (value->kind != PICKLE_OBJECT)
        return state_dict_is_storage(value);
    const char *name = value->global->name;
    if (value->global->meaning == GLOBAL_PARAMETER || !text_starts_with(name, "torch."))
        return false;
    return strstr(name, "._rebuild") || text_ends_with(name, "._load_from_bytes");
}

static bool is_scalar_tensor(const PickleValue *value)
{
    if (value->kind != PICKLE_OBJECT || value->global->meaning != GLOBAL_TENSOR)
        return false;
    const PickleValue *shape = pickle_item(pickle_item(value, OBJECT_ARGUMENTS, PICKLE_TUPLE), 2, PICKLE_TUPLE);
    if (!shape)
        return false;
    if (!shape->items.count)
        return true;
    const PickleValue *length = pickle_item(shape, 0, PICKLE_INTEGER);
    return shape->items.count == 1 && length && length->integer == 1;
}

/* Returns the shape of a numpy array, or NULL for any other value. Protocol 5 has it among the arguments. */
static const PickleValue *find_numpy_shape(const PickleValue *value)
{
    if (value->kind != PICKLE_OBJECT || !text_starts_with(value->global->name, "numpy."))
        return NULL;
    if (text_ends_with(value->global->name, "._frombuffer"))
        return pickle_item(pickle_item(value, OBJECT_ARGUMENTS, PICKLE_TUPLE), 2, PICKLE_TUPLE);
    if (text_ends_with(value->global->name, "reconstruct"))
        return pickle_item(pickle_item(value, OBJECT_EXTRAS, PICKLE_TUPLE), 1, PICKLE_TUPLE);
    return NULL;
}

static bool is_large(const PickleValue *shape)
{
    enum { MAX_NUMPY_RANK = 64 };
    uint64_t elements = 1;
    for (size_t i = 0; i < min_u64(shape->items.count, MAX_NUMPY_RANK); i++) {
        const PickleValue *length = pickle_item(shape, i, PICKLE_INTEGER);
        elements = size_mul(elements, length ? (uint64_t)length->integer : 1);
    }
    return elements >= MIN_WEIGHT_ELEMENTS;
}

/* A search for weights below one entry. It has a queue instead of recursion, since settings can nest without bound. */
typedef struct {
    const StateEntry *entry;
    bool are_scalars_statistics;
    List queue;
    size_t tensors, arrays; /* that it found; the arrays are numpy's */
    Arena *arena;
    Error *err;
} Search;

static bool enqueue(Search *search, PickleValue *value)
{
    if (!value || value->marks & (MARK_SEARCHED | MARK_SHOWN))
        return true;
    if (search->are_scalars_statistics && is_scalar_tensor(value))
        return true;
    value->marks |= MARK_SEARCHED;
    return list_push(&search->queue, search->arena, value, search->err);
}

static bool enqueue_items(Search *search, const PickleValue *value)
{
    const bool is_dict = value->kind == PICKLE_DICT;
    for (size_t i = 0; i < value->items.count; i++) {
        PickleValue *item = value->items.items[i];
        const bool is_dict_value = is_dict && i % 2 == 1;
        if (is_dict_value && item->items.count && key_matches(value->items.items[i - 1], TRAINING_STATE))
            continue;
        if (!enqueue(search, item))
            return false;
    }
    return !is_dict || enqueue(search, value->attributes);
}

/* No value is searched twice, even for another entry, so all searches together take linear time. */
static bool search_entry(Search *search)
{
    const StateEntry *entry = search->entry;
    if (!enqueue(search, entry->value))
        return false;
    for (size_t i = 0; i < search->queue.count; i++) {
        const PickleValue *value = search->queue.items[i];
        const PickleValue *shape = find_numpy_shape(value);
        if (shape && (is_large(shape) || (entry->is_in_model && value == entry->value)))
            search->arrays++;
        if (is_tensor(value))
            search->tensors++;
        else if (!is_optimizer_state(value) && !enqueue_items(search, value))
            return false;
    }
    return true;
}

/* Whether the entry is an object in the model that qfs does not know: a tensor subclass, a module, settings, or a
 * function's result. */
static bool is_unknown_object(const StateEntry *entry)
{
    if (!entry->is_in_model || entry->value->kind != PICKLE_OBJECT || state_dict_plain_tensor(entry->value))
        return false;
    for (size_t i = 0; i < COUNT_OF(plain_globals); i++) {
        if (!fnmatch(plain_globals[i], entry->value->global->name, FNM_EXTMATCH))
            return false;
    }
    return true;
}

/* An instance holds only what the pickle gives it, but a function could return anything. Python's convention for names
 * is all that tells them apart. */
static bool is_instance(const PickleValue *object)
{
    const char *dot = strrchr(object->global->name, '.');
    if (!dot)
        return false;
    const char *name = dot + 1;
    return isupper((unsigned char)name[strspn(name, "_")]);
}

static bool account_for(const StateEntry *entry, const char *path, List *omissions, Arena *arena, Error *err)
{
    if (key_matches(entry->outer_key, TRAINING_STATE))
        return true;
    AUTO_ARENA Arena scratch = arena_within(arena);
    Search search = {
        .entry = entry,
        .are_scalars_statistics = key_matches(entry->outer_key, STATISTICS),
        .arena = &scratch,
        .err = err,
    };
    if (!search_entry(&search))
        return false;
    if (is_unknown_object(entry) && (search.tensors || !is_instance(entry->value)))
        return fail_as(err, ERROR_UNSUPPORTED,
                       "%s%.200s is made by %s, and qfs runs no code; expected only plain tensors, as in a state dict",
                       entry->outer_key ? "its entry " : "what it holds", entry->name, entry->value->global->name);
    const size_t count = search.tensors + search.arrays;
    if (!count)
        return true;
    const char *omission =
        arena_printf(arena, err, "%s: qfs does not show %zu %s%s under \"%.200s\", %s", path, count,
                     search.tensors ? "tensor" : "numpy array", count == 1 ? "" : "s", entry->name,
                     entry->is_in_model ? "since it names only torch's tensors in dicts, lists and tuples"
                                        : "which is beside the model's state dict");
    return list_push(omissions, arena, omission, err);
}

bool pytorch_find_omissions(const StateDict *state, const char *path, List *omissions, Arena *arena, Error *err)
{
    /* What could refuse the file goes first, so that no search for a mere warning has used up its values. */
    list_each (const StateEntry, entry, &state->rest) {
        if (is_unknown_object(entry) && !account_for(entry, path, omissions, arena, err))
            return false;
    }
    list_each (const StateEntry, entry, &state->rest) {
        if (!is_unknown_object(entry) && !account_for(entry, path, omissions, arena, err))
            return false;
    }
    return true;
}
