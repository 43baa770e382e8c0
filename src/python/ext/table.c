/* Table: a handle that holds one reference to a barge_table. */
#include "python/ext/ext.h"

#include "base/text.h"
#include "pack/table.h"

typedef struct table_object {
    PyObject base;
    barge_table *table;
} table_object;

static PyTypeObject *table_type;

static barge_table *table_of(PyObject *self)
{
    return ((table_object *)self)->table;
}

int py_to_table(PyObject *object, void *table)
{
    if (!Py_IS_TYPE(object, table_type))
        return py_wrong_type("a table handle", object) != NULL;
    *(barge_table **)table = table_of(object);
    return 1;
}

PyObject *py_from_table(barge_status status, barge_table *table, const barge_error *err)
{
    if (status != BARGE_OK)
        return py_raise(status, err);
    PyObject *self = PyType_GenericAlloc(table_type, 0);
    if (self)
        ((table_object *)self)->table = table;
    else
        barge_table_release(table);
    return self;
}

static void table_dealloc(PyObject *self)
{
    barge_table_release(table_of(self));
    py_free_object(self);
}

static PyObject *get_kind(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromLong(barge_table_kind(table_of(self)));
}

static PyObject *get_num_rows(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(barge_table_num_rows(table_of(self)));
}

static PyObject *get_num_columns(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLong(barge_table_num_columns(table_of(self)));
}

static PyObject *get_version(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(barge_table_version(table_of(self)));
}

static PyObject *get_device(PyObject *self, void *Py_UNUSED(closure))
{
    return py_from_device(barge_table_device(table_of(self)));
}

static PyObject *get_read_only(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(barge_table_is_read_only(table_of(self)));
}

static PyObject *get_manifest(PyObject *self, void *Py_UNUSED(closure))
{
    size_t size;
    const char *manifest = barge_table_manifest(table_of(self), &size);
    return PyBytes_FromStringAndSize(manifest, (Py_ssize_t)size);
}

static PyObject *get_nbytes(PyObject *self, void *Py_UNUSED(closure))
{
    uint64_t size;
    barge_table_buffer(table_of(self), &size);
    return PyLong_FromUnsignedLongLong(size);
}

static PyObject *find(PyObject *self, PyObject *argument)
{
    const char *name;
    if (!py_to_text(argument, (void *)&name))
        return NULL;
    barge_column column;
    barge_error err;
    if (barge_table_find(table_of(self), name, &column, &err) != BARGE_OK)
        return py_fail("NoSuchColumn", "%s", err.message);
    return PyLong_FromUnsignedLong(column);
}

static PyObject *child(PyObject *self, PyObject *args)
{
    barge_column parent, column;
    uint32_t index;
    if (!PyArg_ParseTuple(args, "II", &parent, &index))
        return NULL;
    barge_error err;
    if (barge_column_child(table_of(self), parent, index, &column, &err) != BARGE_OK)
        return py_raise(err.status, &err);
    return PyLong_FromUnsignedLong(column);
}

static bool read_column(PyObject *self, PyObject *argument, barge_column *column,
                        barge_column_info *info)
{
    *info = (barge_column_info)BARGE_COLUMN_INFO;
    if (!py_to_u32(argument, column))
        return false;
    barge_error err;
    return barge_column_describe(table_of(self), *column, info, &err) == BARGE_OK ||
           py_raise(err.status, &err);
}

static PyObject *describe(PyObject *self, PyObject *argument)
{
    barge_column column;
    barge_column_info info;
    if (!read_column(self, argument, &column, &info))
        return NULL;
    return Py_BuildValue("NNKKIINNN", py_from_text(info.name), py_from_text(info.format),
                         (unsigned long long)info.length, (unsigned long long)info.null_count,
                         info.num_children, info.parts, PyBool_FromLong(info.is_dictionary),
                         PyBool_FromLong(info.has_strings), PyBool_FromLong(info.is_text));
}

