#include "lib/shards.h"

#include <stdio.h>
#include <string.h>

#include "base/limits.h"
#include "base/scope.h"
#include "base/text.h"
#include "lib/listing.h"
#include "tensor/plain.h"

enum {
    SHARD_HEADER_BYTES = 8 << 20, /* far below what readers accept, and small enough to build in memory */
    HEADER_ALIGNMENT = 4096,
    LENGTH_BYTES = 8,
    USUAL_ENTRY_BYTES = 128, /* what a tensor takes in a header, besides its name */
};

typedef struct {
    List *files;
    Arena *arena;
    const Checkpoint *checkpoint;
    const ShardFormat *format;
    Extents *extents;
    json_t *weight_map;
    uint64_t total_bytes;
} Writer;

/* A tensor that was only moved still has its stored values, and one that was computed may need f32. */
static ElementType type_as_stored(const Tensor *tensor, ElementType usual)
{
    if (tensor_array(tensor))
        return tensor_array(tensor)->type;
    const ElementType stored = tensor_stored_float_type(tensor);
    if (stored == TYPE_UNKNOWN)
        return usual;
    return tensor->is_recomputed || stored == TYPE_F64 ? TYPE_F32 : stored;
}

static ElementType lossless_type(const Tensor *tensor, ElementType usual)
{
    const Array *array = tensor_array(tensor);
    /* Of the 8-bit floats, only this one has values that a 16-bit one lacks. */
    if (array && array->type == TYPE_E8M0 && usual == TYPE_F16)
        return TYPE_BF16;
    const ElementType stored = tensor_stored_float_type(tensor);
    if (stored == TYPE_F64)
        return tensor_exact_type(tensor);
    return stored == TYPE_UNKNOWN || usual == TYPE_F32 ? usual : stored;
}

static ElementType type_of(const Writer *writer, const Tensor *tensor)
{
    const ElementType usual = tensor_type_in_view(tensor, writer->format->type);
    switch (writer->format->plain) {
    case PLAIN_AS_STORED:
        return type_as_stored(tensor, usual);
    case PLAIN_LOSSLESS:
        return lossless_type(tensor, usual);
    default:
        return usual;
    }
}

static uint64_t dense_bytes(const Writer *writer, const Tensor *tensor)
{
    return shape_elements(&tensor->shape) * element_traits[type_of(writer, tensor)].bytes;
}

/* Returns where the shard that begins at `first` ends. A tensor is never split. */
static size_t shard_end(const Writer *writer, const List *tensors, size_t first)
{
    const uint64_t most = writer->format->shard_bytes;
    uint64_t data = 0;
    uint64_t header = 0;
    size_t end = first;
    for (; end < tensors->count; end++) {
        const CheckpointTensor *entry = tensors->items[end];
        data += dense_bytes(writer, entry->tensor);
        header += strlen(entry->name) + USUAL_ENTRY_BYTES;
        if (end > first && most != SINGLE_FILE && (data > most || header > SHARD_HEADER_BYTES))
            break;
    }
    return end;
}

/* safetensors takes only valid text, and reserves one name. */
static const char *key_for(const Writer *writer, const char *name, Error *err)
{
    const bool is_reserved = !strcmp(name, "__metadata__");
    if (text_is_valid(name) && !is_reserved)
        return name;
    const char *key;
    unsigned attempt = is_reserved ? 1 : 0; /* Attempt 0 would give the reserved name back. */
    do
        key = listing_file_name(name, attempt++, writer->arena, err);
    while (key && (names_get(&writer->checkpoint->by_name, key) || json_object_get(writer->weight_map, key)));
    return key;
}

/* Writes the only member of an object, after the separator. It takes the reference. */
static bool write_member(FILE *out, char separator, json_t *object, Error *err)
{
    AUTO_JSON json_t *owned = object;
    if (!owned)
        return fail_memory(err);
    AUTO_FREE char *text = json_write(owned, 0, err);
    if (!text)
        return false;
    return fprintf(out, "%c%.*s", separator, (int)strlen(text) - 2, text + 1) >= 0 || fail_memory(err);
}

static json_t *make_metadata(const Writer *writer)
{
    AUTO_JSON json_t *metadata = json_pack("{ss}", "format", "pt");
    json_t *more = writer->checkpoint->metadata;
    const bool is_first_shard = !writer->extents->bytes;
    if (more && is_first_shard && json_object_update_missing(metadata, more))
        return NULL;
    return json_pack("{sO}", "__metadata__", metadata);
}

/* The header is written one tensor at a time, since a tree of them all would take ten times the memory of the text. */
static bool write_header(Writer *writer, const List *tensors, json_t *file_name, FILE *out, Error *err)
{
    if (!write_member(out, '{', make_metadata(writer), err))
        return false;
    uint64_t end = 0;
    list_each (const CheckpointTensor, entry, tensors) {
        const char *key = key_for(writer, entry->name, err);
        if (!key || !json_put(writer->weight_map, key, json_incref(file_name), err))
            return false;
        const char *dtype = element_traits[type_of(writer, entry->tensor)].name;
        const uint64_t begin = end;
        end += dense_bytes(writer, entry->tensor);
        json_t *member =
            json_pack("{s{ss so s[II]}}", key, "dtype", dtype, "shape", shape_to_json(&entry->tensor->shape),
                      "data_offsets", (json_int_t)begin, (json_int_t)end);
        if (!write_member(out, ',', member, err))
            return false;
    }
    writer->total_bytes += end;
    return fputc('}', out) != EOF || fail_memory(err);
}

