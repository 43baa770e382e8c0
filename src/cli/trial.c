#include "cli/trial.h"

#include "base/memory.h"
#include "cli/output.h"
#include "client/admin.h"
#include "interop/data.h"

#include <string.h>

typedef struct owned_tensor {
    DLManagedTensorVersioned tensor;
    int64_t length;
    uint8_t bytes[];
} owned_tensor;

static void free_tensor(DLManagedTensorVersioned *tensor)
{
    free(tensor);
}

barge_status cli_make_data(uint64_t size, barge_device device, barge_data **data, barge_error *err)
{
    BG_SCOPED(bg_data_free_at) barge_data *source = NULL;
    BG_TRY(barge_data_new(&source, err));
    owned_tensor *owned = bg_try_alloc(sizeof *owned + size, 1, err);
    if (!owned)
        return BARGE_NO_SPACE;
    memset(owned->bytes, 0x5a, size);
    owned->length = (int64_t)size;
    owned->tensor = (DLManagedTensorVersioned){
        .version = {.major = DLPACK_MAJOR_VERSION, .minor = DLPACK_MINOR_VERSION},
        .deleter = free_tensor,
        .dl_tensor = {.data = owned->bytes,
                      .device = {.device_type = kDLCPU},
                      .ndim = 1,
                      .dtype = {.code = kDLUInt, .bits = 8, .lanes = 1},
                      .shape = &owned->length}};
    BG_TRY(barge_data_add_tensor(source, "bytes", &owned->tensor, BARGE_STREAM_NONE, err));
    barge_pack_options options = BARGE_PACK_OPTIONS;
    options.device = device;
    BG_SCOPED(bg_table_release_at) barge_table *table = NULL;
    BG_TRY(barge_pack(source, &options, &table, err));
    return barge_data_from_table(table, data, err);
}

static barge_status send_trial(barge_client *client, const char *peer, double timeout,
                               barge_ticket **ticket, barge_error *err)
{
    /* This is asked before each table, since a daemon that has restarted would have forgotten it,
     * and the peer would then store the table. */
    BG_TRY(bg_begin_trials(client, err));
    barge_data *data;
    BG_TRY(cli_make_data(CLI_TRIAL_SIZE, (barge_device){.type = BARGE_DEVICE_HOST}, &data, err));
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.timeout = timeout;
    options.to = peer;
    barge_status status = barge_send(client, data, "barge-doctor", &options, ticket, err);
    barge_data_free(data);
    return status;
}

static void conclude(double timeout, cli_trial *trial)
{
    if (trial->ticket &&
        barge_ticket_wait(trial->ticket, timeout + CLI_GRACE_SECONDS, &trial->error) == BARGE_OK)
        snprintf(trial->path, sizeof trial->path, "%s", barge_ticket_path(trial->ticket));
    /* A daemon at either end is too old for trials, which is no fault of the path. */
    if (trial->error.status == BARGE_UNSUPPORTED)
        trial->error.status = BARGE_OK;
    barge_ticket_free(trial->ticket);
    trial->ticket = NULL;
}

cli_trial *cli_try_peers(barge_client *client, const barge_report *peers, double timeout)
{
    size_t count = barge_report_num_rows(peers);
    cli_trial *trials = bg_alloc(count + 1, sizeof *trials);
    for (size_t row = 0; row < count; row++)
        if (bg_report_integer_at(peers, row, "up"))
            send_trial(client, bg_report_text_at(peers, row, "name"), timeout, &trials[row].ticket,
                       &trials[row].error);
    for (size_t row = 0; row < count; row++)
        conclude(timeout, &trials[row]);
    return trials;
}
