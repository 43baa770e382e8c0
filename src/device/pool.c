/* The process-wide pool. Sizes are rounded up to classes, eight to each doubling, so a freed block
 * serves any request of its class. The block that has been idle longest is the first to go. */
#include "base/checked.h"
#include "base/map.h"
#include "base/text.h"
#include "device/device.h"
#include "device/ops.h"

#include <inttypes.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, size) ((void)(memory), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(memory, size) ((void)(memory), (void)(size))
#endif

#define CLASS_BITS 3
#define NUM_CLASSES (64 << CLASS_BITS)
#define DEFAULT_LIMIT (4 * BG_GIB)
#define DEFAULT_SHARE_OF_DEVICE 16
#define PINNED_LIMIT (256 * BG_MIB)

typedef struct pool {
    bg_link link;
    bg_device *device;
    bg_memory_kind kind;
    bg_map blocks_in_use;
    bg_list idle_by_age, idle_by_class[NUM_CLASSES];
    uint64_t idle_bytes;
} pool;

typedef struct pool_block {
    bg_pooled pooled; /* what its holder sees; it is first, so the two have one address */
    bg_link age_link, class_link;
    pool *pool;
    uint64_t size;
} pool_block;

static bg_list pools;
static bool has_set_limit;
static uint64_t set_limit;

static int step_bits(uint64_t size)
{
    return 63 - __builtin_clzll(size) - CLASS_BITS;
}

static uint64_t class_size(uint64_t size)
{
    size = bg_aligned(bg_max(size, 1), BG_ALIGNMENT);
    return bg_aligned(size, (uint64_t)1 << step_bits(size));
}

static bg_list *class_list(pool *owner, uint64_t size)
{
    int bits = step_bits(size);
    return &owner->idle_by_class[(bits << CLASS_BITS) + (size >> bits & ((1 << CLASS_BITS) - 1))];
}

/* The next four functions need the lock. */

static pool *pool_of(bg_device *device, bg_memory_kind kind)
{
    if (bg_is_host(device))
        kind = BG_DEVICE_MEMORY;
    BG_LIST_EACH (each, &pools, pool, link)
        if (each->device == device && each->kind == kind)
            return each;
    pool *made = BG_NEW(pool);
    *made = (pool){.device = device, .kind = kind};
    bg_list_append(&pools, &made->link);
    return made;
}

static uint64_t limit_of(const pool *owner)
{
    if (!owner->device->ops->recycles)
        return 0;
    uint64_t limit = has_set_limit ? set_limit
                                   : bg_min(DEFAULT_LIMIT,
                                            owner->device->total_memory / DEFAULT_SHARE_OF_DEVICE);
    return owner->kind == BG_PINNED_MEMORY ? bg_min(limit, PINNED_LIMIT) : limit;
}

static pool_block *remove_idle(pool_block *idle)
{
    bg_list_remove(&idle->age_link);
    bg_list_remove(&idle->class_link);
    idle->pool->idle_bytes -= idle->size;
    return idle;
}

static void trim(pool *owner, uint64_t limit, bg_list *doomed)
{
    while (owner->idle_bytes > limit)
        bg_list_append(
            doomed,
            &remove_idle(BG_ITEM(owner->idle_by_age.first, pool_block, age_link))->age_link);
}

/* Lets AddressSanitizer see overruns and use after free, which recycling would hide. */
static void expose(const pool_block *each, uint64_t size)
{
    if (!bg_is_host(each->pool->device))
        return;
    ASAN_UNPOISON_MEMORY_REGION(each->pooled.data, size);
    ASAN_POISON_MEMORY_REGION(each->pooled.data + size, each->size - size);
}

static void free_blocks(bg_list *doomed)
{
    BG_LIST_EACH (each, doomed, pool_block, age_link) {
        bg_device *device = each->pool->device;
        expose(each, each->size);
        device->ops->free(device, each->pool->kind, each->pooled.data, each->size);
        free(each);
    }
}

/* Trims the pools of one device, or of all, to their limits or to nothing. */
static bool trim_pools(const bg_device *device, bool to_nothing)
{
    bg_list doomed = {0};
    bg_devices_lock();
    BG_LIST_EACH (each, &pools, pool, link)
        if (!device || each->device == device)
            trim(each, to_nothing ? 0 : limit_of(each), &doomed);
    bg_devices_unlock();
    free_blocks(&doomed);
    return doomed.count > 0;
}

bool bg_pool_drain(bg_device *device)
{
    return trim_pools(device, true);
}

void barge_set_pool_limit(uint64_t bytes)
{
    bg_devices_lock();
    has_set_limit = true;
    set_limit = bytes;
    bg_devices_unlock();
    trim_pools(NULL, false);
}

