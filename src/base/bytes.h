/* Reading and writing little-endian records. One thread at a time uses a reader or a writer. */
#ifndef BG_BASE_BYTES_H
#define BG_BASE_BYTES_H

#include "base/status.h"

#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Barge supports little-endian machines only"
#endif

/* Borrowed host bytes. */
typedef struct bg_bytes {
    const uint8_t *data;
    size_t size;
} bg_bytes;

static inline bg_bytes bg_bytes_at(const void *data, size_t size)
{
    return (bg_bytes){.data = data, .size = size};
}

static inline bg_bytes bg_text_bytes(const char *text)
{
    return bg_bytes_at(text, strlen(text));
}

static inline bool bg_bytes_equal(bg_bytes a, bg_bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

/* A copy, whose `data` the caller frees. See bg_duplicate. */
bg_bytes bg_duplicate_bytes(bg_bytes bytes);

/* Owns a growing buffer; all zeros is an empty one, which grows as bg_alloc allocates. Where the
 * input decides the size, reserve the space first, or start from BG_CHECKED_WRITER. That kind drops
 * all that is appended once it cannot grow, so one bg_writer_check after a run is enough. */
typedef struct bg_writer {
    uint8_t *data;
    size_t size, capacity;
    bool is_checked, has_failed;
} bg_writer;
#define BG_CHECKED_WRITER ((bg_writer){.is_checked = true})

/* Makes sure that `more` bytes can be appended. Both fail with BARGE_NO_SPACE. */
barge_status bg_writer_reserve(bg_writer *writer, size_t more, barge_error *err);
barge_status bg_writer_check(const bg_writer *writer, barge_error *err);

/* Appends `size` bytes for the caller to fill. The pointer lasts until the next append. It is NULL
 * only if a checked writer has failed. */
uint8_t *bg_put_space(bg_writer *writer, size_t size);
void bg_put_raw(bg_writer *writer, const void *bytes, size_t size);
void bg_put_u8(bg_writer *writer, uint8_t value);
void bg_put_u32(bg_writer *writer, uint32_t value);
void bg_put_u64(bg_writer *writer, uint64_t value);
/* A 32-bit length, then the bytes. */
void bg_put_bytes(bg_writer *writer, bg_bytes bytes);
/* As bytes, with the NUL, so that a reader can use the text in place. NULL is written as "". */
void bg_put_text(bg_writer *writer, const char *text);
void bg_writer_free(bg_writer *writer);

static inline bg_bytes bg_written(const bg_writer *writer)
{
    return bg_bytes_at(writer->data, writer->size);
}

/* Borrows its bytes, as does all that it returns. A read past the end, or of malformed text, sets
 * `failed` for good and gives zero or "", so one check after a run of reads is enough. */
typedef struct bg_reader {
    const uint8_t *at;
    size_t left;
    bool failed;
} bg_reader;

static inline bg_reader bg_read(bg_bytes bytes)
{
    return (bg_reader){.at = bytes.data, .left = bytes.size};
}

bg_bytes bg_get_raw(bg_reader *reader, size_t size);
/* Copies `size` bytes out, or zeros. */
void bg_get_into(bg_reader *reader, void *out, size_t size);
uint8_t bg_get_u8(bg_reader *reader);
uint32_t bg_get_u32(bg_reader *reader);
uint64_t bg_get_u64(bg_reader *reader);
bg_bytes bg_get_bytes(bg_reader *reader);
const char *bg_get_text(bg_reader *reader);
/* A 32-bit count of items, each of at least `item_size` bytes, which the rest can hold. */
uint32_t bg_get_count(bg_reader *reader, size_t item_size);

#endif
