/* Rewriting a table in the types that cuDF has. A column that cuDF can read as it is "suits", and
 * is passed on. Any other is gathered through a list of row numbers. That one mechanism decodes
 * dictionaries and runs, puts list views in order, and copies a struct's nulls down to its fields,
 * as libcudf expects. */
#include "interop/cudf_format.h"

#include "base/checked.h"
#include "base/memory.h"
#include "interop/tensor_type.h"
#include "interop/unpack.h"
#include "table/format.h"

/* libcudf counts in int32, and a column has one offset more than it has rows. */
#define MAX_ROWS (INT32_MAX - 1)

typedef struct rewriting {
    const barge_table *table;
    const bg_schema *schema;
    bool for_packing;
    bool *suits; /* for each field, with its descendants */
    bg_source result;
    bg_writer blocks; /* pointers to the bg_pooled blocks that `result` borrows, freed at the end */
    barge_error *err;
} rewriting;

/* Which rows of a field to take, and what to call them. */
typedef struct field_rows {
    uint32_t field;
    const char *name;
    const int64_t *rows; /* on the device, with -1 for a null; NULL for the first `count` */
    uint64_t count;
} field_rows;

static barge_status refuse(const rewriting *w, uint32_t field, const char *why)
{
    return bg_column_unsupported(w->table, field, why, w->err);
}

/* cuDF's Arrow import accepts two types more than packed_columns does: bit-packed booleans, and
 * dictionaries with signed indices and flat values without nulls. */
static bool has_cudf_type(const rewriting *w, uint32_t field)
{
    const bg_field *record = &w->schema->fields[field];
    bg_cudf_entry entry;
    if (w->for_packing ||
        (record->layout != BG_LAYOUT_BITS && record->layout != BG_LAYOUT_DICTIONARY))
        return bg_cudf_type_of(w->schema, field, &entry);
    return record->layout == BG_LAYOUT_BITS ||
           (bg_format_is_signed(bg_field_format(w->schema, field)) && !record[1].num_children &&
            !w->table->manifest.nodes[field + 1].null_count);
}

/* Whether a field is null wherever its parent, a struct, is. */
static barge_status shares_nulls(const rewriting *w, uint32_t field, bool *shares)
{
    const bg_field *record = &w->schema->fields[field];
    bg_conversion check = {.step = BG_STEP_CHECK_NULLS,
                           .from = bg_column_validity(w->table, record->parent),
                           .a = {.data = bg_column_validity(w->table, field)},
                           .limit = w->table->manifest.nodes[field].length};
    *shares = !check.from || record->layout == BG_LAYOUT_NULL;
    if (*shares || !check.a.data)
        return BARGE_OK;
    check.count = (check.limit + 7) / 8;
    bg_flawed_item fault;
    BG_TRY(bg_convert(w->table->storage.device, &check, &fault, w->err));
    *shares = !fault.flaw;
    return BARGE_OK;
}

/* Goes backwards, so that children are decided before their parent. */
static barge_status find_what_suits(const rewriting *w)
{
    const bg_manifest *manifest = &w->table->manifest;
    for (uint32_t field = w->schema->num_fields; field--;) {
        uint64_t rows = manifest->nodes[field].length;
        bg_extent mask = bg_field_extent(&w->table->manifest, field, 0);
        bool suits =
            rows <= MAX_ROWS && has_cudf_type(w, field) && mask.offset % 4 == 0 &&
            bg_within(mask.offset, mask.size ? bg_cudf_mask_size(rows) : 0, manifest->buffer_size);
        BG_EACH_CHILD (child, w->schema, field) {
            suits &= w->suits[child];
            if (suits && w->schema->fields[field].layout == BG_LAYOUT_STRUCT)
                BG_TRY(shares_nulls(w, child, &suits));
        }
        w->suits[field] = suits;
    }
    return BARGE_OK;
}

/* Comes before a step that makes one or two blocks, so that keeping them cannot fail. */
static barge_status prepare_to_keep(rewriting *w)
{
    return bg_writer_reserve(&w->blocks, 2 * sizeof(void *), w->err);
}

static bg_buffer keep(rewriting *w, bg_pooled *block, uint64_t size)
{
    bg_put_raw(&w->blocks, &block, sizeof(void *));
    return (bg_buffer){.data = block->data, .size = size};
}

/* Runs a step that writes `items` items of `width` bytes. */
static barge_status make(rewriting *w, uint32_t field, bg_conversion step, uint64_t items,
                         uint64_t width, bg_buffer *made)
{
    bg_pooled *block;
    BG_TRY(prepare_to_keep(w));
    BG_TRY(bg_pooled_create(w->result.device, items, width, &block, w->err));
    *made = keep(w, block, items * width);
    step.to = block->data;
    return bg_column_convert(w->table, field, &step, w->err);
}

