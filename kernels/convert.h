/* Conversions and checks that treat each item alone, for the host and the GPU alike. */
#ifndef BG_KERNELS_CONVERT_H
#define BG_KERNELS_CONVERT_H

#include "kernels/pack_piece.h"

#include <string.h>

/* Integers of any width and alignment. */
typedef struct bg_integers {
    const uint8_t *data;
    int64_t stride; /* in bytes */
    uint32_t width;
    bool is_signed;
} bg_integers;

/* Text or binary: offsets into `bytes`, or views, perhaps behind a dictionary's indices. */
typedef struct bg_strings {
    bg_integers indices; /* absent without a dictionary */
    const uint8_t *index_validity;
    uint64_t length; /* of the strings themselves */
    const uint8_t *validity;
    bg_integers offsets;
    const uint8_t *views;
    const uint8_t *bytes;
    uint64_t size; /* of `bytes`, which for views is the number of buffers */
    const uint64_t *buffers; /* for views: an offset from `bytes`, and a size, for each buffer */
} bg_strings;

/* "Row" is `rows[item]`, or `first + item` without `rows`. A row of -1 is a null. */
typedef enum bg_step {
    BG_STEP_BITS_TO_BYTES, /* an item is 8 bits of `from`, which are all set if it is NULL */
    BG_STEP_BYTES_TO_BITS, /* an item is 8 of the `limit` bytes of `from` */
    BG_STEP_ROWS_TO_BITS, /* an item is 8 of the `limit` rows; a bit is set unless it is null */
    BG_STEP_DROP_NULLS, /* the row, or -1 where its bit in `from` is clear */
    BG_STEP_LOOK_UP, /* a[row], which is below `limit` */
    BG_STEP_FIND_RUN, /* the first of the `limit` run ends in `a` that is above the row */
    BG_STEP_TAKE_VALUES, /* the row's `width` bytes of `from` */
    BG_STEP_TAKE_BITS, /* the row's bit of `from`, as a byte */
    BG_STEP_TAKE_INTEGERS, /* a[row], in `width` bytes */
    BG_STEP_TAKE_HALVES, /* a[row], a float16, as a float32 */
    BG_STEP_LIST_SIZES, /* see bg_list_at */
    BG_STEP_LIST_ITEMS, /* the positions of the row's items, from `places[item]` on */
    BG_STEP_STRING_SIZES,
    BG_STEP_STRING_BYTES, /* from `places[item]` on, or else from `item * width` */
    BG_STEP_MAKE_VIEWS, /* of strings with offsets; buffer n starts n windows into their bytes */
    BG_STEP_NUMBER_ITEMS, /* the row itself, or 0 for a null, in `width` bytes */
    BG_STEP_FIXED_ITEMS, /* an item is one of the `width` in a row of a fixed list: its position */
    BG_STEP_TAKE_TYPE_IDS, /* the row's byte of `from`, or `type_id` for a null */
    BG_STEP_MEMBER_ROWS, /* where from[row] is `type_id`: a[row], or else the row, below `limit` */
    BG_STEP_CHECK_NULLS, /* of `limit` bits, none is clear in `from` and set in `a` */
    BG_STEP_CHECK_COORDINATES, /* an item is an entry: `a` is major, and `b`, if any, minor */
    BG_STEP_CHECK_COMPRESSED, /* an item is a major: `a`, if any, names it, and `c` points to `b` */
} bg_step;

typedef enum bg_flaw {
    BG_FLAW_NONE,
    BG_FLAW_RANGE,
    BG_FLAW_ORDER,
    BG_FLAW_MAJOR_RANGE,
    BG_FLAW_MAJOR_ORDER,
    BG_FLAW_POINTER,
    BG_FLAW_TRIANGLE,
} bg_flaw;

/* A fault is `item << BG_FLAW_BITS | flaw`, so that the least is the first. */
#define BG_FLAW_BITS 4
#define BG_NO_FAULT UINT64_MAX

typedef struct bg_conversion {
    uint32_t step;
    int32_t triangle; /* of a sparse matrix: the sign that minor - major may not have */
    uint32_t type_id; /* of a union's member */
    uint64_t first, count; /* of items */
    uint64_t width, limit;
    uint64_t major_extent, minor_extent;
    uint8_t *to; /* 8-byte aligned */
    const uint8_t *from;
    const int64_t *rows, *places;
    bg_integers a, b, c;
    bg_strings strings;
    unsigned long long *fault;
} bg_conversion;

