/* How large a table will be, and how much a daemon holds. Any thread. */
#ifndef BG_STREAM_FIT_H
#define BG_STREAM_FIT_H

#include "table/source.h"

#include <barge/client.h>

barge_status bg_packed_size(const bg_source *source, uint64_t *size, barge_error *err);

/* The daemon's cap for the host, or for one GPU. */
barge_status bg_memory_cap(barge_client *client, bool on_gpu, uint64_t *cap, barge_error *err);

#endif