static barge_status make_block(pool *owner, uint64_t size, pool_block **made, barge_error *err)
{
    bg_device *device = owner->device;
    void *memory;
    barge_status status = device->ops->alloc(device, owner->kind, size, &memory, err);
    if (status == BARGE_NO_SPACE && bg_pool_drain(device))
        status = device->ops->alloc(device, owner->kind, size, &memory, err);
    if (status != BARGE_OK) {
        char name[BARGE_DEVICE_NAME_SIZE];
        return bg_explain(err, status, "allocating %s %s %s", bg_size_text(size).text,
                          owner->kind == BG_PINNED_MEMORY ? "of pinned memory for" : "on",
                          barge_device_name(device->id, name));
    }
    *made = BG_NEW(pool_block);
    **made =
        (pool_block){.pooled = {.device = device, .data = memory}, .pool = owner, .size = size};
    bg_devices_lock();
    bg_map_put(&owner->blocks_in_use, BG_KEY(memory), *made);
    bg_devices_unlock();
    return BARGE_OK;
}

barge_status bg_pooled_alloc(bg_device *device, bg_memory_kind kind, uint64_t size,
                             bg_pooled **block, barge_error *err)
{
    if (size > BG_MAX_ALLOCATION)
        return bg_fail(err, BARGE_NO_SPACE, "no device holds %" PRIu64 " bytes", size);
    BG_TRY(bg_check_fork(device, err));
    uint64_t rounded = class_size(size);
    bg_devices_lock();
    pool *owner = pool_of(device, kind);
    pool_block *found = BG_ITEM(class_list(owner, rounded)->last, pool_block, class_link);
    if (found)
        bg_map_put(&owner->blocks_in_use, BG_KEY(found->pooled.data), remove_idle(found));
    else if (rounded > limit_of(owner)) /* too large to keep, so rounding would only waste */
        rounded = bg_max(size, 1);
    bg_devices_unlock();
    if (!found)
        BG_TRY(make_block(owner, rounded, &found, err));
    expose(found, size);
    *block = &found->pooled;
    return BARGE_OK;
}

barge_status bg_pooled_create(bg_device *device, uint64_t count, uint64_t width, bg_pooled **block,
                              barge_error *err)
{
    uint64_t size;
    if (!bg_multiply(count, width, &size) || size > INT64_MAX)
        return bg_fail(err, BARGE_NO_SPACE, "no memory for %" PRIu64 " items of %" PRIu64 " bytes",
                       count, width);
    return bg_pooled_alloc(device, BG_DEVICE_MEMORY, bg_aligned(bg_max(size, 1), BG_ALIGNMENT),
                           block, err);
}

static barge_status take(bg_device *device, bg_memory_kind kind, uint64_t size, void **memory,
                         barge_error *err)
{
    bg_pooled *block;
    BG_TRY(bg_pooled_alloc(device, kind, size, &block, err));
    *memory = block->data;
    return BARGE_OK;
}

static void give_back(bg_device *device, bg_memory_kind kind, void *memory)
{
    if (!memory)
        return;
    bg_list doomed = {0};
    bg_devices_lock();
    pool *owner = pool_of(device, kind);
    pool_block *freed = bg_map_remove(&owner->blocks_in_use, BG_KEY(memory));
    BG_ASSERT(freed != NULL);
    if (freed->size > limit_of(owner) || freed->size != class_size(freed->size)) {
        bg_list_append(&doomed, &freed->age_link);
    } else {
        expose(freed, 0);
        bg_list_append(&owner->idle_by_age, &freed->age_link);
        bg_list_append(class_list(owner, freed->size), &freed->class_link);
        owner->idle_bytes += freed->size;
        trim(owner, limit_of(owner), &doomed);
    }
    bg_devices_unlock();
    free_blocks(&doomed);
}

void bg_pooled_free(void *block)
{
    const pool_block *freed = block;
    if (freed)
        give_back(freed->pooled.device, freed->pool->kind, freed->pooled.data);
}

void bg_pooled_release(bg_pooled *block)
{
    if (block)
        bg_device_when_idle(block->device, bg_pooled_free, block);
}

barge_status bg_pool_alloc(bg_device *device, uint64_t size, void **memory, barge_error *err)
{
    return take(device, BG_DEVICE_MEMORY, size, memory, err);
}

void bg_pool_free(bg_device *device, void *memory)
{
    give_back(device, BG_DEVICE_MEMORY, memory);
}

barge_status bg_pinned_alloc(bg_device *device, uint64_t size, void **memory, barge_error *err)
{
    return take(device, BG_PINNED_MEMORY, size, memory, err);
}

void bg_pinned_free(bg_device *device, void *memory)
{
    give_back(device, BG_PINNED_MEMORY, memory);
}
