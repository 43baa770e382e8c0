/* Arithmetic on sizes that came from outside. */
#ifndef BG_BASE_CHECKED_H
#define BG_BASE_CHECKED_H

#include <stdbool.h>
#include <stdint.h>

#define BG_KIB ((uint64_t)1 << 10)
#define BG_MIB ((uint64_t)1 << 20)
#define BG_GIB ((uint64_t)1 << 30)

/* Every buffer that a client sees starts at a multiple of this. */
#define BG_ALIGNMENT 256

#define BG_COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* These two return false if the result does not fit. */
static inline bool bg_add(uint64_t a, uint64_t b, uint64_t *sum)
{
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool bg_multiply(uint64_t a, uint64_t b, uint64_t *product)
{
    return !__builtin_mul_overflow(a, b, product);
}

/* For sizes that are already known to be far below the limit. */
static inline uint64_t bg_aligned(uint64_t size, uint64_t step)
{
    return (size + step - 1) / step * step;
}

/* Whether [offset, offset + size) lies within [0, limit). */
static inline bool bg_within(uint64_t offset, uint64_t size, uint64_t limit)
{
    return offset <= limit && size <= limit - offset;
}

static inline uint64_t bg_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t bg_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

#endif
