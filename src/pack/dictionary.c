/* Making one dictionary of those that a field's chunks have. They are packed end to end and brought
 * to the host, where their values are compared. The first dictionary stays as it is, and new values
 * follow it in the order in which they appear. */
#include "pack/planner.h"

#include "base/checked.h"
#include "pack/apart.h"
#include "pack/values.h"

#include <barge/arrow_abi.h>

/* Each run of new values takes some hundreds of bytes to plan, so this many are packed into a
 * part. */
#define MOST_RUNS 4096

typedef struct merge {
    bg_plan *plan;
    uint32_t field;
    barge_error *err;
    const bg_span **originals; /* for each chunk: the first span with the same dictionary */
    bg_source dictionaries; /* a chunk for each of those */
    barge_table *joined; /* those, on the host */
    bg_value_set values; /* of `joined`, with their indices in the merged dictionary */
    uint64_t first_size, size; /* of the first dictionary, and of the merged one */
    /* The rows of `joined` that follow the first dictionary: parts, runs, and the open run. */
    bg_source parts, runs;
    uint64_t run_start, run_stop;
    bg_writer part_tables; /* pointers to the tables that `parts` borrows */
    /* The values hold a dictionary of their own, which was merged when they were joined. So that it
     * is not merged again, there are no parts, and the first dictionary too is one of the runs. */
    bool is_nested;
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

/* Spans that share their values have the same. */
static const void *address_of_values(const bg_plan *plan, uint32_t field, const bg_span *span)
{
    BG_EACH (array, span->array + 1, plan->schema.fields[field].end - field - 1)
        for (uint32_t slot = 0; slot < array->num_buffers; slot++)
            if (span->source->buffers[array->first_buffer + slot].data)
                return span->source->buffers[array->first_buffer + slot].data;
    return NULL;
}

static barge_status add_originals(merge *m, bg_map *by_address)
{
    BG_EACH_SPAN (span, m->plan, m->field) {
        if (!span->array)
            continue;
        const void *address = address_of_values(m->plan, m->field, span);
        const bg_span *original = bg_map_get(by_address, BG_KEY(address));
        if (!original || !share_values(m->plan, m->field, original, span)) {
            original = span;
            BG_TRY(bg_map_try_put(by_address, BG_KEY(address), span, m->err));
            BG_TRY(bg_source_add_column_rows(&m->dictionaries, span->source, span->array + 1, 0,
                                             span->count, m->err));
        }
        m->originals[span - bg_spans_of(m->plan, m->field)] = original;
    }
    return BARGE_OK;
}

static barge_status join_dictionaries(merge *m)
{
    BG_TRY(bg_source_open_columns(&m->dictionaries, &m->plan->schema, &(uint32_t){m->field + 1}, 1,
                                  m->err));
    m->originals = (const bg_span **)bg_try_alloc(m->plan->num_chunks, sizeof(void *), m->err);
    if (!m->originals)
        return BARGE_NO_SPACE;
    bg_map by_address = {0};
    barge_status status = add_originals(m, &by_address);
    bg_map_clear(&by_address, NULL);
    BG_TRY(status);
    BG_TRY(bg_table_pack(&m->dictionaries, bg_host(), &m->joined, m->err));
    if (barge_table_num_rows(m->joined) >= UINT32_MAX)
        return bg_fail(m->err, BARGE_INVALID_INPUT, "they have more than 2^32 values");
    m->values = bg_value_set_of(m->joined, 1);
    m->first_size = m->size = m->run_stop = m->dictionaries.arrays->length;
    m->run_start = m->is_nested ? 0 : m->run_stop;
    return BARGE_OK;
}

static barge_status pack_part(merge *m)
{
    barge_table *part;
    BG_TRY(bg_writer_reserve(&m->part_tables, sizeof(void *), m->err));
    BG_TRY(bg_table_pack(&m->runs, bg_host(), &part, m->err));
    bg_put_raw(&m->part_tables, (const void *)&part, sizeof(void *));
    bg_source_free(&m->runs);
    return bg_source_add_table(&m->parts, part, m->err);
}

static barge_status end_run(merge *m)
{
    if (m->run_start == m->run_stop)
        return BARGE_OK;
    if (!m->is_nested && m->runs.num_arrays && bg_source_num_chunks(&m->runs) == MOST_RUNS)
        BG_TRY(pack_part(m));
    return bg_source_add_packed(&m->runs, &m->joined->manifest, m->joined->storage.data,
                                m->run_start, m->run_stop, m->err);
}

static barge_status add_first_values(merge *m)
{
    uint64_t expected = bg_min(barge_table_num_rows(m->joined), 2 * m->first_size);
    BG_TRY(bg_value_set_reserve(&m->values, expected, m->err));
    for (uint32_t i = 0; i < m->first_size; i++)
        BG_TRY(bg_value_set_add(&m->values, i, &(uint32_t){i}, m->err));
    return BARGE_OK;
}

static barge_status look_up(merge *m, uint64_t row, uint32_t *index)
{
    /* The first dictionary is hashed only now, since equal dictionaries need no lookup at all. */
    if (!m->values.count)
        BG_TRY(add_first_values(m));
    *index = (uint32_t)m->size;
    BG_TRY(bg_value_set_add(&m->values, row, index, m->err));
    if (*index != m->size)
        return BARGE_OK;
    if (row != m->run_stop) {
        BG_TRY(end_run(m));
        m->run_start = row;
    }
    m->run_stop = row + 1;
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
        if (i >= m->first_size || (first && !bg_values_are_equal(&m->values, i, first + i)))
            BG_TRY(look_up(m, first + i, &map[i]));
        BG_TRY(bg_value_set_check(&m->values, m->err));
        m->any_moved |= map[i] != i;
        m->order_lost |= i && map[i] < map[i - 1];
    }
    m->any_moved |= span->count != m->first_size;
    return BARGE_OK;
}