/* An unsigned value beyond INT64_MAX comes out negative, and so out of every range. */
BG_HD int64_t bg_integer_at(const bg_integers *integers, uint64_t index)
{
    const uint8_t *at = integers->data + (int64_t)index * integers->stride;
    uint16_t half;
    uint32_t word;
    int64_t whole;
    switch (integers->width) {
    case 1:
        return integers->is_signed ? (int64_t)(int8_t)*at : (int64_t)*at;
    case 2:
        memcpy(&half, at, 2);
        return integers->is_signed ? (int64_t)(int16_t)half : (int64_t)half;
    case 4:
        memcpy(&word, at, 4);
        return integers->is_signed ? (int64_t)(int32_t)word : (int64_t)word;
    default:
        memcpy(&whole, at, 8);
        return whole;
    }
}

/* `to` is aligned for its width. */
BG_HD void bg_set_integer(uint8_t *to, uint64_t width, int64_t value)
{
    if (width == 8)
        *(int64_t *)to = value;
    else if (width == 4)
        *(uint32_t *)to = (uint32_t)value;
    else if (width == 2)
        *(uint16_t *)to = (uint16_t)value;
    else
        *to = (uint8_t)value;
}

BG_HD bool bg_is_valid_at(const uint8_t *validity, uint64_t index)
{
    return !validity || validity[index / 8] >> index % 8 & 1;
}

BG_HD bool bg_view_at(const bg_strings *strings, uint64_t row, const uint8_t **bytes,
                      uint64_t *size)
{
    const uint32_t *view = (const uint32_t *)strings->views + row * 4;
    uint64_t length = view[0], buffer = view[2], offset = view[3];
    if (length > 12 &&
        (buffer >= strings->size || offset + length > strings->buffers[buffer * 2 + 1]))
        return false;
    *bytes = length > 12 ? strings->bytes + strings->buffers[buffer * 2] + offset
                         : (const uint8_t *)&view[1];
    *size = length;
    return true;
}

/* False if the string is out of bounds. A null is NULL, and has size 0. */
BG_HD bool bg_string_at(const bg_strings *strings, int64_t row, const uint8_t **bytes,
                        uint64_t *size)
{
    *bytes = NULL;
    *size = 0;
    if (row < 0 || !bg_is_valid_at(strings->index_validity, row))
        return true;
    uint64_t at = strings->indices.data ? bg_integer_at(&strings->indices, row) : row;
    if (at >= strings->length)
        return false;
    if (!bg_is_valid_at(strings->validity, at))
        return true;
    if (strings->views)
        return bg_view_at(strings, at, bytes, size);
    uint64_t start = bg_integer_at(&strings->offsets, at),
             stop = bg_integer_at(&strings->offsets, at + 1);
    if (start > stop || stop > strings->size)
        return false;
    *bytes = strings->bytes + start;
    *size = stop - start;
    return true;
}

/* A list has the offsets `a`, a list view also the sizes `b`, and a fixed list only `width`. False
 * if the row passes the `limit` items of the child. */
BG_HD bool bg_list_at(const bg_conversion *p, int64_t row, uint64_t *start, uint64_t *size)
{
    *start = *size = 0;
    if (row < 0)
        return true;
    *start = p->a.data ? (uint64_t)bg_integer_at(&p->a, row) : row * p->width;
    *size = p->b.data   ? (uint64_t)bg_integer_at(&p->b, row)
            : p->a.data ? bg_integer_at(&p->a, row + 1) - *start
                        : p->width;
    return *start <= p->limit && *size <= p->limit - *start;
}

BG_HD int64_t bg_row_of(const bg_conversion *p, uint64_t item)
{
    return p->rows ? p->rows[item] : (int64_t)(p->first + item);
}

BG_HD bg_flaw bg_convert_bits(const bg_conversion *p, bg_step step, uint64_t item)
{
    const uint64_t ones = 0x0101010101010101u;
    if (step == BG_STEP_BITS_TO_BYTES) {
        /* Byte n keeps bit n of its own copy, and the sum carries that into its top bit. */
        uint64_t spread = (p->from ? p->from[item] : 0xff) * ones & 0x8040201008040201u;
        ((uint64_t *)p->to)[item] = (spread + 0x7f * ones) >> 7 & ones;
        return BG_FLAW_NONE;
    }
    uint64_t first = item * 8, left = first < p->limit ? p->limit - first : 0;
    uint32_t count = left < 8 ? (uint32_t)left : 8, bits = 0;
    if (step == BG_STEP_CHECK_NULLS)
        return ~p->from[item] & p->a.data[item] & ((1u << count) - 1) ? BG_FLAW_RANGE
                                                                      : BG_FLAW_NONE;
    for (uint32_t i = 0; i < count; i++)
        bits |= (step == BG_STEP_ROWS_TO_BITS ? p->rows[first + i] >= 0 : p->from[first + i] != 0)
                << i;
    p->to[item] = (uint8_t)bits;
    return BG_FLAW_NONE;
}

