#include "base/clock.h"

#include "base/checked.h"

bg_time bg_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (bg_time)now.tv_sec * BG_SECOND + (bg_time)now.tv_nsec;
}

bg_time bg_after(bg_time span)
{
    bg_time moment;
    return bg_add(bg_now(), span, &moment) ? moment : BG_NEVER;
}

bg_time bg_until(bg_time deadline)
{
    if (deadline == BG_NEVER)
        return BG_NEVER;
    bg_time now = bg_now();
    return deadline > now ? deadline - now : 0;
}

uint64_t bg_milliseconds_until(bg_time deadline, uint64_t limit)
{
    bg_time left = bg_until(deadline);
    return bg_min(left / BG_MILLISECOND + (left % BG_MILLISECOND != 0), limit);
}
