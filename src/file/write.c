/* Writing a .barge file, which gets its name only once it is whole. */
#include "file/format.h"

#include "base/checksum.h"
#include "base/memory.h"
#include "pack/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct file_draft {
    const char *path; /* as the caller spelled it */
    char *target;
    int folder, fd;
    char temporary[64]; /* empty while the file has no name */
} file_draft;

static barge_status cannot_write(const file_draft *file, barge_error *err)
{
    return bg_fail_errno(err, "cannot write %s", bg_quote(file->path).text);
}

static bg_file_header header_of(const bg_file_contents *contents)
{
    bg_file_header header = {.major = BG_FILE_MAJOR,
                             .minor = BG_FILE_MINOR,
                             .header_size = sizeof header,
                             .manifest_size = (uint32_t)contents->manifest.size,
                             .note_size = (uint32_t)contents->note.size,
                             .buffer_size = contents->buffer_size,
                             .block_size = BG_FILE_BLOCK};
    memcpy(header.magic, BG_FILE_MAGIC, sizeof header.magic);
    return header;
}

uint64_t bg_file_size(const bg_file_contents *contents)
{
    bg_file_header header = header_of(contents);
    return bg_file_places_of(&header).end;
}

static bool choose_temporary(char name[64])
{
    uint64_t random;
    return getrandom(&random, sizeof random, 0) == sizeof random &&
           snprintf(name, 64, BG_FILE_TEMPORARY_PREFIX "%016" PRIx64, random) > 0;
}