BG_HD bg_flaw bg_convert_row(const bg_conversion *p, bg_step step, uint64_t item)
{
    int64_t row = bg_row_of(p, item), *to = (int64_t *)p->to + item;
    *to = -1;
    if (row < 0)
        return BG_FLAW_NONE;
    if (step == BG_STEP_DROP_NULLS) {
        *to = bg_is_valid_at(p->from, row) ? row : -1;
        return BG_FLAW_NONE;
    }
    uint64_t found = step == BG_STEP_LOOK_UP ? bg_integer_at(&p->a, row) : 0;
    for (uint64_t end = p->limit; step == BG_STEP_FIND_RUN && found < end;) {
        uint64_t middle = found + (end - found) / 2;
        if (bg_integer_at(&p->a, middle) > row)
            end = middle;
        else
            found = middle + 1;
    }
    if (found >= p->limit)
        return BG_FLAW_RANGE;
    *to = (int64_t)found;
    return BG_FLAW_NONE;
}

BG_HD uint32_t bg_half_to_float(uint32_t half)
{
    uint32_t sign = (half & 0x8000) << 16, exponent = half >> 10 & 31, fraction = half & 0x3ff;
    if (exponent == 31)
        return sign | 0x7f800000 | fraction << 13;
    if (exponent)
        return sign | (exponent + 112) << 23 | fraction << 13;
    if (!fraction)
        return sign;
    for (exponent = 113; !(fraction & 0x400); exponent--)
        fraction <<= 1;
    return sign | exponent << 23 | (fraction & 0x3ff) << 13;
}

BG_HD bg_flaw bg_convert_value(const bg_conversion *p, bg_step step, uint64_t item)
{
    int64_t row = bg_row_of(p, item);
    uint8_t *to = p->to + item * p->width;
    if (row < 0) {
        memset(to, 0, p->width);
    } else if (step == BG_STEP_TAKE_VALUES) {
        memcpy(to, p->from + row * p->width, p->width);
    } else if (step == BG_STEP_TAKE_BITS) {
        *to = bg_is_valid_at(p->from, row);
    } else if (step == BG_STEP_TAKE_HALVES) {
        *(uint32_t *)to = bg_half_to_float((uint32_t)bg_integer_at(&p->a, row));
    } else {
        int64_t value = bg_integer_at(&p->a, row);
        bg_set_integer(to, p->width, value);
        if (p->width < 8 && (value < INT32_MIN || value > INT32_MAX))
            return BG_FLAW_RANGE;
    }
    return BG_FLAW_NONE;
}

/* The data may have changed since its sizes were taken, so each item is checked again to fit. */
BG_HD bg_flaw bg_convert_range(const bg_conversion *p, bg_step step, uint64_t item)
{
    const uint8_t *bytes = NULL;
    uint64_t start = 0, size = 0;
    bool is_list = step == BG_STEP_LIST_SIZES || step == BG_STEP_LIST_ITEMS;
    if (is_list ? !bg_list_at(p, bg_row_of(p, item), &start, &size)
                : !bg_string_at(&p->strings, bg_row_of(p, item), &bytes, &size))
        return BG_FLAW_RANGE;
    if (step == BG_STEP_LIST_SIZES || step == BG_STEP_STRING_SIZES) {
        ((uint64_t *)p->to)[item] = size;
        return BG_FLAW_NONE;
    }
    uint64_t place = p->places ? (uint64_t)p->places[item] : item * p->width;
    uint64_t space = p->places ? p->places[item + 1] - place : p->width;
    if (p->places ? size != space : size > space)
        return BG_FLAW_RANGE;
    if (is_list) {
        for (uint64_t i = 0; i < size; i++)
            ((uint64_t *)p->to)[place + i] = start + i;
        return BG_FLAW_NONE;
    }
    if (size)
        memcpy(p->to + place, bytes, size);
    if (space > size)
        memset(p->to + place + size, 0, space - size);
    return BG_FLAW_NONE;
}

