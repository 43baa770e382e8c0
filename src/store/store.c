#include "store/store.h"

#include "base/checked.h"
#include "base/log.h"
#include "base/text.h"

#define LEAST_BOOKKEEPING (128 * BG_MIB)
#define LEAST_BATCH (16 * BG_KIB)

static void add_arena(bg_store *store, bg_device *device, uint64_t cap)
{
    store->arenas[store->num_arenas++] =
        (bg_arena){.all = &store->slabs,
                   .device = device,
                   .cap = cap,
                   .page_size = bg_is_host(device) ? bg_slab_page_size() : 0};
}

static void add_devices(bg_store *store, barge_device_type type, int count, uint64_t cap)
{
    for (int id = 0; id < count; id++) {
        bg_device *device;
        barge_error error;
        if (bg_device_open((barge_device){.type = type, .id = id}, &device, &error) == BARGE_OK)
            add_arena(store, device, cap ? cap : device->total_memory / 2);
        else
            bg_log(BG_LOG_WARN, "gpu_unusable", "%s", error.message);
    }
}

barge_status bg_store_create(const bg_store_config *config, bg_store **store, barge_error *err)
{
    bg_disk disk;
    BG_TRY(bg_disk_open(&disk, config->slabs.loop, config->spill_dir, config->daemon_name,
                        config->spill_limit, err));
    bg_store *made = BG_NEW(bg_store);
    *made = (bg_store){
        .loop = config->slabs.loop, .spill = config->spill, .disk = disk, .slabs = config->slabs};
    made->refusals = config->refusals;
    int num_gpus = barge_gpu_count();
    made->arenas = bg_alloc(1 + (size_t)num_gpus + BG_TEST_DEVICES, sizeof(bg_arena));
    add_arena(made, bg_host(), config->host_memory);
    add_devices(made, BARGE_DEVICE_CUDA, num_gpus, config->gpu_memory);
    add_devices(made, BARGE_DEVICE_TEST, config->test_device ? BG_TEST_DEVICES : 0,
                config->gpu_memory);
    made->reads = (bg_gate){.loop = made->loop, .limit = 2 * bg_store_batch_limit(made, bg_host())};
    *store = made;
    return BARGE_OK;
}

void bg_store_stop(bg_store *store)
{
    store->slabs.is_stopping = true;
    bg_disk_stop(&store->disk);
    BG_EACH (arena, store->arenas, store->num_arenas) {
        bg_timer_stop(&arena->idle_timer);
        bg_arena_wake(arena);
    }
}

void bg_store_destroy(bg_store *store)
{
    if (!store)
        return;
    for (size_t i = 0; i < store->num_arenas; i++)
        bg_arena_destroy(&store->arenas[i]);
    bg_map_clear(&store->slabs.by_id, NULL);
    bg_map_clear(&store->dictionaries, NULL);
    bg_disk_close(&store->disk);
    free(store->arenas);
    free(store);
}

bg_arena *bg_store_arena(const bg_store *store, const bg_device *device)
{
    size_t at = 0;
    while (at < store->num_arenas && store->arenas[at].device != device)
        at++;
    BG_ASSERT(at < store->num_arenas);
    return &store->arenas[at];
}

barge_status bg_store_find_device(const bg_store *store, const uint8_t uuid[BG_UUID_SIZE],
                                  bg_device **device, barge_error *err)
{
    for (size_t i = 0; i < store->num_arenas; i++)
        if (memcmp(store->arenas[i].device->uuid, uuid, BG_UUID_SIZE) == 0) {
            *device = store->arenas[i].device;
            return BARGE_OK;
        }
    return bg_fail(err, BARGE_DEVICE_ERROR,
                   "the daemon cannot use that GPU (it has %zu); start it with the GPU in "
                   "CUDA_VISIBLE_DEVICES, or ask for the device \"cpu\"",
                   store->num_arenas - 1);
}

barge_status bg_store_match_device(const bg_store *store, barge_device theirs, bg_device **device,
                                   barge_error *err)
{
    size_t first = 0, count = 0;
    for (size_t i = 0; i < store->num_arenas; i++)
        if (store->arenas[i].device->id.type == theirs.type && count++ == 0)
            first = i;
    if (!count)
        return bg_fail(err, BARGE_DEVICE_ERROR,
                       "the table is on a GPU, and the receiving daemon has none; send it with the "
                       "device \"cpu\"");
    *device = store->arenas[first + (uint32_t)theirs.id % count].device;
    return BARGE_OK;
}

