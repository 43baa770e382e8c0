/* Finding the items of each array that the packed table takes. Where that depends on the data, a
 * field adds probes and waits. All the probes of a nesting level run in one launch. */
#include "pack/planner.h"

#include "base/checked.h"
#include "base/memory.h"
#include "table/format.h"

#include <inttypes.h>

typedef struct survey {
    bg_plan *plan;
    bg_program probes;
    bg_writer waiting; /* the fields, as uint32_t, whose parents' probes have yet to run */
    barge_error *err;
} survey;

static barge_status check_array(const survey *s, uint32_t field, const bg_array *array)
{
    if (array->length > INT64_MAX || array->offset > INT64_MAX - array->length)
        return bg_fail_column(s->err, &s->plan->schema, field,
                              "its length %" PRId64 " or its offset %" PRId64 " is out of range",
                              (int64_t)array->length, (int64_t)array->offset);
    if (array->null_count > (int64_t)array->length)
        return bg_fail_column(s->err, &s->plan->schema, field,
                              "it cannot have %" PRId64 " nulls in %" PRIu64 " rows",
                              array->null_count, array->length);
    if (array->rank && s->plan->schema.fields[field].layout != BG_LAYOUT_FIXED)
        return bg_fail_column(s->err, &s->plan->schema, field, "its type cannot be strided");
    return BARGE_OK;
}

/* Gives a child of `field` its items [first, first + count) in the chunk of `span`. */
static barge_status take(const survey *s, uint32_t field, const bg_span *span, uint32_t child,
                         uint64_t first, uint64_t count)
{
    const bg_array *array = span->array + (child - field);
    if (count && !bg_within(first, count, array->length))
        return bg_fail_column(s->err, &s->plan->schema, child,
                              "it has %" PRIu64 " items, but its parent overruns them: it takes "
                              "%" PRIu64 " from item %" PRIu64,
                              array->length, count, first);
    *bg_span_below(s->plan, span, field, child) = bg_span_over(span->source, array, first, count);
    return BARGE_OK;
}

static barge_status share_rows(const survey *s, uint32_t field, const bg_span *span)
{
    bool is_whole = field == 0 && s->plan->source->kind != BARGE_KIND_TABLE;
    BG_EACH_CHILD (child, &s->plan->schema, field)
        BG_TRY(take(s, field, span, child, is_whole ? 0 : span->start,
                    is_whole ? span->array[child].length : span->length));
    return BARGE_OK;
}

static barge_status multiply_rows(const survey *s, uint32_t field, const bg_span *span)
{
    uint64_t width = s->plan->schema.fields[field].width, first = 0, count = 0;
    if (span->length &&
        (!bg_multiply(span->start, width, &first) || !bg_multiply(span->length, width, &count)))
        return bg_fail_column(s->err, &s->plan->schema, field, "it has more than 2^64 items");
    return take(s, field, span, field + 1, first, count);
}

static barge_status probe_offsets(survey *s, uint32_t field, const bg_span *span)
{
    bg_piece piece = bg_span_piece(s->plan, field, span, BG_PIECE_FIND_ENDS);
    piece.from_width = bg_span_width(s->plan, field, span);
    piece.to = span->length;
    piece.count = 1;
    BG_TRY(bg_span_items(s->plan, field, span, 1, span->start, span->length + 1, piece.from_width,
                         &piece.from, s->err));
    return bg_program_add(&s->probes, &piece, NULL, s->err);
}

static barge_status probe_views(survey *s, uint32_t field, const bg_span *span)
{
    bg_piece piece;
    bg_detail detail;
    BG_TRY(bg_span_views(s->plan, field, span, &s->probes, &piece, &detail, s->err));
    if (piece.kind == BG_PIECE_LIST_VIEWS)
        detail.count = bg_min(span->array[1].length, INT64_MAX);
    return bg_program_add(&s->probes, &piece, &detail, s->err);
}

