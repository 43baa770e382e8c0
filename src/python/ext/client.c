/* Client: a handle that owns a barge_client. A call holds a reference to its handle, so the
 * connection never closes under a thread that is using it. */
#include "python/ext/ext.h"

#include "base/text.h"

typedef struct client_object {
    PyObject base;
    barge_client *client;
} client_object;

static PyTypeObject *client_type;

static barge_client *client_of(PyObject *self)
{
    return ((client_object *)self)->client;
}

int py_to_client(PyObject *object, void *client)
{
    if (!Py_IS_TYPE(object, client_type))
        return py_wrong_type("a client handle", object) != NULL;
    *(barge_client **)client = client_of(object);
    return 1;
}

static PyObject *connect_client(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *socket;
    barge_connect_options options = BARGE_CONNECT_OPTIONS;
    options.interrupted = py_interrupted;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_path, &socket, py_to_timeout, &options.timeout))
        return NULL;
    barge_client *client = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_connect(socket, &options, &client, &err));
    if (status != BARGE_OK)
        return py_raise(status, &err);
    PyObject *self = PyType_GenericAlloc(client_type, 0);
    if (self)
        ((client_object *)self)->client = client;
    else
        barge_close(client);
    return self;
}

static void client_dealloc(PyObject *self)
{
    WITHOUT_GIL(barge_close(client_of(self)));
    py_free_object(self);
}

static int to_packer(PyObject *object, void *packer)
{
    static const char *const names[] = {[BARGE_PACKER_AUTO] = "auto",
                                        [BARGE_PACKER_DAEMON] = "daemon",
                                        [BARGE_PACKER_CLIENT] = "client"};
    const char *text;
    if (!py_to_text(object, (void *)&text))
        return 0;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (strcmp(text, names[i]) == 0) {
            *(barge_packer *)packer = (barge_packer)i;
            return 1;
        }
    }
    py_fail("InvalidInput", "pack is \"auto\", \"daemon\" or \"client\", not %s",
            bg_quote(text).text);
    return 0;
}

static PyObject *send_table(PyObject *self, PyObject *args)
{
    barge_data *data;
    const char *name;
    PyObject *to;
    barge_send_options options = BARGE_SEND_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&OO&O&O&O&O&", py_to_data, &data, py_to_text, &name, &to,
                          py_to_timeout, &options.timeout, py_to_u64, &options.keep, py_to_device,
                          &options.device, to_packer, &options.packer, py_to_validation,
                          &options.validate))
        return NULL;
    py_names peers = {0};
    if (PyTuple_Check(to) ? !py_names_read(to, &peers)
                          : !py_to_optional_text(to, (void *)&options.to))
        return NULL;
    options.to_many = peers.items;
    options.num_to_many = peers.count;
    barge_ticket *ticket = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_send(client_of(self), data, name, &options, &ticket, &err));
    free((void *)peers.items);
    return status == BARGE_OK ? py_from_ticket(ticket) : py_raise(status, &err);
}

typedef barge_status fetch_call(barge_client *client, const char *name,
                                const barge_fetch_options *options, barge_table **table,
                                barge_error *err);

static PyObject *fetch(fetch_call *call, PyObject *self, PyObject *args)
{
    const char *name;
    PyObject *columns, *rows;
    int copy, ack;
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&O&O&OOO&O&pp", py_to_text, &name, py_to_timeout,
                          &options.timeout, py_to_device, &options.device, py_to_validation,
                          &options.validate, &columns, &rows, py_to_u64, &options.version,
                          py_to_optional_text, &options.source, &copy, &ack) ||
        !py_selection_read(columns, rows, &options.selection))
        return NULL;
    options.copy = copy;
    options.ack = ack;
    barge_table *table = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = call(client_of(self), name, &options, &table, &err));
    free((void *)options.selection.columns);
    return py_from_table(status, table, &err);
}

static PyObject *get_table(PyObject *self, PyObject *args)
{
    return fetch(barge_get, self, args);
}

static PyObject *recv_table(PyObject *self, PyObject *args)
{
    return fetch(barge_recv, self, args);
}

