/* Client: a handle that owns a barge_client. A call holds a reference to its handle, so the
 * connection never closes under a thread that is using it. */
#include "python/ext/ext.h"

static PyObject *connect_client(PyObject *self, PyObject *args)
{
    const char *socket;
    barge_connect_options options = BARGE_CONNECT_OPTIONS;
    options.interrupted = py_interrupted;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_path, &socket, py_to_timeout, &options.timeout))
        return NULL;
    PY_START_IF_ASKED(PY_AS_HANDLE(py_client_class), barge_start_connect, socket, &options);
    return py_wrap(&py_client_class, PY_MAKE(barge_client, barge_connect, socket, &options));
}

static void release_client(void *client)
{
    WITHOUT_GIL(barge_close(client));
}

/* The shape comes as the bytes of its int64 extents. */
static bool parse_member(PyObject *item, barge_member *member)
{
    Py_ssize_t size;
    if (!PyArg_ParseTuple(item, "O&O&y#", py_to_text, &member->name, py_to_text, &member->type,
                          &member->shape, &size))
        return false;
    member->rank = (size_t)size / sizeof *member->shape;
    return true;
}

static PyObject *allocate(PyObject *self, PyObject *args)
{
    PyObject *items;
    barge_allocate_options options = BARGE_ALLOCATE_OPTIONS;
    if (!PyArg_ParseTuple(args, "O!O&O&", &PyTuple_Type, &items, py_to_timeout, &options.timeout,
                          py_to_device, &options.device))
        return NULL;
    size_t count = (size_t)PyTuple_Size(items);
    barge_error err;
    BG_SCOPED(py_free_after_call)
    barge_member *members = bg_try_alloc(count + 1, sizeof *members, &err);
    if (!members)
        return py_none_if(py_check(err.status, &err));
    for (size_t i = 0; i < count; i++)
        if (!parse_member(PyTuple_GetItem(items, (Py_ssize_t)i), &members[i]))
            return NULL;
    PY_START_IF_ASKED(PY_AS_HANDLE(py_data_class), barge_start_allocate, py_owned(self), members,
                      count, &options);
    return py_wrap(&py_data_class,
                   PY_MAKE(barge_data, barge_allocate, py_owned(self), members, count, &options));
}

static PyObject *send_table(PyObject *self, PyObject *args)
{
    barge_data *data;
    const char *name;
    PyObject *to;
    int durable;
    barge_send_options options = BARGE_SEND_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&OO&O&O&O&O&O&O&pO&O&", py_to_data, &data, py_to_text, &name,
                          &to, py_to_timeout, &options.timeout, py_to_u64, &options.keep,
                          py_to_device, &options.device, py_to_packer, &options.packer,
                          py_to_validation, &options.validate, py_to_u64, &options.version,
                          py_to_u64, &options.max_depth, &durable, py_to_timeout, &options.ttl,
                          py_to_timeout, &options.deadline))
        return NULL;
    options.durable = durable;
    PY_NAMES(peers);
    if (PyTuple_Check(to) ? !py_to_names(to, &peers)
                          : !py_to_optional_text(to, (void *)&options.to))
        return NULL;
    options.to_many = peers.items;
    options.num_to_many = peers.count;
    PY_START_IF_ASKED(PY_AS_HANDLE(py_ticket_class), barge_start_send, py_owned(self), data, name,
                      &options);
    return py_wrap(&py_ticket_class,
                   PY_MAKE(barge_ticket, barge_send, py_owned(self), data, name, &options));
}

/* The arguments of a get or a recv. */
typedef struct fetching {
    const char *name;
    py_names columns;
    barge_fetch_options options;
} fetching;

static void free_fetching(fetching *fetch)
{
    py_names_free(&fetch->columns);
}

static bool parse_fetch(PyObject *args, fetching *fetch)
{
    int copy, ack;
    barge_fetch_options options = BARGE_FETCH_OPTIONS;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&O&O&O&ppO&O&", py_to_text, &fetch->name, py_to_timeout,
                          &options.timeout, py_to_device, &options.device, py_to_validation,
                          &options.validate, py_to_names, &fetch->columns, py_to_rows,
                          &options.selection, py_to_u64, &options.version, py_to_optional_text,
                          &options.source, &copy, &ack, py_to_u64, &options.after,
                          py_to_optional_data, &options.into))
        return false;
    options.copy = copy;
    options.ack = ack;
    options.selection.columns = fetch->columns.items;
    options.selection.num_columns = fetch->columns.count;
    fetch->options = options;
    return true;
}

static PyObject *fetch(bool is_get, PyObject *self, PyObject *args)
{
    BG_SCOPED(free_fetching) fetching one = {0};
    if (!parse_fetch(args, &one))
        return NULL;
    PY_START_IF_ASKED(PY_AS_HANDLE(py_table_class), (is_get ? barge_start_get : barge_start_recv),
                      py_owned(self), one.name, &one.options);
    return py_wrap(&py_table_class, PY_MAKE(barge_table, (is_get ? barge_get : barge_recv),
                                            py_owned(self), one.name, &one.options));
}

