/* Hashing and partitioning. */
#include "python/ext/ext.h"

#include "base/memory.h"

static PyObject *hash_rows(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_data *data;
    PyObject *tuple;
    barge_hash hash;
    py_names keys;
    if (!PyArg_ParseTuple(args, "O&OO&", py_to_data, &data, &tuple, py_to_hash, &hash) ||
        !py_names_read(tuple, &keys))
        return NULL;
    DLManagedTensorVersioned *hashes = NULL;
    bool hashed = PY_WAIT(barge_hash_rows, data, keys.items, keys.count, hash, &hashes);
    free((void *)keys.items);
    return hashed ? py_dlpack_capsule(hashes, true) : NULL;
}

static PyObject *run_partition(barge_data *data, uint32_t count,
                               const barge_partition_options *options)
{
    barge_error err;
    barge_table **tables = (barge_table **)bg_try_alloc(count, sizeof(void *), &err);
    bool made = tables ? PY_WAIT(barge_partition, data, count, options, tables)
                       : py_check(BARGE_NO_SPACE, &err);
    PyObject *list = made ? PyList_New(count) : NULL;
    for (uint32_t i = 0; made && i < count; i++) {
        if (!list) {
            barge_table_release(tables[i]);
            continue;
        }
        PyObject *handle = py_wrap(&py_table_class, tables[i]);
        if (!handle || PyList_SetItem(list, i, handle) < 0)
            Py_CLEAR(list);
    }
    free((void *)tables);
    return list;
}

static PyObject *partition(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_data *data;
    uint32_t count;
    PyObject *key_tuple, *split_tuple;
    barge_partition_options options = BARGE_PARTITION_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&OO&O&OO&", py_to_data, &data, py_to_u32, &count, &key_tuple,
                          py_to_hash, &options.hash, py_to_optional_data, &options.ids,
                          &split_tuple, py_to_device, &options.device))
        return NULL;
    if (count == 0 || count > BARGE_MAX_PARTITIONS)
        return py_fail("InvalidInput", "the number of partitions must lie between 1 and %u, not %u",
                       BARGE_MAX_PARTITIONS, count);
    py_names keys;
    uint64_t *splits = NULL;
    PyObject *list = NULL;
    if (py_names_read(key_tuple, &keys) && py_splits_read(split_tuple, count, &splits)) {
        options.keys = keys.items;
        options.num_keys = keys.count;
        options.splits = splits;
        list = run_partition(data, count, &options);
    }
    free((void *)keys.items);
    free(splits);
    return list;
}

PyMethodDef py_partition_functions[] = {
    {.ml_name = "hash_rows", .ml_meth = hash_rows, .ml_flags = METH_VARARGS},
    {.ml_name = "partition", .ml_meth = partition, .ml_flags = METH_VARARGS},
    {0},
};
