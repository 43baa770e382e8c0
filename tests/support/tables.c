/* Building tables by hand, and moving them to a device. */
#include "tests/support/tables.h"

#include "base/checked.h"
#include "base/map.h"
#include "base/memory.h"
#include "tests/support/devices.h"

static const char *parse_fields(bg_schema_builder *builder, const char *at)
{
    while (*at && *at != ')' && *at != '}') {
        size_t size = strcspn(at, " (){}");
        char *word = bg_duplicate(at, size), *equals = strchr(word, '=');
        at += size;
        if (equals)
            *equals = '\0';
        bg_field_spec spec = {equals ? word : "", equals ? equals + 1 : word, .flags = 2,
                              .is_dictionary = *at == '{'};
        assert_ok(bg_schema_open_field(builder, &spec, &err));
        free(word);
        if (*at == '(' || *at == '{')
            at = parse_fields(builder, at + 1) + 1;
        assert_ok(bg_schema_close_field(builder, &err));
        at += *at == ' ';
    }
    return at;
}

test_table test_table_with(const char *schema)
{
    test_table table = {{bg_host()}};
    assert_ok(bg_schema_open_field(&table.source.fields, &(bg_field_spec){.format = "+s"}, &err));
    parse_fields(&table.source.fields, schema);
    assert_ok(bg_schema_close_field(&table.source.fields, &err));
    return table;
}

void test_table_add(test_table *table, bg_array array, const bg_buffer *buffers)
{
    assert_ok(bg_source_add_array(&table->source, &array, buffers, NULL, &err));
    bg_buffer *added = table->source.buffers + table->source.num_buffers;
    for (uint32_t i = 0; i < array.num_buffers; i++) {
        if (!(--added)->data)
            continue;
        void *copy = memcpy(bg_alloc(added->size, 1), added->data, added->size);
        bg_put_raw(&table->blocks, &copy, sizeof copy);
        added->data = copy;
    }
}

test_table test_table_on(const test_table *host, bg_device *device)
{
    test_table table = {0};
    assert_ok(bg_source_select(&host->source, NULL, &table.source, &err));
    table.source.device = device;
    bg_source *source = &table.source;
    uint64_t size = 64;
    for (size_t i = 0; i < source->num_buffers; i++)
        size += bg_aligned(source->buffers[i].size, 16) + 16;
    uint8_t *image = memset(bg_alloc(size, 1), 0xee, size);
    uint8_t *there = test_device_alloc(device, size);
    bg_map moved = {0};
    uint64_t at = 0;
    for (bg_buffer *buffer = source->buffers, *end = buffer ? buffer + source->num_buffers : NULL;
         buffer != end; buffer++) {
        uint8_t *copy = bg_map_get(&moved, BG_KEY(*buffer));
        if (buffer->data && !copy) {
            uint64_t skew = (uintptr_t)buffer->data % 16;
            memcpy(image + at + skew, buffer->data, buffer->size);
            bg_map_put(&moved, BG_KEY(*buffer), copy = there + at + skew);
            at += bg_aligned(buffer->size, 16) + 16;
        }
        buffer->data = copy;
    }
    assert_ok(bg_copy(device, there, bg_host(), image, size, &err));
    bg_map_clear(&moved, NULL);
    free(image);
    /* The pool's memory is told from the heap's by the NULL before it. */
    bg_put_raw(&table.blocks, (void *[]){NULL, there}, 2 * sizeof there);
    return table;
}

void test_table_free(test_table *table)
{
    void **blocks = (void **)table->blocks.data;
    for (size_t i = 0; i < table->blocks.size / sizeof *blocks; i++)
        if (blocks[i])
            free(blocks[i]);
        else
            bg_pool_free(table->source.device, blocks[++i]);
    bg_writer_free(&table->blocks);
    bg_source_free(&table->source);
}
