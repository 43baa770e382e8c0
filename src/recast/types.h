/* What layouts have in common. Private to this folder. */
#ifndef BG_RECAST_TYPES_H
#define BG_RECAST_TYPES_H

#include "recast/recast.h"

static inline bool bg_is_encoded(const bg_field *field)
{
    return field->layout == BG_LAYOUT_DICTIONARY || field->layout == BG_LAYOUT_RUN_END;
}

/* The field that has the values of a dictionary, or of runs. */
static inline uint32_t bg_values_of(const bg_schema *schema, uint32_t field)
{
    return field + 1 + (schema->fields[field].layout == BG_LAYOUT_RUN_END);
}

static inline bool bg_is_boolean(const bg_field *field)
{
    return field->layout == BG_LAYOUT_BITS || field->flags & BG_FIELD_BYTE_BOOL;
}

#endif
