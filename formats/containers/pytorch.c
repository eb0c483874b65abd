/* What torch.save writes. Since PyTorch 1.6 that is a zip file whose one folder has data.pkl, and each storage as
 * data/KEY. */
#include "formats/containers/pytorch.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "formats/containers/pytorch_legacy.h"
#include "formats/containers/pytorch_subclass.h"
#include "formats/containers/zip.h"

/* The older format's first pickle has its magic number after the protocol, and from protocol 4 on after a frame. */
enum { HEAD_BYTES = 23 };
static const char legacy_magic[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

typedef struct {
    char bytes[HEAD_BYTES + 1];
} Head;

static bool read_head(const Source *source, Head *head, Error *err)
{
    *head = (Head){0};
    return source_read(source, 0, head->bytes, min_u64(source->size, HEAD_BYTES), err);
}

static bool is_zip(const Head *head)
{
    return text_starts_with(head->bytes, "PK\3\4");
}

static bool is_legacy(const Head *head)
{
    return text_starts_with(head->bytes, "\x80") && memmem(head->bytes, HEAD_BYTES, legacy_magic, strlen(legacy_magic));
}

/* Says what a file holds if it has the name of a PyTorch file and is none. */
static const char *describe_other(const Head *head)
{
    static const struct {
        const char *start, *meaning;
    } others[] = {
        {"\x80", "a bare Python pickle, and not what torch.save writes"},
        {"lmgg", "in GGML's format from before GGUF"},
        {"fmgg", "in GGML's format from before GGUF"},
        {"tjgg", "in GGML's format from before GGUF"},
        {"././@PaxHeader", "a tar file, as the first versions of PyTorch wrote; load it and save it again"},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (text_starts_with(head->bytes, others[i].start))
            return others[i].meaning;
    }
    return "not a PyTorch file, which starts as a zip file does, or with a pickle of its magic number";
}

bool pytorch_sniff(const Source *source, bool *is_pytorch, Error *err)
{
    Head head;
    const bool was_read = read_head(source, &head, err);
    *is_pytorch = is_zip(&head) || is_legacy(&head);
    return was_read;
}

static bool add_entry(const PytorchReader *reader, const StateEntry *entry, StateDict *state)
{
    Subclass subclass;
    if (state_dict_find_subclass(entry->value, &subclass))
        return pytorch_add_subclass(reader, entry->name, &subclass, state);
    return pytorch_add_tensor(reader, entry->name, entry->value);
}

static bool add_state_dict(const PytorchReader *reader, const Pickle *saved)
{
    Error *err = reader->err;
    StateDict state = {0};
    if (!state_dict_read(&state, saved->root, reader->scratch, err))
        return false;
    list_each (const StateEntry, entry, &state.tensors) {
        if (!add_entry(reader, entry, &state))
            return false;
    }
    if (!pytorch_find_omissions(&state, reader->source->path, &reader->store->omissions, reader->arena, err))
        return false;
    if (!state.tensors.count)
        return fail_as(err, ERROR_UNSUPPORTED, "its pickle is not a dict with tensors; expected a state dict");
    return true;
}

typedef struct {
    Zip zip;
    const char *root; /* with its slash */
} Archive;

static ZipEntry *entry_of(const Archive *archive, const char *name)
{
    return names_get_joined(&archive->zip.by_name, archive->root, name);
}

static bool find_storage(void *storages, const char *key, Span *span, Error *err)
{
    const Archive *archive = storages;
    char name[64];
    snprintf(name, sizeof name, "data/%.50s", key);
    ZipEntry *entry = entry_of(archive, name);
    if (!entry)
        return fail(err, "its storage, %s, is missing", name);
    if (!zip_locate(&archive->zip, entry, err))
        return false;
    *span = entry->span;
    return true;
}

static bool check_byte_order(const Archive *archive, Error *err)
{
    ZipEntry *entry = entry_of(archive, "byteorder");
    if (!entry)
        return true;
    char order[8] = "";
    if (!zip_locate(&archive->zip, entry, err))
        return false;
    if (!span_read(entry->span, 0, order, min_u64(entry->bytes, sizeof order - 1), err))
        return false;
    if (strcmp(order, "little"))
        return fail_as(err, ERROR_UNSUPPORTED, "its byte order is \"%s\"; expected little", order);
    return true;
}

static ZipEntry *find_pickle(Archive *archive, Arena *arena, Error *err)
{
    const List *entries = &archive->zip.entries;
    const char *first = entries->count ? ((const ZipEntry *)entries->items[0])->name : "";
    archive->root = arena_printf(arena, err, "%.*s/", (int)strcspn(first, "/"), first);
    if (!archive->root)
        return NULL;
    ZipEntry *pickle = entry_of(archive, "data.pkl");
    if (pickle && !entry_of(archive, "constants.pkl"))
        return zip_locate(&archive->zip, pickle, err) ? pickle : NULL;
    const char *kind = "a zip file without a data.pkl";
    if (pickle)
        kind = "TorchScript, which is a program";
    else if (text_ends_with(first, ".npy"))
        kind = "numpy's .npz";
    return as_null(fail_as(err, ERROR_UNSUPPORTED, "it is %s; expected what torch.save writes", kind));
}

static bool add_archive(PytorchReader reader)
{
    Error *err = reader.err;
    Archive archive = {0};
    if (!zip_read_directory(&archive.zip, reader.source, reader.scratch, err))
        return false;
    const ZipEntry *entry = find_pickle(&archive, reader.scratch, err);
    if (!entry || !check_byte_order(&archive, err))
        return false;
    Pickle saved;
    if (!pickle_parse(entry->span, pytorch_globals, &saved, reader.scratch, err))
        return false;
    reader.find_storage = find_storage;
    reader.storages = &archive;
    if (!add_state_dict(&reader, &saved))
        return false;
    return zip_add_checksums(&archive.zip, &reader.store->checksums, reader.arena, err);
}

static bool add_legacy(PytorchReader reader)
{
    Pickle saved;
    return pytorch_legacy_read(&reader, &saved) && add_state_dict(&reader, &saved);
}

bool pytorch_add_file(Store *store, const Source *source, Arena *arena, Error *err)
{
    Head head;
    if (!read_head(source, &head, err))
        return false;
    if (!is_zip(&head) && !is_legacy(&head))
        return fail_file(err, ERROR_UNSUPPORTED, "%s: this is %s", source->path, describe_other(&head));
    AUTO_ARENA Arena scratch = arena_within(arena);
    const PytorchReader reader = {.store = store, .source = source, .arena = arena, .scratch = &scratch, .err = err};
    const bool was_added = is_zip(&head) ? add_archive(reader) : add_legacy(reader);
    if (!was_added && !err->names_file)
        error_prefix_file(err, "%s", source->path);
    return was_added;
}
