/* Runs the steps of kernels/convert.h on any device. Any thread; each call blocks until the device
 * has finished. */
#ifndef BG_INTEROP_CONVERT_H
#define BG_INTEROP_CONVERT_H

#include "device/device.h"
#include "kernels/convert.h"

/* The first item that failed a step's check, and why. */
typedef struct bg_flawed_item {
    bg_flaw flaw;
    uint64_t item;
} bg_flawed_item;

/* The pointers in `conversion` are addresses on the device, except `strings.buffers`, which is on
 * the host. `fault` may be NULL for a step that checks nothing. */
barge_status bg_convert(bg_device *device, const bg_conversion *conversion, bg_flawed_item *fault,
                        barge_error *err);

/* A block of pool memory. Once it has been exported, a consumer's kernels may still be reading it
 * when the last reference goes, which is why there are two ways to free it. */
typedef struct bg_pooled {
    bg_device *device;
    uint8_t *data;
    bool is_pinned;
} bg_pooled;

/* Allocates `count` items of `width` bytes, rounded up to BG_ALIGNMENT. The caller releases it. */
barge_status bg_pooled_create(bg_device *device, uint64_t count, uint64_t width, bg_pooled **block,
                              barge_error *err);
/* The same in host memory that the device can read too. */
barge_status bg_pooled_create_pinned(bg_device *device, uint64_t size, bg_pooled **block,
                                     barge_error *err);
/* Frees it once the device's queued work has finished, and does not wait. Accepts NULL. */
void bg_pooled_release(bg_pooled *block);
/* Frees it at once, so no work may be queued on it. Accepts NULL. */
void bg_pooled_free(void *block);

/* The same for BG_SCOPED. */
static inline void bg_pooled_free_at(bg_pooled **block)
{
    bg_pooled_free(*block);
}

/* These three make a block, which the caller releases even if the call fails. */

barge_status bg_zeros(bg_device *device, uint64_t size, bg_pooled **block, barge_error *err);
/* A byte for each of `count` bits, which are all set if `bits` is NULL. */
barge_status bg_bits_to_bytes(bg_device *device, const uint8_t *bits, uint64_t count,
                              bg_pooled **block, barge_error *err);
/* The reverse, padded with zeros. */
barge_status bg_bytes_to_bits(bg_device *device, const uint8_t *bytes, uint64_t count,
                              bg_pooled **block, barge_error *err);

#endif
