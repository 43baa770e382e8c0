/* Monotonic time and deadlines. Any thread. */
#ifndef BG_BASE_CLOCK_H
#define BG_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

/* Nanoseconds: a moment on the monotonic clock, or a length of time. */
typedef uint64_t bg_time;

#define BG_MILLISECOND ((bg_time)1000000)
#define BG_SECOND ((bg_time)1000000000)
#define BG_NEVER UINT64_MAX

bg_time bg_now(void);

/* The moment `span` from now. BG_NEVER, and whatever would overflow, stay BG_NEVER. */
bg_time bg_after(bg_time span);

/* The time until `deadline`: 0 once it has passed, and BG_NEVER for BG_NEVER. */
bg_time bg_until(bg_time deadline);

/* The same in milliseconds, rounded up and at most `limit`, for poll and timers. */
uint64_t bg_milliseconds_until(bg_time deadline, uint64_t limit);

static inline struct timespec bg_timespec(bg_time time)
{
    return (struct timespec){.tv_sec = (time_t)(time / BG_SECOND),
                             .tv_nsec = (long)(time % BG_SECOND)};
}

#endif
