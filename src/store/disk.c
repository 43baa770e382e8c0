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
#include <sys/mman.h>
#include <unistd.h>

#define SUFFIX ".spill"
#define RESERVE_NAME "reserve"
#define RESERVE_SIZE (256 * BG_KIB)
#define MARKS_NAME "marks"
#define MARKS_MAGIC 0x32736b72616d4742 /* "BGmarks2" */
/* Files are deleted by one worker, so many at a time, which leaves the others free. */
#define UNLINKS_AT_ONCE 256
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

static barge_status take_folder(bg_disk *disk, const char *spill_dir, const char *daemon_name,
                                barge_error *err)
{
    for (int namesake = 0; namesake < MAX_NAMESAKES; namesake++) {
        char *folder = folder_for(spill_dir, daemon_name, namesake);
        barge_status status = lock_folder(folder, &disk->lock_fd, err);
        if (disk->lock_fd >= 0) {
            disk->folder = folder;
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

/* A daemon whose disk is full must still start, so that it can be emptied. It then takes no durable
 * table. */
static barge_status map_marks(bg_disk *disk, barge_error *err)
{
    int fd = disk->folder ? openat(disk->lock_fd, MARKS_NAME,
                                   O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)
                          : -1;
    if (fd >= 0 && (errno = posix_fallocate(fd, 0, sizeof *disk->marks)) == 0)
        disk->marks_fd = fd;
    else if (disk->folder)
        bg_log(BG_LOG_WARN, "spill_failed", "cannot make %s/" MARKS_NAME ": %m", disk->folder);
    if (fd >= 0 && disk->marks_fd < 0)
        close(fd);
    void *marks =
        mmap(NULL, sizeof *disk->marks, PROT_READ | PROT_WRITE,
             disk->marks_fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, disk->marks_fd, 0);
    if (marks == MAP_FAILED)
        return bg_fail_errno(err, "spill_dir: cannot map its file " MARKS_NAME);
    disk->marks = marks;
    if (disk->marks->magic != MARKS_MAGIC) {
        memset(marks, 0, sizeof *disk->marks);
        disk->marks->commits = faccessat(disk->lock_fd, BG_INDEX_NAME, F_OK, 0) == 0;
        disk->marks->magic = MARKS_MAGIC;
    }
    return BARGE_OK;
}

barge_status bg_disk_open(bg_disk *disk, uv_loop_t *loop, const char *spill_dir,
                          const char *daemon_name, uint64_t limit, barge_error *err)
{
    *disk = (bg_disk){.lock_fd = -1, .marks_fd = -1, .changes.loop = loop};
    if (*spill_dir)
        BG_TRY(take_folder(disk, spill_dir, daemon_name, err));
    BG_TRY(map_marks(disk, err));
    if (disk->folder) {
        disk->limit = limit;
        disk->changes.index = bg_index_create(disk->folder, disk->marks);
    }
    return BARGE_OK;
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

void bg_disk_stop(bg_disk *disk)
{
    disk->changes.is_stopping = true;
    bg_timer_stop(&disk->changes.retry);
}

/* Of an entry, a body in the index, or a file. */
typedef struct removal {
    bg_change change;
    bg_disk *disk;
    uint64_t size;
    uint32_t mark;
} removal;

void bg_disk_close(bg_disk *disk)
{
    const bg_marks_file *marks = disk->marks;
    BG_LIST_EACH (overdue, &disk->changes.overdue, removal, change.link)
        free(overdue);
    if (disk->folder) {
        if (bg_index_close(disk->changes.index, disk->is_restored) &&
            !(marks->tables || marks->sends || marks->shuffles))
            unlinkat(disk->lock_fd, MARKS_NAME, 0);
        bg_disk_free_reserve(disk);
        rmdir(disk->folder); /* fails, as it should, if tables are saved there */
    }
    munmap(disk->marks, sizeof *marks);
    bg_close_at(&disk->marks_fd);
    bg_close_at(&disk->lock_fd);
    free(disk->folder);
}

char *bg_disk_path(const bg_disk *disk, uint64_t file)
{
    return bg_format("%s/%" PRIu64 SUFFIX, disk->folder, file);
}

static void removed(bg_change *change, const barge_error *error)
{
    (void)error;
    removal *gone = BG_CONTAINER(change, removal, change);
    gone->disk->used -= gone->size;
    gone->disk->deleting -= gone->size;
    if (gone->mark != BG_NO_MARK)
        gone->disk->marks->marks[gone->mark] = 0;
    free(gone);
}

static void unlink_files(bg_job *job)
{
    bg_disk *disk = BG_CONTAINER(job, bg_disk, unlink);
    BG_LIST_EACH (file, &disk->unlinking, bg_change, link) {
        BG_SCOPED(bg_free_at) char *path = bg_disk_path(disk, file->key);
        if (file->key)
            unlink(path);
    }
}

static void unlink_next(bg_job *job)
{
    bg_disk *disk = BG_CONTAINER(job, bg_disk, unlink);
    BG_LIST_EACH (file, &disk->unlinking, bg_change, link) {
        bg_list_remove(&file->link);
        file->done(file, NULL);
    }
    while (disk->doomed_files.first && disk->unlinking.count < UNLINKS_AT_ONCE) {
        bg_link *file = disk->doomed_files.first;
        bg_list_remove(file);
        bg_list_append(&disk->unlinking, file);
    }
    if (disk->unlinking.count)
        bg_job_start(disk->changes.loop, job, unlink_files, unlink_next);
}

/* A change with a key also unlinks that file. */
void bg_disk_await_unlinks(bg_disk *disk, bg_change *change)
{
    bg_list_append(&disk->doomed_files, &change->link);
    if (!disk->unlinking.count)
        unlink_next(&disk->unlink);
}

/* A file outlasts its entry, or a crash would leave a table that seems lost. But it goes even if
 * the index cannot be written, since that may be for want of the space that it takes. */
static void doom_file(bg_change *change, const barge_error *error)
{
    (void)error;
    change->done = removed;
    bg_disk_await_unlinks(BG_CONTAINER(change, removal, change)->disk, change);
}

static void queue_removal(removal wanted)
{
    removal *made = bg_duplicate(&wanted, sizeof wanted);
    (made->change.kind == BG_CHANGE_NOTHING ? bg_changes_await_removals
                                            : bg_changes_add)(&made->disk->changes, &made->change);
}

void bg_disk_delete(bg_disk *disk, uint64_t file, bool is_in_index, uint64_t size)
{
    bg_change change = {.kind = is_in_index ? BG_CHANGE_REMOVE_BODY : BG_CHANGE_NOTHING,
                        .key = file,
                        .done = is_in_index ? removed : doom_file};
    disk->deleting += size;
    queue_removal((removal){.change = change, .disk = disk, .size = size, .mark = BG_NO_MARK});
}

uint32_t bg_disk_set_mark(bg_disk *disk, uint64_t value)
{
    for (uint32_t tries = 0; tries < BG_NUM_MARKS; tries++) {
        uint32_t slot = disk->next_mark = (disk->next_mark + 1) % BG_NUM_MARKS;
        if (!disk->marks->marks[slot]) {
            disk->marks->marks[slot] = value;
            return slot;
        }
    }
    return BG_NO_MARK;
}

void bg_disk_remove_entry(bg_disk *disk, uint64_t id, uint32_t mark)
{
    bg_change change = {.kind = BG_CHANGE_REMOVE_ENTRY, .key = id, .done = removed};
    queue_removal((removal){.change = change, .disk = disk, .mark = mark});
}

size_t bg_disk_sweep(bg_disk *disk, bool (*is_kept)(void *arg, uint64_t file), void *arg)
{
    DIR *folder = disk->folder ? opendir(disk->folder) : NULL;
    if (!folder)
        return 0;
    size_t count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        const char *name = entry->d_name;
        char *rest;
        uint64_t file = strtoull(name, &rest, 10);
        bool is_numbered = rest != name && strcmp(rest, SUFFIX) == 0;
        if (is_numbered ? !is_kept(arg, file) : strstr(name, BG_FILE_TEMPORARY_PREFIX) == name)
            count += unlinkat(dirfd(folder), name, 0) == 0 && is_numbered;
    }
    closedir(folder);
    return count;
}
