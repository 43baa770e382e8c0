/* Tables without a daemon: packing, unpacking, libcudf's layout and files. */
#include "python/ext/borrow.h"

static PyObject *pack(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_data *data;
    barge_pack_options options = BARGE_PACK_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_data, &data, py_to_device, &options.device,
                          py_to_validation, &options.validate))
        return NULL;
    barge_table *table = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_pack(data, &options, &table, &err));
    return py_from_table(status, table, &err);
}

static PyObject *unpack(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *manifest;
    Py_ssize_t size;
    PyObject *source;
    barge_validation validate;
    py_borrowed buffer;
    if (!PyArg_ParseTuple(args, "y#OO&", &manifest, &size, &source, py_to_validation, &validate) ||
        !py_borrow(source, &buffer))
        return NULL;
    buffer.options.validate = validate;
    barge_table *table = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_unpack(manifest, (size_t)size, buffer.bytes, buffer.size,
                                      &buffer.options, &table, &err));
    return py_from_table(status, table, &err);
}

static PyObject *cudf_unpack(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *metadata;
    Py_ssize_t size;
    PyObject *source, *tuple;
    barge_validation validate;
    py_names names;
    if (!PyArg_ParseTuple(args, "y#OOO&", &metadata, &size, &source, &tuple, py_to_validation,
                          &validate) ||
        !py_names_read(tuple, &names))
        return NULL;
    py_borrowed buffer;
    barge_table *table = NULL;
    barge_error err;
    barge_status status = BARGE_INVALID_INPUT;
    if (py_borrow(source, &buffer)) {
        buffer.options.validate = validate;
        WITHOUT_GIL(status =
                        barge_cudf_unpack(metadata, (size_t)size, buffer.bytes, buffer.size,
                                          names.items, names.count, &buffer.options, &table, &err));
    }
    free((void *)names.items);
    return py_from_table(status, table, &err);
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
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_cudf_pack(table, header, &metadata, &size, &data, &err));
    if (status != BARGE_OK)
        return py_raise(status, &err);
    PyObject *pair = Py_BuildValue("NN", PyBytes_FromStringAndSize(metadata, (Py_ssize_t)size),
                                   py_from_table(status, data, &err));
    free(metadata);
    return pair;
}

static PyObject *cudf_convert(PyObject *Py_UNUSED(module), PyObject *handle)
{
    barge_table *table, *converted = NULL;
    if (!py_to_table(handle, (void *)&table))
        return NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_cudf_convert(table, &converted, &err));
    return py_from_table(status, converted, &err);
}

static PyObject *file_write(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_table *table;
    const char *path;
    uint32_t mode;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_table, &table, py_to_path, &path, py_to_u32, &mode))
        return NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_file_write(table, path, mode, &err));
    return py_none_or_raise(status, &err);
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
    barge_table *table = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_file_open(path, &options, &table, &err));
    return py_from_table(status, table, &err);
}

static PyObject *file_verify(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const char *path;
    if (!py_to_path(argument, (void *)&path))
        return NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_file_verify(path, &err));
    return py_none_or_raise(status, &err);
}

static PyMethodDef functions[] = {
    {"pack", pack, METH_VARARGS, NULL},
    {"unpack", unpack, METH_VARARGS, NULL},
    {"cudf_unpack", cudf_unpack, METH_VARARGS, NULL},
    {"cudf_pack", cudf_pack, METH_VARARGS, NULL},
    {"cudf_convert", cudf_convert, METH_O, NULL},
    {"file_write", file_write, METH_VARARGS, NULL},
    {"file_open", file_open, METH_VARARGS, NULL},
    {"file_verify", file_verify, METH_O, NULL},
    {0},
};

bool py_pack_init(PyObject *module)
{
    return PyModule_AddFunctions(module, functions) == 0;
}
