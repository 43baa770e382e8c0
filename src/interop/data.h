/* What the rooms above need of a barge_data. */
#ifndef BG_INTEROP_DATA_H
#define BG_INTEROP_DATA_H

#include "pack/manifest.h"

#include <barge/data.h>

/* Waits for the producer's streams and events, and describes the data on one device. `*source`
 * lasts until `data` is changed or freed, or this is called on it again. */
barge_status bg_data_source(barge_data *data, const bg_source **source, barge_error *err);

/* All that `level` asks of a packed table beyond its manifest's own checks: for a sparse set its
 * descriptor, and under BARGE_VALIDATE_FULL the content. Any thread. */
barge_status bg_validate(const bg_manifest *manifest, bg_device *device, const void *buffer,
                         barge_validation level, barge_error *err);

#endif
