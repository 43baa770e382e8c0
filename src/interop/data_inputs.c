/* Making a barge_data of Arrow arrays and streams, DLPack tensors, strings and packed tables. */
#include "interop/data.h"

#include "base/checked.h"
#include "base/memory.h"
#include "interop/import.h"
#include "interop/tensor_type.h"

#include <inttypes.h>

barge_status barge_data_new(barge_data **data, barge_error *err)
{
    if (!data)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the data is NULL");
    BG_TRY(bg_check_memory(err));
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

/* Takes over what `loan` owns, even on failure. */
static barge_status add_loan(barge_data *data, bg_loan loan, barge_error *err)
{
    barge_status status =
        bg_reserve(&data->loans, &data->loan_capacity, data->num_loans + 1, sizeof loan, err);
    if (status == BARGE_OK)
        data->loans[data->num_loans++] = loan;
    else
        loan.release(loan.owner);
    return status;
}

/* Refuses a NULL name, and data that takes no more members. */
static barge_status check_open(const barge_data *data, const char *name, barge_error *err)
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

/* Maps a DLPack or Arrow device to two of ours. `reader` can read the memory: for pinned memory
 * that is the host. `producer` may still be writing to it, and is NULL if nothing is pending. */
static barge_status find_devices(int32_t type, int64_t id, bool is_pending, bg_device **reader,
                                 bg_device **producer, barge_error *err)
{
    bool is_cuda = type == kDLCUDA || type == kDLCUDAHost || type == kDLCUDAManaged;
    *reader = bg_host();
    *producer = NULL;
    if (type == kDLCPU || (type == kDLCUDAHost && (!is_pending || barge_gpu_count() == 0)))
        return BARGE_OK;
    if (!is_cuda && type != BARGE_DEVICE_TEST)
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "the data is on a device of type %d, which is neither the host nor CUDA",
                       type);
    if (id < 0 && (type == kDLCUDAHost || type == kDLCUDAManaged))
        id = 0;
    if (id < 0 || id > INT32_MAX)
        return bg_fail(err, BARGE_INVALID_INPUT, "the data has the device id %" PRId64, id);
    bg_device *device;
    barge_device ours = {.type = is_cuda ? BARGE_DEVICE_CUDA : type, .id = (int32_t)id};
    BG_TRY(bg_device_open(ours, &device, err));
    *reader = type == kDLCUDAHost ? bg_host() : device;
    *producer = is_pending ? device : NULL;
    return BARGE_OK;
}

static void release_array(struct ArrowArray *array)
{
    if (array && array->release)
        array->release(array);
}

static void free_array(void *array)
{
    release_array(array);
    free(array);
}

/* Takes over `array`, and appends it to `source` as a chunk. */
static barge_status take_array(barge_data *data, struct ArrowDeviceArray *array, bool is_column,
                               bg_source *source, barge_error *err)
{
    if (!array || !array->array.release)
        return bg_fail(err, BARGE_INVALID_INPUT, "the Arrow array is NULL, or has been released");
    struct ArrowArray *moved = bg_try_duplicate(&array->array, sizeof *moved, err);
    if (!moved) {
        release_array(&array->array);
        return BARGE_NO_SPACE;
    }
    array->array.release = NULL;
    bg_loan loan = {.release = free_array, .owner = moved, .event = array->sync_event};
    BG_TRY(add_loan(data, loan, err));
    bg_device *device;
    BG_TRY(find_devices(array->device_type, array->device_id, array->sync_event != NULL, &device,
                        &data->loans[data->num_loans - 1].device, err));
    if (source->num_arrays && device != source->device)
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "the batches of one stream are on different devices");
    source->device = device;
    return bg_import_array(moved, is_column, source, err);
}

/* One of the two kinds of stream. */
typedef struct batches {
    struct ArrowArrayStream *plain;
    struct ArrowDeviceArrayStream *on_device;
    bg_batches_check *check; /* may be NULL */
    void *arg;
} batches;

static bool is_live(batches stream)
{
    return stream.plain ? stream.plain->release != NULL
                        : stream.on_device && stream.on_device->release;
}

static void release_stream(batches *stream)
{
    if (is_live(*stream) && stream->plain)
        stream->plain->release(stream->plain);
    else if (is_live(*stream))
        stream->on_device->release(stream->on_device);
}

