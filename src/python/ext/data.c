/* Data: a handle on a barge_data. The package lets one thread at a time use it. */
#include "python/ext/ext.h"

#include "base/text.h"

static void release_data(void *data)
{
    /* A producer's release callback may run Python, which must not meet a pending exception. */
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    barge_data_free(data);
    PyErr_Restore(type, value, traceback);
}

static PyObject *data_new(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    barge_data *data = NULL;
    return PY_CALL(barge_data_new, &data) ? py_wrap(&py_data_class, data) : NULL;
}

static PyObject *data_from_table(PyObject *Py_UNUSED(module), PyObject *handle)
{
    barge_table *table;
    if (!py_to_table(handle, (void *)&table))
        return NULL;
    barge_data *data = NULL;
    return PY_CALL(barge_data_from_table, table, &data) ? py_wrap(&py_data_class, data) : NULL;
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
    return PY_CALL(barge_data_from_arrow_device, schema, &array, &data)
               ? py_wrap(&py_data_class, data)
               : NULL;
}

/* Reading a stream may run a query, on threads that need the GIL. */
static PyObject *data_from_stream(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, "arrow_device_array_stream")) {
        struct ArrowDeviceArrayStream *held =
            PyCapsule_GetPointer(capsule, "arrow_device_array_stream");
        struct ArrowDeviceArrayStream stream = *held;
        held->release = NULL;
        return py_wrap(&py_data_class,
                       PY_MAKE(barge_data, barge_data_from_arrow_device_stream, &stream));
    }
    struct ArrowArrayStream stream;
    if (!py_arrow_take_stream(capsule, &stream))
        return NULL;
    return py_wrap(&py_data_class, PY_MAKE(barge_data, barge_data_from_arrow_stream, &stream));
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
    if (!tensor)
        return NULL;
    if (code) /* The producer could not export this type, so it sent integers of the same size. */
        tensor->dl_tensor.dtype.code = code;
    return py_none_if(PY_CALL(barge_data_add_tensor, py_owned(self), name, tensor, stream));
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
    return py_none_if(PY_CALL(barge_data_add_arrow, py_owned(self), name, schema, &array));
}

static PyObject *add_stream(PyObject *self, PyObject *args)
{
    const char *name;
    PyObject *capsule;
    struct ArrowArrayStream stream;
    if (!PyArg_ParseTuple(args, "O&O", py_to_text, &name, &capsule) ||
        !py_arrow_take_stream(capsule, &stream))
        return NULL;
    return py_none_if(PY_WAIT(barge_data_add_arrow_stream, py_owned(self), name, &stream));
}

static bool borrow_strings(const char *name, PyObject *items, size_t count, const char **strings,
                           size_t *sizes, uint64_t *total)
{
    bool is_list = PyList_Check(items);
    for (Py_ssize_t i = 0; i < (Py_ssize_t)count; i++) {
        PyObject *item = is_list ? PyList_GetItem(items, i) : PyTuple_GetItem(items, i);
        if (item == Py_None)
            continue;
        if (!PyUnicode_CheckExact(item) && !PyUnicode_Check(item)) {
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
        *total += sizes[i];
    }
    return true;
}

/* The GIL is let go only for a tuple, which no other thread can change. Making one of a list visits
 * each string twice more, which costs more than to copy short strings with the GIL held. */
static bool copy_strings(barge_data *data, const char *name, PyObject *items)
{
    enum { SHORT_STRING = 256 };
    bool is_list = PyList_Check(items);
    Py_ssize_t length = is_list ? PyList_Size(items) : PyTuple_Size(items);
    if (length < 0)
        return false;
    size_t count = (size_t)length;
    uint64_t total = 0;
    barge_error err;
    BG_SCOPED(bg_free_at) const char **strings = bg_try_alloc(count + 1, sizeof(char *), &err);
    BG_SCOPED(bg_free_at) size_t *sizes = bg_try_alloc(count + 1, sizeof *sizes, &err);
    if (!py_check(strings && sizes ? BARGE_OK : BARGE_NO_SPACE, &err) ||
        !borrow_strings(name, items, count, strings, sizes, &total))
        return false;
    if (!is_list)
        return PY_WAIT(barge_data_add_strings, data, name, strings, sizes, count);
    if (total <= count * SHORT_STRING)
        return PY_CALL(barge_data_add_strings, data, name, strings, sizes, count);
    PyObject *tuple = PyList_AsTuple(items);
    bool is_added = tuple && copy_strings(data, name, tuple);
    Py_XDECREF(tuple);
    return is_added;
}

static PyObject *add_strings(PyObject *self, PyObject *args)
{
    const char *name;
    PyObject *items;
    return py_none_if(PyArg_ParseTuple(args, "O&O", py_to_text, &name, &items) &&
                      copy_strings(py_owned(self), name, items));
}

/* Whether a list or a tuple holds only what add_strings takes. Python's own walk over a long list
 * would add a quarter to the time of packing it. */
static PyObject *holds_strings(PyObject *Py_UNUSED(module), PyObject *items)
{
    bool is_list = PyList_Check(items);
    Py_ssize_t count = is_list ? PyList_Size(items) : PyTuple_Size(items);
    if (count < 0)
        return NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = is_list ? PyList_GetItem(items, i) : PyTuple_GetItem(items, i);
        if (item != Py_None && !PyUnicode_CheckExact(item) && !PyUnicode_Check(item))
            Py_RETURN_FALSE;
    }
    Py_RETURN_TRUE;
}

