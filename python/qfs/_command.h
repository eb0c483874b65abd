/* Runs the qfs command inside Python, which lends it a storage for URLs. */
#pragma once

#include "python/qfs/_storage.h"

/* run_command(arguments, storage) runs the command in this process, and gives its exit status. */
PyObject *run_command(PyObject *module, PyObject *arguments);
