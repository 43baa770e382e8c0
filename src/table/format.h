/* Arrow's format strings. Any thread. */
#ifndef BG_TABLE_FORMAT_H
#define BG_TABLE_FORMAT_H

#include "base/text.h"

/* How a type lies in memory, with its buffers in order. Slot 0 is always validity, which the
 * layouts marked "-" leave empty. The numbers are stored in manifests. */
typedef enum bg_layout {
    BG_LAYOUT_NULL = 0, /* - */
    BG_LAYOUT_BITS = 1, /* validity, bits */
    BG_LAYOUT_FIXED = 2, /* validity, values of `width` bytes */
    BG_LAYOUT_BYTES = 3, /* validity, offsets of `width` bytes, bytes */
    BG_LAYOUT_VIEW = 4, /* validity, 16-byte views, any number of data buffers */
    BG_LAYOUT_LIST = 5, /* validity, offsets of `width` bytes; one child. Maps too */
    BG_LAYOUT_LIST_VIEW = 6, /* validity, offsets and sizes of `width` bytes; one child */
    BG_LAYOUT_FIXED_LIST = 7, /* validity; one child with `width` items a row */
    BG_LAYOUT_STRUCT = 8, /* validity */
    BG_LAYOUT_SPARSE_UNION = 9, /* -, type ids */
    BG_LAYOUT_DENSE_UNION = 10, /* -, type ids, 4-byte offsets */
    BG_LAYOUT_RUN_END = 11, /* -; two children: run ends, values */
    BG_LAYOUT_DICTIONARY = 12, /* validity, indices of `width` bytes; one child: the values */
} bg_layout;

/* Returns false if `format` is unknown or malformed. The format of a dictionary is that of its
 * indices, so this never gives BG_LAYOUT_DICTIONARY. */
bool bg_format_parse(const char *format, bg_layout *layout, uint64_t *width);

/* Appends the name of an Arrow format, unescaped and without children. */
void bg_put_type_name(bg_writer *out, const char *format);

/* What a format means. Where the format's parameters give the width, it is 0 here. */
typedef struct bg_type {
    const char *name;
    char format[8]; /* empty in bg_format_letters */
    uint8_t layout, width;
} bg_type;

/* The formats of one letter. An unknown letter has all zeros. */
extern const bg_type bg_format_letters[256];

static inline bool bg_format_is_signed(const char *format)
{
    return (*format == 'c' || *format == 's' || *format == 'i' || *format == 'l') && !format[1];
}

static inline bool bg_format_is_unsigned(const char *format)
{
    return (*format == 'C' || *format == 'S' || *format == 'I' || *format == 'L') && !format[1];
}

#define BG_UNION_IDS 128
#define BG_NO_CHILD 0xff

/* Gives each type id of a union its child's position, or BG_NO_CHILD. Returns the number of
 * children, or -1 if `format` is malformed. */
int bg_format_union_children(const char *format, uint8_t child_of_id[BG_UNION_IDS]);

/* The type id of the child at `position`, which the union has. */
static inline uint8_t bg_format_union_id(const uint8_t child_of_id[BG_UNION_IDS], int position)
{
    return (uint8_t)((const uint8_t *)memchr(child_of_id, position, BG_UNION_IDS) - child_of_id);
}

/* The buffers of a layout, validity's slot included. A view has its data buffers besides. */
static inline uint32_t bg_layout_buffers(bg_layout layout)
{
    static const uint8_t counts[] = {
        [BG_LAYOUT_NULL] = 1,         [BG_LAYOUT_BITS] = 2,        [BG_LAYOUT_FIXED] = 2,
        [BG_LAYOUT_BYTES] = 3,        [BG_LAYOUT_VIEW] = 2,        [BG_LAYOUT_LIST] = 2,
        [BG_LAYOUT_LIST_VIEW] = 3,    [BG_LAYOUT_FIXED_LIST] = 1,  [BG_LAYOUT_STRUCT] = 1,
        [BG_LAYOUT_SPARSE_UNION] = 2, [BG_LAYOUT_DENSE_UNION] = 3, [BG_LAYOUT_RUN_END] = 1,
        [BG_LAYOUT_DICTIONARY] = 2};
    return counts[layout];
}

static inline bool bg_layout_has_validity(bg_layout layout)
{
    return layout != BG_LAYOUT_NULL &&
           (layout < BG_LAYOUT_SPARSE_UNION || layout > BG_LAYOUT_RUN_END);
}

#endif
