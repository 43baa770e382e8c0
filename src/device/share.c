#include "device/share.h"

#include "base/checked.h"
#include "base/text.h"
#include "device/ops.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

barge_status bg_memfd_create(const char *name, uint64_t size, int *fd, barge_error *err)
{
    int made = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (made < 0)
        return bg_fail_errno(err, "memfd_create");
    if (ftruncate(made, (off_t)size) != 0 ||
        fcntl(made, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        barge_status status = bg_fail_errno(err, "sizing and sealing shared memory");
        close(made);
        return status;
    }
    *fd = made;
    return BARGE_OK;
}

barge_status bg_memfd_check(const bg_share *share, barge_error *err)
{
    struct stat file;
    int seals = fcntl(share->fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(share->fd, &file) != 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "the descriptor is not sealed shared memory");
    if ((uint64_t)file.st_size < share->size)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the shared memory has %" PRIu64 " bytes, not the %" PRIu64 " claimed",
                       (uint64_t)file.st_size, share->size);
    return BARGE_OK;
}

barge_status bg_slab_create(bg_device *device, uint64_t size, bg_sharing sharing,
                            bg_mapping *mapping, bg_share *share, barge_error *err)
{
    if (size == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "a slab cannot be empty");
    if (size > BG_MAX_ALLOCATION)
        return bg_fail(err, BARGE_NO_SPACE, "no device holds %" PRIu64 " bytes", size);
    size = bg_aligned(size, BG_SLAB_STEP);
    if (bg_is_host(device))
        sharing = BG_SHARE_DESCRIPTOR;

    bg_mapping mapped = {.device = device, .size = size, .sharing = sharing};
    bg_share shared = {.sharing = sharing, .fd = -1, .size = size};
    barge_status status = device->ops->slab_create(&mapped, &shared, err);
    if (status == BARGE_NO_SPACE && bg_pool_drain(device))
        status = device->ops->slab_create(&mapped, &shared, err);
    if (status != BARGE_OK) {
        char name[BARGE_DEVICE_NAME_SIZE];
        return bg_explain(err, status, "making a slab of %s on %s", bg_size_text(size).text,
                          barge_device_name(device->id, name));
    }
    *mapping = mapped;
    *share = shared;
    return BARGE_OK;
}

/* Empty if the kernel has no such setting. */
static bg_short_text huge_page_setting(const char *name)
{
    bg_short_text line;
    snprintf(line.text, sizeof line.text, "/sys/kernel/mm/transparent_hugepage/%s", name);
    FILE *file = fopen(line.text, "re");
    if (!file || !fgets(line.text, sizeof line.text, file))
        line.text[0] = '\0';
    if (file)
        fclose(file);
    return line;
}

uint64_t bg_slab_page_size(void)
{
    bg_short_text choice = huge_page_setting("shmem_enabled");
    bool has_huge =
        *choice.text && !strstr(choice.text, "[never]") && !strstr(choice.text, "[deny]");
    uint64_t huge = has_huge ? strtoull(huge_page_setting("hpage_pmd_size").text, NULL, 10) : 0;
    return bg_max(huge, (uint64_t)sysconf(_SC_PAGESIZE));
}

barge_status bg_slab_punch(const bg_share *share, uint64_t offset, uint64_t size, barge_error *err)
{
    if (fallocate(share->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                  (off_t)size) != 0)
        return bg_fail_errno(err, "giving a slab's free pages back");
    return BARGE_OK;
}

void bg_slab_destroy(bg_mapping *mapping, bg_share *share, bool discard)
{
    if (!mapping->device)
        return;
    if (discard && bg_is_host(mapping->device))
        bg_slab_punch(share, 0, mapping->size, NULL);
    mapping->device->ops->unmap(mapping, true);
    if (share->fd >= 0)
        close(share->fd);
    *mapping = (bg_mapping){0};
    *share = (bg_share){.fd = -1};
}

barge_status bg_share_export(bg_device *device, const void *pointer, const uint8_t **base,
                             bg_share *share, barge_error *err)
{
    if (!device->ops->share_export)
        return bg_fail(err, BARGE_UNSUPPORTED, "private host memory cannot be shared");
    return device->ops->share_export(device, pointer, base, share, err);
}

barge_status bg_share_open(bg_device *device, const bg_share *share, bool writable,
                           bg_mapping *mapping, barge_error *err)
{
    if (share->sharing != BG_SHARE_DESCRIPTOR &&
        (share->sharing != BG_SHARE_IPC || bg_is_host(device)))
        return bg_fail(err, BARGE_INVALID_INPUT, "this device has no sharing method %d",
                       (int)share->sharing);
    if (share->size == 0 || share->size > BG_MAX_ALLOCATION)
        return bg_fail(err, BARGE_INVALID_INPUT, "shared memory cannot have %" PRIu64 " bytes",
                       share->size);
    bg_mapping mapped = {.device = device, .size = share->size, .sharing = share->sharing};
    BG_TRY(device->ops->share_open(share, writable, &mapped, err));
    *mapping = mapped;
    return BARGE_OK;
}

void bg_share_close(bg_mapping *mapping)
{
    if (mapping->device)
        mapping->device->ops->unmap(mapping, false);
    *mapping = (bg_mapping){0};
}
