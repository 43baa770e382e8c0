/* Making a table over a buffer that already exists, and validating it. Any thread. */
#ifndef BG_INTEROP_UNPACK_H
#define BG_INTEROP_UNPACK_H

#include "pack/table.h"

/* Checks what parsing the manifest does not: the descriptor of a sparse set, and under
 * BARGE_VALIDATE_FULL the contents of the buffer. */
barge_status bg_validate(const bg_manifest *manifest, bg_device *device, const void *buffer,
                         barge_validation level, barge_error *err);

/* Opens the device `id`. For BARGE_DEVICE_ANY it gives `fallback`, or the host if that is NULL. */
barge_status bg_device_or(barge_device id, bg_device *fallback, bg_device **device,
                          barge_error *err);

/* Describes a caller's buffer, whose owner is named in `given`, which may be NULL. A misaligned
 * buffer is copied, and the original is released at once. On failure the buffer has been released
 * too. On success the caller passes `*storage` to bg_table_adopt or bg_storage_release. */
barge_status bg_storage_open(const void *buffer, uint64_t size, const barge_unpack_options *given,
                             bg_storage *storage, barge_validation *level, barge_error *err);

/* barge_table_release, for where a table is the `owner` of something else. */
void bg_table_release_owner(void *table);

/* barge_table_release, for BG_SCOPED. */
static inline void bg_table_release_at(barge_table **table)
{
    barge_table_release(*table);
}

/* Makes and validates a table. Takes over `storage` even on failure. The caller releases it. */
barge_status bg_table_adopt(bg_bytes manifest, const bg_storage *storage, barge_validation level,
                            barge_table **table, barge_error *err);

#endif
