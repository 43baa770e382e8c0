/* Hashing and partitioning. */
#include "python/ext/ext.h"

#include "base/memory.h"
#include "base/text.h"

int py_to_hash(PyObject *object, void *hash)
{
    const char *text;
    if (!py_to_text(object, (void *)&text))
        return 0;
    bool is_cudf = strcmp(text, "cudf") == 0;
    *(barge_hash *)hash = is_cudf ? BARGE_HASH_CUDF : BARGE_HASH_SPARK;
    if (is_cudf || strcmp(text, "spark") == 0)
        return 1;
    py_fail("InvalidInput", "hash is \"spark\" or \"cudf\", not %s", bg_quote(text).text);
    return 0;
}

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
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_hash_rows(data, keys.items, keys.count, hash, &hashes, &err));
    free((void *)keys.items);
    return status == BARGE_OK ? py_dlpack_capsule(hashes, true) : py_raise(status, &err);
}

bool py_splits_read(PyObject *tuple, uint32_t num_partitions, uint64_t **splits)
{
    if (tuple == Py_None)
        return true;
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count + 1 != num_partitions)
        return py_fail("InvalidInput", "%zd splits make %zd partitions, not %u", count, count + 1,
                       num_partitions) != NULL;
    *splits = bg_alloc(num_partitions, sizeof **splits);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!py_to_u64(PyTuple_GetItem(tuple, i), &(*splits)[i]))
            return false;
    return true;
}

static PyObject *run_partition(barge_data *data, uint32_t count,
                               const barge_partition_options *options)
{
    barge_error err;
    barge_table **tables = (barge_table **)bg_try_alloc(count, sizeof(void *), &err);
    barge_status status = BARGE_NO_SPACE;
    if (tables)
        WITHOUT_GIL(status = barge_partition(data, count, options, tables, &err));
    PyObject *list = status == BARGE_OK ? PyList_New(count) : py_raise(status, &err);
    for (uint32_t i = 0; status == BARGE_OK && i < count; i++) {
        if (!list) {
            barge_table_release(tables[i]);
            continue;
        }
        PyObject *handle = py_from_table(status, tables[i], &err);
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
    PyObject *key_tuple, *ids, *split_tuple;
    barge_partition_options options = BARGE_PARTITION_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&OO&OOO&", py_to_data, &data, py_to_u32, &count, &key_tuple,
                          py_to_hash, &options.hash, &ids, &split_tuple, py_to_device,
                          &options.device) ||
        (ids != Py_None && !py_to_data(ids, (void *)&options.ids)))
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

static PyMethodDef functions[] = {
    {"hash_rows", hash_rows, METH_VARARGS, NULL},
    {"partition", partition, METH_VARARGS, NULL},
    {0},
};

bool py_partition_init(PyObject *module)
{
    return PyModule_AddFunctions(module, functions) == 0;
}
