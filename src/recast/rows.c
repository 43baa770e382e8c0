/* Recasting rows of a packed table. A field that keeps its layout, and whose rows are a range, is
 * passed on. Any other is gathered through a list of row numbers, and shares what buffers it can.
 */
#include "recast/types.h"

#include "base/checked.h"
#include "interop/column.h"
#include "pack/values.h"

#include <barge/arrow_abi.h>
#include <inttypes.h>

typedef struct recasting {
    const barge_table *table;
    const bg_schema *given, *wanted;
    const bool *is_pruned;
    bg_recast *result;
    barge_table *on_host; /* a copy of a device's table, once its values have to be compared */
    barge_error *err;
} recasting;

/* Some rows of a given field, and the wanted field that they become. */
typedef struct portion {
    uint32_t field, target;
    const int64_t *rows; /* on the device, with -1 for a null; NULL for those from `first` on */
    uint64_t first, count;
} portion;

static uint64_t length_of(const recasting *r, uint32_t field)
{
    return r->table->manifest.nodes[field].length;
}

static portion all_of(const recasting *r, uint32_t field, uint32_t target)
{
    return (portion){.field = field, .target = target, .count = length_of(r, field)};
}

static bool is_whole(const recasting *r, portion part)
{
    return !part.rows && part.count == length_of(r, part.field);
}

static bool is_pruned(const recasting *r, uint32_t field)
{
    return r->is_pruned && r->is_pruned[field];
}

static bg_buffer given_buffer(const recasting *r, uint32_t field, uint32_t slot)
{
    return bg_extent_in(r->table->storage.data, bg_field_extent(&r->table->manifest, field, slot));
}

/* The block becomes the result's, or is freed. */
static barge_status keep(const recasting *r, bg_pooled *block)
{
    barge_status status = bg_writer_reserve(&r->result->blocks, sizeof(void *), r->err);
    if (status == BARGE_OK)
        bg_put_raw(&r->result->blocks, &block, sizeof(void *));
    else
        bg_pooled_free(block);
    return status;
}

static barge_status allocate(const recasting *r, uint64_t items, uint64_t width, bg_buffer *made)
{
    bg_pooled *block;
    BG_TRY(bg_pooled_create(r->table->storage.device, items, width, &block, r->err));
    *made = (bg_buffer){.data = block->data, .size = items * width};
    return keep(r, block);
}

/* Runs a step that writes `items` items of `width` bytes. */
static barge_status run_into(const recasting *r, uint32_t field, bg_conversion step, uint64_t items,
                             uint64_t width, bg_buffer *made)
{
    BG_TRY(allocate(r, items, width, made));
    step.to = (uint8_t *)made->data;
    return bg_column_convert(r->table, field, &step, r->err);
}

/* Runs a step that writes an item of `width` bytes for each row. */
static barge_status take(const recasting *r, portion part, bg_conversion step, uint64_t width,
                         bg_buffer *made)
{
    step.rows = part.rows;
    step.first = part.first;
    step.count = part.count;
    step.width = width;
    return run_into(r, part.field, step, part.count, width, made);
}

/* Runs a step that gives a row for each row. */
static barge_status follow(const recasting *r, portion *part, bg_conversion step)
{
    bg_buffer rows;
    BG_TRY(take(r, *part, step, sizeof(int64_t), &rows));
    part->rows = (const int64_t *)rows.data;
    part->first = 0;
    return BARGE_OK;
}

static barge_status list_valid_rows(const recasting *r, portion *part)
{
    return follow(r, part,
                  (bg_conversion){.step = BG_STEP_DROP_NULLS,
                                  .from = bg_column_validity(r->table, part->field)});
}

static barge_status drop_nulls(const recasting *r, portion *part)
{
    return bg_column_validity(r->table, part->field) ? list_valid_rows(r, part) : BARGE_OK;
}

static bg_integers int64s_at(const void *data)
{
    return (bg_integers){.data = data, .stride = 8, .width = 8, .is_signed = true};
}

/* The first `count` integers at the width of the wanted field. They fit. */
static barge_status resize(const recasting *r, portion part, bg_integers integers, uint64_t count,
                           bg_buffer *made)
{
    uint64_t width = r->wanted->fields[part.target].width;
    if (integers.width == width) {
        *made = (bg_buffer){.data = integers.data, .size = count * width};
        return BARGE_OK;
    }
    return take(r, (portion){.field = part.field, .count = count},
                (bg_conversion){.step = BG_STEP_TAKE_INTEGERS, .a = integers}, width, made);
}

