/* This is the one part of the package that looks past the public header. Like any program, the command takes over its
 * process. */
#include "python/qfs/_command.h"

#include <errno.h>

#include "cli/command.h"

PyObject *run_command(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *words;
    PyObject *object;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &words, &object))
        return NULL;
    const int count = (int)PyTuple_Size(words);
    AUTO_ARENA Arena arena = {0};
    Error err;
    const qfs_storage storage = storage_of(object);
    char **argv = arena_array(&arena, (size_t)count + 1, sizeof *argv, &err);
    if (!argv)
        return PyErr_NoMemory();
    for (int i = 0; i < count; i++) {
        argv[i] = PyBytes_AsString(PyTuple_GetItem(words, i));
        if (!argv[i])
            return NULL;
    }
    /* The command's messages begin with this name. */
    program_invocation_short_name = (char *)"qfs";
    PyThreadState *thread = PyEval_SaveThread();
    const int status = command_main(count, argv, &storage);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(status);
}
