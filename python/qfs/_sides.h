/* The module's functions for the sides of a diff or a score. */
#pragma once

#include "python/qfs/_handle.h"

PyObject *list_variants(PyObject *module, PyObject *arguments);
PyObject *check_sides(PyObject *module, PyObject *arguments);
