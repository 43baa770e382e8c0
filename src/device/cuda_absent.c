/* What a build without the CUDA Toolkit answers. */
#include "device/device.h"
#include "device/ops.h"

#ifndef BG_WITH_CUDA

barge_status bg_cuda_devices(bg_device **found, int *count, barge_error *err)
{
    (void)found, (void)count;
    return bg_fail(err, BARGE_DEVICE_ERROR, "this build of Barge is host-only: nvcc was not found");
}

bool bg_device_has_failed(barge_error *err)
{
    (void)err;
    return false;
}

#endif
