/* A bounded pool of pinned buffers, each of which holds one staged chunk. Every call and callback
 * is on the loop's thread. */
#ifndef BG_NET_TRANSFER_STAGING_H
#define BG_NET_TRANSFER_STAGING_H

#include "net/link/self.h"
#include "net/ucx/ucx.h"

/* However many peers have stalled, a pool has no more than this. */
#define BG_STAGING_MAX_BUFFERS 128

/* Its owner fills the first two, and zeroes the rest. */
typedef struct bg_staging {
    bg_self *self;
    bg_ucx *ucx;
    bg_list waiting, held, spare;
    size_t num_buffers; /* counting those that are being freed */
    bg_call serving;
    bg_timer timer; /* for when a held buffer stops counting against the pool */
} bg_staging;

/* Its owner zeroes it, and keeps it valid from bg_stage_request until bg_stage_release. */
typedef struct bg_stage bg_stage;
struct bg_stage {
    uint8_t *data; /* BG_PEER_MAX_STAGED bytes, or NULL with `error` set */
    const bg_mapping *slab; /* the same bytes, for UCX to register once */
    barge_error error;

    bg_link link;
    bg_staging *pool;
    bg_device *device;
    struct bg_stage_buffer *buffer;
    bg_time granted_at;
    bg_job job;
    void (*granted)(bg_stage *stage);
};

/* Calls `granted` once, in turn, and never inside this call. */
void bg_stage_request(bg_staging *pool, bg_stage *stage, bg_device *device,
                      void (*granted)(bg_stage *stage));
/* After `granted`. Does nothing to a stage that was never requested. */
void bg_stage_release(bg_stage *stage);

/* When nothing is requested or held. It may block. */
void bg_staging_close(bg_staging *pool);

#endif
