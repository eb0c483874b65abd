#include "python/qfs/_handle.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "python/qfs/_gate.h"

PyObject *raise_error(const qfs_error *error)
{
    PyObject *errors = PyImport_ImportModule("qfs.errors");
    if (!errors)
        return NULL;
    PyObject *exception =
        PyObject_CallMethod(errors, "_from_library", "iis", error->kind, error->error_number, error->message);
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_DECREF(errors);
    return NULL;
}

PyObject *raise_misuse(const char *message)
{
    qfs_error error = {.kind = QFS_ERROR_MISUSE};
    snprintf(error.message, sizeof error.message, "%s", message);
    return raise_error(&error);
}

typedef struct {
    const char *source, *context_options, *options;
    int is_side;
    PyObject *storage;   /* or None */
    const char *variant; /* of a side, or NULL */
} Request;

static qfs_model *open_alone(const Request *request, qfs_error *error)
{
    qfs_context *context = qfs_context_new(request->context_options, error);
    if (!context)
        return NULL;
    const qfs_storage of_object = storage_of(request->storage);
    const qfs_storage *storage = request->storage == Py_None ? NULL : &of_object;
    qfs_model *model = request->is_side ? qfs_open_variant(context, storage, request->source, request->options,
                                                           request->variant, error)
                                        : qfs_open_in(context, storage, request->source, request->options, error);
    qfs_context_free(context);
    return model;
}

static PyObject *handle_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)keywords;
    Request request = {.storage = Py_None};
    if (!PyArg_ParseTuple(arguments, "yyyp|Oy", &request.source, &request.context_options, &request.options,
                          &request.is_side, &request.storage, &request.variant))
        return NULL;
    Handle *handle = (Handle *)PyType_GenericAlloc(type, 0);
    if (!handle)
        return NULL;
    qfs_error error;
    handle->storage = Py_NewRef(request.storage);
    WITHOUT_GIL(handle->model = open_alone(&request, &error));
    if (handle->model)
        return &handle->base;
    Py_DECREF(&handle->base);
    return raise_error(&error);
}

typedef struct {
    qfs_model *model;
    PyObject *storage;
} Abandoned;

static void *close_abandoned(void *context)
{
    Abandoned *abandoned = context;
    qfs_close(abandoned->model);
    PyGILState_STATE state;
    if (gate_enter(&state)) {
        Py_DECREF(abandoned->storage);
        gate_leave(state);
    }
    free(abandoned);
    return NULL;
}

/* Closing a remote model waits for its requests, and the garbage collector may be running on the thread of one. So
 * another thread closes it. Without one, as at the interpreter's end, the model stays open. */
static void close_elsewhere(const Handle *handle)
{
    Abandoned *abandoned = Py_IsInitialized() ? malloc(sizeof *abandoned) : NULL;
    if (!abandoned)
        return;
    *abandoned = (Abandoned){.model = handle->model, .storage = handle->storage};
    pthread_t thread;
    if (pthread_create(&thread, NULL, close_abandoned, abandoned))
        free(abandoned);
    else
        pthread_detach(thread);
}

