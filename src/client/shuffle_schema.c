/* Holding a table to a shuffle's schema. Metadata, nullability and the names of list items do not
 * count: every piece gets the schema's own. */
#include "client/shuffle.h"

#include "base/checked.h"
#include "device/queue.h"
#include "partition/labels.h"
#include "table/format.h"

typedef struct matching {
    const bg_schema *wanted, *given;
    const bg_source *source; /* NULL if nothing may be promoted */
    uint32_t *origins; /* for each wanted field: the given one */
    bool *is_promoted; /* for each wanted field that starts a promoted subtree */
    /* NULL if nothing may be recast, or else as for bg_recast_columns. */
    uint32_t *targets;
    bool has_targets;
} matching;

static bool can_be_null(const bg_schema *schema, uint32_t field)
{
    const bg_field *type = &schema->fields[field];
    if (type->layout == BG_LAYOUT_STRUCT || type->layout == BG_LAYOUT_FIXED_LIST)
        BG_EACH_CHILD (child, schema, field)
            if (!can_be_null(schema, child))
                return false;
    return type->layout == BG_LAYOUT_NULL || bg_layout_has_validity(type->layout);
}

static bool is_all_null(const bg_source *source, const bg_schema *schema, uint32_t field)
{
    bool has_rows = false;
    for (size_t at = field; at < source->num_arrays; at += schema->num_fields) {
        const bg_array *array = &source->arrays[at];
        if (array->length && (uint64_t)array->null_count != array->length)
            return false;
        has_rows |= array->length != 0;
    }
    return has_rows;
}

static bool promote(const matching *match, uint32_t ours, uint32_t theirs)
{
    if (!match->source || !can_be_null(match->wanted, ours))
        return false;
    match->is_promoted[ours] = match->given->fields[theirs].layout == BG_LAYOUT_NULL ||
                               (match->given->fields[theirs].parent == 0 &&
                                is_all_null(match->source, match->given, theirs));
    return match->is_promoted[ours];
}

static bool match_field(const matching *match, uint32_t ours, uint32_t theirs);

static bool has_same_type(const matching *match, uint32_t ours, uint32_t theirs)
{
    const bg_schema *wanted = match->wanted, *given = match->given;
    const bg_field *a = &wanted->fields[ours], *b = &given->fields[theirs];
    if (a->layout != b->layout || a->num_children != b->num_children ||
        (a->flags ^ b->flags) & BG_FIELD_BYTE_BOOL ||
        strcmp(bg_field_format(wanted, ours), bg_field_format(given, theirs)) != 0)
        return false;
    bool names_count =
        a->layout == BG_LAYOUT_STRUCT && strcmp(bg_field_format(wanted, a->parent), "+m") != 0;
    uint32_t other = theirs + 1;
    BG_EACH_CHILD (child, wanted, ours) {
        if ((names_count &&
             strcmp(bg_field_name(wanted, child), bg_field_name(given, other)) != 0) ||
            !match_field(match, child, other))
            return false;
        other = given->fields[other].end;
    }
    return true;
}

static bool match_field(const matching *match, uint32_t ours, uint32_t theirs)
{
    if (match->source)
        match->origins[ours] = theirs;
    return has_same_type(match, ours, theirs) || promote(match, ours, theirs);
}

/* Slices of one pandas frame differ in whether their labels need a column, yet may join the same
 * shuffle. */
static bool may_be_missing(const matching *match, const bg_schema *schema, uint32_t column)
{
    return !match->source && column == schema->num_fields - 1 && bg_has_label_column(schema);
}

static bool mark_for_recasting(matching *match, uint32_t ours, uint32_t theirs)
{
    if (!match->targets ||
        bg_compare_types(match->given, theirs, match->wanted, ours) != BG_OTHER_LAYOUT)
        return false;
    match->targets[theirs] = ours;
    match->has_targets = true;
    return true;
}

static barge_status match_columns(matching *match, barge_error *err)
{
    const bg_schema *wanted = match->wanted, *given = match->given;
    uint32_t theirs = 1, position = 0;
    BG_EACH_CHILD (ours, wanted, 0) {
        if (theirs == given->num_fields && may_be_missing(match, wanted, ours))
            break;
        if (theirs == given->num_fields)
            return bg_fail_column(err, wanted, ours, "the shuffle has it, as %s, but it is missing",
                                  bg_field_type_text(wanted, ours).text);
        if (strcmp(bg_field_name(wanted, ours), bg_field_name(given, theirs)) != 0)
            return bg_fail_column(
                err, wanted, ours,
                "the shuffle has it at position %u, as %s, but %s is there, as %s", position,
                bg_field_type_text(wanted, ours).text, bg_field_path(given, theirs).text,
                bg_field_type_text(given, theirs).text);
        if (!match_field(match, ours, theirs) && !mark_for_recasting(match, ours, theirs))
            return bg_fail_column(err, wanted, ours, "it is %s, but the shuffle has it as %s",
                                  bg_field_type_text(given, theirs).text,
                                  bg_field_type_text(wanted, ours).text);
        theirs = given->fields[theirs].end;
        position++;
    }
    if (theirs < given->num_fields && !may_be_missing(match, given, theirs))
        return bg_fail_column(err, given, theirs, "it is %s, but the shuffle has no such column",
                              bg_field_type_text(given, theirs).text);
    return BARGE_OK;
}

