#include "formats/containers/pytorch_subclass.h"

#include <string.h>

#include "base/text.h"

/* A short pickle can give one subclass to many tensors, so its description must be small. */
enum { MAX_ATTRIBUTES = 64, MAX_WORD_BYTES = 128, MAX_WRAPPED = 4 };

/* The description of one tensor of the state dict. */
typedef struct {
    const PytorchReader *reader;
    StateDict *state;
    unsigned wrapped; /* how many subclasses it has met inside that one */
} Description;

static bool is_short(const char *text)
{
    return strnlen(text, MAX_WORD_BYTES + 1) <= MAX_WORD_BYTES;
}

static bool is_word(const PickleValue *value)
{
    return value->kind == PICKLE_STRING && is_short(value->text);
}

/* These four return a new reference. What they cannot show is a question mark, which no check accepts. Of a name only
 * the last part counts, since torchao moves its classes between modules. */
static json_t *name_to_json(const char *name)
{
    const char *last = text_after_last(name, '.');
    return json_printable(is_short(last) ? last : "?");
}

static json_t *scalar_to_json(const PickleValue *value)
{
    switch (value->kind) {
    case PICKLE_NONE:
        return json_null();
    case PICKLE_BOOLEAN:
        return json_boolean(value->integer);
    case PICKLE_INTEGER:
        return json_integer(value->integer);
    case PICKLE_GLOBAL:
        return name_to_json(value->global->name);
    default:
        return json_string(is_word(value) ? value->text : "?");
    }
}

static json_t *sequence_to_json(const PickleValue *sequence)
{
    AUTO_JSON json_t *array = json_array();
    list_each (const PickleValue, item, &sequence->items) {
        if (json_array_append_new(array, scalar_to_json(item)))
            return NULL;
    }
    return json_incref(array);
}

static json_t *setting_to_json(const PickleValue *value)
{
    if ((value->kind == PICKLE_LIST || value->kind == PICKLE_TUPLE) && value->items.count <= LIMIT_RANK)
        return sequence_to_json(value);
    if (value->kind == PICKLE_DICT && !value->items.count)
        return json_object();
    if (value->kind != PICKLE_OBJECT)
        return scalar_to_json(value);
    const List *arguments = &pickle_item(value, OBJECT_ARGUMENTS, PICKLE_TUPLE)->items;
    json_t *data = arguments->count == 1 ? scalar_to_json(arguments->items[0]) : json_null();
    return json_pack("{so so}", "_type", name_to_json(value->global->name), "_data", data);
}

/* Any other function might return a tensor that changes the values. */
static bool is_setting(const PickleValue *value)
{
    if (value->kind != PICKLE_OBJECT)
        return true;
    const char *name = value->global->name;
    return text_starts_with(name, "torchao.") || !strcmp(name, "torch.device") ||
           !strcmp(name, "torch.serialization._get_layout");
}

static bool add_part(const PytorchReader *reader, const char *name, const char *key, PickleValue *tensor, json_t *entry)
{
    tensor->marks |= MARK_SHOWN;
    Array *array = pytorch_add_tensor(reader, name, tensor);
    if (!array)
        return false;
    array->is_attribute = true;
    return json_push(json_object_get(entry, "_tensor_data_names"), json_string(key), reader->err);
}

static json_t *describe(Description *description, const char *name, const Subclass *subclass);

// NOLINTNEXTLINE(misc-no-recursion)
static bool add_attribute(Description *description, const char *owner, const char *key, PickleValue *value,
                          json_t *entry)
{
    const PytorchReader *reader = description->reader;
    Error *err = reader->err;
    AUTO_ARENA Arena scratch = arena_within(reader->scratch);
    const char *name = arena_printf(&scratch, err, "%s:%s", owner, key);
    if (!name)
        return false;
    json_t *settings = json_object_get(entry, "_data");
    if (json_object_get(settings, key) || store_find(reader->store, name, ""))
        return fail(err, "tensor %s: it has the attribute %s twice", owner, key);

    PickleValue *tensor = value->kind == PICKLE_OBJECT ? state_dict_plain_tensor(value) : NULL;
    if (tensor)
        return add_part(reader, name, key, tensor, entry);
    Subclass inner;
    if (state_dict_find_subclass(value, &inner)) {
        description->wrapped++;
        if (description->wrapped > MAX_WRAPPED)
            return fail_as(err, ERROR_LIMIT, "tensor %s is past the limit of %d wrapped subclasses", name, MAX_WRAPPED);
        value->marks |= MARK_SHOWN;
        json_t *wrapped = describe(description, name, &inner);
        return wrapped && json_put(settings, key, wrapped, err);
    }
    if (!is_setting(value))
        return fail_as(err, ERROR_UNSUPPORTED,
                       "tensor %s: its attribute %s is made by %s, and qfs runs no code; expected a plain tensor, or a "
                       "value of torchao's",
                       owner, key, value->global->name);
    return json_put(settings, key, setting_to_json(value), err);
}

static bool set_aside(Description *description, const char *name, PickleValue *attributes)
{
    Arena *arena = description->reader->scratch;
    Error *err = description->reader->err;
    const StateEntry entry = {.name = arena_printf(arena, err, "%s", name), .value = attributes, .is_in_model = true};
    if (!entry.name)
        return false;
    return list_push(&description->state->rest, arena, arena_copy(arena, &entry, sizeof entry, err), err);
}

/* Returns a new reference. MAX_WRAPPED bounds the depth. */
static json_t *describe(Description *description, const char *name, // NOLINT(misc-no-recursion)
                        const Subclass *subclass)
{
    Error *err = description->reader->err;
    const List *items = &subclass->attributes->items;
    if (items->count / 2 > MAX_ATTRIBUTES)
        return as_null(fail_as(err, ERROR_LIMIT, "tensor %s is past the limit of %d attributes", name, MAX_ATTRIBUTES));
    Shape shape;
    if (!pytorch_read_sizes(subclass->shape, &shape, err))
        return fail_null_in(err, "tensor %s", name);
    AUTO_JSON json_t *entry = json_pack("{so so s{} s[]}", "_type", name_to_json(subclass->class_name), "_shape",
                                        shape_to_json(&shape), "_data", "_tensor_data_names");
    if (!entry)
        return as_null(fail_memory(err));
    for (size_t i = 0; i < items->count; i += 2) {
        const PickleValue *key = items->items[i];
        if (!is_word(key))
            return fail_null(err, "tensor %s: one of its attributes has no name", name);
        if (!add_attribute(description, name, key->text, items->items[i + 1], entry))
            return NULL;
    }
    return set_aside(description, name, subclass->attributes) ? json_incref(entry) : NULL;
}

bool pytorch_add_subclass(const PytorchReader *reader, const char *name, const Subclass *subclass, StateDict *state)
{
    Store *store = reader->store;
    Error *err = reader->err;
    if (!store->subclasses)
        store->subclasses = json_keep(reader->arena, json_object(), err);
    if (!store->subclasses)
        return false;
    if (json_member(store->subclasses, name))
        return fail(err, "tensor %s is a duplicate: another tensor has that name", name);

    const size_t arrays_before = store->arrays.count;
    Description description = {.reader = reader, .state = state};
    AUTO_JSON json_t *entry = describe(&description, name, subclass);
    if (!entry)
        return false;
    /* Only its arrays show the schemes that it is there. */
    if (store->arrays.count == arrays_before)
        return fail(err, "tensor %s is a %s without any tensor among its attributes", name, subclass->class_name);
    if (!json_charge(reader->arena, entry, err))
        return false;
    return json_put(store->subclasses, name, json_incref(entry), err);
}
