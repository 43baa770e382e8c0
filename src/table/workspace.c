#include "table/workspace.h"

#include "base/checked.h"
#include "base/memory.h"
#include "device/device.h"

#include <string.h>

#define LEAST_POOLED (32 * BG_KIB)
#define LEAST_CAPACITY 16

barge_status bg_workspace_reserve(void *items, size_t *capacity, size_t needed, size_t size,
                                  barge_error *err)
{
    if (needed <= *capacity)
        return BARGE_OK;
    void *old = *(void **)items, *grown = NULL;
    uint64_t count = bg_max(bg_max(*capacity * 2, needed), LEAST_CAPACITY), bytes;
    if (!bg_multiply(count, size, &bytes))
        bytes = UINT64_MAX;
    if (bytes >= LEAST_POOLED)
        BG_TRY(bg_pool_alloc(bg_host(), bytes, &grown, err));
    else if (!(grown = malloc(bytes)))
        return bg_fail_errno(err, "cannot plan a pack");
    if (old)
        memcpy(grown, old, *capacity * size);
    bg_workspace_free(old, *capacity, size);
    *(void **)items = grown;
    *capacity = count;
    return BARGE_OK;
}

void bg_workspace_free(void *items, size_t capacity, size_t size)
{
    if (capacity * size >= LEAST_POOLED)
        bg_pool_free(bg_host(), items);
    else
        free(items);
}
