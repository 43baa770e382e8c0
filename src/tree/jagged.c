/* Values and offsets, which are added as two members and then joined into one list column. */
#include <barge/tree.h>

#include "base/memory.h"
#include "interop/data.h"
#include "interop/tensor_type.h"

static barge_status join(const bg_source *values, const bg_source *offsets, const char *name,
                         bg_source *list, barge_error *err)
{
    bg_schema items = bg_source_schema(values), ends = bg_source_schema(offsets);
    const char *type = bg_field_format(&ends, 1);
    const bg_array *vector = &offsets->arrays[1];
    if (values->kind != BARGE_KIND_TABLE || offsets->kind != BARGE_KIND_TABLE ||
        (*type != 'i' && *type != 'l') || vector->rank || !vector->length ||
        values->device != offsets->device)
        return bg_fail(
            err, BARGE_INVALID_INPUT,
            "column %s: a jagged tensor needs values that have rows, and on their device "
            "a contiguous vector of one or more int32 or int64 offsets",
            bg_quote(name).text);
    bg_field_spec spec = {
        .name = name, .format = *type == 'i' ? "+l" : "+L", .flags = ARROW_FLAG_NULLABLE};
    bg_array rows = {.length = vector->length - 1, .num_buffers = 2};
    list->device = values->device;
    BG_TRY(bg_schema_open_root(&list->fields, (bg_bytes){0}, err));
    BG_TRY(bg_schema_open_field(&list->fields, &spec, err));
    BG_TRY(bg_schema_add_subtree(&list->fields, &items, 1, "item", err));
    BG_TRY(bg_schema_close_all(&list->fields, err));
    BG_TRY(bg_source_add_root(list, rows.length, err));
    BG_TRY(bg_source_add_array(list, &rows, offsets->buffers + vector->first_buffer, NULL, err));
    return bg_source_add_subtree(list, values, 0, 1, err);
}

barge_status barge_data_add_jagged(barge_data *data, const char *name,
                                   DLManagedTensorVersioned *values,
                                   DLManagedTensorVersioned *offsets, barge_stream stream,
                                   barge_error *err)
{
    barge_status status = barge_data_add_tensor(data, name, values, stream, err);
    if (status != BARGE_OK) {
        bg_tensor_delete(offsets);
        return status;
    }
    size_t first_member = data->num_members - 1, first_loan = data->num_loans - 1;
    bg_source list = {0};
    status = barge_data_add_tensor(data, name, offsets, stream, err);
    if (status == BARGE_OK)
        status =
            join(&data->members[first_member], &data->members[first_member + 1], name, &list, err);
    while (data->num_members > first_member)
        bg_source_free(&data->members[--data->num_members]);
    for (size_t i = first_loan; i < data->num_loans; i++)
        data->loans[i].tensor = NULL;
    data->num_member_loans = first_loan;
    return bg_data_finish_member(data, status, &list, err);
}