/* Refuses `count` things that the integers of the wanted field cannot number. Indices start at 0,
 * and so reach one further than offsets and run ends. */
static barge_status check_fit(const recasting *r, portion part, uint64_t count, const char *things)
{
    const bg_field *record = &r->wanted->fields[part.target];
    bool is_indexed = record->layout == BG_LAYOUT_DICTIONARY,
         is_run = record->layout == BG_LAYOUT_RUN_END;
    uint64_t width = record->layout == BG_LAYOUT_DENSE_UNION ? 4 : record[is_run].width;
    bool is_signed = !bg_format_is_unsigned(bg_field_format(r->wanted, part.target));
    if (width == 8 || count < ((uint64_t)1 << (8 * width - is_signed)) + is_indexed)
        return BARGE_OK;
    return bg_fail_column(r->err, r->given, part.field,
                          "it has %" PRIu64 " %s, too many for the %" PRIu64 "-bit %s of %s", count,
                          things, 8 * width,
                          is_indexed ? "indices"
                          : is_run   ? "run ends"
                                     : "offsets",
                          bg_field_type_text(r->wanted, part.target).text);
}

/* Opens the wanted field and adds its array. It fills in the first of the buffers, the validity,
 * for which the nulls have been dropped from `part` unless that is whole. */
static barge_status open_array(const recasting *r, portion part, bg_buffer *buffers,
                               uint32_t num_buffers)
{
    bg_field_spec spec = bg_field_spec_of(r->wanted, part.target);
    if (is_pruned(r, part.field))
        spec.flags &= ~ARROW_FLAG_DICTIONARY_ORDERED;
    BG_TRY(bg_schema_open_field(&r->result->source.fields, &spec, r->err));
    buffers[0] = (bg_buffer){0};
    bool has_validity = bg_layout_has_validity(r->wanted->fields[part.target].layout);
    bg_conversion bits = {.step = BG_STEP_ROWS_TO_BITS,
                          .count = (part.count + 7) / 8,
                          .limit = part.count,
                          .rows = part.rows};
    if (has_validity && part.rows)
        BG_TRY(run_into(r, part.field, bits, bits.count, 1, &buffers[0]));
    else if (has_validity && bg_column_validity(r->table, part.field))
        buffers[0] = given_buffer(r, part.field, 0);
    bg_array array = {
        .length = part.count, .null_count = buffers->data ? -1 : 0, .num_buffers = num_buffers};
    return bg_source_add_array(&r->result->source, &array, buffers, NULL, r->err);
}

static barge_status add_field(recasting *r, portion part);

static barge_status add_values(const recasting *r, portion part)
{
    const bg_field *given = &r->given->fields[part.field];
    bool has_bits = given->layout == BG_LAYOUT_BITS;
    bg_conversion step = {.step = has_bits ? BG_STEP_TAKE_BITS : BG_STEP_TAKE_VALUES,
                          .from = bg_column_buffer(r->table, part.field, 1)};
    bg_buffer buffers[2];
    BG_TRY(take(r, part, step, has_bits ? 1 : given->width, &buffers[1]));
    bg_conversion bits = {.step = BG_STEP_BYTES_TO_BITS,
                          .count = (part.count + 7) / 8,
                          .limit = part.count,
                          .from = buffers[1].data};
    if (r->wanted->fields[part.target].layout == BG_LAYOUT_BITS)
        BG_TRY(run_into(r, part.field, bits, bits.count, 1, &buffers[1]));
    return open_array(r, part, buffers, 2);
}

/* Sums the sizes that a step gives into `count + 1` places, of which `*total` is the last. */
static barge_status lay_out(const recasting *r, portion part, bg_conversion *step, uint64_t *total)
{
    step->rows = part.rows;
    step->first = part.first;
    step->count = part.count;
    BG_SCOPED(bg_pooled_free_at) bg_pooled *places = NULL;
    BG_TRY(bg_column_offsets(r->table, part.field, *step, &places, total, r->err));
    step->places = (const int64_t *)places->data;
    return keep(r, BG_TAKE(places));
}

