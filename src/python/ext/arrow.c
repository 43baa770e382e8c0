/* Arrow's structs into and out of capsules. */
#include "python/ext/ext.h"

#include "base/memory.h"

#include <errno.h>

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
    *array = (struct ArrowDeviceArray){*held, .device_id = -1, .device_type = ARROW_DEVICE_CPU};
    held->release = NULL;
    return true;
}

/* A capsule around a zeroed struct, for the caller to fill through `*held`. */
static PyObject *empty_capsule(const char *name, size_t size, PyCapsule_Destructor destroy,
                               void *held)
{
    void *memory = bg_alloc(1, size);
    PyObject *capsule = PyCapsule_New(memory, name, destroy);
    if (capsule)
        *(void **)held = memory;
    else
        free(memory);
    return capsule;
}

static PyObject *filled(PyObject *result, barge_status status, const barge_error *err)
{
    if (status == BARGE_OK)
        return result;
    Py_DECREF(result);
    return py_raise(status, err);
}

static PyObject *export_schema(barge_table *table, barge_column column)
{
    struct ArrowSchema *schema = NULL;
    PyObject *capsule =
        empty_capsule("arrow_schema", sizeof *schema, destroy_schema, (void *)&schema);
    barge_error err;
    if (!capsule)
        return NULL;
    return filled(capsule, barge_column_to_arrow(table, column, schema, NULL, &err), &err);
}

/* A stream's one batch is in host memory, wherever the table is. */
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
    if (!pair)
        return NULL;
    barge_error err;
    barge_status status;
    if (on_device || barge_table_device(table).type == BARGE_DEVICE_HOST)
        status = barge_column_to_arrow(table, column, schema, array, &err);
    else
        WITHOUT_GIL(status = to_host_array(table, column, schema, &array->array, &err));
    return filled(pair, status, &err);
}

static PyObject *export_stream(barge_table *table, barge_column column)
{
    struct ArrowArrayStream *stream = NULL;
    PyObject *capsule =
        empty_capsule("arrow_array_stream", sizeof *stream, destroy_stream, (void *)&stream);
    if (!capsule)
        return NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_column_to_arrow_stream(table, column, stream, &err));
    return filled(capsule, status, &err);
}

typedef struct device_stream {
    barge_table *table;
    barge_column column;
    bool has_ended;
    barge_error err;
} device_stream;

static int device_stream_schema(struct ArrowDeviceArrayStream *stream, struct ArrowSchema *out)
{
    device_stream *own = stream->private_data;
    return barge_column_to_arrow(own->table, own->column, out, NULL, &own->err) ? EINVAL : 0;
}

static int device_stream_next(struct ArrowDeviceArrayStream *stream, struct ArrowDeviceArray *out)
{
    device_stream *own = stream->private_data;
    *out = (struct ArrowDeviceArray){0};
    if (!own->has_ended && barge_column_to_arrow(own->table, own->column, NULL, out, &own->err))
        return EINVAL;
    own->has_ended = true;
    return 0;
}

static const char *device_stream_error(struct ArrowDeviceArrayStream *stream)
{
    return ((device_stream *)stream->private_data)->err.message;
}

static void device_stream_release(struct ArrowDeviceArrayStream *stream)
{
    device_stream *own = stream->private_data;
    barge_table_release(own->table);
    free(own);
    stream->release = NULL;
}

static PyObject *export_device_stream(barge_table *table, barge_column column)
{
    struct ArrowDeviceArrayStream *stream = NULL;
    PyObject *capsule = empty_capsule("arrow_device_array_stream", sizeof *stream,
                                      destroy_device_stream, (void *)&stream);
    if (!capsule)
        return NULL;
    device_stream *own = BG_NEW(device_stream);
    own->table = barge_table_retain(table);
    own->column = column;
    *stream = (struct ArrowDeviceArrayStream){.device_type = barge_table_device(table).type,
                                              .get_schema = device_stream_schema,
                                              .get_next = device_stream_next,
                                              .get_last_error = device_stream_error,
                                              .release = device_stream_release,
                                              .private_data = own};
    return capsule;
}

PyObject *py_arrow_export(PyObject *Py_UNUSED(module), PyObject *args)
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
