#include "python/qfs/_sides.h"

/* The library calls this without the GIL. A failure leaves its exception set. */
static bool add_variant(void *names, const char *name)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *text = PyUnicode_DecodeFSDefault(name);
    const bool is_added = text && !PyList_Append(names, text);
    Py_XDECREF(text);
    PyGILState_Release(state);
    return is_added;
}

typedef struct {
    const char *source, *context_options, *options;
    PyObject *storage; /* or None */
} Request;

static bool list_into(PyObject *names, const Request *request, const qfs_model *original, qfs_error *error)
{
    qfs_context *context = qfs_context_new(request->context_options, error);
    if (!context)
        return false;
    const qfs_storage of_object = storage_of(request->storage);
    const qfs_storage *storage = request->storage == Py_None ? NULL : &of_object;
    const bool is_listed =
        qfs_list_variants(context, storage, request->source, request->options, original, add_variant, names, error);
    qfs_context_free(context);
    return is_listed;
}

static PyObject *names_of_variants(const Request *request, const qfs_model *original)
{
    PyObject *names = PyList_New(0);
    if (!names)
        return NULL;
    qfs_error error;
    bool is_listed;
    WITHOUT_GIL(is_listed = list_into(names, request, original, &error));
    if (is_listed)
        return names;
    Py_DECREF(names);
    return PyErr_Occurred() ? NULL : raise_error(&error);
}

PyObject *list_variants(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *handle;
    Request request;
    if (!PyArg_ParseTuple(arguments, "OyyyO", &handle, &request.source, &request.context_options, &request.options,
                          &request.storage))
        return NULL;
    const qfs_model *original = handle_enter(handle);
    if (!original)
        return NULL;
    PyObject *names = names_of_variants(&request, original);
    handle_leave(handle);
    return names;
}

PyObject *check_sides(PyObject *module, PyObject *arguments)
{
    (void)module;
    const Py_ssize_t count = PyTuple_Size(arguments);
    qfs_model **models = PyMem_Calloc((size_t)count, sizeof(qfs_model *));
    if (!models)
        return PyErr_NoMemory();
    Py_ssize_t entered = 0;
    for (; entered < count; entered++) {
        models[entered] = handle_enter(PyTuple_GetItem(arguments, entered));
        if (!models[entered])
            break;
    }
    PyObject *result = NULL;
    qfs_error error;
    if (entered == count)
        result = qfs_check_sides(models, (size_t)count, &error) ? Py_NewRef(Py_None) : raise_error(&error);
    for (Py_ssize_t i = entered - 1; i >= 0; i--)
        handle_leave(PyTuple_GetItem(arguments, i));
    PyMem_Free((void *)models);
    return result;
}