static bool add_header(Writer *writer, const List *tensors, json_t *file_name, Error *err)
{
    AUTO_FREE char *text = NULL;
    size_t text_bytes;
    FILE *out = open_memstream(&text, &text_bytes);
    if (!out)
        return fail_memory(err);
    const bool is_written = write_header(writer, tensors, file_name, out, err);
    const bool is_closed = !fclose(out) && text;
    if (!is_written)
        return false;
    if (!is_closed)
        return fail_memory(err);

    const uint64_t size = round_up(LENGTH_BYTES + text_bytes, HEADER_ALIGNMENT);
    const uint64_t length = size - LENGTH_BYTES;
    if (length > LIMIT_JSON_BYTES)
        return fail_as(err, ERROR_LIMIT,
                       "a header for %zu tensors has %" PRIu64 " bytes, past safetensors' limit of %" PRIu64,
                       tensors->count, length, LIMIT_JSON_BYTES);
    char *bytes = arena_array(writer->arena, size, 1, err);
    if (!bytes)
        return false;
    memset(bytes, ' ', size);
    memcpy(bytes, &length, LENGTH_BYTES);
    memcpy(bytes + LENGTH_BYTES, text, text_bytes);
    return extents_add_literal(writer->extents, bytes, size, writer->arena, err);
}

static bool add_shard(Writer *writer, const char *name, const List *members, Error *err)
{
    /* The widest elements go first, which aligns every tensor without padding. */
    AUTO_ARENA Arena scratch = {0};
    List ordered = {0};
    for (unsigned width = 8; width; width /= 2) {
        list_each (const CheckpointTensor, entry, members) {
            if (element_traits[type_of(writer, entry->tensor)].bytes == width &&
                !list_push(&ordered, &scratch, entry, err))
                return false;
        }
    }
    const uint64_t start = writer->extents->bytes;
    AUTO_JSON json_t *file_name = json_string(name);
    if (!name || !add_header(writer, &ordered, file_name, err))
        return false;
    list_each (const CheckpointTensor, entry, &ordered) {
        if (!extents_add_tensor(writer->extents, entry->tensor, type_of(writer, entry->tensor), writer->arena, err))
            return false;
    }
    const NamedFile shard = {.name = name, .is_weights = true, .file = extents_since(writer->extents, start)};
    return named_files_add(writer->files, &shard, writer->arena, err);
}

static bool add_index(const Writer *writer, Error *err)
{
    Arena *arena = writer->arena;
    AUTO_JSON json_t *index = json_pack("{s{sI} sO}", "metadata", "total_size", (json_int_t)writer->total_bytes,
                                        "weight_map", writer->weight_map);
    const char *name = arena_printf(arena, err, "%s.safetensors.index.json", writer->checkpoint->weights_stem);
    NamedFile named = {.name = name, .is_weights = true};
    return file_from_text(&named.file, json_write(index, 2, err), arena, err) &&
           named_files_add(writer->files, &named, arena, err);
}

static int compare_names(const void *a, const void *b)
{
    return text_compare_natural(((const CheckpointTensor *)a)->name, ((const CheckpointTensor *)b)->name);
}

bool shards_add(List *files, const Checkpoint *checkpoint, const ShardFormat *format, Arena *arena, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    Writer writer = {
        .files = files,
        .arena = arena,
        .checkpoint = checkpoint,
        .format = format,
        .extents = arena_new(arena, Extents, err),
        .weight_map = json_keep(&scratch, json_object(), err),
    };
    List tensors = {0};
    list_each (const CheckpointTensor, entry, &checkpoint->tensors) {
        if (!list_push(&tensors, &scratch, entry, err))
            return false;
    }
    if (!writer.extents || !writer.weight_map)
        return false;
    list_sort(&tensors, compare_names);

    unsigned shards = 0;
    for (size_t first = 0; first < tensors.count; first = shard_end(&writer, &tensors, first))
        shards++;
    for (size_t first = 0, number = 1; number <= shards; number++) {
        const List members = {.items = tensors.items + first, .count = shard_end(&writer, &tensors, first) - first};
        const char *name = shards == 1 ? arena_printf(arena, err, "%s.safetensors", checkpoint->weights_stem)
                                       : arena_printf(arena, err, "%s-%05zu-of-%05u.safetensors",
                                                      checkpoint->weights_stem, number, shards);
        if (!add_shard(&writer, name, &members, err))
            return false;
        first += members.count;
    }
    return format->shard_bytes == SINGLE_FILE || add_index(&writer, err);
}
