/* Borrowing a Python object's bytes for as long as a table uses them. */
#include "python/ext/ext.h"

#include "device/device.h"
#include "interop/tensor_type.h"

/* A table may be released on any thread, and even after the interpreter has shut down. By then
 * Python has freed its objects itself, and must not be called. */

static void release_view(void *view)
{
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        PyBuffer_Release(view);
        PyGILState_Release(state);
    }
    free(view);
}

static void release_object(void *object)
{
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF((PyObject *)object);
        PyGILState_Release(state);
    }
}

static bool borrow_view(PyObject *source, py_borrowed *borrowed)
{
    Py_buffer *view = py_try_alloc(1, sizeof *view);
    if (!view)
        return false;
    if (PyObject_GetBuffer(source, view, PyBUF_SIMPLE) < 0) {
        free(view);
        return py_wrong_type("contiguous bytes or a DLPack tensor", source) != NULL;
    }
    borrowed->bytes = view->buf;
    borrowed->size = (uint64_t)view->len;
    borrowed->options.read_only = view->readonly;
    borrowed->options.release = release_view;
    borrowed->options.owner = view;
    return true;
}

static barge_status wait_for(barge_device id, barge_stream stream, barge_error *err)
{
    if (id.type == BARGE_DEVICE_HOST)
        return BARGE_OK;
    bg_device *device;
    BG_TRY(bg_device_open(id, &device, err));
    return bg_stream_wait(device, stream, err);
}

static barge_status read_tensor(const DLManagedTensorVersioned *managed, py_borrowed *borrowed,
                                barge_error *err)
{
    if (managed->version.major != DLPACK_MAJOR_VERSION)
        return bg_fail(err, BARGE_INVALID_INPUT, "DLPack %u is unknown", managed->version.major);
    const DLTensor *tensor = &managed->dl_tensor;
    if (tensor->ndim != 1 || tensor->dtype.bits != 8 || tensor->dtype.lanes != 1 ||
        tensor->shape[0] < 0 ||
        (tensor->strides && tensor->shape[0] > 1 && tensor->strides[0] != 1))
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the data must be a contiguous tensor of bytes, with one dimension");
    barge_device device = {.type = tensor->device.device_type, .id = tensor->device.device_id};
    if (device.type == kDLCUDAHost)
        device = (barge_device){.type = BARGE_DEVICE_HOST};
    borrowed->bytes = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    borrowed->size = (uint64_t)tensor->shape[0];
    borrowed->options.device = device;
    borrowed->options.read_only = managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
    return wait_for(device, BARGE_STREAM_LEGACY, err);
}

static bool borrow_tensor(PyObject *capsule, py_borrowed *borrowed)
{
    DLManagedTensorVersioned *tensor = py_dlpack_take(capsule);
    if (!tensor)
        return false;
    barge_error err;
    barge_status status;
    WITHOUT_GIL(status = read_tensor(tensor, borrowed, &err));
    if (status != BARGE_OK) {
        /* The deleter may run Python, so it is called before the exception is raised. */
        bg_tensor_delete(tensor);
        return py_check(status, &err);
    }
    borrowed->options.release = bg_tensor_delete;
    borrowed->options.owner = tensor;
    return true;
}

static bool borrow_address(PyObject *tuple, py_borrowed *borrowed)
{
    PyObject *address, *owner;
    int read_only;
    Py_ssize_t stream;
    if (!PyArg_ParseTuple(tuple, "OO&O&pnO", &address, py_to_u64, &borrowed->size, py_to_device,
                          &borrowed->options.device, &read_only, &stream, &owner))
        return false;
    borrowed->bytes = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred() || !PY_WAIT(wait_for, borrowed->options.device, stream))
        return false;
    borrowed->options.read_only = read_only;
    borrowed->options.release = release_object;
    borrowed->options.owner = Py_NewRef(owner);
    return true;
}

bool py_borrow(PyObject *source, barge_validation validate, py_borrowed *borrowed)
{
    *borrowed = (py_borrowed){.options = BARGE_UNPACK_OPTIONS};
    borrowed->options.validate = validate;
    if (PyCapsule_CheckExact(source))
        return borrow_tensor(source, borrowed);
    return PyTuple_Check(source) ? borrow_address(source, borrowed) : borrow_view(source, borrowed);
}