static PyObject *drop(PyObject *self, PyObject *args)
{
    const char *name;
    uint64_t version, dropped = 0;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_text, &name, py_to_u64, &version))
        return NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_drop(client_of(self), name, version, &dropped, &err));
    return status == BARGE_OK ? PyLong_FromUnsignedLongLong(dropped) : py_raise(status, &err);
}

static PyObject *list(PyObject *self, PyObject *argument)
{
    const char *name;
    if (!py_to_optional_text(argument, (void *)&name))
        return NULL;
    barge_report *report = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_list(client_of(self), name, &report, &err));
    return py_from_report(status, report, &err);
}

static PyObject *describe(PyObject *self, PyObject *args)
{
    const char *name;
    uint64_t version;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_text, &name, py_to_u64, &version))
        return NULL;
    barge_report *report = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_describe(client_of(self), name, version, &report, &err));
    return py_from_report(status, report, &err);
}

static PyObject *ask(barge_status (*call)(barge_client *, barge_report **, barge_error *),
                     PyObject *self)
{
    barge_report *report = NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = call(client_of(self), &report, &err));
    return py_from_report(status, report, &err);
}

static PyObject *stats(PyObject *self, PyObject *Py_UNUSED(args))
{
    return ask(barge_stats, self);
}

static PyObject *peers(PyObject *self, PyObject *Py_UNUSED(args))
{
    return ask(barge_peers, self);
}

static PyObject *add_peer(PyObject *self, PyObject *args)
{
    const char *name, *address;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_text, &name, py_to_text, &address))
        return NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_add_peer(client_of(self), name, address, &err));
    return py_none_or_raise(status, &err);
}

static PyObject *remove_peer(PyObject *self, PyObject *argument)
{
    const char *name;
    if (!py_to_text(argument, (void *)&name))
        return NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_remove_peer(client_of(self), name, &err));
    return py_none_or_raise(status, &err);
}

static PyObject *drain(PyObject *self, PyObject *argument)
{
    double timeout;
    if (!py_to_timeout(argument, &timeout))
        return NULL;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_drain(client_of(self), timeout, &err));
    return py_none_or_raise(status, &err);
}

static PyObject *resume(PyObject *self, PyObject *Py_UNUSED(args))
{
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = barge_resume(client_of(self), &err));
    return py_none_or_raise(status, &err);
}

static PyObject *get_socket(PyObject *self, void *Py_UNUSED(closure))
{
    return PyUnicode_DecodeFSDefault(barge_client_socket(client_of(self)));
}

static PyObject *get_daemon_name(PyObject *self, void *Py_UNUSED(closure))
{
    return py_from_text(barge_client_daemon_name(client_of(self)));
}

static PyGetSetDef properties[] = {{"socket", get_socket}, {"daemon_name", get_daemon_name}, {0}};

static PyMethodDef methods[] = {
    {"send", send_table, METH_VARARGS, NULL},
    {"get", get_table, METH_VARARGS, NULL},
    {"recv", recv_table, METH_VARARGS, NULL},
    {"drop", drop, METH_VARARGS, NULL},
    {"list", list, METH_O, NULL},
    {"describe", describe, METH_VARARGS, NULL},
    {"stats", stats, METH_NOARGS, NULL},
    {"peers", peers, METH_NOARGS, NULL},
    {"add_peer", add_peer, METH_VARARGS, NULL},
    {"remove_peer", remove_peer, METH_O, NULL},
    {"drain", drain, METH_O, NULL},
    {"resume", resume, METH_NOARGS, NULL},
    {0},
};

static PyMethodDef functions[] = {{"connect", connect_client, METH_VARARGS, NULL}, {0}};

bool py_client_init(PyObject *module)
{
    PyType_Slot slots[] = {
        {Py_tp_dealloc, client_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};
    PyType_Spec spec = {"barge._barge.Client", sizeof(client_object), 0,
                        Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    client_type = py_add_type(module, &spec);
    return client_type && PyModule_AddFunctions(module, functions) == 0;
}
