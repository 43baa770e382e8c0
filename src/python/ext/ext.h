/* What the files of the extension share. It keeps to the stable ABI of Python 3.11.
 *
 * Every function here needs the GIL. One that fails sets a Python exception, and returns NULL or
 * false. Objects that are returned are new references. */
#ifndef BG_PYTHON_EXT_H
#define BG_PYTHON_EXT_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/status.h"

#include <barge/barge.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Runs one statement, which must touch no Python object, while other threads run Python. */
#define WITHOUT_GIL(statement) \
    do { \
        PyThreadState *saved_ = PyEval_SaveThread(); \
        statement; \
        PyEval_RestoreThread(saved_); \
    } while (0)

#define PY_METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* Errors (errors.c). */

bool py_errors_init(void);
/* Raises the error of `status`, unless a signal handler has raised already. Returns NULL. */
PyObject *py_raise(barge_status status, const barge_error *err);
/* Raises the class of barge.errors that is called `class_name`. Returns NULL. */
PyObject *py_fail(const char *class_name, const char *format, ...) BG_PRINTF(2);
/* Raises WrongType, naming the type of `found`. Returns NULL. */
PyObject *py_wrong_type(const char *expected, PyObject *found);
/* None for BARGE_OK. */
PyObject *py_none_or_raise(barge_status status, const barge_error *err);
/* The interrupt hook of calls that wait. It is called without the GIL. */
bool py_interrupted(void *unused);

/* Converters for PyArg_ParseTuple's "O&" (arguments.c). Text is borrowed from the argument. */

int py_to_text(PyObject *object, void *text);
int py_to_optional_text(PyObject *object, void *text); /* None is NULL */
int py_to_path(PyObject *object, void *path); /* from bytes; None is NULL */
int py_to_u64(PyObject *object, void *number);
int py_to_u32(PyObject *object, void *number);
int py_to_timeout(PyObject *object, void *seconds); /* None is INFINITY */
int py_to_device(PyObject *object, void *device); /* None is BARGE_DEVICE_ANY */
int py_to_validation(PyObject *object, void *validation);
int py_to_hash(PyObject *object, void *hash); /* in partition.c */

/* `items` is NULL for None. The caller frees `items`, whose strings the tuple owns. */
typedef struct py_names {
    const char **items;
    size_t count;
} py_names;
bool py_names_read(PyObject *tuple, py_names *names);

/* Reads a tuple of names or None, and a pair of rows or None. The caller frees
 * `selection->columns`. */
bool py_selection_read(PyObject *columns, PyObject *rows, barge_selection *selection);

/* Reads a tuple of split points, or None (in partition.c). The caller frees `*splits`, also on
 * failure. */
bool py_splits_read(PyObject *tuple, uint32_t num_partitions, uint64_t **splits);

/* Results (results.c). */

PyObject *py_from_text(const char *text);
PyObject *py_from_device(barge_device device);
/* A list of dicts, or the error of `status`. Frees `report`. */
PyObject *py_from_report(barge_status status, barge_report *report, const barge_error *err);

/* Handles (module.c). */

/* Adds a type to the module. The module is never unloaded, so the type lasts. */
PyTypeObject *py_add_type(PyObject *module, PyType_Spec *spec);
/* The last step of each type's deallocator. */
void py_free_object(PyObject *self);

/* These converters borrow from a handle of the matching type. */
int py_to_data(PyObject *object, void *data);
int py_to_table(PyObject *object, void *table);
int py_to_client(PyObject *object, void *client);

/* A handle that takes over `table`, even on failure, or the error of `status`. */
PyObject *py_from_table(barge_status status, barge_table *table, const barge_error *err);

/* DLPack (dlpack.c). */

/* Takes over `tensor`, even on failure. */
PyObject *py_dlpack_capsule(DLManagedTensorVersioned *tensor, bool versioned);
/* Consumes a capsule of either kind. The caller runs the tensor's deleter. */
DLManagedTensorVersioned *py_dlpack_take(PyObject *capsule);
/* Accepts NULL, and needs no GIL. */
void py_dlpack_delete(DLManagedTensorVersioned *tensor);

/* Arrow (arrow.c). */

/* Moves a host or device array out of its capsule, and borrows its schema. */
bool py_arrow_take_array(PyObject *schema_capsule, PyObject *array_capsule,
                         const struct ArrowSchema **schema, struct ArrowDeviceArray *array);
PyObject *py_arrow_export(PyObject *module, PyObject *args);

/* Each adds its types and functions to the module. */
bool py_data_init(PyObject *module);
bool py_table_init(PyObject *module);
bool py_tensor_init(PyObject *module);
bool py_pack_init(PyObject *module);
bool py_partition_init(PyObject *module);
bool py_client_init(PyObject *module);
bool py_ticket_init(PyObject *module);
bool py_shuffle_init(PyObject *module);

/* Takes over `ticket`, even on failure. */
PyObject *py_from_ticket(barge_ticket *ticket);

#endif
