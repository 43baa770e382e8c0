#include "interop/in_place.h"

#include "base/checked.h"
#include "base/memory.h"
#include "base/text.h"
#include "device/queue.h"
#include "interop/tensor_type.h"
#include "pack/plan.h"

static barge_status describe(const bg_source *source, bg_writer *manifest, uint64_t *size,
                             barge_error *err)
{
    bg_plan *plan;
    BG_TRY(bg_plan_create(source, &plan, err));
    *size = bg_plan_size(plan);
    barge_status status = bg_plan_describe(plan, manifest, err);
    bg_plan_free(plan);
    return status;
}

static void free_tensor(DLManagedTensorVersioned *tensor)
{
    free(tensor);
}

/* Planning reads no tensor, so this one needs only an address that is not NULL. */
static barge_status add_outline(barge_data *data, const barge_member *member, barge_error *err)
{
    static _Alignas(BG_ALIGNMENT) uint8_t nowhere;
    if (!member->name || !member->type)
        return bg_fail(err, BARGE_INVALID_INPUT, "a member's name or type is NULL");
    DLManagedTensorVersioned tensor = {
        .version = {.major = DLPACK_MAJOR_VERSION, .minor = DLPACK_MINOR_VERSION},
        .deleter = free_tensor,
        .dl_tensor = {.data = &nowhere,
                      .device.device_type = kDLCPU,
                      .ndim = (int32_t)bg_min(member->rank, INT32_MAX),
                      .shape = (int64_t *)member->shape}};
    if (!bg_dtype_parse(member->type, &tensor.dl_tensor.dtype))
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "column %s: there is no type %s; give one such as float32, int64 or bool",
                       bg_quote(member->name).text, bg_quote(member->type).text);
    DLManagedTensorVersioned *owned = bg_try_alloc(1, sizeof tensor, err);
    if (!owned)
        return BARGE_NO_SPACE;
    *owned = tensor;
    return barge_data_add_tensor(data, member->name, owned, BARGE_STREAM_NONE, err);
}

barge_status bg_lay_out_draft(const barge_member *members, size_t count, bg_writer *manifest,
                              uint64_t *size, barge_error *err)
{
    if (count && !members)
        return bg_fail(err, BARGE_INVALID_INPUT, "the members are NULL");
    BG_SCOPED(bg_data_free_at) barge_data *outline = NULL;
    BG_TRY(barge_data_new(&outline, err));
    for (size_t i = 0; i < count; i++)
        BG_TRY(add_outline(outline, &members[i], err));
    const bg_source *source;
    BG_TRY(bg_data_source(outline, &source, err));
    return describe(source, manifest, size, err);
}

/* The padding travels with the table, and would still hold an earlier table's bytes. */
static barge_status clear_padding(const barge_table *table, barge_error *err)
{
    BG_SCOPED(bg_queue_release_at) bg_queue *queue = NULL;
    for (uint32_t i = 0; i < table->manifest.num_extents; i++) {
        uint64_t end = table->manifest.extents[i].offset + table->manifest.extents[i].size;
        uint64_t padding = bg_aligned(end, BG_ALIGNMENT) - end;
        if (padding && !queue)
            BG_TRY(bg_queue_acquire(table->storage.device, &queue, err));
        if (padding)
            bg_queue_fill(queue, table->storage.data + end, 0, padding);
    }
    return queue ? bg_queue_finish(queue, err) : BARGE_OK;
}

barge_status bg_data_of_draft(barge_table *table, barge_data **draft, barge_error *err)
{
    BG_TRY(clear_padding(table, err));
    BG_TRY(barge_data_from_table(table, draft, err));
    (*draft)->draft = BG_DRAFT_OPEN;
    return BARGE_OK;
}

barge_status barge_draft_values(barge_data *draft, const char *name, void **values,
                                barge_error *err)
{
    BG_TRY(bg_check_draft(draft, err));
    if (!name || !values)
        return bg_fail(err, BARGE_INVALID_INPUT, "the name, or the place for the values, is NULL");
    uint32_t field;
    BG_TRY(bg_table_find(draft->table, name, &field, err));
    uint32_t leaf = draft->table->manifest.schema.fields[field].end - 1;
    *values = bg_column_buffer(draft->table, leaf, 1);
    return BARGE_OK;
}

barge_status barge_draft_table(barge_data *draft, barge_table **table, barge_error *err)
{
    BG_TRY(bg_check_draft(draft, err));
    if (!table)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the table is NULL");
    *table = barge_table_retain(draft->table);
    return BARGE_OK;
}

barge_status barge_draft_set_stream(barge_data *draft, barge_stream stream, barge_error *err)
{
    BG_TRY(bg_check_draft(draft, err));
    draft->draft_stream = stream;
    return BARGE_OK;
}

bool bg_data_in_place(const barge_data *data, bg_in_place *place)
{
    *place = (bg_in_place){.table = data->table,
                           .is_draft = data->draft != BG_NOT_A_DRAFT,
                           .is_still_used = data->draft != BG_DRAFT_ALONE};
    return place->is_draft ||
           (data->table && data->table->storage.read_only && !data->has_own_metadata);
}

barge_status bg_data_describe_in_place(const barge_data *data, bg_writer *manifest,
                                       barge_error *err)
{
    if (!data->has_own_metadata) {
        BG_TRY(bg_writer_reserve(manifest, data->table->manifest.bytes.size, err));
        bg_put_raw(manifest, data->table->manifest.bytes.data, data->table->manifest.bytes.size);
        return BARGE_OK;
    }
    /* Only a draft gets here, and its tensors are laid out as they were the first time. */
    uint64_t size;
    BG_TRY(describe(&data->source, manifest, &size, err));
    BG_ASSERT(size == data->table->manifest.buffer_size);
    return BARGE_OK;
}

void bg_data_note_sent(barge_data *data)
{
    if (data->draft == BG_NOT_A_DRAFT)
        return;
    data->draft = BG_DRAFT_SENT;
    bg_data_forget_source(data);
    data->num_loans = 0;
    barge_table_release(BG_TAKE(data->table));
}
