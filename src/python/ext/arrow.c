/* Arrow's structs into and out of capsules. */
#include "python/ext/ext.h"

/* A consumer moves the struct out of a capsule, which leaves its `release` NULL. */
#define DEFINE_DESTRUCTOR(function, type) \
    static void function(PyObject *capsule) \
    { \
        struct type *held = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)); \
        if (held->release) \
            held->release(held); \
        free(held); \
    }
DEFINE_DESTRUCTOR(destroy_schema, ArrowSchema)
DEFINE_DESTRUCTOR(destroy_array, ArrowArray) /* an ArrowDeviceArray starts with one */
DEFINE_DESTRUCTOR(destroy_stream, ArrowArrayStream)
DEFINE_DESTRUCTOR(destroy_device_stream, ArrowDeviceArrayStream)

bool py_arrow_take_array(PyObject *schema_capsule, PyObject *array_capsule,
                         const struct ArrowSchema **schema, struct ArrowDeviceArray *array)
{
    if (!PyCapsule_IsValid(schema_capsule, "arrow_schema"))
        return py_wrong_type("a capsule named arrow_schema", schema_capsule) != NULL;
    *schema = PyCapsule_GetPointer(schema_capsule, "arrow_schema");
    if (PyCapsule_IsValid(array_capsule, "arrow_device_array")) {
        struct ArrowDeviceArray *held = PyCapsule_GetPointer(array_capsule, "arrow_device_array");
        *array = *held;
        held->array.release = NULL;
        return true;
    }
    if (!PyCapsule_IsValid(array_capsule, "arrow_array"))
        return py_wrong_type("a capsule named arrow_array", array_capsule) != NULL;
    struct ArrowArray *held = PyCapsule_GetPointer(array_capsule, "arrow_array");
    *array =
        (struct ArrowDeviceArray){.array = *held, .device_id = -1, .device_type = ARROW_DEVICE_CPU};
    held->release = NULL;
    return true;
}

bool py_arrow_take_stream(PyObject *capsule, struct ArrowArrayStream *stream)
{
    if (!PyCapsule_IsValid(capsule, "arrow_array_stream"))
        return py_wrong_type("a capsule named arrow_array_stream", capsule) != NULL;
    struct ArrowArrayStream *held = PyCapsule_GetPointer(capsule, "arrow_array_stream");
    *stream = *held;
    held->release = NULL;
    return true;
}

/* A capsule around a zeroed struct, for the caller to fill through `*held`. */
static PyObject *empty_capsule(const char *name, size_t size, PyCapsule_Destructor destroy,
                               void *held)
{
    void *memory = py_try_alloc(1, size);
    if (!memory)
        return NULL;
    PyObject *capsule = PyCapsule_New(memory, name, destroy);
    if (capsule)
        *(void **)held = memory;
    else
        free(memory);
    return capsule;
}

PyObject *py_arrow_empty_stream(struct ArrowArrayStream **stream)
{
    return empty_capsule("arrow_array_stream", sizeof **stream, destroy_stream, (void *)stream);
}

/* Exports a table that is on a GPU as a host array. The stream export makes the copy. */
static barge_status to_host_array(barge_table *table, barge_column column,
                                  struct ArrowSchema *schema, struct ArrowArray *array,
                                  barge_error *err)
{
    struct ArrowArrayStream stream;
    BG_TRY(barge_column_to_arrow_stream(table, column, &stream, err));
    barge_status status = BARGE_OK;
    if (stream.get_schema(&stream, schema) != 0 || stream.get_next(&stream, array) != 0) {
        const char *cause = stream.get_last_error(&stream);
        status = bg_fail(err, BARGE_DEVICE_ERROR, "%s", cause ? cause : "the export failed");
    }
    stream.release(&stream);
    return status;
}

static PyObject *export_array(barge_table *table, barge_column column, bool on_device)
{
    struct ArrowSchema *schema = NULL;
    struct ArrowDeviceArray *array = NULL;
    PyObject *pair = Py_BuildValue(
        "NN", empty_capsule("arrow_schema", sizeof *schema, destroy_schema, (void *)&schema),
        empty_capsule(on_device ? "arrow_device_array" : "arrow_array", sizeof *array,
                      destroy_array, (void *)&array));
    bool must_copy = !on_device && barge_table_device(table).type != BARGE_DEVICE_HOST;
    if (pair && !(must_copy ? PY_WAIT(to_host_array, table, column, schema, &array->array)
                            : PY_CALL(barge_column_to_arrow, table, column, schema, array)))
        Py_CLEAR(pair);
    return pair;
}

static PyObject *export_schema(barge_table *table, barge_column column)
{
    struct ArrowSchema *schema = NULL;
    PyObject *capsule =
        empty_capsule("arrow_schema", sizeof *schema, destroy_schema, (void *)&schema);
    if (capsule && !PY_CALL(barge_column_to_arrow, table, column, schema, NULL))
        Py_CLEAR(capsule);
    return capsule;
}

static PyObject *export_stream(barge_table *table, barge_column column)
{
    struct ArrowArrayStream *stream = NULL;
    PyObject *capsule = py_arrow_empty_stream(&stream);
    if (capsule && !PY_WAIT(barge_column_to_arrow_stream, table, column, stream))
        Py_CLEAR(capsule);
    return capsule;
}

static PyObject *export_device_stream(barge_table *table, barge_column column)
{
    struct ArrowDeviceArrayStream *stream = NULL;
    PyObject *capsule = empty_capsule("arrow_device_array_stream", sizeof *stream,
                                      destroy_device_stream, (void *)&stream);
    if (capsule && !PY_CALL(barge_column_to_arrow_device_stream, table, column, stream))
        Py_CLEAR(capsule);
    return capsule;
}

static PyObject *export_arrow(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_table *table;
    barge_column column;
    const char *form;
    if (!PyArg_ParseTuple(args, "O&Is", py_to_table, &table, &column, &form))
        return NULL;
    if (strcmp(form, "schema") == 0)
        return export_schema(table, column);
    if (strcmp(form, "stream") == 0)
        return export_stream(table, column);
    if (strcmp(form, "device_stream") == 0)
        return export_device_stream(table, column);
    return export_array(table, column, strcmp(form, "device_array") == 0);
}

PyMethodDef py_arrow_functions[] = {
    {.ml_name = "export_arrow", .ml_meth = export_arrow, .ml_flags = METH_VARARGS}, {0}};
