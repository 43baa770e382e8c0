/* The test device's memory, as entries for its bg_device_ops. Private to this folder. */
#ifndef BG_DEVICE_TEST_MEMORY_H
#define BG_DEVICE_TEST_MEMORY_H

#include "device/ops.h"

/* Where the host reaches a range, or NULL unless one allocation of `device` holds all of it. */
void *bg_test_reach(const bg_device *device, const void *pointer, uint64_t size, bool for_writing);

barge_status bg_test_alloc(bg_device *device, bg_memory_kind kind, uint64_t size, void **memory,
                           barge_error *err);
void bg_test_free(bg_device *device, bg_memory_kind kind, void *memory, uint64_t size);
barge_status bg_test_slab_create(bg_mapping *mapping, bg_share *share, barge_error *err);
barge_status bg_test_share_export(bg_device *device, const void *pointer, const uint8_t **base,
                                  bg_share *share, barge_error *err);
barge_status bg_test_share_open(const bg_share *share, bool writable, bg_mapping *mapping,
                                barge_error *err);
void bg_test_unmap(const bg_mapping *mapping, bool is_owner);

#endif
