/* The content checks of BARGE_VALIDATE_FULL. Any thread; blocks until the device has finished. */
#ifndef BG_PACK_VALIDATE_H
#define BG_PACK_VALIDATE_H

#include "pack/manifest.h"

/* Checks offsets, views, dictionary indices, union ids, run ends, null counts and UTF-8. */
barge_status bg_validate_content(const bg_manifest *manifest, bg_device *device, const void *buffer,
                                 barge_error *err);

#endif