static barge_status replace_rows(rewriting *w, field_rows *take, bg_conversion step)
{
    step.rows = take->rows;
    step.count = take->count;
    bg_buffer rows;
    BG_TRY(make(w, take->field, step, take->count, sizeof(int64_t), &rows));
    take->rows = (const int64_t *)rows.data;
    return BARGE_OK;
}

/* Opens the field and adds its array, whose validity it fills in. With a `format` the type changes,
 * and the metadata, which may name an extension of the old type, is left out. */
static barge_status open_array(rewriting *w, field_rows take, const char *format,
                               bg_buffer buffers[3])
{
    bg_field_spec spec = bg_field_spec_of(w->schema, take.field);
    if (format && strcmp(format, spec.format) != 0)
        spec = (bg_field_spec){.format = format};
    spec.name = take.name;
    spec.flags |= ARROW_FLAG_NULLABLE;
    if (w->schema->fields[take.field].layout == BG_LAYOUT_BITS)
        spec.flags |= BG_FIELD_BYTE_BOOL;
    BG_TRY(bg_schema_open_field(&w->result.fields, &spec, w->err));
    bg_layout layout = bg_source_schema(&w->result).fields[w->result.fields.open_field].layout;
    bg_array array = {.length = take.count, .num_buffers = bg_layout_buffers(layout)};
    buffers[0] = (bg_buffer){0};
    if (layout == BG_LAYOUT_NULL) {
        array.null_count = (int64_t)take.count;
    } else if (take.rows) {
        bg_conversion bits = {.step = BG_STEP_ROWS_TO_BITS,
                              .count = (take.count + 7) / 8,
                              .limit = take.count,
                              .rows = take.rows};
        BG_TRY(make(w, take.field, bits, bits.count, 1, &buffers[0]));
        array.null_count = -1;
    }
    return bg_source_add_array(&w->result, &array, buffers, NULL, w->err);
}

static barge_status add_values(rewriting *w, field_rows take)
{
    static const struct {
        const char *from, *to;
        bg_step step;
        uint32_t width;
    } changes[] = {
        {.from = "b", .to = "C", .step = BG_STEP_TAKE_BITS, .width = 1},
        {.from = "e", .to = "f", .step = BG_STEP_TAKE_HALVES, .width = 4},
        {.from = "tdm", .to = "tsm:", .step = BG_STEP_TAKE_VALUES, .width = 8},
        {.from = "tts", .to = "tDs", .step = BG_STEP_TAKE_INTEGERS, .width = 8},
        {.from = "ttm", .to = "tDm", .step = BG_STEP_TAKE_INTEGERS, .width = 8},
        {.from = "ttu", .to = "tDu", .step = BG_STEP_TAKE_VALUES, .width = 8},
        {.from = "ttn", .to = "tDn", .step = BG_STEP_TAKE_VALUES, .width = 8},
    };
    bg_conversion step = {.step = BG_STEP_TAKE_VALUES,
                          .count = take.count,
                          .width = w->schema->fields[take.field].width,
                          .from = bg_column_buffer(w->table, take.field, 1),
                          .rows = take.rows,
                          .a = bg_column_integers(w->table, take.field, 1)};
    const char *format = NULL;
    for (size_t i = 0; i < BG_COUNT_OF(changes); i++) {
        if (strcmp(bg_field_format(w->schema, take.field), changes[i].from) == 0) {
            format = changes[i].to;
            step.step = changes[i].step;
            step.width = changes[i].width;
        }
    }
    if (!format && !has_cudf_type(w, take.field))
        return refuse(w, take.field, "which cuDF cannot hold");
    bg_buffer buffers[3];
    BG_TRY(make(w, take.field, step, take.count, step.width, &buffers[1]));
    return open_array(w, take, format, buffers);
}

static barge_status narrow_offsets(rewriting *w, field_rows take, bg_buffer *offsets)
{
    bg_conversion step = {.step = BG_STEP_TAKE_INTEGERS,
                          .count = take.count + 1,
                          .width = 4,
                          .a = {.data = offsets->data, .stride = 8, .width = 8, .is_signed = true}};
    return make(w, take.field, step, step.count, 4, offsets);
}

/* Opens a list whose int64 `offsets` end at `items`. */
static barge_status open_list(rewriting *w, field_rows take, bg_buffer offsets, uint64_t items)
{
    if (items > MAX_ROWS)
        return refuse(w, take.field, "and has more items than cuDF's limit of 2^31 - 2");
    BG_TRY(narrow_offsets(w, take, &offsets));
    return open_array(w, take, "+l", (bg_buffer[3]){{0}, offsets});
}

