/* The file in which clients mark the saved tables that they take. Any thread.
 *
 * A `recv` that told its daemon to forget a table could not know, if the daemon died just then,
 * whether that had reached the disk. It would either lose the table or see it come back. So the
 * client writes the fact itself. Of the client that takes a table, and a daemon that takes the
 * offer back, exactly one succeeds, even if that daemon is the next one. */
#ifndef BG_IPC_MARKS_H
#define BG_IPC_MARKS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define BG_NUM_MARKS 7680

/* docs/operating.md describes it. Only the daemon uses what comes before the marks. */
typedef struct bg_marks_file {
    uint64_t magic;
    uint64_t commits; /* the index has had at least so many */
    uint64_t tables, sends, shuffles; /* what a crash would lose now */
    _Alignas(4096) _Atomic uint64_t marks[BG_NUM_MARKS];
} bg_marks_file;

/* A mark is 0, or one of these for an entry of the index. */
static inline uint64_t bg_mark_offered(uint64_t entry)
{
    return entry << 1;
}

static inline uint64_t bg_mark_taken(uint64_t entry)
{
    return entry << 1 | 1;
}

/* False if the daemon has taken the offer back. */
static inline bool bg_mark_take(bg_marks_file *file, uint32_t slot, uint64_t entry)
{
    uint64_t offered = bg_mark_offered(entry);
    return atomic_compare_exchange_strong(&file->marks[slot], &offered, bg_mark_taken(entry));
}

/* Clears an offer and returns 0, or returns the entry if a client has taken it. */
static inline uint64_t bg_mark_withdraw(bg_marks_file *file, uint32_t slot)
{
    uint64_t mark = atomic_load(&file->marks[slot]);
    while (mark && !(mark & 1) && !atomic_compare_exchange_weak(&file->marks[slot], &mark, 0))
        continue;
    return mark & 1 ? mark >> 1 : 0;
}

#endif
