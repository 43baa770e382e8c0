/* Reading a .barge file, and checking what is read. */
#include "file/format.h"

#include "base/checksum.h"
#include "base/memory.h"
#include "table/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define GREATEST_BLOCK (16 * BG_MIB)
#define GREATEST_HEADER 4096

static barge_status damaged(const bg_file *file, const char *cause, barge_error *err)
{
    return bg_fail(err, BARGE_DATA_LOST, "%s is damaged: %s", bg_quote(file->path).text, cause);
}

static barge_status read_at(const bg_file *file, uint64_t offset, void *to, size_t size,
                            barge_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file->fd, (uint8_t *)to + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return damaged(file, "it is cut short", err);
        if (got < 0 && errno != EINTR)
            return bg_fail_errno(err, "cannot read %s", bg_quote(file->path).text);
        done += got < 0 ? 0 : (size_t)got;
    }
    return BARGE_OK;
}

static barge_status read_header(const bg_file *file, bg_file_header *header, barge_error *err)
{
    *header = (bg_file_header){0};
    BG_TRY(read_at(file, 0, header, bg_min(sizeof *header, file->file_size), err));
    if (memcmp(header->magic, BG_FILE_MAGIC, sizeof header->magic) != 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is not a .barge file",
                       bg_quote(file->path).text);
    if (file->file_size < sizeof *header)
        return damaged(file, "it is cut short", err);
    if (header->major != BG_FILE_MAJOR)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "%s has version %u.%u, and this Barge reads only version %d.x",
                       bg_quote(file->path).text, header->major, header->minor, BG_FILE_MAJOR);
    if (header->header_size < sizeof *header || header->header_size > GREATEST_HEADER ||
        header->header_size % 8 || header->manifest_size > BG_MAX_MANIFEST ||
        header->note_size > BG_FILE_MAX_NOTE || header->buffer_size > INT64_MAX ||
        header->block_size < BG_FILE_LEAST_BLOCK || header->block_size > GREATEST_BLOCK)
        return damaged(file, "its header holds impossible sizes", err);
    uint64_t end = bg_file_places_of(header).end;
    if (end != file->file_size)
        return damaged(file, end > file->file_size ? "it is cut short" : "other bytes follow it",
                       err);
    return BARGE_OK;
}

static barge_status check_padding(const bg_file *file, bg_file_places at, barge_error *err)
{
    static const uint8_t zeros[BG_FILE_BUFFER_ALIGNMENT];
    uint8_t padding[BG_FILE_BUFFER_ALIGNMENT];
    BG_TRY(read_at(file, at.padding, padding, at.buffer - at.padding, err));
    if (memcmp(padding, zeros, at.buffer - at.padding) != 0)
        return damaged(file, "its padding is not zero", err);
    return BARGE_OK;
}

static barge_status read_head(bg_file *file, barge_error *err)
{
    struct stat facts;
    if (file->fd < 0 || fstat(file->fd, &facts) != 0)
        return bg_fail_errno(err, "cannot open %s", bg_quote(file->path).text);
    if (!S_ISREG(facts.st_mode))
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is not a regular file",
                       bg_quote(file->path).text);
    file->file_size = (uint64_t)facts.st_size;
    bg_file_header header;
    BG_TRY(read_header(file, &header, err));
    bg_file_places at = bg_file_places_of(&header);
    file->head = bg_try_alloc(at.checksums, 1, err);
    if (!file->head)
        return BARGE_NO_SPACE;
    memcpy(file->head, &header, sizeof header);
    BG_TRY(read_at(file, sizeof header, file->head + sizeof header, at.checksums - sizeof header,
                   err));
    if (header.checksum !=
        bg_checksum(file->head + BG_FILE_CHECKED_FROM, at.checksums - BG_FILE_CHECKED_FROM))
        return damaged(file, "the checksum of its header and manifest is wrong", err);
    file->manifest = bg_bytes_at(file->head + header.header_size, header.manifest_size);
    file->note = bg_bytes_at(file->manifest.data + header.manifest_size, header.note_size);
    file->buffer_size = header.buffer_size;
    file->block_size = header.block_size;
    file->checksums_offset = at.checksums;
    file->buffer_offset = at.buffer;
    return check_padding(file, at, err);
}

