#include "lib/api/call.h"

#include <errno.h>

#include "base/text.h"

static const qfs_error_kind public_kinds[] = {
    [ERROR_DAMAGED] = QFS_ERROR_DAMAGED,
    [ERROR_NOT_FOUND] = QFS_ERROR_NOT_FOUND,
    [ERROR_UNSUPPORTED] = QFS_ERROR_UNSUPPORTED,
    [ERROR_LIMIT] = QFS_ERROR_LIMIT,
    [ERROR_IO] = QFS_ERROR_IO,
    [ERROR_MEMORY] = QFS_ERROR_MEMORY,
    [ERROR_MISUSE] = QFS_ERROR_MISUSE,
    [ERROR_CANCELLED] = QFS_ERROR_CANCELLED,
};

static const qfs_dtype public_dtypes[TYPE_UNKNOWN] = {
    [TYPE_F32] = QFS_FLOAT32, [TYPE_F16] = QFS_FLOAT16, [TYPE_BF16] = QFS_BFLOAT16, [TYPE_BOOL] = QFS_BOOL,
    [TYPE_U8] = QFS_UINT8,    [TYPE_I8] = QFS_INT8,     [TYPE_U16] = QFS_UINT16,    [TYPE_I16] = QFS_INT16,
    [TYPE_U32] = QFS_UINT32,  [TYPE_I32] = QFS_INT32,   [TYPE_U64] = QFS_UINT64,    [TYPE_I64] = QFS_INT64,
    [TYPE_F64] = QFS_FLOAT64,
};

void call_begin(Call *call)
{
    /* The C locale is built in, so this allocates nothing. */
    call->own_locale = newlocale(LC_ALL_MASK, "C", NULL);
    call->callers_locale = uselocale(call->own_locale);
    fegetenv(&call->callers_environment);
    fesetenv(FE_DFL_ENV);
}

bool call_end(Call *call, bool has_succeeded, qfs_error *error)
{
    fesetenv(&call->callers_environment);
    uselocale(call->callers_locale);
    freelocale(call->own_locale);
    if (!has_succeeded && error) {
        error->kind = public_kinds[call->err.kind];
        error->error_number = call->err.number;
        text_printable(call->err.text, error->message, sizeof error->message);
    }
    return has_succeeded;
}

static int usual_errno(qfs_error_kind kind)
{
    if (kind == QFS_ERROR_NOT_FOUND)
        return ENOENT;
    if (kind == QFS_ERROR_MEMORY)
        return ENOMEM;
    return EIO;
}

bool call_take_error(const qfs_error *error, Error *err)
{
    const int number = error->error_number ? error->error_number : usual_errno(error->kind);
    error_set_errno(err, number);
    if (error->message[0]) {
        error_set(err, ERROR_IO, "%.*s", (int)sizeof error->message, error->message);
        error_classify(err, number);
    }
    for (size_t kind = 0; kind < COUNT_OF(public_kinds); kind++) {
        if (public_kinds[kind] == error->kind)
            err->kind = (ErrorKind)kind;
    }
    return false;
}

ElementType type_of_dtype(qfs_dtype dtype)
{
    /* The types that have no public dtype have this value in the table, and must not match it. */
    if (dtype == QFS_DTYPE_DEFAULT)
        return TYPE_UNKNOWN;
    ElementType type = 0;
    while (type < TYPE_UNKNOWN && public_dtypes[type] != dtype)
        type++;
    return type;
}

qfs_dtype dtype_of_type(ElementType type)
{
    return public_dtypes[type];
}

size_t qfs_dtype_size(qfs_dtype dtype)
{
    return element_traits[type_of_dtype(dtype)].bytes;
}

const char *qfs_version(void)
{
    return QFS_VERSION;
}