static PyObject *add_metadata(PyObject *self, PyObject *args)
{
    const char *key, *value;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O&s#", py_to_text, &key, &value, &size))
        return NULL;
    return py_none_if(PY_CALL(barge_data_add_metadata, py_owned(self), key, value, (size_t)size));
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
    return py_none_if(PY_CALL(barge_sparse_format_parse, format, &sparse.format) &&
                      PY_CALL(barge_sparse_structure_parse, structure, &sparse.structure) &&
                      PY_WAIT(barge_data_set_sparse, py_owned(self), &sparse));
}

static PyObject *draft_table(PyObject *self, PyObject *Py_UNUSED(args))
{
    barge_table *table = NULL;
    return PY_CALL(barge_draft_table, py_owned(self), &table) ? py_wrap(&py_table_class, table)
                                                              : NULL;
}

static PyObject *set_draft_stream(PyObject *self, PyObject *args)
{
    Py_ssize_t stream;
    if (!PyArg_ParseTuple(args, "n", &stream))
        return NULL;
    return py_none_if(PY_CALL(barge_draft_set_stream, py_owned(self), stream));
}

static PyMethodDef methods[] = {
    {.ml_name = "draft_table", .ml_meth = draft_table, .ml_flags = METH_NOARGS},
    {.ml_name = "set_draft_stream", .ml_meth = set_draft_stream, .ml_flags = METH_VARARGS},
    {.ml_name = "add_tensor", .ml_meth = add_tensor, .ml_flags = METH_VARARGS},
    {.ml_name = "add_array", .ml_meth = add_array, .ml_flags = METH_VARARGS},
    {.ml_name = "add_stream", .ml_meth = add_stream, .ml_flags = METH_VARARGS},
    {.ml_name = "add_strings", .ml_meth = add_strings, .ml_flags = METH_VARARGS},
    {.ml_name = "add_metadata", .ml_meth = add_metadata, .ml_flags = METH_VARARGS},
    {.ml_name = "set_sparse", .ml_meth = set_sparse, .ml_flags = METH_VARARGS},
    {0},
};

PyMethodDef py_data_functions[] = {
    {.ml_name = "data_new", .ml_meth = data_new, .ml_flags = METH_NOARGS},
    {.ml_name = "data_from_table", .ml_meth = data_from_table, .ml_flags = METH_O},
    {.ml_name = "data_from_array", .ml_meth = data_from_array, .ml_flags = METH_VARARGS},
    {.ml_name = "data_from_stream", .ml_meth = data_from_stream, .ml_flags = METH_O},
    {.ml_name = "holds_strings", .ml_meth = holds_strings, .ml_flags = METH_O},
    {0},
};

py_handle_class py_data_class = {.name = "barge._barge.Data",
                                 .noun = "a data handle",
                                 .methods = methods,
                                 .release = release_data};
