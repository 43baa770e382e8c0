/* Random tables of every layout. */
#include "tests/support/tables.h"

#include "base/checked.h"
#include "base/memory.h"
#include "table/format.h"
#include "tests/support/check.h"

#include <stdio.h>

#define MAX_BUFFERS 5

typedef struct generator {
    test_table table;
    test_shape shape;
    bg_schema schema;
    uint64_t seed;
} generator;

/* The array that is being made. `rows` counts those before its offset too. */
typedef struct draft {
    uint32_t field;
    const bg_field *of;
    bg_array array;
    uint64_t rows;
    bg_buffer buffers[MAX_BUFFERS];
    bool repeats;
} draft;

static uint64_t below(generator *g, uint64_t limit)
{
    return limit ? test_random(&g->seed) % limit : 0;
}

static void add_type(generator *g, const char *name, uint32_t depth);

static void open_field(generator *g, const char *name, const char *format, bool is_dictionary)
{
    bg_field_spec spec = {name, format, .flags = 2, .is_dictionary = is_dictionary};
    assert_ok(bg_schema_open_field(&g->table.source.fields, &spec, &err));
}

static void close_field(generator *g)
{
    assert_ok(bg_schema_close_field(&g->table.source.fields, &err));
}

static void add_leaf(generator *g, const char *name, const char *format)
{
    open_field(g, name, format, false);
    close_field(g);
}

static void add_children(generator *g, bg_layout layout, const char *format, uint32_t depth)
{
    uint8_t child_of_id[BG_UNION_IDS];
    bool is_map = strcmp(format, "+m") == 0;
    int count = layout == BG_LAYOUT_STRUCT ? (int)below(g, 4) : layout >= BG_LAYOUT_LIST;
    if (layout == BG_LAYOUT_SPARSE_UNION || layout == BG_LAYOUT_DENSE_UNION)
        count = bg_format_union_children(format, child_of_id);
    if (layout == BG_LAYOUT_RUN_END)
        add_leaf(g, "run_ends",
                 g->shape.max_rows > 100 || below(g, 2) ? "i"
                 : below(g, 2)                          ? "s"
                                                        : "l");
    if (is_map) {
        open_field(g, "entries", "+s", false);
        add_leaf(g, "key", "u");
    }
    for (int i = 0; i < count; i++)
        add_type(g, (char[]){(char)('a' + i), 0}, depth + 1);
    if (is_map)
        close_field(g);
}

static void add_type(generator *g, const char *name, uint32_t depth)
{
    static const char *const formats[][12] = {
        {"n"},
        {"b"},
        {"c", "S", "i", "l", "f", "g", "tsu:UTC", "d:20,2", "d:50,2,256", "w:3", "tin"},
        {"u", "U", "z", "Z"},
        {"vu", "vz"},
        {"+l", "+L", "+m"},
        {"+vl", "+vL"},
        {"+w:0", "+w:1", "+w:3"},
        {"+s"},
        {"+us:0", "+us:5,2,127"},
        {"+ud:1,0", "+ud:9,3,4"},
        {"+r"},
        {"c", "C", "s", "S", "i", "I", "l", "L"},
    };
    bg_layout layout = below(g, depth < g->shape.max_depth ? BG_COUNT_OF(formats) : BG_LAYOUT_LIST);
    if (!(g->shape.layouts >> layout & 1))
        layout = BG_LAYOUT_FIXED;
    const char *format;
    do
        format = formats[layout][below(g, BG_COUNT_OF(*formats))];
    while (!format);
    open_field(g, name, format, layout == BG_LAYOUT_DICTIONARY);
    add_children(g, layout, format, depth);
    close_field(g);
}

/* Random bytes. An empty buffer may be absent. */
static uint8_t *add_buffer(generator *g, draft *d, uint32_t slot, uint64_t size)
{
    d->array.num_buffers = (uint32_t)bg_max(d->array.num_buffers, slot + 1);
    if (size == 0 && below(g, 2))
        return NULL;
    uint64_t skew = g->shape.is_aligned || below(g, 2) ? 0 : below(g, 16);
    uint8_t *block = bg_alloc(skew + size, 1);
    bg_put_raw(&g->table.blocks, &block, sizeof block);
    for (uint64_t i = 0; i < size; i++)
        block[skew + i] = (uint8_t)test_random(&g->seed);
    d->buffers[slot] = (bg_buffer){block + skew, size};
    return block + skew;
}

