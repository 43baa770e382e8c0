/* What a schema needs copied: its tasks, counters and outputs, and how totals give a group's sizes.
 * Private to this folder. One thread at a time. */
#ifndef BG_PARTITION_PROGRAM_H
#define BG_PARTITION_PROGRAM_H

#include "base/checked.h"
#include "partition/input.h"

#define BG_NO_OUTPUT UINT32_MAX

/* How one field comes out. */
typedef struct bg_part_recipe {
    uint64_t scale; /* its length is this times the total of `counter` */
    uint32_t counter;
    uint32_t outputs[3]; /* by buffer slot */
    /* For a dictionary, its packed values and the output that they are copied to. */
    barge_table *values;
    uint32_t values_output;
} bg_part_recipe;

/* All zeros may be freed. */
typedef struct bg_part_program {
    bg_part_input *input;
    bg_part_recipe *recipes; /* for each field */
    bg_part_task *tasks;
    bg_part_output *outputs;
    uint32_t *bitmap_fields; /* the field whose validity each bitmap is */
    bg_writer paths;
    uint32_t num_tasks, num_outputs, num_counters, num_bitmaps;
    uint64_t num_value_extents; /* of all the dictionaries' values */
    bg_schema schema; /* of the groups: the input's, or `widened` */
    bg_schema_builder widened;
} bg_part_program;

/* Borrows `input`, and gives its job the tasks. The caller frees `program` even after a failure. */
barge_status bg_part_program_make(bg_part_program *program, bg_part_input *input, barge_error *err);
void bg_part_program_free(bg_part_program *program);

/* These two take the totals of every partition, which have an entry for each counter. The first
 * clears `is_flat` where strings have turned out too large. The second checks that counters which
 * tally the same items agree. */
void bg_part_limit_flat_strings(bg_part_program *program, const uint64_t *totals);
barge_status bg_part_check_totals(const bg_part_program *program, const uint64_t *totals,
                                  barge_error *err);

/* Makes offsets and run ends wide enough for the `largest` total of each counter in any group. */
barge_status bg_part_widen(bg_part_program *program, const uint64_t *largest, barge_error *err);

/* An output's size in a group with these totals, without padding. UINT64_MAX if that overflows. */
static inline uint64_t bg_part_output_size(const bg_part_output *output, const uint64_t *totals)
{
    uint64_t items, size;
    if (output->form == BG_OUTPUT_DICTIONARY)
        return output->width;
    if (!bg_multiply(totals[output->counter], output->scale, &items) || items > INT64_MAX)
        return UINT64_MAX;
    if (output->form == BG_OUTPUT_BITS || output->form == BG_OUTPUT_VALIDITY)
        return (items + 7) / 8;
    items += output->form == BG_OUTPUT_OFFSETS && items;
    return bg_multiply(items, output->width, &size) ? size : UINT64_MAX;
}

#endif
