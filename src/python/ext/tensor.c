/* Tensor: one buffer of a table, with the DLPack protocol. The package derives from it, so that an
 * export runs no Python code.
 *
 * Buffer adds Python's buffer protocol. It is a separate type because torch.asarray prefers that
 * protocol, and reads any buffer as float32. */
#include "python/ext/ext.h"

#include "interop/data.h"
#include "interop/tensor_type.h"

#include <structmember.h>

/* In place of a barge_part: the whole packed buffer. */
#define WHOLE_BUFFER (-1)

typedef struct tensor_object {
    PyObject base;
    PyObject *handle;
    barge_table *table; /* borrowed from the handle */
    barge_column column;
    int part;
    bool may_copy; /* an export may be a conversion, which takes time */
} tensor_object;

static PyObject *tensor_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    barge_table *table;
    barge_column column;
    int part;
    if (!PyArg_ParseTuple(args, "O&Ii", py_to_table, &table, &column, &part))
        return NULL;
    barge_column_info info = BARGE_COLUMN_INFO;
    if (!PY_CALL(barge_column_describe, table, column, &info))
        return NULL;
    tensor_object *self = (tensor_object *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->handle = Py_NewRef(PyTuple_GetItem(args, 0));
    self->table = table;
    self->column = column;
    self->part = part;
    self->may_copy = part == BARGE_PART_VALIDITY || info.format[0] == 'b' || info.format[0] == 'v';
    return (PyObject *)self;
}

static void tensor_dealloc(PyObject *self)
{
    Py_DECREF(((tensor_object *)self)->handle);
    py_free_object(self);
}

static DLManagedTensorVersioned *export(const tensor_object *self)
{
    DLManagedTensorVersioned *tensor = NULL;
    barge_error err;
    PyThreadState *saved = self->may_copy ? PyEval_SaveThread() : NULL;
    barge_status status =
        self->part == WHOLE_BUFFER
            ? barge_table_buffer_to_dlpack(self->table, &tensor, &err)
            : barge_column_to_dlpack(self->table, self->column, self->part, &tensor, &err);
    if (saved)
        PyEval_RestoreThread(saved);
    if (status == BARGE_INVALID_INPUT || status == BARGE_UNSUPPORTED)
        py_fail("NotExportable", "%s", err.message);
    else
        py_check(status, &err);
    return tensor;
}

/* Replaces `*tensor`, which it takes over even on failure, with a copy on `device`. */
static barge_status copy_tensor(DLManagedTensorVersioned **tensor, barge_device device,
                                barge_error *err)
{
    BG_SCOPED(bg_data_free_at) barge_data *data = NULL;
    barge_data_new(&data, NULL); /* fails only if it is given NULL */
    BG_TRY(barge_data_add_tensor(data, "copy", *tensor, BARGE_STREAM_NONE, err));
    barge_pack_options options = {.struct_size = sizeof options, .device = device};
    BG_SCOPED(bg_table_release_at) barge_table *table = NULL;
    BG_TRY(barge_pack(data, &options, &table, err));
    BG_TRY(barge_column_to_dlpack(table, table->columns[0], BARGE_PART_VALUES, tensor, err));
    (*tensor)->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
    return BARGE_OK;
}

enum { STREAM, MAX_VERSION, DL_DEVICE, COPY, NUM_KEYWORDS };
static PyObject *keyword_names[NUM_KEYWORDS];

/* Callers nearly always pass interned names, so pointers are compared before text. */
static int keyword_index(PyObject *name)
{
    for (int i = 0; i < NUM_KEYWORDS; i++)
        if (name == keyword_names[i])
            return i;
    for (int i = 0; i < NUM_KEYWORDS; i++)
        if (PyUnicode_Compare(name, keyword_names[i]) == 0)
            return i;
    PyErr_Format(PyExc_TypeError, "__dlpack__ takes no argument called %R", name);
    return -1;
}

