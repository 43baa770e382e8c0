/* Making one dictionary of those that a field's chunks have. They are packed end to end and brought
 * to the host, where their values are compared. The first dictionary stays as it is, and new values
 * follow it in the order in which they appear. */
#include "pack/planner.h"

#include "base/checked.h"
#include "base/checksum.h"
#include "base/memory.h"
#include "kernels/pack_items.h"
#include "pack/table.h"
#include "table/format.h"

#include <barge/arrow_abi.h>

/* Reads values for comparing. It trusts the offsets of its table, which the pack engine has made.
 */
typedef struct value_reader {
    const barge_table *table;
    bg_writer key;
    /* The steps left. Lists may share their items, so a small table can hold vast values. */
    uint64_t budget;
    const char *failure; /* NULL, or why a key could not be made */
} value_reader;

static const uint8_t *buffer_of(const barge_table *table, uint32_t field, uint32_t slot)
{
    const uint8_t *data = bg_column_buffer(table, field, slot);
    return data ? data : (const uint8_t *)"";
}

static bool bit_of(const barge_table *table, uint32_t field, uint32_t slot, uint64_t row)
{
    return buffer_of(table, field, slot)[row / 8] >> row % 8 & 1;
}

static uint64_t integer_of(const barge_table *table, uint32_t field, uint32_t slot, uint64_t row)
{
    uint64_t width = table->manifest.schema.fields[field].width;
    return bg_read_unsigned(buffer_of(table, field, slot), row, (uint32_t)width);
}

static bool is_null(const barge_table *table, uint32_t field, uint64_t row)
{
    return table->manifest.nodes[field].null_count &&
           (table->manifest.schema.fields[field].layout == BG_LAYOUT_NULL ||
            !bit_of(table, field, 0, row));
}

/* For the layouts that have no children. */
static bg_bytes flat_value(const barge_table *table, uint32_t field, uint64_t row)
{
    const bg_field *record = &table->manifest.schema.fields[field];
    if (record->layout == BG_LAYOUT_BITS)
        return bg_bytes_at(bit_of(table, field, 1, row) ? "1" : "0", 1);
    const uint8_t *item = buffer_of(table, field, 1) + row * record->width;
    if (record->layout == BG_LAYOUT_FIXED)
        return bg_bytes_at(item, record->width);
    if (record->layout == BG_LAYOUT_BYTES) {
        uint64_t start = integer_of(table, field, 1, row),
                 end = integer_of(table, field, 1, row + 1);
        return bg_bytes_at(buffer_of(table, field, 2) + start, end - bg_min(start, end));
    }
    const uint32_t *view = (const uint32_t *)item;
    if (view[0] <= BG_VIEW_INLINE)
        return bg_bytes_at(item + 4, view[0]);
    return bg_bytes_at(buffer_of(table, field, 2 + view[2]) + view[3], view[0]);
}

static bool spend(value_reader *reader, uint64_t steps)
{
    if (steps > reader->budget)
        reader->failure = "they are too large to compare";
    else
        reader->budget -= steps;
    return !reader->failure;
}

static void put_value(value_reader *reader, uint32_t field, uint64_t row);

static void put_items(value_reader *reader, uint32_t field, uint64_t first, uint64_t count)
{
    bg_put_u64(&reader->key, count);
    for (uint64_t i = 0; i < count && !reader->failure; i++)
        put_value(reader, field + 1, first + i);
}

static void put_member(value_reader *reader, uint32_t field, uint64_t row)
{
    const bg_schema *schema = &reader->table->manifest.schema;
    uint8_t child_of_id[BG_UNION_IDS], id = buffer_of(reader->table, field, 1)[row];
    bg_format_union_children(bg_field_format(schema, field), child_of_id);
    if (id >= BG_UNION_IDS || child_of_id[id] == BG_NO_CHILD) {
        reader->failure = "a type id is not one of the union's";
        return;
    }
    uint32_t child = field + 1;
    for (int skip = child_of_id[id]; skip; skip--)
        child = schema->fields[child].end;
    if (schema->fields[field].layout == BG_LAYOUT_DENSE_UNION)
        row = bg_read_unsigned(buffer_of(reader->table, field, 2), row, 4);
    bg_put_u8(&reader->key, id);
    put_value(reader, child, row);
}

