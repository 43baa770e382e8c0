/* Nested data. A node crosses as a pair: its kind, and an int, a float, bytes or a member. */
#include "python/ext/ext.h"

#include "base/text.h"
#include "interop/tensor_type.h"
#include "tree/codec.h"

static bool read_node(PyObject *pair, barge_node *node)
{
    int kind;
    PyObject *value;
    if (!PyArg_ParseTuple(pair, "iO", &kind, &value))
        return false;
    node->kind = (barge_node_kind)kind;
    if (bg_node_is_member(node))
        return py_to_text(value, (void *)&node->member);
    if (bg_node_is_container(node))
        return py_to_u32(value, &node->count);
    if (PyBytes_Check(value)) {
        node->bytes = PyBytes_AsString(value);
        node->size = (size_t)PyBytes_Size(value);
    } else if (node->kind == BARGE_NODE_FLOAT) {
        node->real = PyFloat_AsDouble(value);
    } else {
        node->integer = PyLong_AsLongLong(value);
    }
    return !PyErr_Occurred();
}

static PyObject *set_tree(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_data *data;
    PyObject *pairs;
    if (!PyArg_ParseTuple(args, "O&O!", py_to_data, &data, &PyTuple_Type, &pairs))
        return NULL;
    BG_SCOPED(bg_tree_free) bg_tree tree = {0};
    for (Py_ssize_t i = 0; i < PyTuple_Size(pairs); i++) {
        barge_node node = {0};
        if (!read_node(PyTuple_GetItem(pairs, i), &node) || !PY_CALL(bg_tree_append, &tree, node))
            return NULL;
    }
    return py_none_if(PY_CALL(barge_data_set_tree, data, tree.nodes, tree.count));
}

static PyObject *value_of(const barge_node *node)
{
    if (bg_node_is_member(node) && node->column == BARGE_ROOT)
        return py_fail("NoSuchColumn", "the tree needs column %s, which was not selected",
                       bg_quote(node->member).text);
    if (bg_node_is_member(node))
        return PyLong_FromUnsignedLong(node->column);
    if (bg_node_is_container(node))
        return PyLong_FromUnsignedLong(node->count);
    switch (node->kind) {
    case BARGE_NODE_NONE:
        return Py_NewRef(Py_None);
    case BARGE_NODE_BOOL:
        return PyBool_FromLong(node->integer);
    case BARGE_NODE_INT:
        return PyLong_FromLongLong(node->integer);
    case BARGE_NODE_FLOAT:
        return PyFloat_FromDouble(node->real);
    case BARGE_NODE_TEXT:
        return PyUnicode_DecodeUTF8(node->bytes, (Py_ssize_t)node->size, NULL);
    default:
        return PyBytes_FromStringAndSize(node->bytes, (Py_ssize_t)node->size);
    }
}

static PyObject *tree_of(PyObject *Py_UNUSED(module), PyObject *handle)
{
    barge_table *table;
    BG_SCOPED(bg_tree_free) bg_tree tree = {0};
    if (!py_to_table(handle, (void *)&table) ||
        !PY_CALL(barge_table_tree, table, &tree.nodes, &tree.count))
        return NULL;
    PyObject *list = PyList_New((Py_ssize_t)tree.count);
    for (size_t i = 0; list && i < tree.count; i++)
        py_list_set(&list, i,
                    Py_BuildValue("iN", (int)tree.nodes[i].kind, value_of(&tree.nodes[i])));
    return list;
}

static PyObject *add_jagged(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_data *data;
    const char *name;
    PyObject *values_capsule, *offsets_capsule;
    Py_ssize_t stream;
    if (!PyArg_ParseTuple(args, "O&O&OOn", py_to_data, &data, py_to_text, &name, &values_capsule,
                          &offsets_capsule, &stream))
        return NULL;
    DLManagedTensorVersioned *values = py_dlpack_take(values_capsule);
    DLManagedTensorVersioned *offsets = values ? py_dlpack_take(offsets_capsule) : NULL;
    if (!offsets) {
        bg_tensor_delete(values);
        return NULL;
    }
    return py_none_if(PY_CALL(barge_data_add_jagged, data, name, values, offsets, stream));
}

typedef struct bytes_tensor {
    DLManagedTensorVersioned tensor;
    int64_t length;
} bytes_tensor;

static void release_bytes(DLManagedTensorVersioned *tensor)
{
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)tensor->manager_ctx);
    PyGILState_Release(state);
    free(tensor);
}

/* A vector over a bytes object, so that Python's own values need no other package. */
static PyObject *add_bytes(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_data *data;
    const char *name;
    PyObject *bytes;
    unsigned char code, width;
    if (!PyArg_ParseTuple(args, "O&O&Sbb", py_to_data, &data, py_to_text, &name, &bytes, &code,
                          &width))
        return NULL;
    bytes_tensor *made = BG_NEW(bytes_tensor);
    made->length = width ? PyBytes_Size(bytes) / width : 0;
    made->tensor = (DLManagedTensorVersioned){
        .version = {.major = DLPACK_MAJOR_VERSION, .minor = DLPACK_MINOR_VERSION},
        .manager_ctx = Py_NewRef(bytes),
        .deleter = release_bytes,
        .flags = DLPACK_FLAG_BITMASK_READ_ONLY,
        .dl_tensor = {.data = PyBytes_AsString(bytes),
                      .device = {.device_type = kDLCPU},
                      .ndim = 1,
                      .dtype = bg_dtype(code, (uint64_t)width * 8),
                      .shape = &made->length}};
    return py_none_if(PY_CALL(barge_data_add_tensor, data, name, &made->tensor, BARGE_STREAM_NONE));
}

/* The legacy capsule cannot say that its memory may be written, so the package vouches for it. */
static PyObject *add_target(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_data *data;
    const char *name;
    PyObject *capsule;
    Py_ssize_t stream;
    unsigned char code;
    if (!PyArg_ParseTuple(args, "O&O&Onb", py_to_data, &data, py_to_text, &name, &capsule, &stream,
                          &code))
        return NULL;
    bool is_legacy = PyCapsule_IsValid(capsule, "dltensor");
    DLManagedTensorVersioned *tensor = py_dlpack_take(capsule);
    if (!tensor)
        return NULL;
    if (is_legacy)
        tensor->flags = 0;
    if (code)
        tensor->dl_tensor.dtype.code = code;
    return py_none_if(PY_CALL(barge_data_add_tensor, data, name, tensor, stream));
}

static PyObject *copy_into(PyObject *Py_UNUSED(module), PyObject *args)
{
    barge_table *table;
    barge_data *into;
    return py_none_if(PyArg_ParseTuple(args, "O&O&", py_to_table, &table, py_to_data, &into) &&
                      PY_WAIT(barge_table_copy_into, table, into));
}

PyMethodDef py_tree_functions[] = {
    {.ml_name = "set_tree", .ml_meth = set_tree, .ml_flags = METH_VARARGS},
    {.ml_name = "tree_of", .ml_meth = tree_of, .ml_flags = METH_O},
    {.ml_name = "add_jagged", .ml_meth = add_jagged, .ml_flags = METH_VARARGS},
    {.ml_name = "add_bytes", .ml_meth = add_bytes, .ml_flags = METH_VARARGS},
    {.ml_name = "add_target", .ml_meth = add_target, .ml_flags = METH_VARARGS},
    {.ml_name = "copy_into", .ml_meth = copy_into, .ml_flags = METH_VARARGS},
    {0},
};
