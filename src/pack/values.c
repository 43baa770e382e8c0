#include "pack/values.h"

#include "base/checked.h"
#include "base/checksum.h"
#include "kernels/pack_items.h"
#include "table/format.h"

typedef struct bg_value_slot {
    uint32_t hash;
    uint32_t row_after; /* one more than the row that has the value; 0 in an empty slot */
    uint32_t index;
} bg_value_slot;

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

static bool spend(bg_value_reader *reader, uint64_t steps)
{
    if (steps > reader->budget)
        reader->failure = "they are too large to compare";
    else
        reader->budget -= steps;
    return !reader->failure;
}

static void put_value(bg_value_reader *reader, uint32_t field, uint64_t row);

static void put_items(bg_value_reader *reader, uint32_t field, uint64_t first, uint64_t count)
{
    bg_put_u64(&reader->key, count);
    for (uint64_t i = 0; i < count && !reader->failure; i++)
        put_value(reader, field + 1, first + i);
}

static void put_member(bg_value_reader *reader, uint32_t field, uint64_t row)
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

static void put_value(bg_value_reader *reader, uint32_t field, uint64_t row)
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

/* Bytes that are the same for equal values, and only for those. A null has a NULL key. They last
 * until the next call. */
static bg_bytes value_key(bg_value_reader *reader, uint32_t field, uint64_t row)
{
    const barge_table *table = reader->table;
    reader->row = row;
    if (!table)
        return bg_bytes_at(&reader->row, sizeof reader->row);
    if (is_null(table, field, row))
        return (bg_bytes){0};
    if (table->manifest.schema.fields[field].layout < BG_LAYOUT_LIST)
        return flat_value(table, field, row);
    reader->key.size = 0;
    reader->budget = 256 * BG_MIB;
    put_value(reader, field, row);
    return bg_written(&reader->key);
}

bg_value_set bg_value_set_of(const barge_table *table, uint32_t field)
{
    bg_value_reader reader = {.table = table, .key = BG_CHECKED_WRITER};
    return (bg_value_set){.field = field, .reader = reader, .other_reader = reader};
}

void bg_value_set_free(bg_value_set *set)
{
    free(set->slots);
    bg_writer_free(&set->reader.key);
    bg_writer_free(&set->other_reader.key);
}

static bool row_has(bg_value_set *set, uint64_t row, bg_bytes key)
{
    bg_bytes other = value_key(&set->other_reader, set->field, row);
    return !key.data == !other.data && bg_bytes_equal(key, other);
}

static size_t first_slot(uint32_t hash, size_t num_slots)
{
    return (size_t)((unsigned __int128)hash * num_slots >> 32);
}

static size_t next_slot(size_t at, size_t num_slots)
{
    return at + 1 < num_slots ? at + 1 : 0;
}

/* A quarter of the slots stay empty. */
static size_t capacity_of(const bg_value_set *set)
{
    return set->num_slots / 4 * 3;
}

barge_status bg_value_set_reserve(bg_value_set *set, size_t count, barge_error *err)
{
    if (count <= capacity_of(set))
        return BARGE_OK;
    size_t num_slots = (count / 3 + 1) * 4;
    bg_value_slot *slots = bg_try_alloc(num_slots, sizeof *slots, err);
    if (!slots)
        return BARGE_NO_SPACE;
    for (size_t i = 0; i < set->num_slots; i++) {
        if (!set->slots[i].row_after)
            continue;
        size_t at = first_slot(set->slots[i].hash, num_slots);
        while (slots[at].row_after)
            at = next_slot(at, num_slots);
        slots[at] = set->slots[i];
    }
    free(set->slots);
    set->slots = slots;
    set->num_slots = num_slots;
    return BARGE_OK;
}

barge_status bg_value_set_add(bg_value_set *set, uint64_t row, uint32_t *index, barge_error *err)
{
    if (set->count == capacity_of(set))
        BG_TRY(bg_value_set_reserve(set, bg_max(2 * set->count, 128), err));
    bg_bytes key = value_key(&set->reader, set->field, row);
    uint32_t hash = key.data ? (uint32_t)bg_checksum(key.data, key.size) : 0;
    size_t at = first_slot(hash, set->num_slots);
    for (; set->slots[at].row_after; at = next_slot(at, set->num_slots))
        if (set->slots[at].hash == hash && row_has(set, set->slots[at].row_after - 1, key)) {
            *index = set->slots[at].index;
            return BARGE_OK;
        }
    set->slots[at] = (bg_value_slot){.hash = hash, .row_after = (uint32_t)row + 1, .index = *index};
    set->count++;
    return BARGE_OK;
}

bool bg_values_are_equal(bg_value_set *set, uint64_t a, uint64_t b)
{
    return row_has(set, a, value_key(&set->reader, set->field, b));
}

barge_status bg_value_set_check(const bg_value_set *set, barge_error *err)
{
    BG_TRY(bg_writer_check(&set->reader.key, err));
    BG_TRY(bg_writer_check(&set->other_reader.key, err));
    const char *failure = set->reader.failure ? set->reader.failure : set->other_reader.failure;
    return failure ? bg_fail(err, BARGE_INVALID_INPUT, "%s", failure) : BARGE_OK;
}
