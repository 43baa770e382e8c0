/* Naming and finding devices, and the calls that only pass through to one. */
#include "device/device.h"

#include "base/text.h"
#include "device/ops.h"

#include <stdio.h>
#include <string.h>

static bool parse_ordinal(const char *text, const char *prefix, int32_t *ordinal)
{
    size_t length = strlen(prefix);
    if (strncmp(text, prefix, length) != 0)
        return false;
    size_t digits = strspn(text + length, "0123456789");
    if (digits == 0 || digits > 6 || text[length + digits] != '\0')
        return false;
    *ordinal = (int32_t)strtol(text + length, NULL, 10);
    return true;
}

barge_status barge_device_parse(const char *text, barge_device *device, barge_error *err)
{
    if (!text || !device)
        return bg_fail(err, BARGE_INVALID_INPUT, "the device's name or its destination is NULL");
    int32_t ordinal = 0;
    if (strcmp(text, "cpu") == 0 || strcmp(text, "host") == 0)
        *device = (barge_device){.type = BARGE_DEVICE_HOST};
    else if (strcmp(text, "cuda") == 0 || parse_ordinal(text, "cuda:", &ordinal))
        *device = (barge_device){.type = BARGE_DEVICE_CUDA, .id = ordinal};
    else if (parse_ordinal(text, "test:", &ordinal))
        *device = (barge_device){.type = BARGE_DEVICE_TEST, .id = ordinal};
    else
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "%s is not a device: write \"cpu\", \"cuda\" or \"cuda:N\"",
                       bg_quote(text).text);
    return BARGE_OK;
}

char *barge_device_name(barge_device device, char name[BARGE_DEVICE_NAME_SIZE])
{
    if (device.type == BARGE_DEVICE_HOST || device.type == BARGE_DEVICE_ANY)
        snprintf(name, BARGE_DEVICE_NAME_SIZE, "%s", device.type ? "cpu" : "any");
    else if (device.type == BARGE_DEVICE_CUDA || device.type == BARGE_DEVICE_TEST)
        snprintf(name, BARGE_DEVICE_NAME_SIZE, "%s:%d",
                 device.type == BARGE_DEVICE_CUDA ? "cuda" : "test", device.id);
    else
        snprintf(name, BARGE_DEVICE_NAME_SIZE, "%d:%d", device.type, device.id);
    return name;
}

int barge_gpu_count(void)
{
    bg_device *gpus;
    int count;
    return bg_cuda_devices(&gpus, &count, NULL) == BARGE_OK ? count : 0;
}

static barge_status open_gpu(int32_t ordinal, bg_device **device, barge_error *err)
{
    bg_device *gpus;
    int count;
    barge_status status = bg_cuda_devices(&gpus, &count, err);
    if (status != BARGE_OK)
        return bg_explain(err, status, "cuda:%d is not available", ordinal);
    if (ordinal < 0 || ordinal >= count)
        return bg_fail(err, BARGE_DEVICE_ERROR,
                       "cuda:%d is not available: this process sees %d GPU%s", ordinal, count,
                       count == 1 ? "" : "s");
    *device = &gpus[ordinal];
    return BARGE_OK;
}

barge_status bg_device_open(barge_device id, bg_device **device, barge_error *err)
{
    switch (id.type) {
    case BARGE_DEVICE_HOST:
        *device = bg_host();
        return BARGE_OK;
    case BARGE_DEVICE_CUDA:
        return open_gpu(id.id, device, err);
    case BARGE_DEVICE_TEST:
        if (id.id < 0 || id.id >= BG_TEST_DEVICES)
            return bg_fail(err, BARGE_DEVICE_ERROR, "test:%d is not available: there are %d", id.id,
                           BG_TEST_DEVICES);
        *device = &bg_test_devices[id.id];
        return BARGE_OK;
    default:
        return bg_fail(err, BARGE_UNSUPPORTED, "device type %d is neither the host nor CUDA",
                       id.type);
    }
}

static bool find_among(bg_device *devices, int count, const uint8_t *uuid, bg_device **found)
{
    for (int i = 0; i < count; i++)
        if (memcmp(devices[i].uuid, uuid, BG_UUID_SIZE) == 0) {
            *found = &devices[i];
            return true;
        }
    return false;
}

barge_status bg_device_find(const uint8_t uuid[BG_UUID_SIZE], bg_device **device, barge_error *err)
{
    if (find_among(bg_host(), 1, uuid, device) ||
        find_among(bg_test_devices, BG_TEST_DEVICES, uuid, device))
        return BARGE_OK;
    bg_device *gpus;
    int count;
    barge_status status = bg_cuda_devices(&gpus, &count, err);
    if (status == BARGE_OK && find_among(gpus, count, uuid, device))
        return BARGE_OK;
    if (status == BARGE_OK)
        status = bg_fail(err, BARGE_DEVICE_ERROR, "see CUDA_VISIBLE_DEVICES");
    return bg_explain(err, status, "this process cannot see GPU-%02x%02x%02x%02x", uuid[0], uuid[1],
                      uuid[2], uuid[3]);
}

barge_status bg_device_bind_thread(bg_device *device, barge_error *err)
{
    return device->ops->bind_thread ? device->ops->bind_thread(device, err) : BARGE_OK;
}

barge_status bg_stream_wait(bg_device *device, barge_stream stream, barge_error *err)
{
    if (stream == BARGE_STREAM_NONE || !device->ops->stream_wait)
        return BARGE_OK;
    if (stream < 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "%ld is not a stream", (long)stream);
    return device->ops->stream_wait(device, stream ? stream : BARGE_STREAM_LEGACY, err);
}

barge_status bg_event_wait(bg_device *device, void *sync_event, barge_error *err)
{
    if (!sync_event || !device->ops->event_wait)
        return BARGE_OK;
    return device->ops->event_wait(device, sync_event, err);
}
