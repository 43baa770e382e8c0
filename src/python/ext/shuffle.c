/* Shuffle and Writer: handles that own a barge_shuffle and a barge_shuffle_writer. */
#include "python/ext/ext.h"

#include "client/shuffle.h"

/* What a Writer owns. The package lets one thread at a time use it. */
typedef struct map_writer {
    barge_shuffle_writer *writer;
    uint32_t partitions;
} map_writer;

static bool read_schema(PyObject *object, barge_shuffle_options *options)
{
    if (!PyCapsule_CheckExact(object))
        return py_to_data(object, (void *)&options->like);
    options->schema = PyCapsule_GetPointer(object, "arrow_schema");
    return options->schema != NULL;
}

PyObject *py_open_shuffle(PyObject *self, PyObject *args)
{
    barge_client *client = py_owned(self);
    const char *name;
    PyObject *schema;
    int create;
    PY_NAMES(keys);
    PY_NAMES(owners);
    barge_shuffle_options options = BARGE_SHUFFLE_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&OO&O&O&O&O&O&O&O&p", py_to_text, &name, &schema, py_to_names,
                          &keys, py_to_u32, &options.partitions, py_to_u32, &options.maps,
                          py_to_hash, &options.hash, py_to_names, &owners, py_to_timeout,
                          &options.ttl, py_to_timeout, &options.timeout, py_to_u32,
                          &options.replicas, &create) ||
        !read_schema(schema, &options))
        return NULL;
    options.create = create;
    options.keys = keys.items;
    options.num_keys = keys.count;
    options.owners = owners.items;
    options.num_owners = owners.count;
    PY_START_IF_ASKED(PY_AS_HANDLE(py_shuffle_class), barge_start_shuffle_open, client, name,
                      &options);
    return py_wrap(&py_shuffle_class,
                   PY_MAKE(barge_shuffle, barge_shuffle_open, client, name, &options));
}

PyObject *py_join_shuffle(PyObject *self, PyObject *args)
{
    const char *id;
    double timeout;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_text, &id, py_to_timeout, &timeout))
        return NULL;
    PY_START_IF_ASKED(PY_AS_HANDLE(py_shuffle_class), barge_start_shuffle_join, py_owned(self), id,
                      timeout);
    return py_wrap(&py_shuffle_class,
                   PY_MAKE(barge_shuffle, barge_shuffle_join, py_owned(self), id, timeout));
}

PyObject *py_drop_shuffle(PyObject *self, PyObject *argument)
{
    const char *name;
    if (!py_to_text(argument, (void *)&name))
        return NULL;
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_drop_shuffle, py_owned(self), name);
    return py_none_if(PY_WAIT(barge_drop_shuffle, py_owned(self), name));
}

static void release_shuffle(void *shuffle)
{
    WITHOUT_GIL(barge_shuffle_release(shuffle));
}

static PyObject *shuffle_parameters(PyObject *self, PyObject *Py_UNUSED(args))
{
    const barge_shuffle *shuffle = py_owned(self);
    return Py_BuildValue("sNIII", barge_shuffle_id(shuffle),
                         py_from_text(barge_shuffle_name(shuffle)),
                         barge_shuffle_num_partitions(shuffle), barge_shuffle_num_maps(shuffle),
                         barge_shuffle_num_replicas(shuffle));
}

static PyObject *shuffle_socket(PyObject *self, PyObject *Py_UNUSED(args))
{
    const barge_shuffle *shuffle = py_owned(self);
    return PyUnicode_DecodeFSDefault(barge_client_socket(shuffle->client));
}

static PyObject *shuffle_owner(PyObject *self, PyObject *argument)
{
    uint32_t partition;
    if (!py_to_u32(argument, &partition))
        return NULL;
    const char *owner = barge_shuffle_owner(py_owned(self), partition);
    if (!owner)
        return py_fail("InvalidInput",
                       "partition %u is out of range: the shuffle has %u partitions", partition,
                       barge_shuffle_num_partitions(py_owned(self)));
    return py_from_text(owner);
}

static PyObject *shuffle_decider(PyObject *self, PyObject *Py_UNUSED(args))
{
    return py_from_text(barge_shuffle_decider(py_owned(self)));
}

/* The count is of the shuffle's partitions. */
static PyObject *as_writer(barge_output result, const py_outcome *outcome)
{
    map_writer made = {.writer = result.writer, .partitions = (uint32_t)outcome->count};
    return py_wrap(&py_writer_class, bg_duplicate(&made, sizeof made));
}

