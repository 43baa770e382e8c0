/* Reading a shuffle's partitions and their sizes, and dropping it. */
#include "client/shuffle.h"

#include "client/lease.h"

typedef struct partition_read {
    bg_shuffle_request request;
    barge_device device;
    barge_table **table;
    uint64_t partition_rows;
} partition_read;

static barge_status read_once(bg_caller *caller, partition_read *read, bool *try_again,
                              barge_error *err)
{
    BG_TRY(bg_placement_for(caller, read->device, &read->request.placement, err));
    read->request.timeout = bg_until(caller->deadline);
    bg_query query = {.type = BG_MESSAGE_SHUFFLE_READ, .args.shuffle = read->request};
    BG_TRY(bg_query_make(caller, &query, err));
    barge_status status = bg_open_delivery(caller, &query, true, read->table, try_again, err);
    read->partition_rows = query.results.delivery.partition_rows;
    bg_query_free(&query);
    return status;
}

static barge_status read_table(bg_caller *caller, void *read, barge_error *err)
{
    bool try_again = false;
    barge_status status = read_once(caller, read, &try_again, err);
    return status != BARGE_OK && try_again ? read_once(caller, read, &try_again, err) : status;
}

static barge_status read_rows(barge_shuffle *shuffle, uint32_t partition, uint64_t max_bytes,
                              barge_shuffle_cursor *cursor, const barge_read_options *options,
                              barge_table **table, barge_error *err)
{
    barge_read_options chosen = BARGE_READ_OPTIONS;
    BG_TRY(bg_options_read(&chosen, sizeof chosen, options, err));
    partition_read read = {.request = {.target = shuffle->spec.id,
                                       .index = partition,
                                       .first_row = cursor->row,
                                       .bytes = max_bytes},
                           .device = chosen.device,
                           .table = table};
    BG_TRY(bg_shuffle_call(shuffle->client, chosen.timeout, read_table, &read, err));
    cursor->row += barge_table_num_rows(*table);
    cursor->is_at_end = cursor->row >= read.partition_rows;
    return BARGE_OK;
}

barge_status barge_shuffle_read(barge_shuffle *shuffle, uint32_t partition,
                                const barge_read_options *options, barge_table **table,
                                barge_error *err)
{
    return read_rows(shuffle, partition, 0, &(barge_shuffle_cursor){0}, options, table, err);
}

barge_status barge_shuffle_read_batch(barge_shuffle *shuffle, uint32_t partition,
                                      uint64_t max_bytes, barge_shuffle_cursor *cursor,
                                      const barge_read_options *options, barge_table **table,
                                      barge_error *err)
{
    if (max_bytes == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "max_bytes must be 1 or more");
    return read_rows(shuffle, partition, max_bytes, cursor, options, table, err);
}

typedef struct sizes_or_drop {
    const barge_shuffle *shuffle;
    barge_partition_size *sizes; /* NULL for a drop */
} sizes_or_drop;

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

static barge_status ask(bg_caller *caller, void *arg, barge_error *err)
{
    const sizes_or_drop *asked = arg;
    const bg_shuffle_spec *spec = &asked->shuffle->spec;
    bg_query query = {.type = asked->sizes ? BG_MESSAGE_SHUFFLE_SIZES : BG_MESSAGE_SHUFFLE_DROP,
                      .args.shuffle = {.timeout = bg_until(caller->deadline), .target = spec->id}};
    barge_status status = bg_query_make(caller, &query, err);
    if (status == BARGE_OK && asked->sizes)
        status = read_sizes(query.results.bytes, spec->partitions, asked->sizes, err);
    bg_query_free(&query);
    return status;
}

barge_status barge_shuffle_sizes(barge_shuffle *shuffle, double timeout,
                                 barge_partition_size *sizes, barge_error *err)
{
    if (!sizes)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the sizes is NULL");
    return bg_shuffle_call(shuffle->client, timeout, ask,
                           &(sizes_or_drop){.shuffle = shuffle, .sizes = sizes}, err);
}

barge_status barge_shuffle_drop(barge_shuffle *shuffle, barge_error *err)
{
    return bg_shuffle_call(shuffle->client, bg_client_timeout(shuffle->client), ask,
                           &(sizes_or_drop){.shuffle = shuffle}, err);
}