static barge_status add_bytes(const recasting *r, portion part)
{
    bg_conversion step = {.step = BG_STEP_STRING_SIZES};
    bg_column_strings(r->table, part.field, &step.strings);
    bg_integers offsets = step.strings.offsets;
    bg_buffer buffers[3];
    if (is_whole(r, part) && part.count && offsets.data) {
        buffers[2] = given_buffer(r, part.field, 2);
        BG_TRY(check_fit(r, part, buffers[2].size, "bytes"));
    } else {
        uint64_t size;
        BG_TRY(lay_out(r, part, &step, &size));
        BG_TRY(check_fit(r, part, size, "bytes"));
        step.step = BG_STEP_STRING_BYTES;
        BG_TRY(run_into(r, part.field, step, size, 1, &buffers[2]));
        offsets = int64s_at(step.places);
    }
    BG_TRY(resize(r, part, offsets, part.count + 1, &buffers[1]));
    return open_array(r, part, buffers, 3);
}

/* The views point at the given bytes. */
static barge_status add_views(const recasting *r, portion part)
{
    bool has_views = r->given->fields[part.field].layout == BG_LAYOUT_VIEW;
    bg_buffer bytes = has_views ? (bg_buffer){0} : given_buffer(r, part.field, 2);
    uint32_t count = has_views ? r->table->manifest.nodes[part.field].num_extents
                               : 2 + (uint32_t)((bytes.size + BG_VIEW_WINDOW - 1) / BG_VIEW_WINDOW);
    BG_SCOPED(bg_free_at) bg_buffer *buffers = bg_try_alloc(count, sizeof *buffers, r->err);
    if (!buffers)
        return BARGE_NO_SPACE;
    for (uint32_t slot = 2; slot < count; slot++) {
        uint64_t start = (slot - 2) * BG_VIEW_WINDOW;
        buffers[slot] = has_views
                            ? given_buffer(r, part.field, slot)
                            : (bg_buffer){.data = bytes.data + start, .size = bytes.size - start};
    }
    bg_conversion step = {.step = has_views ? BG_STEP_TAKE_VALUES : BG_STEP_MAKE_VIEWS,
                          .from = bg_column_buffer(r->table, part.field, 1)};
    bg_column_strings(r->table, part.field, &step.strings);
    BG_TRY(take(r, part, step, 16, &buffers[1]));
    return open_array(r, part, buffers, count);
}

static barge_status add_list(recasting *r, portion part)
{
    bool has_sizes = r->given->fields[part.field].layout == BG_LAYOUT_LIST_VIEW;
    bool needs_sizes = r->wanted->fields[part.target].layout == BG_LAYOUT_LIST_VIEW;
    portion items = all_of(r, part.field + 1, part.target + 1);
    bool keeps_items = is_whole(r, part) && part.count && (needs_sizes || !has_sizes);
    bg_conversion step = {.step = BG_STEP_LIST_SIZES,
                          .limit = items.count,
                          .a = bg_column_integers(r->table, part.field, 1)};
    if (has_sizes)
        step.b = bg_column_integers(r->table, part.field, 2);
    bg_buffer buffers[3], made;
    if (!keeps_items)
        BG_TRY(lay_out(r, part, &step, &items.count));
    BG_TRY(check_fit(r, part, items.count, "items"));
    if (needs_sizes) {
        BG_TRY(take(r, part, step, sizeof(int64_t), &made));
        BG_TRY(resize(r, part, int64s_at(made.data), part.count, &buffers[2]));
    }
    if (!keeps_items) {
        step.step = BG_STEP_LIST_ITEMS;
        BG_TRY(run_into(r, part.field, step, items.count, sizeof(int64_t), &made));
        items.rows = (const int64_t *)made.data;
    }
    BG_TRY(resize(r, part, keeps_items ? step.a : int64s_at(step.places), part.count + !needs_sizes,
                  &buffers[1]));
    BG_TRY(open_array(r, part, buffers, 2 + needs_sizes));
    return add_field(r, items);
}

static barge_status add_fixed_list_items(recasting *r, portion part)
{
    uint64_t width = r->given->fields[part.field].width;
    portion items = {
        .field = part.field + 1, .target = part.target + 1, .first = part.first * width};
    if (!bg_multiply(part.count, width, &items.count))
        return bg_fail_column(r->err, r->given, part.field, "it has more than 2^64 items");
    if (part.rows) {
        bg_conversion step = {
            .step = BG_STEP_FIXED_ITEMS, .count = items.count, .width = width, .rows = part.rows};
        bg_buffer rows;
        BG_TRY(run_into(r, part.field, step, items.count, sizeof(int64_t), &rows));
        items.rows = (const int64_t *)rows.data;
    }
    return add_field(r, items);
}