static PyObject *shuffle_writer(PyObject *self, PyObject *args)
{
    uint32_t map, attempt;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_u32, &map, py_to_u32, &attempt))
        return NULL;
    py_outcome outcome = {.convert = as_writer,
                          .count = barge_shuffle_num_partitions(py_owned(self))};
    PY_START_IF_ASKED(outcome, barge_start_shuffle_writer_open, py_owned(self), map, attempt);
    barge_output result;
    return PY_WAIT(barge_shuffle_writer_open, py_owned(self), map, attempt, &result.writer)
               ? as_writer(result, &outcome)
               : NULL;
}

/* What every form of a read is asked for. */
typedef struct reading {
    uint32_t partition;
    py_names columns;
    barge_read_options options;
} reading;

static void free_reading(reading *read)
{
    py_names_free(&read->columns);
}

static int to_reading(PyObject *tuple, void *result)
{
    reading *read = result;
    PyObject *maps;
    barge_read_options options = BARGE_READ_OPTIONS;
    if (!PyArg_ParseTuple(tuple, "O&O&O&OO&", py_to_u32, &read->partition, py_to_timeout,
                          &options.timeout, py_to_device, &options.device, &maps, py_to_names,
                          &read->columns))
        return 0;
    options.columns = read->columns.items;
    options.num_columns = read->columns.count;
    options.has_maps = maps != Py_None;
    read->options = options;
    return !options.has_maps || PyArg_ParseTuple(maps, "O&O&", py_to_u32, &read->options.map_start,
                                                 py_to_u32, &read->options.map_stop);
}

static PyObject *shuffle_read(PyObject *self, PyObject *argument)
{
    BG_SCOPED(free_reading) reading read = {0};
    if (!to_reading(argument, &read))
        return NULL;
    PY_START_IF_ASKED(PY_AS_HANDLE(py_table_class), barge_start_shuffle_read, py_owned(self),
                      read.partition, &read.options);
    return py_wrap(&py_table_class, PY_MAKE(barge_table, barge_shuffle_read, py_owned(self),
                                            read.partition, &read.options));
}

static PyObject *as_batch(barge_output result, const py_outcome *outcome)
{
    const barge_shuffle_cursor *cursor = outcome->place;
    return Py_BuildValue("NN", py_wrap(&py_table_class, result.table),
                         PyBool_FromLong(cursor->is_at_end));
}

static PyObject *shuffle_read_batch(PyObject *self, PyObject *args)
{
    BG_SCOPED(free_reading) reading read = {0};
    uint64_t max_bytes;
    BG_SCOPED(py_free_after_call) barge_shuffle_cursor *cursor = BG_NEW(barge_shuffle_cursor);
    if (!PyArg_ParseTuple(args, "O&O&O&", to_reading, &read, py_to_u64, &max_bytes, py_to_u64,
                          &cursor->row))
        return NULL;
    py_outcome outcome = {.convert = as_batch, .place = cursor};
    PY_START_IF_ASKED(outcome, barge_start_shuffle_read_batch, py_owned(self), read.partition,
                      max_bytes, cursor, &read.options);
    barge_output result;
    return PY_WAIT(barge_shuffle_read_batch, py_owned(self), read.partition, max_bytes, cursor,
                   &read.options, &result.table)
               ? as_batch(result, &outcome)
               : NULL;
}

static PyObject *shuffle_to_arrow(PyObject *self, PyObject *args)
{
    BG_SCOPED(free_reading) reading read = {0};
    uint64_t max_bytes;
    barge_shuffle_cursor cursor = {0};
    int is_at_end;
    if (!PyArg_ParseTuple(args, "O&O&O&p", to_reading, &read, py_to_u64, &max_bytes, py_to_u64,
                          &cursor.row, &is_at_end))
        return NULL;
    cursor.is_at_end = is_at_end;
    struct ArrowArrayStream *batches;
    PyObject *capsule = py_arrow_empty_stream(&batches);
    if (capsule && !PY_CALL(barge_shuffle_to_arrow, py_owned(self), read.partition, max_bytes,
                            &cursor, &read.options, batches))
        Py_CLEAR(capsule);
    return capsule;
}

static PyObject *as_sizes(barge_output Py_UNUSED(result), const py_outcome *outcome)
{
    const barge_partition_size *sizes = outcome->place;
    PyObject *list = PyList_New((Py_ssize_t)outcome->count);
    for (size_t i = 0; list && i < outcome->count; i++)
        py_list_set(&list, i,
                    Py_BuildValue("KK", (unsigned long long)sizes[i].rows,
                                  (unsigned long long)sizes[i].bytes));
    return list;
}

