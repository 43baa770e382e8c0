#include "net/ucx/landing.h"

#include "base/checked.h"
#include "net/link/lane.h"
#include "pack/program.h"

static void *start(void *context, void *chunk, size_t count)
{
    (void)context, (void)count;
    return chunk;
}

static size_t size_of(void *chunk)
{
    return ((const bg_chunk *)chunk)->size;
}

static ucs_status_t land(void *state, size_t offset, const void *fragment, size_t size)
{
    bg_chunk *chunk = state;
    if (!bg_within(offset, size, chunk->size))
        return UCS_ERR_MESSAGE_TRUNCATED;
    bg_copy_past_caches(chunk->data + offset, fragment, size);
    return UCS_OK;
}

static void finish(void *chunk)
{
    (void)chunk;
}

ucs_status_t bg_landing_type_create(ucp_datatype_t *type)
{
    static const ucp_generic_dt_ops_t ops = {
        .start_unpack = start, .packed_size = size_of, .unpack = land, .finish = finish};
    return ucp_dt_create_generic(&ops, NULL, type);
}
