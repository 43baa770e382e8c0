/* A source as the partition kernels read it, with the queue that they run on. Private to this
 * folder. One thread at a time. */
#ifndef BG_PARTITION_INPUT_H
#define BG_PARTITION_INPUT_H

#include "pack/table.h"
#include "partition/kernels.h"

#include <barge/partition.h>

/* All zeros may be freed. It must not move once it is open. */
typedef struct bg_part_input {
    const bg_source *source; /* the caller's, or `regular` */
    bg_schema schema; /* of `source` */
    bg_source regular;
    barge_table *repacked; /* the columns of `regular` that had to be copied */
    bg_queue *queue;
    bg_part_job job;
    bg_part_variant variant; /* that can walk its rows */
    uint64_t copied_bytes; /* of scratch outside the queue: repacked columns, ids and groups */
    /* The host's copies of what the job points to. */
    bg_part_field *fields;
    bg_part_array *arrays;
    bg_writer buffers;
    uint64_t *chunk_starts;
    uint32_t *keys;
} bg_part_input;

/* Checks all that can be checked without reading data, and describes `source`, which it borrows, in
 * the job. The caller frees `input` even after a failure. */
barge_status bg_part_input_open(bg_part_input *input, const bg_source *source, barge_error *err);
void bg_part_input_free(bg_part_input *input);

/* Makes the job hash these fields, of which it takes over the array. */
void bg_part_input_set_keys(bg_part_input *input, uint32_t *fields, size_t count, barge_hash hash);

static inline bool bg_part_is_on_gpu(const bg_part_input *input)
{
    return input->source->device->id.type == BARGE_DEVICE_CUDA;
}

/* The kernel address of a copy of `bytes`, which stay as they are while kernels use it. */
const void *bg_part_upload(bg_part_input *input, const void *bytes, uint64_t size);
void bg_part_launch(bg_part_input *input, const bg_kernel *kernel, uint64_t blocks,
                    uint32_t shared_bytes);
/* Waits for the queue, and turns the job's fault into an error, unless it is BG_PART_FAULT_ID. */
barge_status bg_part_finish(bg_part_input *input, barge_error *err);
barge_status bg_part_fail_changed(barge_error *err);

/* How the kernels read a field as a key (in keys.c). */
bg_part_value bg_part_value_of(const bg_schema *schema, uint32_t field);

/* Packs the values that the first chunk has for a dictionary, as a table's only column. */
barge_status bg_part_pack_dictionary(const bg_source *source, uint32_t field, barge_table **table,
                                     barge_error *err);

/* The kernels read no strided column, and no dictionary that differs between chunks. If `source`
 * has any, this packs those columns into `*repacked` and fills the empty `regular` with the same
 * table over both. Otherwise it leaves the two alone. The caller frees them in any case. */
barge_status bg_part_make_regular(const bg_source *source, bg_source *regular,
                                  barge_table **repacked, barge_error *err);

#endif
