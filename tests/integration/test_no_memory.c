/* Each call is made again and again, with another of its allocations failing each time. It must
 * succeed or say BARGE_NO_SPACE. After that failure nothing large can be allocated either, so an
 * unchecked allocation whose size follows the input aborts this program. */
#include "base/checked.h"
#include "base/memory.h"
#include "interop/data.h"
#include "recast/recast.h"
#include "tests/integration/numbers.h"
#include "tests/support/tables.h"

#include <errno.h>
#include <stdio.h>

/* What the inputs here make larger than this, no fixed size reaches. */
#define LARGE (16 * BG_KIB)
#define WIDE 5000
#define MANY 10000

static _Thread_local struct {
    bool is_on, has_struck;
    bool counts_small; /* otherwise only large allocations count */
    size_t left;
} shortage;

static bool must_fail(size_t size)
{
    if (!shortage.is_on || (size < LARGE && (shortage.has_struck || !shortage.counts_small)))
        return false;
    shortage.has_struck = shortage.has_struck || shortage.left-- == 0;
    errno = ENOMEM;
    return shortage.has_struck;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAP(name, size, parameters, arguments) \
    void *__real_##name parameters; \
    void *__wrap_##name parameters; \
    void *__wrap_##name parameters \
    { \
        return must_fail(size) ? NULL : __real_##name arguments; \
    }
WRAP(malloc, size, (size_t size), (size))
WRAP(calloc, (count * size), (size_t count, size_t size), (count, size))
WRAP(realloc, size, (void *old, size_t size), (old, size))
WRAP(reallocarray, (count * size), (void *old, size_t count, size_t size), (old, count, size))
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static test_daemon node;
static barge_table *table;
static const char *names[WIDE];
static size_t num_names;
static uint32_t num_partitions;

/* What a call made of `table`, which must have the same rows; or NULL. */
static barge_table *result;

static void starve(barge_status (*call)(barge_error *err), bool counts_small)
{
    char *rows = test_rows_of_table(table);
    for (size_t turn = 0;; turn++) {
        barge_error err;
        shortage =
            (__typeof__(shortage)){.is_on = true, .counts_small = counts_small, .left = turn};
        barge_status status = call(&err);
        shortage.is_on = false;
        if (status != BARGE_OK && (status != BARGE_NO_SPACE || !shortage.has_struck))
            fail_msg("turn %zu: %s: %s", turn, barge_status_name(status), err.message);
        if (result)
            assert_same_rows(strdup(rows), test_rows_of_table(result));
        barge_table_release(BG_TAKE(result));
        if (!shortage.has_struck) {
            assert_true(turn > 0);
            break;
        }
    }
    free(rows);
}

static barge_status select_all(barge_error *err)
{
    barge_selection all = {
        .columns = names, .num_columns = num_names, .has_rows = true, .row_stop = UINT32_MAX};
    return barge_table_copy(table, &all, NULL, &result, err);
}

static barge_status through_arrow(barge_error *err)
{
    static const char metadata[4 * LARGE];
    struct ArrowSchema schema;
    struct ArrowDeviceArray array;
    BG_TRY(barge_column_to_arrow(table, BARGE_ROOT, &schema, &array, err));
    BG_SCOPED(bg_data_free_at) barge_data *data = NULL;
    barge_status status = barge_data_from_arrow_device(&schema, &array, &data, err);
    schema.release(&schema);
    BG_TRY(status);
    BG_TRY(barge_data_add_metadata(data, "key", metadata, sizeof metadata, err));
    return barge_pack(data, NULL, &result, err);
}

static barge_status through_cudf(barge_error *err)
{
    BG_SCOPED(bg_free_at) void *metadata = NULL;
    BG_SCOPED(bg_table_release_at) barge_table *packed = NULL, *unpacked = NULL;
    size_t metadata_size;
    uint64_t size;
    BG_TRY(barge_cudf_pack(table, BARGE_CUDF_HEADER_VERSIONED, &metadata, &metadata_size, &packed,
                           err));
    const void *buffer = barge_table_buffer(packed, &size);
    BG_TRY(barge_cudf_unpack(metadata, metadata_size, buffer, size, NULL, 0, NULL, &unpacked, err));
    return barge_table_num_columns(unpacked) == num_names
               ? BARGE_OK
               : bg_fail(err, BARGE_DATA_LOST, "columns");
}

static barge_status partition(barge_error *err)
{
    static barge_table *parts[MANY];
    static const uint64_t splits[MANY];
    BG_SCOPED(bg_data_free_at) barge_data *data = NULL;
    BG_TRY(barge_data_from_table(table, &data, err));
    barge_partition_options options = BARGE_PARTITION_OPTIONS;
    options.splits = splits;
    BG_TRY(barge_partition(data, num_partitions, &options, parts, err));
    result = parts[num_partitions - 1];
    for (uint32_t i = 0; i + 1 < num_partitions; i++)
        barge_table_release(parts[i]);
    return BARGE_OK;
}

static barge_status through_daemon(barge_error *err)
{
    BG_SCOPED(bg_data_free_at) barge_data *data = NULL;
    BG_TRY(barge_data_from_table(table, &data, err));
    barge_send_options send = BARGE_SEND_OPTIONS;
    send.keep = 1;
    BG_TRY(barge_send(node.client, data, "t", &send, NULL, err));
    barge_report *report;
    BG_TRY(barge_describe(node.client, "t", 0, &report, err));
    barge_report_free(report);
    barge_fetch_options fetch = BARGE_FETCH_OPTIONS;
    fetch.selection = (barge_selection){.columns = names, .num_columns = num_names};
    BG_SCOPED(bg_table_release_at) barge_table *shared = NULL;
    BG_TRY(barge_get_many(node.client, &(barge_wanted){.name = "t", .options = &fetch}, 1, 60,
                          &shared, err));
    return barge_recv(node.client, "t", &fetch, &result, err);
}

static barge_status through_draft(barge_error *err)
{
    static barge_member members[WIDE];
    for (size_t i = 0; i < num_names; i++)
        members[i] = (barge_member){.name = names[i], .type = "int8"};
    BG_SCOPED(bg_data_free_at) barge_data *draft = NULL;
    BG_TRY(barge_allocate(node.client, members, num_names, NULL, &draft, err));
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.keep = 1;
    return barge_send(node.client, draft, "draft", &options, NULL, err);
}

static barge_status stream_columns(barge_shuffle *shuffle, barge_error *err)
{
    barge_read_options options = BARGE_READ_OPTIONS;
    options.columns = names;
    options.num_columns = num_names;
    barge_shuffle *joined;
    BG_TRY(barge_shuffle_join(node.client, barge_shuffle_id(shuffle), 60, &joined, err));
    struct ArrowArrayStream batches;
    barge_status status =
        barge_shuffle_to_arrow(joined, num_partitions - 1, 1 << 28, NULL, &options, &batches, err);
    barge_shuffle_release(joined);
    BG_TRY(status);
    struct ArrowArray batch;
    int code = batches.get_next(&batches, &batch);
    if (code)
        status = bg_fail(err, code == ENOMEM ? BARGE_NO_SPACE : BARGE_SYSTEM_ERROR, "%s",
                         batches.get_last_error(&batches));
    else
        batch.release(&batch);
    batches.release(&batches);
    return status;
}

static barge_status put_and_read(barge_shuffle *shuffle, barge_data *data, barge_error *err)
{
    static const uint64_t splits[MANY];
    barge_shuffle_writer *writer;
    BG_TRY(barge_shuffle_writer_open(shuffle, 0, 0, &writer, err));
    barge_put_options options = BARGE_PUT_OPTIONS;
    options.splits = splits;
    barge_status status = barge_shuffle_put(writer, data, &options, err);
    if (status == BARGE_OK)
        status = barge_shuffle_commit(writer, 60, NULL, err);
    barge_shuffle_writer_free(writer);
    BG_TRY(status);
    BG_TRY(stream_columns(shuffle, err));
    barge_match match = BARGE_MATCH;
    match.name = barge_shuffle_id(shuffle);
    barge_report *list;
    BG_TRY(barge_list_shuffles(node.client, &match, &list, err));
    barge_report_free(list);
    return barge_shuffle_read(shuffle, num_partitions - 1, NULL, &result, err);
}

static barge_status through_shuffle(barge_error *err)
{
    static unsigned count;
    static const char *owners[MANY];
    BG_SCOPED(bg_data_free_at) barge_data *data = NULL;
    BG_TRY(barge_data_from_table(table, &data, err));
    BG_EACH (owner, owners, num_partitions)
        *owner = node.name;
    barge_shuffle_options options = BARGE_SHUFFLE_OPTIONS;
    options.like = data;
    options.maps = 1;
    options.create = true;
    options.owners = owners;
    options.num_owners = options.partitions = num_partitions;
    char name[16];
    snprintf(name, sizeof name, "%u", count++);
    barge_shuffle *shuffle;
    BG_TRY(barge_shuffle_open(node.client, name, &options, &shuffle, err));
    barge_status status = put_and_read(shuffle, data, err);
    barge_shuffle_drop(shuffle, NULL);
    barge_shuffle_release(shuffle);
    return status;
}

static test_table coded;

static barge_status encode_strings(barge_error *err)
{
    static uint32_t targets[WIDE + 1];
    BG_EACH (target, targets, BG_COUNT_OF(targets))
        *target = 1;
    bg_schema wanted = bg_source_schema(&coded.source);
    BG_SCOPED(bg_source_free) bg_source given = {0};
    BG_SCOPED(bg_recast_free) bg_recast recast = {0};
    BG_TRY(bg_source_add_table(&given, table, err));
    BG_TRY(bg_recast_columns(&given, &wanted, targets, &recast, err));
    return bg_table_pack(&recast.source, bg_host(), &result, err);
}

static void use_table(barge_table *made)
{
    barge_table_release(table);
    table = made;
    num_names = barge_table_num_columns(made);
    for (uint32_t i = 0; i < num_names; i++)
        names[i] = bg_field_name(&made->manifest.schema, made->columns[i]);
}

static void use_strings(size_t columns)
{
    BG_SCOPED(bg_data_free_at) barge_data *data = NULL;
    assert_ok(barge_data_new(&data, &err));
    for (size_t i = 0; i < columns; i++) {
        char name[32];
        snprintf(name, sizeof name, "column %zu", i);
        assert_ok(barge_data_add_strings(data, name, (const char *[]){name, NULL}, NULL, 2, &err));
    }
    barge_table *made;
    assert_ok(barge_pack(data, NULL, &made, &err));
    use_table(made);
}

TEST(many_columns)
{
    use_strings(WIDE);
    num_partitions = 2;
    starve(select_all, false);
    starve(through_arrow, false);
    starve(through_cudf, false);
    starve(encode_strings, false);
    starve(partition, false);
    starve(through_daemon, false);
    starve(through_shuffle, false);
}

TEST(many_partitions)
{
    use_strings(1);
    num_partitions = MANY;
    starve(partition, false);
    starve(through_shuffle, false);
}

static const bg_source *chunks;

static barge_status pack_chunks(barge_error *err)
{
    return bg_table_pack(chunks, bg_host(), &result, err);
}

TEST(every_allocation_with_tables_of_every_type)
{
    num_partitions = 3;
    for (uint64_t seed = 0; seed < 20; seed++) {
        test_table random = test_table_random(seed, (test_shape){.max_rows = 20});
        barge_table *made;
        chunks = &random.source;
        assert_ok(bg_table_pack(chunks, bg_host(), &made, &err));
        use_table(made);
        starve(pack_chunks, true);
        starve(select_all, true);
        starve(through_arrow, true);
        starve(partition, true);
        test_table_free(&random);
    }
}

TEST(every_allocation_with_a_daemon)
{
    use_strings(3);
    num_partitions = 3;
    starve(through_cudf, true);
    starve(encode_strings, true);
    starve(through_daemon, true);
    starve(through_draft, true);
    starve(through_shuffle, true);
}

static int start(void **state)
{
    (void)state;
    barge_set_pool_limit(0);
    coded = test_table_with("x=i{vu}");
    test_daemon_start(&node, "node", NULL, NULL);
    return 0;
}

TEST(the_daemon_stops_cleanly)
{
    barge_table_release(BG_TAKE(table));
    test_table_free(&coded);
    test_daemon_await(&node, "leases", 0);
    test_daemon_stop(&node);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_columns),
        cmocka_unit_test(many_partitions),
        cmocka_unit_test(every_allocation_with_tables_of_every_type),
        cmocka_unit_test(every_allocation_with_a_daemon),
        cmocka_unit_test(the_daemon_stops_cleanly),
    };
    return cmocka_run_group_tests(tests, start, NULL);
}
