/* What torch.save writes: a zip file whose one folder has data.pkl, and each storage as data/KEY. */
#include "formats/containers/pytorch.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "formats/containers/state_dict.h"
#include "formats/containers/zip.h"
#include "io/views/strided.h"

enum { MAGIC_BYTES = 14 };

// clang-format off
#define DTYPE_ONLY(dtype, type) {"torch." dtype, .meaning = GLOBAL_DTYPE, .detail = (type)}
#define STORAGE_ONLY(storage, type) {"torch." storage "Storage", .meaning = GLOBAL_STORAGE, .detail = (type)}
#define TYPE(storage, dtype, type) STORAGE_ONLY(storage, type), DTYPE_ONLY(dtype, type)
static const PickleGlobal globals[] = {
    {"collections.OrderedDict", .call = CALL_GIVES_DICT},
    {"collections.defaultdict", .call = CALL_GIVES_DICT},
    {"torch.Size", .call = CALL_GIVES_ITSELF},
    {"torch._utils._rebuild_tensor_v2", .meaning = GLOBAL_TENSOR},
    {"torch._utils._rebuild_tensor_v3", .meaning = GLOBAL_TENSOR_WITH_DTYPE},
    {"torch._utils._rebuild_parameter", .meaning = GLOBAL_PARAMETER},
    {"torch._utils._rebuild_parameter_with_state", .meaning = GLOBAL_PARAMETER},
    STORAGE_ONLY("storage.Untyped", TYPE_U8),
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
    Error *err;
} Reader;

static ZipEntry *entry_of(const Reader *reader, const char *name)
{
    return names_get_joined(&reader->zip.by_name, reader->root, name);
}

static bool find_type(const PickleValue *global, int meaning, ElementType *type, Error *err)
{
    if (!global)
        return fail(err, "its arguments are not a tensor's");
    if (global->global->meaning != meaning)
        return fail_as(err, ERROR_UNSUPPORTED, "qfs does not know its type, %s", global->global->name);
    *type = (ElementType)global->global->detail;
    return true;
}

/* ("storage", class, key, device, count) */
static bool find_storage(Reader *reader, const PickleValue *id, ElementType *type, Span *span)
{
    const PickleValue *key = pickle_item(id, 2, PICKLE_STRING), *count = pickle_item(id, 4, PICKLE_INTEGER);
    if (!key || !count)
        return fail(reader->err, "its first argument is not a storage");
    if (!find_type(pickle_item(id, 1, PICKLE_GLOBAL), GLOBAL_STORAGE, type, reader->err))
        return false;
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
    const PickleValue *arguments = pickle_item(call, OBJECT_ARGUMENTS, PICKLE_TUPLE);
    Span storage;
    Shape strides;
    if (!find_storage(reader, pickle_item(arguments, 0, PICKLE_PERSISTENT), &array->type, &storage) ||
        !read_sizes(pickle_item(arguments, 2, PICKLE_TUPLE), &array->shape, err) ||
        !read_sizes(pickle_item(arguments, 3, PICKLE_TUPLE), &strides, err))
        return false;
    const PickleValue *offset = pickle_item(arguments, 1, PICKLE_INTEGER);
    if (!offset || offset->integer < 0 || strides.rank != array->shape.rank)
        return fail(err, "its offset or strides are not a tensor's");
    const bool has_dtype = call->global->meaning == GLOBAL_TENSOR_WITH_DTYPE;
    if (has_dtype && !find_type(pickle_item(arguments, 6, PICKLE_GLOBAL), GLOBAL_DTYPE, &array->type, err))
        return false;
    const size_t flags_at = has_dtype ? 7 : 6;
    const PickleValue *flags = arguments->items.count > flags_at ? arguments->items.items[flags_at] : NULL;
    if (flags && flags->kind != PICKLE_NONE && (flags->kind != PICKLE_DICT || flags->items.count))
        return fail_as(err, ERROR_UNSUPPORTED, "it has flags, such as neg or conj, which change its values");
    return place(array, storage, (uint64_t)offset->integer, &strides, reader->arena, err);
}

static bool add_tensor(Reader *reader, const StateEntry *entry)
{
    Array *array = arena_new(reader->arena, Array, reader->err);
    if (!array)
        return false;
    array->name = arena_printf(reader->arena, reader->err, "%s", entry->name);
    if (!array->name)
        return false;
    if (!describe(reader, entry->value, array))
        return !reader->err->names_file && fail_in(reader->err, "tensor %s", array->name);
    return store_add(reader->store, array, reader->arena, reader->err);
}

static bool add_pickle(Reader *reader, Span pickle)
{
    Error *err = reader->err;
    StateDict state = {0};
    PickleValue *root = pickle_parse(pickle, globals, reader->scratch, err);
    if (!root || !state_dict_read(&state, root, reader->scratch, err))
        return false;
    if (!pytorch_find_omissions(&state, reader->zip.source->path, &reader->store->omissions, reader->arena, err))
        return false;
    if (!state.tensors.count)
        return fail_as(err, ERROR_UNSUPPORTED, "its pickle is not a dict with tensors; expected a state dict");
    list_each (const StateEntry, entry, &state.tensors) {
        if (!add_tensor(reader, entry))
            return false;
    }
    return true;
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
    if (!check_byte_order(reader) || !zip_locate(&reader->zip, pickle, err))
        return false;
    return add_pickle(reader, pickle->span) &&
           zip_add_checksums(&reader->zip, &reader->store->checksums, reader->arena, err);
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
