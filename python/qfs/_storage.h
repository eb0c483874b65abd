/* A Python object as the library's storage. qfs.remote.Storage has the methods. */
#pragma once

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <qfs.h>

/* The object must outlive the model. The functions take the GIL themselves. */
qfs_storage storage_of(PyObject *object);
/* Makes an object the folder of an export, on the same terms. qfs.remote.Target has the methods. */
qfs_target target_of(PyObject *object);
