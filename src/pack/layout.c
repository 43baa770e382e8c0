/* Giving each field its buffers, in the schema's order, and each span the pieces that fill them. */
#include "pack/planner.h"

#include "base/checked.h"
#include "table/format.h"
#include "table/workspace.h"

#include <inttypes.h>

/* Far above any memory, and low enough that a place in bits cannot overflow. */
#define MAX_SIZE ((uint64_t)1 << 56)

/* The field that is being laid out. */
typedef struct cursor {
    bg_plan *plan;
    uint32_t field;
    uint64_t rows;
    barge_error *err;
} cursor;

static barge_status too_large(const cursor *c)
{
    return bg_fail_column(c->err, &c->plan->schema, c->field, "it is too large to pack");
}

static barge_status add_extent(const cursor *c, bg_extent extent)
{
    bg_plan *plan = c->plan;
    if (plan->num_extents == plan->extent_capacity) {
        BG_TRY(bg_manifest_check_size(plan->num_extents * sizeof extent, c->err));
        BG_TRY(bg_workspace_reserve(&plan->extents, &plan->extent_capacity,
                                    plan->num_extents + 2 * (size_t)plan->schema.num_fields,
                                    sizeof extent, c->err));
    }
    plan->extents[plan->num_extents++] = extent;
    return BARGE_OK;
}

/* Adds the field's next buffer. */
static barge_status place(const cursor *c, uint64_t count, uint64_t width, uint64_t *to)
{
    uint64_t size;
    if (!bg_multiply(count, width, &size) || size > MAX_SIZE - c->plan->size)
        return too_large(c);
    *to = c->plan->size;
    c->plan->size += bg_aligned(size, BG_ALIGNMENT);
    return add_extent(c, (bg_extent){.offset = size ? *to : 0, .size = size});
}

static barge_status add(const cursor *c, const bg_piece *piece, const bg_detail *detail)
{
    return bg_program_add(&c->plan->program, piece, detail, c->err);
}

/* The latest piece has ended a buffer at `end`. This makes it zero the padding after that too. */
static barge_status pad(const cursor *c, uint64_t end)
{
    bg_program *program = &c->plan->program;
    if (bg_padding_after(end))
        program->pieces[program->num_pieces - 1].flags |= BG_PIECE_PADS;
    return BARGE_OK;
}

static barge_status zero(const cursor *c, uint64_t to, uint64_t size)
{
    bg_piece piece = {
        .to = to, .count = size, .field = c->field, .kind = BG_PIECE_ZERO, .to_width = 1};
    return size ? add(c, &piece, NULL) : BARGE_OK;
}

/* Copies items of a buffer to `*to`, and steps that past them. */
static barge_status copy(const cursor *c, const bg_span *span, uint32_t slot, uint64_t first,
                         uint64_t count, uint64_t width, uint64_t *to)
{
    bg_piece piece = {
        .to = *to, .count = count * width, .field = c->field, .kind = BG_PIECE_COPY, .to_width = 1};
    if (piece.count == 0)
        return BARGE_OK;
    BG_TRY(bg_span_items(c->plan, c->field, span, slot, first, count, width, &piece.from, c->err));
    *to += piece.count;
    return add(c, &piece, NULL);
}

static barge_status sum_counts(const cursor *c, uint64_t *total)
{
    *total = 0;
    BG_EACH_SPAN (span, c->plan, c->field)
        if (!bg_add(*total, span->count, total) || *total > INT64_MAX)
            return too_large(c);
    return BARGE_OK;
}

/* The narrowest width that holds `greatest`, and is no less than the field's or any chunk's. */
static barge_status choose_width(const cursor *c, uint64_t greatest, bool is_signed, uint8_t *width)
{
    const bg_schema *schema = &c->plan->schema;
    *width = (uint8_t)schema->fields[c->field].width;
    BG_EACH_SPAN (span, c->plan, c->field)
        if (span->array)
            *width = (uint8_t)bg_max(*width, span->array->own_width);
    while (*width < 8 && greatest >> (8 * *width - is_signed))
        *width *= 2;
    if (*width == schema->fields[c->field].width)
        return BARGE_OK;
    if (!bg_field_format_at_width(schema, c->field, *width))
        return bg_fail_column(c->err, schema, c->field,
                              "its chunks hold %" PRIu64 " items, too many for its 32-bit offsets",
                              greatest);
    BG_TRY(bg_plan_allow_changes(c->plan, c->err));
    c->plan->changed[c->field].width = *width;
    return BARGE_OK;
}

