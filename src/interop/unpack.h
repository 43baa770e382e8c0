/* What the calls that wrap a caller's buffer share. Any thread. */
#ifndef BG_INTEROP_UNPACK_H
#define BG_INTEROP_UNPACK_H

#include "pack/table.h"

/* The host stands in for BARGE_DEVICE_ANY where `fallback` is NULL. */
barge_status bg_device_or(barge_device id, bg_device *fallback, bg_device **device,
                          barge_error *err);

/* Describes a buffer that `given`, which may be NULL, owns. One that is misaligned is copied and
 * given back. On failure the buffer has been given back; otherwise the caller passes `*storage` to
 * bg_table_adopt or bg_storage_release. */
barge_status bg_storage_open(const void *buffer, uint64_t size, const barge_unpack_options *given,
                             bg_storage *storage, barge_validation *level, barge_error *err);
void bg_storage_release(const bg_storage *storage);

/* barge_table_release, for where a table is the `owner` of something else. */
void bg_table_release_owner(void *table);

/* Makes and validates a table. Takes over `storage` even on failure. The caller releases it. */
barge_status bg_table_adopt(bg_bytes manifest, const bg_storage *storage, barge_validation level,
                            barge_table **table, barge_error *err);

#endif
