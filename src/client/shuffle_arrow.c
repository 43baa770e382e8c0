/* A partition's batches as an Arrow stream. */
#include "client/shuffle.h"

#include "base/checked.h"
#include "interop/data.h"

#include <barge/export.h>
#include <errno.h>

typedef struct reader {
    barge_shuffle *shuffle;
    uint32_t partition;
    uint64_t max_bytes, next_max_bytes;
    barge_shuffle_cursor cursor;
    barge_read_options options; /* it owns the array of columns */
    barge_table *no_rows; /* that have the stream's schema */
    barge_error error;
} reader;

static void free_reader(reader *self)
{
    barge_table_release(self->no_rows);
    free((void *)self->options.columns);
    barge_shuffle_release(self->shuffle);
    free(self);
}

/* A join whose offsets or dictionary outgrow their type gets a wider one, which the stream's
 * consumer would misread. Such a batch is read again with fewer rows. */
static barge_status read_in_schema(reader *self, barge_shuffle_cursor *cursor, barge_table **table,
                                   barge_error *err)
{
    for (;;) {
        BG_SCOPED(bg_table_release_at) barge_table *batch = NULL;
        uint64_t limit = self->next_max_bytes;
        *cursor = self->cursor;
        BG_TRY(barge_shuffle_read_batch(self->shuffle, self->partition, limit, cursor,
                                        &self->options, &batch, err));
        if (bg_shuffle_check_schema(&self->no_rows->manifest.schema, &batch->manifest.schema,
                                    err) == BARGE_OK) {
            self->next_max_bytes = limit > self->max_bytes / 2 ? self->max_bytes : 2 * limit;
            *table = BG_TAKE(batch);
            return BARGE_OK;
        }
        if (limit == 1)
            return bg_explain(err, BARGE_UNSUPPORTED,
                              "a batch has outgrown the types of its Arrow stream");
        self->next_max_bytes = bg_max(bg_min(limit, batch->manifest.buffer_size) / 2, 1);
    }
}

/* The cursor moves only after success, so that a consumer that tries again skips no row. */
static barge_status export_next(reader *self, struct ArrowArray *batch, barge_error *err)
{
    batch->release = NULL;
    if (self->cursor.is_at_end)
        return BARGE_OK;
    BG_SCOPED(bg_table_release_at) barge_table *table = NULL;
    barge_shuffle_cursor cursor;
    BG_TRY(read_in_schema(self, &cursor, &table, err));
    BG_TRY(bg_table_to_arrow_batch(table, batch, err));
    self->cursor = cursor;
    return BARGE_OK;
}

static int as_code(barge_status status)
{
    return status == BARGE_OK ? 0 : status == BARGE_NO_SPACE ? ENOMEM : EIO;
}

static int get_schema(struct ArrowArrayStream *batches, struct ArrowSchema *schema)
{
    reader *self = batches->private_data;
    return as_code(barge_column_to_arrow(self->no_rows, BARGE_ROOT, schema, NULL, &self->error));
}

static int get_next(struct ArrowArrayStream *batches, struct ArrowArray *batch)
{
    reader *self = batches->private_data;
    return as_code(export_next(self, batch, &self->error));
}

static const char *get_last_error(struct ArrowArrayStream *batches)
{
    return ((reader *)batches->private_data)->error.message;
}

static void release(struct ArrowArrayStream *batches)
{
    free_reader(batches->private_data);
    batches->release = NULL;
}

static barge_status choose_schema(reader *self, const barge_read_options *given, barge_error *err)
{
    const char **columns;
    BG_TRY(
        bg_shuffle_choose_columns(self->shuffle, given, &columns, &self->options.num_columns, err));
    self->options.columns = columns;
    BG_SCOPED(bg_source_free) bg_source nothing = {.device = bg_host()};
    BG_SCOPED(bg_free_at) uint32_t *origins = NULL;
    BG_TRY(bg_schema_select(&self->shuffle->empty.schema, columns, self->options.num_columns,
                            &nothing.fields, &origins, err));
    BG_TRY(bg_import_nothing(&nothing, err));
    return bg_table_pack(&nothing, bg_host(), &self->no_rows, err);
}

barge_status barge_shuffle_to_arrow(barge_shuffle *shuffle, uint32_t partition, uint64_t max_bytes,
                                    const barge_shuffle_cursor *cursor,
                                    const barge_read_options *options,
                                    struct ArrowArrayStream *batches, barge_error *err)
{
    barge_read_options given = BARGE_READ_OPTIONS;
    BG_TRY(bg_options_read(&given, sizeof given, options, err));
    if (!shuffle || !batches)
        return bg_fail(err, BARGE_INVALID_INPUT, "the shuffle, or the Arrow stream, is NULL");
    if (max_bytes == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "max_bytes must be 1 or more");
    reader *self = BG_NEW(reader);
    shuffle->references++;
    *self = (reader){.shuffle = shuffle,
                     .partition = partition,
                     .max_bytes = max_bytes,
                     .next_max_bytes = max_bytes,
                     .cursor = cursor ? *cursor : (barge_shuffle_cursor){0},
                     .options = given};
    self->options.columns = NULL;
    self->options.device = (barge_device){.type = BARGE_DEVICE_HOST};
    barge_status status = choose_schema(self, &given, err);
    if (status != BARGE_OK) {
        free_reader(self);
        return status;
    }
    *batches = (struct ArrowArrayStream){.get_schema = get_schema,
                                         .get_next = get_next,
                                         .get_last_error = get_last_error,
                                         .release = release,
                                         .private_data = self};
    return BARGE_OK;
}
