#include "base/bytes.h"

#include "base/checked.h"
#include "base/memory.h"

/* There is always space for a NUL after the content. */
static size_t capacity_for(const bg_writer *writer, size_t more)
{
    return bg_max(bg_max(writer->size + more + 1, 2 * writer->capacity), 256);
}

barge_status bg_writer_reserve(bg_writer *writer, size_t more, barge_error *err)
{
    if (writer->size + more < writer->capacity)
        return BARGE_OK;
    return bg_reserve(&writer->data, &writer->capacity, capacity_for(writer, more), 1, err);
}

barge_status bg_writer_check(const bg_writer *writer, barge_error *err)
{
    if (!writer->has_failed)
        return BARGE_OK;
    return bg_fail(err, BARGE_NO_SPACE, "no memory to add to a buffer of %zu bytes", writer->size);
}

uint8_t *bg_put_space(bg_writer *writer, size_t size)
{
    if (writer->is_checked) {
        writer->has_failed =
            writer->has_failed || bg_writer_reserve(writer, size, NULL) != BARGE_OK;
        if (writer->has_failed)
            return NULL;
    } else if (writer->size + size >= writer->capacity) {
        writer->capacity = capacity_for(writer, size);
        writer->data = bg_resize(writer->data, writer->capacity);
    }
    writer->size += size;
    return writer->data + writer->size - size;
}

void bg_put_raw(bg_writer *writer, const void *bytes, size_t size)
{
    uint8_t *space = size ? bg_put_space(writer, size) : NULL;
    if (space)
        memcpy(space, bytes, size);
}

#define DEFINE_INTEGER(bits) \
    void bg_put_u##bits(bg_writer *writer, uint##bits##_t value) \
    { \
        bg_put_raw(writer, &value, sizeof value); \
    } \
    uint##bits##_t bg_get_u##bits(bg_reader *reader) \
    { \
        uint##bits##_t value; \
        bg_get_into(reader, &value, sizeof value); \
        return value; \
    }
DEFINE_INTEGER(8)
DEFINE_INTEGER(32)
DEFINE_INTEGER(64)

void bg_put_bytes(bg_writer *writer, bg_bytes bytes)
{
    BG_ASSERT(bytes.size <= UINT32_MAX);
    bg_put_u32(writer, (uint32_t)bytes.size);
    bg_put_raw(writer, bytes.data, bytes.size);
}

void bg_put_text(bg_writer *writer, const char *text)
{
    bg_bytes bytes = bg_text_bytes(text ? text : "");
    bytes.size++;
    bg_put_bytes(writer, bytes);
}

void bg_writer_free(bg_writer *writer)
{
    free(writer->data);
    *writer = (bg_writer){.is_checked = writer->is_checked};
}

bg_bytes bg_get_raw(bg_reader *reader, size_t size)
{
    reader->failed |= size > reader->left;
    if (reader->failed || size == 0)
        return bg_bytes_at("", 0);
    reader->at += size;
    reader->left -= size;
    return bg_bytes_at(reader->at - size, size);
}

void bg_get_into(bg_reader *reader, void *out, size_t size)
{
    bg_bytes bytes = bg_get_raw(reader, size);
    if (reader->failed)
        memset(out, 0, size);
    else
        memcpy(out, bytes.data, size);
}

bg_bytes bg_get_bytes(bg_reader *reader)
{
    return bg_get_raw(reader, bg_get_u32(reader));
}

const char *bg_get_text(bg_reader *reader)
{
    bg_bytes bytes = bg_get_bytes(reader);
    if (bytes.size == 0 || memchr(bytes.data, 0, bytes.size) != bytes.data + bytes.size - 1)
        reader->failed = true;
    return reader->failed ? "" : (const char *)bytes.data;
}

uint32_t bg_get_count(bg_reader *reader, size_t item_size)
{
    uint32_t count = bg_get_u32(reader);
    reader->failed |= count > reader->left / item_size;
    return reader->failed ? 0 : count;
}

bg_bytes bg_duplicate_bytes(bg_bytes bytes)
{
    return (bg_bytes){.data = bg_duplicate(bytes.data, bytes.size), .size = bytes.size};
}
