/* Hashing and partitioning. */
#include "python/ext/ext.h"

static PyObject *hash_rows(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_data *data;
    PY_NAMES(keys);
    barge_hash hash;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_data, &data, py_to_names, &keys, py_to_hash, &hash))
        return NULL;
    DLManagedTensorVersioned *hashes = NULL;
    if (!PY_WAIT(barge_hash_rows, data, keys.items, keys.count, hash, &hashes))
        return NULL;
    return py_dlpack_capsule(hashes, true);
}

static PyObject *run_partition(barge_data *data, uint32_t count,
                               const barge_partition_options *options)
{
    BG_SCOPED(bg_free_at) barge_table **tables = py_try_alloc(count, sizeof(void *));
    if (!tables || !PY_WAIT(barge_partition, data, count, options, tables))
        return NULL;
    PyObject *list = PyList_New(count);
    for (uint32_t i = 0; i < count; i++) {
        if (list)
            py_list_set(&list, i, py_wrap(&py_table_class, tables[i]));
        else
            barge_table_release(tables[i]);
    }
    return list;
}

static PyObject *partition(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_data *data;
    uint32_t count;
    PY_NAMES(keys);
    PyObject *split_tuple;
    barge_partition_options options = BARGE_PARTITION_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&OO&", py_to_data, &data, py_to_u32, &count, py_to_names,
                          &keys, py_to_hash, &options.hash, py_to_optional_data, &options.ids,
                          &split_tuple, py_to_device, &options.device))
        return NULL;
    if (count == 0 || count > BARGE_MAX_PARTITIONS)
        return py_fail("InvalidInput", "the number of partitions must lie between 1 and %u, not %u",
                       BARGE_MAX_PARTITIONS, count);
    BG_SCOPED(bg_free_at) uint64_t *splits = NULL;
    if (!py_splits_read(split_tuple, count, &splits))
        return NULL;
    options.keys = keys.items;
    options.num_keys = keys.count;
    options.splits = splits;
    return run_partition(data, count, &options);
}

PyMethodDef py_partition_functions[] = {
    {.ml_name = "hash_rows", .ml_meth = hash_rows, .ml_flags = METH_VARARGS},
    {.ml_name = "partition", .ml_meth = partition, .ml_flags = METH_VARARGS},
    {0},
};
