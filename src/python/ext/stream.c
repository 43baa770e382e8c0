/* Producer and Consumer: handles on the two ends of a stream. */
#include "python/ext/ext.h"

static PyObject *open_producer(PyObject *self, PyObject *args)
{
    barge_client *client;
    const char *name;
    PY_NAMES(to);
    int any_schema;
    barge_producer_options options = BARGE_PRODUCER_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&O&O&O&p", py_to_client, &client, py_to_text, &name,
                          py_to_names, &to, py_to_timeout, &options.timeout, py_to_device,
                          &options.device, py_to_u64, &options.max_bytes, py_to_u64,
                          &options.max_depth, py_to_u64, &options.prefetch, &any_schema))
        return NULL;
    options.to = to.items;
    options.num_to = to.count;
    options.any_schema = any_schema;
    PY_START_IF_ASKED(PY_AS_HANDLE(py_producer_class), barge_start_producer_open, client, name,
                      &options);
    return py_wrap(&py_producer_class,
                   PY_MAKE(barge_producer, barge_producer_open, client, name, &options));
}

static PyObject *declare(PyObject *self, PyObject *capsule)
{
    if (!PyCapsule_IsValid(capsule, "arrow_schema"))
        return py_wrong_type("a capsule named arrow_schema", capsule);
    const struct ArrowSchema *schema = PyCapsule_GetPointer(capsule, "arrow_schema");
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_producer_declare, py_owned(self), schema);
    return py_none_if(PY_WAIT(barge_producer_declare, py_owned(self), schema));
}

static PyObject *put(PyObject *self, PyObject *handle)
{
    barge_data *data;
    if (!py_to_data(handle, (void *)&data))
        return NULL;
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_producer_put, py_owned(self), data);
    return py_none_if(PY_WAIT(barge_producer_put, py_owned(self), data));
}

static PyObject *put_arrow(PyObject *self, PyObject *capsule)
{
    struct ArrowArrayStream batches;
    return py_none_if(py_arrow_take_stream(capsule, &batches) &&
                      PY_WAIT(barge_producer_put_arrow, py_owned(self), &batches));
}

static PyObject *wait_for_place(PyObject *self, PyObject *Py_UNUSED(args))
{
    return py_none_if(PY_WAIT(barge_producer_wait, py_owned(self)));
}

static PyObject *flush(PyObject *self, PyObject *Py_UNUSED(args))
{
    return py_none_if(PY_WAIT(barge_producer_flush, py_owned(self)));
}

static PyObject *end(PyObject *self, PyObject *Py_UNUSED(args))
{
    PY_START_IF_ASKED(PY_AS_HANDLE(py_ticket_class), barge_start_producer_end, py_owned(self));
    return py_wrap(&py_ticket_class, PY_MAKE(barge_ticket, barge_producer_end, py_owned(self)));
}

static PyObject *fail(PyObject *self, PyObject *argument)
{
    const char *reason;
    if (!py_to_text(argument, (void *)&reason))
        return NULL;
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_producer_fail, py_owned(self), reason);
    WITHOUT_GIL(barge_producer_fail(py_owned(self), reason));
    return py_none_if(!PyErr_Occurred());
}

static void release_producer(void *producer)
{
    WITHOUT_GIL(barge_producer_free(producer));
}

static PyObject *open_consumer(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_client *client;
    const char *name;
    int any_schema, takes_turns;
    barge_consumer_options options = BARGE_CONSUMER_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&O&O&pp", py_to_client, &client, py_to_text, &name,
                          py_to_timeout, &options.timeout, py_to_timeout, &options.patience,
                          py_to_u64, &options.producers, py_to_device, &options.device,
                          py_to_validation, &options.validate, &any_schema, &takes_turns))
        return NULL;
    options.any_schema = any_schema;
    options.takes_turns = takes_turns;
    return py_wrap(&py_consumer_class,
                   PY_MAKE(barge_consumer, barge_consumer_open, client, name, &options));
}

static PyObject *table_or_none(bool succeeded, barge_table *table)
{
    return succeeded && table ? py_wrap(&py_table_class, table) : py_none_if(succeeded);
}

static PyObject *as_batch(barge_output result, const py_outcome *Py_UNUSED(outcome))
{
    return table_or_none(true, result.table);
}

static PyObject *next_table(PyObject *self, PyObject *Py_UNUSED(args))
{
    PY_START_IF_ASKED(PY_AS(as_batch), barge_start_consumer_next, py_owned(self));
    barge_table *table = NULL;
    bool succeeded = PY_WAIT(barge_consumer_next, py_owned(self), &table);
    return table_or_none(succeeded, table);
}

static PyObject *accept_table(PyObject *self, PyObject *handle)
{
    barge_table *taken, *table = NULL;
    bool succeeded = py_to_table(handle, (void *)&taken) &&
                     PY_WAIT(barge_consumer_accept, py_owned(self), taken, &table);
    return table_or_none(succeeded, table);
}

static PyObject *to_arrow(PyObject *self, PyObject *Py_UNUSED(args))
{
    struct ArrowArrayStream *batches = NULL;
    PyObject *capsule = py_arrow_empty_stream(&batches);
    if (capsule && !PY_CALL(barge_consumer_to_arrow, py_owned(self), batches))
        Py_CLEAR(capsule);
    return capsule;
}

static void release_consumer(void *consumer)
{
    WITHOUT_GIL(barge_consumer_free(consumer));
}

static PyObject *data_for_send(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_client *client;
    barge_device device;
    PyObject *capsule;
    struct ArrowArrayStream batches;
    if (!PyArg_ParseTuple(args, "O&O&O", py_to_client, &client, py_to_device, &device, &capsule) ||
        !py_arrow_take_stream(capsule, &batches))
        return NULL;
    return py_wrap(&py_data_class,
                   PY_MAKE(barge_data, barge_data_from_arrow_stream_for, client, device, &batches));
}

static PyMethodDef producer_methods[] = {
    {.ml_name = "declare", .ml_meth = declare, .ml_flags = METH_O},
    {.ml_name = "put", .ml_meth = put, .ml_flags = METH_O},
    {.ml_name = "put_arrow", .ml_meth = put_arrow, .ml_flags = METH_O},
    {.ml_name = "wait", .ml_meth = wait_for_place, .ml_flags = METH_NOARGS},
    {.ml_name = "flush", .ml_meth = flush, .ml_flags = METH_NOARGS},
    {.ml_name = "end", .ml_meth = end, .ml_flags = METH_NOARGS},
    {.ml_name = "fail", .ml_meth = fail, .ml_flags = METH_O},
    {0},
};

static PyMethodDef consumer_methods[] = {
    {.ml_name = "next", .ml_meth = next_table, .ml_flags = METH_NOARGS},
    {.ml_name = "accept", .ml_meth = accept_table, .ml_flags = METH_O},
    {.ml_name = "to_arrow", .ml_meth = to_arrow, .ml_flags = METH_NOARGS},
    {0},
};

PyMethodDef py_stream_functions[] = {
    {.ml_name = "open_producer", .ml_meth = open_producer, .ml_flags = METH_VARARGS},
    {.ml_name = "open_consumer", .ml_meth = open_consumer, .ml_flags = METH_VARARGS},
    {.ml_name = "data_for_send", .ml_meth = data_for_send, .ml_flags = METH_VARARGS},
    {0},
};

py_handle_class py_producer_class = {
    .name = "barge._barge.Producer", .methods = producer_methods, .release = release_producer};
py_handle_class py_consumer_class = {
    .name = "barge._barge.Consumer", .methods = consumer_methods, .release = release_consumer};
