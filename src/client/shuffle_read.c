/* Reading a shuffle's partitions and their sizes, and dropping it. */
#include "client/shuffle.h"

#include "client/lease.h"

typedef struct reading {
    bg_shuffle_request request;
    barge_device device;
    barge_table **table;
} reading;

static barge_status read_once(bg_caller *caller, reading *read, bool *try_again, barge_error *err)
{
    BG_TRY(bg_placement_for(caller, read->device, &read->request.placement, err));
    read->request.timeout = bg_until(caller->deadline);
    bg_query query = {BG_MESSAGE_SHUFFLE_READ};
    bg_put_shuffle_request(&query.body, &read->request);
    barge_status status = bg_query_make(caller, &query, err);
    if (status == BARGE_OK)
        status = bg_open_delivery(caller, &query, true, read->table, try_again, err);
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
    reading read = {{0, shuffle->spec.id, partition, cursor->row, max_bytes}, chosen.device, table};
    BG_TRY(bg_shuffle_call(shuffle->client, chosen.timeout, read_table, &read, err));
    /* In place of a version, the daemon has sent the rows of the whole partition. */
    cursor->row += barge_table_num_rows(*table);
    cursor->is_at_end = cursor->row >= (*table)->version;
    (*table)->version = 0;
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

typedef struct question {
    const barge_shuffle *shuffle;
    barge_partition_size *sizes; /* NULL for a drop */
} question;

static barge_status read_sizes(bg_reader in, uint32_t partitions, barge_partition_size *sizes,
                               barge_error *err)
{
    uint64_t rows;
    if (!bg_shuffle_pieces_check((bg_bytes){in.at, in.left}, partitions, &rows))
        return bg_fail(err, BARGE_INVALID_INPUT, "the daemon sent malformed sizes");
    memset(sizes, 0, partitions * sizeof *sizes);
    while (in.left) {
        bg_shuffle_piece piece = bg_get_shuffle_piece(&in);
        sizes[piece.partition] = (barge_partition_size){piece.rows, piece.bytes};
    }
    return BARGE_OK;
}

static barge_status ask(bg_caller *caller, void *arg, barge_error *err)
{
    const question *asked = arg;
    const bg_shuffle_spec *spec = &asked->shuffle->spec;
    bg_query query = {asked->sizes ? BG_MESSAGE_SHUFFLE_SIZES : BG_MESSAGE_SHUFFLE_DROP};
    bg_put_shuffle_request(&query.body,
                           &(bg_shuffle_request){bg_until(caller->deadline), spec->id});
    barge_status status = bg_query_make(caller, &query, err);
    if (status == BARGE_OK && asked->sizes)
        status = read_sizes(query.reply, spec->partitions, asked->sizes, err);
    bg_query_free(&query);
    return status;
}

barge_status barge_shuffle_sizes(barge_shuffle *shuffle, double timeout,
                                 barge_partition_size *sizes, barge_error *err)
{
    if (!sizes)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the sizes is NULL");
    return bg_shuffle_call(shuffle->client, timeout, ask, &(question){shuffle, sizes}, err);
}

barge_status barge_shuffle_drop(barge_shuffle *shuffle, barge_error *err)
{
    return bg_shuffle_call(shuffle->client, bg_client_timeout(shuffle->client), ask,
                           &(question){shuffle}, err);
}
