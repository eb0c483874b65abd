/* A tensor's name is the dict keys and list positions that lead to it, joined by dots. */
#include "formats/containers/state_dict.h"

#include <stdio.h>
#include <string.h>

#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"

enum { BYTES_PER_STEP = 16 };

typedef struct {
    StateDict *state;
    Arena *arena;
    Error *err;
    uint64_t steps;
    bool is_in_model;
    const PickleValue *outer_key;
    unsigned depth;
    size_t length; /* of the name */
    char name[LIMIT_NAME_BYTES + 1];
} Walk;

/* Sharing lets a short pickle reach a value very many times, so each visit and the text that it handles count. */
static bool count_step(Walk *walk, size_t bytes)
{
    walk->steps += 1 + bytes / BYTES_PER_STEP;
    if (walk->steps > LIMIT_PICKLE_STEPS)
        return fail_as(walk->err, ERROR_LIMIT, "its dicts and lists are past the limit of %" PRIu64 " items visited",
                       LIMIT_PICKLE_STEPS);
    return true;
}

static bool can_hold_weights(const PickleValue *value)
{
    return value && (value->items.count || (value->kind == PICKLE_DICT && value->attributes));
}

static bool add_entry(Walk *walk, List *entries, PickleValue *value)
{
    if (!count_step(walk, walk->length))
        return false;
    const StateEntry entry = {
        .name = arena_printf(walk->arena, walk->err, "%.*s", (int)walk->length, walk->name),
        .value = value,
        .is_in_model = walk->is_in_model,
        .outer_key = walk->outer_key,
    };
    if (!entry.name)
        return false;
    return list_push(entries, walk->arena, arena_copy(walk->arena, &entry, sizeof entry, walk->err), walk->err);
}

static bool set_aside(Walk *walk, PickleValue *value)
{
    return !can_hold_weights(value) || add_entry(walk, &walk->state->rest, value);
}

/* An object that was given more than its arguments could have been changed by that. */
static bool is_bare_call(const PickleValue *value, int meaning)
{
    return value && value->global->meaning == meaning && value->items.count == OBJECT_EXTRAS;
}

PickleValue *state_dict_plain_tensor(PickleValue *object)
{
    if (is_bare_call(object, GLOBAL_PARAMETER))
        object = pickle_item(pickle_item(object, OBJECT_ARGUMENTS, PICKLE_TUPLE), 0, PICKLE_OBJECT);
    if (is_bare_call(object, GLOBAL_TENSOR) || is_bare_call(object, GLOBAL_TENSOR_WITH_DTYPE))
        return object;
    return NULL;
}

bool state_dict_is_storage(const PickleValue *value)
{
    const PickleValue *kind = pickle_item(value, 0, PICKLE_STRING);
    return value->kind == PICKLE_PERSISTENT && !(kind && !strcmp(kind->text, "module"));
}

/* _rebuild_from_type_v2(_rebuild_wrapper_subclass, class, (class, dtype, shape, ...), attributes) */
bool state_dict_find_subclass(const PickleValue *object, Subclass *subclass)
{
    if (object->kind != PICKLE_OBJECT || !is_bare_call(object, GLOBAL_SUBCLASS))
        return false;
    const PickleValue *arguments = pickle_item(object, OBJECT_ARGUMENTS, PICKLE_TUPLE);
    const PickleValue *rebuild = pickle_item(arguments, 0, PICKLE_GLOBAL);
    const PickleValue *class = pickle_item(arguments, 1, PICKLE_GLOBAL);
    if (!rebuild || rebuild->global->meaning != GLOBAL_WRAPPER || !class)
        return false;
    *subclass = (Subclass){
        .class_name = class->global->name,
        .shape = pickle_item(pickle_item(arguments, 2, PICKLE_TUPLE), 2, PICKLE_TUPLE),
        .attributes = pickle_item(arguments, 3, PICKLE_DICT),
    };
    return text_starts_with(subclass->class_name, "torchao.") && subclass->shape && subclass->attributes;
}

static bool visit_object(Walk *walk, PickleValue *object)
{
    Subclass subclass;
    PickleValue *tensor = state_dict_find_subclass(object, &subclass) ? object : state_dict_plain_tensor(object);
    if (!tensor)
        return set_aside(walk, object);
    if (walk->state->tensors.count == LIMIT_TENSORS)
        return fail_as(walk->err, ERROR_LIMIT, "it is past the limit of %" PRIu64 " tensors", LIMIT_TENSORS);
    tensor->marks |= MARK_SHOWN;
    /* A parameter's last argument has its attributes, which may be tensors too. */
    const List *arguments = &pickle_item(object, OBJECT_ARGUMENTS, PICKLE_TUPLE)->items;
    if (tensor != object && !set_aside(walk, arguments->items[arguments->count - 1]))
        return false;
    return add_entry(walk, &walk->state->tensors, tensor);
}

static bool is_name(const PickleValue *key)
{
    return key->kind == PICKLE_STRING || key->kind == PICKLE_INTEGER;
}

