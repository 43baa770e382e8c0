#include "partition/hash.h"

#include "base/checked.h"
#include "base/memory.h"
#include "partition/input.h"

#define MAX_BLOCKS 65536

barge_status bg_hash_rows(const bg_source *source, const bg_keys *keys, uint32_t **hashes,
                          uint64_t *rows, barge_error *err)
{
    bg_schema schema = bg_source_schema(source);
    BG_SCOPED(bg_free_at) uint32_t *fields = NULL;
    BG_SCOPED(bg_source_free) bg_source columns = {0};
    BG_SCOPED(bg_part_input_free) bg_part_input input = {0};
    BG_TRY(bg_keys_find(&schema, keys, &fields, err));
    BG_TRY(bg_part_take_columns(source, fields, keys->count, &columns, err));
    BG_TRY(bg_part_input_open(&input, &columns, err));
    bg_table_list_columns(&input.schema, fields);
    bg_part_input_set_keys(&input, BG_TAKE(fields), keys->count, keys->hash);
    bg_part_job *job = &input.job;
    void *memory;
    BG_TRY(bg_pool_alloc(source->device, bg_max(job->num_rows, 1) * sizeof **hashes, &memory, err));
    job->hashes = bg_kernel_address(source->device, memory);
    job->tile_rows = BG_PART_TILE;
    job->stripe_rows = bg_aligned(job->num_rows / MAX_BLOCKS + 1, BG_PART_TILE);
    job->num_stripes = (uint32_t)((job->num_rows + job->stripe_rows - 1) / job->stripe_rows);
    bg_part_launch(&input, &bg_hash_kernels[input.variant], job->num_stripes, 0);
    barge_status status = bg_part_finish(&input, err);
    *rows = job->num_rows;
    if (status == BARGE_OK)
        *hashes = memory;
    else
        bg_pool_free(source->device, memory);
    return status;
}
