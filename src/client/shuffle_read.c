/* Reading a shuffle's partitions and their sizes, and dropping it. */
#include "client/shuffle.h"

#include "base/details.h"
#include "client/lease.h"

static barge_status read_rows(barge_shuffle *shuffle, uint32_t partition, uint64_t max_bytes,
                              barge_shuffle_cursor *cursor, const barge_read_options *options,
                              barge_table **table, barge_error *err)
{
    barge_read_options chosen = BARGE_READ_OPTIONS;
    BG_TRY(bg_options_read(&chosen, sizeof chosen, options, err));
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_caller_begin_for_shuffle(shuffle->client, chosen.timeout, &caller, err));
    BG_SCOPED(bg_query_free)
    bg_query query = {.type = BG_MESSAGE_SHUFFLE_READ,
                      .args.shuffle = {.timeout = bg_until(caller.deadline),
                                       .target = shuffle->spec.id,
                                       .index = partition,
                                       .first_row = cursor->row,
                                       .bytes = max_bytes}};
    bg_placement *placement = &query.args.shuffle.placement;
    BG_TRY(bg_placement_for(&caller, chosen.device, placement, err));
    BG_TRY(bg_query_make(&caller, &query, err));
    bool try_again = false;
    barge_status status = bg_open_delivery(&caller, &query, true, table, &try_again, err);
    if (try_again && !placement->avoid_ipc)
        return read_rows(shuffle, partition, max_bytes, cursor, &chosen, table, err);
    BG_TRY(status);
    cursor->row += barge_table_num_rows(*table);
    cursor->is_at_end = cursor->row >= query.results.delivery.partition_rows;
    return BARGE_OK;
}

static barge_status concern_read(const barge_shuffle *shuffle, uint32_t partition,
                                 barge_status status, barge_error *err)
{
    bg_partition_set alone = {
        .start = partition, .stop = partition + 1, .period = 1, .bits = &(uint8_t){1}};
    return BG_CONCERNS(err, bg_shuffle_concerns(shuffle, status, err), .partitions = alone);
}

barge_status barge_shuffle_read(barge_shuffle *shuffle, uint32_t partition,
                                const barge_read_options *options, barge_table **table,
                                barge_error *err)
{
    barge_status status =
        read_rows(shuffle, partition, 0, &(barge_shuffle_cursor){0}, options, table, err);
    return concern_read(shuffle, partition, status, err);
}

barge_status barge_shuffle_read_batch(barge_shuffle *shuffle, uint32_t partition,
                                      uint64_t max_bytes, barge_shuffle_cursor *cursor,
                                      const barge_read_options *options, barge_table **table,
                                      barge_error *err)
{
    if (max_bytes == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "max_bytes must be 1 or more");
    barge_status status = read_rows(shuffle, partition, max_bytes, cursor, options, table, err);
    return concern_read(shuffle, partition, status, err);
}

static barge_status read_sizes(bg_bytes pieces, uint32_t partitions, barge_partition_size *sizes,
                               barge_error *err)
{
    uint64_t rows;
    if (!bg_shuffle_pieces_check(pieces, partitions, &rows))
        return bg_fail(err, BARGE_INVALID_INPUT, "the daemon sent malformed sizes");
    memset(sizes, 0, partitions * sizeof *sizes);
    for (bg_reader in = bg_read(pieces); in.left;) {
        bg_shuffle_piece piece = bg_get_shuffle_piece(&in);
        sizes[piece.partition] = (barge_partition_size){.rows = piece.rows, .bytes = piece.bytes};
    }
    return BARGE_OK;
}

static barge_status ask(barge_shuffle *shuffle, double timeout, bg_query *query, barge_error *err)
{
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_caller_begin_for_shuffle(shuffle->client, timeout, &caller, err));
    query->args.shuffle =
        (bg_shuffle_request){.timeout = bg_until(caller.deadline), .target = shuffle->spec.id};
    return bg_query_make(&caller, query, err);
}

barge_status barge_shuffle_sizes(barge_shuffle *shuffle, double timeout,
                                 barge_partition_size *sizes, barge_error *err)
{
    if (!sizes)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the sizes is NULL");
    BG_SCOPED(bg_query_free) bg_query query = {.type = BG_MESSAGE_SHUFFLE_SIZES};
    BG_TRY(bg_shuffle_concerns(shuffle, ask(shuffle, timeout, &query, err), err));
    return read_sizes(query.results.bytes, shuffle->spec.partitions, sizes, err);
}

barge_status barge_shuffle_drop(barge_shuffle *shuffle, barge_error *err)
{
    BG_SCOPED(bg_query_free) bg_query query = {.type = BG_MESSAGE_SHUFFLE_DROP};
    barge_status status = ask(shuffle, bg_client_timeout(shuffle->client), &query, err);
    return bg_shuffle_concerns(shuffle, status, err);
}
