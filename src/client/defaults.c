/* The function form of each macro that starts a struct. */
#include <barge/barge.h>

#include "base/checked.h"

#include <string.h>

/* Callers compile the macros with this warning, so a field that one of them lacks must show here.
 */
#pragma GCC diagnostic warning "-Wmissing-field-initializers"

/* The caller's struct may be of an older release, and so shorter, or of a newer one. */
static void fill(void *target, size_t size, const void *defaults, size_t known_size)
{
    if (!target || size < sizeof size)
        return;
    memset(target, 0, size);
    memcpy(target, defaults, bg_min(size, known_size));
    memcpy(target, &size, sizeof size);
}

void barge_allocate_options_init(barge_allocate_options *options, size_t size)
{
    static const barge_allocate_options defaults = BARGE_ALLOCATE_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_array_options_init(barge_array_options *options, size_t size)
{
    static const barge_array_options defaults = BARGE_ARRAY_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_connect_options_init(barge_connect_options *options, size_t size)
{
    static const barge_connect_options defaults = BARGE_CONNECT_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_send_options_init(barge_send_options *options, size_t size)
{
    static const barge_send_options defaults = BARGE_SEND_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_fetch_options_init(barge_fetch_options *options, size_t size)
{
    static const barge_fetch_options defaults = BARGE_FETCH_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_match_init(barge_match *match, size_t size)
{
    static const barge_match defaults = BARGE_MATCH;
    fill(match, size, &defaults, sizeof defaults);
}

void barge_column_info_init(barge_column_info *info, size_t size)
{
    static const barge_column_info defaults = BARGE_COLUMN_INFO;
    fill(info, size, &defaults, sizeof defaults);
}

void barge_file_options_init(barge_file_options *options, size_t size)
{
    static const barge_file_options defaults = BARGE_FILE_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_partition_options_init(barge_partition_options *options, size_t size)
{
    static const barge_partition_options defaults = BARGE_PARTITION_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_shuffle_options_init(barge_shuffle_options *options, size_t size)
{
    static const barge_shuffle_options defaults = BARGE_SHUFFLE_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_put_options_init(barge_put_options *options, size_t size)
{
    static const barge_put_options defaults = BARGE_PUT_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_read_options_init(barge_read_options *options, size_t size)
{
    static const barge_read_options defaults = BARGE_READ_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_sparse_init(barge_sparse *sparse, size_t size)
{
    static const barge_sparse defaults = BARGE_SPARSE;
    fill(sparse, size, &defaults, sizeof defaults);
}

void barge_pack_options_init(barge_pack_options *options, size_t size)
{
    static const barge_pack_options defaults = BARGE_PACK_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_unpack_options_init(barge_unpack_options *options, size_t size)
{
    static const barge_unpack_options defaults = BARGE_UNPACK_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_producer_options_init(barge_producer_options *options, size_t size)
{
    static const barge_producer_options defaults = BARGE_PRODUCER_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}

void barge_consumer_options_init(barge_consumer_options *options, size_t size)
{
    static const barge_consumer_options defaults = BARGE_CONSUMER_OPTIONS;
    fill(options, size, &defaults, sizeof defaults);
}
