#include "net/transfer/gauge.h"

#include <uv.h>

/* Most of a machine's cores are its users'. */
#define CORES_PER_WORKER 4
#define MOST_WORKERS 4

/* For each worker: the fastest link on which each codec is asked for. */
#define LZ4_RATE 800000000u
#define ZSTD_RATE 40000000u

/* What a chunk may take on the fastest link, for its messages and wake-ups. */
#define CHUNK_OVERHEAD (BG_MILLISECOND / 5)
#define LEAST_SAMPLE BG_MIB
#define LONGEST_SAMPLE (32 * BG_MIB)
/* Compression runs for so many times as long as a probe takes: at first, and at most. */
#define PROBE_SIZE (4 * BG_MIB)
#define FIRST_PROBE_INTERVAL 8u
#define MOST_DOUBLINGS 3

/* The receiver's work on a compressed chunk: a share of the sender's, and its check and copy. */
#define DECOMPRESSING_SHARE 0.5
#define LANDING_RATE 5e9
/* Tries that lose may take this share of the link's time. */
#define LOSING_SHARE (1.0 / 32)
#define MOST_LOSS 0.02

unsigned bg_gauge_workers(void)
{
    static _Thread_local unsigned workers;
    if (!workers)
        workers = (unsigned)bg_max(
            bg_min(uv_available_parallelism() / CORES_PER_WORKER, MOST_WORKERS), 1);
    return workers;
}

void bg_gauge_asked(bg_gauge *gauge, uint64_t size, bool is_first, bg_time now)
{
    gauge->probe_left -= bg_min(gauge->probe_left, size);
    if (is_first)
        gauge->since = now;
}

static void probe_if_due(bg_gauge *gauge)
{
    unsigned interval = FIRST_PROBE_INTERVAL << bg_min(gauge->num_probes, MOST_DOUBLINGS);
    if (!gauge->rate || gauge->untimed / interval < PROBE_SIZE * BG_SECOND / gauge->rate)
        return;
    gauge->bytes = gauge->time = gauge->untimed = 0;
    gauge->num_probes++;
    gauge->probe_left = PROBE_SIZE;
}

void bg_gauge_arrived(bg_gauge *gauge, uint64_t size, bool is_compressed, bg_time now)
{
    bg_time waited = now - gauge->since;
    gauge->since = now;
    if (is_compressed) {
        gauge->untimed += waited;
        probe_if_due(gauge);
        return;
    }
    gauge->bytes += size;
    gauge->time += waited - bg_min(waited, CHUNK_OVERHEAD);
    if (gauge->bytes >= LEAST_SAMPLE)
        gauge->rate = bg_max(gauge->bytes * BG_SECOND / bg_max(gauge->time, CHUNK_OVERHEAD), 1);
    /* So long a sample is as good as a probe, and the next one may need to follow soon. */
    if (gauge->bytes >= LONGEST_SAMPLE) {
        gauge->bytes /= 2;
        gauge->time /= 2;
        gauge->untimed = gauge->num_probes = 0;
    }
}

bool bg_gauge_is_fast(const bg_gauge *gauge, unsigned workers)
{
    return gauge->rate / workers > LZ4_RATE;
}

bg_compression bg_gauge_choose(const bg_gauge *gauge, unsigned workers)
{
    if (!gauge->rate || gauge->probe_left || bg_gauge_is_fast(gauge, workers))
        return BG_COMPRESSION_OFF;
    return gauge->rate / workers > ZSTD_RATE ? BG_COMPRESSION_LZ4 : BG_COMPRESSION_ZSTD;
}

bool bg_gain_may_try(bg_gain *gain, uint64_t size, uint64_t rate)
{
    if (!rate)
        return true;
    gain->loss -= LOSING_SHARE * (double)size / (double)rate;
    if (gain->loss < 0)
        gain->loss = 0;
    return gain->loss <= 0;
}

void bg_gain_tried(bg_gain *gain, uint64_t size, uint64_t saved, bg_time work, uint64_t rate,
                   unsigned workers)
{
    if (!rate)
        return;
    double cost = (double)work / BG_SECOND;
    if (saved)
        cost += cost * DECOMPRESSING_SHARE + (double)size / LANDING_RATE;
    gain->loss += cost / workers - (double)saved / (double)rate;
    if (gain->loss > MOST_LOSS)
        gain->loss = MOST_LOSS;
}
