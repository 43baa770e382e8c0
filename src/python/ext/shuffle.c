/* Shuffle and Writer: handles that own a barge_shuffle and a barge_shuffle_writer. */
#include "python/ext/ext.h"

#include "base/memory.h"

typedef struct shuffle_object {
    PyObject base;
    barge_shuffle *shuffle;
} shuffle_object;

/* The package lets one thread at a time use it. */
typedef struct writer_object {
    PyObject base;
    barge_shuffle_writer *writer;
    uint32_t partitions;
} writer_object;

static PyTypeObject *shuffle_type, *writer_type;

static barge_shuffle *shuffle_of(PyObject *self)
{
    return ((shuffle_object *)self)->shuffle;
}

static barge_shuffle_writer *writer_of(PyObject *self)
{
    return ((writer_object *)self)->writer;
}

static bool read_schema(PyObject *object, barge_shuffle_options *options)
{
    if (!PyCapsule_CheckExact(object))
        return py_to_data(object, (void *)&options->like);
    options->schema = PyCapsule_GetPointer(object, "arrow_schema");
    return options->schema != NULL;
}

static PyObject *from_shuffle(barge_status status, barge_shuffle *shuffle, const barge_error *err)
{
    PyObject *self =
        status == BARGE_OK ? PyType_GenericAlloc(shuffle_type, 0) : py_raise(status, err);
    if (self)
        ((shuffle_object *)self)->shuffle = shuffle;
    else
        barge_shuffle_release(shuffle);
    return self;
}

static PyObject *open_shuffle(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_client *client;
    const char *name;
    PyObject *schema, *key_tuple, *owner_tuple, *self = NULL;
    barge_shuffle_options options = BARGE_SHUFFLE_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&OOO&O&O&OO&O&", py_to_client, &client, py_to_text, &name,
                          &schema, &key_tuple, py_to_u32, &options.partitions, py_to_u32,
                          &options.maps, py_to_hash, &options.hash, &owner_tuple, py_to_timeout,
                          &options.ttl, py_to_timeout, &options.timeout) ||
        !read_schema(schema, &options))
        return NULL;
    py_names keys = {0}, owners = {0};
    if (py_names_read(key_tuple, &keys) && py_names_read(owner_tuple, &owners)) {
        options.keys = keys.items;
        options.num_keys = keys.count;
        options.owners = owners.items;
        options.num_owners = owners.count;
        barge_shuffle *shuffle = NULL;
        barge_error err;
        barge_status status;
        WITHOUT_GIL(status = barge_shuffle_open(client, name, &options, &shuffle, &err));
        self = from_shuffle(status, shuffle, &err);
    }
    free((void *)keys.items);
    free((void *)owners.items);
    return self;
}

static void shuffle_dealloc(PyObject *self)
{
    WITHOUT_GIL(barge_shuffle_release(shuffle_of(self)));
    py_free_object(self);
}

static PyObject *shuffle_owner(PyObject *self, PyObject *argument)
{
    uint32_t partition;
    if (!py_to_u32(argument, &partition))
        return NULL;
    const char *owner = barge_shuffle_owner(shuffle_of(self), partition);
    if (!owner)
        return py_fail("InvalidInput",
                       "partition %u is out of range: the shuffle has %u partitions", partition,
                       barge_shuffle_num_partitions(shuffle_of(self)));
    return py_from_text(owner);
}

static PyObject *shuffle_decider(PyObject *self, PyObject *Py_UNUSED(args))
{
    return py_from_text(barge_shuffle_decider(shuffle_of(self)));
}

static PyObject *shuffle_writer(PyObject *self, PyObject *args)
{
    uint32_t map, attempt;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_u32, &map, py_to_u32, &attempt))
        return NULL;
    barge_shuffle_writer *writer = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_shuffle_writer_open(shuffle_of(self), map, attempt, &writer, &err));
    PyObject *made =
        status == BARGE_OK ? PyType_GenericAlloc(writer_type, 0) : py_raise(status, &err);
    if (!made) {
        barge_shuffle_writer_free(writer);
        return NULL;
    }
    ((writer_object *)made)->writer = writer;
    ((writer_object *)made)->partitions = barge_shuffle_num_partitions(shuffle_of(self));
    return made;
}

static PyObject *shuffle_read(PyObject *self, PyObject *args)
{
    uint32_t partition;
    barge_read_options options = BARGE_READ_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_u32, &partition, py_to_timeout, &options.timeout,
                          py_to_device, &options.device))
        return NULL;
    barge_table *table = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_shuffle_read(shuffle_of(self), partition, &options, &table, &err));
    return py_from_table(status, table, &err);
}

