/* What the files of the extension share. It keeps to the stable ABI of Python 3.11.
 *
 * Every function here needs the GIL. One that fails sets a Python exception, and returns NULL or
 * false. Objects that are returned are new references. */
#ifndef BG_PYTHON_EXT_H
#define BG_PYTHON_EXT_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/memory.h"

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

/* These two call a function of libbarge, and supply its last argument, the error. They yield true,
 * or raise the error and yield false. PY_WAIT is for calls that may take time: other threads run
 * Python meanwhile, so its arguments must not call Python. */
#define PY_CALL(function, ...) \
    ({ \
        barge_error err_; \
        py_check(function(__VA_ARGS__, &err_), &err_); \
    })
#define PY_WAIT(function, ...) \
    ({ \
        barge_error err_; \
        barge_status status_; \
        WITHOUT_GIL(status_ = function(__VA_ARGS__, &err_)); \
        py_check(status_, &err_); \
    })

/* PY_WAIT for a function whose last two arguments receive a new `type` and the error. It yields the
 * new object, or NULL. */
#define PY_MAKE(type, function, ...) \
    ({ \
        type *made_ = NULL; \
        PY_WAIT(function, __VA_ARGS__, &made_) ? made_ : NULL; \
    })

/* Errors (errors.c). */

bool py_errors_init(void);
/* Returns whether `status` is BARGE_OK. If not, it raises the matching error, unless a signal
 * handler has raised one already. */
bool py_check(barge_status status, const barge_error *err);
/* A new reference to the exception for a failure, or to None for BARGE_OK. It raises nothing. */
PyObject *py_from_error(barge_status status, const barge_error *err);
/* Raises the class of barge.errors that is called `class_name`. Returns NULL. */
PyObject *py_fail(const char *class_name, const char *format, ...) BG_PRINTF(2);
/* Raises WrongType, naming the type of `found`. Returns NULL. */
PyObject *py_wrong_type(const char *expected, PyObject *found);
/* As bg_try_alloc, but it raises NoSpace. */
void *py_try_alloc(size_t count, size_t size);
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
int py_to_hash(PyObject *object, void *hash);
int py_to_packer(PyObject *object, void *packer);

/* A tuple of str, whose strings it borrows. `items` is NULL for None. Declare one with PY_NAMES,
 * which frees `items` at the end of the scope. */
typedef struct py_names {
    const char **items;
    size_t count;
} py_names;
#define PY_NAMES(variable) BG_SCOPED(py_names_free) py_names variable = {0}
void py_names_free(py_names *names);
int py_to_names(PyObject *tuple, void *result);

/* Sets the rows of a barge_selection from a pair, or None. */
int py_to_rows(PyObject *pair, void *result);

/* Reads a tuple of split points, or None. The caller frees `*splits`, also on failure. */
bool py_splits_read(PyObject *tuple, uint32_t num_partitions, uint64_t **splits);

/* Results (results.c). */

/* None, or NULL after a failure. */
PyObject *py_none_if(bool succeeded);
PyObject *py_from_text(const char *text);
/* Gives `item` to a new list. If `item` is NULL after a failure, it clears `*list` instead. */
void py_list_set(PyObject **list, size_t index, PyObject *item);
/* A list of dicts. Frees `report`. Passes on NULL, as from a failed PY_MAKE. */
PyObject *py_from_report(barge_report *report);

/* Handles (module.c): Python objects that each own one object of libbarge. */

typedef struct py_handle_class {
    const char *name;
    const char *noun; /* for errors, as in "expected a table handle" */
    PyMethodDef *methods;
    PyGetSetDef *properties; /* may be NULL */
    void (*release)(void *owned); /* called with the GIL */
    PyTypeObject *type; /* set when the module loads */
} py_handle_class;

extern py_handle_class py_data_class, py_table_class, py_client_class, py_ticket_class,
    py_shuffle_class, py_writer_class, py_poller_class, py_call_class, py_producer_class,
    py_consumer_class;

/* Makes a handle that takes over `owned`, even on failure. Passes on NULL too. */
PyObject *py_wrap(const py_handle_class *class, void *owned);
/* Borrows what a handle owns. Needs no GIL. */
void *py_owned(PyObject *handle);

