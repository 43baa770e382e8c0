/* Reading a barge_data, in order to pack or partition it. One thread at a time. */
#ifndef BG_INTEROP_DATA_H
#define BG_INTEROP_DATA_H

#include "interop/unpack.h"

#include <barge/data.h>

/* Waits for the producer's streams and events, and describes the data on one device. `*source`
 * lasts until `data` is changed or freed, or this is called on it again. */
barge_status bg_data_source(barge_data *data, const bg_source **source, barge_error *err);

/* barge_data_free, for BG_SCOPED. */
static inline void bg_data_free_at(barge_data **data)
{
    barge_data_free(*data);
}

#endif
