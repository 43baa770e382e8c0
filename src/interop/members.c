#include "interop/members.h"

#include "base/memory.h"

barge_status barge_data_new(barge_data **data, barge_error *err)
{
    if (!data)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the data is NULL");
    *data = BG_NEW(barge_data);
    (*data)->is_set = true;
    return BARGE_OK;
}

static void release_loans(barge_data *data, size_t first)
{
    while (data->num_loans > first) {
        bg_loan *loan = &data->loans[--data->num_loans];
        loan->release(loan->owner);
    }
}

void bg_data_forget_source(barge_data *data)
{
    bg_source_free(&data->source);
    while (data->num_staged)
        barge_table_release(data->staged[--data->num_staged]);
    free(data->staged);
    data->staged = NULL;
}

void barge_data_free(barge_data *data)
{
    if (!data)
        return;
    bg_data_forget_source(data);
    for (size_t i = 0; i < data->num_members; i++)
        bg_source_free(&data->members[i]);
    release_loans(data, 0);
    bg_writer_free(&data->metadata);
    free(data->members);
    free(data->loans);
    free(data);
}

barge_status bg_data_add_loan(barge_data *data, bg_loan loan, barge_error *err)
{
    barge_status status =
        bg_reserve(&data->loans, &data->loan_capacity, data->num_loans + 1, sizeof loan, err);
    if (status == BARGE_OK)
        data->loans[data->num_loans++] = loan;
    else
        loan.release(loan.owner);
    return status;
}

barge_status bg_data_check_open(const barge_data *data, const char *name, barge_error *err)
{
    if (!data || !data->is_set)
        return bg_fail(err, BARGE_INVALID_INPUT, "only data from barge_data_new takes members");
    if (!name)
        return bg_fail(err, BARGE_INVALID_INPUT, "a column's name is NULL");
    if (data->num_members == BG_MAX_COLUMNS)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table: it passes the limit of %d columns",
                       BG_MAX_COLUMNS);
    return BARGE_OK;
}

barge_status bg_data_finish_member(barge_data *data, barge_status status, bg_source *member,
                                   barge_error *err)
{
    if (status == BARGE_OK)
        status = bg_reserve(&data->members, &data->member_capacity, data->num_members + 1,
                            sizeof *member, err);
    if (status == BARGE_OK) {
        data->members[data->num_members++] = *member;
        data->num_member_loans = data->num_loans;
        bg_data_forget_source(data);
    } else {
        bg_source_free(member);
        release_loans(data, data->num_member_loans);
    }
    return status;
}