static void handle_free(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    const Handle *handle = (Handle *)self;
    if (handle->model && handle->storage != Py_None) {
        close_elsewhere(handle);
    } else {
        qfs_close(handle->model);
        Py_XDECREF(handle->storage);
    }
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

static void close_if_due(Handle *handle)
{
    if (!handle->is_closed || handle->calls)
        return;
    qfs_model *model = handle->model;
    handle->model = NULL;
    WITHOUT_GIL(qfs_close(model));
    Py_CLEAR(handle->storage);
}

static PyObject *handle_close(PyObject *self, PyObject *arguments)
{
    (void)arguments;
    ((Handle *)self)->is_closed = true;
    close_if_due((Handle *)self);
    return Py_NewRef(Py_None);
}

qfs_model *handle_enter(PyObject *self)
{
    Handle *handle = (Handle *)self;
    if (PyType_GetSlot(Py_TYPE(self), Py_tp_dealloc) != handle_free || handle->is_closed) {
        raise_misuse("the model is closed");
        return NULL;
    }
    handle->calls++;
    return handle->model;
}

void handle_leave(PyObject *self)
{
    ((Handle *)self)->calls--;
    close_if_due((Handle *)self);
}

/* Another thread, a finalizer or a signal handler may close the model at any point of a method. */
static PyObject *while_open(PyObject *self, PyObject *arguments, PyObject *method(qfs_model *, PyObject *))
{
    qfs_model *model = handle_enter(self);
    if (!model)
        return NULL;
    PyObject *result = method(model, arguments);
    handle_leave(self);
    return result;
}

/* Defines handle_NAME(), which runs the body that follows. */
#define METHOD(name)                                                                                                   \
    static PyObject *name##_body(qfs_model *model, PyObject *arguments);                                               \
    static PyObject *handle_##name(PyObject *self, PyObject *arguments)                                                \
    {                                                                                                                  \
        return while_open(self, arguments, name##_body);                                                               \
    }                                                                                                                  \
    static PyObject *name##_body(qfs_model *model, __attribute__((unused)) PyObject *arguments)

PyObject *tuple_of(size_t count, PyObject *make_item(const void *items, size_t index), const void *items)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    if (!tuple)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        PyObject *item = make_item(items, i);
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item) != 0) {
            Py_DECREF(tuple);
            return NULL;
        }
    }
    return tuple;
}

METHOD(manifest)
{
    qfs_error error;
    const char *text;
    WITHOUT_GIL(text = qfs_manifest(model, &error));
    return text ? PyUnicode_FromString(text) : raise_error(&error);
}

METHOD(source)
{
    return PyUnicode_DecodeFSDefault(qfs_source(model));
}

METHOD(fingerprint)
{
    return PyUnicode_FromString(qfs_fingerprint(model));
}

METHOD(local_fingerprint)
{
    return PyUnicode_FromString(qfs_local_fingerprint(model));
}

static PyObject *make_warning(const void *model, size_t index)
{
    return Py_BuildValue("ss", qfs_warning_code(model, index), qfs_warning_message(model, index));
}

METHOD(warnings)
{
    return tuple_of(qfs_warning_count(model), make_warning, model);
}

static const qfs_tensor *const *tensors_of(qfs_model *model, qfs_names names, size_t *count)
{
    qfs_error error;
    const qfs_tensor *const *tensors;
    WITHOUT_GIL(tensors = qfs_tensors(model, names, count, &error));
    if (!tensors)
        raise_error(&error);
    return tensors;
}

static PyObject *make_name(const void *tensors, size_t index)
{
    const qfs_tensor *tensor = ((const qfs_tensor *const *)tensors)[index];
    return PyUnicode_FromStringAndSize(qfs_tensor_name(tensor), (Py_ssize_t)qfs_tensor_name_size(tensor));
}

METHOD(tensor_names)
{
    int names;
    if (!PyArg_ParseTuple(arguments, "i", &names))
        return NULL;
    size_t count;
    const qfs_tensor *const *tensors = tensors_of(model, names, &count);
    return tensors ? tuple_of(count, make_name, tensors) : NULL;
}

static const qfs_tensor *tensor_at(qfs_model *model, qfs_names names, size_t index, qfs_error *error)
{
    size_t count;
    const qfs_tensor *const *tensors = qfs_tensors(model, names, &count, error);
    if (!tensors)
        return NULL;
    if (index >= count) {
        *error = (qfs_error){.kind = QFS_ERROR_MISUSE, .message = "no tensor has that number"};
        return NULL;
    }
    return tensors[index];
}

static PyObject *make_length(const void *shape, size_t axis)
{
    return PyLong_FromUnsignedLongLong(((const uint64_t *)shape)[axis]);
}

