/* Turning a barge_data into one source: joining the members of a set, and adding metadata. */
#include "interop/data.h"

#include "base/checked.h"
#include "base/memory.h"
#include "interop/column.h"
#include "interop/sparse.h"
#include "table/metadata.h"

void bg_data_forget_source(barge_data *data)
{
    bg_source_free(&data->source);
    while (data->num_staged)
        barge_table_release(data->staged[--data->num_staged]);
    free(data->staged);
    data->staged = NULL;
}

barge_status barge_data_add_metadata(barge_data *data, const char *key, const void *value,
                                     size_t value_size, barge_error *err)
{
    if (!data || !key || (value_size && !value))
        return bg_fail(err, BARGE_INVALID_INPUT, "the data, the key or the value is NULL");
    BG_TRY(bg_manifest_check_size(value_size, err));
    BG_TRY(bg_manifest_check_size(data->metadata.size + strlen(key) + value_size, err));
    BG_TRY(
        bg_writer_reserve(&data->metadata, strlen(key) + value_size + 3 * sizeof(uint32_t), err));
    bg_metadata_add(&data->metadata, key, bg_bytes_at(value, value_size));
    data->has_own_metadata = true;
    if (data->is_set)
        bg_data_forget_source(data);
    return BARGE_OK;
}

static uint64_t chunk_rows(const bg_source *member, size_t chunk)
{
    return member->arrays[chunk * bg_source_schema(member).num_fields].length;
}

static bool has_same_chunks(const bg_source *a, const bg_source *b)
{
    size_t chunks = bg_source_num_chunks(a);
    bool is_same = chunks == bg_source_num_chunks(b);
    for (size_t chunk = 0; is_same && chunk < chunks; chunk++)
        is_same = chunk_rows(a, chunk) == chunk_rows(b, chunk);
    return is_same;
}

/* Sets the source's kind and its device, which is that of the first member that is not on the host.
 * Returns whether the members make a table, on one device, in chunks that end at the same rows.
 * Only then can the source keep their chunks. */
static bool survey_members(barge_data *data)
{
    bg_source *source = &data->source;
    const bg_source *first = data->members;
    uint64_t rows = data->num_members ? bg_source_rows(first) : 0;
    bool is_table = !data->is_sparse && !data->has_tree, keeps_chunks = data->num_members > 0;
    source->device = data->num_members ? first->device : bg_host();
    for (size_t i = 0; i < data->num_members; i++) {
        const bg_source *member = &data->members[i];
        is_table &= member->kind == BARGE_KIND_TABLE && bg_source_rows(member) == rows;
        keeps_chunks &= member->device == first->device && has_same_chunks(member, first);
        if (bg_is_host(source->device))
            source->device = member->device;
    }
    source->kind = data->is_sparse ? BARGE_KIND_SPARSE
                   : is_table      ? BARGE_KIND_TABLE
                                   : BARGE_KIND_TENSOR_SET;
    memcpy(source->descriptor, data->descriptor, BG_DESCRIPTOR_SIZE);
    return is_table && keeps_chunks;
}

static barge_status add_column(bg_source *source, const bg_source *member, barge_error *err)
{
    bg_schema schema = bg_source_schema(member);
    BG_TRY(bg_schema_add_subtree(&source->fields, &schema, 1, NULL, err));
    return bg_source_add_subtree(source, member, 0, 1, err);
}

/* A member that is on another device, or cut into other chunks than its neighbours, is first packed
 * as one chunk on the source's device. */
static barge_status add_staged_column(barge_data *data, const bg_source *member, barge_error *err)
{
    if (!data->staged)
        data->staged = bg_try_alloc(data->num_members, sizeof(barge_table *), err);
    if (!data->staged)
        return BARGE_NO_SPACE;
    BG_TRY(bg_table_pack(member, data->source.device, &data->staged[data->num_staged], err));
    return bg_source_add_column(&data->source, data->staged[data->num_staged++], 1, NULL, err);
}

static barge_status join_members(barge_data *data, barge_error *err)
{
    bg_source *source = &data->source;
    const bg_source *first = data->members;
    bool keeps_chunks = survey_members(data);
    bool has_rows = source->kind == BARGE_KIND_TABLE && data->num_members;
    uint64_t rows = keeps_chunks ? chunk_rows(first, 0) : has_rows ? bg_source_rows(first) : 0;
    BG_SCOPED(bg_writer_free) bg_writer merged = {0};
    BG_TRY(bg_metadata_merge((bg_bytes){0}, bg_written(&data->metadata), &merged, err));
    bg_writer_free(&data->metadata);
    data->metadata = merged;
    merged = (bg_writer){0};
    BG_TRY(bg_schema_open_root(&source->fields, bg_written(&data->metadata), err));
    BG_TRY(bg_source_add_root(source, rows, err));
    for (size_t i = 0; i < data->num_members; i++) {
        const bg_source *member = &data->members[i];
        if (keeps_chunks || (member->device == source->device && bg_source_num_chunks(member) == 1))
            BG_TRY(add_column(source, member, err));
        else
            BG_TRY(add_staged_column(data, member, err));
    }
    for (size_t chunk = 1; keeps_chunks && chunk < bg_source_num_chunks(first); chunk++) {
        BG_TRY(bg_source_add_root(source, chunk_rows(first, chunk), err));
        for (size_t i = 0; i < data->num_members; i++)
            BG_TRY(bg_source_add_subtree(source, &data->members[i], chunk, 1, err));
    }
    return bg_schema_close_field(&source->fields, err);
}