barge_status bg_shuffle_check_schema(const bg_schema *wanted, const bg_schema *given,
                                     barge_error *err)
{
    return match_columns(&(matching){.wanted = wanted, .given = given}, err);
}

/* Zeros are valid in every buffer of an array of nulls. The buffers get their address later, from
 * point_at_zeros; until then `*most` stands for it, and keeps the largest size. */
static barge_status add_nulls(bg_source *source, const bg_schema *schema, uint32_t field,
                              uint64_t length, uint64_t *most, barge_error *err)
{
    const bg_field *type = &schema->fields[field];
    uint64_t size, children = type->layout == BG_LAYOUT_STRUCT ? length : 0;
    if (length > INT64_MAX || !bg_multiply(length + 1, bg_max(type->width, 1), &size))
        return bg_fail_column(err, schema, field, "its length is out of range");
    if (type->layout == BG_LAYOUT_FIXED_LIST)
        children = length * type->width;
    bg_array array = {.length = length,
                      .null_count = (int64_t)length,
                      .num_buffers = bg_layout_buffers(type->layout)};
    bg_buffer buffers[3] = {{0}};
    for (uint32_t i = 0; length && bg_layout_has_validity(type->layout) && i < array.num_buffers;
         i++)
        buffers[i] = (bg_buffer){.data = (const uint8_t *)most, .size = size};
    *most = bg_max(*most, size);
    BG_TRY(bg_source_add_array(source, &array, buffers, NULL, err));
    BG_EACH_CHILD (child, schema, field)
        BG_TRY(add_nulls(source, schema, child, children, most, err));
    return BARGE_OK;
}

static barge_status point_at_zeros(bg_conformed *conformed, const uint64_t *most, barge_error *err)
{
    bg_source *source = &conformed->source;
    bg_queue *queue;
    BG_TRY(bg_pool_alloc(source->device, *most, &conformed->zeros, err));
    BG_TRY(bg_queue_acquire(source->device, &queue, err));
    bg_queue_fill(queue, conformed->zeros, 0, *most);
    barge_status status = bg_queue_finish(queue, err);
    bg_queue_release(queue);
    for (size_t i = 0; i < source->num_buffers; i++)
        if (source->buffers[i].data == (const uint8_t *)most)
            source->buffers[i].data = conformed->zeros;
    return status;
}

static barge_status add_chunks(const matching *match, bg_conformed *conformed, barge_error *err)
{
    const bg_source *from = match->source;
    uint64_t most_zeros = 0;
    for (size_t at = 0; at < from->num_arrays; at += match->given->num_fields) {
        for (uint32_t field = 0; field < match->wanted->num_fields;) {
            const bg_array *array = &from->arrays[at + match->origins[field]];
            if (match->is_promoted[field]) {
                BG_TRY(add_nulls(&conformed->source, match->wanted, field, array->length,
                                 &most_zeros, err));
                field = match->wanted->fields[field].end;
                continue;
            }
            BG_TRY(
                bg_source_add_array(&conformed->source, array,
                                    array->num_buffers ? from->buffers + array->first_buffer : NULL,
                                    array->rank ? from->axes + array->first_axis : NULL, err));
            field++;
        }
    }
    return most_zeros ? point_at_zeros(conformed, &most_zeros, err) : BARGE_OK;
}

/* `targets` is as in a matching. */
static barge_status conform(const bg_schema *wanted, const bg_source *given, uint32_t *targets,
                            bg_conformed *conformed, barge_error *err)
{
    bg_schema schema = bg_source_schema(given);
    BG_SCOPED(bg_free_at)
    uint32_t *origins = bg_try_alloc(wanted->num_fields, sizeof *origins, err);
    if (!origins)
        return BARGE_NO_SPACE;
    BG_SCOPED(bg_free_at)
    bool *is_promoted = bg_try_alloc(wanted->num_fields, sizeof *is_promoted, err);
    if (!is_promoted)
        return BARGE_NO_SPACE;
    matching match = {.wanted = wanted,
                      .given = &schema,
                      .source = given,
                      .origins = origins,
                      .is_promoted = is_promoted};
    match.targets = targets;
    BG_TRY(match_columns(&match, err));
    if (match.has_targets) {
        BG_TRY(bg_recast_columns(given, wanted, targets, &conformed->recast, err));
        return conform(wanted, &conformed->recast.source, NULL, conformed, err);
    }
    BG_TRY(bg_schema_copy(&conformed->source.fields, wanted, err));
    return add_chunks(&match, conformed, err);
}

barge_status bg_conform(const bg_schema *wanted, const bg_source *given, bg_conformed *conformed,
                        barge_error *err)
{
    *conformed = (bg_conformed){.source.device = given->device};
    if (given->kind != BARGE_KIND_TABLE)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "a shuffle takes tables, and these columns differ in length");
    BG_SCOPED(bg_free_at)
    uint32_t *targets = bg_try_alloc(bg_source_schema(given).num_fields, sizeof *targets, err);
    return targets ? conform(wanted, given, targets, conformed, err) : BARGE_NO_SPACE;
}

void bg_conformed_free(bg_conformed *conformed)
{
    if (conformed->zeros)
        bg_pool_free(conformed->source.device, conformed->zeros);
    bg_source_free(&conformed->source);
    bg_recast_free(&conformed->recast);
}
