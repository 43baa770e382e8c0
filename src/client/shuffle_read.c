/* Reading a shuffle's partitions and their sizes, and dropping it. */
#include "client/shuffle.h"

#include "base/details.h"
#include "client/lease.h"
#include "partition/labels.h"

/* `is_chosen` has an entry for each field. */
static barge_status name_columns(const bg_schema *schema, const barge_read_options *options,
                                 bool *is_chosen, const char **names, barge_error *err)
{
    bg_map by_name = {0};
    bg_schema_index_names(schema, &by_name);
    barge_status status = BARGE_OK;
    for (size_t i = 0; status == BARGE_OK && i < options->num_columns; i++) {
        uint32_t field = 0;
        status = bg_schema_find_indexed(schema, &by_name, options->columns[i], &field, err);
        if (status == BARGE_OK && is_chosen[field])
            status = bg_fail(err, BARGE_INVALID_INPUT, "the column %s is asked for twice",
                             bg_quote(options->columns[i]).text);
        is_chosen[field] = true;
        names[i] = bg_field_name(schema, field);
    }
    bg_map_clear(&by_name, NULL);
    return status;
}

barge_status bg_shuffle_choose_columns(const barge_shuffle *shuffle,
                                       const barge_read_options *options, const char ***columns,
                                       size_t *count, barge_error *err)
{
    *columns = NULL;
    *count = 0;
    if (!options->columns)
        return BARGE_OK;
    const bg_schema *schema = &shuffle->empty.schema;
    BG_SCOPED(bg_free_at) bool *is_chosen = bg_try_alloc(schema->num_fields, sizeof(bool), err);
    /* The root is no column, which leaves room for the first name that is refused. */
    BG_SCOPED(bg_free_at)
    const char **names = (const char **)bg_try_alloc(schema->num_fields, sizeof(char *), err);
    if (!is_chosen || !names)
        return BARGE_NO_SPACE;
    BG_TRY(name_columns(schema, options, is_chosen, names, err));
    *count = options->num_columns;
    /* Whoever put a range of labels never saw this column, and a get of columns keeps the range. */
    uint32_t last = schema->num_fields - 1;
    if (bg_has_label_column(schema) && !is_chosen[last])
        names[(*count)++] = bg_field_name(schema, last);
    *columns = BG_TAKE(names);
    return BARGE_OK;
}

static barge_status read_rows(barge_shuffle *shuffle, uint32_t partition, uint64_t max_bytes,
                              barge_shuffle_cursor *cursor, const barge_read_options *options,
                              barge_table **table, barge_error *err)
{
    barge_read_options chosen = BARGE_READ_OPTIONS;
    BG_TRY(bg_options_read(&chosen, sizeof chosen, options, err));
    BG_SCOPED(bg_free_at) const char **columns = NULL;
    size_t num_columns;
    BG_TRY(bg_shuffle_choose_columns(shuffle, &chosen, &columns, &num_columns, err));
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_caller_begin_for_shuffle(shuffle->client, chosen.timeout, &caller, err));
    if (chosen.has_maps || columns)
        BG_TRY(bg_require_feature(&caller, BG_LOCAL_KNOWS_SHUFFLE_TERMS,
                                  "a read's maps and columns", err));
    BG_SCOPED(bg_query_free)
    bg_query query = {.type = BG_MESSAGE_SHUFFLE_READ,
                      .args.shuffle = {.timeout = bg_until(caller.deadline),
                                       .target = shuffle->spec.id,
                                       .index = partition,
                                       .first_row = cursor->row,
                                       .bytes = max_bytes}};
    query.args.selection =
        (bg_read_selection){.has_maps = chosen.has_maps,
                            .has_columns = columns,
                            .map_start = chosen.map_start,
                            .map_stop = chosen.map_stop,
                            .columns = {.count = (uint32_t)num_columns, .items = columns}};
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