static barge_status add_struct_fields(recasting *r, portion part)
{
    portion child = part;
    child.target++;
    BG_EACH_CHILD (field, r->given, part.field) {
        child.field = field;
        BG_TRY(add_field(r, child));
        child.target = r->wanted->fields[child.target].end;
    }
    return BARGE_OK;
}

/* Each member gets an item for every row, which is null in the rows of the others. A row that is
 * null goes to the first member. */
static barge_status add_union(recasting *r, portion part)
{
    uint8_t child_of_id[BG_UNION_IDS];
    int position = 0,
        members = bg_format_union_children(bg_field_format(r->given, part.field), child_of_id);
    bool needs_offsets = r->wanted->fields[part.target].layout == BG_LAYOUT_DENSE_UNION;
    bg_conversion step = {.step = BG_STEP_TAKE_TYPE_IDS,
                          .from = bg_column_buffer(r->table, part.field, 1),
                          .type_id = members ? bg_format_union_id(child_of_id, 0) : 0};
    bg_buffer buffers[3];
    BG_TRY(take(r, part, step, 1, &buffers[1]));
    if (needs_offsets) {
        BG_TRY(check_fit(r, part, part.count, "rows"));
        BG_TRY(take(r, (portion){.field = part.field, .count = part.count},
                    (bg_conversion){.step = BG_STEP_NUMBER_ITEMS}, 4, &buffers[2]));
    }
    BG_TRY(open_array(r, part, buffers, 2 + needs_offsets));
    step.step = BG_STEP_MEMBER_ROWS;
    if (r->given->fields[part.field].layout == BG_LAYOUT_DENSE_UNION)
        step.a = (bg_integers){.data = bg_column_buffer(r->table, part.field, 2),
                               .stride = 4,
                               .width = 4,
                               .is_signed = true};
    uint32_t target = part.target + 1;
    BG_EACH_CHILD (child, r->given, part.field) {
        portion member = part;
        step.type_id = bg_format_union_id(child_of_id, position++);
        step.limit = length_of(r, child);
        BG_TRY(follow(r, &member, step));
        member.field = child;
        member.target = target;
        BG_TRY(add_field(r, member));
        target = r->wanted->fields[target].end;
    }
    return BARGE_OK;
}

/* Neither the given field nor the wanted one is encoded. */
static barge_status add_plain(recasting *r, portion part)
{
    portion valid = part;
    if (!is_whole(r, part))
        BG_TRY(drop_nulls(r, &valid));
    switch (r->wanted->fields[part.target].layout) {
    case BG_LAYOUT_BITS:
    case BG_LAYOUT_FIXED:
        return add_values(r, valid);
    case BG_LAYOUT_BYTES:
        return add_bytes(r, valid);
    case BG_LAYOUT_VIEW:
        return add_views(r, valid);
    case BG_LAYOUT_LIST:
    case BG_LAYOUT_LIST_VIEW:
        return add_list(r, valid);
    case BG_LAYOUT_FIXED_LIST:
        BG_TRY(open_array(r, valid, &(bg_buffer){0}, 1));
        return add_fixed_list_items(r, part);
    case BG_LAYOUT_STRUCT:
        BG_TRY(open_array(r, valid, &(bg_buffer){0}, 1));
        return add_struct_fields(r, part);
    default:
        return add_union(r, part);
    }
}

/* Turns rows of a dictionary or of runs into rows of their values. */
static barge_status decode(const recasting *r, portion *part)
{
    bool is_run = r->given->fields[part->field].layout == BG_LAYOUT_RUN_END;
    uint32_t values = bg_values_of(r->given, part->field);
    bg_conversion step = {.step = is_run ? BG_STEP_FIND_RUN : BG_STEP_LOOK_UP,
                          .limit = bg_min(length_of(r, part->field + 1), length_of(r, values)),
                          .a = bg_column_integers(r->table, part->field + is_run, 1)};
    BG_TRY(drop_nulls(r, part));
    BG_TRY(follow(r, part, step));
    part->field = values;
    return BARGE_OK;
}

/* A dictionary keeps all its values, in their order. Indices that keep their type are not looked
 * at, so the values may be absent. */