/* Each probe keeps the member's field in `to`. */
static barge_status probe_members(survey *s, uint32_t field, const bg_span *span)
{
    const bg_schema *schema = &s->plan->schema;
    uint8_t child_of_id[BG_UNION_IDS];
    bg_format_union_children(bg_field_format(schema, field), child_of_id);
    bg_piece piece = bg_span_piece(s->plan, field, span, BG_PIECE_FIND_MEMBER);
    bg_detail detail = {0};
    BG_TRY(bg_span_items(s->plan, field, span, 1, span->start, span->length, 1, &detail.second,
                         s->err));
    BG_TRY(
        bg_span_items(s->plan, field, span, 2, span->start, span->length, 4, &piece.from, s->err));
    int position = 0;
    BG_EACH_CHILD (child, schema, field) {
        detail.first = bg_format_union_id(child_of_id, position++);
        detail.count = bg_min(span->array[child - field].length, INT64_MAX);
        piece.to = child;
        BG_TRY(bg_program_add(&s->probes, &piece, &detail, s->err));
    }
    return BARGE_OK;
}

static barge_status probe_runs(survey *s, uint32_t field, const bg_span *span)
{
    const bg_span ends = {.source = span->source, .array = span->array + 1};
    BG_TRY(check_array(s, field + 1, ends.array));
    if (ends.array->null_count > 0 || ends.array->rank || ends.array->length == 0)
        return bg_fail_column(s->err, &s->plan->schema, field,
                              "its run ends are missing, null or strided");
    bg_piece piece = bg_span_piece(s->plan, field, span, BG_PIECE_FIND_RUNS);
    piece.from_width = bg_span_width(s->plan, field + 1, &ends);
    piece.to = ends.array->length;
    piece.count = 1;
    BG_TRY(bg_span_items(s->plan, field + 1, &ends, 1, ends.array->offset, ends.array->length,
                         piece.from_width, &piece.from, s->err));
    return bg_program_add(&s->probes, &piece,
                          &(bg_detail){.first = span->start, .count = span->length}, s->err);
}

static barge_status measure_span(survey *s, uint32_t field, const bg_span *span)
{
    bg_layout layout = s->plan->schema.fields[field].layout;
    BG_TRY(check_array(s, field, span->array));
    if (layout <= BG_LAYOUT_FIXED || layout == BG_LAYOUT_DICTIONARY)
        return BARGE_OK;
    if (layout == BG_LAYOUT_STRUCT || layout == BG_LAYOUT_SPARSE_UNION)
        return share_rows(s, field, span);
    if (layout == BG_LAYOUT_FIXED_LIST)
        return multiply_rows(s, field, span);
    BG_EACH_CHILD (child, &s->plan->schema, field)
        BG_TRY(take(s, field, span, child, 0, 0));
    if (span->length == 0)
        return BARGE_OK;
    switch (layout) {
    case BG_LAYOUT_VIEW:
    case BG_LAYOUT_LIST_VIEW:
        return probe_views(s, field, span);
    case BG_LAYOUT_DENSE_UNION:
        return probe_members(s, field, span);
    case BG_LAYOUT_RUN_END:
        return probe_runs(s, field, span);
    default:
        return probe_offsets(s, field, span);
    }
}

static barge_status measure_field(survey *s, uint32_t field)
{
    size_t probes_before = s->probes.num_pieces;
    BG_EACH_SPAN (span, s->plan, field)
        if (span->array)
            BG_TRY(measure_span(s, field, span));
    const bg_field *record = &s->plan->schema.fields[field];
    if (record->num_children == 0)
        return BARGE_OK;
    if (record->layout == BG_LAYOUT_DICTIONARY)
        BG_TRY(bg_plan_dictionary(s->plan, field, s->err));
    bool must_wait = s->probes.num_pieces != probes_before;
    BG_EACH_CHILD (child, &s->plan->schema, field) {
        if (must_wait)
            bg_put_u32(&s->waiting, child);
        else
            BG_TRY(measure_field(s, child));
    }
    return bg_writer_check(&s->waiting, s->err);
}

