/* What the tests of src/interop share. A call here that fails fails the test. One thread. */
#ifndef TESTS_UNIT_INTEROP_SUPPORT_H
#define TESTS_UNIT_INTEROP_SUPPORT_H

#include "base/checked.h"
#include "base/memory.h"
#include "tests/support/devices.h"
#include "tests/support/tables.h"

#include <barge/barge.h>

#define INT32 ((DLDataType){kDLInt, 32, 1})
#define INT64 ((DLDataType){kDLInt, 64, 1})
#define BOOL ((DLDataType){kDLBool, 8, 1})
#define SHAPE(...) ((int64_t[]){__VA_ARGS__})

/* Copies `bytes` to the device, as the data of a tensor whose deleter frees them. It borrows the
 * shape and the strides. */
DLManagedTensorVersioned *tensor_on(bg_device *device, DLTensor layout, bg_buffer bytes);
/* How many of those have not been deleted. */
int tensors_alive(void);

/* Adds a tensor of rank 1. */
void add_vector(barge_data *data, const char *name, bg_device *device, DLDataType dtype,
                bg_buffer bytes);

barge_data *new_set(void);
/* These free their input. The caller releases the table. */
barge_table *pack_data(barge_data *data);
barge_table *pack_on(test_table *host, bg_device *device);

/* A table over a copy of the buffer of `table`, with `size` bytes of one field's buffer replaced.
 */
barge_table *tampered(barge_table *table, uint32_t field, uint32_t slot, uint64_t offset,
                      bg_buffer bytes);

barge_column column_named(const barge_table *table, const char *name);

void assert_rows(const barge_table *table, const char *expected);
/* Compares the tensor's memory, and returns its flags. */
uint64_t assert_part(barge_table *table, barge_column column, barge_part part, bg_buffer expected);

#define ITEMS(type, ...) ((bg_buffer)TEST_ITEMS(type, __VA_ARGS__))
#define TEXT(text) ((bg_buffer)TEST_TEXT(text))

/* The whole file, or NULL if it cannot be read. The caller frees it. */
uint8_t *read_whole_file(const char *path, size_t *size);

#endif