static PyObject *get_table(PyObject *self, PyObject *args)
{
    return fetch(true, self, args);
}

static PyObject *recv_table(PyObject *self, PyObject *args)
{
    return fetch(false, self, args);
}

static PyObject *as_tables(barge_output Py_UNUSED(result), const py_outcome *outcome)
{
    barge_table **tables = outcome->place;
    PyObject *list = PyList_New((Py_ssize_t)outcome->count);
    for (size_t i = 0; i < outcome->count; i++)
        if (list)
            py_list_set(&list, i, py_wrap(&py_table_class, tables[i]));
        else
            barge_table_release(tables[i]);
    return list;
}

static PyObject *get_parsed(PyObject *self, const fetching *all, size_t count, double timeout)
{
    BG_SCOPED(bg_free_at) barge_wanted *wanted = py_try_alloc(count, sizeof *wanted);
    if (!wanted)
        return NULL;
    BG_SCOPED(py_free_after_call) barge_table **tables = py_try_alloc(count, sizeof(barge_table *));
    if (!tables)
        return NULL;
    for (size_t i = 0; i < count; i++)
        wanted[i] = (barge_wanted){.name = all[i].name, .options = &all[i].options};
    py_outcome outcome = {.convert = as_tables, .place = (void *)tables, .count = count};
    PY_START_IF_ASKED(outcome, barge_start_get_many, py_owned(self), wanted, count, timeout,
                      tables);
    return PY_WAIT(barge_get_many, py_owned(self), wanted, count, timeout, tables)
               ? as_tables((barge_output){0}, &outcome)
               : NULL;
}

/* Takes a tuple with the arguments of a get for each table. */
static PyObject *get_many(PyObject *self, PyObject *args)
{
    PyObject *items;
    double timeout;
    if (!PyArg_ParseTuple(args, "O!O&", &PyTuple_Type, &items, py_to_timeout, &timeout))
        return NULL;
    size_t count = (size_t)PyTuple_Size(items), parsed = 0;
    BG_SCOPED(bg_free_at) fetching *all = py_try_alloc(count, sizeof *all);
    if (!all)
        return NULL;
    while (parsed < count && parse_fetch(PyTuple_GetItem(items, (Py_ssize_t)parsed), &all[parsed]))
        parsed++;
    PyObject *tables = parsed == count ? get_parsed(self, all, count, timeout) : NULL;
    BG_EACH (one, all, count)
        free_fetching(one);
    return tables;
}

static bool parse_match(PyObject *args, barge_match *match)
{
    int everywhere;
    if (!PyArg_ParseTuple(args, "O&O&O&p", py_to_optional_text, &match->name, py_to_optional_text,
                          &match->prefix, py_to_u64, &match->version, &everywhere))
        return false;
    match->everywhere = everywhere;
    return true;
}

static PyObject *as_dropped(barge_output result, const py_outcome *Py_UNUSED(outcome))
{
    return PyLong_FromUnsignedLongLong(result.dropped);
}

static PyObject *drop(PyObject *self, PyObject *args)
{
    barge_match match = BARGE_MATCH;
    uint64_t dropped = 0;
    if (!parse_match(args, &match))
        return NULL;
    PY_START_IF_ASKED(PY_AS(as_dropped), barge_start_drop_matching, py_owned(self), &match);
    return PY_WAIT(barge_drop_matching, py_owned(self), &match, &dropped)
               ? PyLong_FromUnsignedLongLong(dropped)
               : NULL;
}

static PyObject *list(PyObject *self, PyObject *args)
{
    barge_match match = BARGE_MATCH;
    if (!parse_match(args, &match))
        return NULL;
    PY_START_IF_ASKED(PY_AS(py_as_report), barge_start_list_matching, py_owned(self), &match);
    return py_from_report(PY_MAKE(barge_report, barge_list_matching, py_owned(self), &match));
}

static PyObject *list_shuffles(PyObject *self, PyObject *args)
{
    barge_match match = BARGE_MATCH;
    if (!parse_match(args, &match))
        return NULL;
    PY_START_IF_ASKED(PY_AS(py_as_report), barge_start_list_shuffles, py_owned(self), &match);
    return py_from_report(PY_MAKE(barge_report, barge_list_shuffles, py_owned(self), &match));
}

static PyObject *describe(PyObject *self, PyObject *args)
{
    const char *name;
    uint64_t version;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_text, &name, py_to_u64, &version))
        return NULL;
    PY_START_IF_ASKED(PY_AS(py_as_report), barge_start_describe, py_owned(self), name, version);
    return py_from_report(PY_MAKE(barge_report, barge_describe, py_owned(self), name, version));
}

