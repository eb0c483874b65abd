/* An open model as a Python type, and what its methods share with those of a job. */
#pragma once

#include "python/qfs/_storage.h"

/* The GIL guards its fields. */
typedef struct {
    PyObject base;
    qfs_model *model;
    PyObject *storage; /* for URLs, or None */
    size_t calls;      /* how many are under way; the last one closes a model that was closed meanwhile */
    bool is_closed;
} Handle;

#define WITHOUT_GIL(statement)                                                                                         \
    do {                                                                                                               \
        PyThreadState *thread = PyEval_SaveThread();                                                                   \
        statement;                                                                                                     \
        PyEval_RestoreThread(thread);                                                                                  \
    } while (0)

extern PyType_Spec handle_spec;

/* Keeps the model open until the matching handle_leave(). Raises an exception and gives NULL if it is closed. */
qfs_model *handle_enter(PyObject *self);
void handle_leave(PyObject *self);

/* Both raise an exception, and return NULL. */
PyObject *raise_error(const qfs_error *error);
PyObject *raise_misuse(const char *message);

PyObject *tuple_of(size_t count, PyObject *make_item(const void *items, size_t index), const void *items);