static void set_integer(uint8_t *items, uint64_t index, uint64_t width, uint64_t value)
{
    memcpy(items + index * width, &value, width);
}

static bool is_valid(const draft *d, uint64_t row)
{
    return !d->buffers[0].data || d->buffers[0].data[row / 8] >> row % 8 & 1;
}

static void add_validity(generator *g, draft *d, bool must_be_all_null)
{
    uint64_t kind = must_be_all_null ? 0 : below(g, 8);
    if (kind > 4 || d->rows == 0)
        return;
    uint8_t *bits = add_buffer(g, d, 0, (d->rows + 7) / 8);
    for (uint64_t i = 0; i < (d->rows + 7) / 8; i++)
        bits[i] = kind == 0 ? 0 : kind == 1 ? 0xff : bits[i] | (uint8_t)below(g, 256);
    for (uint64_t row = d->array.offset; row < d->rows; row++)
        d->array.null_count += !is_valid(d, row);
    if (below(g, 3) == 0)
        d->array.null_count = -1;
}

/* Valid UTF-8, whatever `size` is. */
static void fill_text(generator *g, const draft *d, uint8_t *text, uint64_t size)
{
    static const char *const wide[] = {"\xc3\xa9", "\xe5\xa4\xa9", "\xf0\x9f\x9a\xa2"};
    uint8_t letter = (uint8_t)('a' + below(g, 3));
    for (uint64_t at = 0; at < size;) {
        uint64_t width = d->repeats || below(g, 8) ? 1 : 2 + below(g, 3);
        if (width == 1 || width > size - at) {
            text[at++] = d->repeats ? letter : (uint8_t)('a' + below(g, 26));
        } else {
            memcpy(text + at, wide[width - 2], width);
            at += width;
        }
    }
}

static uint64_t text_size(generator *g, const draft *d)
{
    return d->repeats ? below(g, 4) * 7 : below(g, below(g, 30) ? 24 : 300);
}

/* Returns the last offset. */
static uint64_t add_offsets(generator *g, draft *d)
{
    if (d->rows == 0 && below(g, 2))
        return 0;
    uint8_t *offsets = add_buffer(g, d, 1, (d->rows + 1) * d->of->width);
    uint64_t end = below(g, 2) * below(g, 9);
    for (uint64_t row = 0; row <= d->rows; row++) {
        set_integer(offsets, row, d->of->width, end);
        if (row < d->rows)
            end += d->of->layout == BG_LAYOUT_LIST ? below(g, 4) : text_size(g, d);
    }
    return end;
}

static void add_strings(generator *g, draft *d)
{
    uint8_t *text = add_buffer(g, d, 2, add_offsets(g, d));
    for (uint64_t row = 0; text && row < d->rows; row++) {
        uint64_t start = 0, end = 0;
        memcpy(&start, d->buffers[1].data + row * d->of->width, d->of->width);
        memcpy(&end, d->buffers[1].data + (row + 1) * d->of->width, d->of->width);
        if (is_valid(d, row))
            fill_text(g, d, text + start, end - start);
    }
}

/* Null rows keep random bytes. In some arrays most views share their bytes. */
static void add_views(generator *g, draft *d)
{
    uint8_t *views = add_buffer(g, d, 1, d->rows * 16);
    bg_writer data[MAX_BUFFERS - 2] = {0};
    uint32_t count = 1 + (uint32_t)below(g, BG_COUNT_OF(data)), view[4] = {0};
    bool shares = below(g, 3) == 0;
    for (uint64_t row = 0; row < d->rows; row++) {
        if (!is_valid(d, row))
            continue;
        if (!shares || below(g, 5) == 0) {
            uint8_t text[300];
            uint32_t size = (uint32_t)text_size(g, d), buffer = (uint32_t)below(g, count);
            fill_text(g, d, text, size);
            memcpy(view, (uint32_t[4]){size}, sizeof view);
            memcpy(view + 1, text, bg_min(size, 12));
            if (size > 12) {
                view[2] = buffer;
                view[3] = (uint32_t)data[buffer].size;
                bg_put_raw(&data[buffer], text, size);
            }
        }
        memcpy(views + row * 16, view, 16);
    }
    for (uint32_t i = 0; i < count; i++) {
        uint8_t *bytes = add_buffer(g, d, 2 + i, data[i].size);
        if (data[i].size)
            memcpy(bytes, data[i].data, data[i].size);
        bg_writer_free(&data[i]);
    }
}

