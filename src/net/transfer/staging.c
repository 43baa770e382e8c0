#include "net/transfer/staging.h"

#define POOL_BUFFERS 10

/* A buffer that is held for this long stops counting against the pool, so that stalled peers cannot
 * starve the rest. What one link can hold is bounded by its window. */
#define STALL_TIME (250 * BG_MILLISECOND)

typedef struct bg_stage_buffer {
    bg_link link;
    bg_staging *pool;
    bg_device *device; /* that it is pinned for */
    bg_mapping memory;
    bg_job job;
} buffer;

static void free_memory(bg_job *job)
{
    buffer *spare = BG_CONTAINER(job, buffer, job);
    if (!spare->memory.base)
        return;
    bg_ucx_forget(spare->pool->ucx, &spare->memory);
    bg_pinned_free(spare->device, spare->memory.base);
    spare->memory.base = NULL;
}

static void serve(bg_call *call);

static void free_buffer(bg_job *job)
{
    buffer *spare = BG_CONTAINER(job, buffer, job);
    bg_staging *pool = spare->pool;
    free(spare);
    pool->num_buffers--;
    if (pool->waiting.first)
        bg_call_soon(pool->self->loop, &pool->serving, serve);
    bg_self_release(pool->self);
}

static void discard(buffer *spare)
{
    spare->pool->self->num_references++;
    bg_job_start(spare->pool->self->loop, &spare->job, free_memory, free_buffer);
}

static void allocate(bg_job *job)
{
    bg_stage *stage = BG_CONTAINER(job, bg_stage, job);
    free_memory(&stage->buffer->job);
    void *data = NULL;
    bg_pinned_alloc(stage->device, BG_PEER_MAX_STAGED, &data, &stage->error);
    stage->buffer->device = stage->device;
    stage->buffer->memory =
        (bg_mapping){.device = bg_host(), .base = data, .size = BG_PEER_MAX_STAGED};
}

static void hand_over(bg_job *job)
{
    bg_stage *stage = BG_CONTAINER(job, bg_stage, job);
    stage->slab = &stage->buffer->memory;
    stage->data = stage->slab->base;
    stage->granted(stage);
}

/* Memory that is pinned for one GPU is pinned for all. */
static bool suits(const buffer *spare, const bg_device *device)
{
    return spare->memory.base && (bg_is_host(device) || spare->device->id.type == device->id.type);
}

static void grant(bg_staging *pool, bg_stage *stage)
{
    bg_list_remove(&stage->link);
    bg_list_append(&pool->held, &stage->link);
    stage->granted_at = bg_now();
    pool->num_buffers += !pool->spare.last;
    stage->buffer = pool->spare.last ? BG_ITEM(pool->spare.last, buffer, link) : BG_NEW(buffer);
    stage->buffer->pool = pool;
    bg_list_remove(&stage->buffer->link);
    if (suits(stage->buffer, stage->device))
        hand_over(&stage->job);
    else
        bg_job_start(pool->self->loop, &stage->job, allocate, hand_over);
}

/* When the pool can next grant a buffer, if nothing is released. */
static bg_time next_grant_at(const bg_staging *pool)
{
    if (!pool->spare.count && pool->num_buffers >= BG_STAGING_MAX_BUFFERS)
        return BG_NEVER;
    if (pool->held.count < POOL_BUFFERS)
        return 0;
    bg_link *link = pool->held.last;
    for (int i = 1; i < POOL_BUFFERS; i++)
        link = link->previous;
    return BG_ITEM(link, bg_stage, link)->granted_at + STALL_TIME;
}

static void serve_again(bg_timer *timer)
{
    serve(&BG_CONTAINER(timer, bg_staging, timer)->serving);
}

static void serve(bg_call *call)
{
    bg_staging *pool = BG_CONTAINER(call, bg_staging, serving);
    while (pool->waiting.first && next_grant_at(pool) <= bg_now())
        grant(pool, BG_ITEM(pool->waiting.first, bg_stage, link));
    bg_timer_start(pool->self->loop, &pool->timer,
                   pool->waiting.first ? next_grant_at(pool) : BG_NEVER, serve_again);
}

void bg_stage_request(bg_staging *pool, bg_stage *stage, bg_device *device,
                      void (*granted)(bg_stage *stage))
{
    stage->pool = pool;
    stage->device = device;
    stage->granted = granted;
    bg_list_append(&pool->waiting, &stage->link);
    bg_call_soon(pool->self->loop, &pool->serving, serve);
}

void bg_stage_release(bg_stage *stage)
{
    bg_staging *pool = stage->pool;
    if (!pool)
        return;
    bg_list_remove(&stage->link);
    if (pool->held.count + pool->spare.count < POOL_BUFFERS || pool->spare.count == 0)
        bg_list_append(&pool->spare, &stage->buffer->link);
    else
        discard(stage->buffer);
    if (pool->waiting.first)
        bg_call_soon(pool->self->loop, &pool->serving, serve);
}

void bg_staging_close(bg_staging *pool)
{
    BG_ASSERT(!pool->waiting.count && !pool->held.count);
    bg_call_cancel(&pool->serving);
    bg_timer_stop(&pool->timer);
    BG_LIST_EACH (spare, &pool->spare, buffer, link) {
        free_memory(&spare->job);
        free(spare);
    }
}
