/* A host tensor as a Python buffer. */
#include "python/ext/ext.h"

#include "base/memory.h"

/* The struct module's code for a type, or NULL. */
static const char *buffer_format(DLDataType type)
{
    static const struct {
        uint8_t code, bits;
        const char *format;
    } formats[] = {
        {kDLUInt, 8, "B"},      {kDLUInt, 16, "H"},      {kDLUInt, 32, "I"},  {kDLUInt, 64, "Q"},
        {kDLInt, 8, "b"},       {kDLInt, 16, "h"},       {kDLInt, 32, "i"},   {kDLInt, 64, "q"},
        {kDLFloat, 16, "e"},    {kDLFloat, 32, "f"},     {kDLFloat, 64, "d"}, {kDLBool, 8, "?"},
        {kDLComplex, 64, "Zf"}, {kDLComplex, 128, "Zd"},
    };
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (formats[i].code == type.code && formats[i].bits == type.bits && type.lanes == 1)
            return formats[i].format;
    return NULL;
}

static const char *buffer_obstacle(const DLManagedTensorVersioned *managed, int flags)
{
    if (managed->dl_tensor.device.device_type != kDLCPU)
        return "the tensor is not in host memory: copy its table with device=\"cpu\"";
    if (!buffer_format(managed->dl_tensor.dtype))
        return "Python's buffers have no code for the tensor's type: use DLPack";
    if ((flags & PyBUF_WRITABLE) && (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY))
        return "the tensor is read-only";
    return NULL;
}

/* A packed tensor has no gaps, but its axes may be permuted. */
static bool has_order_asked_for(const Py_buffer *view, int flags)
{
    if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS)
        return PyBuffer_IsContiguous(view, 'F');
    if ((flags & PyBUF_ANY_CONTIGUOUS) == PyBUF_ANY_CONTIGUOUS)
        return PyBuffer_IsContiguous(view, 'A');
    bool takes_any = (flags & PyBUF_C_CONTIGUOUS) == PyBUF_STRIDES;
    return takes_any || PyBuffer_IsContiguous(view, 'C');
}

/* What a Py_buffer keeps alive. */
typedef struct lent_buffer {
    DLManagedTensorVersioned *tensor;
    Py_ssize_t shape_then_strides[];
} lent_buffer;

/* Takes over `managed`. */
static Py_buffer lend(DLManagedTensorVersioned *managed)
{
    const DLTensor *tensor = &managed->dl_tensor;
    int rank = tensor->ndim;
    lent_buffer *lent = bg_alloc(1, sizeof *lent + 2 * sizeof(Py_ssize_t) * rank);
    lent->tensor = managed;
    Py_ssize_t *shape = lent->shape_then_strides, *strides = shape + rank;
    size_t item_size = tensor->dtype.bits / 8, size = item_size;
    for (int i = 0; i < rank; i++) {
        shape[i] = tensor->shape[i];
        strides[i] = (Py_ssize_t)(tensor->strides[i] * item_size);
        size *= (size_t)shape[i];
    }
    return (Py_buffer){
        .buf = size ? (char *)tensor->data + tensor->byte_offset : (char *)lent,
        .len = (Py_ssize_t)size,
        .itemsize = (Py_ssize_t)item_size,
        .readonly = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0,
        .ndim = rank,
        .format = (char *)buffer_format(tensor->dtype),
        .shape = rank ? shape : NULL,
        .strides = rank ? strides : NULL,
        .internal = lent,
    };
}

void py_buffer_release(PyObject *Py_UNUSED(self), Py_buffer *view)
{
    lent_buffer *lent = view->internal;
    py_dlpack_delete(lent->tensor);
    free(lent);
}

int py_buffer_lend(PyObject *owner, DLManagedTensorVersioned *tensor, Py_buffer *view, int flags)
{
    *view = lend(tensor);
    const char *obstacle = buffer_obstacle(tensor, flags);
    if (obstacle || !has_order_asked_for(view, flags)) {
        py_buffer_release(owner, view);
        py_fail("NotExportable", "%s",
                obstacle ? obstacle : "the tensor's axes are in another order");
        return -1;
    }
    view->obj = Py_NewRef(owner);
    if (!(flags & PyBUF_FORMAT))
        view->format = NULL;
    if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES)
        view->strides = NULL;
    if (!(flags & PyBUF_ND)) {
        view->shape = NULL;
        view->ndim = 1;
    }
    return 0;
}