static void add_fixed(generator *g, draft *d)
{
    uint8_t *values = add_buffer(g, d, 1, d->rows * d->of->width);
    for (uint64_t row = 0; d->repeats && row < d->rows; row++)
        memset(values + row * d->of->width, (int)below(g, 20) * 13, d->of->width);
}

static void add_array(generator *g, uint32_t field, uint64_t length, bool repeats);

static void commit(generator *g, draft *d)
{
    assert_ok(bg_source_add_array(&g->table.source, &d->array, d->buffers, NULL, &err));
}

static void add_list_views(generator *g, draft *d)
{
    uint64_t items = below(g, 2 * d->rows + 3), width = d->of->width;
    uint8_t *offsets = add_buffer(g, d, 1, d->rows * width);
    uint8_t *sizes = add_buffer(g, d, 2, d->rows * width);
    for (uint64_t row = 0; row < d->rows; row++) {
        uint64_t start = below(g, items + 1);
        set_integer(offsets, row, width, start);
        set_integer(sizes, row, width, below(g, bg_min(items - start, 3) + 1));
    }
    commit(g, d);
    add_array(g, d->field + 1, items, d->repeats);
}

static void add_union(generator *g, draft *d)
{
    uint8_t child_of_id[BG_UNION_IDS];
    bg_format_union_children(bg_field_format(&g->schema, d->field), child_of_id);
    bool is_dense = d->of->layout == BG_LAYOUT_DENSE_UNION;
    uint8_t *ids = add_buffer(g, d, 1, d->rows);
    uint8_t *offsets = is_dense ? add_buffer(g, d, 2, d->rows * 4) : NULL;
    uint64_t counts[3] = {below(g, 3), 0, below(g, 3)};
    for (uint64_t row = 0; row < d->rows; row++) {
        int position = (int)below(g, d->of->num_children);
        ids[row] = bg_format_union_id(child_of_id, position);
        if (is_dense)
            set_integer(offsets, row, 4, counts[position]++);
    }
    commit(g, d);
    int position = 0;
    BG_EACH_CHILD (child, &g->schema, d->field)
        add_array(g, child, is_dense ? counts[position++] : d->rows, d->repeats);
}

static void add_runs(generator *g, draft *d)
{
    commit(g, d);
    bg_writer ends = {0};
    draft child = {d->field + 1, d->of + 1, {.offset = below(g, 3)}};
    for (uint64_t i = 0; i < child.array.offset; i++)
        bg_put_raw(&ends, &g->seed, child.of->width);
    for (uint64_t end = 0; end < d->rows || below(g, 3) == 0; child.array.length++) {
        end += 1 + below(g, 6);
        bg_put_raw(&ends, &end, child.of->width);
    }
    uint8_t *bytes = add_buffer(g, &child, 1, ends.size);
    if (ends.size)
        memcpy(bytes, ends.data, ends.size);
    bg_writer_free(&ends);
    commit(g, &child);
    add_array(g, d->field + 2, child.array.length, d->repeats);
}

/* Takes the previous chunk's dictionary, a new one, or one that only equals others. */
static void add_dictionary(generator *g, draft *d)
{
    bg_source *source = &g->table.source;
    size_t previous = source->num_arrays - g->schema.num_fields;
    uint64_t kind = below(g, source->num_arrays > g->schema.num_fields ? 4 : 2);
    uint64_t size = kind >= 2 ? source->arrays[previous + 1].length : kind ? 9 : below(g, 128);
    add_validity(g, d, size == 0);
    uint8_t *indices = add_buffer(g, d, 1, d->rows * d->of->width);
    for (uint64_t row = 0; row < d->rows; row++)
        if (is_valid(d, row))
            set_integer(indices, row, d->of->width, below(g, size));
    commit(g, d);
    if (kind < 2) {
        uint64_t seed = g->seed;
        g->seed = kind ? d->field : seed;
        add_array(g, d->field + 1, size, kind || below(g, 2));
        g->seed ^= seed;
        return;
    }
    for (uint32_t i = 1; i < d->of->end - d->field; i++) {
        draft same = {.array = source->arrays[previous + i]};
        memcpy(same.buffers, source->buffers + same.array.first_buffer,
               same.array.num_buffers * sizeof(bg_buffer));
        commit(g, &same);
    }
}

