/* How `compression = auto` decides. The receiver measures the link, and asks for compression only
 * on a slow one. The sender measures what each chunk gains and costs there, and leaves off where it
 * loses. No I/O and no clock. One thread at a time. */
#ifndef BG_NET_TRANSFER_GAUGE_H
#define BG_NET_TRANSFER_GAUGE_H

#include "wire/peer.h"

/* Every rate here is in bytes a second. */

/* The receiver's measure of the link from one peer. It starts as zeros.
 *
 * A sample is what came between a plain chunk's pull and its arrival. A busy processor only ever
 * makes that less than the link could carry, so the rate is that of the best recent sample. */
typedef struct bg_gauge {
    uint64_t rate; /* 0 until it is known */
    uint64_t arrived; /* bytes, as they were on the wire */
    bg_time arrived_at;
    uint64_t sample_bytes; /* short samples are joined */
    bg_time sample_time;
    uint64_t best_of_period;
    bg_time plain_time, compressed_time; /* waited for such chunks: in this period; since a probe */
    unsigned num_probes;
    uint64_t plain_left; /* bytes to pull plain before a codec is named again */
    uint64_t plain_in_a_row; /* bytes that came plain though a codec was named */
} bg_gauge;

/* How things stood when a chunk was asked for. */
typedef struct bg_gauge_mark {
    uint64_t arrived;
    bg_time at;
    bool names_codec;
} bg_gauge_mark;

/* The cores that one peer's chunks may keep busy on this machine. */
unsigned bg_gauge_workers(void);

bg_gauge_mark bg_gauge_asked(bg_gauge *gauge, uint64_t size, bool names_codec, bg_time now);
void bg_gauge_arrived(bg_gauge *gauge, bg_gauge_mark asked, uint64_t size, bool is_compressed,
                      bg_time now);
/* False once the link is known to be too fast for compression, or its bytes not to compress. */
bool bg_gauge_expects_gain(const bg_gauge *gauge, unsigned workers);
/* The codec for the next chunk, or BG_COMPRESSION_OFF. */
bg_compression bg_gauge_choose(const bg_gauge *gauge, unsigned workers);

/* The sender's account of one link. It starts as zeros. */
typedef struct bg_gain {
    double loss; /* seconds that tries have lost, and that plain chunks have yet to make up for */
} bg_gain;

/* Whether to try the next chunk, on a link of that rate. With a rate of 0, every chunk is tried. */
bool bg_gain_may_try(bg_gain *gain, uint64_t size, uint64_t rate);
/* A try took `work` of a processor, and saved so many of the chunk's `size` bytes. */
void bg_gain_tried(bg_gain *gain, uint64_t size, uint64_t saved, bg_time work, uint64_t rate,
                   unsigned workers);

#endif
