/* Made-up data, for the commands that try a peer. */
#include "cli/cli.h"

#include "base/memory.h"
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
