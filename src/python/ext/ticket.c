/* Ticket: a handle that owns a barge_ticket. */
#include "python/ext/ext.h"

static void release_ticket(void *ticket)
{
    barge_ticket_free(ticket);
}

static PyObject *ticket_wait(PyObject *self, PyObject *argument)
{
    double timeout;
    if (!py_to_timeout(argument, &timeout))
        return NULL;
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_ticket_wait, py_owned(self), timeout);
    return py_none_if(PY_WAIT(barge_ticket_wait, py_owned(self), timeout));
}

static PyObject *ticket_retry(PyObject *self, PyObject *argument)
{
    double timeout;
    if (!py_to_timeout(argument, &timeout))
        return NULL;
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_ticket_retry, py_owned(self), timeout);
    return py_none_if(PY_WAIT(barge_ticket_retry, py_owned(self), timeout));
}

static PyObject *ticket_cancel(PyObject *self, PyObject *Py_UNUSED(args))
{
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_ticket_cancel, py_owned(self));
    return py_none_if(PY_WAIT(barge_ticket_cancel, py_owned(self)));
}

static PyObject *get_done(PyObject *self, void *Py_UNUSED(closure))
{
    bool done;
    WITHOUT_GIL(done = barge_ticket_is_done(py_owned(self)));
    return PyErr_Occurred() ? NULL : PyBool_FromLong(done);
}

static PyObject *get_path(PyObject *self, void *Py_UNUSED(closure))
{
    return py_from_text(barge_ticket_path(py_owned(self)));
}

static PyObject *get_packed_by(PyObject *self, void *Py_UNUSED(closure))
{
    static const char *const names[] = {[BARGE_PACKER_DAEMON] = "daemon",
                                        [BARGE_PACKER_CLIENT] = "client",
                                        [BARGE_PACKER_NONE] = "none"};
    return PyUnicode_FromString(names[barge_ticket_packed_by(py_owned(self))]);
}

static PyObject *get_version(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(barge_ticket_version(py_owned(self)));
}

static PyObject *get_results(PyObject *self, void *Py_UNUSED(closure))
{
    size_t count = barge_ticket_results(py_owned(self), NULL, 0);
    BG_SCOPED(bg_free_at) barge_result *results = bg_try_alloc(count + 1, sizeof *results, NULL);
    if (!results)
        return PyErr_NoMemory();
    barge_ticket_results(py_owned(self), results, count);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        const barge_result *each = &results[i];
        py_list_set(&list, i,
                    Py_BuildValue("NKNN", py_from_text(each->node),
                                  (unsigned long long)each->version, py_from_text(each->path),
                                  py_from_error(each->error.status, &each->error)));
    }
    return list;
}

static PyGetSetDef properties[] = {
    {.name = "results", .get = get_results}, {.name = "done", .get = get_done},
    {.name = "path", .get = get_path},       {.name = "packed_by", .get = get_packed_by},
    {.name = "version", .get = get_version}, {0},
};

static PyMethodDef methods[] = {
    {.ml_name = "wait", .ml_meth = ticket_wait, .ml_flags = METH_O},
    {.ml_name = "retry", .ml_meth = ticket_retry, .ml_flags = METH_O},
    {.ml_name = "cancel", .ml_meth = ticket_cancel, .ml_flags = METH_NOARGS},
    {0},
};

py_handle_class py_ticket_class = {.name = "barge._barge.Ticket",
                                   .methods = methods,
                                   .properties = properties,
                                   .release = release_ticket};