static barge_status lay_out_bits(const cursor *c, uint32_t slot)
{
    uint64_t to, row = 0;
    BG_TRY(place(c, (c->rows + 7) / 8, 1, &to));
    BG_EACH_FILLED_SPAN (span, c->plan, c->field) {
        bg_piece piece = bg_span_piece(c->plan, c->field, span, BG_PIECE_BITS);
        bg_detail bits = {0};
        if (slot == 0)
            BG_TRY(bg_span_validity(c->plan, c->field, span, &bits, c->err));
        else
            BG_TRY(bg_span_items(c->plan, c->field, span, slot, span->start / 8,
                                 (span->start % 8 + span->length + 7) / 8, 1, &bits.validity,
                                 c->err));
        piece.from = bits.validity;
        piece.from_width = span->start % 8;
        piece.to = to * 8 + row;
        row += span->length;
        piece.flags = (slot == 0 ? BG_PIECE_VALIDITY : 0) |
                      (row < c->rows ? BG_PIECE_CONTINUES : BG_PIECE_PADS);
        BG_TRY(add(c, &piece, NULL));
    }
    return BARGE_OK;
}

static barge_status lay_out_values(const cursor *c, uint64_t width)
{
    uint64_t to;
    BG_TRY(place(c, c->rows, width, &to));
    BG_EACH_SPAN (span, c->plan, c->field) {
        if (span->length && width && span->array->rank) {
            BG_TRY(bg_plan_strided(c->plan, c->field, span, to, c->err));
            to += span->length * width;
        } else {
            BG_TRY(copy(c, span, 1, span->start, span->length, width, &to));
        }
    }
    return pad(c, to);
}

/* Appends what two spans have in common only if they read the same bytes in the same order. */
static void put_values_key(bg_writer *key, const bg_span *span, uint64_t width)
{
    bg_buffer buffer = bg_span_buffer(span, 1);
    const uint64_t numbers[] = {
        (uintptr_t)buffer.data, buffer.size, span->array->origin, span->start, span->length, width};
    bg_put_raw(key, numbers, sizeof numbers);
    if (span->array->rank)
        bg_put_raw(key, span->source->axes + span->array->first_axis,
                   span->array->rank * sizeof(bg_axis));
}

/* A tensor set has one chunk, so a field has one span, and a span's place is its field. */
static barge_status tie_or_lay_out_values(const cursor *c, uint64_t width)
{
    bg_plan *plan = c->plan;
    if (!plan->ties || c->rows * width < BG_LEAST_TIED)
        return lay_out_values(c, width);
    bg_span *span = bg_spans_of(plan, c->field);
    BG_SCOPED(bg_writer_free) bg_writer key = {0};
    put_values_key(&key, span, width);
    const bg_span *first = bg_map_get(&plan->first_by_values, bg_written(&key));
    if (first)
        return add_extent(c, plan->extents[plan->nodes[first - plan->spans].first_extent + 1]);
    BG_TRY(bg_map_try_put(&plan->first_by_values, bg_written(&key), span, c->err));
    return lay_out_values(c, width);
}

/* A piece that turns the integers of a span's buffer 1 into integers of `width` at `*to`. */
static barge_status convert(const cursor *c, const bg_span *span, bg_piece_kind kind, uint8_t flags,
                            uint8_t width, const bg_detail *detail, uint64_t *to)
{
    bg_piece piece = bg_span_piece(c->plan, c->field, span, kind);
    piece.count += (flags & BG_PIECE_CLOSES) != 0;
    piece.flags = flags;
    piece.from_width = bg_span_width(c->plan, c->field, span);
    piece.to_width = width;
    piece.to = *to;
    *to += piece.count * width;
    BG_TRY(bg_span_items(c->plan, c->field, span, 1, span->start, piece.count, piece.from_width,
                         &piece.from, c->err));
    return add(c, &piece, detail);
}

static barge_status lay_out_offsets(const cursor *c, uint64_t *total)
{
    uint8_t width;
    uint64_t to, left = c->rows, base = 0;
    BG_TRY(sum_counts(c, total));
    BG_TRY(choose_width(c, *total, true, &width));
    BG_TRY(place(c, c->rows + 1, width, &to));
    if (c->rows == 0)
        return zero(c, to, BG_ALIGNMENT);
    BG_EACH_FILLED_SPAN (span, c->plan, c->field) {
        left -= span->length;
        BG_TRY(convert(c, span, BG_PIECE_OFFSETS, left ? 0 : BG_PIECE_CLOSES, width,
                       &(bg_detail){.first = span->first, .count = span->count, .base = base},
                       &to));
        base += span->count;
    }
    return pad(c, to);
}

static barge_status lay_out_bytes(const cursor *c)
{
    uint64_t total, to;
    BG_TRY(lay_out_offsets(c, &total));
    BG_TRY(place(c, total, 1, &to));
    BG_EACH_SPAN (span, c->plan, c->field)
        BG_TRY(copy(c, span, 2, span->first, span->count, 1, &to));
    return pad(c, to);
}

