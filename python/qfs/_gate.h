/* The library's threads may still be reading ahead, or closing a model, when the program ends. None may be inside
 * Python then, since the interpreter would kill it there. So they pass a gate, which an atexit function shuts. */
#pragma once

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

/* Takes the GIL, unless the gate is shut. */
bool gate_enter(PyGILState_STATE *state);
void gate_leave(PyGILState_STATE state);
/* Shuts the gate, and gives the number of threads that are still inside. */
PyObject *shut_gate(PyObject *module, PyObject *arguments);
