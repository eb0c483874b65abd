#include "python/qfs/_report.h"

#include <stdlib.h>

PyObject *check_html_path(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    qfs_error error;
    bool is_fit;
    WITHOUT_GIL(is_fit = qfs_check_html_path(path, &error));
    return is_fit ? Py_NewRef(Py_None) : raise_error(&error);
}

PyObject *write_score_html(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *result;
    const char *path;
    if (!PyArg_ParseTuple(arguments, "sy", &result, &path))
        return NULL;
    qfs_error error;
    bool is_written;
    WITHOUT_GIL(is_written = qfs_write_score_html(result, path, &error));
    return is_written ? Py_NewRef(Py_None) : raise_error(&error);
}

/* Frees a text that the library gave, or raises the error if it gave none. */
static PyObject *take_bytes(char *text, const qfs_error *error)
{
    if (!text)
        return raise_error(error);
    PyObject *bytes = PyBytes_FromString(text);
    free(text);
    return bytes;
}

PyObject *group_of_name(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *name;
    const char *by;
    if (!PyArg_ParseTuple(arguments, "ss", &name, &by))
        return NULL;
    qfs_error error;
    return take_bytes(qfs_group(name, by, &error), &error);
}

typedef struct {
    const char **items;
    size_t count;
} Sources;

static PyObject *make_label(const void *context, size_t index)
{
    const Sources *sources = context;
    qfs_error error;
    return take_bytes(qfs_label(sources->items, sources->count, index, &error), &error);
}

PyObject *labels_of_sources(PyObject *module, PyObject *arguments)
{
    (void)module;
    const size_t count = (size_t)PyTuple_Size(arguments);
    const Sources sources = {.items = PyMem_Calloc(count, sizeof(char *)), .count = count};
    if (!sources.items)
        return PyErr_NoMemory();
    bool is_parsed = true;
    for (size_t i = 0; is_parsed && i < count; i++)
        is_parsed = PyArg_Parse(PyTuple_GetItem(arguments, (Py_ssize_t)i), "y", &sources.items[i]);
    PyObject *labels = is_parsed ? tuple_of(count, make_label, &sources) : NULL;
    PyMem_Free((void *)sources.items);
    return labels;
}