static PyObject *shuffle_sizes(PyObject *self, PyObject *argument)
{
    double timeout;
    if (!py_to_timeout(argument, &timeout))
        return NULL;
    uint32_t count = barge_shuffle_num_partitions(py_owned(self));
    BG_SCOPED(py_free_after_call) barge_partition_size *sizes = py_try_alloc(count, sizeof *sizes);
    if (!sizes)
        return NULL;
    py_outcome outcome = {.convert = as_sizes, .place = sizes, .count = count};
    PY_START_IF_ASKED(outcome, barge_start_shuffle_sizes, py_owned(self), timeout, sizes);
    return PY_WAIT(barge_shuffle_sizes, py_owned(self), timeout, sizes)
               ? as_sizes((barge_output){0}, &outcome)
               : NULL;
}

static PyObject *shuffle_drop(PyObject *self, PyObject *Py_UNUSED(args))
{
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_shuffle_drop, py_owned(self));
    return py_none_if(PY_WAIT(barge_shuffle_drop, py_owned(self)));
}

static void release_writer(void *owned)
{
    WITHOUT_GIL(barge_shuffle_writer_free(((map_writer *)owned)->writer));
    free(owned);
}

static PyObject *writer_put(PyObject *self, PyObject *args)
{
    const map_writer *owned = py_owned(self);
    barge_data *data;
    PyObject *split_tuple;
    barge_put_options options = BARGE_PUT_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&OO&O&", py_to_data, &data, py_to_optional_data, &options.ids,
                          &split_tuple, py_to_timeout, &options.timeout, py_to_device,
                          &options.device))
        return NULL;
    BG_SCOPED(py_free_after_call) uint64_t *splits = NULL;
    if (!py_splits_read(split_tuple, owned->partitions, &splits))
        return NULL;
    options.splits = splits;
    /* It cannot be refused: a slice of a frame with the default index has such labels too. */
    if (bg_shuffle_drops_labels(owned->writer, data) &&
        PyErr_WarnEx(PyExc_UserWarning,
                     "the shuffle has no column for pandas' row labels, so this table's RangeIndex "
                     "is dropped; call reset_index() to keep it, or reset_index(drop=True)",
                     2) != 0)
        return NULL;
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_shuffle_put, owned->writer, data, &options);
    return py_none_if(PY_WAIT(barge_shuffle_put, owned->writer, data, &options));
}

static PyObject *as_won(barge_output result, const py_outcome *Py_UNUSED(outcome))
{
    return PyBool_FromLong(result.won);
}

static PyObject *writer_commit(PyObject *self, PyObject *argument)
{
    double timeout;
    if (!py_to_timeout(argument, &timeout))
        return NULL;
    PY_START_IF_ASKED(PY_AS(as_won), barge_start_shuffle_commit,
                      ((map_writer *)py_owned(self))->writer, timeout);
    bool won = false;
    return PY_WAIT(barge_shuffle_commit, ((map_writer *)py_owned(self))->writer, timeout, &won)
               ? PyBool_FromLong(won)
               : NULL;
}

static PyObject *writer_abort(PyObject *self, PyObject *Py_UNUSED(args))
{
    WITHOUT_GIL(barge_shuffle_abort(((map_writer *)py_owned(self))->writer));
    Py_RETURN_NONE;
}

static PyMethodDef shuffle_methods[] = {
    {.ml_name = "parameters", .ml_meth = shuffle_parameters, .ml_flags = METH_NOARGS},
    {.ml_name = "socket", .ml_meth = shuffle_socket, .ml_flags = METH_NOARGS},
    {.ml_name = "owner", .ml_meth = shuffle_owner, .ml_flags = METH_O},
    {.ml_name = "decider", .ml_meth = shuffle_decider, .ml_flags = METH_NOARGS},
    {.ml_name = "writer", .ml_meth = shuffle_writer, .ml_flags = METH_VARARGS},
    {.ml_name = "read", .ml_meth = shuffle_read, .ml_flags = METH_O},
    {.ml_name = "read_batch", .ml_meth = shuffle_read_batch, .ml_flags = METH_VARARGS},
    {.ml_name = "to_arrow", .ml_meth = shuffle_to_arrow, .ml_flags = METH_VARARGS},
    {.ml_name = "sizes", .ml_meth = shuffle_sizes, .ml_flags = METH_O},
    {.ml_name = "drop", .ml_meth = shuffle_drop, .ml_flags = METH_NOARGS},
    {0},
};

static PyMethodDef writer_methods[] = {
    {.ml_name = "put", .ml_meth = writer_put, .ml_flags = METH_VARARGS},
    {.ml_name = "commit", .ml_meth = writer_commit, .ml_flags = METH_O},
    {.ml_name = "abort", .ml_meth = writer_abort, .ml_flags = METH_NOARGS},
    {0},
};

py_handle_class py_shuffle_class = {
    .name = "barge._barge.Shuffle", .methods = shuffle_methods, .release = release_shuffle};
py_handle_class py_writer_class = {
    .name = "barge._barge.Writer", .methods = writer_methods, .release = release_writer};
