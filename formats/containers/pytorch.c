/* What torch.save writes: a zip file whose one folder has data.pkl, and each storage as data/KEY. */
#include "formats/containers/pytorch.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "formats/containers/pickle.h"
#include "formats/containers/zip.h"
#include "io/views/strided.h"

enum { OTHER, TENSOR, TENSOR_WITH_DTYPE, STORAGE, DTYPE };
enum { MAGIC_BYTES = 14, BYTES_PER_STEP = 16 };

// clang-format off
#define DTYPE_ONLY(name, type) {"torch", name, CALL_REFUSED, DTYPE, type}
#define TYPE(storage, name, type) {"torch", storage "Storage", CALL_REFUSED, STORAGE, type}, DTYPE_ONLY(name, type)
static const PickleGlobal globals[] = {
    {"collections", "OrderedDict", CALL_GIVES_DICT},
    {"torch._utils", "_rebuild_tensor_v2", CALL_RECORDED, TENSOR},
    {"torch._utils", "_rebuild_tensor_v3", CALL_RECORDED, TENSOR_WITH_DTYPE},
    {"torch._utils", "_rebuild_parameter", CALL_GIVES_FIRST},
    {"torch._utils", "_rebuild_parameter_with_state", CALL_GIVES_FIRST},
    {"torch", "Size", CALL_GIVES_FIRST},
    {"torch.storage", "UntypedStorage", CALL_REFUSED, STORAGE, TYPE_U8},
    TYPE("Double", "float64", TYPE_F64), TYPE("Float", "float32", TYPE_F32), TYPE("Half", "float16", TYPE_F16),
    TYPE("BFloat16", "bfloat16", TYPE_BF16), TYPE("Bool", "bool", TYPE_BOOL), TYPE("Long", "int64", TYPE_I64),
    TYPE("Int", "int32", TYPE_I32), TYPE("Short", "int16", TYPE_I16), TYPE("Char", "int8", TYPE_I8),
    TYPE("Byte", "uint8", TYPE_U8),
    DTYPE_ONLY("uint16", TYPE_U16), DTYPE_ONLY("uint32", TYPE_U32), DTYPE_ONLY("uint64", TYPE_U64),
    DTYPE_ONLY("float8_e4m3fn", TYPE_E4M3), DTYPE_ONLY("float8_e4m3fnuz", TYPE_E4M3FNUZ),
    DTYPE_ONLY("float8_e5m2", TYPE_E5M2), DTYPE_ONLY("float8_e5m2fnuz", TYPE_E5M2FNUZ),
    DTYPE_ONLY("float8_e8m0fnu", TYPE_E8M0),
    {0},
};
// clang-format on

/* What else such a name may hold. The first two are PyTorch's. */
static const struct {
    const char *start, *meaning;
} kinds[] = {
    {"PK\3\4"},
    {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
     "in the format of PyTorch before 1.6, which qfs does not read; load it and save it again"},
    {"\x80", "a bare Python pickle, and not what torch.save writes"},
    {"lmgg", "in GGML's format from before GGUF"},
    {"fmgg", "in GGML's format from before GGUF"},
    {"tjgg", "in GGML's format from before GGUF"},
    {"", "not a PyTorch file, which starts as a zip file does"},
};

static bool find_kind(const Source *source, size_t *kind, Error *err)
{
    char head[MAGIC_BYTES + 1] = "";
    const bool was_read = source_read(source, 0, head, min_u64(source->size, MAGIC_BYTES), err);
    for (*kind = 0; !text_starts_with(head, kinds[*kind].start);)
        ++*kind;
    return was_read;
}

bool pytorch_sniff(const Source *source, bool *is_pytorch, Error *err)
{
    size_t kind;
    const bool was_read = find_kind(source, &kind, err);
    *is_pytorch = kind < 2;
    return was_read;
}

typedef struct {
    Store *store;
    Zip zip;
    const char *root; /* with its slash */
    Arena *arena, *scratch;
    uint64_t steps;
    char name[LIMIT_NAME_BYTES + 1];
    Error *err;
} Reader;

static ZipEntry *entry_of(const Reader *reader, const char *name)
{
    return names_get_joined(&reader->zip.by_name, reader->root, name);
}

static bool find_type(const PickleValue *global, int meaning, ElementType *type)
{
    if (global && global->global->meaning == meaning)
        *type = (ElementType)global->global->detail;
    return global && global->global->meaning == meaning;
}

/* ("storage", class, key, device, count) */
static bool find_storage(Reader *reader, const PickleValue *id, ElementType *type, Span *span)
{
    const PickleValue *key = pickle_item(id, 2, PICKLE_STRING), *count = pickle_item(id, 4, PICKLE_INTEGER);
    if (!key || !count || !find_type(pickle_item(id, 1, PICKLE_GLOBAL), STORAGE, type))
        return fail(reader->err, "its first argument is not a storage");
    char name[64];
    snprintf(name, sizeof name, "data/%.50s", key->text);
    ZipEntry *entry = entry_of(reader, name);
    if (!entry)
        return fail(reader->err, "its storage, %s, is missing", name);
    if (!zip_locate(&reader->zip, entry, reader->err))
        return false;
    *span = entry->span;
    return size_mul((uint64_t)count->integer, element_traits[*type].bytes) == span->bytes ||
           fail(reader->err, "its storage has %" PRIu64 " bytes; expected %" PRId64 " of %s", span->bytes,
                count->integer, element_traits[*type].name);
}

