#include "base/memory.h"

#include <inttypes.h>
#include <string.h>

void *bg_alloc(size_t count, size_t size)
{
    void *memory = bg_try_alloc(count, size, NULL);
    BG_ASSERT(memory != NULL);
    return memory;
}

void *bg_duplicate(const void *bytes, size_t size)
{
    char *copy = malloc(size + 1);
    BG_ASSERT(copy != NULL);
    if (size)
        memcpy(copy, bytes, size);
    copy[size] = '\0';
    return copy;
}

char *bg_duplicate_text(const char *text)
{
    return bg_duplicate(text, strlen(text));
}

static barge_status exhausted(uint64_t count, size_t size, barge_error *err)
{
    return bg_fail(err, BARGE_NO_SPACE, "no memory for %" PRIu64 " items of %zu bytes", count,
                   size);
}

void *bg_try_alloc(uint64_t count, size_t size, barge_error *err)
{
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory)
        exhausted(count, size, err);
    return memory;
}

barge_status bg_reserve(void *items, size_t *capacity, size_t needed, size_t size, barge_error *err)
{
    if (needed <= *capacity)
        return BARGE_OK;
    size_t grown = *capacity * 2 > needed ? *capacity * 2 : needed < 16 ? 16 : needed;
    void *moved = reallocarray(*(void **)items, grown, size);
    if (!moved)
        return exhausted(grown, size, err);
    *(void **)items = moved;
    *capacity = grown;
    return BARGE_OK;
}
