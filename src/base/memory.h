/* Heap memory for bookkeeping. The caller frees it with free. Any thread. */
#ifndef BG_BASE_MEMORY_H
#define BG_BASE_MEMORY_H

#include "base/status.h"

#include <stdlib.h>

/* These cannot fail, and are for small sizes that no input decides. When memory is exhausted they
 * give up a few spare MiB that the process keeps for that, and abort only if those are gone too.
 * Any other size goes through bg_try_alloc, and so does whatever an input can make many of. Memory
 * comes zeroed. */
void *bg_alloc(size_t count, size_t size) __attribute__((malloc, returns_nonnull));
#define BG_NEW(type) ((type *)bg_alloc(1, sizeof(type)))
/* Adds a NUL after the copy. */
void *bg_duplicate(const void *bytes, size_t size) __attribute__((malloc, returns_nonnull));
char *bg_duplicate_text(const char *text) __attribute__((malloc, returns_nonnull));

/* As realloc: what it adds is not zeroed. */
void *bg_resize(void *memory, size_t size) __attribute__((returns_nonnull));

/* Fails with BARGE_NO_SPACE if the spare memory has been given up and cannot be had again. So do
 * the calls below, so that work stops before it has used all of that up. */
barge_status bg_check_memory(barge_error *err);

/* Zeroed memory, or NULL with BARGE_NO_SPACE in `err`. */
void *bg_try_alloc(uint64_t count, size_t size, barge_error *err);
/* The same for bg_duplicate. */
void *bg_try_duplicate(const void *bytes, size_t size, barge_error *err);

/* Makes the array at `*items` hold `needed` items, by doubling. New items are not zeroed. */
barge_status bg_reserve(void *items, size_t *capacity, size_t needed, size_t size,
                        barge_error *err);

/* Frees the pointer at this address, for BG_SCOPED. */
static inline void bg_free_at(void *pointer)
{
    free(*(void **)pointer);
}

/* Points `item` at each of the `count` items of an array in turn. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name */
#define BG_EACH(item, array, count) \
    for (__auto_type item = (array); (size_t)(item - (array)) < (count); item++)
/* NOLINTEND(bugprone-macro-parentheses) */

#define BG_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#endif