static barge_status add_byte_items(rewriting *w, bg_buffer bytes)
{
    bg_field_spec spec = {.name = "item", .format = "C", .flags = ARROW_FLAG_NULLABLE};
    BG_TRY(bg_schema_open_field(&w->result.fields, &spec, w->err));
    BG_TRY(bg_source_add_array(&w->result, &(bg_array){.length = bytes.size, .num_buffers = 2},
                               (bg_buffer[]){{0}, bytes}, NULL, w->err));
    return bg_schema_close_field(&w->result.fields, w->err);
}

static barge_status add_strings(rewriting *w, field_rows take)
{
    BG_SCOPED(bg_pooled_free_at) bg_pooled *offsets = NULL, *bytes = NULL;
    uint64_t size;
    BG_TRY(prepare_to_keep(w));
    BG_TRY(bg_column_flatten(w->table, take.field, take.rows, take.count, &offsets, &bytes, &size,
                             w->err));
    bg_buffer buffers[3] = {{0}, keep(w, BG_TAKE(offsets), (take.count + 1) * sizeof(int64_t))};
    buffers[2] = keep(w, BG_TAKE(bytes), size);
    if (!strpbrk(bg_field_format(w->schema, take.field), "uU")) {
        BG_TRY(open_list(w, take, buffers[1], size));
        return add_byte_items(w, buffers[2]);
    }
    if (size <= INT32_MAX)
        BG_TRY(narrow_offsets(w, take, &buffers[1]));
    return open_array(w, take, size <= INT32_MAX ? "u" : "U", buffers);
}

static barge_status add_column(rewriting *w, field_rows take);

/* Lists of every kind, and fixed-size binary, whose items are its own bytes. */
static barge_status add_list(rewriting *w, field_rows take, bool is_whole)
{
    const bg_field *field = &w->schema->fields[take.field];
    const bg_node *node = &w->table->manifest.nodes[take.field];
    bool is_binary = field->layout == BG_LAYOUT_FIXED;
    bg_conversion step = {.step = BG_STEP_LIST_SIZES,
                          .count = take.count,
                          .width = field->width,
                          .limit = is_binary ? node->length * field->width : node[1].length,
                          .rows = take.rows};
    if (field->layout == BG_LAYOUT_LIST || field->layout == BG_LAYOUT_LIST_VIEW)
        step.a = bg_column_integers(w->table, take.field, 1);
    if (field->layout == BG_LAYOUT_LIST_VIEW)
        step.b = bg_column_integers(w->table, take.field, 2);
    field_rows items = {.field = take.field + 1, .name = "item"};
    BG_SCOPED(bg_pooled_free_at) bg_pooled *offsets = NULL;
    BG_TRY(prepare_to_keep(w));
    BG_TRY(bg_column_offsets(w->table, take.field, step, &offsets, &items.count, w->err));
    bg_buffer places = keep(w, BG_TAKE(offsets), (take.count + 1) * sizeof(int64_t)), made;
    BG_TRY(open_list(w, take, places, items.count));
    if (!is_whole || field->layout == BG_LAYOUT_LIST_VIEW || items.count != step.limit) {
        step.step = BG_STEP_LIST_ITEMS;
        step.places = (const int64_t *)places.data;
        BG_TRY(make(w, take.field, step, items.count, sizeof(int64_t), &made));
        items.rows = (const int64_t *)made.data;
    }
    if (!is_binary) {
        items.name = bg_field_name(w->schema, items.field);
        return add_column(w, items);
    }
    bg_conversion bytes = {.step = BG_STEP_TAKE_VALUES,
                           .count = items.count,
                           .width = 1,
                           .from = bg_column_buffer(w->table, take.field, 1),
                           .rows = items.rows};
    BG_TRY(make(w, take.field, bytes, items.count, 1, &made));
    return add_byte_items(w, made);
}

static barge_status add_struct(rewriting *w, field_rows take)
{
    BG_TRY(open_array(w, take, NULL, (bg_buffer[3]){{0}}));
    BG_EACH_CHILD (child, w->schema, take.field)
        BG_TRY(add_column(w, (field_rows){.field = child,
                                          .name = bg_field_name(w->schema, child),
                                          .rows = take.rows,
                                          .count = take.count}));
    return BARGE_OK;
}

