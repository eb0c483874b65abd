#include "python/qfs/_storage.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "python/qfs/_gate.h"

/* Moves the pending exception into `error`. Ctrl-C is raised again, as the signal that it was. */
static void take_error(qfs_error *error)
{
    const bool is_interrupt = PyErr_ExceptionMatches(PyExc_KeyboardInterrupt);
    if (is_interrupt)
        error->error_number = EINTR;
    else
        error->error_number = PyErr_ExceptionMatches(PyExc_MemoryError) ? ENOMEM : EIO;
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    /* Only a Failure has these attributes. The text of any other exception is dropped, since it may hold a secret. */
    PyObject *number = PyObject_GetAttrString(value, "number");
    PyObject *text = number ? PyObject_GetAttrString(value, "text") : NULL;
    const char *cause = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    if (cause) {
        error->error_number = (int)PyLong_AsLong(number);
        snprintf(error->message, sizeof error->message, "%s", cause);
    }
    Py_XDECREF(number);
    Py_XDECREF(text);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    PyErr_Clear();
    if (is_interrupt)
        PyErr_SetInterrupt();
}

/* Ends a call into Python: takes its exception if it failed, and releases its result and the GIL. */
static bool leave(PyGILState_STATE state, PyObject *result, bool has_succeeded, qfs_error *error)
{
    if (!has_succeeded)
        take_error(error);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return has_succeeded;
}

/* Returns false only if an exception is set. */
static bool add_entries(PyObject *entries, qfs_add_entry *add, void *listing)
{
    const Py_ssize_t count = PyList_Size(entries);
    if (count < 0)
        return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        const char *name;
        int is_folder;
        if (!PyArg_ParseTuple(PyList_GetItem(entries, i), "yp", &name, &is_folder))
            return false;
        if (!add(listing, name, is_folder))
            break;
    }
    return true;
}

static bool list(void *object, const char *path, qfs_add_entry *add, void *listing, qfs_error *error)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *entries = PyObject_CallMethod(object, "list", "y", path);
    const bool is_listed = entries && add_entries(entries, add, listing);
    return leave(state, entries, is_listed, error);
}

/* A file's handle is the tuple that Storage.open() gave. */
enum { OPENED_FILE, OPENED_SIZE, OPENED_STAMP, OPENED_REQUEST_SIZE, OPENED_REQUESTS };

static uint64_t number_at(PyObject *opened, int field)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    const uint64_t number = PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(opened, field));
    PyGILState_Release(state);
    return number;
}

static bool open_file(void *object, const char *path, void **handle, uint64_t *size, qfs_error *error)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *opened = PyObject_CallMethod(object, "open", "y", path);
    *handle = opened;
    *size = opened ? number_at(opened, OPENED_SIZE) : 0;
    return leave(state, NULL, opened, error);
}

static uint64_t stamp_of(void *object, void *handle)
{
    (void)object;
    return number_at(handle, OPENED_STAMP);
}

static qfs_cost cost_of(void *object, void *handle)
{
    (void)object;
    return (qfs_cost){.request_size = number_at(handle, OPENED_REQUEST_SIZE),
                      .requests = (unsigned)number_at(handle, OPENED_REQUESTS)};
}

/* Takes the result of a read, which may be NULL. Returns false only with an exception set. */
static bool copy_exactly(PyObject *bytes, void *out, size_t size)
{
    const Py_ssize_t found = bytes ? PyBytes_Size(bytes) : -1;
    if (found < 0)
        return false;
    if ((size_t)found != size) {
        PyErr_SetString(PyExc_OSError, "a read gave another number of bytes than was asked for");
        return false;
    }
    memcpy(out, PyBytes_AsString(bytes), size);
    return true;
}

static bool read_file(void *object, void *handle, uint64_t offset, size_t size, void *out, qfs_error *error)
{
    PyGILState_STATE state;
    if (!gate_enter(&state)) {
        *error = (qfs_error){.error_number = ECANCELED, .message = "the program is ending"};
        return false;
    }
    PyObject *bytes = PyObject_CallMethod(object, "read", "OKn", PyTuple_GetItem(handle, OPENED_FILE),
                                          (unsigned long long)offset, (Py_ssize_t)size);
    const bool is_whole = copy_exactly(bytes, out, size);
    if (!is_whole)
        take_error(error);
    Py_XDECREF(bytes);
    gate_leave(state);
    return is_whole;
}

/* A Storage serves one model, whose files all close together. */
static void cancel(void *object, void *handle)
{
    (void)handle;
    PyGILState_STATE state;
    if (!gate_enter(&state))
        return;
    PyObject *result = PyObject_CallMethod(object, "interrupt", NULL);
    if (!result)
        take_error(&(qfs_error){0});
    Py_XDECREF(result);
    gate_leave(state);
}

static void close_file(void *object, void *handle)
{
    (void)object;
    PyGILState_STATE state;
    if (!gate_enter(&state))
        return;
    Py_DECREF((PyObject *)handle);
    gate_leave(state);
}

qfs_storage storage_of(PyObject *object)
{
    return (qfs_storage){
        .struct_size = sizeof(qfs_storage),
        .user = object,
        .list = list,
        .open = open_file,
        .read = read_file,
        .close = close_file,
        .stamp = stamp_of,
        .is_for_urls = true,
        .cost = cost_of,
        .cancel = cancel,
    };
}

static bool create_in_target(void *object, const char *name, void **file, qfs_error *error)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    *file = PyObject_CallMethod(object, "create", "y", name);
    return leave(state, NULL, *file, error);
}

static bool write_to_target(void *object, void *file, const void *bytes, size_t size, qfs_error *error)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(object, "write", "Oy#", file, bytes, (Py_ssize_t)size);
    return leave(state, result, result, error);
}

static bool close_in_target(void *object, void *file, bool keeps, qfs_error *error)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(object, keeps ? "keep" : "discard", "(N)", file);
    return leave(state, result, result, error);
}

static bool list_target(void *object, qfs_add_file *add, void *listing, qfs_error *error)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *names = PyObject_CallMethod(object, "names", NULL);
    for (Py_ssize_t i = 0; names && i < PyList_Size(names); i++) {
        if (!add(listing, PyBytes_AsString(PyList_GetItem(names, i))))
            break;
    }
    return leave(state, names, names, error);
}

static bool size_in_target(void *object, const char *name, uint64_t *size, qfs_error *error)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(object, "size", "y", name);
    if (result)
        *size = result == Py_None ? UINT64_MAX : PyLong_AsUnsignedLongLong(result);
    return leave(state, result, result && !PyErr_Occurred(), error);
}

static bool read_from_target(void *object, const char *name, void *out, size_t size, qfs_error *error)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *bytes = PyObject_CallMethod(object, "read", "y", name);
    return leave(state, bytes, copy_exactly(bytes, out, size), error);
}

static bool remove_from_target(void *object, const char *name, qfs_error *error)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(object, "remove", "y", name);
    return leave(state, result, result, error);
}

qfs_target target_of(PyObject *object)
{
    return (qfs_target){
        .struct_size = sizeof(qfs_target),
        .user = object,
        .create = create_in_target,
        .write = write_to_target,
        .close = close_in_target,
        .list = list_target,
        .size = size_in_target,
        .read = read_from_target,
        .remove = remove_from_target,
    };
}