/* A symbolic link is followed, and nothing but a regular file is ever replaced. */
static barge_status open_draft(file_draft *file, uint32_t mode, barge_error *err)
{
    struct stat existing;
    if (stat(file->path, &existing) == 0 && !S_ISREG(existing.st_mode))
        return bg_fail(err, BARGE_INVALID_INPUT, "cannot write %s: it is not a regular file",
                       bg_quote(file->path).text);
    file->target = realpath(file->path, NULL);
    if (!file->target)
        file->target = bg_duplicate_text(file->path);
    char *copy = bg_duplicate_text(file->target);
    file->folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(copy);
    if (file->folder < 0)
        return cannot_write(file, err);
    /* A file without a name can be given one only through /proc. */
    if (access("/proc/self/fd", X_OK) == 0)
        file->fd = openat(file->folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    char name[sizeof file->temporary];
    if (file->fd < 0 && choose_temporary(name)) {
        file->fd = openat(file->folder, name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
        if (file->fd >= 0)
            memcpy(file->temporary, name, sizeof name);
    }
    return file->fd < 0 ? cannot_write(file, err) : BARGE_OK;
}

static barge_status write_at(const file_draft *file, uint64_t offset, const uint8_t *bytes,
                             size_t size, barge_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(file->fd, bytes + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return cannot_write(file, err);
        done += written < 0 ? 0 : (size_t)written;
    }
    return BARGE_OK;
}

static barge_status write_run(const file_draft *file, bg_file_places places, uint64_t start,
                              const uint8_t *run, size_t size, barge_error *err)
{
    uint64_t checksums[BG_FILE_RUN / BG_FILE_BLOCK];
    size_t count = 0;
    for (size_t at = 0; at < size; at += BG_FILE_BLOCK)
        checksums[count++] = bg_checksum(run + at, bg_min(BG_FILE_BLOCK, size - at));
    BG_TRY(write_at(file, places.checksums + start / BG_FILE_BLOCK * sizeof *checksums,
                    (const uint8_t *)checksums, count * sizeof *checksums, err));
    return write_at(file, places.buffer + start, run, size, err);
}

/* `staging` is NULL for a buffer on the host. */
static barge_status write_runs(const file_draft *file, const bg_file_contents *contents,
                               bg_file_places places, uint8_t *staging, barge_error *err)
{
    for (uint64_t at = 0; at < contents->buffer_size; at += BG_FILE_RUN) {
        size_t size = bg_min(BG_FILE_RUN, contents->buffer_size - at);
        const uint8_t *run = (const uint8_t *)contents->buffer + at;
        if (staging)
            BG_TRY(bg_copy(bg_host(), staging, contents->device, run, size, err));
        BG_TRY(write_run(file, places, at, staging ? staging : run, size, err));
        bg_file_note_progress(contents->progress, at + size, contents->buffer_size);
    }
    return BARGE_OK;
}

static barge_status write_head(const file_draft *file, const bg_file_contents *contents,
                               bg_file_header header, bg_file_places at, barge_error *err)
{
    static const uint8_t zeros[BG_FILE_BUFFER_ALIGNMENT];
    uint8_t *head = bg_try_alloc(at.checksums, 1, err);
    if (!head)
        return BARGE_NO_SPACE;
    memcpy(head, &header, sizeof header);
    if (header.manifest_size)
        memcpy(head + sizeof header, contents->manifest.data, header.manifest_size);
    if (header.note_size)
        memcpy(head + sizeof header + header.manifest_size, contents->note.data, header.note_size);
    ((bg_file_header *)head)->checksum =
        bg_checksum(head + BG_FILE_CHECKED_FROM, at.checksums - BG_FILE_CHECKED_FROM);
    barge_status status = write_at(file, 0, head, at.checksums, err);
    free(head);
    BG_TRY(status);
    return write_at(file, at.padding, zeros, at.buffer - at.padding, err);
}

static barge_status write_contents(const file_draft *file, const bg_file_contents *contents,
                                   barge_error *err)
{
    bg_file_header header = header_of(contents);
    bg_file_places places = bg_file_places_of(&header);
    BG_TRY(write_head(file, contents, header, places, err));
    void *staging = NULL;
    if (contents->buffer_size && !bg_is_host(contents->device))
        BG_TRY(bg_pinned_alloc(contents->device, BG_FILE_RUN, &staging, err));
    barge_status status = write_runs(file, contents, places, staging, err);
    if (staging)
        bg_pinned_free(contents->device, staging);
    return status;
}

/* Gives a nameless file the name of its target. linkat cannot replace a file, so if the target
 * exists the file gets a temporary name, and is renamed later. */
static bool link_draft(file_draft *file)
{
    char source[32], name[sizeof file->temporary];
    snprintf(source, sizeof source, "/proc/self/fd/%d", file->fd);
    if (linkat(AT_FDCWD, source, AT_FDCWD, file->target, AT_SYMLINK_FOLLOW) == 0)
        return true;
    if (errno != EEXIST || !choose_temporary(name) ||
        linkat(AT_FDCWD, source, file->folder, name, AT_SYMLINK_FOLLOW) != 0)
        return false;
    memcpy(file->temporary, name, sizeof name);
    return true;
}

static barge_status publish(file_draft *file, bool durable, barge_error *err)
{
    if ((durable && fsync(file->fd) != 0) || (!file->temporary[0] && !link_draft(file)))
        return cannot_write(file, err);
    /* A network file system may report a failed write only here. */
    int closed = close(file->fd);
    file->fd = -1;
    if (closed != 0 || (file->temporary[0] &&
                        renameat(file->folder, file->temporary, AT_FDCWD, file->target) != 0))
        return cannot_write(file, err);
    file->temporary[0] = '\0';
    /* EINVAL means that this file system cannot sync a folder. */
    if (durable && fsync(file->folder) != 0 && errno != EINVAL)
        return cannot_write(file, err);
    return BARGE_OK;
}

barge_status bg_file_write(const char *path, const bg_file_contents *contents, uint32_t mode,
                           bool durable, barge_error *err)
{
    BG_ASSERT(contents->note.size <= BG_FILE_MAX_NOTE);
    if (!path || !*path)
        return bg_fail(err, BARGE_INVALID_INPUT, "the file's path is empty");
    BG_TRY(bg_manifest_check_size(contents->manifest.size, err));
    file_draft file = {.path = path, .folder = -1, .fd = -1};
    barge_status status = open_draft(&file, mode, err);
    if (status == BARGE_OK)
        status = write_contents(&file, contents, err);
    if (status == BARGE_OK)
        status = publish(&file, durable, err);
    if (file.fd >= 0)
        close(file.fd);
    if (file.temporary[0])
        unlinkat(file.folder, file.temporary, 0);
    if (file.folder >= 0)
        close(file.folder);
    free(file.target);
    return status;
}
