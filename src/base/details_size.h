/* How much of an error its details take, for status.c, which must leave them be, and details.c. */
#ifndef BG_BASE_DETAILS_SIZE_H
#define BG_BASE_DETAILS_SIZE_H

#include <barge/status.h>
#include <string.h>

/* An error's `message` ends with the encoded details, and then their size in 16 bits. */
#define BG_DETAILS_END (sizeof(((barge_error *)NULL)->message) - sizeof(uint16_t))
#define BG_MAX_DETAILS 384

static inline size_t bg_details_size(const barge_error *err)
{
    uint16_t size;
    memcpy(&size, err->message + BG_DETAILS_END, sizeof size);
    return size <= BG_MAX_DETAILS ? size : 0;
}

static inline void bg_set_details_size(barge_error *err, size_t size)
{
    memcpy(err->message + BG_DETAILS_END, &(uint16_t){(uint16_t)size}, sizeof(uint16_t));
}

#endif
