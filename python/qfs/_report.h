/* The module's functions for showing a score as a diff would. */
#pragma once

#include "python/qfs/_handle.h"

PyObject *check_html_path(PyObject *module, PyObject *arguments);
PyObject *write_score_html(PyObject *module, PyObject *arguments);
PyObject *group_of_name(PyObject *module, PyObject *arguments);
PyObject *labels_of_sources(PyObject *module, PyObject *arguments);