/* Converters that check a handle's class, and borrow what it owns. */
int py_to_data(PyObject *object, void *data);
int py_to_optional_data(PyObject *object, void *data); /* None is NULL */
int py_to_table(PyObject *object, void *table);
int py_to_client(PyObject *object, void *client);

/* Adds a type to the module. The module is never unloaded, so the type lasts. */
PyTypeObject *py_add_type(PyObject *module, const char *name, int size, unsigned flags,
                          PyType_Slot *slots);
/* The last step of each type's deallocator. */
void py_free_object(PyObject *self);

/* Started calls (poller.c). */

/* How the result of a started call becomes a Python object. */
typedef struct py_outcome {
    PyObject *(*convert)(barge_output result, const struct py_outcome *outcome);
    const py_handle_class *class; /* for py_as_handle */
    void *place; /* an output that the call was started with */
    size_t count;
} py_outcome;
PyObject *py_as_none(barge_output result, const py_outcome *outcome);
PyObject *py_as_handle(barge_output result, const py_outcome *outcome);
PyObject *py_as_report(barge_output result, const py_outcome *outcome);
#define PY_AS(function) ((py_outcome){.convert = (function)})
#define PY_AS_HANDLE(handle_class) ((py_outcome){.convert = py_as_handle, .class = &(handle_class)})

/* In a method of `self` that waits, just before it does. If Poller.start has called the method,
 * this starts the call with `function`, and returns from the method. */
#define PY_START_IF_ASKED(outcome, function, ...) \
    do { \
        void *user_; \
        barge_poller *poller_ = py_asked_poller(self, &user_); \
        if (poller_) { \
            barge_call *call_; \
            WITHOUT_GIL(call_ = function(poller_, user_, __VA_ARGS__)); \
            return py_started(call_, outcome); \
        } \
    } while (0)
barge_poller *py_asked_poller(PyObject *self, void **user);
PyObject *py_started(barge_call *call, py_outcome outcome);
/* As bg_free_at, but if this method has started a call, the memory lasts as long as that. */
void py_free_after_call(void *pointer);

/* The client's methods for shuffles (shuffle.c). */
PyObject *py_open_shuffle(PyObject *self, PyObject *args);
PyObject *py_join_shuffle(PyObject *self, PyObject *args);
PyObject *py_drop_shuffle(PyObject *self, PyObject *argument);

/* Borrowing a Python object's bytes for as long as a table uses them (borrow.c). */

typedef struct py_borrowed {
    const void *bytes;
    uint64_t size;
    barge_unpack_options options; /* the caller runs `release`, or hands it to a call that does */
} py_borrowed;

/* `source` is a DLPack capsule, an object with the buffer protocol, or a tuple of an address, a
 * size, a device, whether it is read-only, a stream and an owner. Its bytes must be contiguous.
 * Waits for the work that is queued on them. */
bool py_borrow(PyObject *source, barge_validation validate, py_borrowed *borrowed);

/* DLPack (dlpack.c). */

/* Takes over `tensor`, even on failure. */
PyObject *py_dlpack_capsule(DLManagedTensorVersioned *tensor, bool versioned);
/* Consumes a capsule of either kind. The caller runs the tensor's deleter. */
DLManagedTensorVersioned *py_dlpack_take(PyObject *capsule);

/* Arrow (arrow.c). */

/* Moves a host or device array out of its capsule, and borrows its schema. */
bool py_arrow_take_array(PyObject *schema_capsule, PyObject *array_capsule,
                         const struct ArrowSchema **schema, struct ArrowDeviceArray *array);

/* Moves a host stream out of its capsule. */
bool py_arrow_take_stream(PyObject *capsule, struct ArrowArrayStream *stream);
/* A capsule around a zeroed stream, for the caller to fill. */
PyObject *py_arrow_empty_stream(struct ArrowArrayStream **stream);

/* The module's functions, by subject. */
extern PyMethodDef py_arrow_functions[], py_client_functions[], py_command_functions[],
    py_data_functions[], py_pack_functions[], py_partition_functions[], py_poller_functions[],
    py_stream_functions[], py_tree_functions[];

/* Adds the types Tensor and Buffer to the module. */
bool py_tensor_init(PyObject *module);

#endif
