#include "python/qfs/_gate.h"

#include <pthread.h>
#include <stdatomic.h>

static atomic_int threads_inside;
static atomic_bool is_shut;

static void forget_other_threads(void)
{
    threads_inside = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_other_threads);
}

bool gate_enter(PyGILState_STATE *state)
{
    threads_inside++;
    if (is_shut) {
        threads_inside--;
        return false;
    }
    *state = PyGILState_Ensure();
    return true;
}

void gate_leave(PyGILState_STATE state)
{
    PyGILState_Release(state);
    threads_inside--;
}

PyObject *shut_gate(PyObject *module, PyObject *arguments)
{
    (void)module, (void)arguments;
    is_shut = true;
    return PyLong_FromLong(threads_inside);
}