static barge_status lay_out_list_views(const cursor *c)
{
    uint8_t width;
    uint64_t total, to, sizes_to, base = 0;
    BG_TRY(sum_counts(c, &total));
    BG_TRY(choose_width(c, total, true, &width));
    BG_TRY(place(c, c->rows, width, &to));
    BG_TRY(place(c, c->rows, width, &sizes_to));
    BG_EACH_FILLED_SPAN (span, c->plan, c->field) {
        bg_piece piece;
        bg_detail detail;
        BG_TRY(bg_span_views(c->plan, c->field, span, &c->plan->program, &piece, &detail, c->err));
        piece.to = to;
        piece.to_width = width;
        detail.first = span->first;
        detail.count = span->count;
        detail.base = base;
        detail.second_to = sizes_to - to;
        BG_TRY(add(c, &piece, &detail));
        to += span->length * width;
        sizes_to += span->length * width;
        base += span->count;
    }
    BG_TRY(pad(c, to));
    return zero(c, sizes_to, bg_padding_after(sizes_to));
}

/* Each window reaches far enough for the longest value that starts within it. */
static barge_status place_windows(const cursor *c, uint64_t total, uint64_t *to)
{
    uint64_t longest = 0;
    BG_EACH_SPAN (span, c->plan, c->field)
        longest = bg_max(longest, span->first);
    *to = c->plan->size;
    if (total == 0)
        return BARGE_OK;
    BG_TRY(place(c, total, 1, to));
    c->plan->num_extents--;
    for (uint64_t at = 0; at < total; at += BG_VIEW_WINDOW)
        BG_TRY(add_extent(c, (bg_extent){.offset = *to + at,
                                         .size = bg_min(total - at, BG_VIEW_WINDOW + longest)}));
    return BARGE_OK;
}

static barge_status lay_out_views(const cursor *c)
{
    uint64_t total, to, bytes_to, base = 0;
    BG_TRY(sum_counts(c, &total));
    BG_TRY(place(c, c->rows, 16, &to));
    BG_TRY(place_windows(c, total, &bytes_to));
    BG_EACH_FILLED_SPAN (span, c->plan, c->field) {
        uint64_t whole_to = bytes_to + base;
        for (uint32_t slot = 2; span->is_mapped && slot < span->array->num_buffers; slot++)
            BG_TRY(copy(c, span, slot, 0, bg_span_buffer(span, slot).size, 1, &whole_to));
        bg_piece piece;
        bg_detail detail;
        BG_TRY(bg_span_views(c->plan, c->field, span, &c->plan->program, &piece, &detail, c->err));
        piece.to = to;
        piece.flags = span->is_mapped ? BG_PIECE_MAPPED : 0;
        detail.first = span->table;
        detail.base = base;
        detail.second_to = bytes_to - to;
        BG_TRY(add(c, &piece, &detail));
        to += span->length * 16;
        base += span->count;
    }
    BG_TRY(pad(c, to));
    return zero(c, bytes_to + total, bg_padding_after(total));
}

/* Steps each child's member on from the previous chunk's items to those of `span`. */
static barge_status advance_members(const cursor *c, const bg_span *span, bg_union_member *member)
{
    BG_EACH_CHILD (child, &c->plan->schema, c->field) {
        const bg_span *items = bg_span_below(c->plan, span, c->field, child);
        member->base += member->count;
        member->first = items->skipped + items->start - items->array->offset;
        member->count = items->length;
        if (member++->base + items->length > (uint64_t)INT32_MAX + 1)
            return bg_fail_column(c->err, &c->plan->schema, child,
                                  "its chunks hold too many items for a union's 32-bit offsets");
    }
    return BARGE_OK;
}

static barge_status lay_out_dense_union(const cursor *c)
{
    uint64_t ids_to, to;
    bg_union_member members[BG_UNION_IDS] = {0};
    BG_TRY(place(c, c->rows, 1, &ids_to));
    BG_TRY(place(c, c->rows, 4, &to));
    BG_EACH_FILLED_SPAN (span, c->plan, c->field) {
        bg_piece piece = bg_span_piece(c->plan, c->field, span, BG_PIECE_UNION);
        bg_detail detail = {.second_to = ids_to - to};
        piece.to = to;
        piece.to_width = 4;
        BG_TRY(bg_span_items(c->plan, c->field, span, 1, span->start, span->length, 1,
                             &detail.second, c->err));
        BG_TRY(bg_span_items(c->plan, c->field, span, 2, span->start, span->length, 4, &piece.from,
                             c->err));
        BG_TRY(advance_members(c, span, members));
        BG_TRY(bg_program_add_members(&c->plan->program, c->field, members, &detail, c->err));
        BG_TRY(add(c, &piece, &detail));
        ids_to += span->length;
        to += span->length * 4;
    }
    BG_TRY(pad(c, to));
    return zero(c, ids_to, bg_padding_after(ids_to));
}