static bool read_sizes(const PickleValue *tuple, Shape *sizes, Error *err)
{
    if (tuple && tuple->items.count > LIMIT_RANK)
        return fail_as(err, ERROR_LIMIT, "it has rank %zu, past the limit of %d", tuple->items.count, LIMIT_RANK);
    for (sizes->rank = 0; tuple && sizes->rank < tuple->items.count; sizes->rank++) {
        const PickleValue *size = pickle_item(tuple, sizes->rank, PICKLE_INTEGER);
        if (!size || size->integer < 0)
            break;
        sizes->dims[sizes->rank] = (uint64_t)size->integer;
    }
    return (tuple && sizes->rank == tuple->items.count) || fail(err, "its shape or strides are not a tuple of sizes");
}

static bool place(Array *array, Span storage, uint64_t offset, const Shape *strides, Arena *arena, Error *err)
{
    const uint64_t width = element_traits[array->type].bytes, elements = shape_elements(&array->shape);
    array->span = (Span){storage.source};
    if (elements > LIMIT_ELEMENTS)
        return fail_as(err, ERROR_LIMIT, "its shape %s is past the limit of %" PRIu64 " elements",
                       shape_text(&array->shape).text, LIMIT_ELEMENTS);
    if (!elements)
        return true;
    Stride axes[STRIDED_AXES] = {{0}};
    uint64_t extent = 1;
    for (unsigned i = 0; i < strides->rank; i++) {
        axes[i] = (Stride){array->shape.dims[i], strides->dims[i]};
        extent = size_add(extent, size_mul(axes[i].length - 1, axes[i].stride));
    }
    if (size_add(offset, extent) > storage.bytes / width)
        return fail(err, "with strides of %s, its shape %s reaches past its storage of %" PRIu64 " elements",
                    shape_text(strides).text, shape_text(&array->shape).text, storage.bytes / width);
    return (array->span = strided_units((Span){storage.source, storage.offset + offset * width, extent * width}, width,
                                        axes, arena, err))
        .source;
}

/* (storage, offset, shape, strides, requires_grad, hooks[, dtype][, flags]) */
static bool describe(Reader *reader, const PickleValue *call, Array *array)
{
    Error *err = reader->err;
    const bool has_dtype = call->global->meaning == TENSOR_WITH_DTYPE;
    const PickleValue *offset = pickle_item(call, 1, PICKLE_INTEGER),
                      *flags = call->items.count > 6U + has_dtype ? call->items.items[6 + has_dtype] : NULL;
    Span storage;
    Shape strides;
    if (!find_storage(reader, pickle_item(call, 0, PICKLE_PERSISTENT), &array->type, &storage) ||
        !read_sizes(pickle_item(call, 2, PICKLE_TUPLE), &array->shape, err) ||
        !read_sizes(pickle_item(call, 3, PICKLE_TUPLE), &strides, err))
        return false;
    if (!offset || offset->integer < 0 || strides.rank != array->shape.rank ||
        (has_dtype && !find_type(pickle_item(call, 6, PICKLE_GLOBAL), DTYPE, &array->type)))
        return fail(err, "its offset, strides or dtype are not a tensor's");
    if (flags && flags->kind != PICKLE_NONE && (flags->kind != PICKLE_DICT || flags->items.count))
        return fail_as(err, ERROR_UNSUPPORTED, "it has flags, such as neg or conj, which change its values");
    return place(array, storage, (uint64_t)offset->integer, &strides, reader->arena, err);
}

static bool add_tensor(Reader *reader, const PickleValue *call)
{
    Array *array = arena_new(reader->arena, Array, reader->err);
    if (!array || !(array->name = arena_printf(reader->arena, reader->err, "%s", reader->name)))
        return false;
    if (!describe(reader, call, array))
        return !reader->err->names_file && fail_in(reader->err, "tensor %s", array->name);
    return store_add(reader->store, array, reader->arena, reader->err);
}

/* Gives each key as text after a letter for its kind, and "" for one that cannot be part of a name. */
static const char *key_of(Reader *reader, const PickleValue *key, Arena *arena)
{
    reader->steps += 1 + (key->kind == PICKLE_STRING ? strlen(key->text) / BYTES_PER_STEP : 0);
    if (reader->steps > LIMIT_PICKLE_STEPS)
        return as_null(fail_as(reader->err, ERROR_LIMIT, "its dicts are past the limit of %" PRIu64 " keys visited",
                               LIMIT_PICKLE_STEPS));
    return key->kind == PICKLE_STRING    ? arena_printf(arena, reader->err, "s%s", key->text)
           : key->kind == PICKLE_INTEGER ? arena_printf(arena, reader->err, "i%" PRId64, key->integer)
                                         : "";
}

