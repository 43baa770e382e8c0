/* Which types differ only in their layouts. */
#include "recast/types.h"

#include "base/checked.h"

/* The same for all the layouts of a type, leaving out its children. */
static const char *family_of(const bg_schema *schema, uint32_t field)
{
    const char *format = bg_field_format(schema, field);
    switch (schema->fields[field].layout) {
    case BG_LAYOUT_BYTES:
    case BG_LAYOUT_VIEW:
        return strpbrk(format, "uU") ? "u" : "z";
    case BG_LAYOUT_LIST:
    case BG_LAYOUT_LIST_VIEW:
        return strcmp(format, "+m") == 0 ? format : "+l";
    case BG_LAYOUT_SPARSE_UNION:
    case BG_LAYOUT_DENSE_UNION:
        return strchr(format, ':');
    default:
        return bg_is_boolean(&schema->fields[field]) ? "b" : format;
    }
}

static bg_likeness compare_children(const bg_schema *given, uint32_t field, const bg_schema *wanted,
                                    uint32_t wanted_field)
{
    const bg_field *record = &wanted->fields[wanted_field];
    bool names_count = record->layout == BG_LAYOUT_STRUCT &&
                       strcmp(bg_field_format(wanted, record->parent), "+m") != 0;
    bg_likeness least = BG_SAME_LAYOUT;
    uint32_t other = wanted_field + 1;
    BG_EACH_CHILD (child, given, field) {
        if (names_count && strcmp(bg_field_name(given, child), bg_field_name(wanted, other)) != 0)
            return BG_OTHER_TYPE;
        least = (bg_likeness)bg_min(least, bg_compare_types(given, child, wanted, other));
        other = wanted->fields[other].end;
    }
    return least;
}

bg_likeness bg_compare_types(const bg_schema *given, uint32_t field, const bg_schema *wanted,
                             uint32_t wanted_field)
{
    const bg_field *a = &given->fields[field], *b = &wanted->fields[wanted_field];
    if (a->layout == BG_LAYOUT_NULL && b->layout != BG_LAYOUT_RUN_END)
        return BG_SAME_LAYOUT;
    bool is_alike =
        a->layout == b->layout && !((a->flags ^ b->flags) & BG_FIELD_BYTE_BOOL) &&
        strcmp(bg_field_format(given, field), bg_field_format(wanted, wanted_field)) == 0;
    bg_likeness inner = BG_OTHER_TYPE;
    if (bg_is_encoded(a) || bg_is_encoded(b)) {
        is_alike = is_alike && (a->layout != BG_LAYOUT_RUN_END || a[1].width == b[1].width);
        if (bg_is_encoded(b) && (a->layout == b->layout || !bg_is_encoded(a)))
            wanted_field = bg_values_of(wanted, wanted_field);
        inner = bg_compare_types(given, bg_is_encoded(a) ? bg_values_of(given, field) : field,
                                 wanted, wanted_field);
    } else if (a->num_children == b->num_children &&
               strcmp(family_of(given, field), family_of(wanted, wanted_field)) == 0) {
        inner = compare_children(given, field, wanted, wanted_field);
    }
    return (bg_likeness)bg_min(inner, is_alike ? BG_SAME_LAYOUT : BG_OTHER_LAYOUT);
}