static void put_value(value_reader *reader, uint32_t field, uint64_t row)
{
    const barge_table *table = reader->table;
    const bg_field *record = &table->manifest.schema.fields[field];
    if (row >= table->manifest.nodes[field].length)
        reader->failure = "an index is out of range";
    if (!spend(reader, 16))
        return;
    bg_put_u8(&reader->key, is_null(table, field, row));
    if (is_null(table, field, row))
        return;
    switch (record->layout) {
    case BG_LAYOUT_LIST:
    case BG_LAYOUT_LIST_VIEW: {
        uint64_t first = integer_of(table, field, 1, row);
        put_items(reader, field, first,
                  record->layout == BG_LAYOUT_LIST ? integer_of(table, field, 1, row + 1) - first
                                                   : integer_of(table, field, 2, row));
        break;
    }
    case BG_LAYOUT_FIXED_LIST:
        put_items(reader, field, row * record->width, record->width);
        break;
    case BG_LAYOUT_STRUCT:
        BG_EACH_CHILD (child, &table->manifest.schema, field)
            put_value(reader, child, row);
        break;
    case BG_LAYOUT_SPARSE_UNION:
    case BG_LAYOUT_DENSE_UNION:
        put_member(reader, field, row);
        break;
    case BG_LAYOUT_RUN_END: {
        bg_piece ends = {.from = buffer_of(table, field + 1, 1),
                         .to = table->manifest.nodes[field + 1].length,
                         .from_width = (uint8_t)record[1].width};
        put_value(reader, field + 2, bg_run_of(&ends, row));
        break;
    }
    case BG_LAYOUT_DICTIONARY:
        put_value(reader, field + 1, integer_of(table, field, 1, row));
        break;
    default: {
        bg_bytes value = flat_value(table, field, row);
        bg_put_u64(&reader->key, value.size);
        if (spend(reader, value.size))
            bg_put_raw(&reader->key, value.data, value.size);
    }
    }
}

/* Bytes that are the same for equal values of the table's first column, and only for those. A null
 * has a NULL key. They last until the next call. */
static bg_bytes value_key(value_reader *reader, uint64_t row)
{
    const barge_table *table = reader->table;
    if (is_null(table, 1, row))
        return (bg_bytes){0};
    if (table->manifest.schema.fields[1].layout < BG_LAYOUT_LIST)
        return flat_value(table, 1, row);
    reader->key.size = 0;
    reader->budget = 256 * BG_MIB;
    put_value(reader, 1, row);
    return bg_written(&reader->key);
}

typedef struct slot {
    uint32_t hash;
    uint32_t row_after; /* one more than the row that has the value; 0 in an empty slot */
    uint32_t index; /* in the merged dictionary */
} slot;

typedef struct merge {
    bg_plan *plan;
    uint32_t field;
    barge_error *err;
    bg_source dictionaries; /* a chunk for each */
    barge_table *joined; /* those, on the host */
    value_reader reader, other_reader;
    slot *slots;
    size_t num_slots, num_filled;
    uint64_t first_size, size; /* of the first dictionary, and of the merged one */
    bg_source kept; /* the rows of `joined` that make the merged dictionary */
    uint64_t kept_start, kept_stop; /* more of them, still to be added */
    bool any_moved, order_lost;
} merge;

/* Whether two chunks' dictionaries are the same memory. */
static bool share_values(const bg_plan *plan, uint32_t field, const bg_span *a, const bg_span *b)
{
    for (uint32_t i = 1; i < plan->schema.fields[field].end - field; i++)
        if (!bg_is_same_array(a->source, a->array + i, b->source, b->array + i))
            return false;
    return true;
}

