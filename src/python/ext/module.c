/* barge._barge: libbarge's calls with positional arguments. The package gives them their names,
 * defaults and documentation, and _barge.pyi their types. */
#include "python/ext/ext.h"

PyTypeObject *py_add_type(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    if (type && PyModule_AddType(module, type) < 0)
        Py_CLEAR(type);
    return type;
}

void py_free_object(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static PyObject *gpu_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    int count;
    WITHOUT_GIL(count = barge_gpu_count());
    return PyLong_FromLong(count);
}

static PyObject *set_pool_limit(PyObject *Py_UNUSED(module), PyObject *argument)
{
    uint64_t bytes = PyLong_AsUnsignedLongLong(argument);
    if (PyErr_Occurred())
        return NULL;
    WITHOUT_GIL(barge_set_pool_limit(bytes));
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"set_pool_limit", set_pool_limit, METH_O, NULL},
    {"gpu_count", gpu_count, METH_NOARGS, NULL},
    {"export_arrow", py_arrow_export, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "barge._barge", NULL, -1, functions};

PyMODINIT_FUNC PyInit__barge(void);
PyMODINIT_FUNC PyInit__barge(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
    bool ready = py_errors_init() && py_data_init(module) && py_table_init(module) &&
                 py_tensor_init(module) && py_pack_init(module) && py_partition_init(module) &&
                 py_client_init(module) && py_ticket_init(module) && py_shuffle_init(module) &&
                 PyModule_AddStringConstant(module, "VERSION", barge_version()) == 0;
    if (!ready)
        Py_CLEAR(module);
    return module;
}
