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

bool py_check(barge_status status, const barge_error *err)
{
    if (status != BARGE_OK && !PyErr_Occurred())
        raise_text(PyObject_CallMethod(errors, "class_of", "i", (int)status), err->message);
    return status == BARGE_OK;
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