static barge_status join_dictionaries(merge *m)
{
    BG_TRY(bg_source_open_columns(&m->dictionaries, &m->plan->schema, &(uint32_t){m->field + 1}, 1,
                                  m->err));
    const bg_span *previous = NULL;
    BG_EACH_SPAN (span, m->plan, m->field) {
        if (!span->array)
            continue;
        if (!previous || !share_values(m->plan, m->field, previous, span))
            BG_TRY(bg_source_add_column_rows(&m->dictionaries, span->source, span->array + 1, 0,
                                             span->count, m->err));
        previous = span;
    }
    BG_TRY(bg_table_pack(&m->dictionaries, bg_host(), &m->joined, m->err));
    if (barge_table_num_rows(m->joined) >= UINT32_MAX)
        return bg_fail(m->err, BARGE_INVALID_INPUT, "they have more than 2^32 values");
    m->reader = m->other_reader = (value_reader){.table = m->joined, .key = BG_CHECKED_WRITER};
    m->first_size = m->size = m->kept_stop = m->dictionaries.arrays->length;
    return BARGE_OK;
}

static bool row_has(merge *m, uint64_t row, bg_bytes key)
{
    bg_bytes other = value_key(&m->other_reader, row);
    return !key.data == !other.data && bg_bytes_equal(key, other);
}

static barge_status grow_slots(merge *m)
{
    size_t count = m->num_slots ? m->num_slots * 4 : 256;
    slot *slots = bg_try_alloc(count, sizeof *slots, m->err);
    if (!slots)
        return BARGE_NO_SPACE;
    for (size_t i = 0; i < m->num_slots; i++) {
        if (!m->slots[i].row_after)
            continue;
        size_t at = m->slots[i].hash & (count - 1);
        while (slots[at].row_after)
            at = (at + 1) & (count - 1);
        slots[at] = m->slots[i];
    }
    free(m->slots);
    m->slots = slots;
    m->num_slots = count;
    return BARGE_OK;
}

/* Finds the index that a row's value has. A new value gets the one that `*index` comes with. */
static barge_status intern(merge *m, uint64_t row, uint32_t *index)
{
    if (m->num_filled >= m->num_slots / 2)
        BG_TRY(grow_slots(m));
    bg_bytes key = value_key(&m->reader, row);
    uint32_t hash = key.data ? (uint32_t)bg_checksum(key.data, key.size) : 0;
    size_t at = hash & (m->num_slots - 1);
    for (; m->slots[at].row_after; at = (at + 1) & (m->num_slots - 1))
        if (m->slots[at].hash == hash && row_has(m, m->slots[at].row_after - 1, key)) {
            *index = m->slots[at].index;
            return BARGE_OK;
        }
    m->slots[at] = (slot){.hash = hash, .row_after = (uint32_t)row + 1, .index = *index};
    m->num_filled++;
    return BARGE_OK;
}

static barge_status flush_kept(merge *m)
{
    return bg_source_add_packed(&m->kept, &m->joined->manifest, m->joined->storage.data,
                                m->kept_start, m->kept_stop, m->err);
}

static barge_status look_up(merge *m, uint64_t row, uint32_t *index)
{
    /* The first dictionary is hashed only now, since equal dictionaries need no lookup at all. */
    for (uint32_t i = m->slots ? (uint32_t)m->first_size : 0; i < m->first_size; i++)
        BG_TRY(intern(m, i, &(uint32_t){i}));
    *index = (uint32_t)m->size;
    BG_TRY(intern(m, row, index));
    if (*index != m->size)
        return BARGE_OK;
    if (row != m->kept_stop) {
        BG_TRY(flush_kept(m));
        m->kept_start = row;
    }
    m->kept_stop = row + 1;
    m->size++;
    return BARGE_OK;
}

