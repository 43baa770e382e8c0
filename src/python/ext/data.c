/* Data: a handle on a barge_data. The package makes one for each call, so one thread uses it. */
#include "python/ext/ext.h"

#include "base/memory.h"
#include "base/text.h"

typedef struct data_object {
    PyObject base;
    barge_data *data;
} data_object;

static PyTypeObject *data_type;

static barge_data *data_of(PyObject *self)
{
    return ((data_object *)self)->data;
}

int py_to_data(PyObject *object, void *data)
{
    if (!Py_IS_TYPE(object, data_type))
        return py_wrong_type("a data handle", object) != NULL;
    *(barge_data **)data = data_of(object);
    return 1;
}

static PyObject *from_data(barge_status status, barge_data *data, const barge_error *err)
{
    if (status != BARGE_OK)
        return py_raise(status, err);
    PyObject *self = PyType_GenericAlloc(data_type, 0);
    if (self)
        ((data_object *)self)->data = data;
    else
        barge_data_free(data);
    return self;
}

static void data_dealloc(PyObject *self)
{
    /* A producer's release callback may run Python, which must not meet a pending exception. */
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    barge_data_free(data_of(self));
    PyErr_Restore(type, value, traceback);
    py_free_object(self);
}

static PyObject *data_new(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    barge_data *data = NULL;
    barge_error err;
    barge_status status = barge_data_new(&data, &err);
    return from_data(status, data, &err);
}

static PyObject *data_from_table(PyObject *Py_UNUSED(module), PyObject *handle)
{
    barge_table *table;
    if (!py_to_table(handle, (void *)&table))
        return NULL;
    barge_data *data = NULL;
    barge_error err;
    barge_status status = barge_data_from_table(table, &data, &err);
    return from_data(status, data, &err);
}

static PyObject *data_from_array(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *schema_capsule, *array_capsule;
    const struct ArrowSchema *schema;
    struct ArrowDeviceArray array;
    if (!PyArg_ParseTuple(args, "OO", &schema_capsule, &array_capsule) ||
        !py_arrow_take_array(schema_capsule, array_capsule, &schema, &array))
        return NULL;
    barge_data *data = NULL;
    barge_error err;
    barge_status status = barge_data_from_arrow_device(schema, &array, &data, &err);
    return from_data(status, data, &err);
}

static bool take_stream(PyObject *capsule, struct ArrowArrayStream *stream)
{
    if (!PyCapsule_IsValid(capsule, "arrow_array_stream"))
        return py_wrong_type("a capsule named arrow_array_stream", capsule) != NULL;
    struct ArrowArrayStream *held = PyCapsule_GetPointer(capsule, "arrow_array_stream");
    *stream = *held;
    held->release = NULL;
    return true;
}

/* Reading a stream may run a query, on threads that need the GIL. */
static PyObject *data_from_stream(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    barge_data *data = NULL;
    barge_error err;
    barge_status status;
    if (PyCapsule_IsValid(capsule, "arrow_device_array_stream")) {
        struct ArrowDeviceArrayStream *held =
            PyCapsule_GetPointer(capsule, "arrow_device_array_stream");
        struct ArrowDeviceArrayStream stream = *held;
        held->release = NULL;
        WITHOUT_GIL(status = barge_data_from_arrow_device_stream(&stream, &data, &err));
        return from_data(status, data, &err);
    }
    struct ArrowArrayStream stream;
    if (!take_stream(capsule, &stream))
        return NULL;
    WITHOUT_GIL(status = barge_data_from_arrow_stream(&stream, &data, &err));
    return from_data(status, data, &err);
}

static PyObject *add_tensor(PyObject *self, PyObject *args)
{
    const char *name;
    PyObject *capsule;
    Py_ssize_t stream;
    unsigned char code = 0;
    if (!PyArg_ParseTuple(args, "O&On|b", py_to_text, &name, &capsule, &stream, &code))
        return NULL;
    DLManagedTensorVersioned *tensor = py_dlpack_take(capsule);
    barge_error err;
    if (!tensor)
        return NULL;
    if (code) /* the producer had no name for the type, and gave integers of its size */
        tensor->dl_tensor.dtype.code = code;
    return py_none_or_raise(barge_data_add_tensor(data_of(self), name, tensor, stream, &err), &err);
}

static PyObject *add_array(PyObject *self, PyObject *args)
{
    const char *name;
    PyObject *schema_capsule, *array_capsule;
    const struct ArrowSchema *schema;
    struct ArrowDeviceArray array;
    if (!PyArg_ParseTuple(args, "O&OO", py_to_text, &name, &schema_capsule, &array_capsule) ||
        !py_arrow_take_array(schema_capsule, array_capsule, &schema, &array))
        return NULL;
    barge_error err;
    return py_none_or_raise(barge_data_add_arrow(data_of(self), name, schema, &array, &err), &err);
}