static barge_status add_decoded(rewriting *w, field_rows take)
{
    bool is_run = w->schema->fields[take.field].layout == BG_LAYOUT_RUN_END;
    bg_conversion step = {.step = is_run ? BG_STEP_FIND_RUN : BG_STEP_LOOK_UP,
                          .limit = w->table->manifest.nodes[take.field + 1].length,
                          .a = bg_column_integers(w->table, take.field + is_run, 1)};
    BG_TRY(replace_rows(w, &take, step));
    take.field += 1 + is_run;
    return add_column(w, take);
}

static barge_status add_gathered(rewriting *w, field_rows take, bool is_whole)
{
    DLDataType dtype;
    switch (w->schema->fields[take.field].layout) {
    case BG_LAYOUT_NULL:
        return open_array(w, take, NULL, (bg_buffer[3]){{0}});
    case BG_LAYOUT_BITS:
    case BG_LAYOUT_FIXED:
        if (*bg_field_format(w->schema, take.field) != 'w')
            return add_values(w, take);
        if (bg_field_dtype(w->schema, take.field, w->schema->fields[take.field].parent, &dtype))
            return refuse(w, take.field, "and holds numbers of a type that cuDF lacks");
        return add_list(w, take, is_whole);
    case BG_LAYOUT_BYTES:
    case BG_LAYOUT_VIEW:
        return add_strings(w, take);
    case BG_LAYOUT_LIST:
    case BG_LAYOUT_LIST_VIEW:
    case BG_LAYOUT_FIXED_LIST:
        return add_list(w, take, is_whole);
    case BG_LAYOUT_STRUCT:
        return add_struct(w, take);
    default:
        return refuse(w, take.field, "which cuDF cannot hold");
    }
}

static barge_status add_column(rewriting *w, field_rows take)
{
    bool is_whole = !take.rows;
    if (is_whole && w->suits[take.field])
        return bg_source_add_column(&w->result, w->table, take.field, take.name, w->err);
    if (take.count > MAX_ROWS)
        return refuse(w, take.field, "and has more rows than cuDF's limit of 2^31 - 2");
    bg_conversion nulls = {.step = BG_STEP_DROP_NULLS,
                           .from = bg_column_validity(w->table, take.field)};
    if (nulls.from)
        BG_TRY(replace_rows(w, &take, nulls));
    bg_layout layout = w->schema->fields[take.field].layout;
    if (layout == BG_LAYOUT_DICTIONARY || layout == BG_LAYOUT_RUN_END)
        return add_decoded(w, take);
    BG_TRY(add_gathered(w, take, is_whole));
    return bg_schema_close_field(&w->result.fields, w->err);
}

static void free_rewriting(rewriting *w)
{
    for (size_t i = 0; i < w->blocks.size / sizeof(void *); i++)
        bg_pooled_free(((void **)w->blocks.data)[i]);
    bg_writer_free(&w->blocks);
    bg_source_free(&w->result);
    free(w->suits);
}

barge_status bg_cudf_convert(barge_table *table, bool for_packing, barge_table **converted,
                             barge_error *err)
{
    BG_TRY(bg_column_check(table, BARGE_ROOT, err));
    if (table->manifest.kind != BARGE_KIND_TABLE)
        return bg_fail(err, BARGE_UNSUPPORTED, "cuDF holds tables, and this is a set of tensors");
    if (table->manifest.nodes[0].null_count)
        return bg_fail(err, BARGE_UNSUPPORTED, "cuDF cannot hold a table whose rows are null");
    const bg_schema *schema = &table->manifest.schema;
    BG_SCOPED(free_rewriting) rewriting w = {.table = table, .schema = schema, .err = err};
    w.for_packing = for_packing;
    w.suits = bg_try_alloc(schema->num_fields, sizeof(bool), err);
    if (!w.suits)
        return BARGE_NO_SPACE;
    w.result.device = table->storage.device;
    BG_TRY(find_what_suits(&w));
    if (w.suits[0]) {
        *converted = barge_table_retain(table);
        return BARGE_OK;
    }
    field_rows all = {.field = BARGE_ROOT, .name = "", .count = barge_table_num_rows(table)};
    BG_TRY(add_column(&w, all));
    return bg_table_pack(&w.result, w.result.device, converted, err);
}

barge_status barge_cudf_convert(barge_table *table, barge_table **converted, barge_error *err)
{
    return bg_cudf_convert(table, false, converted, err);
}

barge_status barge_cudf_to_arrow(barge_table *table, struct ArrowSchema *schema,
                                 struct ArrowDeviceArray *array, barge_error *err)
{
    BG_SCOPED(bg_table_release_at) barge_table *converted = NULL;
    BG_TRY(barge_cudf_convert(table, &converted, err));
    return barge_column_to_arrow(converted, BARGE_ROOT, schema, array, err);
}
