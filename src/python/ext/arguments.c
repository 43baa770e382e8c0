/* Python arguments as C values. */
#include "python/ext/ext.h"

#include "base/text.h"

#include <math.h>

static int without_nul(const char *text, Py_ssize_t size)
{
    if (strlen(text) == (size_t)size)
        return 1;
    py_fail("InvalidInput", "the name that starts %s holds a NUL", bg_quote(text).text);
    return 0;
}

int py_to_text(PyObject *object, void *text)
{
    if (!PyUnicode_Check(object))
        return py_wrong_type("a str", object) != NULL;
    Py_ssize_t size;
    const char *bytes = PyUnicode_AsUTF8AndSize(object, &size);
    if (!bytes)
        return py_fail("InvalidInput", "a name holds a surrogate, so it is not UTF-8") != NULL;
    *(const char **)text = bytes;
    return without_nul(bytes, size);
}

int py_to_optional_text(PyObject *object, void *text)
{
    *(const char **)text = NULL;
    return object == Py_None || py_to_text(object, text);
}

int py_to_path(PyObject *object, void *path)
{
    *(const char **)path = NULL;
    if (object == Py_None)
        return 1;
    Py_ssize_t size;
    return PyBytes_AsStringAndSize(object, path, &size) == 0 &&
           without_nul(*(const char **)path, size);
}

static int to_bounded(PyObject *object, uint64_t limit, uint64_t *number)
{
    PyObject *integer = PyNumber_Index(object);
    if (!integer)
        return py_wrong_type("an int", object) != NULL;
    *number = PyLong_AsUnsignedLongLong(integer);
    Py_DECREF(integer);
    if (!PyErr_Occurred() && *number <= limit)
        return 1;
    py_fail("InvalidInput", "a count, row or version must lie between 0 and %" PRIu64, limit);
    return 0;
}

int py_to_u64(PyObject *object, void *number)
{
    return to_bounded(object, UINT64_MAX, number);
}

int py_to_u32(PyObject *object, void *number)
{
    uint64_t wide = 0;
    int converted = to_bounded(object, UINT32_MAX, &wide);
    *(uint32_t *)number = (uint32_t)wide;
    return converted;
}

int py_to_timeout(PyObject *object, void *seconds)
{
    double value = object == Py_None ? INFINITY : PyFloat_AsDouble(object);
    if (PyErr_Occurred())
        return py_wrong_type("a timeout in seconds, or None", object) != NULL;
    if (!(value >= 0))
        return py_fail("InvalidInput", "a timeout must be 0 or more, not %g", value) != NULL;
    *(double *)seconds = value;
    return 1;
}

int py_to_device(PyObject *object, void *device)
{
    *(barge_device *)device = (barge_device){.type = BARGE_DEVICE_ANY};
    if (object == Py_None)
        return 1;
    /* A torch.device prints as its name. */
    PyObject *name = PyObject_Str(object);
    const char *text = NULL;
    int converted =
        name && py_to_text(name, (void *)&text) && PY_CALL(barge_device_parse, text, device);
    Py_XDECREF(name);
    return converted;
}

/* Reads the name of an enum's value. `names` is indexed by value, and ends with NULL. */
static int to_choice(PyObject *object, const char *const *names, const char *rule, int *value)
{
    const char *text = NULL;
    if (!py_to_text(object, (void *)&text))
        return 0;
    for (*value = 0; names[*value]; ++*value)
        if (strcmp(text, names[*value]) == 0)
            return 1;
    return py_fail("InvalidInput", "%s, not %s", rule, bg_quote(text).text) != NULL;
}

int py_to_validation(PyObject *object, void *validation)
{
    const char *names[] = {
        [BARGE_VALIDATE_BOUNDS] = "bounds", [BARGE_VALIDATE_FULL] = "full", NULL};
    return to_choice(object, names, "validate is \"bounds\" or \"full\"", validation);
}

int py_to_hash(PyObject *object, void *hash)
{
    const char *names[] = {[BARGE_HASH_SPARK] = "spark", [BARGE_HASH_CUDF] = "cudf", NULL};
    return to_choice(object, names, "hash is \"spark\" or \"cudf\"", hash);
}

int py_to_packer(PyObject *object, void *packer)
{
    const char *names[] = {[BARGE_PACKER_AUTO] = "auto",
                           [BARGE_PACKER_DAEMON] = "daemon",
                           [BARGE_PACKER_CLIENT] = "client",
                           NULL};
    return to_choice(object, names, "pack is \"auto\", \"daemon\" or \"client\"", packer);
}

int py_to_names(PyObject *tuple, void *result)
{
    if (tuple == Py_None)
        return 1;
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0)
        return 0;
    py_names *names = result;
    names->items = (const char **)py_try_alloc((size_t)count + 1, sizeof(char *));
    if (!names->items)
        return 0;
    for (; names->count < (size_t)count; names->count++)
        if (!py_to_text(PyTuple_GetItem(tuple, names->count), (void *)&names->items[names->count]))
            return 0;
    return 1;
}

void py_names_free(py_names *names)
{
    py_free_after_call((void *)&names->items);
}

int py_to_rows(PyObject *pair, void *result)
{
    barge_selection *selection = result;
    selection->has_rows = pair != Py_None;
    return pair == Py_None || PyArg_ParseTuple(pair, "O&O&", py_to_u64, &selection->row_start,
                                               py_to_u64, &selection->row_stop);
}

bool py_splits_read(PyObject *tuple, uint32_t num_partitions, uint64_t **splits)
{
    if (tuple == Py_None)
        return true;
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count + 1 != num_partitions)
        return py_fail("InvalidInput", "%zd splits make %zd partitions, not %u", count, count + 1,
                       num_partitions) != NULL;
    *splits = py_try_alloc(num_partitions, sizeof **splits);
    if (!*splits)
        return false;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!py_to_u64(PyTuple_GetItem(tuple, i), &(*splits)[i]))
            return false;
    return true;
}