static PyObject *shuffle_read_batch(PyObject *self, PyObject *args)
{
    uint32_t partition;
    uint64_t max_bytes;
    barge_shuffle_cursor cursor = {0};
    barge_read_options options = BARGE_READ_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&", py_to_u32, &partition, py_to_u64, &max_bytes,
                          py_to_u64, &cursor.row, py_to_timeout, &options.timeout, py_to_device,
                          &options.device))
        return NULL;
    barge_table *table = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_shuffle_read_batch(shuffle_of(self), partition, max_bytes, &cursor,
                                                  &options, &table, &err));
    PyObject *handle = py_from_table(status, table, &err);
    return handle ? Py_BuildValue("NN", handle, PyBool_FromLong(cursor.is_at_end)) : NULL;
}

static PyObject *shuffle_sizes(PyObject *self, PyObject *argument)
{
    double timeout;
    if (!py_to_timeout(argument, &timeout))
        return NULL;
    uint32_t count = barge_shuffle_num_partitions(shuffle_of(self));
    barge_partition_size *sizes = bg_alloc(count, sizeof *sizes);
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_shuffle_sizes(shuffle_of(self), timeout, sizes, &err));
    PyObject *list = status == BARGE_OK ? PyList_New(count) : py_raise(status, &err);
    for (uint32_t i = 0; list && i < count; i++) {
        PyObject *pair = Py_BuildValue("KK", (unsigned long long)sizes[i].rows,
                                       (unsigned long long)sizes[i].bytes);
        if (!pair || PyList_SetItem(list, i, pair) < 0)
            Py_CLEAR(list);
    }
    free(sizes);
    return list;
}

static PyObject *shuffle_drop(PyObject *self, PyObject *Py_UNUSED(args))
{
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_shuffle_drop(shuffle_of(self), &err));
    return py_none_or_raise(status, &err);
}

static void writer_dealloc(PyObject *self)
{
    WITHOUT_GIL(barge_shuffle_writer_free(writer_of(self)));
    py_free_object(self);
}

static PyObject *writer_put(PyObject *self, PyObject *args)
{
    barge_data *data;
    PyObject *ids, *split_tuple;
    barge_put_options options = BARGE_PUT_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&OOO&O&", py_to_data, &data, &ids, &split_tuple, py_to_timeout,
                          &options.timeout, py_to_device, &options.device) ||
        (ids != Py_None && !py_to_data(ids, (void *)&options.ids)))
        return NULL;
    uint64_t *splits = NULL;
    PyObject *result = NULL;
    if (py_splits_read(split_tuple, ((writer_object *)self)->partitions, &splits)) {
        options.splits = splits;
        barge_error err;
        barge_status status;
        WITHOUT_GIL(status = barge_shuffle_put(writer_of(self), data, &options, &err));
        result = py_none_or_raise(status, &err);
    }
    free(splits);
    return result;
}

static PyObject *writer_commit(PyObject *self, PyObject *argument)
{
    double timeout;
    if (!py_to_timeout(argument, &timeout))
        return NULL;
    bool won = false;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_shuffle_commit(writer_of(self), timeout, &won, &err));
    return status == BARGE_OK ? PyBool_FromLong(won) : py_raise(status, &err);
}

static PyObject *writer_abort(PyObject *self, PyObject *Py_UNUSED(args))
{
    WITHOUT_GIL(barge_shuffle_abort(writer_of(self)));
    Py_RETURN_NONE;
}

static PyMethodDef shuffle_methods[] = {
    {"owner", shuffle_owner, METH_O, NULL},
    {"decider", shuffle_decider, METH_NOARGS, NULL},
    {"writer", shuffle_writer, METH_VARARGS, NULL},
    {"read", shuffle_read, METH_VARARGS, NULL},
    {"read_batch", shuffle_read_batch, METH_VARARGS, NULL},
    {"sizes", shuffle_sizes, METH_O, NULL},
    {"drop", shuffle_drop, METH_NOARGS, NULL},
    {0},
};

static PyMethodDef writer_methods[] = {
    {"put", writer_put, METH_VARARGS, NULL},
    {"commit", writer_commit, METH_O, NULL},
    {"abort", writer_abort, METH_NOARGS, NULL},
    {0},
};

static PyMethodDef functions[] = {
    {"open_shuffle", open_shuffle, METH_VARARGS, NULL},
    {0},
};

bool py_shuffle_init(PyObject *module)
{
    PyType_Slot shuffle_slots[] = {
        {Py_tp_dealloc, shuffle_dealloc}, {Py_tp_methods, shuffle_methods}, {0}};
    PyType_Slot writer_slots[] = {
        {Py_tp_dealloc, writer_dealloc}, {Py_tp_methods, writer_methods}, {0}};
    PyType_Spec shuffle_spec = {"barge._barge.Shuffle", sizeof(shuffle_object), 0,
                                Py_TPFLAGS_DISALLOW_INSTANTIATION, shuffle_slots};
    PyType_Spec writer_spec = {"barge._barge.Writer", sizeof(writer_object), 0,
                               Py_TPFLAGS_DISALLOW_INSTANTIATION, writer_slots};
    shuffle_type = py_add_type(module, &shuffle_spec);
    writer_type = shuffle_type ? py_add_type(module, &writer_spec) : NULL;
    return writer_type && PyModule_AddFunctions(module, functions) == 0;
}
