#include "device/ops.h"

#include <fcntl.h>
#include <inttypes.h>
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

barge_status bg_memfd_check(const bg_share *share, uint64_t *size, barge_error *err)
{
    struct stat file;
    int seals = fcntl(share->fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(share->fd, &file) != 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "the descriptor is not sealed shared memory");
    if ((uint64_t)file.st_size < share->size)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the shared memory has %" PRIu64 " bytes, not the %" PRIu64 " claimed",
                       (uint64_t)file.st_size, share->size);
    *size = share->size;
    return BARGE_OK;
}