static barge_status add_dictionary(recasting *r, portion part)
{
    BG_TRY(drop_nulls(r, &part));
    bg_conversion step = {.step = BG_STEP_TAKE_VALUES,
                          .from = bg_column_buffer(r->table, part.field, 1),
                          .a = bg_column_integers(r->table, part.field, 1)};
    if (strcmp(bg_field_format(r->given, part.field), bg_field_format(r->wanted, part.target)) !=
        0) {
        portion checked = part;
        BG_TRY(check_fit(r, part, length_of(r, part.field + 1), "values in its dictionary"));
        BG_TRY(decode(r, &checked));
        step.step = BG_STEP_TAKE_INTEGERS;
    }
    bg_buffer buffers[2];
    BG_TRY(take(r, part, step, r->wanted->fields[part.target].width, &buffers[1]));
    BG_TRY(open_array(r, part, buffers, 2));
    return add_field(r, all_of(r, part.field + 1, part.target + 1));
}

static barge_status find_host_table(recasting *r, const barge_table **table)
{
    const bg_storage *theirs = &r->table->storage;
    *table = bg_is_host(theirs->device) ? r->table : r->on_host;
    if (*table)
        return BARGE_OK;
    bg_storage storage = {.device = bg_host(), .size = theirs->size};
    BG_TRY(bg_storage_alloc(&storage, r->err));
    barge_status status =
        bg_copy(bg_host(), storage.data, theirs->device, theirs->data, storage.size, r->err);
    if (status == BARGE_OK)
        status = bg_table_create(r->table->manifest.bytes, &storage, &r->on_host, r->err);
    if (status != BARGE_OK)
        bg_storage_release(&storage);
    *table = r->on_host;
    return status;
}

static barge_status upload(const recasting *r, const int64_t *numbers, uint64_t count,
                           const int64_t **copy)
{
    bg_buffer made;
    BG_TRY(allocate(r, count, sizeof *numbers, &made));
    *copy = (const int64_t *)made.data;
    return bg_copy(r->table->storage.device, (void *)made.data, bg_host(), numbers, made.size,
                   r->err);
}

/* Replaces each of the rows that is not null by the index of its value. `firsts` gets the first row
 * that has each value. */
static barge_status find_distinct(bg_value_set *values, int64_t *rows, uint64_t count,
                                  int64_t *firsts, barge_error *err)
{
    BG_EACH (row, rows, count) {
        if (*row < 0)
            continue;
        if (*row >= UINT32_MAX)
            return bg_fail(err, BARGE_INVALID_INPUT, "there are more than 2^32");
        uint32_t index = (uint32_t)values->count;
        firsts[index] = *row;
        BG_TRY(bg_value_set_add(values, (uint64_t)*row, &index, err));
        *row = index;
    }
    return bg_value_set_check(values, err);
}

/* Leaves `*part` a row for each distinct value, and gives each of its former rows an index. The
 * host compares the values in `table`, or with NULL the rows' numbers. */
static barge_status encode(const recasting *r, const barge_table *table, portion *part,
                           const int64_t **indices)
{
    BG_SCOPED(bg_pooled_free_at) bg_pooled *block = NULL;
    BG_TRY(bg_pooled_create(bg_host(), part->count, 2 * sizeof(int64_t), &block, r->err));
    int64_t *rows = (int64_t *)block->data, *firsts = rows + part->count;
    BG_TRY(bg_copy(bg_host(), rows, r->table->storage.device, part->rows,
                   part->count * sizeof *rows, r->err));
    BG_SCOPED(bg_value_set_free) bg_value_set values = bg_value_set_of(table, part->field);
    barge_status status = find_distinct(&values, rows, part->count, firsts, r->err);
    if (status != BARGE_OK)
        return bg_explain(r->err, status, "column %s: comparing its values",
                          bg_field_path(r->given, part->field).text);
    BG_TRY(upload(r, rows, part->count, indices));
    part->count = values.count;
    part->target++;
    return upload(r, firsts, values.count, &part->rows);
}

/* Of plain values, or of those in a dictionary that the rows use. */
static barge_status add_new_dictionary(recasting *r, portion part)
{
    const bg_field *wanted = &r->wanted->fields[part.target];
    const barge_table *table = NULL;
    portion values = part;
    if (r->given->fields[part.field].layout == BG_LAYOUT_DICTIONARY) {
        BG_TRY(decode(r, &values));
    } else {
        BG_TRY(find_host_table(r, &table));
        BG_TRY(list_valid_rows(r, &values));
    }
    BG_TRY(encode(r, table, &values, &part.rows));
    if (table && values.count && wanted->flags & ARROW_FLAG_DICTIONARY_ORDERED)
        return bg_fail_column(r->err, r->given, part.field,
                              "it is no dictionary, so its values have no order to give to an "
                              "ordered one");
    BG_TRY(check_fit(r, part, values.count, "distinct values"));
    bg_buffer buffers[2];
    BG_TRY(
        take(r, part, (bg_conversion){.step = BG_STEP_NUMBER_ITEMS}, wanted->width, &buffers[1]));
    BG_TRY(open_array(r, part, buffers, 2));
    return add_field(r, values);
}

