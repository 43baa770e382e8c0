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
/* Of waiting for plain chunks. A sample counts until the end of the next one. */
#define PERIOD (250 * BG_MILLISECOND)
/* Compression runs for so many times as long as a probe takes: at first, and at most. */
#define PROBE_SIZE (4 * BG_MIB)
#define FIRST_PROBE_INTERVAL 8u
#define MOST_DOUBLINGS 3
/* Few chunks that may be compressed are on their way at once, which slows a link with a long round
 * trip. So after this much has not compressed, only one chunk in each interval names a codec. */
#define FUTILE_SIZE (128 * BG_MIB)
#define FUTILE_INTERVAL (16 * BG_MIB)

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

bg_gauge_mark bg_gauge_asked(bg_gauge *gauge, uint64_t size, bool names_codec, bg_time now)
{
    if (!names_codec)
        gauge->plain_left -= bg_min(gauge->plain_left, size);
    else if (gauge->plain_in_a_row >= FUTILE_SIZE)
        gauge->plain_left = FUTILE_INTERVAL;
    return (bg_gauge_mark){.arrived = gauge->arrived, .at = now, .names_codec = names_codec};
}

static void probe_if_due(bg_gauge *gauge)
{
    unsigned interval = FIRST_PROBE_INTERVAL << bg_min(gauge->num_probes, MOST_DOUBLINGS);
    if (!gauge->rate || gauge->compressed_time / interval < PROBE_SIZE * BG_SECOND / gauge->rate)
        return;
    gauge->compressed_time = 0;
    gauge->num_probes++;
    gauge->plain_left = PROBE_SIZE;
}

static void add_sample(bg_gauge *gauge, uint64_t bytes, bg_time time)
{
    gauge->sample_bytes += bytes;
    gauge->sample_time += time - bg_min(time, CHUNK_OVERHEAD);
    if (gauge->sample_bytes < LEAST_SAMPLE)
        return;
    double seconds = (double)bg_max(gauge->sample_time, CHUNK_OVERHEAD) / BG_SECOND;
    uint64_t rate = bg_max((uint64_t)((double)gauge->sample_bytes / seconds), 1);
    gauge->sample_bytes = gauge->sample_time = 0;
    gauge->best_of_period = bg_max(gauge->best_of_period, rate);
    gauge->rate = bg_max(gauge->rate, rate);
    if (gauge->plain_time < PERIOD)
        return;
    /* A link that has slowed down so much may soon be fast again. */
    if (gauge->best_of_period < gauge->rate / 2)
        gauge->num_probes = 0;
    gauge->rate = gauge->best_of_period;
    gauge->best_of_period = gauge->plain_time = 0;
}

void bg_gauge_arrived(bg_gauge *gauge, bg_gauge_mark asked, uint64_t size, bool is_compressed,
                      bg_time now)
{
    bg_time waited = now - bg_max(asked.at, gauge->arrived_at);
    gauge->arrived += size;
    gauge->arrived_at = now;
    if (is_compressed) {
        gauge->compressed_time += waited;
        gauge->plain_in_a_row = 0;
        probe_if_due(gauge);
    } else {
        gauge->plain_time += waited;
        gauge->plain_in_a_row += asked.names_codec ? size : 0;
        add_sample(gauge, gauge->arrived - asked.arrived, now - asked.at);
    }
}

static bool is_fast(const bg_gauge *gauge, unsigned workers)
{
    return gauge->rate / workers > LZ4_RATE;
}

bool bg_gauge_expects_gain(const bg_gauge *gauge, unsigned workers)
{
    return !is_fast(gauge, workers) && gauge->plain_in_a_row < FUTILE_SIZE;
}

bg_compression bg_gauge_choose(const bg_gauge *gauge, unsigned workers)
{
    if (!gauge->rate || gauge->plain_left || is_fast(gauge, workers))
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
