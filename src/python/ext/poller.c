/* Poller and Call: handles that own a barge_poller and a started call. Poller.start calls an
 * ordinary method, which reads its arguments as ever and then starts its call instead of waiting.
 */
#include "python/ext/ext.h"

#include "base/bytes.h"

typedef struct started {
    barge_call *call; /* NULL before it has started, and once it has ended */
    PyObject *poller, *method, *args; /* references, which keep all that the call borrows */
    uint64_t key;
    py_outcome outcome;
    bg_writer kept; /* pointers to free */
} started;

/* While Poller.start is calling a method. */
static _Thread_local started *starting;

barge_poller *py_asked_poller(PyObject *self, void **user)
{
    if (!starting || starting->call || PyCFunction_GetSelf(starting->method) != self)
        return NULL;
    memcpy((void *)user, &starting->key, sizeof *user);
    return py_owned(starting->poller);
}

PyObject *py_started(barge_call *call, py_outcome outcome)
{
    starting->call = call;
    starting->outcome = outcome;
    Py_RETURN_NONE;
}

void py_free_after_call(void *pointer)
{
    if (starting && starting->call)
        bg_put_raw(&starting->kept, pointer, sizeof(void *));
    else
        bg_free_at(pointer);
}

PyObject *py_as_none(barge_output Py_UNUSED(result), const py_outcome *Py_UNUSED(outcome))
{
    Py_RETURN_NONE;
}

PyObject *py_as_handle(barge_output result, const py_outcome *outcome)
{
    return py_wrap(outcome->class, result.table);
}

PyObject *py_as_report(barge_output result, const py_outcome *Py_UNUSED(outcome))
{
    return py_from_report(result.report);
}

static void cancel(started *held)
{
    barge_call *call = BG_TAKE(held->call);
    if (call)
        WITHOUT_GIL(barge_call_cancel(call));
}

static void release_call(void *owned)
{
    started *held = owned;
    cancel(held);
    for (size_t at = 0; at < held->kept.size; at += sizeof(void *))
        bg_free_at(held->kept.data + at);
    bg_writer_free(&held->kept);
    Py_DECREF(held->args);
    Py_DECREF(held->method);
    Py_DECREF(held->poller);
    free(held);
}

static PyObject *call_cancel(PyObject *self, PyObject *Py_UNUSED(args))
{
    cancel(py_owned(self));
    Py_RETURN_NONE;
}

static PyObject *call_finish(PyObject *self, PyObject *Py_UNUSED(args))
{
    started *held = py_owned(self);
    barge_call *call = BG_TAKE(held->call);
    barge_output result = {0};
    return PY_WAIT(barge_call_finish, call, &result) ? held->outcome.convert(result, &held->outcome)
                                                     : NULL;
}

static PyObject *poller_start(PyObject *self, PyObject *args)
{
    started asked = {0};
    if (!PyArg_ParseTuple(args, "O&O!O!", py_to_u64, &asked.key, &PyCFunction_Type, &asked.method,
                          &PyTuple_Type, &asked.args))
        return NULL;
    asked.poller = Py_NewRef(self);
    Py_INCREF(asked.method);
    Py_INCREF(asked.args);
    started *held = bg_duplicate(&asked, sizeof asked), *outer = starting;
    starting = held;
    PyObject *none = PyObject_Call(held->method, held->args, NULL);
    starting = outer;
    Py_XDECREF(none);
    if (held->call)
        return py_wrap(&py_call_class, held);
    release_call(held);
    return none ? py_fail("Unsupported", "this call has no form that starts it") : NULL;
}

static PyObject *poller_next(PyObject *self, PyObject *Py_UNUSED(args))
{
    void *user;
    WITHOUT_GIL(user = barge_call_user(barge_poller_next(py_owned(self))));
    return PyLong_FromVoidPtr(user);
}

static PyObject *poller_fileno(PyObject *self, PyObject *Py_UNUSED(args))
{
    return PyLong_FromLong(barge_poller_fd(py_owned(self)));
}

static void release_poller(void *poller)
{
    WITHOUT_GIL(barge_poller_free(poller));
}

static PyObject *poller_new(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    barge_poller *poller;
    return PY_CALL(barge_poller_new, &poller) ? py_wrap(&py_poller_class, poller) : NULL;
}

static PyMethodDef call_methods[] = {
    {.ml_name = "finish", .ml_meth = call_finish, .ml_flags = METH_NOARGS},
    {.ml_name = "cancel", .ml_meth = call_cancel, .ml_flags = METH_NOARGS},
    {0},
};

static PyMethodDef poller_methods[] = {
    {.ml_name = "start", .ml_meth = poller_start, .ml_flags = METH_VARARGS},
    {.ml_name = "next", .ml_meth = poller_next, .ml_flags = METH_NOARGS},
    {.ml_name = "fileno", .ml_meth = poller_fileno, .ml_flags = METH_NOARGS},
    {0},
};

PyMethodDef py_poller_functions[] = {
    {.ml_name = "poller_new", .ml_meth = poller_new, .ml_flags = METH_NOARGS}, {0}};

py_handle_class py_call_class = {
    .name = "barge._barge.Call", .methods = call_methods, .release = release_call};
py_handle_class py_poller_class = {
    .name = "barge._barge.Poller", .methods = poller_methods, .release = release_poller};
