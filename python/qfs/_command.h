#pragma once

#include "python/qfs/_storage.h"

/* run_command(arguments, storage): the qfs command in this process, for URLs. Gives its exit status. */
PyObject *run_command(PyObject *module, PyObject *arguments);