METHOD(describe)
{
    int names;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(arguments, "in", &names, &index))
        return NULL;
    qfs_error error;
    const qfs_tensor *tensor;
    WITHOUT_GIL(tensor = tensor_at(model, names, (size_t)index, &error));
    if (!tensor)
        return raise_error(&error);
    return Py_BuildValue("NsKiK", tuple_of(qfs_tensor_rank(tensor), make_length, qfs_tensor_shape(tensor)),
                         qfs_tensor_encoding(tensor), (unsigned long long)qfs_tensor_stored_bytes(tensor),
                         qfs_tensor_dtype(tensor), (unsigned long long)qfs_tensor_granule(tensor));
}

/* `tensor` is NULL if looking it up failed with `error`. */
static bool fill(const qfs_tensor *tensor, qfs_dtype dtype, uint64_t first, const Py_buffer *out, uint64_t *overflows,
                 qfs_error *error)
{
    if (!tensor)
        return false;
    const size_t width = qfs_dtype_size(dtype);
    const size_t count = width ? (size_t)out->len / width : 0;
    return qfs_read_checked(tensor, dtype, first, count, out->buf, overflows, error);
}

METHOD(read)
{
    int names;
    int dtype;
    Py_ssize_t index;
    long long first;
    Py_buffer out;
    if (!PyArg_ParseTuple(arguments, "iniLw*", &names, &index, &dtype, &first, &out))
        return NULL;
    qfs_error error;
    bool is_read;
    uint64_t overflows;
    WITHOUT_GIL(is_read = fill(tensor_at(model, names, (size_t)index, &error), dtype, (uint64_t)first, &out, &overflows,
                               &error));
    PyBuffer_Release(&out);
    return is_read ? PyLong_FromUnsignedLongLong(overflows) : raise_error(&error);
}

METHOD(checkpoint_dtype)
{
    return PyLong_FromLong(qfs_checkpoint_dtype(model));
}

METHOD(names_dtype)
{
    return PyBool_FromLong(qfs_checkpoint_names_dtype(model));
}

static const qfs_part *const *parts_of(qfs_model *model, qfs_names names, size_t index, size_t *count, qfs_error *error)
{
    const qfs_tensor *tensor = tensor_at(model, names, index, error);
    return tensor ? qfs_tensor_parts(tensor, count, error) : NULL;
}

static PyObject *make_part_entry(const void *parts, size_t index)
{
    const qfs_part *part = ((const qfs_part *const *)parts)[index];
    return Py_BuildValue("ssN", qfs_part_name(part), qfs_part_encoding(part),
                         tuple_of(qfs_part_rank(part), make_length, qfs_part_shape(part)));
}

METHOD(parts)
{
    int names;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(arguments, "in", &names, &index))
        return NULL;
    qfs_error error;
    size_t count;
    const qfs_part *const *parts;
    WITHOUT_GIL(parts = parts_of(model, names, (size_t)index, &count, &error));
    return parts ? tuple_of(count, make_part_entry, parts) : raise_error(&error);
}

/* `items` is NULL if listing them failed with `error`. */
static bool has_number(const void *items, size_t count, Py_ssize_t number, qfs_error *error)
{
    if (!items)
        return false;
    if ((size_t)number >= count) {
        *error = (qfs_error){.kind = QFS_ERROR_MISUSE, .message = "nothing has that number"};
        return false;
    }
    return true;
}

static bool read_part(qfs_model *model, qfs_names names, size_t index, Py_ssize_t number, const Py_buffer *out,
                      qfs_error *error)
{
    size_t count = 0;
    const qfs_part *const *parts = parts_of(model, names, index, &count, error);
    if (!has_number(parts, count, number, error))
        return false;
    return qfs_part_read(parts[number], 0, (size_t)out->len, out->buf, error);
}

