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

/* These three make a block, which the caller releases even if the call fails. */

barge_status bg_zeros(bg_device *device, uint64_t size, bg_pooled **block, barge_error *err);
/* A byte for each of `count` bits, which are all set if `bits` is NULL. */
barge_status bg_bits_to_bytes(bg_device *device, const uint8_t *bits, uint64_t count,
                              bg_pooled **block, barge_error *err);
/* The reverse, padded with zeros. */
barge_status bg_bytes_to_bits(bg_device *device, const uint8_t *bytes, uint64_t count,
                              bg_pooled **block, barge_error *err);

#endif
