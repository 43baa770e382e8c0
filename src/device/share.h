/* Memory that crosses processes: the daemon's slabs, and a client's own allocations. Any thread. */
#ifndef BG_DEVICE_SHARE_H
#define BG_DEVICE_SHARE_H

#include "base/clock.h"
#include "device/device.h"

/* Every slab's size is a multiple of this. */
#define BG_SLAB_STEP ((uint64_t)2 << 20)

/* Makes a writable slab. The host ignores `sharing`. An exhausted device gives BARGE_NO_SPACE. The
 * caller gives both outputs to bg_slab_destroy. */
barge_status bg_slab_create(bg_device *device, uint64_t size, bg_sharing sharing,
                            bg_mapping *mapping, bg_share *share, barge_error *err);
/* With `discard`, a host slab's pages go back to the system even while others have it mapped.
 * Without it, what they have mapped stays readable. */
void bg_slab_destroy(bg_mapping *mapping, bg_share *share, bool discard);

/* Backs as much of a new host slab with huge pages as the system allows, and as there is time for.
 * They are far quicker to make, map and free than small ones. It blocks. */
void bg_slab_make_huge_pages(const bg_mapping *mapping, bg_time deadline);
/* Maps these bytes of a host slab in batches, where a first write would fault for each page. */
void bg_map_pages(uint8_t *data, uint64_t size);

/* The unit in which the system gives a host slab its memory: a page, or a huge page where shared
 * memory may get those. It is a power of two. It blocks. */
uint64_t bg_slab_page_size(void);
/* Gives such pages of a host slab back to the system, in every process that has it mapped. */
barge_status bg_slab_punch(const bg_share *share, uint64_t offset, uint64_t size, barge_error *err);

/* Host memory of any size, which is sealed, for bg_share_open. The caller closes it. */
barge_status bg_memfd_create(const char *name, uint64_t size, int *fd, barge_error *err);

/* Exports the whole allocation that holds `pointer`, and tells where it starts. Memory that cannot
 * be shared (private host memory, stream-ordered or VMM allocations, what was itself opened from
 * a share) gives BARGE_UNSUPPORTED. The caller closes `share->fd` unless it is -1. */
barge_status bg_share_export(bg_device *device, const void *pointer, const uint8_t **base,
                             bg_share *share, barge_error *err);

/* Maps another process's memory; `share` and its descriptor are only borrowed. A share that is
 * malformed, or claims more bytes than it has, is refused. The caller closes the mapping. */
barge_status bg_share_open(bg_device *device, const bg_share *share, bool writable,
                           bg_mapping *mapping, barge_error *err);
/* Does nothing to a mapping of all zeros, which is what it leaves. */
void bg_share_close(bg_mapping *mapping);

#endif