static bool read_pair(PyObject *pair, int32_t *first, int32_t *second)
{
    if (!PyTuple_Check(pair) || PyTuple_Size(pair) != 2)
        return py_wrong_type("a tuple of two ints", pair) != NULL;
    *first = (int32_t)PyLong_AsLong(PyTuple_GetItem(pair, 0));
    *second = (int32_t)PyLong_AsLong(PyTuple_GetItem(pair, 1));
    return !PyErr_Occurred();
}

/* A table's data is ready on every stream, so the consumer's stream has nothing to wait for. */
static bool check_stream(PyObject *stream, barge_device device)
{
    Py_ssize_t handle = PyNumber_AsSsize_t(stream, PyExc_OverflowError);
    if (PyErr_Occurred())
        return py_wrong_type("a stream as an int", stream) != NULL;
    if (handle == BARGE_STREAM_NONE || (handle > 0 && device.type != BARGE_DEVICE_HOST))
        return true;
    py_fail("InvalidInput", "DLPack forbids stream %zd on this device", handle);
    return false;
}

typedef struct dlpack_request {
    bool versioned, must_copy, must_share;
    barge_device device;
} dlpack_request;

static bool read_request(PyObject *const *args, PyObject *names, dlpack_request *request)
{
    PyObject *given[NUM_KEYWORDS] = {Py_None, Py_None, Py_None, Py_None};
    for (Py_ssize_t i = 0, count = names ? PyTuple_Size(names) : 0; i < count; i++) {
        int index = keyword_index(PyTuple_GetItem(names, i));
        if (index < 0)
            return false;
        given[index] = args[i];
    }
    int32_t major = 0, minor;
    if (given[MAX_VERSION] != Py_None && !read_pair(given[MAX_VERSION], &major, &minor))
        return false;
    request->versioned = major >= 1;
    if (given[DL_DEVICE] != Py_None &&
        !read_pair(given[DL_DEVICE], &request->device.type, &request->device.id))
        return false;
    if (given[COPY] != Py_None) {
        int copy = PyObject_IsTrue(given[COPY]);
        if (copy < 0)
            return false;
        request->must_copy = copy;
        request->must_share = !copy;
    }
    return given[STREAM] == Py_None || check_stream(given[STREAM], request->device);
}

static PyObject *dlpack(PyObject *object, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    const tensor_object *self = (tensor_object *)object;
    if (count != 0)
        return PyErr_Format(PyExc_TypeError, "__dlpack__ takes keyword arguments only");
    barge_device here = barge_table_device(self->table);
    dlpack_request request = {.device = here};
    DLManagedTensorVersioned *tensor = read_request(args, names, &request) ? export(self) : NULL;
    if (!tensor)
        return NULL;
    bool is_copy = tensor->flags & DLPACK_FLAG_BITMASK_IS_COPIED;
    bool moves = request.device.type != here.type || request.device.id != here.id;
    if (request.must_share && (is_copy || moves)) {
        bg_tensor_delete(tensor);
        return py_fail("NotExportable", "copy=False was asked for, but %s takes a copy",
                       moves ? "another device" : "this column's layout");
    }
    if (moves || (request.must_copy && !is_copy)) {
        barge_error err;
        barge_status status;
        WITHOUT_GIL(status = copy_tensor(&tensor, request.device, &err));
        if (status != BARGE_OK)
            return py_fail("NotExportable", "%s", err.message);
    }
    return py_dlpack_capsule(tensor, request.versioned);
}

static PyObject *dlpack_device(PyObject *self, PyObject *Py_UNUSED(args))
{
    barge_device device = barge_table_device(((tensor_object *)self)->table);
    return Py_BuildValue("ii", device.type, device.id);
}

