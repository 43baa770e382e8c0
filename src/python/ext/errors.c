/* Statuses as the exceptions of barge.errors, and signals as statuses. */
#include "python/ext/ext.h"

#include <unistd.h>

static PyObject *errors;

bool py_errors_init(void)
{
    errors = PyImport_ImportModule("barge.errors");
    return errors != NULL;
}

static PyObject *raise_text(PyObject *class, const char *message)
{
    PyObject *text = class ? py_from_text(message) : NULL;
    if (text)
        PyErr_SetObject(class, text);
    Py_XDECREF(text);
    Py_XDECREF(class);
    return NULL;
}

static PyObject *text_or_none(const char *text)
{
    return text ? py_from_text(text) : Py_NewRef(Py_None);
}

static PyObject *partitions_or_none(const barge_error *err)
{
    size_t count = barge_error_partitions(err, NULL, 0);
    if (!count)
        return Py_NewRef(Py_None);
    BG_SCOPED(bg_free_at) uint32_t *partitions = bg_try_alloc(count, sizeof *partitions, NULL);
    if (!partitions)
        return PyErr_NoMemory();
    barge_error_partitions(err, partitions, count);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++)
        py_list_set(&list, i, PyLong_FromUnsignedLong(partitions[i]));
    return list;
}

PyObject *py_from_error(barge_status status, const barge_error *err)
{
    if (status == BARGE_OK)
        return Py_NewRef(Py_None);
    return PyObject_CallMethod(errors, "from_status", "iNNNN", (int)status,
                               py_from_text(err->message), text_or_none(barge_error_node(err)),
                               text_or_none(barge_error_name(err)), partitions_or_none(err));
}

bool py_check(barge_status status, const barge_error *err)
{
    if (status == BARGE_OK || PyErr_Occurred())
        return status == BARGE_OK;
    PyObject *error = py_from_error(status, err);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return false;
}

void *py_try_alloc(size_t count, size_t size)
{
    barge_error err;
    void *memory = bg_try_alloc(count, size, &err);
    py_check(memory ? BARGE_OK : BARGE_NO_SPACE, &err);
    return memory;
}

PyObject *py_fail(const char *class_name, const char *format, ...)
{
    char message[sizeof(barge_error)];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    PyErr_Clear();
    return raise_text(PyObject_GetAttrString(errors, class_name), message);
}

PyObject *py_wrong_type(const char *expected, PyObject *found)
{
    PyErr_Clear();
    PyObject *name = PyType_GetName(Py_TYPE(found));
    const char *text = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
    if (text)
        py_fail("WrongType", "expected %s, not %s", expected, text);
    Py_XDECREF(name);
    return NULL;
}

bool py_interrupted(void *unused)
{
    (void)unused;
    /* Python runs signal handlers on the main thread only. Other threads must also stay away from
     * the GIL: asking for it during shutdown would end them in the middle of a call. */
    if (gettid() != getpid())
        return false;
    PyGILState_STATE state = PyGILState_Ensure();
    bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return raised;
}
