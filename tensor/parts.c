#include "tensor/parts.h"

#include <string.h>

#include "base/text.h"
#include "tensor/plain.h"

bool parts_add_named(List *parts, const Array *array, const char *name, Arena *arena, Error *err)
{
    if (!array->span.source)
        return true;
    Array named = *array;
    named.name = name;
    return list_push(parts, arena, arena_copy(arena, &named, sizeof named, err), err);
}

/* Cuts the name at each '.' or '_', from the right, until the stem or its ".weight" is one of the owners. */
static Tensor *find_owner(const NameTable *owners, const char *name)
{
    char stem[LIMIT_NAME_BYTES + 1];
    size_t length = strnlen(name, LIMIT_NAME_BYTES);
    memcpy(stem, name, length);
    for (; length; length--) {
        if (name[length] && name[length] != '.' && name[length] != '_')
            continue;
        stem[length] = 0;
        Tensor *owner = names_get(owners, stem);
        if (!owner)
            owner = names_get_joined(owners, stem, ".weight");
        if (owner)
            return owner;
    }
    return NULL;
}

bool parts_assign_by_name(const NameTable *by_name, const List *tensors, const Store *store, Arena *arena, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    NameTable owners = {0};
    list_each (const Tensor, tensor, tensors) {
        if (!tensor->parts.count && !names_put(&owners, &scratch, tensor->name, tensor, err))
            return false;
    }
    list_each (const Array, array, &store->arrays) {
        const bool is_shown = names_get(by_name, array->name) && !names_get(&owners, array->name);
        if (!owners.count || !array->is_taken || array->is_made || is_shown)
            continue;
        Tensor *owner = find_owner(&owners, array->name);
        if (owner && !list_push(&owner->parts, arena, array, err))
            return false;
    }
    return true;
}

static Span largest_part(const Tensor *tensor)
{
    Span largest = {.source = tensor->source};
    list_each (const Array, part, &tensor->parts) {
        if (part->span.bytes > largest.bytes)
            largest = part->span;
    }
    return largest;
}

int parts_compare_places(const Tensor *a, const Tensor *b)
{
    const Span left = largest_part(a);
    const Span right = largest_part(b);
    const int order = text_compare_natural(left.source->path, right.source->path);
    if (order)
        return order;
    if (span_file_offset(left) == span_file_offset(right))
        return 0;
    return span_file_offset(left) < span_file_offset(right) ? -1 : 1;
}

const char *parts_main_file(const Tensor *tensor)
{
    return largest_part(tensor).source->path;
}

/* Returns the length of the dotted words that all the names begin with, including the last dot. */
static size_t common_words(const List *parts)
{
    const char *first = ((const Array *)parts->items[0])->name;
    size_t length = strlen(first);
    list_each (const Array, part, parts) {
        while (length && (first[length - 1] != '.' || strncmp(first, part->name, length)))
            length--;
    }
    return length;
}

/* Shows an array of an unknown type as rows of bytes, or as one row if its bytes do not divide evenly. */
static Array as_bytes(Array array)
{
    if (!array.shape.rank)
        array.shape = SHAPE(1);
    array.shape.dims[array.shape.rank - 1] = 1;
    const uint64_t rows = shape_elements(&array.shape);
    array.shape.dims[array.shape.rank - 1] = rows ? array.span.bytes / rows : 0;
    if (shape_elements(&array.shape) != array.span.bytes)
        array.shape = SHAPE(array.span.bytes);
    array.type = TYPE_U8;
    return array;
}

/* Maps the last word of each part's name to that part, or to the tensor if several parts end in that word. */
static bool index_last_words(const Tensor *tensor, NameTable *owners, Arena *arena, Error *err)
{
    list_each (const Array, part, &tensor->parts) {
        const char *word = text_after_last(part->name, '.');
        const void *owner = names_get(owners, word) ? (const void *)tensor : (const void *)part;
        if (!names_put(owners, arena, word, owner, err))
            return false;
    }
    return true;
}

/* `common` is the length of the words that all the parts' names begin with. */
static const char *short_name(const Array *part, const NameTable *owners, const NameTable *taken, size_t common)
{
    if (part->ggml_type && !names_get(taken, "blocks"))
        return "blocks";
    const char *word = text_after_last(part->name, '.');
    /* The word "weight" alone would mislead: "centroids.weight" is not the weight. */
    if (names_get(owners, word) == part && strcmp(word, "weight"))
        return word;
    return part->name + common;
}

bool parts_show(const Tensor *tensor, List *shown, Arena *arena, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    NameTable owners = {0};
    NameTable taken = {0};
    if (!index_last_words(tensor, &owners, &scratch, err))
        return false;
    const size_t common = tensor->parts.count ? common_words(&tensor->parts) : 0;
    list_each (const Array, part, &tensor->parts) {
        const ShownPart described = {
            .name = short_name(part, &owners, &taken, common),
            .array = part->type == TYPE_UNKNOWN ? as_bytes(*part) : *part,
        };
        if (names_get(&taken, described.name))
            continue;
        if (!names_put(&taken, &scratch, described.name, part, err))
            return false;
        if (!list_push(shown, arena, arena_copy(arena, &described, sizeof described, err), err))
            return false;
    }
    return true;
}

const Tensor *parts_as_tensor(const ShownPart *part, Arena *arena, Error *err)
{
    Array *array = arena_copy(arena, &part->array, sizeof *array, err);
    if (!array)
        return NULL;
    if (!element_traits[array->type].numpy_name)
        array->type = element_traits[array->type].bytes == 2 ? TYPE_U16 : TYPE_U8;
    Tensor tensor = tensor_from_array(array);
    tensor.encoding = element_traits[part->array.type].encoding;
    return tensor_keep(&tensor, arena, err);
}
