#include "formats/containers/pytorch_tensor.h"

#include "formats/containers/state_dict.h"
#include "io/views/strided.h"

/* These are the places of the arguments in a call that rebuilds a tensor. The oldest files have only the first four.
 * Optional flags follow the hooks, or the dtype if the call has one. */
enum { ARG_STORAGE, ARG_OFFSET, ARG_SHAPE, ARG_STRIDES, ARG_REQUIRES_GRAD, ARG_HOOKS, ARG_DTYPE };
/* A storage's id starts with the word "storage". Before PyTorch 1.6, a sixth item could make it a view. */
enum { ID_CLASS = 1, ID_KEY, ID_DEVICE, ID_COUNT, ID_VIEW };

// clang-format off
#define DTYPE_ONLY(dtype, type) {.name = "torch." dtype, .meaning = GLOBAL_DTYPE, .detail = (type)}
#define STORAGE_ONLY(storage, type) {.name = "torch." storage "Storage", .meaning = GLOBAL_STORAGE, .detail = (type)}
#define TYPE(storage, dtype, type) STORAGE_ONLY(storage, type), DTYPE_ONLY(dtype, type)
const PickleGlobal pytorch_globals[] = {
    {.name = "collections.OrderedDict", .call = CALL_GIVES_DICT},
    {.name = "collections.defaultdict", .call = CALL_GIVES_DICT},
    {.name = "torch.Size", .call = CALL_GIVES_ITSELF},
    {.name = "torch._utils._rebuild_tensor", .meaning = GLOBAL_TENSOR},
    {.name = "torch._utils._rebuild_tensor_v2", .meaning = GLOBAL_TENSOR},
    {.name = "torch._utils._rebuild_tensor_v3", .meaning = GLOBAL_TENSOR_WITH_DTYPE},
    {.name = "torch._utils._rebuild_parameter", .meaning = GLOBAL_PARAMETER},
    {.name = "torch._utils._rebuild_parameter_with_state", .meaning = GLOBAL_PARAMETER},
    {.name = "torch._tensor._rebuild_from_type_v2", .meaning = GLOBAL_SUBCLASS},
    {.name = "torch._utils._rebuild_wrapper_subclass", .meaning = GLOBAL_WRAPPER},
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

static bool find_type(const PickleValue *global, int meaning, ElementType *type, Error *err)
{
    if (!global)
        return fail(err, "its arguments are not a tensor's");
    if (global->global->meaning != meaning)
        return fail_as(err, ERROR_UNSUPPORTED, "qfs does not know its type, %s", global->global->name);
    *type = (ElementType)global->global->detail;
    return true;
}

bool pytorch_read_storage_id(const PickleValue *id, StorageId *storage, Error *err)
{
    const PickleValue *key = pickle_item(id, ID_KEY, PICKLE_STRING);
    const PickleValue *count = pickle_item(id, ID_COUNT, PICKLE_INTEGER);
    if (!key || !count)
        return fail(err, "its first argument is not a storage");
    if (id->items.count > ID_VIEW && !pickle_item(id, ID_VIEW, PICKLE_NONE))
        return fail_as(err, ERROR_UNSUPPORTED, "it is a view of a storage; expected a whole one");
    *storage = (StorageId){.key = key->text, .count = (uint64_t)count->integer};
    if (!find_type(pickle_item(id, ID_CLASS, PICKLE_GLOBAL), GLOBAL_STORAGE, &storage->type, err))
        return false;
    storage->bytes = size_mul(storage->count, element_traits[storage->type].bytes);
    return true;
}

static bool find_storage(const PytorchReader *reader, const PickleValue *id, ElementType *type, Span *span)
{
    StorageId storage;
    if (!pytorch_read_storage_id(id, &storage, reader->err))
        return false;
    if (!reader->find_storage(reader->storages, storage.key, span, reader->err))
        return false;
    *type = storage.type;
    if (storage.bytes != span->bytes)
        return fail(reader->err, "its storage has %" PRIu64 " bytes; expected %" PRId64 " of %s", span->bytes,
                    (int64_t)storage.count, element_traits[*type].name);
    return true;
}

bool pytorch_read_sizes(const PickleValue *tuple, Shape *sizes, Error *err)
{
    static const char not_sizes[] = "its shape or strides are not a tuple of sizes";
    if (!tuple)
        return fail(err, "%s", not_sizes);
    if (tuple->items.count > LIMIT_RANK)
        return fail_as(err, ERROR_LIMIT, "it has rank %zu, past the limit of %d", tuple->items.count, LIMIT_RANK);
    for (sizes->rank = 0; sizes->rank < tuple->items.count; sizes->rank++) {
        const PickleValue *size = pickle_item(tuple, sizes->rank, PICKLE_INTEGER);
        if (!size || size->integer < 0)
            return fail(err, "%s", not_sizes);
        sizes->dims[sizes->rank] = (uint64_t)size->integer;
    }
    return true;
}

static bool place(Array *array, Span storage, uint64_t offset, const Shape *strides, Arena *arena, Error *err)
{
    const uint64_t width = element_traits[array->type].bytes;
    const uint64_t elements = shape_elements(&array->shape);
    array->span = (Span){.source = storage.source};
    if (elements > LIMIT_ELEMENTS)
        return fail_as(err, ERROR_LIMIT, "its shape %s is past the limit of %" PRIu64 " elements",
                       shape_text(&array->shape).text, LIMIT_ELEMENTS);
    if (!elements)
        return true;
    Stride axes[STRIDED_AXES] = {{0}};
    uint64_t extent = 1;
    for (unsigned i = 0; i < strides->rank; i++) {
        axes[i] = (Stride){.length = array->shape.dims[i], .stride = strides->dims[i]};
        extent = size_add(extent, size_mul(axes[i].length - 1, axes[i].stride));
    }
    if (size_add(offset, extent) > storage.bytes / width)
        return fail(err, "with strides of %s, its shape %s reaches past its storage of %" PRIu64 " elements",
                    shape_text(strides).text, shape_text(&array->shape).text, storage.bytes / width);
    const Span used = {.source = storage.source, .offset = storage.offset + offset * width, .bytes = extent * width};
    array->span = strided_units(used, width, axes, arena, err);
    return array->span.source != NULL;
}

static bool describe(const PytorchReader *reader, const PickleValue *call, Array *array)
{
    Error *err = reader->err;
    const PickleValue *arguments = pickle_item(call, OBJECT_ARGUMENTS, PICKLE_TUPLE);
    Span storage;
    Shape strides;
    if (!find_storage(reader, pickle_item(arguments, ARG_STORAGE, PICKLE_PERSISTENT), &array->type, &storage))
        return false;
    if (!pytorch_read_sizes(pickle_item(arguments, ARG_SHAPE, PICKLE_TUPLE), &array->shape, err))
        return false;
    if (!pytorch_read_sizes(pickle_item(arguments, ARG_STRIDES, PICKLE_TUPLE), &strides, err))
        return false;
    const PickleValue *offset = pickle_item(arguments, ARG_OFFSET, PICKLE_INTEGER);
    if (!offset || offset->integer < 0 || strides.rank != array->shape.rank)
        return fail(err, "its offset or strides are not a tensor's");
    const bool has_dtype = call->global->meaning == GLOBAL_TENSOR_WITH_DTYPE;
    if (has_dtype && !find_type(pickle_item(arguments, ARG_DTYPE, PICKLE_GLOBAL), GLOBAL_DTYPE, &array->type, err))
        return false;
    const size_t flags_at = has_dtype ? ARG_DTYPE + 1 : ARG_HOOKS + 1;
    const PickleValue *flags = arguments->items.count > flags_at ? arguments->items.items[flags_at] : NULL;
    if (flags && flags->kind != PICKLE_NONE && (flags->kind != PICKLE_DICT || flags->items.count))
        return fail_as(err, ERROR_UNSUPPORTED, "it has flags, such as neg or conj, which change its values");
    return place(array, storage, (uint64_t)offset->integer, &strides, reader->arena, err);
}

Array *pytorch_add_tensor(const PytorchReader *reader, const char *name, const PickleValue *call)
{
    Error *err = reader->err;
    Array *array = arena_new(reader->arena, Array, err);
    if (!array)
        return NULL;
    array->name = arena_printf(reader->arena, err, "%s", name);
    if (!array->name)
        return NULL;
    if (!describe(reader, call, array))
        return err->names_file ? NULL : fail_null_in(err, "tensor %s", name);
    return store_add(reader->store, array, reader->arena, err) ? array : NULL;
}
