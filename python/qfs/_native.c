/* The C library as a Python module. It uses only include/qfs.h and Python's stable ABI. */
#include "python/qfs/_command.h"
#include "python/qfs/_gate.h"
#include "python/qfs/_handle.h"
#include "python/qfs/_job.h"
#include "python/qfs/_report.h"
#include "python/qfs/_sides.h"

static bool add_type(PyObject *module, const char *name, PyType_Spec *spec)
{
    PyObject *type = PyType_FromSpec(spec);
    const bool is_added = !PyModule_AddObjectRef(module, name, type);
    Py_XDECREF(type);
    return is_added;
}

static int fill_module(PyObject *module)
{
    if (!add_type(module, "Handle", &handle_spec) || !add_type(module, "Job", &job_spec))
        return -1;
    return PyModule_AddStringConstant(module, "version", qfs_version());
}

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, fill_module}, {0}};
    static PyMethodDef functions[] = {
        {"shut_gate", shut_gate, METH_NOARGS},
        {"run_command", run_command, METH_VARARGS},
        {"list_variants", list_variants, METH_VARARGS},
        {"check_sides", check_sides, METH_VARARGS},
        {"check_html_path", check_html_path, METH_VARARGS},
        {"write_score_html", write_score_html, METH_VARARGS},
        {"group", group_of_name, METH_VARARGS},
        {"labels", labels_of_sources, METH_VARARGS},
        {NULL},
    };
    static PyModuleDef module = {
        .m_base = PyModuleDef_HEAD_INIT, .m_name = "qfs._native", .m_methods = functions, .m_slots = slots};
    return PyModuleDef_Init(&module);
}