static PyObject *tuple_of(const int64_t *numbers, int32_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int32_t i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* The last item is the address and the strides, or None if each export is a new copy. */
static PyObject *layout(PyObject *self, PyObject *Py_UNUSED(args))
{
    DLManagedTensorVersioned *managed = export((tensor_object *)self);
    if (!managed)
        return NULL;
    const DLTensor *tensor = &managed->dl_tensor;
    PyObject *place = managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED
                          ? Py_NewRef(Py_None)
                          : Py_BuildValue("NN", PyLong_FromVoidPtr(tensor->data),
                                          tuple_of(tensor->strides, tensor->ndim));
    PyObject *result =
        Py_BuildValue("NiiiN", tuple_of(tensor->shape, tensor->ndim), tensor->dtype.code,
                      tensor->dtype.bits, tensor->dtype.lanes, place);
    bg_tensor_delete(managed);
    return result;
}

/* The package makes a Buffer only of a tensor that is compact and row-major. */
static int get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    view->obj = NULL;
    DLManagedTensorVersioned *managed = export((tensor_object *)self);
    if (!managed)
        return -1;
    const DLTensor *tensor = &managed->dl_tensor;
    size_t size = (size_t)tensor->dtype.bits * tensor->dtype.lanes / 8;
    for (int32_t i = 0; i < tensor->ndim; i++)
        size *= (size_t)tensor->shape[i];
    /* An empty tensor has no address, but a buffer must have one. It is never read. */
    void *bytes = size ? (char *)tensor->data + tensor->byte_offset : (char *)managed;
    bool read_only = managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
    if (tensor->device.device_type != kDLCPU) {
        py_fail("NotExportable", "the buffer is not in host memory: use DLPack, or bytes()");
    } else if (PyBuffer_FillInfo(view, self, bytes, (Py_ssize_t)size, read_only, flags) == 0) {
        view->internal = managed;
        return 0;
    }
    bg_tensor_delete(managed);
    return -1;
}

static void release_buffer(PyObject *Py_UNUSED(self), Py_buffer *view)
{
    bg_tensor_delete(view->internal);
}

static PyMemberDef members[] = {
    {.name = "_handle",
     .type = T_OBJECT,
     .offset = offsetof(tensor_object, handle),
     .flags = READONLY},
    {.name = "_column",
     .type = T_UINT,
     .offset = offsetof(tensor_object, column),
     .flags = READONLY},
    {0},
};

static PyMethodDef methods[] = {
    {.ml_name = "__dlpack__",
     .ml_meth = (PyCFunction)(void (*)(void))dlpack,
     .ml_flags = METH_FASTCALL | METH_KEYWORDS,
     .ml_doc =
         "__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"
         "A DLPack capsule: the versioned kind from max_version (1, 0), and else the legacy kind."},
    {.ml_name = "__dlpack_device__",
     .ml_meth = dlpack_device,
     .ml_flags = METH_NOARGS,
     .ml_doc = "DLPack's device type and id."},
    {.ml_name = "_layout", .ml_meth = layout, .ml_flags = METH_NOARGS},
    {0},
};

bool py_tensor_init(PyObject *module)
{
    const char *names[NUM_KEYWORDS] = {"stream", "max_version", "dl_device", "copy"};
    for (int i = 0; i < NUM_KEYWORDS; i++) {
        keyword_names[i] = PyUnicode_InternFromString(names[i]);
        if (!keyword_names[i])
            return false;
    }
    PyType_Slot slots[] = {
        {.slot = Py_tp_new, .pfunc = tensor_new},
        {.slot = Py_tp_dealloc, .pfunc = tensor_dealloc},
        {.slot = Py_tp_methods, .pfunc = methods},
        {.slot = Py_tp_members, .pfunc = members},
        {0},
    };
    PyTypeObject *tensor_type = py_add_type(module, "barge._barge.Tensor", sizeof(tensor_object),
                                            Py_TPFLAGS_BASETYPE, slots);
    PyType_Slot buffer_slots[] = {
        {.slot = Py_tp_base, .pfunc = tensor_type},
        {.slot = Py_bf_getbuffer, .pfunc = get_buffer},
        {.slot = Py_bf_releasebuffer, .pfunc = release_buffer},
        {0},
    };
    return tensor_type && py_add_type(module, "barge._barge.Buffer", sizeof(tensor_object),
                                      Py_TPFLAGS_BASETYPE, buffer_slots);
}
