/* Ticket: a handle that owns a barge_ticket. */
#include "python/ext/ext.h"

typedef struct ticket_object {
    PyObject base;
    barge_ticket *ticket;
} ticket_object;

static PyTypeObject *ticket_type;

static barge_ticket *ticket_of(PyObject *self)
{
    return ((ticket_object *)self)->ticket;
}

PyObject *py_from_ticket(barge_ticket *ticket)
{
    PyObject *self = PyType_GenericAlloc(ticket_type, 0);
    if (self)
        ((ticket_object *)self)->ticket = ticket;
    else
        barge_ticket_free(ticket);
    return self;
}

static void ticket_dealloc(PyObject *self)
{
    barge_ticket_free(ticket_of(self));
    py_free_object(self);
}

static PyObject *call_with_timeout(barge_status (*call)(barge_ticket *, double, barge_error *),
                                   PyObject *self, PyObject *argument)
{
    double timeout;
    if (!py_to_timeout(argument, &timeout))
        return NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = call(ticket_of(self), timeout, &err));
    return py_none_or_raise(status, &err);
}

static PyObject *ticket_wait(PyObject *self, PyObject *timeout)
{
    return call_with_timeout(barge_ticket_wait, self, timeout);
}

static PyObject *ticket_retry(PyObject *self, PyObject *timeout)
{
    return call_with_timeout(barge_ticket_retry, self, timeout);
}

static PyObject *ticket_cancel(PyObject *self, PyObject *Py_UNUSED(args))
{
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_ticket_cancel(ticket_of(self), &err));
    return py_none_or_raise(status, &err);
}

static PyObject *get_done(PyObject *self, void *Py_UNUSED(closure))
{
    bool done;
    WITHOUT_GIL(done = barge_ticket_is_done(ticket_of(self)));
    return PyErr_Occurred() ? NULL : PyBool_FromLong(done);
}

static PyObject *get_path(PyObject *self, void *Py_UNUSED(closure))
{
    return py_from_text(barge_ticket_path(ticket_of(self)));
}

static PyObject *get_packed_by(PyObject *self, void *Py_UNUSED(closure))
{
    bool by_daemon = barge_ticket_packed_by(ticket_of(self)) == BARGE_PACKER_DAEMON;
    return PyUnicode_FromString(by_daemon ? "daemon" : "client");
}

static PyObject *get_version(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(barge_ticket_version(ticket_of(self)));
}

static PyGetSetDef properties[] = {
    {"done", get_done},
    {"path", get_path},
    {"packed_by", get_packed_by},
    {"version", get_version},
    {0},
};

static PyMethodDef methods[] = {
    {"wait", ticket_wait, METH_O, NULL},
    {"retry", ticket_retry, METH_O, NULL},
    {"cancel", ticket_cancel, METH_NOARGS, NULL},
    {0},
};

bool py_ticket_init(PyObject *module)
{
    PyType_Slot slots[] = {
        {Py_tp_dealloc, ticket_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};
    PyType_Spec spec = {"barge._barge.Ticket", sizeof(ticket_object), 0,
                        Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    ticket_type = py_add_type(module, &spec);
    return ticket_type != NULL;
}