static barge_status stream_failed(batches stream, int code, barge_error *err)
{
    const char *cause = NULL;
    if (stream.plain && stream.plain->get_last_error)
        cause = stream.plain->get_last_error(stream.plain);
    else if (stream.on_device && stream.on_device->get_last_error)
        cause = stream.on_device->get_last_error(stream.on_device);
    return bg_fail(err, BARGE_INVALID_INPUT, "the Arrow stream failed: %s",
                   cause ? cause : strerror(code));
}

barge_status bg_check_arrow_stream(struct ArrowArrayStream *stream, int code, barge_error *err)
{
    return code ? stream_failed((batches){.plain = stream}, code, err) : BARGE_OK;
}

/* The name under which an array becomes a column. NULL means that it is a whole table, which only
 * an unnamed struct can be. */
static const char *column_name(const struct ArrowSchema *schema, const char *given)
{
    if (given || !schema || !schema->release || (schema->format && !strcmp(schema->format, "+s")))
        return given;
    return schema->name ? schema->name : "";
}

static barge_status take_stream(barge_data *data, batches stream, const char *name,
                                bg_source *source, barge_error *err)
{
    if (!is_live(stream))
        return bg_fail(err, BARGE_INVALID_INPUT, "the Arrow stream is NULL, or has been released");
    struct ArrowSchema schema = {0};
    int code = stream.plain ? stream.plain->get_schema(stream.plain, &schema)
                            : stream.on_device->get_schema(stream.on_device, &schema);
    if (code)
        return stream_failed(stream, code, err);
    name = column_name(&schema, name);
    bool is_column = name != NULL;
    barge_status status = bg_import_schema(&schema, name, source, err);
    if (schema.release)
        schema.release(&schema);
    BG_TRY(status);
    for (source->device = bg_host();;) {
        struct ArrowDeviceArray batch = {.device_type = ARROW_DEVICE_CPU};
        code = stream.plain ? stream.plain->get_next(stream.plain, &batch.array)
                            : stream.on_device->get_next(stream.on_device, &batch);
        if (code)
            return stream_failed(stream, code, err);
        if (!batch.array.release)
            return source->num_arrays ? BARGE_OK : bg_import_nothing(source, err);
        BG_TRY(take_array(data, &batch, is_column, source, err));
        if (stream.check)
            BG_TRY(stream.check(stream.arg, source, err));
    }
}

barge_data *bg_data_of_source(bg_source *source)
{
    barge_data *data = BG_NEW(barge_data);
    data->source = *source;
    *source = (bg_source){0};
    return data;
}

barge_status bg_data_without_rows(const struct ArrowSchema *schema, barge_data **data,
                                  barge_error *err)
{
    BG_SCOPED(bg_source_free) bg_source source = {.device = bg_host()};
    BG_TRY(bg_import_schema(schema, column_name(schema, NULL), &source, err));
    BG_TRY(bg_import_nothing(&source, err));
    *data = bg_data_of_source(&source);
    return BARGE_OK;
}

barge_status barge_data_from_table(barge_table *table, barge_data **data, barge_error *err)
{
    if (!table || !data)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table, or the place for the data, is NULL");
    BG_SCOPED(bg_data_free_at) barge_data *made = BG_NEW(barge_data);
    bg_loan loan = {.release = bg_table_release_owner, .owner = barge_table_retain(table)};
    BG_TRY(add_loan(made, loan, err));
    BG_TRY(bg_source_add_table(&made->source, table, err));
    made->table = table;
    *data = BG_TAKE(made);
    return BARGE_OK;
}

static barge_status take_typed_array(barge_data *data, const struct ArrowSchema *schema,
                                     struct ArrowDeviceArray *array, const char *name,
                                     bg_source *source, barge_error *err)
{
    name = column_name(schema, name);
    barge_status status = bg_import_schema(schema, name, source, err);
    if (status == BARGE_OK)
        return take_array(data, array, name != NULL, source, err);
    release_array(array ? &array->array : NULL);
    return status;
}

barge_status barge_data_from_arrow_device(const struct ArrowSchema *schema,
                                          struct ArrowDeviceArray *array, barge_data **data,
                                          barge_error *err)
{
    BG_SCOPED(bg_data_free_at) barge_data *made = BG_NEW(barge_data);
    BG_TRY(take_typed_array(made, schema, array, NULL, &made->source, err));
    *data = BG_TAKE(made);
    return BARGE_OK;
}