/* Adds the key to the name. One that has no spelling is a question mark, for messages. */
static bool enter(Walk *walk, const PickleValue *key)
{
    char number[24] = "?";
    if (key->kind == PICKLE_INTEGER)
        snprintf(number, sizeof number, "%" PRId64, key->integer);
    const char *text = key->kind == PICKLE_STRING ? key->text : number;
    const char *dot = walk->depth ? "." : "";
    walk->length += (size_t)snprintf(walk->name + walk->length, sizeof walk->name - walk->length, "%s%s", dot, text);
    if (walk->length > LIMIT_NAME_BYTES)
        return fail_as(walk->err, ERROR_LIMIT, "a name is past the limit of %d bytes", LIMIT_NAME_BYTES);
    if (!walk->depth)
        walk->outer_key = key;
    walk->depth++;
    return true;
}

static bool visit(Walk *walk, PickleValue *value);

static bool visit_item(Walk *walk, PickleValue *key, PickleValue *value) // NOLINT(misc-no-recursion)
{
    if (!can_hold_weights(key) && !can_hold_weights(value))
        return true;
    const size_t length = walk->length;
    if (!enter(walk, key))
        return false;
    /* No tensor is shown beside the model or without a name. */
    if (walk->is_in_model && is_name(key)) {
        if (!visit(walk, value))
            return false;
    } else if (!set_aside(walk, key) || !set_aside(walk, value)) {
        return false;
    }
    walk->length = length;
    walk->depth--;
    if (!walk->depth)
        walk->outer_key = NULL;
    return true;
}

static bool visit_sequence(Walk *walk, const PickleValue *sequence) // NOLINT(misc-no-recursion)
{
    for (size_t i = 0; i < sequence->items.count; i++) {
        PickleValue position = {.kind = PICKLE_INTEGER, .integer = (int64_t)i};
        if (!count_step(walk, 0) || !visit_item(walk, &position, sequence->items.items[i]))
            return false;
    }
    return true;
}

/* Returns a text that only equal keys share. */
static const char *identify(const PickleValue *key, size_t place, Arena *arena, Error *err)
{
    if (key->kind == PICKLE_STRING)
        return arena_printf(arena, err, "s%s", key->text);
    if (key->kind == PICKLE_INTEGER)
        return arena_printf(arena, err, "i%" PRId64, key->integer);
    return arena_printf(arena, err, "?%zu", place);
}

/* Of repeated keys, the last counts. */
static bool visit_dict(Walk *walk, const PickleValue *dict) // NOLINT(misc-no-recursion)
{
    AUTO_ARENA Arena scratch = arena_within(walk->arena);
    void **items = dict->items.items;
    NameTable latest = {0};
    List identities = {0};
    for (size_t i = 0; i < dict->items.count; i += 2) {
        const char *identity = identify(items[i], i, &scratch, walk->err);
        if (!list_push(&identities, &scratch, identity, walk->err) || !count_step(walk, strlen(identity)))
            return false;
        if (!names_put(&latest, &scratch, identity, (void *)&items[i], walk->err))
            return false;
    }
    for (size_t i = 0; i < identities.count; i++) {
        void **pair = &items[2 * i];
        if (names_get(&latest, identities.items[i]) == (void *)pair && !visit_item(walk, pair[0], pair[1]))
            return false;
    }
    return set_aside(walk, dict->attributes);
}

static size_t count_entries(const StateDict *state)
{
    return state->tensors.count + state->rest.count;
}

static bool visit(Walk *walk, PickleValue *value) // NOLINT(misc-no-recursion)
{
    if (value->kind == PICKLE_OBJECT)
        return visit_object(walk, value);
    const bool has_order = value->kind == PICKLE_LIST || value->kind == PICKLE_TUPLE;
    if ((!has_order && value->kind != PICKLE_DICT) || walk->depth > LIMIT_NESTING)
        return set_aside(walk, value);
    if (value->marks & (MARK_OPEN | MARK_EMPTY))
        return true;
    const size_t before = count_entries(walk->state);
    value->marks |= MARK_OPEN;
    const bool was_visited = has_order ? visit_sequence(walk, value) : visit_dict(walk, value);
    value->marks &= ~MARK_OPEN;
    if (count_entries(walk->state) == before)
        value->marks |= MARK_EMPTY;
    return was_visited;
}

bool state_dict_read(StateDict *state, PickleValue *root, Arena *arena, Error *err)
{
    /* A training checkpoint has the model under one of these keys. The others may have settings. */
    static const char *const model_keys[] = {"state_dict", "model_state_dict", "model", "module"};
    Walk walk = {.state = state, .arena = arena, .err = err, .is_in_model = true};
    if (root->kind != PICKLE_DICT)
        return set_aside(&walk, root);
    for (size_t i = 0; i < COUNT_OF(model_keys); i++) {
        PickleValue *model = pickle_member(root, model_keys[i], PICKLE_DICT);
        if (model && !visit(&walk, model))
            return false;
        if (state->tensors.count) {
            walk.is_in_model = false;
            return visit_dict(&walk, root);
        }
    }
    return visit(&walk, root);
}
