#include "store/disk.h"

#include "base/checked.h"
#include "base/checksum.h"
#include "base/log.h"
#include "base/paths.h"
#include "base/text.h"
#include "file/file.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#define SUFFIX ".spill"
#define RESERVE_NAME "reserve"
#define RESERVE_SIZE (256 * BG_KIB)
#define MAX_NAMESAKES 64
#define READABLE_PART 40

/* A daemon's name is data, so only its letters and digits go into the path, beside its hash. */
static char *folder_for(const char *spill_dir, const char *name, int namesake)
{
    bg_writer path = {0};
    bg_put_format(&path, "%s/", spill_dir);
    for (size_t i = 0; name[i] && i < READABLE_PART; i++)
        bg_put_u8(&path, isalnum((unsigned char)name[i]) ? (uint8_t)name[i] : '_');
    bg_put_format(&path, "-%016" PRIx64, bg_checksum(name, strlen(name)));
    if (namesake)
        bg_put_format(&path, ".%d", namesake);
    return (char *)path.data;
}

/* Leaves `*fd` at -1 if another daemon has the folder. */
static barge_status lock_folder(const char *folder, int *fd, barge_error *err)
{
    BG_TRY(bg_make_folder(folder, err));
    *fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW);
    if (*fd < 0)
        return bg_fail_errno(err, "cannot open %s", folder);
    /* A file system without locks is still usable: names keep daemons apart. */
    if (flock(*fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        close(*fd);
        *fd = -1;
    }
    return BARGE_OK;
}

barge_status bg_disk_open(bg_disk *disk, const char *spill_dir, const char *daemon_name,
                          uint64_t limit, barge_error *err)
{
    *disk = (bg_disk){.lock_fd = -1};
    if (!*spill_dir)
        return BARGE_OK;
    for (int namesake = 0; namesake < MAX_NAMESAKES; namesake++) {
        char *folder = folder_for(spill_dir, daemon_name, namesake);
        barge_status status = lock_folder(folder, &disk->lock_fd, err);
        if (disk->lock_fd >= 0) {
            disk->folder = folder;
            disk->limit = limit;
            return BARGE_OK;
        }
        if (status == BARGE_OK)
            bg_log(BG_LOG_WARN, "spill_dir_shared", "a daemon of the same name uses %s", folder);
        free(folder);
        if (status != BARGE_OK)
            return bg_explain(err, status, "spill_dir");
    }
    return bg_fail(err, BARGE_INVALID_INPUT, "%d daemons named %s already use spill_dir %s",
                   MAX_NAMESAKES, bg_quote(daemon_name).text, spill_dir);
}

void bg_disk_make_reserve(const bg_disk *disk)
{
    int fd = openat(disk->lock_fd, RESERVE_NAME, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0)
        return;
    posix_fallocate(fd, 0, RESERVE_SIZE);
    close(fd);
}

void bg_disk_free_reserve(const bg_disk *disk)
{
    unlinkat(disk->lock_fd, RESERVE_NAME, 0);
}

void bg_disk_close(bg_disk *disk)
{
    if (!disk->folder)
        return;
    bg_disk_free_reserve(disk);
    rmdir(disk->folder); /* fails, as it should, if tables are saved there */
    close(disk->lock_fd);
    free(disk->folder);
}

char *bg_disk_path(const bg_disk *disk, uint64_t file)
{
    bg_writer path = {0};
    bg_put_format(&path, "%s/%" PRIu64 SUFFIX, disk->folder, file);
    return (char *)path.data;
}

typedef struct deletion {
    bg_job job;
    bg_disk *disk;
    uint64_t file, size;
} deletion;

static void delete_file(bg_job *job)
{
    deletion *doomed = BG_CONTAINER(job, deletion, job);
    char *path = bg_disk_path(doomed->disk, doomed->file);
    unlink(path);
    free(path);
}

static void file_deleted(bg_job *job)
{
    deletion *doomed = BG_CONTAINER(job, deletion, job);
    doomed->disk->used -= doomed->size;
    free(doomed);
}

void bg_disk_delete(uv_loop_t *loop, bg_disk *disk, uint64_t file, uint64_t size)
{
    deletion *made = BG_NEW(deletion);
    *made = (deletion){.disk = disk, .file = file, .size = size};
    bg_job_start(loop, &made->job, delete_file, file_deleted);
}

void bg_disk_sweep(bg_disk *disk, bool (*is_kept)(void *arg, uint64_t file), void *arg)
{
    DIR *folder = disk->folder ? opendir(disk->folder) : NULL;
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        const char *name = entry->d_name;
        char *rest;
        uint64_t file = strtoull(name, &rest, 10);
        bool is_numbered = rest != name && strcmp(rest, SUFFIX) == 0;
        if (is_numbered ? !is_kept(arg, file) : strstr(name, BG_FILE_TEMPORARY_PREFIX) == name)
            unlinkat(dirfd(folder), name, 0);
    }
    closedir(folder);
}