static PyObject *metadata(PyObject *self, PyObject *argument)
{
    barge_column column;
    barge_column_info info;
    if (!read_column(self, argument, &column, &info))
        return NULL;
    /* barge_column_metadata would start from the first pair for each. */
    bg_reader reader = bg_read(bg_field_metadata(&table_of(self)->manifest.schema, column));
    uint32_t count = bg_get_u32(&reader);
    PyObject *pairs = PyList_New(count);
    for (uint32_t i = 0; pairs && i < count; i++) {
        bg_bytes key = bg_get_bytes(&reader);
        bg_bytes value = bg_get_bytes(&reader);
        PyObject *item = Py_BuildValue("y#y#", key.data, (Py_ssize_t)key.size, value.data,
                                       (Py_ssize_t)value.size);
        if (!item || PyList_SetItem(pairs, i, item) < 0)
            Py_CLEAR(pairs);
    }
    return pairs;
}

static PyObject *string(PyObject *self, PyObject *args)
{
    barge_column column;
    unsigned long long row;
    int is_text;
    if (!PyArg_ParseTuple(args, "IKp", &column, &row, &is_text))
        return NULL;
    const char *bytes;
    size_t size;
    barge_error err;
    if (barge_column_string(table_of(self), column, row, &bytes, &size, &err) != BARGE_OK)
        return py_raise(err.status, &err);
    if (!bytes)
        return Py_NewRef(Py_None);
    if (!is_text)
        return PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
    PyObject *text = PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)size, NULL);
    if (text || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError))
        return text;
    barge_column_info info = BARGE_COLUMN_INFO;
    barge_column_describe(table_of(self), column, &info, NULL);
    return py_fail("InvalidInput", "column %s: row %llu is not UTF-8", bg_quote(info.name).text,
                   row);
}

static PyObject *padded(PyObject *self, PyObject *args)
{
    barge_column column;
    uint64_t width;
    if (!PyArg_ParseTuple(args, "IO&", &column, py_to_u64, &width))
        return NULL;
    barge_table *result = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_column_to_padded(table_of(self), column, width, &result, &err));
    return py_from_table(status, result, &err);
}

static PyObject *copy(PyObject *self, PyObject *args)
{
    PyObject *columns, *rows;
    barge_pack_options options = BARGE_PACK_OPTIONS;
    barge_selection selection;
    if (!PyArg_ParseTuple(args, "OOO&", &columns, &rows, py_to_device, &options.device) ||
        !py_selection_read(columns, rows, &selection))
        return NULL;
    barge_table *result = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_table_copy(table_of(self), &selection, &options, &result, &err));
    free((void *)selection.columns);
    return py_from_table(status, result, &err);
}

static PyObject *sparse(PyObject *self, PyObject *Py_UNUSED(args))
{
    barge_sparse found = BARGE_SPARSE;
    barge_error err;
    if (barge_table_sparse(table_of(self), &found, &err) != BARGE_OK)
        return py_raise(err.status, &err);
    return Py_BuildValue("ssKKKNN", barge_sparse_format_name(found.format),
                         barge_sparse_structure_name(found.structure),
                         (unsigned long long)found.shape[0], (unsigned long long)found.shape[1],
                         (unsigned long long)found.num_stored, PyBool_FromLong(found.is_iso),
                         PyBool_FromLong(found.has_fill));
}

static PyObject *ack(PyObject *self, PyObject *Py_UNUSED(args))
{
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_ack(table_of(self), &err));
    return py_none_or_raise(status, &err);
}

static PyGetSetDef properties[] = {
    {"kind", get_kind},         {"num_rows", get_num_rows}, {"num_columns", get_num_columns},
    {"version", get_version},   {"device", get_device},     {"read_only", get_read_only},
    {"manifest", get_manifest}, {"nbytes", get_nbytes},     {0},
};

static PyMethodDef methods[] = {
    {"find", find, METH_O, NULL},           {"child", child, METH_VARARGS, NULL},
    {"describe", describe, METH_O, NULL},   {"metadata", metadata, METH_O, NULL},
    {"string", string, METH_VARARGS, NULL}, {"padded", padded, METH_VARARGS, NULL},
    {"copy", copy, METH_VARARGS, NULL},     {"sparse", sparse, METH_NOARGS, NULL},
    {"ack", ack, METH_NOARGS, NULL},        {0},
};

bool py_table_init(PyObject *module)
{
    PyType_Slot slots[] = {
        {Py_tp_dealloc, table_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};
    PyType_Spec spec = {"barge._barge.Table", sizeof(table_object), 0,
                        Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    table_type = py_add_type(module, &spec);
    return table_type != NULL;
}