/* The root, a map's entries and its keys have no nulls. */
static bool may_have_nulls(const generator *g, uint32_t field)
{
    for (uint32_t back = 1; back <= 2 && back < field; back++)
        if (strcmp(bg_field_format(&g->schema, field - back), "+m") == 0)
            return false;
    return field && bg_layout_has_validity(g->schema.fields[field].layout);
}

static void add_array(generator *g, uint32_t field, uint64_t length, bool repeats)
{
    draft d = {field,
               &g->schema.fields[field],
               {length, below(g, 2) * below(g, 20)},
               .repeats = repeats || *bg_field_name(&g->schema, field) == 'k'};
    bg_layout layout = d.of->layout;
    d.array.num_buffers = bg_layout_buffers(layout);
    d.array.null_count = layout == BG_LAYOUT_NULL ? (int64_t)length : 0;
    d.rows = d.array.offset + length;
    if (layout != BG_LAYOUT_DICTIONARY && may_have_nulls(g, field))
        add_validity(g, &d, false);
    static void (*const adders[])(generator *, draft *) = {
        [BG_LAYOUT_FIXED] = add_fixed,        [BG_LAYOUT_BYTES] = add_strings,
        [BG_LAYOUT_VIEW] = add_views,         [BG_LAYOUT_LIST_VIEW] = add_list_views,
        [BG_LAYOUT_SPARSE_UNION] = add_union, [BG_LAYOUT_DENSE_UNION] = add_union,
        [BG_LAYOUT_RUN_END] = add_runs,       [BG_LAYOUT_DICTIONARY] = add_dictionary,
    };
    if (adders[layout])
        adders[layout](g, &d);
    if (adders[layout] && layout >= BG_LAYOUT_LIST)
        return;
    if (layout == BG_LAYOUT_BITS)
        add_buffer(g, &d, 1, (d.rows + 7) / 8);
    uint64_t items = layout == BG_LAYOUT_LIST         ? add_offsets(g, &d)
                     : layout == BG_LAYOUT_FIXED_LIST ? d.rows * d.of->width
                                                      : d.rows;
    commit(g, &d);
    BG_EACH_CHILD (child, &g->schema, field)
        add_array(g, child, items + below(g, 2), d.repeats);
}

static uint32_t or_default(uint32_t given, uint32_t fallback)
{
    return given ? given : fallback;
}

test_table test_table_random(uint64_t seed, test_shape shape)
{
    shape.max_depth = or_default(shape.max_depth, 3);
    shape.max_rows = or_default(shape.max_rows, 100);
    shape.layouts = or_default(shape.layouts, UINT32_MAX);
    generator g = {{{bg_host()}}, shape, .seed = seed};
    char name[16];
    open_field(&g, "", "+s", false);
    for (unsigned i = 0; shape.keys && shape.keys[i]; i++) {
        snprintf(name, sizeof name, "k%u", i);
        add_leaf(&g, name, shape.keys[i]);
    }
    for (unsigned i = 0, last = (unsigned)below(&g, or_default(shape.max_columns, 6)); i <= last;
         i++) {
        snprintf(name, sizeof name, "c%u", i);
        add_type(&g, name, 1);
    }
    close_field(&g);
    g.schema = bg_source_schema(&g.table.source);
    for (uint64_t left = 1 + below(&g, or_default(shape.max_chunks, 4)); left; left--)
        add_array(&g, 0, below(&g, below(&g, 5) ? shape.max_rows + 1 : bg_min(shape.max_rows, 3)),
                  false);
    return g.table;
}
