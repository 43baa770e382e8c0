#include "stream/fit.h"

#include "base/checked.h"
#include "base/text.h"
#include "interop/data.h"
#include "pack/plan.h"

#include <barge/stream.h>

/* A reader with less than this is not worth a question to the daemon. */
#define FIRST_LOOK (4 * BG_MIB)

barge_status bg_packed_size(const bg_source *source, uint64_t *size, barge_error *err)
{
    bg_plan *plan;
    BG_TRY(bg_plan_create_tied(source, &plan, err));
    *size = bg_plan_size(plan);
    bg_plan_free(plan);
    return BARGE_OK;
}

static uint64_t count_in(const barge_report *stats, const char *key)
{
    const barge_value *value = barge_report_find(stats, 0, key);
    return value ? (uint64_t)value->integer : 0;
}

barge_status bg_memory_cap(barge_client *client, bool on_gpu, uint64_t *cap, barge_error *err)
{
    barge_report *stats;
    BG_TRY(barge_stats(client, &stats, err));
    *cap = on_gpu ? count_in(stats, "gpu_bytes_cap") / bg_max(count_in(stats, "gpus"), 1)
                  : count_in(stats, "host_bytes_cap");
    barge_report_free(stats);
    return BARGE_OK;
}

typedef struct gauge {
    barge_client *client;
    bool on_gpu;
    size_t num_measured;
    uint64_t sum; /* of the batches, each packed alone. Together they may share dictionaries */
    uint64_t next_look; /* the sum at which they are measured together */
} gauge;

static barge_status add_batch(gauge *read, const bg_source *source, barge_error *err)
{
    BG_SCOPED(bg_source_free) bg_source batch = {.device = source->device};
    bg_schema schema = bg_source_schema(source);
    uint64_t size;
    BG_TRY(bg_schema_copy(&batch.fields, &schema, err));
    BG_TRY(bg_source_add_subtree(&batch, source, read->num_measured++, 0, err));
    BG_TRY(bg_packed_size(&batch, &size, err));
    read->sum += size;
    return BARGE_OK;
}

static barge_status check_fit(void *arg, const bg_source *source, barge_error *err)
{
    gauge *read = arg;
    size_t num_batches = bg_source_num_chunks(source);
    while (num_batches > 1 && read->num_measured < num_batches)
        BG_TRY(add_batch(read, source, err));
    if (read->sum <= read->next_look)
        return BARGE_OK;
    uint64_t cap, size = read->sum;
    BG_TRY(bg_memory_cap(read->client, read->on_gpu, &cap, err));
    if (size > cap)
        BG_TRY(bg_packed_size(source, &size, err));
    if (size > cap)
        return bg_fail(err, BARGE_NO_SPACE,
                       "the first %zu batches have %s, and the daemon's %s is %s; use send_stream, "
                       "which carries any length",
                       num_batches, bg_size_text(size).text,
                       read->on_gpu ? "gpu_memory" : "host_memory", bg_size_text(cap).text);
    read->next_look = bg_max(cap, read->sum > cap ? read->sum + read->sum / 4 : 0);
    return BARGE_OK;
}

barge_status barge_data_from_arrow_stream_for(barge_client *client, barge_device device,
                                              struct ArrowArrayStream *batches, barge_data **data,
                                              barge_error *err)
{
    gauge read = {.client = client,
                  .on_gpu = device.type != BARGE_DEVICE_ANY && device.type != BARGE_DEVICE_HOST,
                  .next_look = FIRST_LOOK};
    return bg_data_from_checked_stream(batches, check_fit, &read, data, err);
}