barge_status barge_data_from_arrow(const struct ArrowSchema *schema, struct ArrowArray *array,
                                   barge_data **data, barge_error *err)
{
    struct ArrowDeviceArray on_host = {.device_type = ARROW_DEVICE_CPU};
    if (array) {
        on_host.array = *array;
        array->release = NULL;
    }
    return barge_data_from_arrow_device(schema, &on_host, data, err);
}

static barge_status from_stream(batches given, barge_data **data, barge_error *err)
{
    BG_SCOPED(bg_data_free_at) barge_data *made = BG_NEW(barge_data);
    BG_SCOPED(release_stream) batches stream = given;
    BG_TRY(take_stream(made, stream, NULL, &made->source, err));
    *data = BG_TAKE(made);
    return BARGE_OK;
}

barge_status barge_data_from_arrow_stream(struct ArrowArrayStream *stream, barge_data **data,
                                          barge_error *err)
{
    return from_stream((batches){.plain = stream}, data, err);
}

barge_status bg_data_from_checked_stream(struct ArrowArrayStream *stream, bg_batches_check *check,
                                         void *arg, barge_data **data, barge_error *err)
{
    return from_stream((batches){.plain = stream, .check = check, .arg = arg}, data, err);
}

barge_status barge_data_from_arrow_device_stream(struct ArrowDeviceArrayStream *stream,
                                                 barge_data **data, barge_error *err)
{
    return from_stream((batches){.on_device = stream}, data, err);
}

barge_status barge_data_add_arrow(barge_data *data, const char *name,
                                  const struct ArrowSchema *schema, struct ArrowDeviceArray *array,
                                  barge_error *err)
{
    barge_status status = check_open(data, name, err);
    if (status != BARGE_OK) {
        release_array(array ? &array->array : NULL);
        return status;
    }
    bg_source member = {0};
    status = take_typed_array(data, schema, array, name, &member, err);
    return bg_data_finish_member(data, status, &member, err);
}

barge_status barge_data_add_arrow_stream(barge_data *data, const char *name,
                                         struct ArrowArrayStream *stream, barge_error *err)
{
    BG_SCOPED(release_stream) batches taken = {.plain = stream};
    BG_TRY(check_open(data, name, err));
    bg_source member = {0};
    return bg_data_finish_member(data, take_stream(data, taken, name, &member, err), &member, err);
}

static barge_status describe_tensor(const DLTensor *tensor, const char *name, bg_loan *loan,
                                    bg_source *member, barge_error *err)
{
    barge_status status =
        find_devices(tensor->device.device_type, tensor->device.device_id,
                     loan->stream != BARGE_STREAM_NONE, &member->device, &loan->device, err);
    if (status != BARGE_OK)
        return bg_explain(err, status, "column %s", bg_quote(name).text);
    /* BARGE_STREAM_PER_THREAD means a different stream on each thread, and another thread may send
     * the data. So the wait cannot be left until then. */
    if (loan->device && loan->stream == BARGE_STREAM_PER_THREAD)
        BG_TRY(bg_stream_wait(loan->device, loan->stream, err));
    return bg_import_tensor(tensor, name, member, err);
}

static barge_status add_tensor(barge_data *data, const char *name, const DLTensor *tensor,
                               bg_loan loan, barge_error *err)
{
    barge_status status = check_open(data, name, err);
    if (status != BARGE_OK) {
        loan.release(loan.owner);
        return status;
    }
    bg_source member = {0};
    loan.tensor = tensor;
    loan.member = data->num_members;
    BG_TRY(add_loan(data, loan, err));
    status = describe_tensor(tensor, name, &data->loans[data->num_loans - 1], &member, err);
    return bg_data_finish_member(data, status, &member, err);
}

barge_status barge_data_add_tensor(barge_data *data, const char *name,
                                   DLManagedTensorVersioned *tensor, barge_stream stream,
                                   barge_error *err)
{
    if (!tensor)
        return bg_fail(err, BARGE_INVALID_INPUT, "the tensor is NULL");
    DLPackVersion version = tensor->version;
    if (version.major != DLPACK_MAJOR_VERSION) {
        bg_tensor_delete(tensor);
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the tensor has DLPack version %u.%u, and Barge reads only version %d.x",
                       version.major, version.minor, DLPACK_MAJOR_VERSION);
    }
    if (tensor->flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED &&
        tensor->dl_tensor.dtype.bits % 8) {
        bg_tensor_delete(tensor);
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "the tensor has padded elements of under a byte; view it as uint8");
    }
    bg_loan loan = {.release = bg_tensor_delete, .owner = tensor, .stream = stream};
    loan.is_writable =
        !(tensor->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED));
    return add_tensor(data, name, &tensor->dl_tensor, loan, err);
}

