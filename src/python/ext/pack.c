/* Tables without a daemon: packing, unpacking, libcudf's layout and files. */
#include "python/ext/ext.h"

static PyObject *pack(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_data *data;
    barge_pack_options options = BARGE_PACK_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_data, &data, py_to_device, &options.device,
                          py_to_validation, &options.validate))
        return NULL;
    return py_wrap(&py_table_class, PY_MAKE(barge_table, barge_pack, data, &options));
}

static PyObject *unpack(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *manifest;
    Py_ssize_t size;
    PyObject *source;
    barge_validation validate;
    py_borrowed buffer;
    if (!PyArg_ParseTuple(args, "y#OO&", &manifest, &size, &source, py_to_validation, &validate) ||
        !py_borrow(source, validate, &buffer))
        return NULL;
    return py_wrap(&py_table_class, PY_MAKE(barge_table, barge_unpack, manifest, (size_t)size,
                                            buffer.bytes, buffer.size, &buffer.options));
}

static PyObject *cudf_unpack(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *metadata;
    Py_ssize_t size;
    PyObject *source;
    barge_validation validate;
    PY_NAMES(names);
    py_borrowed buffer;
    if (!PyArg_ParseTuple(args, "y#OO&O&", &metadata, &size, &source, py_to_names, &names,
                          py_to_validation, &validate) ||
        !py_borrow(source, validate, &buffer))
        return NULL;
    return py_wrap(&py_table_class,
                   PY_MAKE(barge_table, barge_cudf_unpack, metadata, (size_t)size, buffer.bytes,
                           buffer.size, names.items, names.count, &buffer.options));
}

static PyObject *cudf_pack(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_table *table, *data = NULL;
    int legacy;
    if (!PyArg_ParseTuple(args, "O&p", py_to_table, &table, &legacy))
        return NULL;
    barge_cudf_header header = legacy ? BARGE_CUDF_HEADER_LEGACY : BARGE_CUDF_HEADER_VERSIONED;
    void *metadata = NULL;
    size_t size = 0;
    if (!PY_WAIT(barge_cudf_pack, table, header, &metadata, &size, &data))
        return NULL;
    PyObject *pair = Py_BuildValue("NN", PyBytes_FromStringAndSize(metadata, (Py_ssize_t)size),
                                   py_wrap(&py_table_class, data));
    free(metadata);
    return pair;
}

static PyObject *cudf_convert(PyObject *Py_UNUSED(module), PyObject *handle)
{
    barge_table *table;
    if (!py_to_table(handle, (void *)&table))
        return NULL;
    return py_wrap(&py_table_class, PY_MAKE(barge_table, barge_cudf_convert, table));
}

static PyObject *file_write(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_table *table;
    const char *path;
    uint32_t mode;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_table, &table, py_to_path, &path, py_to_u32, &mode))
        return NULL;
    return py_none_if(PY_WAIT(barge_file_write, table, path, mode));
}

static PyObject *file_open(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *path;
    barge_file_options options = BARGE_FILE_OPTIONS;
    int verify;
    if (!PyArg_ParseTuple(args, "O&O&O&p", py_to_path, &path, py_to_device, &options.device,
                          py_to_validation, &options.validate, &verify))
        return NULL;
    options.verify = verify;
    return py_wrap(&py_table_class, PY_MAKE(barge_table, barge_file_open, path, &options));
}

static PyObject *file_verify(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const char *path;
    if (!py_to_path(argument, (void *)&path))
        return NULL;
    return py_none_if(PY_WAIT(barge_file_verify, path));
}

PyMethodDef py_pack_functions[] = {
    {.ml_name = "pack", .ml_meth = pack, .ml_flags = METH_VARARGS},
    {.ml_name = "unpack", .ml_meth = unpack, .ml_flags = METH_VARARGS},
    {.ml_name = "cudf_unpack", .ml_meth = cudf_unpack, .ml_flags = METH_VARARGS},
    {.ml_name = "cudf_pack", .ml_meth = cudf_pack, .ml_flags = METH_VARARGS},
    {.ml_name = "cudf_convert", .ml_meth = cudf_convert, .ml_flags = METH_O},
    {.ml_name = "file_write", .ml_meth = file_write, .ml_flags = METH_VARARGS},
    {.ml_name = "file_open", .ml_meth = file_open, .ml_flags = METH_VARARGS},
    {.ml_name = "file_verify", .ml_meth = file_verify, .ml_flags = METH_O},
    {0},
};