/* Of repeated keys, the last counts. The name so far has `length` bytes. */
static bool add_dict(Reader *reader, const PickleValue *dict, size_t length,
                     unsigned depth) // NOLINT(misc-no-recursion)
{
    if (depth > LIMIT_NESTING)
        return fail_as(reader->err, ERROR_LIMIT, "its dicts are past the limit of %d deep, or contain themselves",
                       LIMIT_NESTING);
    AUTO_ARENA Arena scratch = arena_within(reader->scratch);
    NameTable latest = {0};
    List keys = {0};
    for (size_t i = 0; i < dict->items.count; i += 2) {
        const char *key = key_of(reader, dict->items.items[i], &scratch);
        if (!list_push(&keys, &scratch, key, reader->err) ||
            !names_put(&latest, &scratch, key, (void *)&dict->items.items[i + 1], reader->err))
            return false;
    }
    for (size_t i = 0; i < keys.count; i++) {
        const char *key = keys.items[i];
        const PickleValue *value = dict->items.items[2 * i + 1];
        if (!*key && value->kind == PICKLE_CALL)
            return fail(reader->err, "a tensor has a key that is neither a string nor an integer");
        if (!*key || names_get(&latest, key) != &dict->items.items[2 * i + 1] ||
            (value->kind != PICKLE_CALL && value->kind != PICKLE_DICT))
            continue;
        const size_t end = length + (size_t)snprintf(reader->name + length, sizeof reader->name - length, "%s%s",
                                                     depth ? "." : "", key + 1);
        if (end > LIMIT_NAME_BYTES)
            return fail_as(reader->err, ERROR_LIMIT, "a name is past the limit of %d bytes", LIMIT_NAME_BYTES);
        if (!(value->kind == PICKLE_CALL ? add_tensor(reader, value) : add_dict(reader, value, end, depth + 1)))
            return false;
    }
    return true;
}

/* A training checkpoint has it under one of these keys, beside the optimizer's state. */
static const PickleValue *find_model(const PickleValue *root)
{
    static const char *const keys[] = {"state_dict", "model_state_dict", "model", "module"};
    for (size_t k = 0; k < COUNT_OF(keys); k++) {
        for (size_t i = root->items.count; i; i -= 2) {
            const PickleValue *key = pickle_item(root, i - 2, PICKLE_STRING),
                              *value = pickle_item(root, i - 1, PICKLE_DICT);
            if (key && value && !strcmp(key->text, keys[k]))
                return value;
        }
    }
    return root;
}

static bool check_byte_order(const Reader *reader)
{
    ZipEntry *entry = entry_of(reader, "byteorder");
    char order[8] = "";
    return !entry || (zip_locate(&reader->zip, entry, reader->err) &&
                      span_read(entry->span, 0, order, min_u64(entry->bytes, sizeof order - 1), reader->err) &&
                      (!strcmp(order, "little") ||
                       fail_as(reader->err, ERROR_UNSUPPORTED, "its byte order is \"%s\"; expected little", order)));
}

static bool add_archive(Reader *reader)
{
    Error *err = reader->err;
    const char *first = reader->zip.entries.count ? ((const ZipEntry *)reader->zip.entries.items[0])->name : "";
    if (!(reader->root = arena_printf(reader->scratch, err, "%.*s/", (int)strcspn(first, "/"), first)))
        return false;
    ZipEntry *pickle = entry_of(reader, "data.pkl");
    if (!pickle || entry_of(reader, "constants.pkl"))
        return fail_as(err, ERROR_UNSUPPORTED, "it is %s; expected what torch.save writes",
                       pickle                          ? "TorchScript, which is a program"
                       : text_ends_with(first, ".npy") ? "numpy's .npz"
                                                       : "a zip file without a data.pkl");
    const PickleValue *root = check_byte_order(reader) && zip_locate(&reader->zip, pickle, err)
                                  ? pickle_parse(pickle->span, globals, reader->scratch, err)
                                  : NULL;
    const size_t before = reader->store->arrays.count;
    return root && (root->kind != PICKLE_DICT || add_dict(reader, find_model(root), 0, 0)) &&
           (reader->store->arrays.count > before ||
            fail_as(err, ERROR_UNSUPPORTED, "its pickle is not a dict with tensors; expected a state dict"));
}

bool pytorch_add_file(Store *store, const Source *source, Arena *arena, Error *err)
{
    size_t kind;
    if (!find_kind(source, &kind, err))
        return false;
    if (kinds[kind].meaning)
        return fail_file(err, ERROR_UNSUPPORTED, "%s: this is %s", source->path, kinds[kind].meaning);
    AUTO_ARENA Arena scratch = arena_within(arena);
    Reader reader = {store, .arena = arena, .scratch = &scratch, .err = err};
    return (zip_read_directory(&reader.zip, source, &scratch, err) && add_archive(&reader)) ||
           (!err->names_file && fail_in_file(err, "%s", source->path));
}
