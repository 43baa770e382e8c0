/* Details are encoded as the node, the name, the set's three numbers and its bits. Those that are
 * too big for an error stay with the thread, and the error holds only their serial number. */
#include "base/details.h"

#include "base/details_size.h"
#include "base/memory.h"

#include <pthread.h>
#include <stdatomic.h>

#define MAX_NODE 255

typedef struct kept_details {
    uint64_t serial;
    size_t size;
    uint8_t encoded[];
} kept_details;

static pthread_key_t kept_key;
static bool has_key;

static void make_key(void)
{
    has_key = pthread_key_create(&kept_key, free) == 0;
}

static kept_details *kept_by_this_thread(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    return has_key ? pthread_getspecific(kept_key) : NULL;
}

static bg_bytes encoded_in(const barge_error *err)
{
    size_t size = err && err->status != BARGE_OK ? bg_details_size(err) : 0;
    bg_bytes held = bg_bytes_at(size ? err->message + BG_DETAILS_END - size : NULL, size);
    if (size != sizeof(uint64_t))
        return held;
    const kept_details *kept = kept_by_this_thread();
    if (!kept || memcmp(&kept->serial, held.data, size) != 0)
        return (bg_bytes){0};
    return bg_bytes_at(kept->encoded, kept->size);
}

static size_t size_of_bits(const bg_partition_set *set)
{
    return ((size_t)set->period + 7) / 8;
}

static bg_details details_of(const barge_error *err)
{
    bg_reader in = bg_read(encoded_in(err));
    bg_details details;
    details.node = bg_get_text(&in);
    details.name = bg_get_text(&in);
    details.partitions.start = bg_get_u32(&in);
    details.partitions.stop = bg_get_u32(&in);
    details.partitions.period = bg_get_u32(&in);
    details.partitions.bits = bg_get_raw(&in, size_of_bits(&details.partitions)).data;
    return in.failed ? (bg_details){.node = "", .name = ""} : details;
}

/* `to` has the space, so the writer never grows: the failure may be that memory has run out. */
static void encode(const bg_details *details, uint8_t *to)
{
    bg_writer *out = &(bg_writer){.data = to, .capacity = SIZE_MAX};
    bg_put_text(out, details->node);
    bg_put_text(out, details->name);
    bg_put_u32(out, details->partitions.start);
    bg_put_u32(out, details->partitions.stop);
    bg_put_u32(out, details->partitions.period);
    bg_put_raw(out, details->partitions.bits, size_of_bits(&details->partitions));
}

/* A message that is too long loses its end. */
static void store(barge_error *err, bg_bytes encoded)
{
    char *place = err->message + BG_DETAILS_END - encoded.size;
    place[-1] = '\0';
    memcpy(place, encoded.data, encoded.size);
    bg_set_details_size(err, encoded.size);
}

static void keep_with_thread(barge_error *err, const bg_details *details, size_t size)
{
    static atomic_uint_least64_t last_serial;
    kept_details *earlier = kept_by_this_thread(), *kept = malloc(sizeof *kept + size);
    if (!kept || !has_key || pthread_setspecific(kept_key, kept) != 0) {
        free(kept);
        return;
    }
    kept->serial = ++last_serial;
    kept->size = size;
    encode(details, kept->encoded);
    free(earlier);
    store(err, bg_bytes_at(&kept->serial, sizeof kept->serial));
}

barge_status bg_error_add(barge_error *err, barge_status status, const bg_details *details)
{
    if (status == BARGE_OK || !err)
        return status;
    bg_details all = details_of(err);
    if (!*all.node && details->node && strlen(details->node) <= MAX_NODE)
        all.node = details->node;
    if (!*all.name && details->name)
        all.name = details->name;
    if (!all.partitions.period)
        all.partitions = details->partitions;
    size_t size = strlen(all.node) + strlen(all.name) + 2 + 5 * sizeof(uint32_t) +
                  size_of_bits(&all.partitions);
    if (size > BG_MAX_DETAILS) {
        keep_with_thread(err, &all, size);
        return status;
    }
    uint8_t encoded[BG_MAX_DETAILS];
    encode(&all, encoded);
    store(err, bg_bytes_at(encoded, size));
    return status;
}

const char *barge_error_node(const barge_error *err)
{
    const char *node = details_of(err).node;
    return *node ? node : NULL;
}

const char *barge_error_name(const barge_error *err)
{
    const char *name = details_of(err).name;
    return *name ? name : NULL;
}

size_t barge_error_partitions(const barge_error *err, uint32_t *partitions, size_t capacity)
{
    bg_partition_set set = details_of(err).partitions;
    size_t count = 0;
    for (uint32_t partition = set.start; set.period && partition < set.stop; partition++) {
        uint32_t bit = partition % set.period;
        if (!(set.bits[bit / 8] >> bit % 8 & 1))
            continue;
        if (count < capacity)
            partitions[count] = partition;
        count++;
    }
    return count;
}
