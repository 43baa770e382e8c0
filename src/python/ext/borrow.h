/* Borrowing a Python object's bytes for as long as a table uses them. Needs the GIL. */
#ifndef BG_PYTHON_BORROW_H
#define BG_PYTHON_BORROW_H

#include "python/ext/ext.h"

typedef struct py_borrowed {
    const void *bytes;
    uint64_t size;
    barge_unpack_options options; /* the caller runs `release`, or hands it to a call that does */
} py_borrowed;

/* `source` is a DLPack capsule, an object with the buffer protocol, or a tuple of an address, a
 * size, a device, whether it is read-only, a stream and an owner. Its bytes must be contiguous.
 * Waits for the work that is queued on them. */
bool py_borrow(PyObject *source, barge_validation validate, py_borrowed *borrowed);

#endif
