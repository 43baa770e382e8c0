/* The inside of a bg_plan. Measuring finds which items of each array are packed; laying out gives
 * them their places and their pieces. */
#ifndef BG_PACK_PLANNER_H
#define BG_PACK_PLANNER_H

#include "base/map.h"
#include "pack/plan.h"
#include "pack/program.h"

/* The items that one chunk gives to one field. */
typedef struct bg_span {
    const bg_source *source; /* the plan's, or that of a repacked field */
    const bg_array *array; /* NULL if the chunk has no part in this field */
    uint64_t start, length; /* `start` includes the array's offset */
    uint64_t skipped; /* if it is repacked: the items that came before it in the source's array */
    /* What the items point at: bytes, or items of the child. For views, `first` is the size of the
     * longest. For dictionaries, `count` is the number of values. */
    uint64_t first, count;
    /* In the plan's program: where each tile of views starts, or the map of dictionary indices. */
    uint32_t table;
    bool is_mapped; /* see BG_PIECE_MAPPED */
} bg_span;

/* A field as one array on the plan's device: new values of a dictionary, or gathered lists. */
typedef struct bg_repacked {
    struct bg_repacked *next;
    barge_table *table;
    bg_source source;
} bg_repacked;

struct bg_plan {
    const bg_source *source;
    bg_schema schema; /* the source's */
    size_t num_chunks;
    bg_span *spans; /* field after field, one for each chunk */
    bg_repacked *repacked;
    bg_program program;
    /* The fields with the widths and flags that they get; NULL while none has changed. */
    bg_field *changed;
    bg_schema_builder changed_schema;
    bg_node *nodes;
    bg_extent *extents;
    size_t num_extents, extent_capacity;
    bool ties;
    bg_map first_by_values; /* of the spans that may be tied */
    uint64_t size;
    uint64_t window_size; /* for a buffer on another device */
    size_t own_size; /* of the allocation that holds this, the spans and the nodes */
};

static inline bg_span *bg_spans_of(const bg_plan *plan, uint32_t field)
{
    return plan->spans + field * plan->num_chunks;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `span` is a name */
#define BG_EACH_SPAN(span, plan, field) \
    for (bg_span *span = bg_spans_of(plan, field), *span##_end = span + (plan)->num_chunks; \
         span < span##_end; span++)
/* The same without the spans that have no items. */
#define BG_EACH_FILLED_SPAN(span, plan, field) \
    BG_EACH_SPAN (span, plan, field) \
        if (span->length)
/* NOLINTEND(bugprone-macro-parentheses) */

/* `length` items of an array, from item `first` on. */
static inline bg_span bg_span_over(const bg_source *source, const bg_array *array, uint64_t first,
                                   uint64_t length)
{
    return (bg_span){
        .source = source, .array = array, .start = array->offset + first, .length = length};
}

/* The span that the same chunk gives to a descendant. */
static inline bg_span *bg_span_below(const bg_plan *plan, const bg_span *span, uint32_t field,
                                     uint32_t descendant)
{
    return plan->spans + (span - plan->spans) + (descendant - field) * plan->num_chunks;
}

static inline bg_buffer bg_span_buffer(const bg_span *span, uint32_t slot)
{
    if (slot >= span->array->num_buffers)
        return (bg_buffer){0};
    return span->source->buffers[span->array->first_buffer + slot];
}

static inline uint8_t bg_span_width(const bg_plan *plan, uint32_t field, const bg_span *span)
{
    uint32_t own = span->array->own_width;
    return (uint8_t)(own ? own : plan->schema.fields[field].width);
}

static inline bg_piece bg_span_piece(const bg_plan *plan, uint32_t field, const bg_span *span,
                                     bg_piece_kind kind)
{
    return (bg_piece){.count = span->length,
                      .field = field,
                      .chunk = (uint32_t)(span - bg_spans_of(plan, field)),
                      .kind = kind};
}

/* Finds items [first, first + count) of a buffer, which must hold them. `count` is not 0. */
barge_status bg_span_items(const bg_plan *plan, uint32_t field, const bg_span *span, uint32_t slot,
                           uint64_t first, uint64_t count, uint64_t width, const uint8_t **items,
                           barge_error *err);

/* Points `detail` at the span's validity, if it may have nulls. The span is not empty. */
barge_status bg_span_validity(const bg_plan *plan, uint32_t field, const bg_span *span,
                              bg_detail *detail, barge_error *err);

/* The piece, still without a place, that reads a span of views or list views into `program`. */
barge_status bg_span_views(const bg_plan *plan, uint32_t field, const bg_span *span,
                           bg_program *program, bg_piece *piece, bg_detail *detail,
                           barge_error *err);

/* Fills the plan's spans. */
barge_status bg_plan_measure(bg_plan *plan, barge_error *err);

/* Gives the child of a dictionary field its spans, merging the chunks' values if they differ. */
barge_status bg_plan_dictionary(bg_plan *plan, uint32_t field, barge_error *err);

/* Packs a source whose only column is `field` into memory that the plan keeps, and points `span` at
 * the result. */
barge_status bg_repack(bg_plan *plan, uint32_t field, const bg_source *column, bg_span *span,
                       barge_error *err);

/* Whether a span of list views uses so few of the items between its first and its last that it
 * pays to gather them. */
bool bg_lists_are_scattered(const bg_plan *plan, uint32_t field, const bg_span *span, uint64_t used,
                            uint64_t spanned);
/* Replaces such a span by one whose child has just the items that it uses. */
barge_status bg_gather_lists(bg_plan *plan, uint32_t field, bg_span *span, barge_error *err);

/* Fills the plan's nodes, extents and program. */
barge_status bg_plan_lay_out(bg_plan *plan, barge_error *err);

/* Adds the piece that copies a strided span to `to`. */
barge_status bg_plan_strided(bg_plan *plan, uint32_t field, const bg_span *span, uint64_t to,
                             barge_error *err);

/* Makes `changed`, in which a field's width or flags may then be set. */
barge_status bg_plan_allow_changes(bg_plan *plan, barge_error *err);

#endif