static barge_status lay_out_run_ends(const cursor *c)
{
    uint8_t width;
    uint64_t to, base = 0;
    BG_TRY(choose_width(c, c->plan->nodes[c->field - 1].length, true, &width));
    BG_TRY(place(c, c->rows, width, &to));
    BG_EACH_SPAN (span, c->plan, c->field) {
        const bg_span *rows = span - c->plan->num_chunks;
        if (span->length)
            BG_TRY(convert(c, span, BG_PIECE_RUN_ENDS, 0, width,
                           &(bg_detail){.first = rows->start, .count = rows->length, .base = base},
                           &to));
        base += rows->length;
    }
    return pad(c, to);
}

static barge_status lay_out_indices(const cursor *c)
{
    bool is_signed = bg_format_is_signed(bg_field_format(&c->plan->schema, c->field));
    uint8_t width;
    uint64_t to, merged = 0;
    BG_EACH_SPAN (span, c->plan, c->field)
        if (span->is_mapped)
            merged += bg_span_below(c->plan, span, c->field, c->field + 1)->length;
    BG_TRY(choose_width(c, bg_max(merged, 1) - 1, is_signed, &width));
    BG_TRY(place(c, c->rows, width, &to));
    BG_EACH_FILLED_SPAN (span, c->plan, c->field) {
        if (!span->is_mapped && bg_span_width(c->plan, c->field, span) == width) {
            BG_TRY(copy(c, span, 1, span->start, span->length, width, &to));
            continue;
        }
        bg_detail detail = {.count = span->count, .table = span->table};
        uint8_t flags = (is_signed ? BG_PIECE_SIGNED : 0) | (span->is_mapped ? BG_PIECE_MAPPED : 0);
        BG_TRY(bg_span_validity(c->plan, c->field, span, &detail, c->err));
        BG_TRY(convert(c, span, BG_PIECE_INDICES, flags, width, &detail, &to));
    }
    return pad(c, to);
}

static barge_status lay_out_data(const cursor *c)
{
    const bg_field *record = &c->plan->schema.fields[c->field];
    uint64_t total;
    switch (record->layout) {
    case BG_LAYOUT_BITS:
        return lay_out_bits(c, 1);
    case BG_LAYOUT_FIXED:
        return bg_field_is_run_ends(&c->plan->schema, c->field)
                   ? lay_out_run_ends(c)
                   : tie_or_lay_out_values(c, record->width);
    case BG_LAYOUT_BYTES:
        return lay_out_bytes(c);
    case BG_LAYOUT_VIEW:
        return lay_out_views(c);
    case BG_LAYOUT_LIST:
        return lay_out_offsets(c, &total);
    case BG_LAYOUT_LIST_VIEW:
        return lay_out_list_views(c);
    case BG_LAYOUT_SPARSE_UNION:
        return lay_out_values(c, 1);
    case BG_LAYOUT_DENSE_UNION:
        return lay_out_dense_union(c);
    case BG_LAYOUT_DICTIONARY:
        return lay_out_indices(c);
    default:
        return BARGE_OK;
    }
}

static barge_status lay_out_field(bg_plan *plan, uint32_t field, barge_error *err)
{
    const bg_field *record = &plan->schema.fields[field];
    cursor c = {.plan = plan, .field = field, .err = err};
    bool may_have_nulls = false;
    BG_EACH_SPAN (span, plan, field) {
        if (!bg_add(c.rows, span->length, &c.rows) || c.rows > INT64_MAX)
            return too_large(&c);
        if (span->length && span->array->null_count)
            may_have_nulls |= span->array->null_count > 0 || bg_span_buffer(span, 0).data;
    }
    if (record->flags & BG_FIELD_SCALAR && c.rows != 1)
        return bg_fail_column(err, &plan->schema, field, "a scalar cannot have %" PRIu64 " rows",
                              c.rows);
    bg_node *node = &plan->nodes[field];
    *node = (bg_node){.length = c.rows, .first_extent = (uint32_t)plan->num_extents};
    node->null_count = record->layout == BG_LAYOUT_NULL ? c.rows : 0;
    if (may_have_nulls && bg_layout_has_validity(record->layout) &&
        !bg_field_is_run_ends(&plan->schema, field))
        BG_TRY(lay_out_bits(&c, 0));
    else
        BG_TRY(add_extent(&c, (bg_extent){0}));
    BG_TRY(lay_out_data(&c));
    node->num_extents = (uint32_t)plan->num_extents - node->first_extent;
    return BARGE_OK;
}

barge_status bg_plan_lay_out(bg_plan *plan, barge_error *err)
{
    BG_TRY(bg_program_expect(&plan->program, plan->source->num_buffers, err));
    for (uint32_t field = 0; field < plan->schema.num_fields; field++)
        BG_TRY(lay_out_field(plan, field, err));
    return BARGE_OK;
}
