/* The pack engine. Packing, slicing and joining are one plan with different sources. One thread at
 * a time uses a plan. Calls block until the device has finished. */
#ifndef BG_PACK_PLAN_H
#define BG_PACK_PLAN_H

#include "pack/manifest.h"

typedef struct bg_plan bg_plan;

/* Checks `source` and lays out its packed form. The producer's work on the data must have ended.
 * The plan borrows `source` and its data. The caller frees it. */
barge_status bg_plan_create(const bg_source *source, bg_plan **plan, barge_error *err);

/* The size of the packed buffer: a multiple of BG_ALIGNMENT, perhaps 0. */
uint64_t bg_plan_size(const bg_plan *plan);

/* Writes all bg_plan_size bytes at `buffer`, which is on any device and 16-byte aligned. Then
 * appends the manifest, whose null counts only the run reveals. Offsets that decrease or overrun
 * give BARGE_INVALID_INPUT. Whatever the data holds, and even if it changes meanwhile, nothing
 * outside the source's buffers is read and nothing outside `buffer` is written. */
barge_status bg_plan_run(bg_plan *plan, bg_device *device, void *buffer, bg_writer *manifest,
                         barge_error *err);

/* Accepts NULL. */
void bg_plan_free(bg_plan *plan);

/* The partition engine shares the rest. The caller frees what they fill, even after a failure. */

/* Copies `field` and its descendants, giving each the width and flags that it has in `changed`. */
barge_status bg_schema_add_changed(bg_schema_builder *builder, const bg_schema *schema,
                                   const bg_field *changed, uint32_t field, barge_error *err);
/* Gives an empty source these fields of `schema` as its columns. */
barge_status bg_source_open_columns(bg_source *part, const bg_schema *schema,
                                    const uint32_t *fields, size_t count, barge_error *err);
/* Appends rows of `array`, which is in `from`, as a chunk of a source that has just that column. */
barge_status bg_source_add_column_rows(bg_source *column, const bg_source *from,
                                       const bg_array *array, uint64_t first, uint64_t count,
                                       barge_error *err);
/* Whether two arrays, leaving out their children, are the same memory. */
bool bg_is_same_array(const bg_source *a_source, const bg_array *a, const bg_source *b_source,
                      const bg_array *b);

#endif