static PyObject *stats(PyObject *self, PyObject *Py_UNUSED(args))
{
    PY_START_IF_ASKED(PY_AS(py_as_report), barge_start_stats, py_owned(self));
    return py_from_report(PY_MAKE(barge_report, barge_stats, py_owned(self)));
}

static PyObject *peers(PyObject *self, PyObject *Py_UNUSED(args))
{
    PY_START_IF_ASKED(PY_AS(py_as_report), barge_start_peers, py_owned(self));
    return py_from_report(PY_MAKE(barge_report, barge_peers, py_owned(self)));
}

static PyObject *add_peer(PyObject *self, PyObject *args)
{
    const char *name, *address;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_text, &name, py_to_text, &address))
        return NULL;
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_add_peer, py_owned(self), name, address);
    return py_none_if(PY_WAIT(barge_add_peer, py_owned(self), name, address));
}

static PyObject *remove_peer(PyObject *self, PyObject *argument)
{
    const char *name;
    if (!py_to_text(argument, (void *)&name))
        return NULL;
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_remove_peer, py_owned(self), name);
    return py_none_if(PY_WAIT(barge_remove_peer, py_owned(self), name));
}

static PyObject *drain(PyObject *self, PyObject *argument)
{
    double timeout;
    if (!py_to_timeout(argument, &timeout))
        return NULL;
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_drain, py_owned(self), timeout);
    return py_none_if(PY_WAIT(barge_drain, py_owned(self), timeout));
}

static PyObject *resume(PyObject *self, PyObject *Py_UNUSED(args))
{
    PY_START_IF_ASKED(PY_AS(py_as_none), barge_start_resume, py_owned(self));
    return py_none_if(PY_WAIT(barge_resume, py_owned(self)));
}

static PyObject *shut_down(PyObject *self, PyObject *Py_UNUSED(args))
{
    WITHOUT_GIL(barge_shutdown(py_owned(self)));
    Py_RETURN_NONE;
}

static PyObject *get_socket(PyObject *self, void *Py_UNUSED(closure))
{
    return PyUnicode_DecodeFSDefault(barge_client_socket(py_owned(self)));
}

static PyObject *get_daemon_name(PyObject *self, void *Py_UNUSED(closure))
{
    return py_from_text(barge_client_daemon_name(py_owned(self)));
}

static PyGetSetDef properties[] = {
    {.name = "socket", .get = get_socket}, {.name = "daemon_name", .get = get_daemon_name}, {0}};

static PyMethodDef methods[] = {
    {.ml_name = "allocate", .ml_meth = allocate, .ml_flags = METH_VARARGS},
    {.ml_name = "send", .ml_meth = send_table, .ml_flags = METH_VARARGS},
    {.ml_name = "get", .ml_meth = get_table, .ml_flags = METH_VARARGS},
    {.ml_name = "get_many", .ml_meth = get_many, .ml_flags = METH_VARARGS},
    {.ml_name = "shuffle", .ml_meth = py_open_shuffle, .ml_flags = METH_VARARGS},
    {.ml_name = "join_shuffle", .ml_meth = py_join_shuffle, .ml_flags = METH_VARARGS},
    {.ml_name = "drop_shuffle", .ml_meth = py_drop_shuffle, .ml_flags = METH_O},
    {.ml_name = "shuffles", .ml_meth = list_shuffles, .ml_flags = METH_VARARGS},
    {.ml_name = "recv", .ml_meth = recv_table, .ml_flags = METH_VARARGS},
    {.ml_name = "drop", .ml_meth = drop, .ml_flags = METH_VARARGS},
    {.ml_name = "list", .ml_meth = list, .ml_flags = METH_VARARGS},
    {.ml_name = "describe", .ml_meth = describe, .ml_flags = METH_VARARGS},
    {.ml_name = "stats", .ml_meth = stats, .ml_flags = METH_NOARGS},
    {.ml_name = "peers", .ml_meth = peers, .ml_flags = METH_NOARGS},
    {.ml_name = "add_peer", .ml_meth = add_peer, .ml_flags = METH_VARARGS},
    {.ml_name = "remove_peer", .ml_meth = remove_peer, .ml_flags = METH_O},
    {.ml_name = "drain", .ml_meth = drain, .ml_flags = METH_O},
    {.ml_name = "resume", .ml_meth = resume, .ml_flags = METH_NOARGS},
    {.ml_name = "shutdown", .ml_meth = shut_down, .ml_flags = METH_NOARGS},
    {0},
};

PyMethodDef py_client_functions[] = {
    {.ml_name = "connect", .ml_meth = connect_client, .ml_flags = METH_VARARGS}, {0}};

py_handle_class py_client_class = {.name = "barge._barge.Client",
                                   .noun = "a client handle",
                                   .methods = methods,
                                   .properties = properties,
                                   .release = release_client};