BG_HD bg_flaw bg_make_view(const bg_conversion *p, uint64_t item)
{
    const uint8_t *bytes;
    uint64_t size, *words = (uint64_t *)p->to + 2 * item;
    if (!bg_string_at(&p->strings, bg_row_of(p, item), &bytes, &size) || size > INT32_MAX)
        return BG_FLAW_RANGE;
    words[0] = size;
    words[1] = 0;
    if (size > BG_VIEW_INLINE) {
        uint64_t place = (uint64_t)(bytes - p->strings.bytes);
        memcpy((uint8_t *)words + 4, bytes, 4);
        words[1] = place / BG_VIEW_WINDOW | place % BG_VIEW_WINDOW << 32;
    } else if (size) {
        memcpy((uint8_t *)words + 4, bytes, size);
    }
    return BG_FLAW_NONE;
}

BG_HD bg_flaw bg_convert_position(const bg_conversion *p, bg_step step, uint64_t item)
{
    int64_t row = bg_row_of(p, step == BG_STEP_FIXED_ITEMS ? item / p->width : item);
    if (step == BG_STEP_NUMBER_ITEMS) {
        bg_set_integer(p->to + item * p->width, p->width, row < 0 ? 0 : row);
    } else if (step == BG_STEP_TAKE_TYPE_IDS) {
        p->to[item] = row < 0 ? (uint8_t)p->type_id : p->from[row];
    } else if (row < 0 || (step == BG_STEP_MEMBER_ROWS && p->from[row] != p->type_id)) {
        ((int64_t *)p->to)[item] = -1;
    } else if (step == BG_STEP_FIXED_ITEMS) {
        ((uint64_t *)p->to)[item] = row * p->width + item % p->width;
    } else {
        uint64_t found = p->a.data ? bg_integer_at(&p->a, row) : row;
        if (found >= p->limit)
            return BG_FLAW_RANGE;
        ((uint64_t *)p->to)[item] = found;
    }
    return BG_FLAW_NONE;
}

BG_HD bg_flaw bg_check_entry(const bg_conversion *p, int64_t major, int64_t minor, int64_t before)
{
    if ((uint64_t)minor >= p->minor_extent)
        return BG_FLAW_RANGE;
    if (minor <= before)
        return BG_FLAW_ORDER;
    return (p->triangle > 0 && minor > major) || (p->triangle < 0 && minor < major)
               ? BG_FLAW_TRIANGLE
               : BG_FLAW_NONE;
}

BG_HD bg_flaw bg_check_sparse(const bg_conversion *p, bg_step step, uint64_t item)
{
    int64_t major = p->a.data ? bg_integer_at(&p->a, item) : (int64_t)item;
    int64_t previous = p->a.data && item ? bg_integer_at(&p->a, item - 1) : -1;
    bool may_repeat = step == BG_STEP_CHECK_COORDINATES && p->b.data;
    if ((uint64_t)major >= p->major_extent)
        return BG_FLAW_MAJOR_RANGE;
    if (major < previous || (major == previous && !may_repeat))
        return BG_FLAW_MAJOR_ORDER;
    if (may_repeat)
        return bg_check_entry(p, major, bg_integer_at(&p->b, item),
                              major == previous ? bg_integer_at(&p->b, item - 1) : -1);
    if (step == BG_STEP_CHECK_COORDINATES)
        return BG_FLAW_NONE;
    uint64_t start = bg_integer_at(&p->c, item), stop = bg_integer_at(&p->c, item + 1);
    if (start > stop || stop > p->limit || (item == 0 && start) ||
        (item + 1 == p->count && stop != p->limit))
        return BG_FLAW_POINTER;
    for (int64_t before = -1; start < stop; start++) {
        int64_t minor = bg_integer_at(&p->b, start);
        bg_flaw flaw = bg_check_entry(p, major, minor, before);
        if (flaw)
            return flaw;
        before = minor;
    }
    return BG_FLAW_NONE;
}

BG_HD bg_flaw bg_convert_item(const bg_conversion *p, bg_step step, uint64_t item)
{
    if (step <= BG_STEP_ROWS_TO_BITS || step == BG_STEP_CHECK_NULLS)
        return bg_convert_bits(p, step, item);
    if (step <= BG_STEP_FIND_RUN)
        return bg_convert_row(p, step, item);
    if (step <= BG_STEP_TAKE_HALVES)
        return bg_convert_value(p, step, item);
    if (step <= BG_STEP_STRING_BYTES)
        return bg_convert_range(p, step, item);
    if (step == BG_STEP_MAKE_VIEWS)
        return bg_make_view(p, item);
    return step <= BG_STEP_MEMBER_ROWS ? bg_convert_position(p, step, item)
                                       : bg_check_sparse(p, step, item);
}

#endif
