#include "lib/own_metadata.h"

#include <fnmatch.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "formats/containers/gguf_metadata.h"
#include "formats/schemes/schemes.h"

enum { ENTRY_PUNCTUATION_BYTES = 6, GGUF_LENGTH_BYTES = 8 };

/* These entries are true only of the source's bytes. The patterns are fnmatch()'s, and NULL matches anything. */
static const struct {
    const char *format, *key, *value;
} stale_entries[] = {
    /* The writer sets this one. */
    {.key = "format"},
    /* A reader would take the dense layers for quantized ones. Each scheme's `header_key` goes too. */
    {.key = "quantization_config"},
    {.format = "nunchaku", .key = "@(model_class|comfy_config)"},
    {.format = "torchao", .key = "tensor_names"},
    {.format = "torchao", .value = "{*\"_type\"*"},
    /* These are hashes of other bytes. */
    {.key = "@(modelspec.hash_sha256|sshs_model_hash|sshs_legacy_hash)"},
    /* These are for GGUF's readers, as are the keys that start with the architecture. */
    {.format = "gguf", .key = "@(general|tokenizer|quantize|split).*"},
};

typedef struct {
    const char *key;
    const char *value; /* NULL for a long string of GGUF, which is still in the file */
    Span span;         /* where that string is, including its length field */
    uint64_t bytes;
} MetadataEntry;

static bool matches(const char *pattern, const char *text)
{
    return !pattern || (text && !fnmatch(pattern, text, FNM_EXTMATCH));
}

static bool is_stale(const Model *model, const MetadataEntry *entry)
{
    for (size_t i = 0; i < COUNT_OF(stale_entries); i++) {
        if (matches(stale_entries[i].format, model->format) && matches(stale_entries[i].key, entry->key) &&
            matches(stale_entries[i].value, entry->value))
            return true;
    }
    for (const Scheme *const *scheme = schemes; *scheme; scheme++) {
        if ((*scheme)->header_key && !strcmp((*scheme)->header_key, entry->key))
            return true;
    }
    return false;
}

static bool offer(const Model *model, MetadataEntry entry, List *entries, Arena *arena, Error *err)
{
    if (is_stale(model, &entry))
        return true;
    entry.bytes = ENTRY_PUNCTUATION_BYTES + strlen(entry.key) + (entry.value ? strlen(entry.value) : entry.span.bytes);
    return list_push(entries, arena, arena_copy(arena, &entry, sizeof entry, err), err);
}

static bool is_of_architecture(const Model *model, const char *key)
{
    const char *architecture = json_string_value(json_member(model->metadata, "general.architecture"));
    return architecture && text_starts_with(key, architecture) && key[strlen(architecture)] == '.';
}

static bool list_gguf_strings(const Model *model, List *entries, Arena *arena, Error *err)
{
    const GgufMetadata *metadata = model->dialect_context;
    list_each (const GgufValue, value, &metadata->strings) {
        const MetadataEntry entry = {
            .key = value->key,
            .value = json_string_value(json_member(metadata->shown, value->key)),
            .span = value->span,
        };
        if (!is_of_architecture(model, entry.key) && !offer(model, entry, entries, arena, err))
            return false;
    }
    return true;
}

static bool list_strings(const Model *model, List *entries, Arena *arena, Error *err)
{
    if (model->dialect == DIALECT_GGUF)
        return list_gguf_strings(model, entries, arena, err);
    const char *key;
    const json_t *value;
    json_object_foreach (model->metadata, key, value) {
        const MetadataEntry entry = {.key = key, .value = json_string_value(value)};
        if (json_is_text(value) && !offer(model, entry, entries, arena, err))
            return false;
    }
    return true;
}

static int compare_sizes(const void *a, const void *b)
{
    const MetadataEntry *left = a;
    const MetadataEntry *right = b;
    if (left->bytes != right->bytes)
        return left->bytes < right->bytes ? -1 : 1;
    return strcmp(left->key, right->key);
}

bool own_metadata_choose(const Model *model, OwnMetadata *chosen, Arena *arena, Error *err)
{
    List *entries = &chosen->entries;
    if (!list_strings(model, entries, arena, err))
        return false;

    /* The smallest come first, so that a thumbnail or a training log cannot crowd out a config. */
    list_sort(entries, compare_sizes);
    size_t kept = 0;
    list_each (const MetadataEntry, entry, entries) {
        if (chosen->bytes + entry->bytes > LIMIT_PASSED_METADATA_BYTES)
            break;
        chosen->bytes += entry->bytes;
        kept++;
    }
    if (kept == entries->count)
        return true;

    const MetadataEntry *largest = entries->items[entries->count - 1];
    chosen->omission = arena_printf(arena, err,
                                    "the metadata is past the limit of %" PRIu64
                                    " bytes, so a dense file lacks %zu of its entries; the largest is %s",
                                    LIMIT_PASSED_METADATA_BYTES, entries->count - kept, largest->key);
    entries->count = kept;
    return chosen->omission != NULL;
}

static const char *read_value(const MetadataEntry *entry, Arena *arena, Error *err)
{
    if (entry->value)
        return entry->value;
    AUTO_CURSOR Cursor cursor = {.span = entry->span, .err = err};
    return gguf_read_text(&cursor, entry->key, entry->span.bytes - GGUF_LENGTH_BYTES, arena);
}

json_t *own_metadata_read(const OwnMetadata *chosen, Arena *arena, Error *err)
{
    json_t *object = json_keep(arena, json_object(), err);
    if (!object)
        return NULL;
    list_each (const MetadataEntry, entry, &chosen->entries) {
        AUTO_ARENA Arena scratch = {0};
        const char *key = text_made_valid(&scratch, entry->key, err);
        const char *value = text_made_valid(&scratch, read_value(entry, &scratch, err), err);
        if (!key || !value || !json_put(object, key, json_string(value), err))
            return NULL;
    }
    return object;
}
