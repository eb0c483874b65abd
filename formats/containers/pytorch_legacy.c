/* The file has, one after another:
 *
 *   a pickle each  a magic number; the version; a dict about the machine; what was saved; a list of storages' keys
 *   for each key   a u64 count of elements, and their bytes
 *
 * No length is stored for a pickle. Only the fourth says how wide a storage's elements are. */
#include "formats/containers/pytorch_legacy.h"

#include "formats/containers/state_dict.h"

enum { VERSION = 1001 };
enum { PART_MAGIC, PART_VERSION, PART_MACHINE, PART_SAVED, PART_KEYS, PICKLES };

typedef struct {
    StorageId id;
    Span span; /* it has no source until the list of keys has placed it */
} LegacyStorage;

static bool find_storage(void *storages, const char *key, Span *span, Error *err)
{
    const LegacyStorage *storage = names_get(storages, key);
    if (!storage || !storage->span.source)
        return fail(err, "its storage, %.50s, is missing", key);
    *span = storage->span;
    return true;
}

static bool check_header(const Pickle pickles[PICKLES], Error *err)
{
    const PickleValue *version = pickles[PART_VERSION].root;
    if (version->kind != PICKLE_INTEGER)
        return fail(err, "its version is not a number; expected %d", VERSION);
    if (version->integer != VERSION)
        return fail_as(err, ERROR_UNSUPPORTED, "its version is %" PRId64 "; expected %d", version->integer, VERSION);
    const PickleValue *is_little = pickle_member(pickles[PART_MACHINE].root, "little_endian", PICKLE_BOOLEAN);
    if (!is_little || !is_little->integer)
        return fail_as(err, ERROR_UNSUPPORTED, "its \"little_endian\" is not true; expected a little-endian file");
    return true;
}

/* This goes over training state too, since its storages lie between the model's. */
static bool collect_storages(const PytorchReader *reader, const Pickle *saved, NameTable *storages)
{
    Error *err = reader->err;
    list_each (const PickleValue, id, &saved->persistent) {
        if (!state_dict_is_storage(id))
            continue;
        LegacyStorage storage = {0};
        if (!pytorch_read_storage_id(id, &storage.id, err))
            return fail_in(err, "one of its tensors");
        if (names_get(storages, storage.id.key))
            continue;
        const LegacyStorage *kept = arena_copy(reader->scratch, &storage, sizeof storage, err);
        if (!kept || !names_put(storages, reader->scratch, storage.id.key, kept, err))
            return false;
    }
    return true;
}

/* Takes the storage off the start of `rest`. */
static bool place_storage(LegacyStorage *storage, Span *rest, Error *err)
{
    const StorageId *id = &storage->id;
    uint64_t count;
    const uint64_t bytes = size_add(sizeof count, id->bytes);
    if (bytes > rest->bytes)
        return fail(err, "it is truncated: storage %.50s needs %" PRIu64 " bytes, but %" PRIu64 " are left", id->key,
                    bytes, rest->bytes);
    if (!span_read(*rest, 0, &count, sizeof count, err))
        return false;
    if (count != id->count)
        return fail(err, "storage %.50s has %" PRIu64 " elements; expected %" PRIu64 ", as the pickle says", id->key,
                    count, id->count);
    storage->span = (Span){.source = rest->source, .offset = rest->offset + sizeof count, .bytes = id->bytes};
    rest->offset += bytes;
    rest->bytes -= bytes;
    return true;
}

static bool place_storages(const PickleValue *keys, const NameTable *storages, Span *rest, Error *err)
{
    if (keys->kind != PICKLE_LIST)
        return fail(err, "its fifth pickle is not a list of storages");
    list_each (const PickleValue, key, &keys->items) {
        if (key->kind != PICKLE_STRING)
            return fail(err, "its fifth pickle is not a list of storages");
        LegacyStorage *storage = names_get(storages, key->text);
        if (!storage)
            return fail(err, "it lists storage %.50s, which no tensor uses, so its size is unknown", key->text);
        if (storage->span.source)
            return fail(err, "it lists storage %.50s twice", key->text);
        if (!place_storage(storage, rest, err))
            return false;
    }
    return true;
}

/* A program can call torch.save several times on one open file. */
static bool account_for_rest(const PytorchReader *reader, Span rest)
{
    if (!rest.bytes)
        return true;
    const char *omission = arena_printf(reader->arena, reader->err,
                                        "%s: qfs does not read the %" PRIu64 " bytes that follow its last storage",
                                        reader->source->path, rest.bytes);
    return list_push(&reader->store->omissions, reader->arena, omission, reader->err);
}

bool pytorch_legacy_read(PytorchReader *reader, Pickle *saved)
{
    Error *err = reader->err;
    Span rest = {.source = reader->source, .bytes = reader->source->size};
    Pickle pickles[PICKLES];
    for (Pickle *pickle = pickles; pickle < pickles + PICKLES; pickle++) {
        if (!pickle_parse(rest, pytorch_globals, pickle, reader->scratch, err))
            return false;
        rest.offset += pickle->bytes;
        rest.bytes -= pickle->bytes;
    }
    *saved = pickles[PART_SAVED];
    NameTable *storages = arena_new(reader->scratch, NameTable, err);
    if (!storages || !check_header(pickles, err))
        return false;
    if (!collect_storages(reader, saved, storages))
        return false;
    if (!place_storages(pickles[PART_KEYS].root, storages, &rest, err))
        return false;
    reader->find_storage = find_storage;
    reader->storages = storages;
    return account_for_rest(reader, rest);
}
