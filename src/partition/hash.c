#include "partition/hash.h"

#include "base/checked.h"
#include "base/memory.h"
#include "partition/input.h"

#define MAX_BLOCKS 65536

static barge_status hash_columns(bg_part_input *input, const bg_source *columns, barge_hash hash,
                                 uint32_t **hashes, barge_error *err)
{
    BG_TRY(bg_part_input_open(input, columns, err));
    uint32_t *keys = bg_alloc(input->schema.fields->num_children, sizeof *keys), count = 0;
    BG_EACH_CHILD (column, &input->schema, 0)
        keys[count++] = column;
    bg_part_input_set_keys(input, keys, count, hash);
    bg_part_job *job = &input->job;
    void *memory;
    BG_TRY(
        bg_pool_alloc(columns->device, bg_max(job->num_rows, 1) * sizeof **hashes, &memory, err));
    *hashes = memory;
    job->hashes = bg_kernel_address(columns->device, memory);
    job->tile_rows = BG_PART_TILE;
    job->stripe_rows = bg_aligned(job->num_rows / MAX_BLOCKS + 1, BG_PART_TILE);
    job->num_stripes = (uint32_t)((job->num_rows + job->stripe_rows - 1) / job->stripe_rows);
    bg_part_launch(input, &bg_hash_kernels[input->variant], job->num_stripes, 0);
    return bg_part_finish(input, err);
}

barge_status bg_hash_rows(const bg_source *source, const bg_keys *keys, uint32_t **hashes,
                          uint64_t *rows, barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    uint32_t *fields, *made = NULL;
    BG_TRY(bg_keys_find(&schema, keys, &fields, err));
    bg_source columns = {0};
    bg_part_input input = {0};
    barge_status status = bg_part_take_columns(source, fields, keys->count, &columns, err);
    if (status == BARGE_OK)
        status = hash_columns(&input, &columns, keys->hash, &made, err);
    *rows = input.job.num_rows;
    bg_part_input_free(&input);
    bg_source_free(&columns);
    free(fields);
    if (status == BARGE_OK)
        *hashes = made;
    else
        bg_pool_free(source->device, made);
    return status;
}