METHOD(read_part)
{
    int names;
    Py_ssize_t index;
    Py_ssize_t number;
    Py_buffer out;
    if (!PyArg_ParseTuple(arguments, "innw*", &names, &index, &number, &out))
        return NULL;
    qfs_error error;
    bool is_read;
    WITHOUT_GIL(is_read = read_part(model, names, (size_t)index, number, &out, &error));
    PyBuffer_Release(&out);
    return is_read ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyObject *make_file_entry(const void *files, size_t index)
{
    const qfs_file *file = ((const qfs_file *const *)files)[index];
    return Py_BuildValue("NN", PyUnicode_DecodeFSDefault(qfs_file_name(file)),
                         PyBool_FromLong(qfs_file_is_weights(file)));
}

METHOD(files)
{
    int dtype;
    if (!PyArg_ParseTuple(arguments, "i", &dtype))
        return NULL;
    qfs_error error;
    size_t count;
    const qfs_file *const *files;
    WITHOUT_GIL(files = qfs_checkpoint_files(model, dtype, &count, &error));
    return files ? tuple_of(count, make_file_entry, files) : raise_error(&error);
}

static const qfs_file *file_at(qfs_model *model, qfs_dtype dtype, Py_ssize_t number, qfs_error *error)
{
    size_t count;
    const qfs_file *const *files = qfs_checkpoint_files(model, dtype, &count, error);
    return has_number(files, count, number, error) ? files[number] : NULL;
}

METHOD(file_size)
{
    int dtype;
    Py_ssize_t number;
    if (!PyArg_ParseTuple(arguments, "in", &dtype, &number))
        return NULL;
    qfs_error error;
    uint64_t size;
    bool is_known;
    WITHOUT_GIL(const qfs_file *file = file_at(model, dtype, number, &error);
                is_known = file && qfs_file_size(file, &size, &error));
    return is_known ? PyLong_FromUnsignedLongLong(size) : raise_error(&error);
}

METHOD(read_file)
{
    int dtype;
    Py_ssize_t number;
    long long offset;
    Py_buffer out;
    if (!PyArg_ParseTuple(arguments, "inLw*", &dtype, &number, &offset, &out))
        return NULL;
    qfs_error error;
    bool is_read;
    WITHOUT_GIL(const qfs_file *file = file_at(model, dtype, number, &error);
                is_read = file && qfs_file_read(file, (uint64_t)offset, (size_t)out.len, out.buf, &error));
    PyBuffer_Release(&out);
    return is_read ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyMethodDef methods[] = {
    {"close", handle_close, METH_NOARGS},
    {"source", handle_source, METH_NOARGS},
    {"manifest", handle_manifest, METH_NOARGS},
    {"warnings", handle_warnings, METH_NOARGS},
    {"tensor_names", handle_tensor_names, METH_VARARGS},
    {"describe", handle_describe, METH_VARARGS},
    {"read", handle_read, METH_VARARGS},
    {"checkpoint_dtype", handle_checkpoint_dtype, METH_NOARGS},
    {"names_dtype", handle_names_dtype, METH_NOARGS},
    {"fingerprint", handle_fingerprint, METH_NOARGS},
    {"local_fingerprint", handle_local_fingerprint, METH_NOARGS},
    {"parts", handle_parts, METH_VARARGS},
    {"read_part", handle_read_part, METH_VARARGS},
    {"files", handle_files, METH_VARARGS},
    {"file_size", handle_file_size, METH_VARARGS},
    {"read_file", handle_read_file, METH_VARARGS},
    {NULL},
};

static PyType_Slot slots[] = {{Py_tp_new, handle_new}, {Py_tp_dealloc, handle_free}, {Py_tp_methods, methods}, {0}};
PyType_Spec handle_spec = {
    .name = "qfs._native.Handle", .basicsize = sizeof(Handle), .flags = Py_TPFLAGS_IMMUTABLETYPE, .slots = slots};