/* Makes the map of a span whose dictionary starts at `first` of the joined ones. */
static barge_status map_values(merge *m, bg_span *span, uint64_t first)
{
    bg_program *program = &m->plan->program;
    BG_TRY(bg_program_add_table(program, span->count, sizeof(uint32_t), &span->table, m->err));
    uint32_t *map = (uint32_t *)(program->tables + span->table);
    for (uint32_t i = 0; i < span->count; i++) {
        map[i] = i;
        if (i >= m->first_size || (first && !row_has(m, i, value_key(&m->reader, first + i))))
            BG_TRY(look_up(m, first + i, &map[i]));
        BG_TRY(bg_writer_check(&m->reader.key, m->err));
        BG_TRY(bg_writer_check(&m->other_reader.key, m->err));
        const char *failure = m->reader.failure ? m->reader.failure : m->other_reader.failure;
        if (failure)
            return bg_fail(m->err, BARGE_INVALID_INPUT, "%s", failure);
        m->any_moved |= map[i] != i;
        m->order_lost |= i && map[i] < map[i - 1];
    }
    m->any_moved |= span->count != m->first_size;
    return BARGE_OK;
}

static barge_status map_spans(merge *m)
{
    const bg_span *previous = NULL;
    uint64_t first = 0;
    BG_EACH_SPAN (span, m->plan, m->field) {
        if (!span->array)
            continue;
        if (previous && share_values(m->plan, m->field, previous, span)) {
            span->table = previous->table;
        } else {
            BG_TRY(map_values(m, span, first));
            first += span->count;
        }
        previous = span;
    }
    return BARGE_OK;
}

/* Packs the merged values on the plan's device, and makes them the field's only child span. */
static barge_status adopt_values(merge *m)
{
    bg_plan *plan = m->plan;
    BG_TRY(flush_kept(m));
    BG_TRY(bg_repack(plan, m->field + 1, &m->kept, bg_spans_of(plan, m->field + 1), m->err));
    if (m->order_lost && plan->schema.fields[m->field].flags & ARROW_FLAG_DICTIONARY_ORDERED) {
        BG_TRY(bg_plan_allow_changes(plan, m->err));
        plan->changed[m->field].flags &= ~ARROW_FLAG_DICTIONARY_ORDERED;
    }
    BG_EACH_SPAN (span, plan, m->field)
        span->is_mapped = true;
    return BARGE_OK;
}

static barge_status merge_values(bg_plan *plan, uint32_t field, barge_error *err)
{
    merge m = {.plan = plan, .field = field, .err = err};
    m.dictionaries.device = plan->source->device;
    m.kept.device = bg_host();
    size_t words_before = plan->program.num_words;
    barge_status status = join_dictionaries(&m);
    if (status == BARGE_OK)
        status = map_spans(&m);
    if (status == BARGE_OK && m.any_moved)
        status = adopt_values(&m);
    else
        plan->program.num_words = words_before;
    bg_source_free(&m.kept);
    free(m.slots);
    bg_writer_free(&m.reader.key);
    bg_writer_free(&m.other_reader.key);
    barge_table_release(m.joined);
    bg_source_free(&m.dictionaries);
    if (status != BARGE_OK)
        return bg_explain(err, status, "column %s: merging its dictionaries",
                          bg_field_path(&plan->schema, field).text);
    return BARGE_OK;
}

barge_status bg_plan_dictionary(bg_plan *plan, uint32_t field, barge_error *err)
{
    const bg_span *first = NULL;
    bool differ = false;
    BG_EACH_SPAN (span, plan, field) {
        if (!span->array)
            continue;
        span->count = span->array[1].length;
        differ = differ || (first && !share_values(plan, field, first, span));
        first = first ? first : span;
    }
    if (first)
        *bg_spans_of(plan, field + 1) =
            bg_span_over(first->source, first->array + 1, 0, first->count);
    return differ ? merge_values(plan, field, err) : BARGE_OK;
}
