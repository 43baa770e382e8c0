/* The pack engine. Packing, slicing and joining are one plan with different sources. One thread at
 * a time uses a plan. Calls block until the device has finished. */
#ifndef BG_PACK_PLAN_H
#define BG_PACK_PLAN_H

#include "pack/manifest.h"

typedef struct bg_plan bg_plan;

/* Checks `source` and lays out its packed form. The producer's work on the data must have ended.
 * The plan borrows `source` and its data. The caller frees it. */
barge_status bg_plan_create(const bg_source *source, bg_plan **plan, barge_error *err);

/* The same for a table that a daemon will hold. In a tensor set, columns whose values are the same
 * BG_LEAST_TIED bytes or more are tied: they get one range of the buffer. */
barge_status bg_plan_create_tied(const bg_source *source, bg_plan **plan, barge_error *err);

/* The size of the packed buffer: a multiple of BG_ALIGNMENT, perhaps 0. */
uint64_t bg_plan_size(const bg_plan *plan);

/* Writes all bg_plan_size bytes at `buffer`, which is on any device and 16-byte aligned. Then
 * appends the manifest, whose null counts only the run reveals. Offsets that decrease or overrun
 * give BARGE_INVALID_INPUT. Whatever the data holds, and even if it changes meanwhile, nothing
 * outside the source's buffers is read and nothing outside `buffer` is written. */
barge_status bg_plan_run(bg_plan *plan, bg_device *device, void *buffer, bg_writer *manifest,
                         barge_error *err);

/* bg_plan_run in steps, for a source and a buffer on the host. The first call does all that can
 * fail or that the manifest depends on, and leaves only plain copies. Each step copies up to `step`
 * bytes, and returns how many at the start of the buffer are final: bg_plan_size after the last. */
barge_status bg_plan_begin(bg_plan *plan, void *buffer, bg_writer *manifest, barge_error *err);
uint64_t bg_plan_step(bg_plan *plan, void *buffer, uint64_t step);

/* Appends the manifest without a run, for a source that has no nulls. */
barge_status bg_plan_describe(const bg_plan *plan, bg_writer *manifest, barge_error *err);

/* Accepts NULL. */
void bg_plan_free(bg_plan *plan);

#endif