/* Each row becomes a run, as it does when it is partitioned. */
static barge_status add_runs(recasting *r, portion part)
{
    portion ends = {
        .field = part.field, .target = part.target + 1, .first = 1, .count = part.count};
    bg_buffer buffers[2] = {{0}};
    BG_TRY(check_fit(r, part, part.count, "rows"));
    BG_TRY(open_array(r, part, buffers, 1));
    BG_TRY(take(r, ends, (bg_conversion){.step = BG_STEP_NUMBER_ITEMS},
                r->wanted->fields[ends.target].width, &buffers[1]));
    bg_source *source = &r->result->source;
    bg_field_spec spec = bg_field_spec_of(r->wanted, ends.target);
    BG_TRY(bg_schema_open_field(&source->fields, &spec, r->err));
    BG_TRY(bg_source_add_array(source, &(bg_array){.length = part.count, .num_buffers = 2}, buffers,
                               NULL, r->err));
    BG_TRY(bg_schema_close_field(&source->fields, r->err));
    if (r->given->fields[part.field].layout == BG_LAYOUT_RUN_END)
        BG_TRY(decode(r, &part));
    part.target += 2;
    return add_field(r, part);
}

static bool can_pass(const recasting *r, portion part)
{
    const bg_field *given = &r->given->fields[part.field];
    if (part.rows && given->layout != BG_LAYOUT_NULL)
        return false;
    if (r->is_pruned && memchr(r->is_pruned + part.field, true, given->end - part.field))
        return false;
    return bg_compare_types(r->given, part.field, r->wanted, part.target) == BG_SAME_LAYOUT;
}

static barge_status pass(const recasting *r, portion part)
{
    bg_source *source = &r->result->source;
    size_t at = source->num_arrays;
    BG_TRY(bg_source_add_column(source, r->table, part.field, bg_field_name(r->wanted, part.target),
                                r->err));
    bg_array *array = &source->arrays[at];
    if (r->given->fields[part.field].layout == BG_LAYOUT_NULL)
        array->null_count = (int64_t)part.count;
    else if (array->null_count && !is_whole(r, part))
        array->null_count = -1;
    array->offset = part.first;
    array->length = part.count;
    return BARGE_OK;
}

static barge_status add_field(recasting *r, portion part)
{
    const bg_field *given = &r->given->fields[part.field],
                   *wanted = &r->wanted->fields[part.target];
    if (can_pass(r, part))
        return pass(r, part);
    if (bg_is_encoded(given) && given->layout != wanted->layout) {
        BG_TRY(decode(r, &part));
        return add_field(r, part);
    }
    if (wanted->layout == BG_LAYOUT_RUN_END)
        BG_TRY(add_runs(r, part));
    else if (wanted->layout != BG_LAYOUT_DICTIONARY)
        BG_TRY(add_plain(r, part));
    else if (given->layout != BG_LAYOUT_DICTIONARY || is_pruned(r, part.field))
        BG_TRY(add_new_dictionary(r, part));
    else
        BG_TRY(add_dictionary(r, part));
    return bg_schema_close_field(&r->result->source.fields, r->err);
}

barge_status bg_recast_rows(const bg_recast_order *order, bg_recast *recast, barge_error *err)
{
    recasting r = {.table = order->table,
                   .given = &order->table->manifest.schema,
                   .wanted = order->wanted,
                   .is_pruned = order->is_pruned,
                   .result = recast,
                   .err = err};
    recast->source.device = order->table->storage.device;
    barge_status status = add_field(&r, (portion){.first = order->start, .count = order->count});
    barge_table_release(r.on_host);
    return status;
}

void bg_recast_free(bg_recast *recast)
{
    BG_EACH (block, (void **)recast->blocks.data, recast->blocks.size / sizeof(void *))
        bg_pooled_free(*block);
    bg_writer_free(&recast->blocks);
    bg_source_free(&recast->source);
    barge_table_release(recast->packed);
    *recast = (bg_recast){0};
}