static PyObject *add_stream(PyObject *self, PyObject *args)
{
    const char *name;
    PyObject *capsule;
    struct ArrowArrayStream stream;
    if (!PyArg_ParseTuple(args, "O&O", py_to_text, &name, &capsule) ||
        !take_stream(capsule, &stream))
        return NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_data_add_arrow_stream(data_of(self), name, &stream, &err));
    return py_none_or_raise(status, &err);
}

static bool borrow_strings(const char *name, PyObject *tuple, const char **strings, size_t *sizes)
{
    for (Py_ssize_t i = 0, count = PyTuple_Size(tuple); i < count; i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        if (item == Py_None)
            continue;
        if (!PyUnicode_Check(item)) {
            py_fail("WrongType",
                    "column %s: item %zd is not a str or None; give other values as a tensor or "
                    "an Arrow array",
                    bg_quote(name).text, i);
            return false;
        }
        Py_ssize_t size;
        strings[i] = PyUnicode_AsUTF8AndSize(item, &size);
        if (!strings[i]) {
            py_fail("InvalidInput", "column %s: item %zd holds a surrogate, so it is not UTF-8",
                    bg_quote(name).text, i);
            return false;
        }
        sizes[i] = (size_t)size;
    }
    return true;
}

/* The strings come as a tuple, which no other thread can change while they are copied. */
static PyObject *add_strings(PyObject *self, PyObject *args)
{
    const char *name;
    PyObject *tuple;
    if (!PyArg_ParseTuple(args, "O&O!", py_to_text, &name, &PyTuple_Type, &tuple))
        return NULL;
    size_t count = (size_t)PyTuple_Size(tuple);
    barge_error err;
    const char **strings = (const char **)bg_try_alloc(count + 1, sizeof(char *), &err);
    size_t *sizes = bg_try_alloc(count + 1, sizeof *sizes, &err);
    barge_status status = BARGE_NO_SPACE;
    if (strings && sizes && borrow_strings(name, tuple, strings, sizes))
        WITHOUT_GIL(status =
                        barge_data_add_strings(data_of(self), name, strings, sizes, count, &err));
    free((void *)strings);
    free(sizes);
    return py_none_or_raise(status, &err);
}

static PyObject *add_metadata(PyObject *self, PyObject *args)
{
    const char *key, *value;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O&s#", py_to_text, &key, &value, &size))
        return NULL;
    barge_error err;
    barge_status status = barge_data_add_metadata(data_of(self), key, value, (size_t)size, &err);
    return py_none_or_raise(status, &err);
}

static PyObject *set_sparse(PyObject *self, PyObject *args)
{
    barge_sparse sparse = BARGE_SPARSE;
    const char *format, *structure;
    int is_iso, has_fill;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&pp", py_to_text, &format, py_to_text, &structure,
                          py_to_u64, &sparse.shape[0], py_to_u64, &sparse.shape[1], py_to_u64,
                          &sparse.num_stored, &is_iso, &has_fill))
        return NULL;
    sparse.is_iso = is_iso;
    sparse.has_fill = has_fill;
    barge_error err;
    barge_status status = barge_sparse_format_parse(format, &sparse.format, &err);
    if (status == BARGE_OK)
        status = barge_sparse_structure_parse(structure, &sparse.structure, &err);
    if (status == BARGE_OK)
        WITHOUT_GIL(status = barge_data_set_sparse(data_of(self), &sparse, &err));
    return py_none_or_raise(status, &err);
}

static PyMethodDef methods[] = {
    {"add_tensor", add_tensor, METH_VARARGS, NULL},
    {"add_array", add_array, METH_VARARGS, NULL},
    {"add_stream", add_stream, METH_VARARGS, NULL},
    {"add_strings", add_strings, METH_VARARGS, NULL},
    {"add_metadata", add_metadata, METH_VARARGS, NULL},
    {"set_sparse", set_sparse, METH_VARARGS, NULL},
    {0},
};

static PyMethodDef functions[] = {
    {"data_new", data_new, METH_NOARGS, NULL},
    {"data_from_table", data_from_table, METH_O, NULL},
    {"data_from_array", data_from_array, METH_VARARGS, NULL},
    {"data_from_stream", data_from_stream, METH_O, NULL},
    {0},
};

bool py_data_init(PyObject *module)
{
    PyType_Slot slots[] = {{Py_tp_dealloc, data_dealloc}, {Py_tp_methods, methods}, {0}};
    PyType_Spec spec = {"barge._barge.Data", sizeof(data_object), 0,
                        Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    data_type = py_add_type(module, &spec);
    return data_type && PyModule_AddFunctions(module, functions) == 0;
}