barge_status bg_file_open(const char *path, bg_file **file, barge_error *err)
{
    if (!path)
        return bg_fail(err, BARGE_INVALID_INPUT, "the file's path is NULL");
    bg_file *made = BG_NEW(bg_file);
    made->path = bg_duplicate_text(path);
    /* Without O_NONBLOCK a named pipe would hang the call. */
    made->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    barge_status status = read_head(made, err);
    if (status == BARGE_OK)
        *file = made;
    else
        bg_file_close(made);
    return status;
}

void bg_file_close(bg_file *file)
{
    if (!file)
        return;
    if (file->fd >= 0)
        close(file->fd);
    free(file->head);
    free(file->path);
    free(file);
}

static uint64_t longest_run(const bg_file *file)
{
    return bg_max(BG_FILE_RUN / file->block_size, 1) * file->block_size;
}

static uint64_t end_of_block(const bg_file *file, uint64_t offset)
{
    return bg_min(offset - offset % file->block_size + file->block_size, file->buffer_size);
}

static barge_status read_run(const bg_file *file, uint64_t start, size_t size, uint8_t *to,
                             barge_error *err)
{
    uint64_t checksums[BG_FILE_RUN / BG_FILE_LEAST_BLOCK];
    size_t block = file->block_size, count = (size + block - 1) / block;
    BG_TRY(read_at(file, file->checksums_offset + start / block * sizeof *checksums, checksums,
                   count * sizeof *checksums, err));
    BG_TRY(read_at(file, file->buffer_offset + start, to, size, err));
    for (size_t i = 0, at = 0; i < count; i++, at += block)
        if (checksums[i] != bg_checksum(to + at, bg_min(block, size - at)))
            return bg_fail(err, BARGE_DATA_LOST,
                           "%s is damaged: the checksum of its data at byte %" PRIu64 " is wrong",
                           bg_quote(file->path).text, file->buffer_offset + start + at);
    return BARGE_OK;
}

/* With NULL `to` the bytes are only checked. */
static barge_status read_runs(const bg_file *file, uint64_t offset, uint64_t stop,
                              bg_device *device, uint8_t *to, uint8_t *staging, barge_error *err)
{
    for (uint64_t at = offset; at < stop;) {
        uint64_t start = at - at % file->block_size;
        uint64_t end = bg_min(start + longest_run(file), end_of_block(file, stop - 1));
        bool is_direct = to && bg_is_host(device) && at == start && end <= stop;
        BG_TRY(read_run(file, start, end - start, is_direct ? to + (at - offset) : staging, err));
        if (to && !is_direct)
            BG_TRY(bg_copy(device, to + (at - offset), bg_host(), staging + (at - start),
                           bg_min(end, stop) - at, err));
        at = end;
    }
    return BARGE_OK;
}

barge_status bg_file_read(const bg_file *file, uint64_t offset, uint64_t size, bg_device *device,
                          void *to, barge_error *err)
{
    if (!bg_within(offset, size, file->buffer_size))
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "%s has %" PRIu64 " bytes of data, and so not %" PRIu64 " from %" PRIu64,
                       bg_quote(file->path).text, file->buffer_size, size, offset);
    if (size == 0)
        return BARGE_OK;
    void *staging;
    uint64_t span = end_of_block(file, offset + size - 1) - (offset - offset % file->block_size);
    BG_TRY(bg_pinned_alloc(device, bg_min(longest_run(file), span), &staging, err));
    barge_status status = read_runs(file, offset, offset + size, device, to, staging, err);
    bg_pinned_free(device, staging);
    return status;
}

barge_status bg_file_check_blocks(const bg_file *file, bg_file_progress *progress, barge_error *err)
{
    uint64_t step = bg_aligned(16 * BG_MIB, file->block_size);
    for (uint64_t at = 0; at < file->buffer_size; at += step) {
        uint64_t size = bg_min(step, file->buffer_size - at);
        BG_TRY(bg_file_read(file, at, size, bg_host(), NULL, err));
        bg_file_note_progress(progress, at + size, file->buffer_size);
    }
    return BARGE_OK;
}
