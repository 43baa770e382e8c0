/* Table: a handle that holds one reference to a barge_table. */
#include "python/ext/ext.h"

#include "base/text.h"
#include "interop/column.h"
#include "interop/unpack.h"
#include "table/metadata.h"

static PyObject *get_kind(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromLong(barge_table_kind(py_owned(self)));
}

static PyObject *get_num_rows(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(barge_table_num_rows(py_owned(self)));
}

static PyObject *get_num_columns(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLong(barge_table_num_columns(py_owned(self)));
}

static PyObject *get_version(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(barge_table_version(py_owned(self)));
}

static PyObject *get_device(PyObject *self, void *Py_UNUSED(closure))
{
    char name[BARGE_DEVICE_NAME_SIZE];
    return PyUnicode_FromString(barge_device_name(barge_table_device(py_owned(self)), name));
}

static PyObject *get_read_only(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(barge_table_is_read_only(py_owned(self)));
}

static PyObject *get_manifest(PyObject *self, void *Py_UNUSED(closure))
{
    size_t size;
    const char *manifest = barge_table_manifest(py_owned(self), &size);
    return PyBytes_FromStringAndSize(manifest, (Py_ssize_t)size);
}

static PyObject *get_nbytes(PyObject *self, void *Py_UNUSED(closure))
{
    uint64_t size;
    barge_table_buffer(py_owned(self), &size);
    return PyLong_FromUnsignedLongLong(size);
}

static PyObject *find(PyObject *self, PyObject *argument)
{
    const char *name;
    if (!py_to_text(argument, (void *)&name))
        return NULL;
    barge_column column;
    barge_error err;
    if (barge_table_find(py_owned(self), name, &column, &err) != BARGE_OK)
        return py_fail("NoSuchColumn", "%s", err.message);
    return PyLong_FromUnsignedLong(column);
}

static PyObject *child(PyObject *self, PyObject *args)
{
    barge_column parent, column;
    uint32_t index;
    if (!PyArg_ParseTuple(args, "II", &parent, &index))
        return NULL;
    if (!PY_CALL(barge_column_child, py_owned(self), parent, index, &column))
        return NULL;
    return PyLong_FromUnsignedLong(column);
}

static PyObject *describe(PyObject *self, PyObject *argument)
{
    barge_column column;
    barge_column_info info = BARGE_COLUMN_INFO;
    if (!py_to_u32(argument, &column) ||
        !PY_CALL(barge_column_describe, py_owned(self), column, &info))
        return NULL;
    return Py_BuildValue("NNKKIINNN", py_from_text(info.name), py_from_text(info.format),
                         (unsigned long long)info.length, (unsigned long long)info.null_count,
                         info.num_children, info.parts, PyBool_FromLong(info.is_dictionary),
                         PyBool_FromLong(info.has_strings), PyBool_FromLong(info.is_text));
}

static PyObject *metadata(PyObject *self, PyObject *argument)
{
    barge_column column;
    const barge_table *table = py_owned(self);
    if (!py_to_u32(argument, &column) || !PY_CALL(bg_column_check, table, column))
        return NULL;
    /* barge_column_metadata walks from the first pair at each call, so a loop over it would take
     * quadratic time. */
    bg_pairs pairs = bg_metadata_pairs(bg_field_metadata(&table->manifest.schema, column));
    PyObject *list = PyList_New(pairs.left);
    for (size_t i = 0; list && bg_pairs_next(&pairs); i++)
        py_list_set(&list, i,
                    Py_BuildValue("y#y#", pairs.key.data, (Py_ssize_t)pairs.key.size,
                                  pairs.value.data, (Py_ssize_t)pairs.value.size));
    return list;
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
    if (!PY_CALL(barge_column_string, py_owned(self), column, row, &bytes, &size))
        return NULL;
    if (!bytes)
        return Py_NewRef(Py_None);
    if (!is_text)
        return PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
    PyObject *text = PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)size, NULL);
    if (text || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError))
        return text;
    barge_column_info info = BARGE_COLUMN_INFO;
    barge_column_describe(py_owned(self), column, &info, NULL);
    return py_fail("InvalidInput", "column %s: row %llu is not UTF-8", bg_quote(info.name).text,
                   row);
}

static PyObject *padded(PyObject *self, PyObject *args)
{
    barge_column column;
    uint64_t width;
    if (!PyArg_ParseTuple(args, "IO&", &column, py_to_u64, &width))
        return NULL;
    return py_wrap(&py_table_class,
                   PY_MAKE(barge_table, barge_column_to_padded, py_owned(self), column, width));
}

static PyObject *copy(PyObject *self, PyObject *args)
{
    PY_NAMES(columns);
    barge_pack_options options = BARGE_PACK_OPTIONS;
    barge_selection selection = {0};
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_names, &columns, py_to_rows, &selection,
                          py_to_device, &options.device))
        return NULL;
    selection.columns = columns.items;
    selection.num_columns = columns.count;
    return py_wrap(&py_table_class,
                   PY_MAKE(barge_table, barge_table_copy, py_owned(self), &selection, &options));
}

static PyObject *sparse(PyObject *self, PyObject *Py_UNUSED(args))
{
    barge_sparse found = BARGE_SPARSE;
    if (!PY_CALL(barge_table_sparse, py_owned(self), &found))
        return NULL;
    return Py_BuildValue("ssKKKNN", barge_sparse_format_name(found.format),
                         barge_sparse_structure_name(found.structure),
                         (unsigned long long)found.shape[0], (unsigned long long)found.shape[1],
                         (unsigned long long)found.num_stored, PyBool_FromLong(found.is_iso),
                         PyBool_FromLong(found.has_fill));
}

static PyObject *ack(PyObject *self, PyObject *Py_UNUSED(args))
{
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_ack, py_owned(self));
    return py_none_if(PY_WAIT(barge_ack, py_owned(self)));
}

static PyGetSetDef properties[] = {
    {.name = "kind", .get = get_kind},
    {.name = "num_rows", .get = get_num_rows},
    {.name = "num_columns", .get = get_num_columns},
    {.name = "version", .get = get_version},
    {.name = "device", .get = get_device},
    {.name = "read_only", .get = get_read_only},
    {.name = "manifest", .get = get_manifest},
    {.name = "nbytes", .get = get_nbytes},
    {0},
};

static PyMethodDef methods[] = {
    {.ml_name = "find", .ml_meth = find, .ml_flags = METH_O},
    {.ml_name = "child", .ml_meth = child, .ml_flags = METH_VARARGS},
    {.ml_name = "describe", .ml_meth = describe, .ml_flags = METH_O},
    {.ml_name = "metadata", .ml_meth = metadata, .ml_flags = METH_O},
    {.ml_name = "string", .ml_meth = string, .ml_flags = METH_VARARGS},
    {.ml_name = "padded", .ml_meth = padded, .ml_flags = METH_VARARGS},
    {.ml_name = "copy", .ml_meth = copy, .ml_flags = METH_VARARGS},
    {.ml_name = "sparse", .ml_meth = sparse, .ml_flags = METH_NOARGS},
    {.ml_name = "ack", .ml_meth = ack, .ml_flags = METH_NOARGS},
    {0},
};

py_handle_class py_table_class = {.name = "barge._barge.Table",
                                  .noun = "a table handle",
                                  .methods = methods,
                                  .properties = properties,
                                  .release = bg_table_release_owner};
