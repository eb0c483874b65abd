#include "python/qfs/_job.h"

#include <stdatomic.h>
#include <string.h>

/* One thread at a time works on it. Any other may ask for its progress, or cancel it. */
typedef struct {
    PyObject base;
    qfs_job *job;
    PyObject *handles;  /* a tuple, whose models stay open */
    Py_ssize_t entered; /* how many of the handles have been entered */
    PyObject *target;   /* or None */
    const char *_Atomic stage;
    _Atomic uint64_t done, total;
    atomic_bool is_cancelled;
    bool is_running; /* the GIL guards it */
} Job;

static void release(Job *self)
{
    qfs_job *job = self->job;
    self->job = NULL;
    WITHOUT_GIL(qfs_job_free(job));
    while (self->entered) {
        self->entered--;
        handle_leave(PyTuple_GetItem(self->handles, self->entered));
    }
    Py_CLEAR(self->handles);
    Py_CLEAR(self->target);
}

static void job_free(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    release((Job *)self);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

typedef struct {
    const char *kind, *settings, *destination;
    qfs_model **models;
    size_t count;
    PyObject *target;
} Request;

static qfs_job *plan(const Request *request, qfs_error *error)
{
    if (!strcmp(request->kind, "diff"))
        return qfs_diff_plan(request->models, request->count, request->settings, error);
    if (!strcmp(request->kind, "verify"))
        return qfs_verify_plan(request->models[0], error);
    const qfs_target target = target_of(request->target);
    return qfs_export_plan(request->models[0], request->destination, request->target == Py_None ? NULL : &target,
                           request->settings, error);
}

static bool enter_and_plan(Job *self, const Request *request)
{
    for (; (size_t)self->entered < request->count; self->entered++) {
        request->models[self->entered] = handle_enter(PyTuple_GetItem(self->handles, self->entered));
        if (!request->models[self->entered])
            return false;
    }
    qfs_error error;
    WITHOUT_GIL(self->job = plan(request, &error));
    if (!self->job)
        raise_error(&error);
    return self->job != NULL;
}

static PyObject *job_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)keywords;
    Request request;
    PyObject *handles;
    if (!PyArg_ParseTuple(arguments, "sO!yyO", &request.kind, &PyTuple_Type, &handles, &request.settings,
                          &request.destination, &request.target))
        return NULL;
    request.count = (size_t)PyTuple_Size(handles);
    if (!request.count)
        return raise_misuse("a job needs a model");
    Job *self = (Job *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->handles = Py_NewRef(handles);
    self->target = Py_NewRef(request.target);
    request.models = PyMem_Calloc(request.count, sizeof(qfs_model *));
    if (!request.models)
        PyErr_NoMemory();
    const bool is_planned = request.models && enter_and_plan(self, &request);
    PyMem_Free((void *)request.models);
    if (is_planned)
        return &self->base;
    Py_DECREF(&self->base);
    return NULL;
}

static PyObject *job_close(PyObject *self, PyObject *arguments)
{
    (void)arguments;
    /* A second Ctrl-C gets here while the job's thread still runs. That thread's reference then frees it. */
    if (!((Job *)self)->is_running)
        release((Job *)self);
    return Py_NewRef(Py_None);
}

static PyObject *job_cancel(PyObject *self, PyObject *arguments)
{
    (void)arguments;
    ((Job *)self)->is_cancelled = true;
    return Py_NewRef(Py_None);
}

static PyObject *job_progress(PyObject *object, PyObject *arguments)
{
    (void)arguments;
    const Job *self = (Job *)object;
    return Py_BuildValue("zKK", (const char *)self->stage, (unsigned long long)self->done,
                         (unsigned long long)self->total);
}

/* It takes no GIL, so a busy interpreter does not hold up the decoding threads. */
static bool note_progress(void *user, const char *stage, uint64_t done, uint64_t total)
{
    Job *self = user;
    self->done = done;
    self->total = total;
    self->stage = stage;
    return !self->is_cancelled;
}

/* Defines job_NAME(), which runs the body that follows unless the job is closed. */
#define METHOD(name)                                                                                                   \
    static PyObject *name##_body(Job *self, PyObject *arguments);                                                      \
    static PyObject *job_##name(PyObject *self, PyObject *arguments)                                                   \
    {                                                                                                                  \
        return ((Job *)self)->job ? name##_body((Job *)self, arguments) : raise_misuse("the job is closed");           \
    }                                                                                                                  \
    static PyObject *name##_body(Job *self, __attribute__((unused)) PyObject *arguments)

METHOD(begin)
{
    qfs_error error;
    bool has_begun;
    WITHOUT_GIL(has_begun = qfs_job_begin(self->job, &error));
    return has_begun ? Py_NewRef(Py_None) : raise_error(&error);
}

static const char *run_and_report(Job *self, qfs_error *error)
{
    if (!qfs_job_run(self->job, note_progress, self, error))
        return NULL;
    return qfs_job_report(self->job, error);
}

METHOD(run)
{
    qfs_error error;
    const char *report;
    self->is_running = true;
    WITHOUT_GIL(report = run_and_report(self, &error));
    self->is_running = false;
    return report ? PyUnicode_FromString(report) : raise_error(&error);
}

static PyObject *make_warning(const void *job, size_t index)
{
    return Py_BuildValue("ss", qfs_job_warning_code(job, index), qfs_job_warning_message(job, index));
}

METHOD(warnings)
{
    return tuple_of(qfs_job_warning_count(self->job), make_warning, self->job);
}

static PyObject *make_is_done(const void *job, size_t part)
{
    return PyBool_FromLong(qfs_job_part_is_done(job, part));
}

METHOD(parts_done)
{
    return tuple_of(qfs_job_part_count(self->job), make_is_done, self->job);
}

METHOD(run_part)
{
    Py_ssize_t part;
    if (!PyArg_ParseTuple(arguments, "n", &part))
        return NULL;
    qfs_error error;
    const char *result;
    WITHOUT_GIL(result = qfs_job_run_part(self->job, (size_t)part, note_progress, self, &error));
    return result ? PyUnicode_FromString(result) : raise_error(&error);
}

METHOD(add_result)
{
    Py_ssize_t part;
    const char *result;
    if (!PyArg_ParseTuple(arguments, "ns", &part, &result))
        return NULL;
    qfs_error error;
    return qfs_job_add_result(self->job, (size_t)part, result, &error) ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyMethodDef methods[] = {
    {"close", job_close, METH_NOARGS},
    {"cancel", job_cancel, METH_NOARGS},
    {"progress", job_progress, METH_NOARGS},
    {"begin", job_begin, METH_NOARGS},
    {"run", job_run, METH_NOARGS},
    {"warnings", job_warnings, METH_NOARGS},
    {"parts_done", job_parts_done, METH_NOARGS},
    {"run_part", job_run_part, METH_VARARGS},
    {"add_result", job_add_result, METH_VARARGS},
    {NULL},
};

static PyType_Slot slots[] = {{Py_tp_new, job_new}, {Py_tp_dealloc, job_free}, {Py_tp_methods, methods}, {0}};
PyType_Spec job_spec = {
    .name = "qfs._native.Job", .basicsize = sizeof(Job), .flags = Py_TPFLAGS_IMMUTABLETYPE, .slots = slots};