barge_status barge_data_add_legacy_tensor(barge_data *data, const char *name,
                                          DLManagedTensor *tensor, barge_stream stream,
                                          barge_error *err)
{
    if (!tensor)
        return bg_fail(err, BARGE_INVALID_INPUT, "the tensor is NULL");
    bg_loan loan = {
        .release = bg_legacy_tensor_delete, .owner = tensor, .stream = stream, .is_writable = true};
    return add_tensor(data, name, &tensor->dl_tensor, loan, err);
}

typedef struct string_list {
    const char *const *strings;
    const size_t *sizes;
    size_t count;
} string_list;

static size_t string_size(string_list list, size_t i)
{
    return !list.strings[i] ? 0 : list.sizes ? list.sizes[i] : strlen(list.strings[i]);
}

/* Fills a validity bitmap, offsets of `width` bytes, and the bytes. Returns the null count. */
static int64_t copy_strings(string_list list, uint64_t width, const bg_buffer buffers[3])
{
    uint8_t *validity = (uint8_t *)buffers[0].data, *offsets = (uint8_t *)buffers[1].data;
    int64_t nulls = 0;
    uint64_t end = 0;
    memset(validity, 0xff, buffers[0].size);
    memset(offsets, 0, width);
    for (size_t i = 0; i < list.count; i++) {
        size_t size = string_size(list, i);
        if (list.strings[i]) {
            memcpy((uint8_t *)buffers[2].data + end, list.strings[i], size);
        } else {
            validity[i / 8] &= ~(1u << i % 8);
            nulls++;
        }
        end += size;
        if (width == 4)
            ((uint32_t *)offsets)[i + 1] = (uint32_t)end;
        else
            ((uint64_t *)offsets)[i + 1] = end;
    }
    return nulls;
}

static barge_status take_strings(barge_data *data, const char *name, string_list list,
                                 bg_source *member, barge_error *err)
{
    uint64_t size = 0;
    for (size_t i = 0; i < list.count; i++)
        if (!bg_add(size, string_size(list, i), &size) || size > INT64_MAX)
            return bg_fail(err, BARGE_INVALID_INPUT, "column %s: its strings are too long",
                           bg_quote(name).text);
    uint64_t width = size > INT32_MAX ? 8 : 4;
    uint64_t validity_size = bg_aligned(list.count, 64) / 8;
    uint64_t offsets_size = (list.count + 1) * width;
    bg_pooled *block;
    BG_TRY(bg_pooled_create(bg_host(), validity_size + offsets_size + size, 1, &block, err));
    BG_TRY(add_loan(data, (bg_loan){.release = bg_pooled_free, .owner = block}, err));
    bg_buffer buffers[3] = {{.data = block->data, .size = validity_size},
                            {.data = block->data + validity_size, .size = offsets_size},
                            {.data = block->data + validity_size + offsets_size, .size = size}};
    bg_array array = {
        .length = list.count, .null_count = copy_strings(list, width, buffers), .num_buffers = 3};
    bg_field_spec spec = {
        .name = name, .format = width == 8 ? "U" : "u", .flags = ARROW_FLAG_NULLABLE};
    BG_TRY(bg_schema_open_root(&member->fields, (bg_bytes){0}, err));
    BG_TRY(bg_schema_open_field(&member->fields, &spec, err));
    BG_TRY(bg_schema_close_all(&member->fields, err));
    BG_TRY(bg_source_add_root(member, list.count, err));
    return bg_source_add_array(member, &array, buffers, NULL, err);
}

barge_status barge_data_add_strings(barge_data *data, const char *name, const char *const *strings,
                                    const size_t *sizes, size_t count, barge_error *err)
{
    BG_TRY(check_open(data, name, err));
    if (count && !strings)
        return bg_fail(err, BARGE_INVALID_INPUT, "column %s: its strings are NULL",
                       bg_quote(name).text);
    bg_source member = {.device = bg_host()};
    string_list list = {.strings = strings, .sizes = sizes, .count = count};
    barge_status status = take_strings(data, name, list, &member, err);
    return bg_data_finish_member(data, status, &member, err);
}