/* Views can share bytes, so their values may add up to more than their buffers hold. The buffers
 * are then copied whole, and otherwise the values are compacted. */
static barge_status place_views(const survey *s, const bg_piece *probe, bg_span *span,
                                bg_tally found)
{
    uint64_t whole = 0;
    for (uint32_t slot = 2; slot < span->array->num_buffers; slot++)
        if (!bg_add(whole, bg_span_buffer(span, slot).size, &whole))
            whole = UINT64_MAX;
    span->first = found.high;
    span->count = bg_min(found.sum, whole);
    span->is_mapped = whole < found.sum;
    if (span->is_mapped)
        return BARGE_OK;
    bg_program *program = &s->plan->program;
    uint64_t tiles = bg_piece_tiles(probe);
    BG_TRY(bg_program_add_table(program, tiles + 1, sizeof(uint64_t), &span->table, s->err));
    uint64_t *starts = program->tables + span->table;
    for (uint64_t tile = 0; tile < tiles; tile++)
        starts[tile + 1] = starts[tile] + s->probes.tallies[probe->first_tally + tile].sum;
    return BARGE_OK;
}

static barge_status apply_probe(const survey *s, const bg_piece *probe)
{
    uint32_t field = probe->field;
    bg_span *span = bg_spans_of(s->plan, field) + probe->chunk;
    bg_tally found = bg_program_tally(&s->probes, probe);
    if (probe->kind == BG_PIECE_VIEWS)
        return place_views(s, probe, span, found);
    uint64_t low = ~found.inverted_low, high = found.high;
    if (probe->kind != BG_PIECE_FIND_ENDS && high == 0)
        return BARGE_OK;
    if (low > high || high > INT64_MAX)
        return bg_fail_column(s->err, &s->plan->schema, field,
                              "its offsets decrease or are negative: they go from %" PRId64
                              " to %" PRId64,
                              (int64_t)low, (int64_t)high);
    if (probe->kind == BG_PIECE_FIND_MEMBER)
        return take(s, field, span, (uint32_t)probe->to, low, high - low);
    if (probe->kind == BG_PIECE_LIST_VIEWS &&
        bg_lists_are_scattered(s->plan, field, span, found.sum, high - low)) {
        BG_TRY(bg_gather_lists(s->plan, field, span, s->err));
        low = 0;
        high = span->array[1].length;
    }
    span->first = low;
    span->count = high - low;
    BG_EACH_CHILD (child, &s->plan->schema, field)
        BG_TRY(take(s, field, span, child, low, high - low));
    return BARGE_OK;
}

static barge_status measure_levels(survey *s)
{
    BG_TRY(measure_field(s, 0));
    for (size_t done = 0; s->probes.num_pieces;) {
        BG_TRY(bg_program_run(&s->probes, NULL, 0, s->err));
        for (size_t i = 0; i < s->probes.num_pieces; i++)
            BG_TRY(apply_probe(s, &s->probes.pieces[i]));
        bg_program_clear(&s->probes);
        for (size_t end = s->waiting.size / sizeof(uint32_t); done < end; done++)
            BG_TRY(measure_field(s, ((const uint32_t *)s->waiting.data)[done]));
    }
    return BARGE_OK;
}

barge_status bg_plan_measure(bg_plan *plan, barge_error *err)
{
    const bg_array *root = plan->source->arrays;
    BG_EACH_SPAN (span, plan, 0) {
        *span = bg_span_over(plan->source, root, 0, root->length);
        root += plan->schema.num_fields;
    }
    survey s = {.plan = plan, .waiting = BG_CHECKED_WRITER, .err = err};
    s.probes = (bg_program){.device = plan->source->device, .schema = plan->schema};
    barge_status status = measure_levels(&s);
    bg_program_free(&s.probes);
    bg_writer_free(&s.waiting);
    return status;
}