barge_status bg_check_draft(const barge_data *draft, barge_error *err)
{
    if (!draft || draft->draft == BG_NOT_A_DRAFT)
        return bg_fail(err, BARGE_INVALID_INPUT, "only data from barge_allocate is a draft");
    if (draft->draft == BG_DRAFT_SENT)
        return bg_fail(err, BARGE_INVALID_INPUT, "the draft has been sent; allocate another");
    return BARGE_OK;
}

static barge_status wait_for_draft(barge_data *draft, barge_error *err)
{
    BG_TRY(bg_check_draft(draft, err));
    bg_device *device = draft->table->storage.device;
    /* A kernel on a stream that is not waited for may still read the draft. */
    bool is_alone = draft->table->references == 1 && (!draft->draft_stream || bg_is_host(device));
    draft->draft = is_alone ? BG_DRAFT_ALONE : BG_DRAFT_OPEN;
    return draft->draft_stream ? bg_stream_wait(device, draft->draft_stream, err)
                               : bg_device_wait(device, err);
}

barge_status bg_data_wait(const barge_data *data, barge_error *err)
{
    bg_loan waited = {0};
    for (size_t i = 0; i < data->num_loans; i++) {
        const bg_loan *loan = &data->loans[i];
        if (loan->device && loan->event) {
            BG_TRY(bg_event_wait(loan->device, loan->event, err));
        } else if (loan->device &&
                   (loan->device != waited.device || loan->stream != waited.stream)) {
            BG_TRY(bg_stream_wait(loan->device, loan->stream, err));
            waited = *loan;
        }
    }
    return BARGE_OK;
}

/* Reads the root's bitmap only if the producer has not counted its nulls. */
static barge_status find_null_row(const bg_source *source, const bg_array *root, bool *has_null,
                                  barge_error *err)
{
    bg_buffer bitmap = root->num_buffers ? source->buffers[root->first_buffer] : (bg_buffer){0};
    *has_null = bitmap.data && root->null_count > 0;
    if (!bitmap.data || root->null_count >= 0 || !root->length)
        return BARGE_OK;
    uint64_t first = root->offset % 8, size = (first + root->length + 7) / 8;
    BG_SCOPED(bg_free_at) uint8_t *bits = bg_try_alloc(size, 1, err);
    if (!bits)
        return BARGE_NO_SPACE;
    BG_TRY(bg_copy(bg_host(), bits, source->device, bitmap.data + root->offset / 8, size, err));
    for (uint64_t at = first; at < first + root->length && !*has_null; at++)
        *has_null = !(bits[at / 8] >> at % 8 & 1);
    return BARGE_OK;
}

/* A struct's fields hold any value under its nulls, and as columns they would show it. */
static barge_status refuse_null_rows(const bg_source *source, barge_error *err)
{
    bool has_null = false;
    uint32_t num_fields = bg_source_schema(source).num_fields;
    for (size_t at = 0; at < source->num_arrays && !has_null; at += num_fields)
        BG_TRY(find_null_row(source, &source->arrays[at], &has_null, err));
    if (!has_null)
        return BARGE_OK;
    return bg_fail(err, BARGE_INVALID_INPUT,
                   "the struct array has null rows, which a table cannot have; give it a name to "
                   "make it one column, or flatten it to make its fields null in those rows");
}

barge_status bg_data_source(barge_data *data, const bg_source **source, barge_error *err)
{
    if (!data)
        return bg_fail(err, BARGE_INVALID_INPUT, "the data is NULL");
    BG_TRY(bg_data_wait(data, err));
    if (data->draft != BG_NOT_A_DRAFT)
        BG_TRY(wait_for_draft(data, err));
    if (!data->is_set)
        BG_TRY(refuse_null_rows(&data->source, err));
    if (!data->is_set && data->metadata.size) {
        BG_TRY(bg_source_merge_metadata(&data->source, bg_written(&data->metadata), err));
        data->metadata.size = 0;
    }
    /* The source of a set is kept for the next call, unless it has staged members. Those are
     * copies, and the producer may have changed the originals since. */
    if (data->is_set && (data->num_staged || data->source.num_arrays == 0)) {
        bg_data_forget_source(data);
        barge_status status = join_members(data, err);
        if (status != BARGE_OK) {
            bg_data_forget_source(data);
            return status;
        }
    }
    if (data->source.kind == BARGE_KIND_SPARSE)
        BG_TRY(bg_sparse_check(&data->source, BARGE_VALIDATE_FULL, err));
    *source = &data->source;
    return BARGE_OK;
}

barge_status barge_data_set_sparse(barge_data *data, const barge_sparse *sparse, barge_error *err)
{
    if (!data || !data->is_set || data->has_tree)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "only data from barge_data_new can be sparse, and not if it has a tree");
    BG_TRY(bg_sparse_encode(sparse, data->descriptor, err));
    data->is_sparse = true;
    bg_data_forget_source(data);
    const bg_source *source;
    barge_status status = bg_data_source(data, &source, err);
    if (status != BARGE_OK) {
        data->is_sparse = false;
        memset(data->descriptor, 0, BG_DESCRIPTOR_SIZE);
        bg_data_forget_source(data);
    }
    return status;
}