uint64_t bg_store_batch_limit(const bg_store *store, const bg_device *device)
{
    uint64_t limit = UINT64_MAX;
    for (size_t i = 0; i < store->num_arenas; i++)
        if (!device || store->arenas[i].device == device)
            limit = bg_min(limit, bg_arena_limit(&store->arenas[i]) / 8 + 1);
    return limit;
}

uint64_t bg_store_next_batch_limit(const bg_store *store, const bg_device *device, size_t num_reads)
{
    uint64_t limit = bg_store_batch_limit(store, device);
    BG_EACH (arena, store->arenas, store->num_arenas) {
        uint64_t share = (arena->cap - arena->leased) / 8 / bg_max(num_reads, 1);
        if (!device || arena->device == device)
            limit = bg_min(limit, bg_max(share, LEAST_BATCH));
    }
    return limit;
}

static void put_advice(bg_writer *out, const bg_refusal *refusal)
{
    static const char *const before_the_cap[BG_NUM_LIMITS] = {
        [BG_LIMIT_HOST_MEMORY] = "raise",
        [BG_LIMIT_GPU_MEMORY] = "raise",
        [BG_LIMIT_SPILL] = "raise spill_limit or",
        [BG_LIMIT_DISK] = "mend the disk of spill_dir, or raise",
        [BG_LIMIT_PEERS] = "see to those peers, or raise",
        [BG_LIMIT_LEASES] = "release some, or raise",
        [BG_LIMIT_RECORDS] = "drop some, or raise",
        [BG_LIMIT_SYSTEM] = "give the daemon what it lacks, or lower",
    };
    bg_put_format(out, "; %s %s", before_the_cap[refusal->limit],
                  bg_is_host(refusal->arena->device) ? "host_memory" : "gpu_memory");
}

barge_status bg_store_refuse(const bg_store *store, bg_refusal refusal, barge_error *err)
{
    const bg_refusal_events *events = &store->refusals;
    const char *largest = events->largest && !refusal.never_fits
                              ? events->largest(events->owner, refusal.arena, refusal.limit)
                              : "";
    BG_SCOPED(bg_writer_free) bg_writer message = {0};
    bg_put_format(&message, "%s%s%s", refusal.why, *largest ? "; most is held by " : "", largest);
    if (refusal.advice)
        bg_put_format(&message, "; %s", refusal.advice);
    else
        put_advice(&message, &refusal);
    barge_error error;
    bg_error_set(&error, BARGE_NO_SPACE, "%s", message.data);
    if (events->refused)
        events->refused(events->owner, refusal.limit, &error);
    return bg_error_copy(err, &error);
}

barge_status bg_store_refuse_size(const bg_store *store, const bg_arena *arena, const char *what,
                                  uint64_t size, barge_error *err)
{
    char device[BARGE_DEVICE_NAME_SIZE];
    BG_SCOPED(bg_free_at)
    char *why = bg_format("no room for %s of %s on %s: it can never fit in %s", what,
                          bg_size_text(size).text, barge_device_name(arena->device->id, device),
                          bg_size_text(bg_arena_limit(arena)).text);
    bg_refusal refusal = {
        .arena = arena, .limit = bg_cap_of(arena), .never_fits = true, .why = why};
    return bg_store_refuse(store, refusal, err);
}

barge_status bg_store_admit(const bg_store *store, barge_error *err)
{
    uint64_t limit = bg_max(store->arenas->cap, LEAST_BOOKKEEPING);
    if (store->bookkeeping < limit)
        return BARGE_OK;
    BG_SCOPED(bg_free_at)
    char *why =
        bg_format("the daemon holds so many tables that their records take %s, and the limit is %s",
                  bg_size_text(store->bookkeeping).text, bg_size_text(limit).text);
    return bg_store_refuse(
        store, (bg_refusal){.arena = store->arenas, .limit = BG_LIMIT_RECORDS, .why = why}, err);
}