static barge_status map_spans(merge *m)
{
    uint64_t first = 0;
    BG_EACH_SPAN (span, m->plan, m->field) {
        const bg_span *original = m->originals[span - bg_spans_of(m->plan, m->field)];
        if (original == span) {
            BG_TRY(map_values(m, span, first));
            first += span->count;
        } else if (original) {
            span->table = original->table;
        }
    }
    return BARGE_OK;
}

/* The first child span has the first dictionary already. The new values are packed on the plan's
 * device, and become the second. */
static barge_status adopt_values(merge *m)
{
    bg_plan *plan = m->plan;
    BG_TRY(end_run(m));
    if (m->parts.num_arrays)
        BG_TRY(pack_part(m));
    const bg_source *values = m->parts.num_arrays ? &m->parts : &m->runs;
    bg_span *child = bg_spans_of(plan, m->field + 1) + (m->is_nested ? 0 : 1);
    if (values->num_arrays)
        BG_TRY(bg_repack(plan, m->field + 1, values, child, m->err));
    if (m->order_lost && plan->schema.fields[m->field].flags & ARROW_FLAG_DICTIONARY_ORDERED) {
        BG_TRY(bg_plan_allow_changes(plan, m->err));
        plan->changed[m->field].flags &= ~ARROW_FLAG_DICTIONARY_ORDERED;
    }
    BG_EACH_SPAN (span, plan, m->field)
        span->is_mapped = true;
    return BARGE_OK;
}

static void free_merge(merge *m)
{
    BG_EACH (part, (barge_table **)m->part_tables.data, m->part_tables.size / sizeof(void *))
        barge_table_release(*part);
    bg_writer_free(&m->part_tables);
    bg_source_free(&m->parts);
    bg_source_free(&m->runs);
    free((void *)m->originals);
    bg_value_set_free(&m->values);
    barge_table_release(m->joined);
    bg_source_free(&m->dictionaries);
}

static barge_status merge_values(bg_plan *plan, uint32_t field, barge_error *err)
{
    merge m = {.plan = plan, .field = field, .err = err};
    m.dictionaries.device = plan->source->device;
    m.runs.device = bg_host();
    m.is_nested = bg_next_dictionary(&plan->schema, field + 1) < plan->schema.fields[field].end;
    size_t words_before = plan->program.num_words;
    barge_status status = join_dictionaries(&m);
    if (status == BARGE_OK)
        status = map_spans(&m);
    if (status == BARGE_OK && m.any_moved)
        status = adopt_values(&m);
    else
        plan->program.num_words = words_before;
    free_merge(&m);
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
