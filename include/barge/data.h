/* Input to barge_send and barge_pack: a description of the caller's memory. */
#ifndef BARGE_DATA_H
#define BARGE_DATA_H

#include <barge/arrow_abi.h>
#include <barge/device.h>
#include <dlpack/dlpack.h>

/* One thread at a time may use a barge_data. It can be sent or packed any number of times.
 *
 * Every call below that takes an Arrow array, an Arrow stream or a DLPack tensor takes it over,
 * whether it succeeds or fails, and barge_data_free releases it. Schemas are only borrowed. */
typedef struct barge_data barge_data;
typedef struct barge_table barge_table;

/* A table from one struct array (a record batch), or from every batch of a stream. Any other
 * type makes a table of one column. A struct array with null rows is refused when it is sent,
 * packed or partitioned: add it as a member instead. */
BARGE_API barge_status barge_data_from_arrow(const struct ArrowSchema *schema,
                                             struct ArrowArray *array, barge_data **data,
                                             barge_error *err);
BARGE_API barge_status barge_data_from_arrow_device(const struct ArrowSchema *schema,
                                                    struct ArrowDeviceArray *array,
                                                    barge_data **data, barge_error *err);
BARGE_API barge_status barge_data_from_arrow_stream(struct ArrowArrayStream *stream,
                                                    barge_data **data, barge_error *err);
BARGE_API barge_status barge_data_from_arrow_device_stream(struct ArrowDeviceArrayStream *stream,
                                                           barge_data **data, barge_error *err);

/* A table that Barge packed, to send on. Holds a reference to `table`. If that is read-only and in
 * the daemon's memory, the client that fetched it sends it without a copy; see docs/no-copy.md. */
BARGE_API barge_status barge_data_from_table(barge_table *table, barge_data **data,
                                             barge_error *err);

/* An empty set, to which the calls below add named members. Members of one length make a table,
 * and any others a tensor set. Names are copied. */
BARGE_API barge_status barge_data_new(barge_data **data, barge_error *err);

/* Barge reads a GPU tensor after the work that is now queued on `stream`. */
BARGE_API barge_status barge_data_add_tensor(barge_data *data, const char *name,
                                             DLManagedTensorVersioned *tensor, barge_stream stream,
                                             barge_error *err);
BARGE_API barge_status barge_data_add_legacy_tensor(barge_data *data, const char *name,
                                                    DLManagedTensor *tensor, barge_stream stream,
                                                    barge_error *err);
BARGE_API barge_status barge_data_add_arrow(barge_data *data, const char *name,
                                            const struct ArrowSchema *schema,
                                            struct ArrowDeviceArray *array, barge_error *err);
BARGE_API barge_status barge_data_add_arrow_stream(barge_data *data, const char *name,
                                                   struct ArrowArrayStream *stream,
                                                   barge_error *err);

/* Copies `count` UTF-8 strings into a string column. A NULL string is a null. With NULL `sizes`
 * each string ends at its NUL. */
BARGE_API barge_status barge_data_add_strings(barge_data *data, const char *name,
                                              const char *const *strings, const size_t *sizes,
                                              size_t count, barge_error *err);

/* Copies one pair into the schema's metadata, replacing any of the same key. */
BARGE_API barge_status barge_data_add_metadata(barge_data *data, const char *key, const void *value,
                                               size_t value_size, barge_error *err);

/* Accepts NULL. */
BARGE_API void barge_data_free(barge_data *data);

#endif
