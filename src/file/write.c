/* Writing a .barge file. */
#include "file/format.h"

#include "base/checksum.h"
#include "base/memory.h"
#include "file/draft.h"
#include "pack/manifest.h"

#include <errno.h>
#include <unistd.h>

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

static barge_status write_at(const bg_draft *file, uint64_t offset, const uint8_t *bytes,
                             size_t size, barge_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(file->fd, bytes + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return bg_fail_errno(err, "cannot write %s", bg_quote(file->path).text);
        done += written < 0 ? 0 : (size_t)written;
    }
    return BARGE_OK;
}

static barge_status write_run(const bg_draft *file, bg_file_places places, uint64_t start,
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
static barge_status write_runs(const bg_draft *file, const bg_file_contents *contents,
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

static barge_status write_head(const bg_draft *file, const bg_file_contents *contents,
                               bg_file_header header, bg_file_places at, barge_error *err)
{
    static const uint8_t zeros[BG_FILE_BUFFER_ALIGNMENT];
    BG_SCOPED(bg_free_at) uint8_t *head = bg_try_alloc(at.checksums, 1, err);
    if (!head)
        return BARGE_NO_SPACE;
    memcpy(head, &header, sizeof header);
    if (header.manifest_size)
        memcpy(head + sizeof header, contents->manifest.data, header.manifest_size);
    if (header.note_size)
        memcpy(head + sizeof header + header.manifest_size, contents->note.data, header.note_size);
    ((bg_file_header *)head)->checksum =
        bg_checksum(head + BG_FILE_CHECKED_FROM, at.checksums - BG_FILE_CHECKED_FROM);
    BG_TRY(write_at(file, 0, head, at.checksums, err));
    return write_at(file, at.padding, zeros, at.buffer - at.padding, err);
}

static barge_status write_contents(const bg_draft *file, const bg_file_contents *contents,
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

barge_status bg_file_write(const char *path, const bg_file_contents *contents, uint32_t mode,
                           bool durable, barge_error *err)
{
    BG_ASSERT(contents->note.size <= BG_FILE_MAX_NOTE);
    if (!path || !*path)
        return bg_fail(err, BARGE_INVALID_INPUT, "the file's path is empty");
    BG_TRY(bg_manifest_check_size(contents->manifest.size, err));
    BG_SCOPED(bg_draft_close) bg_draft file = BG_NO_DRAFT;
    BG_TRY(bg_draft_open(&file, path, mode, err));
    BG_TRY(write_contents(&file, contents, err));
    return bg_draft_publish(&file, durable, err);
}
