/* Copying tensors into a caller's own, with the pack engine's kernel. Any thread. */
#ifndef BG_PACK_FILL_H
#define BG_PACK_FILL_H

#include "device/device.h"

#include <dlpack/dlpack.h>

/* Two tensors of one shape and type. `from` came out of a table, so it has strides and no gaps. */
typedef struct bg_fill {
    const DLTensor *from, *to;
    bg_device *to_device;
} bg_fill;

/* Refuses a target whose strides cannot be written. Its shape has been checked. */
barge_status bg_fill_check(const DLTensor *to, barge_error *err);

/* Every source is on `device`, and the targets there take one launch. Each target has passed
 * bg_fill_check. Blocks until all are written. */
barge_status bg_fill_run(bg_device *device, const bg_fill *fills, size_t count, barge_error *err);

#endif
