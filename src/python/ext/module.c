/* barge._barge: libbarge's calls with positional arguments. The package gives them their names,
 * defaults and documentation, and _barge.pyi their types. */
#include "python/ext/ext.h"

typedef struct handle_object {
    PyObject base;
    const py_handle_class *class;
    void *owned;
} handle_object;

PyObject *py_wrap(const py_handle_class *class, void *owned)
{
    if (!owned)
        return NULL;
    handle_object *handle = (handle_object *)PyType_GenericAlloc(class->type, 0);
    if (!handle) {
        class->release(owned);
        return NULL;
    }
    handle->class = class;
    handle->owned = owned;
    return &handle->base;
}

void *py_owned(PyObject *handle)
{
    return ((handle_object *)handle)->owned;
}

static void free_handle(PyObject *handle)
{
    ((handle_object *)handle)->class->release(py_owned(handle));
    py_free_object(handle);
}

static int unwrap(const py_handle_class *class, PyObject *object, void *owned)
{
    if (!Py_IS_TYPE(object, class->type))
        return py_wrong_type(class->noun, object) != NULL;
    *(void **)owned = py_owned(object);
    return 1;
}

int py_to_data(PyObject *object, void *data)
{
    return unwrap(&py_data_class, object, data);
}

int py_to_optional_data(PyObject *object, void *data)
{
    *(barge_data **)data = NULL;
    return object == Py_None || py_to_data(object, data);
}

int py_to_table(PyObject *object, void *table)
{
    return unwrap(&py_table_class, object, table);
}

int py_to_client(PyObject *object, void *client)
{
    return unwrap(&py_client_class, object, client);
}

PyTypeObject *py_add_type(PyObject *module, const char *name, int size, unsigned flags,
                          PyType_Slot *slots)
{
    PyType_Spec spec = {.name = name, .basicsize = size, .flags = flags, .slots = slots};
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(&spec);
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

static bool add_handle_class(PyObject *module, py_handle_class *class)
{
    /* A slot may not be NULL, so a class without properties ends the list one slot early. */
    PyType_Slot slots[] = {
        {.slot = Py_tp_dealloc, .pfunc = free_handle},
        {.slot = Py_tp_methods, .pfunc = class->methods},
        {.slot = class->properties ? Py_tp_getset : 0, .pfunc = class->properties},
        {0}};
    class->type = py_add_type(module, class->name, sizeof(handle_object),
                              Py_TPFLAGS_DISALLOW_INSTANTIATION, slots);
    return class->type != NULL;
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
    {.ml_name = "set_pool_limit", .ml_meth = set_pool_limit, .ml_flags = METH_O},
    {.ml_name = "gpu_count", .ml_meth = gpu_count, .ml_flags = METH_NOARGS},
    {0},
};

static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                                 .m_name = "barge._barge",
                                 .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__barge(void);
PyMODINIT_FUNC PyInit__barge(void)
{
    py_handle_class *classes[] = {&py_data_class,
                                  &py_table_class,
                                  &py_client_class,
                                  &py_ticket_class,
                                  &py_shuffle_class,
                                  &py_writer_class,
                                  &py_poller_class,
                                  &py_call_class,
                                  &py_producer_class,
                                  &py_consumer_class,
                                  NULL};
    PyMethodDef *subjects[] = {py_arrow_functions,   py_client_functions,
                               py_command_functions, py_data_functions,
                               py_pack_functions,    py_partition_functions,
                               py_poller_functions,  py_stream_functions,
                               py_tree_functions,    NULL};
    PyObject *module = PyModule_Create(&definition);
    bool ready = module && py_errors_init() && py_tensor_init(module) &&
                 PyModule_AddStringConstant(module, "VERSION", barge_version()) == 0;
    for (size_t i = 0; ready && classes[i]; i++)
        ready = add_handle_class(module, classes[i]);
    for (size_t i = 0; ready && subjects[i]; i++)
        ready = PyModule_AddFunctions(module, subjects[i]) == 0;
    if (!ready)
        Py_CLEAR(module);
    return module;
}
