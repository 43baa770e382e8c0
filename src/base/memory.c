#include "base/memory.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

/* Never touched, so it takes only address space. That is what a limit on a process counts. */
#define SPARE_SIZE ((size_t)4 << 20)

static _Atomic(void *) spare;

static bool has_spare(void)
{
    if (atomic_load_explicit(&spare, memory_order_relaxed))
        return true;
    void *made = mmap(NULL, SPARE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made != MAP_FAILED && !atomic_compare_exchange_strong(&spare, &(void *){NULL}, made))
        munmap(made, SPARE_SIZE);
    return made != MAP_FAILED;
}

static void give_up_spare(void)
{
    void *held = atomic_exchange(&spare, NULL);
    if (held)
        munmap(held, SPARE_SIZE);
}

void *bg_resize(void *memory, size_t size)
{
    void *moved = realloc(memory, size ? size : 1);
    if (moved)
        return moved;
    give_up_spare();
    moved = realloc(memory, size ? size : 1);
    BG_ASSERT(moved != NULL);
    return moved;
}

void *bg_alloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (memory)
        return memory;
    give_up_spare();
    memory = calloc(count ? count : 1, size ? size : 1);
    BG_ASSERT(memory != NULL);
    return memory;
}

static void *fill_copy(char *copy, const void *bytes, size_t size)
{
    if (size)
        memcpy(copy, bytes, size);
    copy[size] = '\0';
    return copy;
}

void *bg_duplicate(const void *bytes, size_t size)
{
    return fill_copy(bg_resize(NULL, size + 1), bytes, size);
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

barge_status bg_check_memory(barge_error *err)
{
    return has_spare() ? BARGE_OK : bg_fail(err, BARGE_NO_SPACE, "this process is out of memory");
}

void *bg_try_duplicate(const void *bytes, size_t size, barge_error *err)
{
    char *copy = has_spare() ? malloc(size + 1) : NULL;
    if (copy)
        return fill_copy(copy, bytes, size);
    exhausted(1, size, err);
    return NULL;
}

void *bg_try_alloc(uint64_t count, size_t size, barge_error *err)
{
    void *memory = has_spare() ? calloc(count ? count : 1, size ? size : 1) : NULL;
    if (!memory)
        exhausted(count, size, err);
    return memory;
}

barge_status bg_reserve(void *items, size_t *capacity, size_t needed, size_t size, barge_error *err)
{
    if (needed <= *capacity)
        return BARGE_OK;
    size_t grown = *capacity * 2 > needed ? *capacity * 2 : needed < 16 ? 16 : needed;
    void *moved = has_spare() ? reallocarray(*(void **)items, grown, size) : NULL;
    if (!moved)
        return exhausted(grown, size, err);
    *(void **)items = moved;
    *capacity = grown;
    return BARGE_OK;
}
